"""A span while it is open. This is the application's hot path."""

from collections.abc import Callable, Mapping
from contextvars import Token
from time import time_ns
from typing import Any

from opentelemetry.context import Context
from opentelemetry.trace import Span, SpanContext

from evalr_tracing._logging import log_internal_error
from evalr_tracing._model.errors import describe_error
from evalr_tracing._model.records import MAX_STEP_BYTES, MAX_STEPS, Fields, SpanRecord
from evalr_tracing.tracing import attributes
from evalr_tracing.tracing.capture.snapshot import ITEM_SIZE, Snapshot
from evalr_tracing.tracing.current import reset_context, reset_span, set_context, set_span
from evalr_tracing.tracing.trace import ActiveTrace
from evalr_tracing.tracing.usage import merge_usage
lazy from evalr_tracing._ingest.messages import extract_response_usage
lazy from evalr_tracing.tracing.dispatch import finish_span

# A result of one of these types is neither a model's response nor a client's stream.
PLAIN_TYPES = frozenset((str, int, float, bool, bytes, list, tuple, type(None)))

type BindArguments = Callable[[tuple[Any, ...], dict[str, Any]], Any]
type ContextState = tuple[Context, ActiveSpan | None]
type ContextTokens = tuple[Token[Context], Token[Any]]


class ActiveSpan:
    """An open span: its record, its OpenTelemetry span, and the context that makes it current."""

    context: Context
    collections: tuple[str, ...] = ()
    captures_output = False
    captured_size = 0  # characters of its input and output
    otel_parent: SpanContext | None = None  # of the nearest ancestor that is not observed
    deferred_attributes: Mapping[str, str] = frozendict()  # set at the end, with the content
    # Uncaptured arguments and `self`, scanned for secrets only if an error or a turn is stored.
    unscanned_call: tuple[BindArguments, tuple[Any, ...], dict[str, Any]] | None = None
    receiver: object = None
    descendant_usage: set[tuple[float, float]] | None = None  # input and output tokens of each call
    step_bytes = 0  # of the steps below it, including those that were not kept
    count_step_bytes: Callable[[int], None] | None = None  # of an external parent
    restore_context: ContextState | None = None  # of a block that ended while not current

    def __init__(
        self, record: SpanRecord, trace: ActiveTrace, parent: ActiveSpan | None, otel: Span
    ) -> None:
        self.record = record
        self.trace = trace
        self.parent = parent
        self.otel = otel
        trace.open_spans += 1
        if parent is None:
            trace.root = record

    def enter(self) -> ContextTokens:
        """Make this span current, and return the tokens for `leave`."""
        return set_context(self.context), set_span(self)

    @staticmethod
    def leave(tokens: ContextTokens) -> None:
        try:
            reset_context(tokens[0])
            reset_span(tokens[1])
        except ValueError:  # the garbage collector is closing a coroutine from elsewhere
            pass

    def update_details(self, **details: object) -> None:
        self.record.details = {**(self.record.details or {}), **details}

    def record_usage(self, calls: list[Fields]) -> None:
        """Add the usage that was read from responses, except what another span has recorded."""
        uncounted = filter(self.trace.register_call, calls)
        if self.trace.tracer and (new_calls := [*filter(self.register_usage, uncounted)]):
            self.record.details = merge_usage(self.record.details or {}, new_calls)

    def register_usage(self, usage: Fields) -> bool:
        """Report a model call to the ancestors. Returns False if a descendant reported it first."""
        total, output_tokens = usage.get("input_tokens"), usage.get("output_tokens")
        if not isinstance(total, int | float) or not isinstance(output_tokens, int | float):
            return True
        # Some instrumentations leave cached tokens out of the input count.
        uncached = total - usage.get("cache_read_tokens", 0) - usage.get("cache_write_tokens", 0)
        keys = {(total, output_tokens), (uncached, output_tokens)}
        if not keys.isdisjoint(self.descendant_usage or ()):
            return False
        ancestor = self.parent
        while ancestor:
            if ancestor.descendant_usage is None:
                ancestor.descendant_usage = set()
            ancestor.descendant_usage |= keys
            ancestor = ancestor.parent
        return True

    def collect_secrets(self, *, include_receivers: bool = False) -> None:
        """Scan the uncaptured arguments of this span and its ancestors for secrets."""
        span: ActiveSpan | None = self
        while span:
            if call := span.unscanned_call:
                span.unscanned_call, (bind_arguments, args, kwargs) = None, call
                Snapshot(self.trace.secrets).copy_value(bind_arguments(args, kwargs))
            if include_receivers and span.receiver is not None:
                Snapshot(self.trace.secrets).copy_value(span.receiver)
                span.receiver = None
            span = span.parent

    def end(self, output: object = None, error: BaseException | None = None) -> None:
        """End the span and submit it. This never raises, and a second call does nothing."""
        record, trace = self.record, self.trace
        if record.ended or trace.runtime.is_inherited:
            return
        record.ended = time_ns()
        try:
            try:
                if self.captures_output and output is not None:
                    size = trace.size
                    record.output = trace.capture_value(output)
                    self.captured_size += trace.size - size
                if type(output) not in PLAIN_TYPES and trace.tracer:
                    self._record_response_usage(output)
                if error is not None:
                    self._record_error(error)
                if trace.is_exported and self.otel.is_recording():
                    masker = trace.get_masker() if trace.runtime.export_content else None
                    exported = attributes.build_end_attributes(record, trace, masker)
                    if exported or self.deferred_attributes:
                        self.otel.set_attributes({**self.deferred_attributes, **exported})
                if trace.tracer:
                    self.otel.end(record.ended)
            finally:
                self.unscanned_call = self.receiver = None
                self.finish_span()
        except Exception as internal_error:
            log_internal_error("ending a span", internal_error)

    def finish_span(self) -> None:
        record = self.record
        if self.trace.is_suppressed:
            return
        has_evidence = record.case and record.case.keys() & {"retrieval_context", "tools_called"}
        is_step = has_evidence or record.kind in ("tool", "retriever")
        size = self._count_content_bytes() if is_step else 0
        if is_step:
            self._add_step_to_ancestors(size)
        if self.count_step_bytes:
            self.count_step_bytes(size + self.step_bytes)
            self.count_step_bytes = None  # which was a reference cycle
        finish_span(self.trace, record, self.collections, self.otel)

    def _count_content_bytes(self) -> int:
        record = self.record
        if record.is_external:  # the scheduler parses its content later
            values = record.content.attributes.values()  # type: ignore[attr-defined]
            return sum([len(value) for value in values if type(value) is str])
        size = max(self.captured_size, 0)  # another thread may have reset `trace.size` meanwhile
        if record.case or record.details or record.error:
            size += _count_characters([record.case, record.details, record.error])
        return size

    def _add_step_to_ancestors(self, size: int) -> None:
        span = self.parent
        while span:
            ancestor, steps = span.record, span.record.descendant_steps
            span.step_bytes += size
            if span.step_bytes > MAX_STEP_BYTES or (steps and len(steps) >= MAX_STEPS):
                ancestor.has_incomplete_steps = True
            elif steps is None:
                ancestor.descendant_steps = [self.record]
            else:
                steps.append(self.record)
            span = span.parent

    def _record_response_usage(self, output: object) -> None:
        if usage := extract_response_usage(output):
            arguments = self.record.input if type(self.record.input) is dict else {}
            # A function that returns its own argument has made no model call.
            if self.record.output is None or self.record.output not in arguments.values():
                self.record_usage([usage])

    def _record_error(self, error: BaseException) -> None:
        record, trace = self.record, self.trace
        if not isinstance(error, Exception | SystemExit):
            record.status = "partial" if isinstance(error, GeneratorExit) else "cancelled"
            return
        record.status, record.error = "error", trace.capture_value(describe_error(error))
        self.collect_secrets(include_receivers=True)
        if trace.is_exported and self.otel.is_recording():
            attributes.record_error(self.otel, error, record.error or "", trace.get_masker())


def _count_characters(value: Any) -> int:
    if type(value) is str:
        return len(value)
    items = value.values() if type(value) is dict else value if type(value) is list else ()
    return sum(map(_count_characters, items), ITEM_SIZE)
