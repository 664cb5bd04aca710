"""Start an observed span: find its parent and trace, and capture its arguments."""

from time import time_ns
from typing import Any

from opentelemetry.context import Context
from opentelemetry.trace import (
    INVALID_SPAN_CONTEXT,
    Span,
    SpanContext,
    TracerProvider,
    get_current_span,
)

from evalr_tracing import _otel
from evalr_tracing._logging import log_internal_error
from evalr_tracing._model.records import SpanRecord
from evalr_tracing._otel import EVALUATION_KEY, SAMPLED, SPAN_KEY, UnrecordedSpan, get_random_bits
from evalr_tracing._privacy.masking import is_masking
from evalr_tracing._privacy.secrets import is_secret_name
from evalr_tracing._runtime import state
from evalr_tracing.tracing.capture.snapshot import Snapshot
from evalr_tracing.tracing.current import get_context, get_span
from evalr_tracing.tracing.external.open_spans import evaluation_span_ids, open_spans
from evalr_tracing.tracing.options import SpanOptions
from evalr_tracing.tracing.spans import ActiveSpan, BindArguments, ContextState
from evalr_tracing.tracing.trace import ActiveTrace
lazy from evalr_tracing._runtime.runtime import Runtime
lazy from evalr_tracing.tracing.processor import install_processor


def start_span(
    options: SpanOptions,
    bind_arguments: BindArguments,
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
) -> ActiveSpan | None:
    """Start a span, whose input is `bind_arguments(args, kwargs)`. Return None if disabled."""
    try:
        runtime = state.runtime or state.get_runtime()
        if not runtime.enabled or is_masking.get():
            return None
        span = _create_span(runtime, options)
    except Exception as internal_error:
        log_internal_error("starting a span", internal_error)
        return None
    trace = span.trace
    try:
        if options.capture_output and (trace.is_captured or options.is_step):
            span.captures_output = True
        if options.is_method and args:
            span.receiver = args[0]
        if options.capture_input and (trace.is_captured or options.is_tool):
            size = trace.size
            span.record.input = trace.capture_value(bind_arguments(args, kwargs))
            span.captured_size = trace.size - size
        elif trace.is_captured:  # the spans below it are stored, and may repeat its secrets
            Snapshot(trace.secrets).copy_value(bind_arguments(args, kwargs))
        else:
            span.unscanned_call = bind_arguments, args, kwargs
            if options.may_receive_secret:  # a caller's turn may repeat it after this call ends
                arguments = bind_arguments(args, kwargs).items()
                Snapshot(trace.secrets).copy_fields(
                    item for item in arguments if is_secret_name(item[0])
                )
        if options.details and trace.tracer:
            span.record.details = trace.capture_value(options.details)
    except Exception as internal_error:
        log_internal_error("capturing arguments", internal_error)
    return span


def skip_ended_blocks(context: Context, span: ActiveSpan | None) -> ContextState:
    """Skip blocks that ended on another thread or out of order, and so are still current."""
    while span and span.restore_context and context is span.context:
        context, span = span.restore_context
    return context, span


def _create_span(runtime: Runtime, options: SpanOptions) -> ActiveSpan:
    outer, started = get_context(), time_ns()
    parent: ActiveSpan | None = get_span()
    if parent and parent.restore_context:
        outer, parent = skip_ended_blocks(outer, parent)
    if parent and parent.trace.runtime.is_inherited:
        parent = None
    otel_parent: SpanContext | None
    if parent and outer is parent.context:  # no other library's span lies between the two
        otel_parent, parent_id = parent.otel_parent, parent.record.span_id
    else:
        otel_parent = get_current_span(outer).get_span_context() if SPAN_KEY in outer else None
        otel_parent = otel_parent if otel_parent and otel_parent.is_valid else None
        parent_id = otel_parent.span_id if otel_parent else 0
        if parent and (not otel_parent or otel_parent.trace_id != parent.trace.trace_id):
            parent = None

    otel = deferred_attributes = None
    if parent:
        trace = parent.trace
    else:
        if provider := _otel.get_application_provider(runtime.config.tracer_provider):
            trace, otel = _start_exported_trace(runtime, provider, options, outer, started)
        else:
            trace = _create_private_trace(runtime, otel_parent)
        if EVALUATION_KEY in outer or parent_id in evaluation_span_ids:
            trace.is_suppressed = True
    if otel is None and trace.tracer:
        start_attributes = options.attributes if trace.is_exported else None
        if trace.runtime.export_content:  # one call to the SDK costs much less than two
            start_attributes, deferred_attributes = None, start_attributes
        otel = trace.tracer.start_span(
            options.name, outer, attributes=start_attributes, start_time=started
        )

    span_id = 0 if otel is None else (ids := otel.get_span_context()).span_id
    if otel is None or not span_id or (span_id == parent_id and not otel.is_recording()):
        # The span need not record, or the SDK is disabled and gave it no ids of its own.
        span_id = get_random_bits(64) or 1
        otel = UnrecordedSpan(trace.trace_id, span_id, otel_parent)
        ids = otel.get_span_context() if trace.is_exported else INVALID_SPAN_CONTEXT

    record = SpanRecord(options.name, options.kind, span_id, started)
    if parent_id:
        record.parent_id = parent_id
    if trace.is_exported and not ids.trace_flags & SAMPLED:
        record.exported = False
    span = ActiveSpan(record, trace, parent, otel)
    span.context = Context({**outer, SPAN_KEY: otel})
    span.collections, span.otel_parent = options.collections, otel_parent
    if deferred_attributes:
        span.deferred_attributes = deferred_attributes
    if open_spans and (external_parent := open_spans.get(parent_id)):
        external_parent.add_observed_child(span)
    return span


def _create_private_trace(runtime: Runtime, otel_parent: SpanContext | None) -> ActiveTrace:
    """The trace id comes first, to learn whether its spans need to record at all."""
    trace = ActiveTrace(runtime, otel_parent.trace_id if otel_parent else get_random_bits(128) or 1)
    if trace.is_captured:
        trace.tracer = _otel.get_private_tracer(not otel_parent or otel_parent.trace_flags.sampled)
        _otel.next_ids.trace_id = trace.trace_id
    return trace


def _start_exported_trace(
    runtime: Runtime, provider: TracerProvider, options: SpanOptions, outer: Context, started: int
) -> tuple[ActiveTrace, Span]:
    """The application's provider makes the ids, so its span comes before the sampling."""
    if provider is not runtime.instrumented_provider:
        install_processor(runtime, provider)
    tracer = _otel.get_tracer(provider)
    otel = tracer.start_span(options.name, outer, attributes=options.attributes, start_time=started)
    trace = ActiveTrace(runtime, otel.get_span_context().trace_id or get_random_bits(128) or 1)
    trace.tracer, trace.is_exported = tracer, True
    trace.is_captured |= runtime.export_content
    return trace, otel
