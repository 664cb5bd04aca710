"""Queries for the rows of one trace or one thread."""

from collections.abc import Iterator, Sequence
from typing import Any

from sqlalchemy import Connection, Row, Select, select

from evalr_tracing._store.schema import misses, scores, spans, traces, turns

# With store_traces=False, a trace id occurs only in scores and evaluation failures.
_TRACE_ID_COLUMNS = (traces.c.trace_id, scores.c.trace_id, misses.c.trace_id)


def find_trace_ids(db: Connection, prefix: str, limit: int) -> list[str]:
    """Return trace ids that start with `prefix`, or else those with a span id that does."""
    trace_ids: set[str] = set()
    for column in _TRACE_ID_COLUMNS:
        query = select(column).where(column.between(prefix, prefix.ljust(32, "f")))
        trace_ids.update(db.scalars(query.distinct().order_by(column).limit(limit)))
    for query in _build_span_queries(prefix) if len(prefix) <= 16 else ():
        if not trace_ids:
            trace_ids.update(filter(None, db.scalars(query.distinct().limit(limit))))
    return sorted(trace_ids)[:limit]


def _build_span_queries(prefix: str) -> Iterator[Select[Any]]:
    id_range = (prefix, prefix.ljust(16, "f"))
    stored = select(traces.c.trace_id).join(spans, spans.c.root == traces.c.root)
    yield stored.where(spans.c.span_id.between(*id_range))
    # A subject's key ends in its span id. Scanning that index avoids an index on span ids.
    keys = select(scores.c.subject_key).where(scores.c.subject_key.like(f"{'_' * 16}{prefix}%"))
    yield select(scores.c.trace_id).where(scores.c.subject_key.in_(keys.correlate(None)))
    yield select(misses.c.trace_id).where(misses.c.span_id.between(*id_range))


def load_root_rows(db: Connection, trace_id: str) -> Sequence[Row[Any]]:
    return db.execute(traces.select().where(traces.c.trace_id == trace_id).order_by("root")).all()


def load_span_rows(db: Connection, roots: Sequence[str]) -> Sequence[Row[Any]]:
    return db.execute(spans.select().where(spans.c.root.in_(roots)).order_by(spans.c.key)).all()


def load_turn_rows(db: Connection, thread_id: str) -> Sequence[Row[Any]]:
    query = turns.select().where(turns.c.thread_id == thread_id).order_by(turns.c.root)
    return db.execute(query).all()
