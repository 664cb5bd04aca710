"""Another library's span as part of a trace, and its submission when it ends."""

from collections.abc import Iterator, Set
from contextlib import suppress
from dataclasses import replace
from time import time_ns

from opentelemetry.sdk.trace import Span
from opentelemetry.trace import StatusCode

from evalr_tracing._ingest.conventions import (
    SESSION_KEYS,
    TOOL_NAME_KEYS,
    USER_KEYS,
    Attributes,
    extract_usage,
    get_first_attribute,
    get_span_kind,
    is_generative,
)
from evalr_tracing._ingest.frameworks import HAND_OFF_SCOPES, classify_span
from evalr_tracing._model.errors import IncompleteSpanError
from evalr_tracing._model.records import MAX_STEP_BYTES, MAX_STEPS, Fields, SpanRecord
from evalr_tracing._model.span_rules import SpanInfo
from evalr_tracing._privacy.labels import normalize_label, normalize_name
from evalr_tracing._worker.commands import LoadSpanContent
from evalr_tracing.tracing.external.observed import (
    InferredTurn,
    find_observed_tool_call,
    nested_traces,
)
from evalr_tracing.tracing.external.record import (
    ExternalRecord,
    build_content,
    get_attributes,
    get_scope_name,
)
from evalr_tracing.tracing.spans import ActiveSpan
from evalr_tracing.tracing.trace import ActiveTrace
from evalr_tracing.tracing.usage import merge_usage
lazy from evalr_tracing._runtime.runtime import Runtime

_NON_TURN_KINDS = ("tool", "retriever", "embedding", "reranker", "guardrail")
_DUPLICATE_RUN = "Several nested agent spans belong to this run, and another of them is judged."


class ExternalSpan(ActiveSpan):
    record: ExternalRecord
    otel: Span

    nested_usage: tuple[Fields, ...] = ()  # of the children that trace the same model call
    # The last model call and the collections of the latest agent span that was judged below.
    judged_call: SpanRecord | None = None
    judged_collections: Set[str] = frozenset()
    is_run = False  # it is judged as an agent in place of the agent spans below it
    session_id: str | None = None  # its own, or else the first one among its descendants

    def __init__(self, otel: Span, parent: ActiveSpan | None, runtime: Runtime) -> None:
        ids = otel.context
        trace = parent.trace if parent else ActiveTrace(runtime, ids.trace_id)
        record = ExternalRecord(otel.name, "span", ids.span_id, otel.start_time or time_ns())
        record.secrets = trace.secrets
        record.exported = ids.trace_flags.sampled
        super().__init__(record, trace, parent, otel)
        self.observed_children: list[ActiveSpan] = []
        self.observed_steps: set[SpanRecord] = set()
        if parent:
            record.parent_id = parent.record.span_id
            # An unread stream never ends its span, and must not keep the trace open.
            trace.open_spans -= 1
        elif otel.parent:
            record.parent_id = otel.parent.span_id

    def add_observed_child(self, child: ActiveSpan) -> None:
        if child.trace is not self.trace:
            nested_traces.add(child.trace)
        if len(self.observed_children) < MAX_STEPS and self.step_bytes <= MAX_STEP_BYTES:
            self.observed_children.append(child)
            child.count_step_bytes = self._count_observed_bytes
        else:
            self.record.has_incomplete_steps = True

    def _count_observed_bytes(self, size: int) -> None:
        for span in (self, *self._iter_external_ancestors()):
            span.step_bytes += size
            span.record.has_incomplete_steps |= span.step_bytes > MAX_STEP_BYTES

    def finish(self, attributes: Fields) -> None:
        """Submit the span, with the status `partial` if it has not ended."""
        record, trace = self.record, self.trace
        if trace.runtime.is_inherited or trace.is_suppressed:
            return
        trace.open_spans += self.parent is not None
        try:
            self._fill_record(attributes)
            if self.observed_children or record.kind == "tool":
                self._add_observed_steps()
            if record.kind in ("llm", "embedding"):  # an agent's usage repeats that of its calls
                self._record_model_call(attributes)
            self._join_thread(attributes)
            if trace.is_captured:
                self._select_for_judging(attributes)
            if self.session_id:
                self._start_turn()
            # Before the trace is submitted, because its masker needs the secrets in the content.
            if trace.is_captured or record.is_step or record.turn_fields is not None:
                size = sum([len(value) for value in attributes.values() if type(value) is str])
                trace.size += size
                trace.runtime.worker.submit_command(LoadSpanContent(record), size=size + 1)
        finally:
            self.finish_span()

    def _fill_record(self, attributes: Fields) -> None:
        record, otel = self.record, self.otel
        record.ended = otel.end_time or time_ns()
        record.content = build_content(otel, attributes)
        record.kind = "agent" if self.is_run else record.content.kind
        name = get_first_attribute(attributes, TOOL_NAME_KEYS) if record.kind == "tool" else None
        record.name = normalize_name(name or otel.name)
        if otel.end_time is None:
            record.status, record.error = "partial", "The span never ended."
        elif otel.status.status_code is StatusCode.ERROR:
            cause = otel.status.description or attributes.get("error.type") or "error"
            record.status, record.error = "error", self.trace.capture_value(str(cause))

    def _iter_external_ancestors(self) -> Iterator[ExternalSpan]:
        ancestor = self.parent
        while isinstance(ancestor, ExternalSpan):
            yield ancestor
            ancestor = ancestor.parent

    def _record_model_call(self, attributes: Attributes) -> None:
        """A framework and its model client may both trace one call, which must count once.

        The outer span counts if its kind is set by the time the inner one ends.
        """
        record, parent, inner = self.record, self.parent, self.record.last_model_call
        usage = extract_usage(attributes) if self.trace.is_captured else {}
        if self.nested_usage and "input_tokens" not in usage:
            usage = merge_usage(usage, [*self.nested_usage])
        if isinstance(parent, ExternalSpan) and parent.get_span_info().kind == record.kind:
            record.kind = "span"
            parent.nested_usage += (usage,)
            parent.record.add_model_call(record)
            return
        if inner and inner.kind == "llm" and inner.parent_id == record.span_id:
            record.kind = "span"
            if "input_tokens" in (inner.details or ()):
                return
        if usage:
            record.details = usage
            self.register_usage(usage)
        while parent and record.kind == "llm":
            parent.record.add_model_call(record)
            # A model call inside an observed tool is not the enclosing agent's own.
            parent = None if parent.record.is_step else parent.parent

    def get_span_info(self) -> SpanInfo:
        """This open span as a rule sees it, from the attributes that are set so far."""
        name, attributes = self.otel.name, get_attributes(self.otel)
        kind = classify_span(name, get_scope_name(self.otel), attributes)
        return SpanInfo(name, "agent" if self.is_run else kind, attributes)

    def _add_observed_steps(self) -> None:
        """Observed spans report their steps only to observed ancestors, so copy them here."""
        record = self.record
        descendants = []
        for child in self.observed_children:
            descendants += [child.record, *(child.record.descendant_steps or ())]
            self.trace.secrets.update(child.trace.secrets.copy())
            record.has_incomplete_steps |= child.record.has_incomplete_steps
        spans = [self, *self._iter_external_ancestors()]
        observed = spans[-1].parent.record if spans[-1].parent else None
        if record.kind == "tool" and (
            call := find_observed_tool_call(record, descendants, observed)
        ):
            record.kind = "span"  # the observed span has the real arguments
            descendants += [call, *(call.descendant_steps or ())]
        steps = [step for step in dict.fromkeys(descendants) if step.ended and step.is_step]
        for span in spans if steps or record.has_incomplete_steps else ():
            known_steps = span.record.descendant_steps = span.record.descendant_steps or []
            span.record.has_incomplete_steps |= (
                record.has_incomplete_steps or len(known_steps) + len(steps) > MAX_STEPS
            )
            if not span.record.has_incomplete_steps:
                known_steps += [step for step in steps if step not in span.observed_steps]
                span.observed_steps.update(steps)

    def _join_thread(self, attributes: Attributes) -> None:
        """The outermost session id is the thread id, unless the application set one."""
        trace, parent = self.trace, self.parent
        if (session_id := get_first_attribute(attributes, SESSION_KEYS)) is not None:
            if trace.thread_id in (None, self.session_id):
                trace.thread_id = normalize_label(session_id)
            self.session_id = normalize_label(session_id)
        if isinstance(parent, ExternalSpan):
            parent.session_id = parent.session_id or self.session_id
        if (user_id := get_first_attribute(attributes, USER_KEYS)) is not None:
            trace.user_id = trace.user_id or normalize_label(user_id)

    def _select_for_judging(self, attributes: Attributes) -> None:
        """If a rule matches, give the span an empty case, which the scheduler thread infers."""
        record = self.record
        collections = _match_rules(
            self.trace.runtime, SpanInfo(record.name, record.kind, attributes)
        )
        is_agent = collections and "agent" in (record.kind, get_span_kind(attributes))
        if is_agent and (
            self._is_inside_judged_run(collections) or not self._claim_run(collections)
        ):
            record.kind = "span"  # so that a rule for agents no longer matches
            record.missing_case_error = IncompleteSpanError(_DUPLICATE_RUN)
        elif collections:
            record.case = {}

    def _start_turn(self) -> None:
        """If the span is a turn, give it the fields that the scheduler thread fills in."""
        record, trace = self.record, self.trace
        if isinstance(self.parent, ExternalSpan) or record.kind in _NON_TURN_KINDS:
            return
        if self.parent is None and not record.missing_case_error:
            record.turn_fields = trace.fields = {}
        elif trace.thread_id == self.session_id and trace not in nested_traces:
            record.turn_fields = InferredTurn.get_or_create(trace).fields

    def _is_inside_judged_run(self, collections: set[str]) -> bool:
        """Whether `collections` will judge an enclosing agent. A tool span starts a new run."""
        content = self.record.content
        is_participant = content.kind == "agent" and content.scope in HAND_OFF_SCOPES
        for ancestor in self._iter_external_ancestors():
            span_info = ancestor.get_span_info()
            if span_info.kind == "tool":
                break
            is_run = span_info.kind == "agent" or (
                is_participant
                and ancestor is self.parent
                and (span_info.kind, get_scope_name(ancestor.otel)) == ("chain", content.scope)
            )
            run_info = replace(span_info, kind="agent")
            if is_run and collections <= _match_rules(self.trace.runtime, run_info):
                ancestor.is_run = True
                return True
        return False

    def _claim_run(self, collections: set[str]) -> bool:
        """Return False if a nested agent span was judged for this run before its kind was set."""
        last_call = self.record.last_model_call
        if last_call and last_call is self.judged_call and collections <= self.judged_collections:
            return False
        for ancestor in self._iter_external_ancestors():
            ancestor.judged_call, ancestor.judged_collections = last_call, collections
        return True


def is_trace_member(runtime: Runtime, otel: Span) -> bool:
    """Whether an open ancestor of a generative span belongs in the trace."""
    if otel.end_time is not None:
        return False
    attributes = get_attributes(otel)
    return is_generative(attributes, get_scope_name(otel)) or bool(
        _match_rules(runtime, SpanInfo(otel.name, "span", attributes))
    )


def _match_rules(runtime: Runtime, span_info: SpanInfo) -> set[str]:
    """The names of the collections whose `when=` rule matches."""
    names = set()
    for name, rule in runtime.router.rules:
        with suppress(Exception):  # `dispatch` applies the rule again, and records the error
            if rule.matches(span_info):
                names.add(name)
    return names
