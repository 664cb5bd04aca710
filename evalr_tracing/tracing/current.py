"""The two variables that make a span current: OpenTelemetry's context, and the observed span.

Their methods are bound once here, which saves a stream six attribute lookups per chunk.
"""

from evalr_tracing._model.records import current_span
from evalr_tracing._otel import otel_context

get_context, set_context, reset_context = otel_context.get, otel_context.set, otel_context.reset
get_span, set_span, reset_span = current_span.get, current_span.set, current_span.reset
