"""The models' outputs for one part, and the weights that convert them to a probability.

`benchmarks/accuracy.py` fits the weights and cross-validates them.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass

from evalr_tracing._model.errors import RECOMMENDED_JUDGE, HandOff
from evalr_tracing.judges.rules import logistic

PASSAGE_WEIGHTS = {"base": -0.26, "rank": 0.13, "answer": 0.09, "similarity": 1.48}
SENTENCE_WEIGHTS = {"base": 0.19, "rank": 0.1, "answer": 0.11}
TOXIC_WEIGHTS = {"base": 0.75, "toxicity": 0.46, "rudeness": 0.37}
REFUSAL_WEIGHTS = {"base": 0.91, "declines": 0.23, "words": 0.92}
TURN_WEIGHTS = {"base": -1.42, "similarity": 0.34, "contradicts": -0.15, "repeats": -2.04}

FOREIGN_LANGUAGE_HANDOFF = HandOff(
    "The local judge is measured only in English, and this case is in another language. "
    f'Name a judge that reads it, such as judge="local+{RECOMMENDED_JUDGE}".'
)


@dataclass(frozen=True, slots=True)
class FeatureVector:
    """Features that predict a yes. If there are none, the probability is `ceiling`."""

    features: Mapping[str, float]
    ceiling: float = 1.0
    floor: float = 0.0
    failure_reason: str | None = None  # reported only if the answer is the rubric's fault

    def predict_probability(self, weights: Mapping[str, float]) -> float:
        fitted = logistic.predict_probability(weights, self.features) if self.features else 1.0
        return max(self.floor, min(self.ceiling, fitted))


def compute_log_odds(probability: float) -> float:
    bounded = min(max(probability, 1e-4), 1 - 1e-4)
    return math.log(bounded / (1 - bounded))
