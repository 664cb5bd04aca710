"""Work that waits in the store, and the batch of changes that one transaction writes."""

import os
import time
from collections import Counter
from dataclasses import dataclass, field
from typing import NamedTuple

from evalr_tracing._model.errors import FailureStatus
from evalr_tracing._model.scores import Score, Subject

DELETED_PREFIX = "gone:"


@dataclass(slots=True, kw_only=True)
class WorkItem:
    """A row of the queue. It holds names and ids, never text."""

    queue: str
    items: tuple[str, ...]
    id: str = field(default_factory=lambda: f"{time.time_ns():016x}{os.urandom(6).hex()}")
    due: int = field(default_factory=time.time_ns)
    holder: str = ""  # the id of the worker that runs it, or empty while unassigned
    epoch: int = 0  # its token in the holder's `PendingWork`
    running: bool = False
    is_durable: bool = True  # false if its row was discarded during a store outage
    tries: int = 0  # that reached a judge or a sink and failed
    crashes: int = 0  # of processes that were running it


@dataclass(slots=True, kw_only=True)
class Job(WorkItem):
    """A collection to run on a subject. Its items are the metrics still to be judged."""

    collection: str
    subject: Subject
    case: str | None  # JSON, or None until a thread's turns are read from the store
    admitted: bool = False  # whether the budget has already counted it
    read_at: int = field(default_factory=time.time_ns)  # an older input never replaces a newer


@dataclass(slots=True, kw_only=True)
class Delivery(WorkItem):
    """Scores to deliver to one sink. Its items are their ids."""

    scores: list[Score]


@dataclass(slots=True, kw_only=True)
class Removal(Delivery):
    """Tells one sink that a score was deleted. Its one item is `DELETED_PREFIX` and the id."""

    scores: list[Score] = field(default_factory=list)

    @property
    def score_id(self) -> str:
        return self.items[0].removeprefix(DELETED_PREFIX)


def get_collection_queue_name(name: str) -> str:
    return f"collection:{name}"


class ScoreRow(NamedTuple):
    score: Score
    subject: Subject
    read_at: int


class VerdictRow(NamedTuple):
    """A verdict replaces the last one whole: a field that is now empty loses its score."""

    subject: Subject
    owner: str  # the collection or the outermost evaluator
    prefix: str  # of the names of its scores
    read_at: int


class FailureRow(NamedTuple):
    """Why one metric gave no score on one subject. It has the id that the score would have."""

    id: str
    subject: Subject
    collection: str
    name: str
    status: FailureStatus
    reason: str
    # These two are for alerts, and are not stored.
    is_invalid_case: bool = False
    exhausted_budget: str | None = None


class FailureKey(NamedTuple):
    """A failure that is only counted, because it is too frequent or has no subject."""

    collection: str
    status: FailureStatus
    reason: str


class SpanRow(NamedTuple):
    root: str
    key: str
    span_id: str
    parent_id: str | None
    name: str
    kind: str
    started: int
    ended: int
    status: str
    content: str


class TraceRow(NamedTuple):
    root: str
    trace_id: str
    name: str
    started: int
    ended: int
    status: str
    thread_id: str | None
    user_id: str | None
    environment: str | None
    release: str | None
    tags: str
    content: str


class TurnRow(NamedTuple):
    thread_id: str
    root: str
    trace_id: str
    user_id: str | None
    started: int
    ended: int
    messages: str


class OwnerRow(NamedTuple):
    trace_id: str
    root: str
    thread_id: str | None
    user_id: str | None
    ended: int


@dataclass(slots=True)
class WriteBatch:
    spans: list[SpanRow] = field(default_factory=list)
    traces: list[TraceRow] = field(default_factory=list)
    turns: list[TurnRow] = field(default_factory=list)
    owners: list[OwnerRow] = field(default_factory=list)
    cases: list[tuple[Subject, str]] = field(default_factory=list)
    discarded_roots: set[str] = field(default_factory=set)  # their cases are kept until judged
    limits: dict[str, int] = field(default_factory=dict)
    idle_threads: list[tuple[Subject, str, int]] = field(default_factory=list)  # collection, due
    scores: list[ScoreRow] = field(default_factory=list)
    verdicts: list[VerdictRow] = field(default_factory=list)
    failures: list[FailureRow] = field(default_factory=list)
    resolved_failure_ids: list[str] = field(default_factory=list)
    failure_counts: Counter[FailureKey] = field(default_factory=Counter)
    new_work: list[WorkItem] = field(default_factory=list)
    postponed: list[WorkItem] = field(default_factory=list)
    finished: list[str] = field(default_factory=list)

    def __bool__(self) -> bool:
        return any(getattr(self, name) for name in self.__slots__)

    def estimate_size(self) -> int:
        """The approximate bytes of its new rows, without failure counts and queue changes."""
        texts = [row[-1] for rows in (self.spans, self.traces, self.turns) for row in rows]
        texts += [case for _, case in self.cases]
        rows = len(texts) + 3 * len(self.scores) + len(self.failures) + len(self.new_work)
        rows += len(self.owners)
        return sum(map(len, texts)) + 500 * rows
