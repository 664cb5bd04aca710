"""Fit the combination of claim probabilities to labelled replies. It needs no extra package."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from evalr_tracing.judges.rules.faithfulness.model import Pooling

_DECAYS = (0.0, 0.2, 0.4, 0.5, 0.6, 0.7, 0.8)
_MIN_SCALE, _MAX_SCALE = 0.05, 20.0
_MIN_PROBABILITY = 1e-6


class ScoredReply(NamedTuple):
    claim_probabilities: Sequence[float]
    is_faithful: bool
    weight: float = 1.0


def fit_pooling(replies: Sequence[ScoredReply]) -> Pooling:
    """Return a pooling under which as many replies fall below 0.5 as are unfaithful.

    That makes the reported pass rate unbiased on replies like these. Of the poolings that do so,
    the one with the lowest log loss is returned.
    """
    if len({reply.is_faithful for reply in replies if reply.claim_probabilities}) < 2:
        raise ValueError("replies must include a faithful and an unfaithful reply with a claim.")
    candidates = [Pooling(_fit_scale(replies, decay), decay) for decay in _DECAYS]
    return min(candidates, key=lambda pooling: _compute_log_loss(replies, pooling))


def _fit_scale(replies: Sequence[ScoredReply], decay: float) -> float:
    combine = Pooling(1.0, decay).combine_probabilities
    ranked = sorted((combine(reply.claim_probabilities), reply.weight) for reply in replies)
    remaining_weight = sum(reply.weight for reply in replies if not reply.is_faithful)
    highest_failing = lowest_passing = ranked[0][0]
    for lowest_passing, weight in ranked:
        if remaining_weight < weight / 2:
            break
        remaining_weight -= weight
        highest_failing = lowest_passing
    boundary = _clamp_probability((highest_failing + lowest_passing) / 2)
    return round(min(max(math.log(0.5) / math.log(boundary), _MIN_SCALE), _MAX_SCALE), 3)


def _compute_log_loss(replies: Sequence[ScoredReply], pooling: Pooling) -> float:
    loss = 0.0
    for reply in replies:
        probability = _clamp_probability(pooling.combine_probabilities(reply.claim_probabilities))
        loss -= reply.weight * math.log(probability if reply.is_faithful else 1 - probability)
    return loss


def _clamp_probability(probability: float) -> float:
    return min(max(probability, _MIN_PROBABILITY), 1 - _MIN_PROBABILITY)
