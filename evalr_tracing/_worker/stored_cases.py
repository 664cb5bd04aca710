"""The test case of a stored trace or span: as it was judged, or as it would have been."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from pydantic_core import from_json, to_json
from sqlalchemy import Connection, Row, Select, select, union

from evalr_tracing._ingest.cases import complete_case
from evalr_tracing._ingest.evidence import extract_message_evidence
from evalr_tracing._model.errors import SanitizedError
from evalr_tracing._model.records import Fields, SpanRecord, get_unusable_reason
from evalr_tracing._model.scores import Subject
from evalr_tracing._privacy.masking import Masker
from evalr_tracing._store.rows import build_case_id, load_case_rows
from evalr_tracing._store.schema import cases, misses, scores, spans, traces, work
from evalr_tracing._store.subjects import trace_row_to_subject
from evalr_tracing._store.texts import load_objects

_MISSING_CASE = SanitizedError(
    "No test case was set. Call update_current_trace(test_case=LLMTestCase(input=..., "
    "actual_output=...)) or update_current_span(test_case=...) while the function runs."
)


class StoredCase(NamedTuple):
    subject: Subject
    case: str | SanitizedError  # JSON


def load_trace_cases(db: Connection, trace_id: str) -> list[StoredCase]:
    """One for each root of the trace. A root with only a span's case is judged by that."""
    root_queries = (
        select(t.c.root).where(t.c.trace_id == trace_id) for t in (traces, scores, misses)
    )
    roots = filter(None, db.scalars(union(*root_queries)))
    ids = [build_case_id(level, root) for root in roots for level in ("span", "trace")]
    # Cases have no index by trace. If no row names a root, its case can only be in the queue.
    candidates = cases.c.id.in_(ids or select(work.c.case_id))
    is_root_case = (cases.c.trace_id == trace_id) & (cases.c.subject_key == cases.c.root)
    # The level "trace" sorts last, and so replaces "span".
    judged = cases.select().where(candidates, is_root_case).order_by(cases.c.level)
    cases_by_root = {case.subject.root: case for case in _load_cases(db, judged)}
    for trace in db.execute(traces.select().where(traces.c.trace_id == trace_id)).all():
        judged_case = cases_by_root.get(trace.root)
        if not judged_case or (
            judged_case.subject.level == "span" and "case" in from_json(trace.content)
        ):
            cases_by_root[trace.root] = _rebuild_case(db, trace, trace.root, prefer_trace=True)
    return list(cases_by_root.values())


def load_span_cases(db: Connection, span_id: str) -> list[StoredCase]:
    """The newest span with this id. A root with only its trace's case is judged by that."""
    span = db.execute(
        select(spans.c.key, traces)
        .join(traces, traces.c.root == spans.c.root)
        .where(spans.c.span_id == span_id)
        .order_by(spans.c.key.desc())
    ).first()
    # A key is a time and then the span's id. Searching the keys alone reads only their index.
    by_id = select(cases.c.id).where(cases.c.id.like(f"{'_' * 16}{span_id}:%"))
    ids = [build_case_id("span", span.key)] if span else db.scalars(by_id).all()
    candidates = cases.select().where(cases.c.id.in_(ids), cases.c.span_id == span_id)
    newest = candidates.order_by(cases.c.subject_key.desc(), cases.c.level)
    if judged := _load_cases(db, newest.limit(1)):
        return judged
    return [_rebuild_case(db, span, span.key, prefer_trace=False)] if span else []


def _load_cases(db: Connection, query: Select[Any]) -> list[StoredCase]:
    return [StoredCase(*case) for case in load_case_rows(db, query).values()]


def _rebuild_case(db: Connection, trace: Row[Any], key: str, *, prefer_trace: bool) -> StoredCase:
    rows = db.execute(spans.select().where(spans.c.root == trace.root).order_by(spans.c.key)).all()
    records = list(map(_row_to_record, rows, load_objects(db, rows), strict=True))
    subject = trace_row_to_subject(trace)
    span = next((record for record in records if record.key == key), None)
    if span is None:
        return StoredCase(
            subject,
            SanitizedError("The spans of this trace were discarded, so its case is unknown."),
        )
    is_root = key == trace.root
    trace_content = load_objects(db, [trace])[0] if is_root else {}
    fields: Fields | None = trace_content.get("fields")
    case = (fields or {}) | trace_content["case"] if "case" in trace_content else fields
    # As in live judging, beside a span's case a trace's input and output are only a turn.
    if case is None or (span.case and not (prefer_trace and "case" in trace_content)):
        span_id = f"{span.span_id:016x}"
        subject = replace(
            subject, level="span", id=span_id, span_id=span_id, key=key, time=span.ended
        )
        case = span.case or None
    if case is None:
        return StoredCase(subject, _MISSING_CASE)
    if reason := get_unusable_reason(case):
        return StoredCase(subject, SanitizedError(reason))
    _link_descendants(span, records if is_root else _find_descendants(span, records))
    try:  # the application's mask has been applied once already
        return StoredCase(subject, to_json(complete_case(case, span, Masker())).decode())
    except SanitizedError as error:
        return StoredCase(subject, error)


def _row_to_record(row: Row[Any], content: Fields) -> SpanRecord:
    record = SpanRecord(row.name, row.kind, int(row.span_id, 16), row.started)
    record.parent_id = row.parent_id and int(row.parent_id, 16)
    record.ended = row.ended
    for part in ("input", "output", "error", "case"):
        setattr(record, part, content.get(part))
    return record


def _link_descendants(span: SpanRecord, records: Sequence[SpanRecord]) -> None:
    """Restore the links that live records have. `records` are in order of their start."""
    descendants = span.descendant_steps = [record for record in records if record is not span]
    enclosing_steps: dict[int | None, tuple[SpanRecord, ...]] = {}
    for record in descendants:
        steps = enclosing_steps.get(record.parent_id, ())
        enclosing_steps[record.span_id] = (*steps, record) if record.is_step else steps
        if record.is_step:
            for step in steps:
                step.descendant_steps = step.descendant_steps or []
                step.descendant_steps.append(record)
    if call := next((r for r in (span, *reversed(descendants)) if r.kind == "llm"), None):
        span.message_evidence = extract_message_evidence(call.input, call.output)


def _find_descendants(span: SpanRecord, records: Sequence[SpanRecord]) -> list[SpanRecord]:
    """Where a parent is another library's span that is not stored, the timestamps decide."""
    stored_ids = {record.span_id for record in records}
    ancestor_ids, descendants = {span.span_id}, []
    for record in records:
        is_during = span.started < record.started and record.ended <= span.ended
        if record.parent_id in ancestor_ids or (record.parent_id not in stored_ids and is_during):
            ancestor_ids.add(record.span_id)
            descendants.append(record)
    return descendants
