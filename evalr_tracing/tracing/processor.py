"""`EvaluationSpanProcessor`: the entry point for spans that other libraries create."""

from contextvars import ContextVar
from weakref import WeakSet

from opentelemetry.context import Context
from opentelemetry.sdk.trace import ReadableSpan, Span, SpanProcessor
from opentelemetry.trace import TracerProvider

from evalr_tracing._ingest.conventions import is_generative
from evalr_tracing._ingest.frameworks import ANTHROPIC_SCOPE, is_anthropic_wrapper
from evalr_tracing._logging import log_internal_error, log_once
from evalr_tracing._model.records import current_span
from evalr_tracing._otel import EVALUATION_KEY, SCOPE, otel_context
from evalr_tracing._runtime import state
from evalr_tracing._worker.stats import counters
from evalr_tracing.tracing.external.open_spans import (
    MAX_OPEN_SPANS,
    OpenSpan,
    add_evaluation_span,
    evaluation_span_ids,
    open_spans,
)
from evalr_tracing.tracing.external.record import get_attributes, get_scope_name
lazy from evalr_tracing._runtime.runtime import Runtime

_installed_providers: WeakSet[TracerProvider] = WeakSet()
# The id of the latest span in this context that wraps a call of Anthropic's client.
_anthropic_wrapper_id = ContextVar("evalr_tracing.anthropic_wrapper", default=0)


class EvaluationSpanProcessor(SpanProcessor):
    """Add it to a tracer provider to have that provider's spans stored and judged.

    It never raises or waits, and a span counts once however many instances receive it. Its
    `force_flush` and `shutdown` return at once: `evalr_tracing.flush` waits for scores.
    """

    def on_start(self, span: Span, parent_context: Context | None = None) -> None:
        try:
            scope, is_judging = get_scope_name(span), EVALUATION_KEY in (parent_context or ())
            if scope == SCOPE and not is_judging and not evaluation_span_ids:
                return  # an observed span, which the decorator submits
            if state.runtime is None or state.runtime.enabled:
                _register_span(span, scope, is_judging or EVALUATION_KEY in otel_context.get())
        except Exception as internal_error:
            log_internal_error("registering another library's span", internal_error)

    def on_end(self, span: ReadableSpan) -> None:
        try:
            if open_spans and (ended := open_spans.pop(span.context.span_id, None)):
                _finish_span(ended)
        except Exception as internal_error:
            log_internal_error("reading another library's span", internal_error)

    def force_flush(self, timeout_millis: int = 30000) -> bool:
        return True


def install_processor(runtime: Runtime, provider: TracerProvider) -> None:
    """Add the processor to the application's provider, once: there is no way to remove one."""
    runtime.instrumented_provider = provider
    if provider not in _installed_providers and hasattr(provider, "add_span_processor"):
        _installed_providers.add(provider)
        provider.add_span_processor(EvaluationSpanProcessor())


def _register_span(span: Span, scope: str, is_judging: bool) -> None:
    span_id, parent_id = span.context.span_id, span.parent.span_id if span.parent else 0
    if is_judging or parent_id in evaluation_span_ids:
        add_evaluation_span(span_id)
        return
    if span_id in evaluation_span_ids:  # an application that seeds `random` repeats ids
        evaluation_span_ids.pop(span_id, None)
    if scope == SCOPE or ((registered := open_spans.get(span_id)) and registered.otel is span):
        return
    if is_anthropic_wrapper(span.name, scope):
        _anthropic_wrapper_id.set(span_id)
    elif scope == ANTHROPIC_SCOPE and _is_duplicate_call(span):
        return
    parent = open_spans.get(parent_id)
    observed = parent.observed if parent else current_span.get()
    if observed and (
        observed.trace.trace_id != span.context.trace_id or observed.trace.runtime.is_inherited
    ):
        observed = None
    open_span = open_spans[span_id] = OpenSpan(span, parent, observed)
    if is_generative(get_attributes(span), scope):
        open_span.attach_to_trace()
    if len(open_spans) > MAX_OPEN_SPANS and _finish_span(open_spans.popitem(last=False)[1]):
        counters.increment("unstored")
        log_once(f"Over {MAX_OPEN_SPANS:,} spans are open, so the oldest are stored as partial.")


def _is_duplicate_call(span: Span) -> bool:
    """Anthropic's client traces itself by default, even if another library traces the call.

    That library's span has the content, but may not be current, so it need not be the parent.
    """
    wrapper = open_spans.get(_anthropic_wrapper_id.get())
    if not wrapper or get_attributes(span).get("gen_ai.operation.name") != "chat":
        return False
    span_id: int = span.context.span_id
    wrapper.duplicate_span_id = wrapper.duplicate_span_id or span_id
    return wrapper.duplicate_span_id == span_id


def _finish_span(span: OpenSpan) -> bool:
    """Return whether the span was attached to a trace."""
    attributes = get_attributes(span.otel)
    active = span.active or (span.attach_to_trace() if is_generative(attributes, "") else None)
    span.parent = None  # or a chain of spans, each started by the previous one, is never freed
    if active:
        active.finish(attributes)
    return active is not None
