"""Query results. Times are aware datetimes, and content is plain JSON values."""

from bisect import bisect_right
from collections import defaultdict
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import Any

from evalr_tracing._model.scores import Score
from evalr_tracing.queries.statistics import compute_fisher_p_value, compute_wilson_interval

type Content = dict[str, Any]
_SIGNIFICANCE_LEVEL = 0.05


@dataclass(frozen=True, slots=True)
class Summary:
    """The scores of one metric in one collection. Some scores neither pass nor fail."""

    collection: str | None
    metric: str
    count: int
    passed: int
    failed: int
    mean: float | None
    start: datetime | None = None  # of its bucket, in a series

    @property
    def pass_rate(self) -> float | None:
        return self.passed / (self.passed + self.failed) if self.passed + self.failed else None

    @property
    def interval(self) -> tuple[float, float] | None:
        """The 95% Wilson interval of the pass rate."""
        total = self.passed + self.failed
        return compute_wilson_interval(self.passed, total) if total else None


@dataclass(frozen=True, slots=True)
class Comparison:
    """The summaries of one metric in two releases."""

    before: Summary
    after: Summary

    @property
    def change(self) -> float | None:
        """The difference in pass rate, or None unless both releases have one."""
        before, after = self.before.pass_rate, self.after.pass_rate
        return None if before is None or after is None else after - before

    @property
    def p_value(self) -> float | None:
        a, b = self.before, self.after
        counts = (a.passed, a.failed, b.passed, b.failed)
        return None if self.change is None else compute_fisher_p_value(*counts)

    @property
    def is_significant(self) -> bool:
        return (p_value := self.p_value) is not None and p_value < _SIGNIFICANCE_LEVEL

    @property
    def verdict(self) -> str:
        if not self.change:
            return "nothing to compare" if self.change is None else "no change"
        if not self.is_significant:
            return "may be noise"
        return "better" if self.change > 0 else "worse"


@dataclass(frozen=True, slots=True)
class ScoreWithCase:
    """A score with the case that it judged, where that is stored."""

    score: Score
    case: Content | None
    case_id: str
    user_id: str | None
    tags: tuple[str, ...]
    agrees: bool | None  # the human review, or None if there is none


@dataclass(frozen=True, slots=True)
class Page:
    items: list[ScoreWithCase]
    next: str | None  # the cursor to pass as `after`, or None on the last page


@dataclass(frozen=True, slots=True)
class FailureSummary:
    """One reason for missing scores, with its occurrence count."""

    collection: str | None
    metric: str | None
    status: str
    reason: str
    count: int
    last: datetime  # rounded down to the hour in aggregates


@dataclass(frozen=True, slots=True)
class Report:
    summaries: list[Summary]
    worst: list[ScoreWithCase]  # round-robin across failing metrics, with distinct reasons
    not_judged: list[FailureSummary]
    omitted_metrics: dict[str, list[str]]  # by built-in collection: what its judge cannot answer


@dataclass(slots=True)
class Span:
    """A span. With `store_traces=False` only judged spans exist, and `is_stored` is false."""

    span_id: str
    name: str
    kind: str
    started: datetime
    seconds: float | None = None
    status: str | None = None
    content: Content = field(default_factory=dict)  # input, output, error, case, model and so on
    is_stored: bool = True
    scores: list[ScoreWithCase] = field(default_factory=list)  # a root also has those of its trace
    misses: list[FailureSummary] = field(default_factory=list)
    children: list[Span] = field(default_factory=list)


@dataclass(frozen=True, slots=True)
class Trace:
    trace_id: str
    roots: list[Span]
    name: str | None
    thread_id: str | None
    user_id: str | None
    environment: str | None
    release: str | None
    tags: tuple[str, ...]
    content: Content  # case, fields and metadata, as given to `update_current_trace`

    def walk(self) -> list[tuple[int, Span]]:
        """Return (depth, span) pairs in depth-first pre-order."""
        spans, stack = [], [(0, root) for root in reversed(self.roots)]
        while stack:
            depth, span = stack.pop()
            spans.append((depth, span))
            stack += [(depth + 1, child) for child in reversed(span.children)]
        return spans


@dataclass(frozen=True, slots=True)
class Message:
    """One turn of a thread. `Fault.turn` is a 1-based index into `Thread.turns`."""

    role: str
    content: str
    trace_id: str
    time: datetime
    details: Content  # retrieval_context and tools_called


@dataclass(frozen=True, slots=True)
class Thread:
    thread_id: str
    user_id: str | None
    turns: list[Message]
    scores: list[ScoreWithCase]  # of the conversation as a whole
    trace_scores: list[ScoreWithCase]  # of its traces and their spans
    misses: list[FailureSummary]

    def group_scores_by_turn(self) -> dict[int | None, list[ScoreWithCase]]:
        """Group `trace_scores` by the number of their trace's last turn, or None if it has none."""
        numbers = defaultdict(list)
        for number, turn in enumerate(self.turns, 1):
            numbers[turn.trace_id].append(number)
        by_turn: dict[int | None, list[ScoreWithCase]] = {}
        for judged in self.trace_scores:
            score, last = judged.score, None
            if score.timestamp and (turn_numbers := numbers.get(score.trace_id or "")):
                # Under a long span, such as a socket's, many turns share one trace id.
                started_count = bisect_right(
                    turn_numbers, score.timestamp, key=lambda n: self.turns[n - 1].time
                )
                last = turn_numbers[max(started_count - 1, 0)]
            by_turn.setdefault(last, []).append(judged)
        return by_turn


@dataclass(frozen=True, slots=True)
class QueueStatus:
    """The work in one queue: evaluations for a collection, or deliveries to a sink."""

    queue: str
    count: int
    running: int
    oldest: datetime


@dataclass(frozen=True, slots=True)
class Worker:
    host: str
    pid: int
    last_seen: datetime


@dataclass(frozen=True, slots=True)
class BudgetUsage:
    """The usage of one budget in its current period."""

    budget: str
    start: datetime
    period: timedelta
    max_evaluations: int | None
    max_cost: float | None
    evaluations: int
    known_cost: float  # excludes the unpriced calls
    unpriced: int  # the number of calls whose cost is unknown

    @property
    def cost(self) -> float | None:
        """The total in US dollars, or None if any call's cost is unknown."""
        return None if self.unpriced else self.known_cost

    @property
    def is_exhausted(self) -> bool:
        limits = ((self.evaluations, self.max_evaluations), (self.known_cost, self.max_cost))
        return any(limit is not None and used >= limit for used, limit in limits)


@dataclass(frozen=True, slots=True)
class Agreement:
    """The human review counts of one evaluator and metric."""

    evaluator: str | None
    metric: str
    reviews: int
    agreed: int

    @property
    def rate(self) -> float:
        return self.agreed / self.reviews

    @property
    def interval(self) -> tuple[float, float]:
        return compute_wilson_interval(self.agreed, self.reviews)
