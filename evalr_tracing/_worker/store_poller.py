"""Poll the store for a record that this process, or another, may be about to write."""

import time
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from sqlalchemy import Connection

from evalr_tracing._logging import capture_internal_errors
from evalr_tracing._worker.batch_writer import BatchWriter


class _Poll(NamedTuple):
    due: float
    query: Callable[[Connection], Any]
    on_result: Callable[[Any], object]
    retry_delays: Sequence[float]


class StorePoller:
    def __init__(self, writer: BatchWriter) -> None:
        self._writer = writer
        self._polls: list[_Poll] = []

    def poll_store[T](
        self,
        query: Callable[[Connection], T | None],
        on_result: Callable[[T | None], object],
        retry_delays: Sequence[float] = (),
    ) -> None:
        """Run `query` after the next commit. While it finds nothing, retry after each delay."""
        self._polls.append(_Poll(0, query, on_result, retry_delays))

    def run_due_polls(self) -> None:
        polls, self._polls, now = self._polls, [], time.monotonic()
        for poll in polls:
            if poll.due > now:
                self._polls.append(poll)
            elif (result := self._run_query(poll.query)) or not poll.retry_delays:
                with capture_internal_errors("handling a stored record"):
                    poll.on_result(result)
            else:
                delay, *later_delays = poll.retry_delays
                self._polls.append(poll._replace(due=now + delay, retry_delays=later_delays))

    def _run_query(self, query: Callable[[Connection], Any]) -> Any:
        results = []

        def read() -> None:
            with self._writer.store.begin_read() as db:
                results.append(query(db))

        with capture_internal_errors("reading the store"):
            self._writer.try_store(read)
        return results[0] if results else None
