"""Delete the rows that are older than the retention period, incrementally."""

import time
from collections.abc import Iterator

from evalr_tracing._store import deletion
from evalr_tracing._store.database import Store
from evalr_tracing._worker.periodic_task import PeriodicTask

_TIME_SLICE = 0.2  # seconds of each run
_MAX_PASS_INTERVAL = 3600.0


class RetentionTask(PeriodicTask):
    def __init__(self, retention: float, store: Store) -> None:
        self._retention = retention
        self._store = store
        self._steps: Iterator[None] | None = None
        self._next_pass_time = 0.0

    def run(self) -> None:
        started = time.monotonic()
        if started < self._next_pass_time:
            return
        # If a pass raises, the next run starts a new one.
        steps, self._steps = self._steps or self._delete_expired_rows(), None
        for _ in steps:
            if time.monotonic() > started + _TIME_SLICE:
                self._steps = steps
                return
        self._next_pass_time = started + min(self._retention / 10, _MAX_PASS_INTERVAL)

    def _delete_expired_rows(self) -> Iterator[None]:
        cutoff, deleted_count = max(0, time.time_ns() - int(self._retention * 1e9)), 0
        for _, row_count in deletion.delete_expired_rows(self._store, cutoff):
            deleted_count += row_count
            yield
        if deleted_count:
            deletion.truncate_wal(self._store)
