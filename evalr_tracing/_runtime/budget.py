"""`Budget`: limits whose usage the application can read and add to."""

import math
from contextlib import closing
from uuid import uuid4

from evalr_tracing._cost.limits import BudgetLimits
from evalr_tracing._runtime import state
lazy from evalr_tracing._store.database import Store
lazy from evalr_tracing._store.ledger import Usage, add_external_usage, read_usage


class Budget(BudgetLimits):
    """How many evaluations, and how many dollars, each period may use across all processes.

    Periods are aligned to UTC. A budget is named after its first owner unless given `name`.
    With `pace`, the limits are released linearly over the period.
    """

    @property
    def evaluations(self) -> int:
        """The evaluation count of the current period. This reads the store."""
        return self._read_usage().evaluations

    @property
    def cost(self) -> float:
        """The cost of the current period in dollars. This reads the store."""
        return self._read_usage().spent

    def allows(self) -> bool:
        """Whether this period allows another evaluation. This reads the store."""
        usage = self._read_usage()
        return self.allows_evaluation(usage.evaluations) and self.allows_cost(usage.spent, None)

    def spend(self, cost: float | None) -> None:
        """Charge one evaluation that was made elsewhere. This writes to the store."""

        if cost is not None and not 0 <= cost < math.inf:
            raise ValueError(f"spend() takes dollars, 0 or more, or None if unknown, not {cost!r}.")
        usage = Usage(evaluations=1, spent=float(cost or 0), unpriced=int(cost is None))
        with _open_store() as store, store.begin_write() as db:
            add_external_usage(db, self._get_period(), self, usage)

    def _read_usage(self) -> Usage:

        with _open_store() as store, store.begin_read() as db:
            return read_usage(db, self._get_period())

    def _get_period(self) -> tuple[str, int]:
        self.name = self.name or f"unowned-{uuid4().hex[:8]}"
        return self.name, self.get_period_start()


def _open_store() -> closing[Store]:

    return closing(Store(state.get_runtime().config.location, busy_timeout=10))
