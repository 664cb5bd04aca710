"""Write batches to the store. During an outage they are buffered, up to `MAX_BUFFER_BYTES`."""

import os
import time
from collections import deque
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from evalr_tracing._backoff import compute_backoff
from evalr_tracing._logging import log_internal_error, log_once
from evalr_tracing._model.scores import Score
from evalr_tracing._store import workers
from evalr_tracing._store.batch import FailureKey, WriteBatch
from evalr_tracing._store.database import Store, StoreError
from evalr_tracing._store.saving import save_batch
from evalr_tracing._worker.stats import counters

MAX_BUFFER_BYTES = 32 * 2**20
_LOG_DELAY = 3  # seconds: a shorter outage is usually another process's lock
_BUFFER_FULL = FailureKey(
    "", "dropped", "Records were discarded: the store is unavailable and the write buffer is full."
)


class CommittedBatch(NamedTuple):
    batch: WriteBatch
    replaced_scores: dict[str, Score]  # as now stored, for the ids that already existed
    removed_score_ids: list[str]


class BatchWriter:
    def __init__(self, store: Store) -> None:
        self.store = store
        self.worker_id = os.urandom(8).hex()
        self.batch = WriteBatch()  # the one being filled
        self.after_commit: list[Callable[[], object]] = []
        self.error: StoreError | None = None
        self.connected_since = time.monotonic()
        self.has_rejected_batch = False  # since a flush last reported one
        self._buffer: deque[tuple[WriteBatch, int]] = deque()
        self._buffer_bytes = 0
        self._failure_count = 0
        self._failing_since = self._retry_time = 0.0

    @property
    def is_saved(self) -> bool:
        return not self._buffer

    @property
    def has_changes(self) -> bool:
        return bool(self.batch or self.after_commit)

    @property
    def is_broken(self) -> bool:
        """Whether the store has an error that waiting does not resolve."""
        return self.error is not None and not self.error.is_transient

    def try_store(self, action: Callable[[], object]) -> bool:
        """Run `action`, unless backing off. Return whether it ran without a `StoreError`."""
        if time.monotonic() < self._retry_time:
            return False
        try:
            action()
        except StoreError as error:
            self._record_error(error)
            return False
        return True

    def clear_error(self) -> None:
        if self.error:
            self.error, self.connected_since, self._failure_count = None, time.monotonic(), 0

    def commit(self) -> list[CommittedBatch]:
        batch, self.batch = self.batch, WriteBatch()
        size = batch.estimate_size()
        if self._buffer_bytes > MAX_BUFFER_BYTES or (self._buffer and not size):
            _merge_without_rows(batch, into=self._buffer[-1][0])
        elif batch:
            self._buffer.append((batch, size))
            self._buffer_bytes += size
        committed: list[CommittedBatch] = []
        while self._buffer and self.try_store(partial(self._save_oldest, committed)):
            self._buffer_bytes -= self._buffer.popleft()[1]
        return committed

    def discard_buffer(self) -> None:
        if record_count := sum(_count_records(batch) for batch, _ in self._buffer):
            counters.increment("unstored", record_count)
            log_once(f"{record_count} records were not stored. {self.error}")

    def _save_oldest(self, committed: list[CommittedBatch]) -> None:
        batch = self._buffer[0][0]
        try:
            with self.store.begin_write() as db:
                if batch.new_work:
                    workers.register_worker(db, self.worker_id)
                saved = save_batch(db, batch, self.worker_id)
        except StoreError:
            raise
        except Exception as error:  # a retry would fail too, and block every later batch
            log_internal_error("storing", error)
            self.has_rejected_batch = True
            _discard_rows(batch)  # the jobs that it finished stay queued for the next process
        else:
            self.clear_error()
            committed.append(CommittedBatch(batch, *saved))

    def _record_error(self, error: StoreError) -> None:
        now = time.monotonic()
        if self.error is None:
            self._failing_since = now
        self.error = error
        self._retry_time = now + compute_backoff(self._failure_count, initial=0.05, maximum=2)
        self._failure_count += 1
        counters.increment("store_failures")
        if not error.is_transient or now - self._failing_since > _LOG_DELAY:
            log_once(f"{error} (Evaluation continues, and writes are retried.)", cause=str(error))


def _merge_without_rows(batch: WriteBatch, into: WriteBatch) -> None:
    """Keep only the failure counts and the changes to queued work, whose size is bounded."""
    into.finished += batch.finished
    into.postponed = list({item.id: item for item in into.postponed + batch.postponed}.values())
    into.failure_counts += batch.failure_counts
    if record_count := _discard_rows(batch):
        into.failure_counts[_BUFFER_FULL] += record_count
        log_once(_BUFFER_FULL.reason)


def _discard_rows(batch: WriteBatch) -> int:
    for item in batch.new_work:
        item.is_durable = False
    counters.increment("unstored", record_count := _count_records(batch))
    return record_count


def _count_records(batch: WriteBatch) -> int:
    return len(batch.spans) + len(batch.turns) + len(batch.scores)
