"""Evaluate a conversation, a trace or a span from the store. Nothing here raises or blocks."""

from contextlib import suppress
from typing import Literal

from evalr_tracing._concurrency.futures import CoroutineFuture, EvaluationFuture
from evalr_tracing._logging import INTERNAL_ERROR_REASON, capture_internal_errors
from evalr_tracing._model.errors import SanitizedError
from evalr_tracing._model.records import current_span, normalize_hex_id
from evalr_tracing._model.results import EvaluationResult
from evalr_tracing._model.sampling import split_bucket
from evalr_tracing._privacy.labels import normalize_label
from evalr_tracing._runtime import state
from evalr_tracing._worker.commands import EvaluateStored, EvaluateThread, RecordTurn
from evalr_tracing._worker.worker import Worker
from evalr_tracing.tracing.options import to_collection_names
from evalr_tracing.tracing.trace import ActiveTrace

_UNNAMED_COLLECTION = "evaluate_thread"  # the name under which the next error is recorded
_MISSING_COLLECTION = SanitizedError(
    'No collection was named. Pass one, as in metric_collection="conversation".'
)


def evaluate_thread(
    thread_id: object,
    metric_collection: str | None = None,
    overwrite_metrics: bool = False,
    chatbot_role: str | None = None,
    *,
    metricCollection: str | None = None,
) -> CoroutineFuture[EvaluationResult]:
    """Evaluate a conversation with a multi-turn collection, and return a future at once.

    Called inside a turn, it includes that turn. Evaluating again always replaces the scores,
    whatever deepeval's `overwrite_metrics` says.
    """
    with capture_internal_errors("evaluating a thread"):
        trace = _get_current_trace()
        runtime = trace.runtime if trace else state.get_runtime()
        if not runtime.enabled:
            return CoroutineFuture(EvaluationResult())
        (name,) = to_collection_names(metric_collection or metricCollection or _UNNAMED_COLLECTION)
        route, thread = runtime.router.get_route(name, True), normalize_label(thread_id)
        if name == _UNNAMED_COLLECTION:
            route = route._replace(error=_MISSING_COLLECTION)
        if split_bucket(thread, runtime.salt) >= route.sample_rate:
            runtime.worker.count_failure(route.unsampled_key, len(route.metric_names))
            return CoroutineFuture(EvaluationResult.from_reason(route.unsampled_key.reason))
        future: CoroutineFuture[EvaluationResult] = CoroutineFuture()
        role = None if chatbot_role is None else str(chatbot_role)
        is_turn = trace and trace.thread_id in (None, thread)
        command = EvaluateThread(route, thread, role, trace, future)
        _Submission(runtime.worker, command, trace if is_turn else None)
        return future
    return CoroutineFuture(EvaluationResult.from_reason(INTERNAL_ERROR_REASON))


# The future is awaitable and the work has begun, so the two differ only in name.
a_evaluate_thread = evaluate_thread


def evaluate_trace(
    trace_id: object = None,
    metric_collection: str | None = None,
    overwrite_metrics: bool = False,
    *,
    trace_uuid: object = None,
    metricCollection: str | None = None,
) -> EvaluationFuture[EvaluationResult]:
    """Evaluate a stored trace, whatever the sample rate, and return a future at once.

    Evaluating again always replaces the scores, whatever deepeval's `overwrite_metrics` says.
    """
    return _evaluate_stored("trace", trace_id or trace_uuid, metric_collection or metricCollection)


def evaluate_span(
    span_id: object = None,
    metric_collection: str | None = None,
    overwrite_metrics: bool = False,
    *,
    span_uuid: object = None,
    metricCollection: str | None = None,
) -> EvaluationFuture[EvaluationResult]:
    """As `evaluate_trace`, for the test case of one span."""
    return _evaluate_stored("span", span_id or span_uuid, metric_collection or metricCollection)


def _evaluate_stored(
    level: Literal["trace", "span"], given_id: object, collection: object
) -> EvaluationFuture[EvaluationResult]:
    with capture_internal_errors(f"evaluating a {level}"):
        runtime = state.get_runtime()
        if not runtime.enabled:
            return EvaluationFuture(EvaluationResult())
        route = runtime.router.get_route(*to_collection_names(collection or ""))
        if not (id := normalize_hex_id(given_id, level)):
            id = normalize_label(given_id)
            reason = f"evaluate_{level} takes a {level} id in hex digits, not {id[:40]!r}."
            route = route._replace(error=SanitizedError(reason))
        command, trace = EvaluateStored(route, level, id, EvaluationFuture()), _get_current_trace()
        is_open = trace and id in _list_unstored_ids(trace, level)
        _Submission(runtime.worker, command, trace if is_open else None)
        return command.future
    return EvaluationFuture(EvaluationResult.from_reason(INTERNAL_ERROR_REASON))


def _get_current_trace() -> ActiveTrace | None:
    span = current_span.get()
    return span.trace if span and not span.trace.runtime.is_inherited else None


def _list_unstored_ids(trace: ActiveTrace, level: str) -> set[str]:
    """The ids that the store will not have until the current trace has ended."""
    if level == "trace":
        return {f"{trace.trace_id:032x}"}
    records, span = trace.ended[:], current_span.get()
    while span:
        records.append(span.record)
        span = span.parent
    return {f"{record.span_id:016x}" for record in records}


class _Submission:
    """Submits `command` at once or, if it concerns the open `trace`, when that has ended."""

    def __init__(
        self, worker: Worker, command: EvaluateThread | EvaluateStored, trace: ActiveTrace | None
    ) -> None:
        self.is_thread = isinstance(command, EvaluateThread)
        self._worker = worker
        self._commands = [command]  # `pop` lets only one thread submit it
        self._trace = trace if trace and trace.open_spans and not trace.is_suppressed else None
        command.future.on_wait = self._on_wait
        if self._trace:
            self._trace.on_complete += (self,)
        else:
            self()

    def __call__(self) -> None:
        with suppress(IndexError):
            command = self._commands.pop()
            self._worker.submit_command(command, len(command.route.metric_names))
            self._worker.commands.request_cycle()

    def _on_wait(self, future: EvaluationFuture[EvaluationResult]) -> None:
        span = current_span.get()
        if span and self._trace and span.trace is self._trace:
            if self.is_thread:
                submit_deferred_threads(self._trace)
            elif not span.record.ended:
                raise RuntimeError(
                    "This evaluation starts when its trace ends. Wait for it outside."
                )
        self._worker.commands.add_waiter(future)


def submit_deferred_threads(trace: ActiveTrace) -> None:
    """Waiting inside a turn would deadlock, so evaluate with the turn's current state.

    The thread is evaluated again when the finished turn is stored.
    """
    deferred = [s for s in trace.on_complete if isinstance(s, _Submission) and s.is_thread]
    if deferred:
        trace.runtime.worker.submit_command(RecordTurn(trace))
        for submit in deferred:
            submit()
