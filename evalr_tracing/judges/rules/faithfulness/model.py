"""The fitted model: two classifiers for each claim, and how a reply's claims are combined."""

import json
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass
from functools import cache
from importlib.resources import files
from typing import Any, Self

from evalr_tracing.judges.rules.faithfulness.plain_errors import PLAIN_ERROR_FEATURES

type Features = Mapping[str, float]
# A leaf's log-odds of a fault, or [feature index, threshold, tree if <= threshold, tree otherwise].
type Tree = float | list[Any]

_MIN_PROBABILITY = 1e-9


@dataclass(frozen=True, slots=True)
class TreeEnsemble:
    """Gradient-boosted decision trees."""

    feature_names: Sequence[str]
    trees: Sequence[Tree]

    def predict_probability(self, features: Features) -> float:
        """Return the probability that the claim with `features` has no fault."""
        values = [features[name] for name in self.feature_names]
        log_odds = 0.0
        for node in self.trees:
            while isinstance(node, list):
                node = node[2] if values[node[0]] <= node[1] else node[3]
            log_odds += node
        return 1 / (1 + math.exp(log_odds))


@dataclass(frozen=True, slots=True)
class Pooling:
    """Combines the probabilities of a reply's claims into the probability that all are supported.

    The result is a product in which the claim of rank `r`, counted from the least probable, has
    the exponent `scale * decay ** r`. Faults in one reply are correlated, so `decay` is below 1,
    which also bounds the effect of the reply's length.
    """

    scale: float = 1.0
    decay: float = 1.0

    def combine_probabilities(self, probabilities: Iterable[float]) -> float:
        log_probability = sum(
            self.decay**rank * math.log(max(probability, _MIN_PROBABILITY))
            for rank, probability in enumerate(sorted(probabilities))
        )
        return math.exp(self.scale * log_probability)


@dataclass(frozen=True, slots=True)
class FaithfulnessModel:
    wording: TreeEnsemble  # fitted on people's labels
    plain_errors: TreeEnsemble  # fitted on seeded edits; it sees nothing of the reply's length
    pooling: Pooling
    no_claim_probability: float  # that a sentence in which no claim was found has no fault

    @classmethod
    def from_json(cls, text: str) -> Self:
        fields = json.loads(text)
        return cls(
            TreeEnsemble(**fields["wording"]),
            TreeEnsemble(**fields["plain_errors"]),
            Pooling(**fields["pooling"]),
            fields["no_claim_probability"],
        )

    def to_json(self) -> str:
        return json.dumps(asdict(self), separators=(",", ":"))

    def predict_plain_error(self, features: Features) -> float:
        """Return the probability that the claim has a plain error."""
        if not any(map(features.__getitem__, PLAIN_ERROR_FEATURES)):
            return 0.0
        return 1 - self.plain_errors.predict_probability(features)

    def predict_claim(self, features: Features, reply_count: int = 1) -> float:
        """Return the probability that the claim is supported. It is below 0.5 on a plain error.

        A conversation has `reply_count` opportunities for a false alarm, so unusual wording must
        be more extreme in a longer one. A plain error counts the same at any length.
        """
        probability: float = self.wording.predict_probability(features) ** (reply_count**-0.5)
        if (error_probability := self.predict_plain_error(features)) <= 0.5:
            return probability
        # The geometric mean ranks an error that both classifiers find below one that only one does.
        return min(probability, math.sqrt((1 - error_probability) * min(probability, 0.5)))


@cache
def load_default_model() -> FaithfulnessModel:
    """Return the shipped model. docs/accuracy.md credits the data that it was fitted on."""
    return FaithfulnessModel.from_json(files(__package__).joinpath("weights.json").read_text())
