"""The thread-safe interface of the worker: submit, flush and stop. Nothing here does I/O."""

import time
from collections.abc import Callable
from importlib import import_module
from typing import Literal

from evalr_tracing._concurrency.executor import start_daemon_thread
from evalr_tracing._concurrency.futures import EvaluationFuture
from evalr_tracing._concurrency.native import create_lock, get_thread_id, is_monkey_patched
from evalr_tracing._logging import INTERNAL_ERROR_REASON, capture_internal_errors, log_once
from evalr_tracing._model.records import CollectionRequest, TraceRecord, take_all
from evalr_tracing._store.batch import FailureKey
from evalr_tracing._worker.command_queue import CommandQueue
from evalr_tracing._worker.commands import Command, Flush, RecordTrace, fail_command
from evalr_tracing._worker.config import WorkerConfig
from evalr_tracing._worker.stats import counters
lazy from evalr_tracing._worker.scheduler import Scheduler

_OPEN_TRACE_TIMEOUT = 10  # seconds that a judged span waits for its trace's thread and user ids
_QUEUE_FULL = "Work arrived faster than it could be stored, and the command queue is full."


class Worker:
    """Starts its scheduler thread on first use, and calls `on_start` each time it does."""

    def __init__(self, config: WorkerConfig, on_start: Callable[[Worker], None]) -> None:
        self.config = config
        self.commands = CommandQueue()
        self.is_running = False
        self.thread_id: int | None = None
        self.cycle_lock = create_lock()  # held while the scheduler works, so a fork can wait
        self._on_start = on_start
        self._scheduler: Scheduler | None = None
        self._stopped: EvaluationFuture[bool] = EvaluationFuture(True)

    def submit_command(self, command: Command, metric_count: int = 0, *, size: int = 0) -> bool:
        """Queue `command`, which holds `size` bytes and evaluates `metric_count` metrics."""
        if metric_count:
            counters.submit(metric_count)
        is_accepted = self.commands.put(command, size)
        self.start()
        return is_accepted

    def add_request(self, trace: TraceRecord, request: CollectionRequest) -> None:
        """Evaluate `request` when `trace` is next recorded."""
        counters.submit(len(request.metrics))
        trace.requests.append(request)

    def record_trace(self, trace: TraceRecord, size: int, *, is_complete: bool) -> None:
        if not self.submit_command(RecordTrace(trace, is_complete), size=size):
            counters.increment("unstored", len(take_all(trace.ended)) + bool(trace.thread_id))
            log_once(_QUEUE_FULL)
            for request in take_all(trace.requests):
                self.count_dropped(request.collection, len(request.metrics))

    def record_trace_later(self, trace: TraceRecord) -> None:
        """Record an open trace after `_OPEN_TRACE_TIMEOUT`, unless it completes first."""
        self.commands.open_trace_deadlines.setdefault(trace, time.monotonic() + _OPEN_TRACE_TIMEOUT)
        self.start()

    def count_failure(self, key: FailureKey, metric_count: int) -> None:
        """Count work that ends without being submitted."""
        counters.submit(metric_count, key.status)
        self.commands.count_failure(key, metric_count)
        self.start()

    def count_dropped(self, collection: str, metric_count: int) -> None:
        """Count submitted work that the command queue rejected."""
        counters.complete(metric_count, "dropped")
        self.commands.count_failure(FailureKey(collection, "dropped", _QUEUE_FULL), metric_count)

    def start_flush(
        self,
        until: Literal["stored", "idle", "delivered"],
        timeout: float,
        *,
        is_reported: bool = False,
    ) -> Flush:
        flush = Flush(until, time.monotonic() + timeout, EvaluationFuture(), is_reported)
        self.submit_command(flush)
        self.commands.add_waiter(flush.future)
        return flush

    def flush(self, until: Literal["stored", "idle", "delivered"], timeout: float) -> bool:
        return wait_for_flush(self.start_flush(until, timeout))

    def start(self) -> None:
        if not self.is_running and is_monkey_patched():
            # It may import trio, which runs a subprocess. gevent allows that only on this thread,
            # and switches greenlets meanwhile, so the lock must not be held.
            import_module("httpcore2")
        with self.commands.lock:
            if not self.is_running:
                self._on_start(self)
                self.commands.is_stopping = False
                self._stopped = EvaluationFuture()
                start_daemon_thread("scheduler", self._run_scheduler)
                self.is_running = True

    def stop_when_idle(self) -> None:
        self.commands.adopts_work = False

    def request_stop(self) -> EvaluationFuture[bool]:
        self.commands.is_stopping = True
        self.commands.request_cycle()
        return self._stopped

    def stop(self, timeout: float) -> None:
        try:
            self.request_stop().result(timeout)
        except TimeoutError:
            log_once("Exiting before all submitted work was stored. Raise exit_timeout=.")

    def close_connections(self) -> None:
        """Call with `cycle_lock` held. The scheduler reconnects on its next cycle."""
        if self._scheduler:
            self._scheduler.close_connections()

    def _run_scheduler(self) -> None:
        self.thread_id = get_thread_id()
        with capture_internal_errors("running the worker"):
            with self.cycle_lock:  # this may import SQLAlchemy
                self._scheduler = Scheduler(self.config, self.commands)
            self._scheduler.run(self.cycle_lock)
        if not self._scheduler:
            self.commands.is_stopping = True
            while not self.commands.is_empty:
                commands, flush, _ = self.commands.take_batch()
                for command in filter(None, (*commands, flush)):
                    fail_command(command, INTERNAL_ERROR_REASON)
        with self.commands.lock:
            self._scheduler, self.is_running = None, False
            self._stopped.set_result(True)
            if not (self.commands.is_empty or self.commands.is_stopping):
                self.start()


def wait_for_flush(flush: Flush) -> bool:
    try:
        return flush.future.result(max(0.0, flush.deadline - time.monotonic()))
    except TimeoutError:
        return False
