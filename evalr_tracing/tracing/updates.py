"""Update the current span or trace, with deepeval's field names. Nothing here raises."""

from collections.abc import AsyncIterator, Iterable, Iterator, Mapping, Sequence
from typing import Any

from evalr_tracing._logging import log_internal_error, log_once
from evalr_tracing._model.errors import suggest_name
from evalr_tracing._model.records import UNUSABLE, Fields, current_span
from evalr_tracing._model.signatures import get_signature
from evalr_tracing._privacy.labels import normalize_label, normalize_name
from evalr_tracing._runtime import state
from evalr_tracing.tracing.options import (
    convert_decimals,
    to_collection_names,
    warn_of_inline_metrics,
)
from evalr_tracing.tracing.spans import ActiveSpan
from evalr_tracing.tracing.trace import ActiveTrace
from evalr_tracing.tracing.usage import compute_custom_cost
lazy from evalr_tracing._ingest.messages import describe_unrecognized_response
lazy from evalr_tracing._model.cases import LLMTestCase, ToolCall

_FIELDS = (
    "input",
    "actual_output",
    "retrieval_context",
    "context",
    "expected_output",
    "tools_called",
    "expected_tools",
)
_TEXT_FIELDS = ("input", "actual_output", "expected_output")
_TURN_FIELDS = ("retrieval_context", "tools_called")
# deepeval's keywords for its hosted service, which are ignored.
_HOSTED_KEYWORDS = ("integration", "confident_api_key", "test_case_id", "test_run_id", "turn_id")


def update_current_span(
    input: object = None,
    output: object = None,
    retrieval_context: Sequence[Any] | None = None,
    context: Sequence[str] | None = None,
    expected_output: str | None = None,
    tools_called: Sequence[ToolCall] | None = None,
    expected_tools: Sequence[ToolCall] | None = None,
    metadata: Mapping[str, object] | None = None,
    name: str | None = None,
    *,
    test_case: LLMTestCase | None = None,
    metric_collection: str | None = None,
    **extra: Any,
) -> None:
    """Set the innermost observed span's test case, whole or field by field. Later values win."""
    if (span := _get_open_span("update_current_span")) is None:
        return
    try:
        trace, record = span.trace, span.record
        if extra:
            output = extra.pop("actual_output", output)
            metric_collection = extra.pop("metricCollection", metric_collection)
            _update_details(span, provider=extra.pop("provider", None))
            _warn_of_unknown_fields("update_current_span", extra)
        fields = _collect_fields(
            input, output, retrieval_context, context, expected_output, tools_called, expected_tools
        )
        if test_case is not None:
            fields = _get_case_fields(test_case) | fields
        if fields:
            if not trace.is_captured:  # it will not be judged, but may be part of a turn
                fields = {key: fields[key] for key in _TURN_FIELDS if key in fields}
            record.case = (record.case or {}) | _copy_case(trace, fields)
        if metadata:
            span.update_details(
                metadata=_merge_metadata((record.details or {}).get("metadata"), metadata, trace)
            )
        if name is not None:
            record.name = normalize_name(name)
            span.otel.update_name(record.name)
        if metric_collection is not None:
            span.collections = to_collection_names(metric_collection)
    except Exception as error:
        log_internal_error("updating a span", error)


def update_current_trace(
    name: str | None = None,
    tags: Iterable[str] | None = None,
    metadata: Mapping[str, object] | None = None,
    thread_id: object = None,
    user_id: object = None,
    input: object = None,
    output: object = None,
    retrieval_context: Sequence[Any] | None = None,
    context: Sequence[str] | None = None,
    expected_output: str | None = None,
    tools_called: Sequence[ToolCall] | None = None,
    expected_tools: Sequence[ToolCall] | None = None,
    test_case: LLMTestCase | None = None,
    *,
    metric_collection: str | None = None,
    **extra: Any,
) -> None:
    """Describe the current trace. With a `thread_id`, its `input` and `output` are a turn.

    Tags accumulate and metadata is merged key by key. Other fields are overwritten.
    """
    span: ActiveSpan | None = current_span.get()
    if span is None:
        _warn_of_no_span("update_current_trace")
        return
    try:
        trace = span.trace
        if extra:
            output = extra.pop("actual_output", output)
            metric_collection = extra.pop("metricCollection", metric_collection)
            _warn_of_unknown_fields("update_current_trace", extra)
        fields = _collect_fields(
            input, output, retrieval_context, context, expected_output, tools_called, expected_tools
        )
        if fields:
            if not trace.is_captured:  # turns are stored even when unsampled
                span.collect_secrets()
            trace.fields = (trace.fields or {}) | _copy_case(trace, fields)
            trace.needs_judging = True
        if test_case is not None:
            trace.case = _copy_case(trace, _get_case_fields(test_case))
            trace.needs_judging = True
        if thread_id is not None and thread_id != "":
            trace.thread_id = normalize_label(thread_id)
        if user_id is not None:
            trace.user_id = normalize_label(user_id)
        if name is not None:
            trace.name = normalize_name(name)
        if tags is not None:
            is_single = isinstance(tags, str) or not isinstance(tags, Iterable)
            added = map(normalize_name, [tags] if is_single else tags)
            trace.tags = tuple(dict.fromkeys((*trace.tags, *added)))
        if metadata:
            trace.metadata = _merge_metadata(trace.metadata, metadata, trace)
        if metric_collection is not None:
            trace.collections = to_collection_names(metric_collection)
    except Exception as error:
        log_internal_error("updating a trace", error)


def update_llm_span(
    model: str | None = None,
    input_token_count: float | None = None,
    output_token_count: float | None = None,
    cost_per_input_token: float | None = None,
    cost_per_output_token: float | None = None,
    token_intervals: Mapping[float, str] | None = None,
    prompt: object = None,
    *,
    provider: str | None = None,
    cost: float | None = None,
    **extra: Any,
) -> None:
    """Record the model and its usage. Without a `cost`, the given or the list prices give one."""
    if (span := _get_open_span("update_llm_span")) is None:
        return
    _update_details(
        span,
        model=model,
        input_tokens=input_token_count,
        output_tokens=output_token_count,
        cost_per_input_token=cost_per_input_token,
        cost_per_output_token=cost_per_output_token,
        token_intervals=token_intervals,
        prompt=prompt,
        provider=provider,
        cost=cost,
    )
    _warn_of_unknown_fields("update_llm_span", extra)
    factors = input_token_count, output_token_count, cost_per_input_token, cost_per_output_token
    if any(factor is not None for factor in factors) and (details := span.record.details):
        span.register_usage(details)
        if cost is None and (cost := compute_custom_cost(details)) is not None:
            span.update_details(cost=cost)


def update_retriever_span(
    embedder: str | None = None,
    top_k: int | None = None,
    chunk_size: int | None = None,
    **extra: Any,
) -> None:
    """Record how the current span retrieves."""
    if span := _get_open_span("update_retriever_span"):
        _update_details(span, embedder=embedder, top_k=top_k, chunk_size=chunk_size)
        _warn_of_unknown_fields("update_retriever_span", extra)


def update_agent_span(
    available_tools: Sequence[str] | None = None,
    agent_handoffs: Sequence[str] | None = None,
    **extra: Any,
) -> None:
    """Record the tools that the current span's agent can call, and its hand-off targets."""
    if span := _get_open_span("update_agent_span"):
        _update_details(span, available_tools=available_tools, agent_handoffs=agent_handoffs)
        _warn_of_unknown_fields("update_agent_span", extra)


def update_tool_span(description: str | None = None, **extra: Any) -> None:
    """Record the description of the current span's tool."""
    if span := _get_open_span("update_tool_span"):
        _update_details(span, description=description)
        _warn_of_unknown_fields("update_tool_span", extra)


def _collect_fields(*values: object) -> Fields:
    return {_FIELDS[index]: value for index, value in enumerate(values) if value is not None}


def _get_case_fields(test_case: object) -> Fields:
    """Accept this library's `LLMTestCase`, deepeval's, or a dictionary."""
    values: Any = test_case
    if not isinstance(test_case, (dict, frozendict)):
        extra = getattr(test_case, "__pydantic_extra__", None) or {}
        values = getattr(test_case, "__dict__", {}) | extra
    fields = {name: value for name, value in values.items() if value is not None}
    if "turns" in fields or not values:
        return {UNUSABLE: f"test_case= takes an LLMTestCase, not {type(test_case).__name__}."}
    return fields


def _copy_case(trace: ActiveTrace, fields: Fields) -> Fields:
    copy = trace.capture_case(fields)
    for name, value in fields.items():
        if type(value) is str or name not in _FIELDS:
            continue
        if description := _describe_placeholder(value, copy.get(name)):
            reason = f"The test case's {name} holds {description}, not text."
            copy[name] = {UNUSABLE: f"{reason} Pass the text or the list itself."}
        elif name in _TEXT_FIELDS and type(value) not in (dict, frozendict, list):
            # The copy has lost its type, so the worker could not name it.
            error = describe_unrecognized_response(copy.get(name), type(value).__name__)
            if error:
                copy[name] = {UNUSABLE: error}
    return copy


def _describe_placeholder(value: object, copy: object) -> str | None:
    """Describe `value` if `copy` is only a placeholder for it, which must not be judged."""
    if type(copy) is str:
        if copy[:1] != "<":
            return None
        if isinstance(value, Iterator | AsyncIterator):
            return "an iterator"
        type_name = type(value).__name__
        if copy == f"<{type_name}>" or isinstance(value, bytes | bytearray | memoryview):
            return f"a value of type {type_name}"
    elif isinstance(value, list | tuple) and type(copy) is list:
        for item, copied in zip(value, copy):  # noqa: B905 (a keyword makes the call far slower)
            # A row with a text column is judged, whatever its other columns hold.
            has_text = type(item) is str or (isinstance(item, tuple) and str in map(type, item))
            if not has_text and (description := _describe_placeholder(item, copied)):
                return description
    return None


def _merge_metadata(current: Fields | None, metadata: object, trace: ActiveTrace) -> Fields:
    copy = trace.capture_value(metadata)
    return (current or {}) | (copy if isinstance(copy, dict) else {"value": copy})


def _update_details(span: ActiveSpan, **details: object) -> None:
    if span.trace.tracer and (values := {k: v for k, v in details.items() if v is not None}):
        span.update_details(**span.trace.capture_value(convert_decimals(values)))


def _get_open_span(function_name: str) -> ActiveSpan | None:
    span: ActiveSpan | None = current_span.get()
    if span and not span.record.ended:
        return span
    _warn_of_no_span(function_name)
    return None


def _warn_of_no_span(function_name: str) -> None:
    if state.get_runtime().enabled:
        log_once(
            f"{function_name} was called outside an observed function, so it did nothing. "
            "In a thread pool, pass the function through carry_context."
        )


def _warn_of_unknown_fields(function_name: str, extra: Fields) -> None:
    for name in extra.keys() - _HOSTED_KEYWORDS:
        if name == "metrics":
            warn_of_inline_metrics()
        else:
            known = get_signature(globals()[function_name]).parameters.keys() - {"extra"}
            log_once(f"{function_name} ignored unknown field {name!r}. {suggest_name(name, known)}")
