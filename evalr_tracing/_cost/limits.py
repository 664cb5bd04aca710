"""The limits of a budget, and the checks against them."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Protocol, Self

from evalr_tracing._model.errors import BudgetExceededError, ConfigError
from evalr_tracing._model.scores import EPOCH

# A paced budget may run this far ahead of the clock, so that a period does not start at zero.
_PACING_LEAD = 0.02
# Sums of floats drift: 0.1 + 0.2 must still fit in 0.3.
_TOLERANCE = 1e-12
_MAX_LIMIT = 2**63 - 1  # that the ledger's columns hold
_MICROSECOND = timedelta(microseconds=1)


class Amounts(Protocol):
    """The usage of a budget. `open_ended` counts the open reservations of unknown cost."""

    @property
    def evaluations(self) -> int: ...
    @property
    def spent(self) -> float: ...
    @property
    def reserved(self) -> float: ...
    @property
    def open_ended(self) -> int: ...


def _get_utc_now() -> datetime:
    return datetime.now(UTC)


@dataclass(kw_only=True, eq=False)
class BudgetLimits:
    """How many evaluations, and how many dollars, each period may use."""

    max_evaluations: int | None = None
    max_cost: float | None = None
    period: timedelta = timedelta(days=1)
    name: str | None = None
    pace: bool = False
    clock: Callable[[], datetime] = _get_utc_now

    def __post_init__(self) -> None:
        for setting, limit_type in (("max_evaluations", int), ("max_cost", int | float)):
            limit = getattr(self, setting)
            if limit is not None and not (
                isinstance(limit, limit_type) and 0 <= limit <= _MAX_LIMIT
            ):
                expected = "a whole number" if limit_type is int else "a number of dollars"
                raise ConfigError(
                    f"Budget: {setting} must be {expected}, 0 or more, not {limit!r}. "
                    "For no limit, omit it."
                )
        if not isinstance(self.period, timedelta) or self.period <= timedelta(0):
            raise ConfigError(f"Budget: period must be a positive timedelta, not {self.period!r}.")

    @property
    def has_limit(self) -> bool:
        return self.max_evaluations is not None or self.max_cost is not None

    def set_default_name(self, owner: str) -> Self:
        """The first owner names a budget, so that all its owners share one account."""
        self.name = self.name or owner
        return self

    def get_period_start(self) -> int:
        """The start of the current period, in nanoseconds since the epoch."""
        periods = (self.clock().astimezone(UTC) - EPOCH) // self.period
        return periods * (self.period // _MICROSECOND) * 1000

    def get_released_fraction(self) -> float:
        """The fraction of the limits that pacing allows so far."""
        elapsed = (self.clock().astimezone(UTC) - EPOCH) % self.period
        return min(1.0, elapsed / self.period + _PACING_LEAD) if self.pace else 1.0

    def allows_evaluation(self, used: int, fraction: float = 1.0) -> bool:
        return self.max_evaluations is None or used < self.max_evaluations * fraction

    def allows_cost(self, used: float, amount: float | None, fraction: float = 1.0) -> bool:
        """Whether `amount` dollars fit. An unknown amount fits while any money is left."""
        if self.max_cost is None or amount == 0:
            return True
        has_remaining = used < self.max_cost * fraction - _TOLERANCE
        # Pace only what can be spent, or the period's last hours would get the unusable rest.
        return has_remaining and used <= (self.max_cost - (amount or 0)) * fraction + _TOLERANCE


def combine_budgets(*budgets: BudgetLimits | None) -> tuple[BudgetLimits, ...]:
    """The budgets that must all hold. Of several with one name, the last applies."""
    return tuple({budget.name: budget for budget in budgets if budget}.values())


def check_limit(
    limits: BudgetLimits, used: Amounts, amount: Amounts, scope: str = "period"
) -> BudgetExceededError | None:
    """Return an error if `amount` does not fit, even if the open reservations cost nothing."""

    def is_within(fraction: float) -> bool:
        if amount.evaluations:
            return limits.allows_evaluation(used.evaluations, fraction)
        return limits.allows_cost(used.spent, amount.reserved or None, fraction)

    if not is_within(1):
        setting = "max_evaluations" if amount.evaluations else "max_cost"
        return BudgetExceededError(
            f"The budget {limits.name!r} is exhausted for this {scope} "
            f"({setting}={getattr(limits, setting)}).",
            exhausted=limits.name,
        )
    if limits.pace and not is_within(limits.get_released_fraction()):
        return BudgetExceededError(f"The budget {limits.name!r} is being paced over its period.")
    return None


def must_wait(limits: BudgetLimits, used: Amounts, amount: Amounts) -> bool:
    """Whether `amount` fits only if the open reservations cost less than their maximum."""
    if amount.evaluations or limits.max_cost is None:
        return False
    if amount.open_ended and used.open_ended:
        return True
    return not limits.allows_cost(
        used.spent + used.reserved, amount.reserved or None, limits.get_released_fraction()
    )
