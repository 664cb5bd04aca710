"""Find stored subjects by trace id or thread id."""

from typing import Any

from pydantic_core import from_json
from sqlalchemy import Connection, Row

from evalr_tracing._model.scores import Subject
from evalr_tracing._store.rows import row_to_subject
from evalr_tracing._store.schema import misses, owners, scores, traces, turns


def find_trace_subject(db: Connection, trace_id: str) -> Subject | None:
    """Build the subject from the trace's row, or else from a score, failure, turn or owner."""
    if row := db.execute(traces.select().where(traces.c.trace_id == trace_id).limit(1)).first():
        return trace_row_to_subject(row)
    for table in (scores, misses):
        judged = table.select().where(table.c.trace_id == trace_id, table.c.root.is_not(None))
        if row := db.execute(judged.limit(1)).first():
            return _convert_to_trace_subject(row_to_subject(row), row.root)
    for table in (turns, owners):
        if row := db.execute(table.select().where(table.c.trace_id == trace_id).limit(1)).first():
            return _turn_row_to_subject(row)
    return None


def find_thread_subject(db: Connection, thread_id: str) -> Subject | None:
    """Build the subject from the last turn's time and labels, and the latest non-null user id."""
    newest = turns.select().where(turns.c.thread_id == thread_id).order_by(turns.c.root.desc())
    turn = db.execute(newest.limit(1)).first()
    if turn is None:
        return None
    trace = db.execute(traces.select().where(traces.c.root == turn.root)).first()
    last = trace_row_to_subject(trace) if trace else _turn_row_to_subject(turn)
    users = newest.with_only_columns(turns.c.user_id).where(turns.c.user_id.is_not(None))
    return Subject(
        level="thread",
        id=thread_id,
        key=thread_id,
        time=last.time,
        thread_id=thread_id,
        user_id=last.user_id or db.scalar(users.limit(1)),
        environment=last.environment,
        release=last.release,
        tags=last.tags,
    )


def trace_row_to_subject(row: Row[Any]) -> Subject:
    subject = _turn_row_to_subject(row)
    subject.environment, subject.release = row.environment, row.release
    subject.tags = tuple(from_json(row.tags))
    return subject


def _turn_row_to_subject(row: Row[Any]) -> Subject:
    subject = Subject("trace", "", "", row.ended, row.trace_id)
    subject.thread_id, subject.user_id = row.thread_id, row.user_id
    return _convert_to_trace_subject(subject, row.root)


def _convert_to_trace_subject(subject: Subject, root: str) -> Subject:
    subject.level = "trace"
    subject.key = subject.root = root
    subject.id = subject.span_id = root[-16:]  # a span's key ends in its id
    return subject
