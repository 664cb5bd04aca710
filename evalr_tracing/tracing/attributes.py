"""The span attributes that the application's exporters receive, in the GenAI conventions."""

import traceback
from typing import Any

from opentelemetry.trace import Span, StatusCode

from evalr_tracing._privacy.labels import normalize_label
lazy from evalr_tracing._model.records import SpanRecord, TraceRecord
lazy from evalr_tracing._privacy.masking import Masker

# By kind: the GenAI operation, Langfuse's type, and the attribute that repeats the name.
# Langfuse's filter drops a span with no `gen_ai.` attribute, so even a plain one has an operation.
_CONVENTIONS_BY_KIND = {
    "agent": ("invoke_agent", "agent", "gen_ai.agent.name"),
    "llm": ("chat", "generation", None),
    "retriever": ("retrieval", "retriever", None),
    "tool": ("execute_tool", "tool", "gen_ai.tool.name"),
}
_ATTRIBUTES_BY_DETAIL = {
    "model": "gen_ai.request.model",
    "response_model": "gen_ai.response.model",
    "provider": "gen_ai.provider.name",
    "input_tokens": "gen_ai.usage.input_tokens",
    "output_tokens": "gen_ai.usage.output_tokens",
    "cache_read_tokens": "gen_ai.usage.cache_read.input_tokens",
    "cache_write_tokens": "gen_ai.usage.cache_write.input_tokens",
    "cost": "gen_ai.usage.cost",
    "time_to_first_chunk": "gen_ai.response.time_to_first_chunk",
    "embedder": "evalr.retrieval.embedder",
    "top_k": "gen_ai.retrieval.top_k",
    "chunk_size": "evalr.retrieval.chunk_size",
}


def build_start_attributes(name: str, kind: str) -> dict[str, str]:
    operation, observation, name_attribute = _CONVENTIONS_BY_KIND.get(
        kind, ("invoke_workflow", "span", None)
    )
    attributes = {"gen_ai.operation.name": operation, "langfuse.observation.type": observation}
    return attributes | {name_attribute: name} if name_attribute else attributes


def build_end_attributes(
    record: SpanRecord, trace: TraceRecord, content_masker: Masker | None
) -> dict[str, Any]:
    """Names, timing and usage are always exported, and content only with a `content_masker`."""
    attributes: dict[str, Any] = {}
    if record.details:
        attributes = {
            _ATTRIBUTES_BY_DETAIL[key]: normalize_label(value) if type(value) is str else value
            for key, value in record.details.items()
            if key in _ATTRIBUTES_BY_DETAIL and type(value) in (str, int, float)
        }
    if record.status in ("cancelled", "partial"):
        attributes["evalr.status"] = record.status
    if record is trace.root:
        _add_trace_labels(attributes, trace)
    if content_masker:
        _add_content(attributes, record, trace, content_masker)
    return attributes


def _add_trace_labels(attributes: dict[str, Any], trace: TraceRecord) -> None:
    if trace.thread_id:
        attributes["gen_ai.conversation.id"] = attributes["session.id"] = trace.thread_id
    if trace.user_id:
        attributes["user.id"] = trace.user_id
    if trace.name:
        attributes["langfuse.trace.name"] = trace.name
    if trace.tags:
        attributes["langfuse.trace.tags"] = trace.tags


def _add_content(
    attributes: dict[str, Any], record: SpanRecord, trace: TraceRecord, masker: Masker
) -> None:
    for name, value in (("input.value", record.input), ("output.value", record.output)):
        if value is not None:
            attributes[name] = (
                masker.mask_text(value) if type(value) is str else masker.mask_to_json(value)
            )
    if record.case:
        attributes["evalr.test_case"] = masker.mask_to_json(record.case)
    if record.details and "metadata" in record.details:
        attributes["metadata"] = masker.mask_to_json(record.details["metadata"])
    if record is trace.root:
        if trace.case:
            attributes["evalr.trace.test_case"] = masker.mask_to_json(trace.case)
        if trace.fields:
            attributes["evalr.trace.fields"] = masker.mask_to_json(trace.fields)
        if trace.metadata:
            attributes["langfuse.trace.metadata"] = masker.mask_to_json(trace.metadata)


def record_error(span: Span, error: BaseException, message: str, masker: Masker) -> None:
    """Like `Span.record_exception`, but masked and without chained exceptions."""
    error_type, message = type(error).__qualname__, masker.mask_text(message)
    frames = masker.mask_text("".join(traceback.format_tb(error.__traceback__)))
    event = {
        "exception.type": error_type,
        "exception.message": message.removeprefix(f"{error_type}: "),
    }
    span.add_event("exception", event | {"exception.stacktrace": frames + message})
    span.set_attribute("error.type", error_type)
    span.set_status(StatusCode.ERROR, message)
