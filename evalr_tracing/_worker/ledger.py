"""Budgets that hold across processes: grant reservations against the totals in the store."""

import logging

from evalr_tracing._cost.limits import check_limit, must_wait
from evalr_tracing._logging import log_once
from evalr_tracing._model.errors import EvaluationError, JudgeUnavailableError
from evalr_tracing._store import ledger
from evalr_tracing._store.database import Store, StoreError
from evalr_tracing._store.ledger import Period, Usage
from evalr_tracing._worker.ledger_client import (
    Accounts,
    LedgerClient,
    ReservationRequest,
    add_usage,
    get_current_accounts,
)

_PERIOD_GRACE_SECONDS = 3600  # after a period's end, during which a cost may still be committed


class BudgetLedger:
    def __init__(self, store: Store, worker_id: str, client: LedgerClient) -> None:
        self._store = store
        self._worker_id = worker_id
        self._client = client
        self._totals: dict[Period, Usage] = {}  # of this worker
        self._written: Accounts = {}
        self._unwritten: Accounts = {}
        self._has_discarded = False

    def process_requests(self) -> None:
        """Answer the pending requests and write this worker's totals, in one transaction."""
        requests = self._take_requests()
        try:
            if requests or self._unwritten:
                requests = self._grant_reservations(requests)
        finally:
            self._client.requests.extendleft(reversed(requests))

    def reject_pending_requests(self, error: StoreError) -> None:
        """The store is unavailable. Durable work is rescheduled, so that free work can run."""
        waiting = []
        for request in self._take_requests():
            if request.is_durable:
                outage = JudgeUnavailableError(str(error), retry_after=1, attempted=False)
                self._client.send_reply(request, outage)
            elif error.is_transient:
                waiting.append(request)
            else:
                self._client.send_reply(request, EvaluationError(str(error)))
        self._client.requests.extendleft(reversed(waiting))

    def discard_old_periods(self) -> None:
        for period, limits in list(self._written.items()):
            expiry = period[1] + (limits.period.total_seconds() + _PERIOD_GRACE_SECONDS) * 1e9
            if limits.get_period_start() > expiry and period not in self._unwritten:
                del self._totals[period], self._written[period]
                self._has_discarded = True

    def _take_requests(self) -> list[ReservationRequest]:
        """Also applies the client's changes, which these requests may be waiting for."""
        queue = self._client.requests
        requests = [queue.popleft() for _ in range(len(queue))]
        changes, accounts = self._client.take_changes()
        self._unwritten |= accounts
        for period, change in changes.items():
            add_usage(self._totals, [period], change)
        return [request for request in requests if not request.reply.done()]

    def _grant_reservations(self, requests: list[ReservationRequest]) -> list[ReservationRequest]:
        """Return the requests that must wait for open reservations."""
        entries = [(request, get_current_accounts(request.budgets)) for request in requests]
        requested = {period: limits for _, each in entries for period, limits in each.items()}
        touched = self._unwritten | requested
        totals = {period: self._totals.get(period, Usage()) for period in touched}
        replies: list[tuple[ReservationRequest, Accounts | EvaluationError]] = []
        waiting = []
        with self._store.begin_write() as db:
            ledger.lock_ledger(db)
            for period in touched.keys() - self._written.keys() if self._has_discarded else ():
                # The clock may have gone back to a period that is no longer in memory.
                peers = ledger.read_usage(db, period, exclude_worker=self._worker_id)
                totals[period] += ledger.read_usage(db, period) - peers
            others = {
                p: ledger.read_usage(db, p, exclude_worker=self._worker_id) for p in requested
            }
            for request, accounts in entries:
                checks = [(b, others[p] + totals[p], request.amount) for p, b in accounts.items()]
                if error := next(filter(None, (check_limit(*check) for check in checks)), None):
                    replies.append((request, error))
                elif any(must_wait(*check) for check in checks):
                    waiting.append(request)
                else:
                    add_usage(totals, accounts, request.amount)
                    replies.append((request, accounts))
            changed = [
                p for p in touched if p in self._unwritten or totals[p] != self._totals.get(p)
            ]
            ledger.write_usage(db, self._worker_id, ((p, touched[p], totals[p]) for p in changed))
        for name, _ in requested:
            log_once(f"The budget {name!r} is kept in {self._store.location}.", level=logging.INFO)
        self._totals |= totals
        self._written |= touched
        self._unwritten = {}
        for request, reply in replies:
            self._client.send_reply(request, reply)
        return waiting
