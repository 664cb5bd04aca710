"""Decide what is evaluated, sample it, and submit it to the worker.

Observed spans and external spans both end here, on the application's thread.
"""

import time
from collections.abc import Mapping
from copy import copy
from typing import Literal

from evalr_tracing._cost.policy import get_cost_policy
from evalr_tracing._logging import log_once
from evalr_tracing._model.errors import (
    EvaluationError,
    IncompleteSpanError,
    SanitizedError,
    describe_error,
)
from evalr_tracing._model.records import CollectionRequest, Fields, SpanRecord, get_unusable_reason
from evalr_tracing._model.span_rules import SpanInfo
from evalr_tracing._runtime import termination
from evalr_tracing._runtime.runtime import Runtime
from evalr_tracing._store.batch import FailureKey
from evalr_tracing._worker import lifecycle
from evalr_tracing._worker.worker import Worker
from evalr_tracing.tracing.trace import ActiveTrace

_SPANS_PER_COMMAND = 512
_BYTES_PER_COMMAND = 16_000_000
_SPAN_OVERHEAD_BYTES = 1000
_WRITE_THROUGH_TIMEOUT = 0.5
_WRITE_THROUGH_BACKOFF = 10.0  # seconds without waiting, after the store did not answer in time

_MISSING_CASE = SanitizedError(
    "No test case was set. Call update_current_span(test_case=LLMTestCase(input=..., "
    "actual_output=...)) inside the function, or update_current_trace for the whole trace."
)
_INCOMPLETE_BY_STATUS = {
    status: IncompleteSpanError(f"{event} before a complete test case was set.")
    for status, event in (
        ("error", "The function raised"),
        ("cancelled", "The function was cancelled"),
        ("partial", "The stream was closed"),
    )
}


def finish_span(
    trace: ActiveTrace, record: SpanRecord, collections: tuple[str, ...], otel_span: object
) -> None:
    runtime, is_root = trace.runtime, record is trace.root
    try:
        if trace.is_captured and runtime.config.store_traces:
            trace.ended.append(record)
        if runtime.router.rules:
            attributes = getattr(otel_span, "attributes", None) or {}
            collections = _apply_rules(trace, record, collections, attributes)
        if is_root:
            trace.root_collections = collections
        else:
            for name in collections:
                _add_request(trace, "span", record, name, record.case)
    finally:
        trace.open_spans -= 1
    if not trace.open_spans:
        _complete_trace(trace)
        return
    open_traces = runtime.worker.commands.open_traces
    if (trace.is_captured or is_root) and trace not in open_traces:
        open_traces.add(trace)
        runtime.worker.start()
    if termination.is_terminating:
        _submit_trace(trace, is_complete=False)
        _write_through(runtime)
    elif len(trace.ended) % _SPANS_PER_COMMAND == _SPANS_PER_COMMAND - 1 or (
        trace.ended and trace.size > _BYTES_PER_COMMAND
    ):
        _submit_trace(trace, is_complete=False)
    elif trace.requests or is_root:
        runtime.worker.record_trace_later(trace)


def _complete_trace(trace: ActiveTrace) -> None:
    """The last open span has ended. A span that starts even later causes another call."""
    runtime = trace.runtime
    commands = runtime.worker.commands
    commands.open_traces.discard(trace)
    if commands.open_trace_deadlines:
        commands.open_trace_deadlines.pop(trace, None)
    if trace.needs_judging:
        trace.needs_judging = False
        if trace.root_collections or trace.collections:
            _add_root_requests(trace)
    if trace.ended or trace.requests or trace.thread_id or trace.user_id:
        _submit_trace(trace, is_complete=True)
    if trace.on_complete:
        callbacks, trace.on_complete = trace.on_complete, ()
        for callback in callbacks:
            callback()
    if runtime.is_pool_process is not False or termination.is_terminating:
        _write_through(runtime)


def _add_root_requests(trace: ActiveTrace) -> None:
    root, fields = trace.root, trace.fields
    if trace.case is not None:
        trace_case: Fields | None = (fields or {}) | trace.case
    else:  # beside a span case, the trace's input and output are only a turn
        trace_case = fields if root.case is None else None
    for name in trace.root_collections:
        if trace_case is not None and name not in trace.collections:
            _add_request(trace, "trace", root, name, trace_case)
        has_span_case = root.case is not None and root.case not in (trace_case, trace.case)
        if has_span_case or trace_case is None:
            _add_request(trace, "span", root, name, root.case)
    for name in trace.collections:
        _add_request(trace, "trace", root, name, trace_case or fields)


def _add_request(
    trace: ActiveTrace,
    level: Literal["span", "trace"],
    record: SpanRecord,
    collection: str,
    case: Fields | None,
) -> None:
    worker = trace.runtime.worker
    _, metric_names, sample_rate, unsampled_key, error = trace.runtime.router.get_route(collection)
    if trace.bucket >= sample_rate:
        worker.count_failure(unsampled_key, len(metric_names))
        return
    trace.judged = True
    checked_case = error or _check_case(case, record)
    worker.add_request(
        trace, CollectionRequest(level, record, collection, metric_names, checked_case)
    )


def _check_case(case: Fields | None, record: SpanRecord) -> Fields | EvaluationError:
    if record.status != "ok" and (case is None or "actual_output" not in case):
        return _INCOMPLETE_BY_STATUS[record.status]
    if case is None:
        return record.missing_case_error or _MISSING_CASE
    return SanitizedError(reason) if (reason := get_unusable_reason(case)) else case


def _apply_rules(
    trace: ActiveTrace,
    record: SpanRecord,
    collections: tuple[str, ...],
    attributes: Mapping[str, object],
) -> tuple[str, ...]:
    """Add the collections whose `when=` rule matches the span."""
    span_info = SpanInfo(record.name, record.kind, attributes)
    for name, rule in trace.runtime.router.rules:
        try:
            if name not in collections and rule.matches(span_info):
                collections += (name,)
        except Exception as error:
            reason = f"Its when= rule raised {type(error).__name__}."
            trace.runtime.worker.count_failure(FailureKey(name, "error", reason), 1)
            detail = trace.get_masker().mask_text(describe_error(error))
            log_once(f"{name}: {reason} {detail}", cause=reason)
    return collections


def _submit_trace(trace: ActiveTrace, *, is_complete: bool) -> None:
    size, trace.size = trace.size + _SPAN_OVERHEAD_BYTES * (len(trace.ended) + 1), 0
    trace.runtime.worker.record_trace(trace, size, is_complete=is_complete)


def _write_through(runtime: Runtime) -> None:
    """Wait for the store, because this process may end without running an exit hook."""
    is_first_call, worker = runtime.is_pool_process is None, runtime.worker
    runtime.is_pool_process = lifecycle.is_pool_process()
    is_required = runtime.is_pool_process or termination.is_terminating
    if not (is_required and worker.is_running) or time.monotonic() < runtime.write_through_time:
        return
    timeout = runtime.config.exit_timeout if is_first_call else _WRITE_THROUGH_TIMEOUT
    if not worker.flush("stored", timeout):
        runtime.write_through_time = time.monotonic() + _WRITE_THROUGH_BACKOFF
    elif runtime.is_pool_process and not any(
        get_cost_policy(target.judge).is_paid for target in runtime.config.collections.values()
    ):
        worker.flush("idle", _WRITE_THROUGH_TIMEOUT)  # a paid judge is too slow to wait for


def _store_open_traces(worker: Worker) -> None:
    """The process may end now, so store what has ended under a provisional, partial root."""
    for trace in worker.commands.open_traces.copy():
        if not isinstance(trace, ActiveTrace):
            continue
        if trace.root.ended:
            _complete_trace(trace)
        else:
            provisional = copy(trace)  # shares the lists of ended spans and requests
            provisional.root = root = copy(trace.root)
            root.status, root.ended = "partial", time.time_ns()
            if trace.is_captured and worker.config.store_traces:
                trace.ended.append(root)
            _submit_trace(provisional, is_complete=True)


lifecycle.before_exit.append(_store_open_traces)
