"""The captured data of a span and of its trace. Content stays here, off the OpenTelemetry span.

A record is created for every observed call, so fields that are seldom set are class defaults.
"""

import re
from contextvars import ContextVar
from typing import Any, Literal, NamedTuple

from evalr_tracing._model.errors import EvaluationError

type SpanStatus = Literal["ok", "error", "cancelled", "partial"]
Fields = dict[str, Any]  # of a test case, by `LLMTestCase`'s names, as JSON-like values
TOKEN_KEYS = ("input_tokens", "output_tokens", "cache_read_tokens", "cache_write_tokens")
# Under this key, a case or one of its fields holds the reason why it cannot be judged.
UNUSABLE = "evalr.unusable"
# Under this key, the metadata of a case or turn lists the fields that could not be collected.
OMITTED_EVIDENCE = "omitted_evidence"
MAX_STEPS = 10_000  # tool and retriever spans that are kept below one span
MAX_STEP_BYTES = 16_000_000  # of their content

# The innermost observed span. It is typed loosely because its class lives in a higher layer.
current_span: ContextVar[Any] = ContextVar("evalr_tracing.span", default=None)


def get_unusable_reason(case: Fields) -> str | None:
    for fields in (case, *case.values()):
        if type(fields) is dict and UNUSABLE in fields:
            return str(fields[UNUSABLE])
    return None


class SpanRecord:
    parent_id: int | None = None
    exported = True  # whether the application's own sampler kept the span
    ended = 0
    status: SpanStatus = "ok"
    error: str | None = None
    input: Any = None
    output: Any = None
    case: Fields | None = None
    details: dict[str, Any] | None = None  # model, tokens, cost, metadata and the like
    descendant_steps: list[SpanRecord] | None = None  # the descendants that have calls or passages
    has_incomplete_steps = False  # `descendant_steps` lacks some, so no metric may rely on it
    first_model_call: SpanRecord | None = None  # among the external descendants
    last_model_call: SpanRecord | None = None
    # The remaining fields are set only for other libraries' spans.
    is_external = False
    missing_case_error: EvaluationError | None = None  # replaces the default error
    untruncated_output: Any = None  # of a step whose `output` exceeds the capture limits
    message_evidence: Fields | None = None  # the calls and passages in a model call's messages

    def __init__(self, name: str, kind: str, span_id: int, started: int) -> None:
        self.name = name
        self.kind = kind
        self.span_id = span_id
        self.started = started

    def add_model_call(self, call: SpanRecord) -> None:
        self.first_model_call = self.first_model_call or call
        self.last_model_call = call

    def load_content(self) -> None:
        """Parse the content that an external span keeps as attributes."""

    @property
    def is_step(self) -> bool:
        return self.kind in ("tool", "retriever")

    @property
    def key(self) -> str:
        """Unique even where span ids repeat, and sorted by time, which keeps inserts cheap."""
        return f"{self.started:016x}{self.span_id:016x}"


class TraceRecord:
    """A root span and the values that were set for its trace."""

    case: Fields | None = None  # set as `test_case=`
    fields: Fields | None = None  # set individually: `input` and `output` are its turn
    name: str | None = None
    thread_id: str | None = None
    user_id: str | None = None
    tags: tuple[str, ...] = ()
    metadata: dict[str, Any] | None = None
    sampled = False  # by the application's rate
    judged = False  # by some collection, which may have a rate of its own

    root: SpanRecord

    def __init__(self, trace_id: int) -> None:
        self.trace_id = trace_id
        self.secrets: set[str] = set()  # values that were passed under a secret's name
        # Any thread appends to these two, and only the scheduler thread removes items.
        self.ended: list[SpanRecord] = []
        self.requests: list[CollectionRequest] = []


class CollectionRequest(NamedTuple):
    """A collection that should run on a span, or on the trace of a root span."""

    level: Literal["span", "trace"]
    span: SpanRecord
    collection: str
    metrics: tuple[str, ...]
    case: Fields | EvaluationError


def take_all[T](items: list[T]) -> list[T]:
    """Remove and return the current items, while other threads may be appending."""
    taken = items[:]
    del items[: len(taken)]
    return taken


_HEX_DIGIT_COUNTS = {"trace": 32, "span": 16}


def normalize_hex_id(value: object, kind: Literal["trace", "span"]) -> str | None:
    """Convert a string, UUID or integer id to lowercase hex. Return None if it is invalid."""
    digit_count = _HEX_DIGIT_COUNTS[kind]
    text = f"{value:0{digit_count}x}" if type(value) is int and value > 0 else str(value)
    text = text.strip().lower().removeprefix("0x").replace("-", "")
    return text if re.fullmatch(f"[0-9a-f]{{{digit_count}}}", text) else None
