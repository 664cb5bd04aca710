"""The results that `OnlineEvaluation.drain` has yet to return."""

import os
from collections import deque
from weakref import WeakSet

from evalr_tracing._concurrency.futures import EvaluationFuture
from evalr_tracing._concurrency.native import create_reentrant_lock
from evalr_tracing._model.results import OnlineResult

MAX_RESULTS = 25_000


class ResultBuffer:
    """Futures in submission order. Past `MAX_RESULTS`, the oldest finished ones are discarded."""

    def __init__(self) -> None:
        self.reset()
        _buffers.add(self)

    def reset(self) -> None:
        self._futures: deque[EvaluationFuture[OnlineResult]] = deque()
        self._lock = create_reentrant_lock()

    def add(self, future: EvaluationFuture[OnlineResult]) -> None:
        with self._lock:
            futures = self._futures
            futures.append(future)
            while len(futures) > MAX_RESULTS and futures[0].done():
                futures.popleft()

    async def drain(self) -> list[OnlineResult]:
        """Nothing is removed until all are done, so a cancelled call loses nothing."""
        with self._lock:
            futures = list(self._futures)
        for future in reversed(futures):  # once the last is done, nearly all are
            if not future.done():
                await future
        awaited, results = set(futures), []
        with self._lock:
            while self._futures and self._futures[0] in awaited:
                results.append(self._futures.popleft().result())
        return results


_buffers: WeakSet[ResultBuffer] = WeakSet()


def _reset_after_fork() -> None:
    """A forked child has no worker that would finish its parent's inputs."""
    for buffer in _buffers:
        buffer.reset()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_reset_after_fork)
