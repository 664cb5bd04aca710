"""Track unfinished work for flushes, for `stats()`, and for the futures that wait on it."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from evalr_tracing._concurrency.futures import EvaluationFuture
from evalr_tracing._model.results import EvaluationResult
from evalr_tracing._worker.commands import Flush
from evalr_tracing._worker.stats import Outcome, counters

_EMPTY_RESULT = EvaluationResult()


class PendingWork:
    """Work belongs to the epoch in which it arrived. A flush ends an epoch, and waits for it.

    The epoch is the work's token. It is an integer, so that it can wait in the store with it.
    """

    def __init__(self) -> None:
        self.epoch = 0
        self.flushes: dict[int, Flush] = {}  # by the epoch that each one ends
        self._counts: Counter[int] = Counter()

    @property
    def total(self) -> int:
        return self._counts.total()

    @property
    def oldest_epoch(self) -> int:
        return min(self._counts, default=self.epoch)

    @property
    def flush_epoch(self) -> int:
        """The epoch for work that the scheduler finds itself, which every open flush awaits."""
        return next(iter(self.flushes), self.epoch)

    def add(self, count: int, epoch: int | None = None, *, is_submitted: bool = False) -> int:
        """Return the token. `is_submitted` counts metrics that no command of this process did."""
        epoch = self.epoch if epoch is None else epoch
        if count:
            self._counts[epoch] += count
        if is_submitted:
            counters.submit(count)
        return epoch

    def complete(self, epoch: int, count: int, outcome: Outcome | None = None) -> None:
        """`outcome` is None for deliveries and alerts, which `stats()` does not count."""
        self._counts[epoch] -= count
        if not self._counts[epoch]:
            del self._counts[epoch]
        if outcome:
            counters.complete(count, outcome)


@dataclass(slots=True)
class PendingResult:
    """Merges partial results, and resolves `future` after `remaining_count` calls of `complete`."""

    future: EvaluationFuture[Any]
    remaining_count: int = 1
    result: EvaluationResult = _EMPTY_RESULT
    convert: Callable[[EvaluationResult], object] | None = None

    def complete(self, result: EvaluationResult | None = None) -> None:
        if result:
            self.result += result
        self.remaining_count -= 1
        if not self.remaining_count:
            self.future.set_result(self.convert(self.result) if self.convert else self.result)
