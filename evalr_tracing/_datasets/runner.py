"""Evaluate a stream of rows concurrently, and yield the results in the file's order."""

import asyncio
import time
from collections import deque
from collections.abc import AsyncIterator, Callable, Iterable, Sequence

from evalr_tracing._cost.policy import require_prices
from evalr_tracing._datasets.reader import Row
from evalr_tracing._evaluation.requests import Budgets, EvaluationRequest, ResolvedCollection
from evalr_tracing._evaluation.retrying import OutageRetrier
from evalr_tracing._evaluation.scoring import build_failure
from evalr_tracing._evaluation.spending import list_callees
from evalr_tracing._model.errors import EvaluationError
from evalr_tracing._model.questions import Judge
from evalr_tracing._model.results import EvaluationResult
from evalr_tracing._model.scores import Subject
from evalr_tracing._runtime.settings import Settings
from evalr_tracing.metrics.base import Metric
from evalr_tracing.metrics.collection import MetricCollection
lazy from evalr_tracing._evaluation.memory_account import MemoryAccount

_READ_AHEAD = 8  # rows for each running one, so that a slow row does not idle the rest


class RowRunner:
    """Runs single-turn metrics on each row's fields, and multi-turn ones on its `turns`."""

    def __init__(
        self,
        metrics: Sequence[Metric],
        judge: Judge,
        settings: Settings,
        on_wait: Callable[[str], None],
        *,
        budgets: Budgets,
        separate_requests: bool,
    ) -> None:
        groups = ([m for m in metrics if m.multi_turn == multi] for multi in (False, True))
        self._targets = [
            ResolvedCollection(
                MetricCollection("judge", group, separate_requests=separate_requests), judge
            )
            for group in groups
            if group
        ]
        require_prices(budgets, [callee for t in self._targets for callee in list_callees(t)])
        self._account = MemoryAccount(budgets) if budgets else None
        self._window_size = settings.max_concurrency * _READ_AHEAD
        self._slots = asyncio.Semaphore(settings.max_concurrency)
        # The startup timeout is for a judge that is still downloading its models.
        self._retrier = OutageRetrier(
            max_attempts=4, timeout=20, startup_timeout=3600, max_delay=60, on_wait=on_wait
        )

    async def evaluate_rows(
        self, rows: Iterable[Row]
    ) -> AsyncIterator[tuple[Row, EvaluationResult]]:
        running: deque[asyncio.Task[tuple[Row, EvaluationResult]]] = deque()
        for row in rows:
            running.append(asyncio.create_task(self._evaluate_row(row)))
            if len(running) >= self._window_size:
                yield await running.popleft()
        while running:
            yield await running.popleft()

    async def _evaluate_row(self, row: Row) -> tuple[Row, EvaluationResult]:
        result, subject = EvaluationResult(), Subject("span", "", "", time.time_ns())
        async with self._slots:
            for target in self._targets:
                names = target.collection.metric_names
                if case := row.conversation if target.collection.multi_turn else row.case:
                    request = EvaluationRequest(target, subject, case, names, float("inf"))
                    result += await self._retrier.evaluate(request, self._account)
                else:
                    cause = "it has no turns." if row.case else row.error
                    error = EvaluationError(f"Line {row.line}: {cause}")
                    result += EvaluationResult(tuple(build_failure(name, error) for name in names))
        return row, result
