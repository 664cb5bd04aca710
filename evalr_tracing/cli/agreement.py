"""Statistics of the agreement between a metric's results and good or bad labels."""

from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from math import hypot, sqrt
from statistics import fmean
from typing import NamedTuple

from evalr_tracing.queries.statistics import Z, compute_wilson_interval


class LabelledResult(NamedTuple):
    good: bool
    value: float
    passed: bool


@dataclass(frozen=True, slots=True)
class Estimate:
    """A statistic and its 95% confidence interval."""

    value: float
    low: float
    high: float

    def __str__(self) -> str:
        return f"{self.value:.3f} ({self.low:.2f}-{self.high:.2f})"


@dataclass(frozen=True, slots=True)
class Agreement:
    roc_auc: Estimate
    balanced_accuracy: Estimate  # at the metric's own threshold
    best_threshold: float
    accuracy_at_best: float


@dataclass(frozen=True, slots=True)
class ErrorRates:
    label_count: int
    false_alarm_rate: Estimate | None  # the fraction of good cases that failed, if there are any
    recall: Estimate | None  # the fraction of bad cases that failed, if there are any
    pass_rate_error: float  # the reported pass rate minus the fraction of good cases


def compute_error_rates(cases: Sequence[LabelledResult]) -> ErrorRates:
    good, bad = ([not case.passed for case in cases if case.good == good] for good in (True, False))
    return ErrorRates(
        label_count=len(cases),
        false_alarm_rate=_estimate_rate(good) if good else None,
        recall=_estimate_rate(bad) if bad else None,
        pass_rate_error=fmean(case.passed - case.good for case in cases),
    )


def compute_agreement(cases: Sequence[LabelledResult]) -> Agreement | None:
    """Return None unless there are both good and bad cases."""
    good = sorted(case.value for case in cases if case.good)
    bad = sorted(case.value for case in cases if not case.good)
    if not good or not bad:
        return None

    def compute_accuracy(threshold: float) -> float:
        return (
            1 - bisect_left(good, threshold) / len(good) + bisect_left(bad, threshold) / len(bad)
        ) / 2

    values = sorted({*good, *bad})
    best = max(
        [_choose_threshold(*pair) for pair in pairwise(values)] or values, key=compute_accuracy
    )
    return Agreement(
        _estimate_roc_auc(good, bad),
        _estimate_balanced_accuracy(cases),
        best,
        compute_accuracy(best),
    )


def _choose_threshold(low: float, high: float) -> float:
    """Return the midpoint with the fewest decimals that is above `low` and at most `high`."""
    candidates = (round((low + high) / 2, digits) for digits in range(2, 17))
    return next((candidate for candidate in candidates if low < candidate <= high), high)


def _estimate_roc_auc(good: Sequence[float], bad: Sequence[float]) -> Estimate:
    """Return the probability that a good case outscores a bad one, with Newcombe's score interval.

    Unlike a bootstrap, it stays wide when a handful of cases happen to be ranked perfectly.
    """
    area = fmean(bisect_left(bad, v) + bisect_right(bad, v) for v in good) / (2 * len(bad))
    pair_factor = (len(good) + len(bad)) / 2 - 1

    def is_in_interval(candidate: float) -> bool:
        variance_factor = 1 + pair_factor * (
            (1 - candidate) / (2 - candidate) + candidate / (1 + candidate)
        )
        return abs(area - candidate) <= Z * sqrt(
            candidate * (1 - candidate) * variance_factor / (len(good) * len(bad))
        )

    interval = [area, *filter(is_in_interval, (step / 1000 for step in range(1001)))]
    return Estimate(area, min(interval), max(interval))


def _estimate_balanced_accuracy(cases: Sequence[LabelledResult]) -> Estimate:
    """Average the two classes' accuracies, and combine their Wilson intervals."""
    rates = [
        _estimate_rate([case.passed == good for case in cases if case.good == good])
        for good in (True, False)
    ]
    value = fmean(rate.value for rate in rates)
    below = hypot(*(rate.value - rate.low for rate in rates)) / 2
    above = hypot(*(rate.high - rate.value for rate in rates)) / 2
    return Estimate(value, value - below, value + above)


def _estimate_rate(outcomes: Sequence[bool]) -> Estimate:
    return Estimate(fmean(outcomes), *compute_wilson_interval(sum(outcomes), len(outcomes)))
