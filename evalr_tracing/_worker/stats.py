"""This process's outcomes, counted once for each metric on each subject."""

from collections import defaultdict
from dataclasses import dataclass, fields
from typing import Any, Literal

from evalr_tracing._concurrency.native import create_reentrant_lock
from evalr_tracing._model.errors import FailureStatus

type Outcome = FailureStatus | Literal["scored", "transferred"]
type Statistic = Literal[
    "judge_pauses", "sink_failures", "store_failures", "unstored", "cost", "unpriced"
]


@dataclass(frozen=True, slots=True)
class Stats:
    """`submitted == scored + unsampled + skipped + errors + dropped + transferred + pending`."""

    submitted: int = 0
    scored: int = 0
    unsampled: int = 0
    skipped: int = 0
    errors: int = 0
    dropped: int = 0
    transferred: int = 0  # left in the store for another process
    pending: int = 0
    # These are not part of the sum.
    judge_pauses: int = 0  # times that a collection had to wait for its judge or the ledger
    sink_failures: int = 0  # calls of a sink that raised or timed out
    store_failures: int = 0  # failed attempts to use the store
    unstored: int = 0  # spans, turns and scores that were discarded
    cost: float = 0.0  # dollars, as far as prices are known
    unpriced: int = 0  # paid calls whose cost is unknown


class Counters:
    """Thread-safe. Only `Worker` and `PendingWork` call `submit` and `complete`."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self._lock = create_reentrant_lock()
        self._counts: dict[str, Any] = defaultdict(int, cost=0.0)

    def submit(self, count: int, outcome: Outcome | Literal["pending"] = "pending") -> None:
        with self._lock:
            self._counts["submitted"] += count
            self._counts[outcome] += count

    def complete(self, count: int, outcome: Outcome) -> None:
        with self._lock:
            self._counts["pending"] -= count
            self._counts[outcome] += count

    def increment(self, statistic: Statistic, amount: float = 1) -> None:
        with self._lock:
            self._counts[statistic] += amount

    def get_stats(self) -> Stats:
        with self._lock:
            counts = self._counts | {"errors": self._counts["error"]}
        return Stats(**{field.name: counts[field.name] for field in fields(Stats)})


counters = Counters()
