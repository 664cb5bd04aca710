"""A durable queue: a window of its work runs in memory, and the rest waits in the store."""

import math
import time
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import cast

from evalr_tracing._model.scores import Score
from evalr_tracing._store import threads, work, workers
from evalr_tracing._store.batch import Delivery, Job, WorkItem
from evalr_tracing._store.loading import load_work
from evalr_tracing._store.schema import UNASSIGNED
from evalr_tracing._worker.batch_writer import BatchWriter
from evalr_tracing._worker.pending import PendingWork

MAX_WINDOW_SIZE = 1024
MAX_WINDOW_BYTES = 8 * 2**20
MAX_BUFFER_BYTES = 8 * 2**20  # of work that could not be stored
_OUTAGE_PAUSE_COUNT = 3  # consecutive pauses after which a judge or a sink counts as down


class WorkQueue[Item: WorkItem](ABC):
    """An enqueued item is either selected to run, or spilled to the store.

    Spilled items are claimed as the window empties. So are unassigned items, which a dead or
    record-only process left. A running item is finished, or rescheduled as if newly enqueued.
    Subclasses complete each item's entries in `pending`.
    """

    is_local = True  # whether this process runs the queue's work

    def __init__(
        self, name: str, writer: BatchWriter, pending: PendingWork, min_window_size: int
    ) -> None:
        self.name = name
        self.has_unassigned_work = False
        self._writer = writer
        self._pending = pending
        self._min_window_size = min_window_size
        self._pause_count = 0
        self._paused_until = 0
        self._enqueued: list[Item] = []
        self._running: dict[str, Item] = {}
        self._running_bytes = 0
        self._spilled_counts: Counter[int] = Counter()  # by epoch
        self._next_spilled_due = 0
        self._throughput = 0.0  # items a second, as a decaying average
        self._last_finish_time = 0.0
        self._was_drained = False

    @abstractmethod
    def start_items(self, items: Sequence[Item], replaced_scores: Mapping[str, Score]) -> None:
        """Run `items` on the evaluation loop."""

    @abstractmethod
    def collect_results(self) -> None:
        """Finish or reschedule each item whose result has arrived."""

    @abstractmethod
    def _drop_item(self, item: Item, reason: str) -> None: ...

    @abstractmethod
    def _adopt_item(self, item: WorkItem) -> None:
        """Add an item of another process to `pending`."""

    @abstractmethod
    def _transfer_items(self, epoch: int, count: int) -> None:
        """Complete spilled work that now belongs to another process."""

    def _is_awaited(self, item: Item) -> bool:
        """Whether `item` runs even when the window is full."""
        return False

    @property
    def is_empty(self) -> bool:
        return not (self._enqueued or self._running or self._spilled_counts)

    @property
    def is_idle(self) -> bool:
        """Whether it is empty, or only waits for a judge or a sink that is down."""
        return self.is_empty or (not self._running and self._pause_count >= _OUTAGE_PAUSE_COUNT)

    @property
    def is_behind(self) -> bool:
        """Whether due work waits in the store, and the window emptied within the last cycle."""
        has_waiting_work = self._has_due_work or self.has_unassigned_work
        return bool(self._running) and self._was_drained and has_waiting_work

    @property
    def unfinished_count(self) -> int:
        return self._spilled_counts.total() + sum(len(item.items) for item in self._in_memory)

    @property
    def unstored_count(self) -> int:
        """How much of the unfinished work would be lost if the worker stopped now."""
        is_saved = self._writer.is_saved
        return sum(len(i.items) for i in self._in_memory if not (is_saved and i.is_durable))

    @property
    def _in_memory(self) -> tuple[Item, ...]:
        return (*self._enqueued, *self._running.values())

    @property
    def _has_due_work(self) -> bool:
        return bool(self._spilled_counts) and self._next_spilled_due <= time.time_ns()

    @property
    def _is_running_isolated_item(self) -> bool:
        return any(item.crashes >= work.ISOLATION_CRASH_COUNT for item in self._running.values())

    def enqueue_item(self, item: Item) -> None:
        item.holder = self._writer.worker_id if self.is_local else UNASSIGNED
        self._writer.batch.new_work.append(item)
        self._enqueued.append(item)

    def get_free_capacity(self) -> int:
        """The window holds about a second of work, which bounds what a crash repeats."""
        if time.time_ns() < self._paused_until or self._running_bytes > MAX_WINDOW_BYTES:
            return 0
        window_size = max(self._min_window_size, min(int(self._throughput), MAX_WINDOW_SIZE))
        return window_size - len(self._running)

    def select_items(self) -> list[Item]:
        """Select the enqueued items that run without a round trip through the store."""
        if not self._enqueued:
            return []
        has_store, now = self._writer.error is None, time.time_ns()
        capacity = 0 if self._has_due_work and has_store else self.get_free_capacity()
        selected: list[Item] = []
        remaining: list[Item] = []
        for item in self._enqueued:
            is_ready = item.due <= now and not _requires_store(item)
            is_ready &= not (has_store and _may_be_outdated(item))
            has_capacity = len(selected) < capacity and self._running_bytes <= MAX_WINDOW_BYTES
            if is_ready and (has_capacity or self._is_awaited(item)):
                selected.append(self._mark_running(item))
            else:
                remaining.append(item)
        self._enqueued = remaining
        return selected

    def spill_to_store(self) -> None:
        """Release the enqueued items that are stored. The others stay, up to `MAX_BUFFER_BYTES`."""
        writer, buffer_bytes = self._writer, 0
        items, self._enqueued = self._enqueued, []
        unassigned_counts: Counter[int] = Counter()
        for item in items:
            buffer_bytes += 0 if item.is_durable else _estimate_size(item)
            if item.is_durable and writer.is_saved:
                is_first = not self._spilled_counts or item.due < self._next_spilled_due
                self._next_spilled_due = item.due if is_first else self._next_spilled_due
                self._spilled_counts[item.epoch] += len(item.items)
                if item.holder == UNASSIGNED:
                    unassigned_counts[item.epoch] += len(item.items)
            elif not item.is_durable and (buffer_bytes > MAX_BUFFER_BYTES or _requires_store(item)):
                self._drop_item(item, "The store is unavailable, and the work buffer is full.")
            elif writer.is_broken and _is_missing_case(item):
                self._delete_row(item)
                self._drop_item(item, str(writer.error))
            else:
                self._enqueued.append(item)
        if unassigned_counts:
            self._release_spilled(unassigned_counts)

    def refill_window(self) -> None:
        """Claim work from the store. Unassigned work gets half, however busy this process is."""
        worker_id, capacity = self._writer.worker_id, self.get_free_capacity()
        self._was_drained = len(self._running) < self._min_window_size
        if capacity < max(1, len(self._running)):  # too little to be worth a transaction
            return
        if self.has_unassigned_work:
            limit = math.ceil(capacity / 2) if self._has_due_work else capacity
            claimed_count = self.claim_items(UNASSIGNED, limit)
            while claimed_count and not self._running:  # all of them failed without running
                claimed_count = self.claim_items(UNASSIGNED, limit)
            self.has_unassigned_work = claimed_count > 0 or self._is_running_isolated_item
            capacity -= claimed_count
        if capacity and self._has_due_work and self.claim_items(worker_id, capacity) < capacity:
            with self._writer.store.begin_read() as db:
                stored, self._next_spilled_due = work.count_spilled_items(db, self.name, worker_id)
            self._release_spilled(self._spilled_counts - stored)

    def claim_items(self, holder: str, limit: int, work_ids: Sequence[str] = ()) -> int:
        """Start up to `limit` stored items of `holder`, and return their count."""
        worker_id = self._writer.worker_id
        with self._writer.store.begin_write() as db:
            workers.register_worker(db, worker_id)
            rows = work.claim_work(
                db,
                self.name,
                holder=holder,
                worker=worker_id,
                now=time.time_ns(),
                limit=limit,
                only=work_ids,
                max_bytes=MAX_WINDOW_BYTES - self._running_bytes + 1,
                include_isolated=not self._is_running_isolated_item,
            )
            threads.mark_turns_read(db, rows)
            items = load_work(db, [row for row in rows if row.id not in self._running])
        for item in items:
            if holder == UNASSIGNED:
                self._adopt_item(item)
            else:
                self._spilled_counts -= Counter({item.epoch: len(item.items)})
            item.holder = worker_id
        self.start_items([self._mark_running(cast(Item, item)) for item in items], {})
        return len(rows)

    def _finish_item(self, item: Item) -> None:
        self._unmark_running(item)
        self._delete_row(item)
        now = time.monotonic()
        self._throughput = self._throughput * math.exp(self._last_finish_time - now) + 1
        self._last_finish_time = now

    def _reschedule_item(self, item: Item, remaining: tuple[str, ...], delay: float) -> None:
        self._unmark_running(item)
        item.items, item.due = remaining, time.time_ns() + int(delay * 1e9)
        if item.is_durable:
            self._writer.batch.postponed.append(item)
        self._enqueued.append(item)

    def _pause_until(self, due: int) -> bool:
        """Start no item before `due`, since it would fail too. Return whether a pause began."""
        is_new_pause = time.time_ns() >= self._paused_until
        self._pause_count += is_new_pause
        self._paused_until, self._throughput = max(self._paused_until, due), 0
        return is_new_pause

    def _release_spilled(self, counts: Counter[int]) -> None:
        self._spilled_counts -= counts
        for epoch, count in counts.items():
            self._transfer_items(epoch, count)

    def _delete_row(self, item: Item) -> None:
        if item.is_durable:
            self._writer.batch.finished.append(item.id)

    def _mark_running(self, item: Item) -> Item:
        item.running = True
        self._running[item.id] = item
        self._running_bytes += _estimate_size(item)
        return item

    def _unmark_running(self, item: Item) -> None:
        item.running = False
        self._running_bytes -= _estimate_size(self._running.pop(item.id))


def _is_missing_case(item: WorkItem) -> bool:
    return isinstance(item, Job) and item.case is None


def _requires_store(item: WorkItem) -> bool:
    """Whether `item` is for another process, or is a thread whose turns are not loaded yet."""
    return item.holder == UNASSIGNED or _is_missing_case(item)


def _may_be_outdated(item: WorkItem) -> bool:
    """Newer scores may have reached the sink since this delivery failed, so it is reloaded."""
    return isinstance(item, Delivery) and item.is_durable and item.tries > 0


def _estimate_size(item: WorkItem) -> int:
    return 1000 + len(item.case or "") if isinstance(item, Job) else 1000 * len(item.items)
