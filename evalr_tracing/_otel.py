"""The tracer provider in use, and the context key that excludes evaluation spans from judging."""

import os
import random
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache, lru_cache

from opentelemetry import context, trace
from opentelemetry.context import Context
from opentelemetry.trace import NonRecordingSpan, SpanContext, TraceFlags, Tracer, TracerProvider
from opentelemetry.util.types import AttributeValue
lazy from opentelemetry.sdk import trace as sdk
lazy from opentelemetry.sdk.resources import Resource
lazy from opentelemetry.sdk.trace import id_generator, sampling

SCOPE = "evalr_tracing"
EVALUATION_KEY = context.create_key("evalr_tracing.judging")
SPAN_KEY = next(iter(trace.set_span_in_context(trace.INVALID_SPAN, Context())))
SAMPLED = TraceFlags(TraceFlags.SAMPLED)

# Streams switch context on every chunk, so they use OpenTelemetry's variable directly.
_token = context.attach(context.get_current())
otel_context: ContextVar[Context] = _token.var
context.detach(_token)

# A private generator, so that the application's seed and our ids do not affect each other.
_random = random.Random()
get_random_bits = _random.getrandbits
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_random.seed)

# The `tracer_provider=` setting, for the worker's tasks.
configured_provider: ContextVar[TracerProvider | None] = ContextVar("provider", default=None)
# `trace_id` is the private tracer's next trace id, which a root generates before sampling.
next_ids = threading.local()


class UnrecordedSpan(NonRecordingSpan):
    """A span that builds its `SpanContext` on demand, because most callers never read it."""

    def __init__(self, trace_id: int, span_id: int, parent: SpanContext | None) -> None:
        self._parts = trace_id, span_id, parent

    def get_span_context(self) -> SpanContext:
        trace_id, span_id, parent = self._parts
        flags, state = (parent.trace_flags, parent.trace_state) if parent else (SAMPLED, None)
        return SpanContext(trace_id, span_id, False, flags, state)

    def __repr__(self) -> str:
        return f"UnrecordedSpan({self.get_span_context()!r})"


def get_application_provider(configured: TracerProvider | None) -> TracerProvider | None:
    """The configured provider, else the global one, or None if neither is set yet."""
    provider = configured or trace.get_tracer_provider()
    return None if type(provider) is trace.ProxyTracerProvider else provider


@lru_cache(maxsize=8)
def get_tracer(provider: TracerProvider) -> Tracer:
    return provider.get_tracer(SCOPE)


@cache
def get_private_tracer(is_sampled: bool) -> Tracer:
    """The tracer for an application without a provider. It is never installed globally.

    Its spans always record, and propagate the sampled flag of the incoming request.
    """

    class PrivateIdGenerator(id_generator.IdGenerator):
        def generate_span_id(self) -> int:
            return get_random_bits(64) or 1

        def generate_trace_id(self) -> int:
            return int(next_ids.trace_id)

    sampler = (
        sampling.ALWAYS_ON if is_sampled else sampling.StaticSampler(sampling.Decision.RECORD_ONLY)
    )
    provider = sdk.TracerProvider(
        sampler, Resource.get_empty(), shutdown_on_exit=False, id_generator=PrivateIdGenerator()
    )
    return provider.get_tracer(SCOPE)


def build_evaluation_context(
    trace_id: str | None, span_id: str | None, *, exported: bool = True
) -> Context:
    """A context whose spans are never judged, and nest under the given span if there is one."""
    if not (trace_id and span_id):
        return Context({EVALUATION_KEY: True})
    flags = SAMPLED if exported else TraceFlags()
    parent = SpanContext(int(trace_id, 16), int(span_id, 16), is_remote=False, trace_flags=flags)
    return Context({EVALUATION_KEY: True, SPAN_KEY: NonRecordingSpan(parent)})


@contextmanager
def start_evaluation_span(
    name: str,
    attributes: Mapping[str, AttributeValue] | None = None,
    tracer_provider: TracerProvider | None = None,
) -> Iterator[trace.Span]:
    """An evaluation span, under the current one. Neither it nor a descendant is judged."""
    evaluation_context = Context({**otel_context.get(), EVALUATION_KEY: True})
    span: trace.Span = trace.INVALID_SPAN
    if provider := get_application_provider(tracer_provider or configured_provider.get()):
        labels = {
            "gen_ai.evaluation.name": name,
            "langfuse.observation.type": "evaluator",
            "openinference.span.kind": "EVALUATOR",
        }
        span = get_tracer(provider).start_span(
            name, evaluation_context, attributes={**labels, **(attributes or {})}
        )
        evaluation_context = Context({**evaluation_context, SPAN_KEY: span})
    token = context.attach(evaluation_context)
    try:
        yield span
    except Exception as error:
        # Only the type: an evaluator's message may quote the input.
        span.set_status(trace.StatusCode.ERROR, type(error).__name__)
        raise
    finally:
        context.detach(token)
        span.end()
