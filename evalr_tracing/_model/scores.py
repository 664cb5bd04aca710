"""Metric results, their subjects, and the scores that bind a result to a subject."""

from collections.abc import Awaitable, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from hashlib import sha256
from typing import Literal, Protocol, runtime_checkable

from pydantic import AwareDatetime, BaseModel, ConfigDict, Field

Level = Literal["span", "trace", "thread"]
DataType = Literal["BOOLEAN", "NUMERIC", "CATEGORICAL", "TEXT"]

FEEDBACK_EVALUATOR = "feedback"  # the `evaluator` of a score that is an end user's rating
EPOCH = datetime.fromtimestamp(0, UTC)
# In the `source` of a score whose trace the application's own sampler dropped.
NOT_EXPORTED = {"trace": "not exported"}


@dataclass(frozen=True, slots=True)
class Fault:
    """The position of a failing part in the judged case. It contains no text."""

    field: str
    number: int
    start: int
    end: int
    turn: int | None = None


@dataclass(frozen=True, slots=True)
class MetricResult:
    """The result of a metric or an evaluator, before it is bound to a subject."""

    name: str
    value: bool | float | str
    data_type: DataType = "NUMERIC"
    passed: bool | None = None
    reason: str | None = None
    confidence: float | None = None
    faults: tuple[Fault, ...] = ()
    evaluator: str | None = None
    version: str | None = None


@dataclass(slots=True)
class Subject:
    """What is judged: a span, a trace, a thread, or an input under the user's own key."""

    level: Level
    id: str
    key: str  # the id, made unique: an application that seeds `random` repeats span ids
    time: int  # nanoseconds since the epoch
    trace_id: str | None = None
    span_id: str | None = None
    exported: bool = True  # whether the application's own sampler kept the span
    root: str | None = None  # the key of its trace's root span
    thread_id: str | None = None
    user_id: str | None = None
    environment: str | None = None
    release: str | None = None
    tags: tuple[str, ...] = ()


class Score(BaseModel):
    """One judgement of one subject. Judging again gives the same `id`, and replaces it."""

    model_config = ConfigDict(frozen=True, defer_build=True)

    id: str
    name: str
    value: bool | float | str
    data_type: DataType
    passed: bool | None = None
    reason: str | None = None
    confidence: float | None = None
    level: Level = "span"
    subject: str | None = None
    collection: str | None = None
    trace_id: str | None = None
    span_id: str | None = None
    session_id: str | None = None
    evaluator: str | None = None
    version: str | None = None
    timestamp: AwareDatetime | None = None
    environment: str | None = None
    release: str | None = None
    faults: tuple[Fault, ...] = ()
    source: dict[str, str] = Field(default_factory=dict)

    @property
    def exported(self) -> bool:
        """False if the application's sampler dropped the judged span, so no backend has it."""
        return not NOT_EXPORTED.items() <= self.source.items()

    @property
    def metadata(self) -> dict[str, str | float]:
        """The evaluator, version and confidence, for backends that store free-form metadata."""
        known = {
            "evaluator": self.evaluator,
            "version": self.version,
            "confidence": self.confidence,
        }
        return {**self.source, **{key: value for key, value in known.items() if value is not None}}


@runtime_checkable
class Sink(Protocol):
    """A destination for scores, in addition to the store. `record` may be sync or async."""

    def record(self, scores: Sequence[Score], /) -> Awaitable[None] | None: ...


def compute_version(*parts: object) -> str:
    """A short version string that changes whenever one of `parts` does."""
    return sha256(ascii(parts).encode()).hexdigest()[:12]


def compute_score_id(subject: Subject, owner: str, name: str) -> str:
    """A UUID-shaped hash, which is what score backends expect of an id."""
    digits = sha256(ascii((subject.level, subject.key, owner, name)).encode()).hexdigest()
    return f"{digits[:8]}-{digits[8:12]}-8{digits[13:16]}-8{digits[17:20]}-{digits[20:32]}"


def ns_to_datetime(nanoseconds: int) -> datetime:
    return datetime.fromtimestamp(nanoseconds // 1000 / 1e6, UTC)


def datetime_to_ns(timestamp: datetime) -> int:
    return (timestamp.astimezone(UTC) - EPOCH) // timedelta(microseconds=1) * 1000


class VersionText(str):
    """Text that `compute_version` hashes without quotation marks. Its format must not change."""

    __repr__ = str.__str__
