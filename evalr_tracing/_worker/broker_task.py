"""Publish unassigned work to the broker: check its queue, mark the rows, then send their ids."""

import time
from collections.abc import Sequence
from functools import partial

from evalr_tracing._concurrency.executor import Callback
from evalr_tracing._concurrency.task_runner import BoundedTaskRunner
from evalr_tracing._concurrency.user_code import call_user_function
from evalr_tracing._logging import log_once
from evalr_tracing._model.errors import describe_error
from evalr_tracing._privacy.sanitizing import sanitize_text
from evalr_tracing._store import work
from evalr_tracing._worker.batch_writer import BatchWriter, CommittedBatch
from evalr_tracing._worker.broker import TASK_NAME, BrokerClient
from evalr_tracing._worker.periodic_task import PeriodicTask

_MAX_IDS_PER_RUN = 10_000
_REPUBLISH_DELAY = 10  # seconds after which work is published again, if the broker's queue is empty


async def _call_broker(client: BrokerClient, rows: Sequence[tuple[str, str]] | None) -> bool | None:
    """Publish `rows` or, with None, return whether the broker's queue is empty."""
    try:
        if rows is None:
            return bool(await call_user_function(client.is_queue_empty))
        await call_user_function(client.publish_work, rows)
    except Exception as error:
        cause = sanitize_text(describe_error(error))
        log_once(f"The broker is unavailable, so work waits in the store. {cause}", cause=TASK_NAME)
    return None


class BrokerTask(PeriodicTask):
    def __init__(
        self, url: str, queue_names: Sequence[str], writer: BatchWriter, on_idle: Callback
    ) -> None:
        self._queue_names = queue_names
        self._writer = writer
        self._runner = BoundedTaskRunner(partial(_call_broker, BrokerClient(url)), on_idle)

    def run(self) -> None:
        if not self._runner.unfinished_count:
            with self._writer.store.begin_read() as db:
                if work.find_queues_with_unassigned_work(db, self._queue_names, time.time_ns()):
                    self._runner.submit([None])

    def on_commit(self, committed: Sequence[CommittedBatch]) -> None:
        for _, is_queue_empty in self._runner.take_results():
            if is_queue_empty is not None:
                self._writer.try_store(partial(self._publish_work, republish=is_queue_empty))

    def _publish_work(self, *, republish: bool) -> None:
        now = time.time_ns()
        cutoff = now - _REPUBLISH_DELAY * 10**9 if republish else 0
        with self._writer.store.begin_write() as db:
            rows = work.mark_published(
                db, self._queue_names, now=now, last_before=cutoff, limit=_MAX_IDS_PER_RUN
            )
        self._runner.submit([rows] if rows else [])
