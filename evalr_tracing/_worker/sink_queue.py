"""The work queue of one sink, and its retry policy."""

import asyncio
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import NamedTuple

from evalr_tracing._backoff import compute_backoff
from evalr_tracing._concurrency.executor import Callback
from evalr_tracing._concurrency.task_runner import BoundedTaskRunner
from evalr_tracing._concurrency.timeout import Timeout
from evalr_tracing._concurrency.user_code import call_user_function
from evalr_tracing._logging import log_once
from evalr_tracing._model.errors import SinkRefused, describe_error
from evalr_tracing._model.results import EvaluationResult
from evalr_tracing._model.scores import Score, Sink
from evalr_tracing._otel import get_application_provider
from evalr_tracing._privacy.sanitizing import sanitize_text
from evalr_tracing._store.batch import Delivery, FailureKey, Removal, WorkItem
from evalr_tracing._worker.batch_writer import BatchWriter
from evalr_tracing._worker.config import WorkerConfig
from evalr_tracing._worker.pending import PendingResult, PendingWork
from evalr_tracing._worker.stats import counters
from evalr_tracing._worker.work_queue import WorkQueue
from evalr_tracing.sinks.errors import SpansPending, TryLater

MAX_SCORES_PER_CALL = 500
_MAX_RETRY_AFTER = 3600.0
_PENDING_SPAN_DELAY = 1.0  # seconds, for spans that the backend has not received yet


class _SinkCall(NamedTuple):
    method: Callable[..., object] | None
    arguments: tuple[object, ...]
    work_ids: tuple[str, ...] = ()


async def _call_sink(timeout: float, call: _SinkCall) -> BaseException | None:
    try:
        if call.method:
            with Timeout(timeout):
                await call_user_function(call.method, *call.arguments)
    except (Exception, asyncio.CancelledError) as error:  # cancelled by something that it awaited
        return error
    return None


class SinkQueue(WorkQueue[Delivery]):
    def __init__(
        self,
        sink: Sink,
        sink_name: str,
        config: WorkerConfig,
        writer: BatchWriter,
        pending: PendingWork,
        on_idle: Callback,
    ) -> None:
        super().__init__(f"sink:{sink_name}", writer, pending, min_window_size=64)
        self.sink = sink
        self.sink_name = sink_name
        self._tracer_provider = config.tracer_provider
        self._runner = BoundedTaskRunner(partial(_call_sink, config.timeout), on_idle)
        self._span_exporter = BoundedTaskRunner(partial(_call_sink, config.timeout), on_idle)
        self._filling: list[Delivery] = []  # enqueued before the next commit
        self._ready: list[Delivery] = []  # merged and sent once the calls in flight have ended
        self._waiters: dict[str, list[PendingResult]] = {}  # of each first attempt, by work id
        self._last_error: str | None = None

    def add_scores(self, scores: Sequence[Score], epoch: int, waiter: PendingResult | None) -> None:
        if not self._filling or len(self._filling[-1].scores) + len(scores) > MAX_SCORES_PER_CALL:
            self._filling.append(Delivery(queue=self.name, items=(), scores=[], epoch=epoch))
        delivery = self._filling[-1]
        delivery.scores += scores
        delivery.epoch = min(delivery.epoch, epoch)
        if waiter:
            waiter.remaining_count += 1
            self._waiters.setdefault(delivery.id, []).append(waiter)

    def enqueue_item(self, item: Delivery) -> None:
        self._pending.add(len(item.items), item.epoch)
        super().enqueue_item(item)

    def select_items(self) -> list[Delivery]:
        for delivery in self._filling:
            delivery.items = tuple(score.id for score in delivery.scores)
            self.enqueue_item(delivery)
            if self._pause_count and self.get_free_capacity() <= 0:
                self._notify_waiters(delivery, self._last_error)
        self._filling.clear()
        return super().select_items()

    def start_items(self, items: Sequence[Delivery], replaced_scores: Mapping[str, Score]) -> None:
        for delivery in items:
            delivery.scores = [replaced_scores.get(score.id, score) for score in delivery.scores]
        self._ready += items
        self._update_wake_up()
        if self._ready and not self._runner.unfinished_count:
            self._runner.submit(map(self._build_call, _group_deliveries(self._ready)))
            self._ready.clear()

    def collect_results(self) -> None:
        self._update_wake_up()
        list(self._span_exporter.take_results())  # after an error, the exporter's timer applies
        for call, error in self._runner.take_results():
            self._handle_result([self._running[id] for id in call.work_ids], error)

    def release_waiters(self) -> None:
        """The worker is stopping. Stored deliveries are left to the next process."""
        while self._waiters:
            for waiter in self._waiters.popitem()[1]:
                waiter.complete()

    def _update_wake_up(self) -> None:
        """A wake-up after each call would split a backlog into many small transactions."""
        waiters = (waiter for id in self._running for waiter in self._waiters.get(id, ()))
        is_awaited = any(waiter.future.is_awaited for waiter in waiters)
        self._runner.calls_on_idle = is_awaited or bool(self._pending.flushes)

    def _build_call(self, deliveries: Sequence[Delivery]) -> _SinkCall:
        work_ids = tuple(delivery.id for delivery in deliveries)
        if isinstance(deliveries[0], Removal):  # which an earlier process's sink may have queued
            method = getattr(self.sink, "remove_score", None)
            return _SinkCall(method, (deliveries[0].score_id,), work_ids)
        scores = [score for delivery in deliveries for score in delivery.scores]
        return _SinkCall(self.sink.record if scores else None, (scores,), work_ids)

    def _handle_result(self, deliveries: Sequence[Delivery], error: BaseException | None) -> None:
        pending_ids = error.awaiting if isinstance(error, SpansPending) else ()
        is_refused = isinstance(error, SinkRefused)
        is_failure = error is not None and (is_refused or not pending_ids)
        message = self._record_error(error) if error is not None and is_failure else None
        delay = self._get_retry_delay(error)
        if pending_ids and self._pending.flushes and not self._span_exporter.unfinished_count:
            # Otherwise the flush would wait for the batch delay of the application's exporter.
            provider = get_application_provider(self._tracer_provider)
            self._span_exporter.submit([_SinkCall(getattr(provider, "force_flush", None), ())])
        for delivery in deliveries:
            self._notify_waiters(delivery, message)
            if is_failure and not is_refused:
                delivery.tries += 1
                self._reschedule_item(delivery, delivery.items, delay)
                self._pause_until(delivery.due)
                continue
            self._pause_count = 0
            remaining = tuple(id for id in delivery.items if id in pending_ids)
            self._pending.complete(delivery.epoch, len(delivery.items) - len(remaining))
            if remaining:
                delivery.scores = [score for score in delivery.scores if score.id in pending_ids]
                self._reschedule_item(delivery, remaining, _PENDING_SPAN_DELAY)
            else:
                self._finish_item(delivery)

    def _get_retry_delay(self, error: BaseException | None) -> float:
        retry_after = error.retry_after if isinstance(error, TryLater) else None
        if isinstance(retry_after, int | float) and retry_after > 0:
            return min(retry_after, _MAX_RETRY_AFTER)
        return compute_backoff(self._pause_count, initial=0.5, maximum=30)

    def _record_error(self, error: BaseException) -> str:
        is_refused = isinstance(error, SinkRefused)
        event = "refused scores" if is_refused else "failed, and delivery will be retried"
        summary = f"The sink {event} ({type(error).__name__})."
        self._last_error = f"{self.sink_name}: {sanitize_text(describe_error(error))}"
        self._writer.batch.failure_counts[FailureKey(self.sink_name, "error", summary)] += 1
        counters.increment("sink_failures")
        log_once(f"A sink {event}. {self._last_error}", cause=(self.name, summary))
        return self._last_error

    def _notify_waiters(self, delivery: Delivery, error: str | None) -> None:
        for waiter in self._waiters.pop(delivery.id, ()):
            waiter.complete(EvaluationResult.from_reason(error) if error else None)

    def _is_awaited(self, item: Delivery) -> bool:
        return item.id in self._waiters

    def _drop_item(self, item: Delivery, reason: str) -> None:
        self._pending.complete(item.epoch, count := len(item.items))
        self._writer.batch.failure_counts[FailureKey(self.sink_name, "dropped", reason)] += count
        self._notify_waiters(item, reason)

    def _adopt_item(self, item: WorkItem) -> None:
        item.epoch = self._pending.add(len(item.items), self._pending.flush_epoch)

    def _transfer_items(self, epoch: int, count: int) -> None:
        self._pending.complete(epoch, count)


def _group_deliveries(deliveries: Sequence[Delivery]) -> Iterator[list[Delivery]]:
    """One group for each call. A retried delivery is isolated, so it fails no other."""
    group: list[Delivery] = []
    capacity = -1
    for delivery in deliveries:
        is_isolated = delivery.tries > 0 or isinstance(delivery, Removal)
        if is_isolated or len(delivery.scores) > capacity:
            if group:
                yield group
            group, capacity = [], -1 if is_isolated else MAX_SCORES_PER_CALL
        group.append(delivery)
        capacity -= len(delivery.scores)
    yield group
