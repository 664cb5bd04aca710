"""The record of another library's span. The scheduler thread parses its content."""

from collections.abc import Callable
from copy import copy
from typing import Any

from opentelemetry.sdk.trace import ReadableSpan

from evalr_tracing._ingest.content import SpanContent, TruncatedContentError
from evalr_tracing._ingest.evidence import extract_message_evidence
from evalr_tracing._ingest.frameworks import STRANDS_SCOPE, classify_span, convert_strands_events
from evalr_tracing._ingest.inference import infer_case
from evalr_tracing._logging import log_once
from evalr_tracing._model.errors import SanitizedError
from evalr_tracing._model.records import Fields, SpanRecord
from evalr_tracing.tracing.capture.snapshot import MAX_JUDGED_SIZE, Snapshot

_TURN_FIELDS = ("input", "actual_output")
_TOO_LARGE = f"The span's text is over {MAX_JUDGED_SIZE:,} characters. It is not judged in part."
_TRUNCATED = "[cut: over the instrumentation's content limits]"


class ExternalRecord(SpanRecord):
    is_external = True
    content: SpanContent  # set when the span ends
    secrets: set[str]
    turn_fields: Fields | None = None  # of the turn that the span is, or is a part of

    def load_content(self) -> None:
        """Copy the content within the capture limits, and infer the case if one is needed.

        Each copy adds the secrets in it to the trace's.
        """
        span_input, output = map(
            _read_or_mark_truncated, (self.content.read_input, self.content.read_output)
        )
        snapshot = Snapshot(self.secrets)
        self.input = Snapshot(self.secrets).copy_value(span_input)
        self.output = snapshot.copy_value(output)
        needs_case = self.case is not None or self.turn_fields is not None
        if self.is_step:
            self.untruncated_output = (
                self._copy_untruncated(output) if snapshot.is_truncated else None
            )
        elif self.kind == "llm" or (needs_case and not self.last_model_call):
            self.message_evidence = self._copy_untruncated(
                extract_message_evidence(span_input, output)
            )
        if needs_case:
            self._load_case()

    def _load_case(self) -> None:
        first_call, last_call = self.first_model_call, self.last_model_call
        if last_call and last_call.input is None:  # the trace is unsampled, and only a turn
            last_call.load_content()
        try:
            fields = infer_case(
                self.content,
                first_call.content if isinstance(first_call, ExternalRecord) else None,
                last_call.content if isinstance(last_call, ExternalRecord) else None,
                has_failed=self.status != "ok",
                include_history=self.case is not None,
            )
            snapshot = Snapshot(self.secrets, MAX_JUDGED_SIZE, MAX_JUDGED_SIZE)
            case = snapshot.copy_fields(fields.items())
            if snapshot.is_truncated:
                raise SanitizedError(_TOO_LARGE)
        except SanitizedError as error:
            # A copy, because the traceback holds content.
            self.missing_case_error = self.missing_case_error or copy(error)
            if self.turn_fields is not None and error.status == "error":
                log_once(f"A turn is missing from its conversation. {error}")
            return
        if self.case is not None:
            self.case = case
        if (turn := self.turn_fields) is not None:
            # Of several runs, the first has the question and the last has the answer.
            turn.pop("actual_output", None)
            turn |= {key: case[key] for key in _TURN_FIELDS if key in case and key not in turn}

    def _copy_untruncated(self, value: object) -> Any:
        return Snapshot(self.secrets, MAX_JUDGED_SIZE, MAX_JUDGED_SIZE).copy_value(value)


def get_attributes(span: ReadableSpan) -> Fields:
    # The SDK's own mapping runs Python code for each look-up. Its copy is a plain dictionary.
    return span.attributes.copy()  # type: ignore[attr-defined,no-any-return,union-attr,unused-ignore]


def get_scope_name(span: ReadableSpan) -> str:
    scope = span.instrumentation_scope
    return scope.name if scope else ""


def build_content(span: ReadableSpan, attributes: Fields) -> SpanContent:
    scope = get_scope_name(span)
    kind = classify_span(span.name, scope, attributes)
    if scope == STRANDS_SCOPE:
        events = [(event.name, event.attributes or {}) for event in span.events]
        attributes = convert_strands_events(events, kind) | attributes
    limits = getattr(span, "_limits", None)  # the SDK has no public name for them
    max_length = getattr(limits, "max_span_attribute_length", None)
    return SpanContent(attributes, kind, scope, span.dropped_attributes > 0, max_length)


def _read_or_mark_truncated(read: Callable[[], object]) -> object:
    try:
        return read()
    except TruncatedContentError:
        return _TRUNCATED
