"""The channel between evaluations and the `BudgetLedger`: reservations in, replies out."""

import asyncio
from collections import Counter, deque
from collections.abc import Callable, Iterable
from functools import partial
from typing import NamedTuple

from evalr_tracing._concurrency.executor import Callback
from evalr_tracing._concurrency.loops import post_to_loop
from evalr_tracing._concurrency.native import create_lock
from evalr_tracing._cost.limits import BudgetLimits
from evalr_tracing._cost.meter import CommitCost
from evalr_tracing._evaluation.requests import Budgets, EvaluationRequest
from evalr_tracing._model.errors import EvaluationError
from evalr_tracing._store.ledger import Period, Usage
from evalr_tracing._worker.stats import counters

type Accounts = dict[Period, BudgetLimits]


class ReservationRequest(NamedTuple):
    budgets: Budgets
    amount: Usage
    is_durable: bool  # whether the evaluation can wait in the store during an outage
    reply: asyncio.Future[Accounts]


class LedgerClient:
    """A thread-safe `BudgetAccount`. Only work under a limit waits for the ledger."""

    def __init__(self, wake_ledger: Callback) -> None:
        self.requests: deque[ReservationRequest] = deque()
        self._wake_ledger = wake_ledger
        self._lock = create_lock()  # guards the next three
        self._changes: dict[Period, Usage] = {}
        self._changed_accounts: Accounts = {}
        self._unlimited_counts: Counter[Budgets] = Counter()  # given a period when taken

    async def admit(self, request: EvaluationRequest) -> Callable[[], None]:
        budgets = request.target.budgets
        for budget in budgets:
            if budget.max_evaluations is not None:
                accounts = await self._request_reservation(request, Usage(evaluations=1))
                return partial(self._add_change, accounts, Usage(evaluations=-1))
        self._count_unlimited(budgets, 1)
        return partial(self._count_unlimited, budgets, -1)

    async def reserve(self, request: EvaluationRequest, max_cost: float | None) -> CommitCost:
        budgets = request.target.budgets
        reserved = Usage(reserved=max_cost or 0, open_ended=int(max_cost is None))
        if max_cost != 0 and any(budget.max_cost is not None for budget in budgets):
            accounts = await self._request_reservation(request, reserved)
        else:
            self._add_change(accounts := get_current_accounts(budgets), reserved)

        def commit_cost(cost: float | None) -> None:
            spent = reserved.reserved if cost is None else cost
            counters.increment("cost", spent)
            counters.increment("unpriced", int(cost is None))
            self._add_change(accounts, Usage(0, spent, unpriced=int(cost is None)) - reserved)
            if self.requests:
                self._wake_ledger()

        return commit_cost

    def take_changes(self) -> tuple[dict[Period, Usage], Accounts]:
        with self._lock:
            changes, self._changes = self._changes, {}
            changed_accounts, self._changed_accounts = self._changed_accounts, {}
            unlimited_counts, self._unlimited_counts = self._unlimited_counts, Counter()
        for budgets, count in unlimited_counts.items():
            changed_accounts |= (accounts := get_current_accounts(budgets))
            add_usage(changes, accounts, Usage(evaluations=count))
        return changes, changed_accounts

    def send_reply(self, request: ReservationRequest, reply: Accounts | EvaluationError) -> None:
        post_to_loop(request.reply.get_loop(), partial(self._resolve_request, request, reply))

    def _resolve_request(
        self, request: ReservationRequest, reply: Accounts | EvaluationError
    ) -> None:
        if request.reply.done():  # its evaluation was cancelled meanwhile
            if not isinstance(reply, EvaluationError):
                self._add_change(reply, Usage() - request.amount)
        elif isinstance(reply, EvaluationError):
            request.reply.set_exception(reply)
        else:
            request.reply.set_result(reply)

    async def _request_reservation(self, request: EvaluationRequest, amount: Usage) -> Accounts:
        reply: asyncio.Future[Accounts] = asyncio.get_running_loop().create_future()
        is_durable = request.work_id is not None
        self.requests.append(ReservationRequest(request.target.budgets, amount, is_durable, reply))
        self._wake_ledger()
        return await reply

    def _count_unlimited(self, budgets: Budgets, count: int) -> None:
        with self._lock:
            self._unlimited_counts[budgets] += count

    def _add_change(self, accounts: Accounts, change: Usage) -> None:
        with self._lock:
            self._changed_accounts |= accounts
            add_usage(self._changes, accounts, change)


def get_current_accounts(budgets: Budgets) -> Accounts:
    return {(str(budget.name), budget.get_period_start()): budget for budget in budgets}


def add_usage(totals: dict[Period, Usage], periods: Iterable[Period], change: Usage) -> None:
    for period in periods:
        totals[period] = totals[period] + change if period in totals else change
