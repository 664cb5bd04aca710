"""Paginated selection of stored cases and conversations by a filter."""

from dataclasses import replace
from typing import Any, cast

from sqlalchemy import ColumnElement, Connection, Select, Table, func, literal, select, union_all

from evalr_tracing._model.scores import Subject
from evalr_tracing._store.filters import NO_FILTER, Filter, build_conditions
from evalr_tracing._store.rows import build_case_id, load_case_rows
from evalr_tracing._store.schema import cases, misses, scores, traces, turns
from evalr_tracing._store.subjects import find_thread_subject

# Turns with the column names of `scores`, so that filters also match threads without scores.
_turns = (
    select(
        literal("thread").label("level"),
        turns.c.thread_id.label("id"),
        turns.c.thread_id.label("subject_key"),
        turns.c.ended.label("time"),
        turns.c.thread_id,
        turns.c.user_id,
        traces.c.environment,
        traces.c.release,
        traces.c.tags,
    )
    .outerjoin(traces, traces.c.root == turns.c.root)
    .subquery()
)


class Selection:
    """The cases that match a filter. A conversation matches if any of its turns does."""

    def __init__(self, db: Connection, score_filter: Filter, *, multi_turn: bool) -> None:
        self.multi_turn = multi_turn
        table = cast(Table, _turns) if multi_turn else cases
        # These three fields select subjects by their existing scores and failures.
        fields = {name: getattr(score_filter, name) for name in ("collection", "metric", "search")}
        conditions = build_conditions(db, table, replace(score_filter, **dict.fromkeys(fields)))
        if not multi_turn:
            conditions.append(cases.c.level != "thread")
        if (result_filter := Filter(**fields)) != NO_FILTER:
            queries = (
                select(_build_case_id_column(t)).where(*build_conditions(db, t, result_filter))
                for t in (scores, misses)
            )
            case_ids = select(union_all(*queries).subquery())
            conditions.append(_build_case_id_column(table).in_(case_ids))
        self._id = table.c.id
        self._ids = select(self._id).where(*conditions).distinct()

    def count_cases(self, db: Connection) -> int:
        return db.scalar(select(func.count()).select_from(self._ids.subquery())) or 0

    def load_page(
        self, db: Connection, size: int, after: str = ""
    ) -> dict[str, tuple[Subject, str]]:
        """Return (subject, case JSON) by sort key. Pass the last key as `after` to continue."""
        ids = self._ids.where(self._id > after).order_by(self._id)
        return self._load_cases(db, ids.limit(size))

    def load_sample(self, db: Connection, size: int) -> list[tuple[Subject, str]]:
        random_ids = select(self._ids.subquery()).order_by(func.random()).limit(size)
        return list(self._load_cases(db, random_ids).values())

    def _load_cases(self, db: Connection, query: Select[Any]) -> dict[str, tuple[Subject, str]]:
        ids = db.scalars(query).all()
        case_ids = [build_case_id("thread", id) for id in ids] if self.multi_turn else ids
        rows = load_case_rows(db, cases.select().where(cases.c.id.in_(case_ids)))
        if not self.multi_turn:
            return {id: rows[id] for id in ids if id in rows}
        return {
            id: (subject, rows[key].content if key in rows else "{}")
            for id, key in zip(ids, case_ids, strict=True)
            if (subject := find_thread_subject(db, id))
        }


def _build_case_id_column(table: Table) -> ColumnElement[str]:
    return table.c.subject_key + ":" + table.c.level
