"""The test case and the conversation turn that a judge reads, for any kind of span.

A secret may span content blocks, so they are searched joined, before any text is extracted.
"""

from copy import copy
from typing import Any

from evalr_tracing._ingest.documents import deduplicate_passages, format_passage, split_documents
from evalr_tracing._ingest.evidence import Evidence, collect_evidence
from evalr_tracing._ingest.history import extract_history
from evalr_tracing._ingest.messages import ExtractedText, decode_json, extract_text
from evalr_tracing._logging import log_once
from evalr_tracing._model.errors import SanitizedError
from evalr_tracing._model.media import omit_media
from evalr_tracing._model.records import (
    OMITTED_EVIDENCE,
    Fields,
    SpanRecord,
    TraceRecord,
    get_unusable_reason,
)
from evalr_tracing._privacy.masking import Masker

_INCOMPLETE_PASSAGES = (
    "retrieval_context was not filled in, because a retriever or tool span has only ids, no "
    "output or a truncated one. Pass retrieval_context= to update_current_span, or raise the "
    "instrumentation's content limits."
)


def complete_case(case: Fields, span: SpanRecord, masker: Masker) -> Fields:
    """`case` as masked text, with the missing fields filled in from `span` and its descendants.

    Raises `SanitizedError` if the input or output is only media, or an unknown response.
    """
    if span.is_external:  # its case is inferred after the request is made
        if span.missing_case_error:
            raise copy(span.missing_case_error)
        case = span.case or case
    case = masker.mask_fragments(case)
    _mask_tool_fragments(span, masker)
    texts = {
        field: extract_text("user" if field == "input" else "assistant", case[field])
        for field in ("input", "actual_output", "expected_output")
        if field in case
    }
    fields: Fields = case | {field: extracted.text for field, extracted in texts.items()}
    if "history" not in case and (history := extract_history(case.get("input"))):
        fields["history"] = history
    if isinstance(passages := case.get("retrieval_context"), list):
        fields["retrieval_context"] = [
            part
            for item in passages
            for part in (split_documents(item) if _is_document(item) else [item])
        ]
    if span.has_incomplete_steps:
        fields = _mark_omitted_evidence(fields)
    else:
        evidence = _add_answer_evidence(collect_evidence(span), texts.get("actual_output"))
        fields.setdefault("steps", evidence.steps)
        fields.setdefault("tools_called", _select_tool_calls(evidence.steps))
        if "retrieval_context" not in case and not evidence.is_complete:
            log_once(_INCOMPLETE_PASSAGES)
        elif evidence.passages is not None:
            fields.setdefault("retrieval_context", evidence.passages)
    media_count = sum(extracted.media_count for extracted in texts.values())
    fields = masker.mask_value(omit_media(fields, media_count))
    if isinstance(passages := fields.get("retrieval_context"), list):
        is_derived = "retrieval_context" not in case
        fields["retrieval_context"] = [
            format_passage(item) if is_derived or _is_document(item) else item for item in passages
        ]
    return {"completion_time": (span.ended - span.started) / 1e9, **fields}


def build_turn_messages(trace: TraceRecord, masker: Masker) -> list[Fields]:
    """The trace's `input` as a user message, and its `output` as an assistant message."""
    _mask_tool_fragments(trace.root, masker)
    messages = []
    for role, field in (("user", "input"), ("assistant", "actual_output")):
        if (value := (trace.fields or {}).get(field)) is None:
            continue
        try:
            if reason := get_unusable_reason({field: value}):
                raise SanitizedError(reason)
            value = masker.mask_fragments(value)
            extracted = extract_text("user" if role == "user" else "assistant", value)
        except SanitizedError as error:
            log_once(f"A message is missing from its conversation. {error}")
            continue
        message: Fields = {"content": extracted.text}
        if role == "assistant":
            message |= _collect_turn_evidence(trace, extracted)
        message = masker.mask_value(omit_media(message, extracted.media_count))
        if passages := message.get("retrieval_context"):
            message["retrieval_context"] = [*map(format_passage, passages)]
        messages.append({"role": role} | message)
    return messages


def _mask_tool_fragments(span: SpanRecord, masker: Masker) -> None:
    """Each event in a tool's output becomes a passage, and passages are masked separately."""
    for step in span.descendant_steps or ():
        if step.kind == "tool":
            step.output = masker.mask_fragments(step.output)


def _collect_turn_evidence(trace: TraceRecord, answer: ExtractedText) -> Fields:
    # A turn's judge reads tool results from `tools_called`. Frameworks also retrieve with tools.
    evidence = collect_evidence(trace.root, include_observed_tools=False)
    steps, passages, _ = _add_answer_evidence(evidence, answer)
    descendants = sorted(trace.root.descendant_steps or (), key=lambda record: record.started)
    if trace.root.has_incomplete_steps:
        steps, passages, descendants = [], None, []
    cases = (trace.fields, trace.case, trace.root.case)
    if given := next(filter(None, (_get_list(case, "retrieval_context") for case in cases)), None):
        passages = deduplicate_passages(split_documents(given))
    calls = (
        next(filter(None, (_get_list(case, "tools_called") for case in cases)), None)
        or [call for record in descendants for call in _get_list(record.case, "tools_called")]
        or _select_tool_calls(steps)
    )
    fields = {"retrieval_context": passages or None, "tools_called": calls or None}
    return _mark_omitted_evidence(fields) if trace.root.has_incomplete_steps else fields


def _mark_omitted_evidence(fields: Fields) -> Fields:
    """List the evidence fields that the application did not set, so that no metric reads them."""
    omitted = [name for name in ("retrieval_context", "tools_called") if fields.get(name) is None]
    if fields.get("steps") is None and "tools_called" in omitted:
        omitted.append("steps")
    metadata = fields.get("metadata") or {}
    if not isinstance(metadata, dict):  # validation rejects the case
        return fields
    return fields | {"metadata": metadata | {OMITTED_EVIDENCE: omitted}}


def _add_answer_evidence(evidence: Evidence, answer: ExtractedText | None) -> Evidence:
    """Add the calls and passages of an output that is a model's response or a graph's state."""
    if not answer or not (answer.tool_calls or answer.passages):
        return evidence
    steps, passages, is_complete = evidence
    if not _select_tool_calls(steps):
        steps = steps + answer.tool_calls
    if answer.passages or any(call.get("error") for call in answer.tool_calls):
        passages = deduplicate_passages((*(passages or ()), *map(decode_json, answer.passages)))
    return Evidence(steps, passages, is_complete)


def _is_document(passage: object) -> bool:
    """False for text, for deepeval's `RetrievedContextData`, and for a value of an invalid type."""
    return isinstance(passage, list) or (isinstance(passage, dict) and "context" not in passage)


def _select_tool_calls(steps: list[Fields]) -> list[Fields]:
    return [step for step in steps if step.get("type") != "RETRIEVER"]


def _get_list(case: Fields | None, field: str) -> list[Any]:
    return items if case and isinstance(items := case.get(field), list) else []
