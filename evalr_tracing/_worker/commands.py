"""The commands that application threads send to the scheduler. `handlers.py` executes them."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal, NamedTuple

from pydantic import BaseModel

from evalr_tracing._concurrency.futures import EvaluationFuture
from evalr_tracing._cost.limits import BudgetLimits
from evalr_tracing._model.errors import SanitizedError
from evalr_tracing._model.records import SpanRecord, TraceRecord
from evalr_tracing._model.results import EvaluationResult, OnlineResult
from evalr_tracing._model.scores import Sink, Subject
from evalr_tracing._model.verdicts import Evaluator
from evalr_tracing._store.batch import FailureKey

type ResultFuture = EvaluationFuture[EvaluationResult]


class Route(NamedTuple):
    """A collection's name as the application gave it, resolved against the settings."""

    collection: str
    metric_names: tuple[str, ...]
    sample_rate: float
    unsampled_key: FailureKey
    error: SanitizedError | None = None  # the name is unknown, or of the wrong kind


class RecordTrace(NamedTuple):
    """Store the spans that have ended, and evaluate the trace's requests so far."""

    trace: TraceRecord
    is_complete: bool


class RecordTurn(NamedTuple):
    trace: TraceRecord


class LoadSpanContent(NamedTuple):
    """Parse an external span before its trace, whose masker must know the secrets in it."""

    span: SpanRecord


class RecordFeedback(NamedTuple):
    name: str
    value: bool | float | str
    comment: str | None
    subject: Subject  # as far as the caller knows it: its key is the trace id or the thread id


class EvaluateCase(NamedTuple):
    """Store `case`, which is JSON, and evaluate it. A thread's turns are added from the store."""

    route: Route
    subject: Subject
    case: str
    future: ResultFuture


class EvaluateThread(NamedTuple):
    route: Route
    thread_id: str
    chatbot_role: str | None
    last_turn: TraceRecord | None
    future: ResultFuture


class EvaluateStored(NamedTuple):
    route: Route
    level: Literal["trace", "span"]
    id: str
    future: ResultFuture


@dataclass(frozen=True, eq=False)
class OnlineConfig:
    """The settings of one `OnlineEvaluation`. Its queue and its sinks live as long as this does."""

    name: str
    evaluators: Mapping[str, Evaluator]  # by unique name
    budget: BudgetLimits | None
    sinks: tuple[Sink, ...]
    type_names: Mapping[type[BaseModel], str]
    max_concurrency: int


class EvaluateInput(NamedTuple):
    config: OnlineConfig
    input: object
    key: str
    span_context: object  # of the judged span, unless the caller passed something else
    trace: TraceRecord | None  # of the observed call that submitted it
    time: int
    future: EvaluationFuture[OnlineResult]


class ClaimWork(NamedTuple):
    """Run the jobs that a broker's task names. The result is False if there is no capacity."""

    collection: str
    work_ids: tuple[str, ...]
    future: EvaluationFuture[bool]


class Flush(NamedTuple):
    """Wait for all earlier commands. "idle" does not wait for a judge or a sink that is down."""

    until: Literal["stored", "idle", "delivered"]
    deadline: float
    future: EvaluationFuture[bool]
    is_reported: bool  # whether the application sees the result


type Command = (
    RecordTrace
    | RecordTurn
    | LoadSpanContent
    | RecordFeedback
    | EvaluateCase
    | EvaluateThread
    | EvaluateStored
    | EvaluateInput
    | ClaimWork
    | Flush
)


def fail_command(command: Command, reason: str) -> None:
    """Resolve the future of a command that will never finish."""
    match command:
        case Flush() | ClaimWork():
            command.future.set_result(False)
        case EvaluateInput():
            command.future.set_result(OnlineResult(command.key, True, errors=(reason,)))
        case EvaluateCase() | EvaluateThread() | EvaluateStored():
            command.future.set_result(EvaluationResult.from_reason(reason))
