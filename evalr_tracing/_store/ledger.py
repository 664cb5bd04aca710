"""Budget usage, stored for each worker and period."""

import time
from collections.abc import Iterable
from operator import add, sub
from typing import NamedTuple

from sqlalchemy import Connection, bindparam, case, func, select

from evalr_tracing._cost.limits import BudgetLimits
from evalr_tracing._store.bulk import insert_rows
from evalr_tracing._store.database import acquire_lock
from evalr_tracing._store.schema import ledger, workers

type Period = tuple[str, int]  # a budget's name, and the start of one of its periods

_EXTERNAL_WORKER_ID = "elsewhere"  # the worker id of usage that the application records itself


class Usage(NamedTuple):
    evaluations: int = 0
    spent: float = 0.0
    reserved: float = 0.0
    open_ended: int = 0
    unpriced: int = 0

    def __add__(self, other: Usage) -> Usage:  # type: ignore[override]
        return Usage._make(map(add, self, other, strict=False))

    def __sub__(self, other: Usage) -> Usage:
        return Usage._make(map(sub, self, other, strict=False))


_IS_ALIVE = workers.c.id.is_not(None)
_IS_IN_PERIOD = (ledger.c.budget == bindparam("name")) & (
    ledger.c.period_start == bindparam("start")
)
_TOTALS = (
    select(
        func.sum(ledger.c.evaluations),
        # Reservations of expired workers count as spent.
        func.sum(ledger.c.spent + case((_IS_ALIVE, 0), else_=ledger.c.reserved)),
        func.sum(case((_IS_ALIVE, ledger.c.reserved))),
        func.sum(case((_IS_ALIVE, ledger.c.open_ended))),
    )
    .outerjoin_from(ledger, workers, workers.c.id == ledger.c.worker)
    .where(_IS_IN_PERIOD, ledger.c.worker != bindparam("exclude_worker"))
)


def lock_ledger(db: Connection) -> None:
    """Block other workers' reservations until the transaction ends."""
    acquire_lock(db, "ledger")


def read_usage(db: Connection, period: Period, *, exclude_worker: str = "") -> Usage:
    totals = db.execute(
        _TOTALS, {"name": period[0], "start": period[1], "exclude_worker": exclude_worker}
    )
    evaluations, spent, reserved, open_ended = (total or 0 for total in totals.one())
    return Usage(int(evaluations), float(spent), float(reserved), int(open_ended))


def add_external_usage(db: Connection, period: Period, limits: BudgetLimits, usage: Usage) -> None:
    """Add usage that was incurred outside any worker to one shared row."""
    lock_ledger(db)
    query = select(*ledger.c[Usage._fields]).where(
        _IS_IN_PERIOD, ledger.c.worker == _EXTERNAL_WORKER_ID
    )
    previous = db.execute(query, {"name": period[0], "start": period[1]}).first() or ()
    write_usage(db, _EXTERNAL_WORKER_ID, [(period, limits, Usage(*previous) + usage)])


def write_usage(
    db: Connection, worker: str, entries: Iterable[tuple[Period, BudgetLimits, Usage]]
) -> None:
    """Store a worker's cumulative usage. This is idempotent."""
    now = time.time_ns()
    rows = (
        (
            *period,
            worker,
            limits.period.total_seconds(),
            limits.max_evaluations,
            limits.max_cost,
            *usage,
            now,
        )
        for period, limits, usage in entries
    )
    insert_rows(db, ledger, rows, "replace")
