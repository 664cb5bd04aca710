"""A sequential test of a pass rate: Page's CUSUM, for a fall and then for the recovery.

Each outcome adds its log-likelihood ratio. The sum is clamped at zero, so that earlier passes do
not delay detection. benchmarks/alert_delay.py measures it.
"""

from dataclasses import dataclass
from functools import cache
from math import log
from typing import NamedTuple

# The test for a fall assumes 3 times the odds of failure. Recovery must reject even 2 times the
# odds, so that an alert does not flap at a rate just below the minimum.
_FALL_ODDS, _FALL_EVIDENCE = 3.0, 7.0
_RECOVERY_ODDS, _RECOVERY_EVIDENCE = 2.0, 5.0
_MAX_PASS_RATE = 0.99  # replaces a minimum of 1, at which a pass would have no weight


class SampleWindow(NamedTuple):
    """The samples since the statistic was last zero."""

    outcomes: int
    failures: int

    @property
    def pass_rate(self) -> float:
        return 1 - self.failures / self.outcomes


@dataclass(slots=True)
class CusumDetector:
    is_firing: bool = False
    evidence: float = 0.0  # 1 is enough to change `is_firing`
    outcomes: int = 0  # since the evidence was last zero
    failures: int = 0

    def add_sample(self, passed: bool, min_pass_rate: float) -> SampleWindow | None:
        """If this sample starts or ends an incident, return the window that decided it."""
        self.evidence += _compute_weights(min_pass_rate, self.is_firing)[passed]
        self.outcomes += 1
        self.failures += not passed
        if 0 < self.evidence < 1:
            return None
        window = SampleWindow(self.outcomes, self.failures) if self.evidence >= 1 else None
        self.is_firing ^= window is not None
        self.evidence, self.outcomes, self.failures = 0.0, 0, 0
        return window


@cache
def _compute_weights(min_pass_rate: float, is_firing: bool) -> tuple[float, float]:
    """Return the increments of `evidence` for a failure and for a pass."""
    odds, threshold = (
        (_RECOVERY_ODDS, -_RECOVERY_EVIDENCE) if is_firing else (_FALL_ODDS, _FALL_EVIDENCE)
    )
    rate = _MAX_PASS_RATE if min_pass_rate == 1 else min_pass_rate
    pass_weight = -log(rate + odds * (1 - rate))
    failure_weight = abs(threshold) if min_pass_rate == 1 else pass_weight + log(odds)
    return failure_weight / threshold, pass_weight / threshold
