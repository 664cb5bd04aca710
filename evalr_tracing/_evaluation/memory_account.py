"""A `BudgetAccount` for one run of a command. It uses no store."""

import asyncio
import threading
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import replace
from functools import partial

from evalr_tracing._cost.limits import check_limit, must_wait
from evalr_tracing._cost.meter import CommitCost
from evalr_tracing._evaluation.requests import Budgets, EvaluationRequest
from evalr_tracing._store.ledger import Usage


class MemoryAccount:
    """Charges every request to all of `budgets`, without their periods and pacing."""

    def __init__(self, budgets: Budgets) -> None:
        self._budgets = [replace(budget, pace=False) for budget in budgets]
        self._lock = threading.Lock()  # a custom metric may call a judge from its own thread
        self._used = Usage()
        self._waiters: list[Future[None]] = []

    async def admit(self, request: EvaluationRequest) -> Callable[[], None]:
        await self._acquire_amount(Usage(evaluations=1))
        return partial(self._apply_change, Usage(evaluations=-1))

    async def reserve(self, request: EvaluationRequest, max_cost: float | None) -> CommitCost:
        amount = Usage(reserved=max_cost or 0, open_ended=int(max_cost is None))
        if max_cost != 0:
            await self._acquire_amount(amount)

        def commit_cost(cost: float | None) -> None:
            self._apply_change(Usage(spent=amount.reserved if cost is None else cost) - amount)

        return commit_cost

    async def _acquire_amount(self, amount: Usage) -> None:
        while True:
            with self._lock:
                for budget in self._budgets:
                    if error := check_limit(budget, self._used, amount, "run"):
                        raise error
                if not any(must_wait(budget, self._used, amount) for budget in self._budgets):
                    self._used += amount
                    return
                self._waiters.append(waiter := Future[None]())
            await asyncio.wrap_future(waiter)

    def _apply_change(self, change: Usage) -> None:
        with self._lock:
            self._used += change
            waiters, self._waiters = self._waiters, []
        for waiter in waiters:
            if waiter.set_running_or_notify_cancel():
                waiter.set_result(None)
