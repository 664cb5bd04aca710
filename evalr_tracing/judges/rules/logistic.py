"""Logistic regression over named features. `benchmarks/rule_judge.py` fits the weights."""

import math
from collections.abc import Mapping

from evalr_tracing._model.questions import Answer


def predict_probability(weights: Mapping[str, float], features: Mapping[str, float]) -> float:
    log_odds = weights["base"] + sum(weights[name] * value for name, value in features.items())
    return 1 / (1 + math.exp(-log_odds))


def build_answer(yes_probability: float, reason: str | None = None) -> Answer:
    """The more probable of yes and no, with its probability."""
    return Answer(yes_probability >= 0.5, max(yes_probability, 1 - yes_probability), reason)
