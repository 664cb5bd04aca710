"""Linear projection of a budget's usage to the end of its period."""

from collections.abc import Iterator
from datetime import datetime
from typing import NamedTuple

from evalr_tracing.queries import BudgetUsage

_MIN_ELAPSED_FRACTION = 0.05  # earlier in a period, a single burst would dominate the projection


class Gauge(NamedTuple):
    """The cost or the evaluation count of one budget."""

    is_cost: bool
    used: float
    limit: float | None
    projected: float | None  # at the end of the period, ignoring the limit
    exhausted_at: datetime | None

    @property
    def is_exhausted(self) -> bool:
        return self.limit is not None and self.used >= self.limit

    def to_percent(self, amount: float) -> float:
        return round(100 * min(1, amount / self.limit), 2) if self.limit else 100


def build_gauges(usage: BudgetUsage, now: datetime) -> Iterator[Gauge]:
    elapsed = (now - usage.start) / usage.period
    for is_cost, used, limit in (
        (True, usage.known_cost, usage.max_cost),
        (False, usage.evaluations, usage.max_evaluations),
    ):
        projected = used / elapsed if elapsed >= _MIN_ELAPSED_FRACTION else None
        exhausted_at = None
        if projected and limit and used < limit < projected:
            exhausted_at = usage.start + usage.period * (limit / projected)
        yield Gauge(is_cost, used, limit, projected, exhausted_at)
