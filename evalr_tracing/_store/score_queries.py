"""Queries that list scores, load their cases, and load and save their human reviews."""

import time
from collections.abc import Sequence
from typing import Any

from pydantic_core import from_json
from sqlalchemy import Column, Connection, Row, select

from evalr_tracing._model.scores import FEEDBACK_EVALUATOR, Score
from evalr_tracing._store import threads
from evalr_tracing._store.bulk import build_in_clause, insert_rows
from evalr_tracing._store.filters import (
    MAX_TIME,
    Filter,
    build_conditions,
    build_time_conditions,
    can_use_totals,
    get_time_range,
    prefetch_search_matches,
)
from evalr_tracing._store.rows import build_case_id, load_case_rows, row_to_subject
from evalr_tracing._store.schema import FAILED, cases, reviews, score_totals, scores
from evalr_tracing._store.totals import HOUR

type PageCursor = tuple[int, str]  # a score's timestamp and id, which are the sort key

_RECENT_SCORE_COUNT = 2000
_NEWEST_FIRST = (scores.c.time.desc(), scores.c.id.desc())


def list_newest_scores(
    db: Connection, score_filter: Filter, *, failed: bool, limit: int, after: PageCursor | None
) -> Sequence[Row[Any]]:
    start, end = get_time_range(score_filter)
    query = scores.select().where(*[FAILED] * failed).order_by(*_NEWEST_FIRST)
    if after:
        last_time, last_id = after
        end = min(end, last_time + 1)
        query = query.where((scores.c.time != last_time) | (scores.c.id < last_id))
    elif score_filter.search and not failed:
        # A frequent search term fills the page from recent scores, without a full text scan.
        times = select(scores.c.time).where(*build_time_conditions(scores, start, end))
        times = times.order_by(scores.c.time.desc())
        cutoff = db.scalar(times.offset(_RECENT_SCORE_COUNT).limit(1))
        is_recent = build_conditions(db, scores, score_filter, (cutoff or start, end))
        recent_rows = db.execute(query.where(*is_recent).limit(limit)).all()
        if cutoff is None or len(recent_rows) == limit:
            return recent_rows
        prefetch_search_matches(db, score_filter)
    label_conditions = build_conditions(db, scores, score_filter, (0, MAX_TIME))
    query = query.where(*label_conditions)
    if failed or not label_conditions or not can_use_totals(db, score_filter):
        query = query.where(*build_time_conditions(scores, start, end))
        return db.execute(query.limit(limit)).all()
    # Query only hours that have a match, or a rare label would require a full table scan.
    hours = select(score_totals.c.time).distinct().order_by(score_totals.c.time.desc())
    hours = hours.where(*build_conditions(db, score_totals, score_filter, (start - HOUR, end)))
    rows: list[Row[Any]] = []
    with db.scalars(hours) as matching_hours:
        for hour in matching_hours:
            this_hour = build_time_conditions(scores, max(start, hour), min(end, hour + HOUR))
            rows += db.execute(query.where(*this_hour).limit(limit - len(rows)))
            if len(rows) == limit:
                break
    return rows


def list_lowest_failures(db: Connection, score_filter: Filter, limit: int) -> Sequence[Row[Any]]:
    query = scores.select().where(FAILED, *build_conditions(db, scores, score_filter))
    order = (scores.c.number.nulls_last(), scores.c.time.desc())  # both are in the index
    return db.execute(query.order_by(*order).limit(limit)).all()


def list_subject_scores(
    db: Connection, score_filter: Filter, rows: Sequence[Row[Any]], *, failed: bool
) -> Sequence[Row[Any]]:
    """Return all matching scores that share a subject with `rows`, newest first."""
    query = scores.select().where(scores.c.subject_key.in_({row.subject_key for row in rows}))
    query = query.where(*build_conditions(db, scores, score_filter), *[FAILED] * failed)
    return db.execute(query.order_by(*_NEWEST_FIRST)).all()


def find_rows(db: Connection, column: Column[str], value: str) -> Sequence[Row[Any]]:
    """Return the scores or evaluation failures whose `column` equals `value`, oldest first."""
    query = column.table.select().where(column == value)
    return db.execute(query.order_by("time", "name", "id")).all()


def load_cases(db: Connection, rows: Sequence[Row[Any]]) -> list[tuple[str, str | None]]:
    """Return each score's case id, and the case's JSON if it is stored."""
    candidate_ids = [_list_case_ids(row) for row in rows]
    is_candidate = build_in_clause(db, cases.c.id, sorted({*ids for ids in candidate_ids}))
    case_rows = load_case_rows(db, cases.select().where(is_candidate))
    stored = {id: case.content for id, case in case_rows.items()}
    # A thread that has only feedback has turns, but no row in `cases`.
    for id, row in {ids[0]: row for ids, row in zip(candidate_ids, rows, strict=True)}.items():
        if row.level == "thread":
            conversation = threads.load_conversation(db, row_to_subject(row), stored.get(id, "{}"))
            if id in stored or from_json(conversation)["turns"]:
                stored[id] = conversation
    case_ids = (next((id for id in ids if id in stored), ids[0]) for ids in candidate_ids)
    return [(id, stored.get(id)) for id in case_ids]


def _list_case_ids(row: Row[Any]) -> list[str]:
    """Feedback on a trace falls back to the case of the trace's root span."""
    is_feedback = row.evaluator == FEEDBACK_EVALUATOR and row.level == "trace"
    return [build_case_id(level, row.subject_key) for level in (row.level, *["span"] * is_feedback)]


def load_reviews(db: Connection, rows: Sequence[Row[Any]]) -> dict[str, bool]:
    """Return `agrees` by score id, ignoring reviews of other score versions."""
    versions = {row.id: row.version for row in rows}
    query = reviews.select().where(build_in_clause(db, reviews.c.score_id, list(versions)))
    return {
        review.score_id: review.agrees
        for review in db.execute(query)
        if review.version == versions[review.score_id]
    }


def save_review(db: Connection, score: Score, agrees: bool | None) -> None:
    """Store a review of this version of `score`, or delete the review if `agrees` is None."""
    if agrees is None:
        db.execute(reviews.delete().where(reviews.c.score_id == score.id))
    else:
        insert_rows(db, reviews, [(score.id, agrees, time.time_ns(), score.version)], "replace")
