"""The only state that application threads and the scheduler thread share."""

import time
from _queue import Empty, SimpleQueue
from collections import Counter, deque
from contextlib import suppress
from typing import Any

from evalr_tracing._concurrency.futures import EvaluationFuture
from evalr_tracing._concurrency.native import create_reentrant_lock, sleep
from evalr_tracing._model.records import TraceRecord
from evalr_tracing._store.batch import FailureKey
from evalr_tracing._worker.commands import Command, Flush, RecordTrace

MAX_QUEUE_BYTES = 128 * 2**20
_BATCH_BYTES = 4 * 2**20


class CommandQueue:
    """Bounded and thread-safe. `put` does not wake the scheduler, which would cost more than it."""

    def __init__(self) -> None:
        self.lock = create_reentrant_lock()
        self.open_trace_deadlines: dict[TraceRecord, float] = {}  # recorded even if still open
        self.open_traces: set[TraceRecord] = set()  # that have ended spans to store at exit
        self.adopts_work = True  # that other processes left in the store
        self.is_stopping = False
        self._commands: deque[tuple[Command, int]] = deque()
        self._byte_count = 0
        self._failure_counts: Counter[FailureKey] = Counter()
        self._awaited_futures: set[EvaluationFuture[Any]] = set()
        self._wake_up: SimpleQueue[None] = SimpleQueue()  # reentrant, unlike an Event
        self._is_cycle_requested = False

    @property
    def is_empty(self) -> bool:
        return not (self._commands or self._failure_counts)

    @property
    def is_urgent(self) -> bool:
        """Whether a caller waits, or the scheduler is a whole batch behind."""
        return bool(self._awaited_futures) or self._byte_count > _BATCH_BYTES

    def put(self, command: Command, size: int) -> bool:
        """Return False if the queue is full. A command of `size` 0 is always accepted."""
        with self.lock:
            is_accepted = not size or self._byte_count < MAX_QUEUE_BYTES
            if is_accepted:
                self._commands.append((command, size))
                self._byte_count += size
        if self._byte_count > _BATCH_BYTES:
            self.request_cycle()
            sleep(0)  # a thread that never waits would starve the scheduler of the GIL
        return is_accepted

    def count_failure(self, key: FailureKey, count: int) -> None:
        with self.lock:
            self._failure_counts[key] += count

    def wake(self) -> None:
        if self._wake_up.empty():
            self._wake_up.put(None)

    def request_cycle(self) -> None:
        if not self._is_cycle_requested:
            self._is_cycle_requested = True
            self.wake()

    def add_waiter(self, future: EvaluationFuture[Any]) -> None:
        self._awaited_futures.add(future)
        self.request_cycle()

    def request_cycle_if_awaited(self) -> None:
        """With no waiter, results wait for the next cycle and share its transaction."""
        if self._awaited_futures:
            self.request_cycle()

    # The scheduler thread calls the rest.

    def wait(self, deadline: float) -> bool:
        """Sleep until woken. Return whether a cycle was requested or `deadline` has passed."""
        with suppress(Empty):
            self._wake_up.get(not self._is_cycle_requested, max(0.0, deadline - time.monotonic()))
        is_due = self._is_cycle_requested or time.monotonic() >= deadline
        if is_due:
            self._is_cycle_requested = False
        return is_due

    def take_batch(self) -> tuple[list[Command], Flush | None, Counter[FailureKey]]:
        """Take up to `_BATCH_BYTES` of commands, stopping at the first flush."""
        commands: list[Command] = []
        byte_count, flush = 0, None
        while self._commands and byte_count < _BATCH_BYTES and not flush:
            command, size = self._commands.popleft()
            byte_count += size
            if isinstance(command, Flush):
                flush = command
            else:
                commands.append(command)
        now = time.monotonic()
        for trace, deadline in self.open_trace_deadlines.copy().items():
            if flush or now > deadline:
                self.open_trace_deadlines.pop(trace, None)
                commands.append(RecordTrace(trace, is_complete=False))
        with self.lock:
            self._byte_count -= byte_count
            failure_counts, self._failure_counts = self._failure_counts, Counter()
        self._awaited_futures -= {f for f in self._awaited_futures.copy() if f.done()}
        if self._commands:
            self._is_cycle_requested = True
        return commands, flush, failure_counts
