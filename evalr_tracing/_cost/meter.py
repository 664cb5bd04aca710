"""Charge paid calls to budgets: reserve the maximum cost, call, then commit the actual cost."""

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Self

# Amounts are dollars, and None is an unknown amount.
type CommitCost = Callable[[float | None], None]
type ReserveCost = Callable[[float | None], Awaitable[CommitCost]]


@dataclass(slots=True)
class Reservation:
    """One paid call. `cost` is the reserved maximum until the caller sets the actual cost."""

    cost: float | None


class CostMeter:
    """Sums the cost of the calls made inside it, which is None once any of them is unknown.

    Calls reserve through `reserve`, or through that of the enclosing meter.
    """

    __slots__ = ("_token", "cost", "parent", "reserve")

    def __init__(self, reserve: ReserveCost | None = None, *, is_isolated: bool = False) -> None:
        self.parent = parent = None if is_isolated else _current_meter.get()
        self.reserve: ReserveCost | None = reserve or (parent.reserve if parent else None)
        self.cost: float | None = 0.0

    def __enter__(self) -> Self:
        self._token = _current_meter.set(self)
        return self

    def __exit__(self, *_: object) -> None:
        _current_meter.reset(self._token)


_current_meter: ContextVar[CostMeter | None] = ContextVar("evalr_tracing.meter", default=None)


@asynccontextmanager
async def reserve_cost(max_cost: float | None) -> AsyncIterator[Reservation]:
    """Wrap one paid call. Waits until `max_cost` fits, or raises `BudgetExceededError`.

    Under a cost limit, calls with an unknown `max_cost` run one at a time, so that they exceed
    the limit by one call at most.
    """
    meter = _current_meter.get()
    commit = await meter.reserve(max_cost) if meter and meter.reserve else None
    reservation = Reservation(max_cost)
    try:
        yield reservation
    finally:
        cost = reservation.cost
        if commit:
            commit(cost)
        while meter:
            meter.cost = None if meter.cost is None or cost is None else meter.cost + cost
            meter = meter.parent
