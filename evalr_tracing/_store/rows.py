"""Conversions between model objects and table rows."""

from typing import Any, NamedTuple

from pydantic_core import from_json, to_json
from sqlalchemy import Connection, Row, Select

from evalr_tracing._model.scores import Score, Subject, ns_to_datetime
from evalr_tracing._store.batch import ScoreRow
from evalr_tracing._store.texts import load_contents


class CaseRow(NamedTuple):
    subject: Subject
    content: str  # JSON


def build_case_id(level: str, subject_key: str) -> str:
    return f"{subject_key}:{level}"


def subject_to_values(subject: Subject) -> tuple[Any, ...]:
    ids = (subject.trace_id, subject.span_id, subject.root, subject.thread_id, subject.user_id)
    labels = (subject.environment, subject.release, to_json(subject.tags).decode())
    return (subject.level, subject.id, subject.key, subject.time, *ids, *labels)


def case_to_values(
    subject: Subject, content: str, size: int, *, is_temporary: bool = False
) -> tuple[Any, ...]:
    case_id = build_case_id(subject.level, subject.key)
    return (case_id, *subject_to_values(subject), subject.exported, content, size, is_temporary)


def load_case_rows(db: Connection, query: Select[Any]) -> dict[str, CaseRow]:
    """Run a query of `cases`, and return the cases by id, in its order."""
    rows = db.execute(query).all()
    return {
        row.id: CaseRow(row_to_subject(row), content)
        for row, content in zip(rows, load_contents(db, rows), strict=True)
        if content
    }


def row_to_subject(row: Row[Any]) -> Subject:
    return Subject(
        level=row.level,
        id=row.subject,
        key=row.subject_key,
        time=row.time,
        trace_id=row.trace_id,
        span_id=row.span_id,
        exported=getattr(row, "exported", True),
        root=row.root,
        thread_id=row.thread_id,
        user_id=row.user_id,
        environment=row.environment,
        release=row.release,
        tags=tuple(from_json(row.tags)),
    )


def score_to_values(entry: ScoreRow) -> tuple[Any, ...]:
    score = entry.score
    value = (None, score.value) if isinstance(score.value, str) else (float(score.value), None)
    details = {"faults": score.faults, "source": score.source}
    return (
        score.id,
        *subject_to_values(entry.subject),
        score.collection,
        score.name,
        score.data_type,
        *value,  # the columns `number` and `text`
        score.passed,
        score.reason,
        score.confidence,
        score.evaluator,
        score.version,
        to_json(details).decode() if score.faults or score.source else None,
        entry.read_at,
    )


def row_to_score(row: Row[Any]) -> Score:
    number = bool(row.number) if row.data_type == "BOOLEAN" else row.number
    return Score(
        id=row.id,
        name=row.name,
        value=number if row.text is None else row.text,
        data_type=row.data_type,
        passed=row.passed,
        reason=row.reason,
        confidence=row.confidence,
        level=row.level,
        subject=row.subject,
        collection=row.collection,
        trace_id=row.trace_id,
        span_id=row.span_id,
        session_id=row.thread_id,
        evaluator=row.evaluator,
        version=row.version,
        timestamp=ns_to_datetime(row.time),
        environment=row.environment,
        release=row.release,
        **from_json(row.details or "{}"),
    )
