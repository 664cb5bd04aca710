"""`Filter`, which every query takes, and its translation to SQL conditions."""

from dataclasses import dataclass, replace
from datetime import datetime

from pydantic_core import to_json
from sqlalchemy import Connection, Table, func, or_, select

from evalr_tracing._model.scores import datetime_to_ns
from evalr_tracing._privacy.labels import normalize_label
from evalr_tracing._store.matching import Condition
from evalr_tracing._store.schema import score_totals
from evalr_tracing._store.search import TextSearch, split_search_terms

MAX_TIME = 2**63 - 1
# One scan of all text takes as long as looking up the text of a tenth of the scores.
_PREFETCH_MIN_SHARE = 0.1


@dataclass(frozen=True, slots=True, kw_only=True)
class Filter:
    """Selects the scores of a query. A field that is None matches every score."""

    collection: str | None = None
    metric: str | None = None
    since: datetime | None = None  # inclusive
    until: datetime | None = None  # exclusive
    environment: str | None = None
    release: str | None = None
    tag: str | None = None
    level: str | None = None
    user: str | None = None
    thread: str | None = None
    search: str | None = None  # in the reason or the judged text


NO_FILTER = Filter()
COLUMN_BY_FIELD = {
    "collection": "collection",
    "metric": "name",
    "environment": "environment",
    "release": "release",
    "level": "level",
    "user": "user_id",
    "thread": "thread_id",
}


def get_time_range(score_filter: Filter) -> tuple[int, int]:
    """Return the filter's start and end in nanoseconds, clamped to the range of a column."""
    since, until = score_filter.since, score_filter.until
    start, end = datetime_to_ns(since) if since else 0, datetime_to_ns(until) if until else MAX_TIME
    return min(max(start, 0), MAX_TIME), min(max(end, 0), MAX_TIME)


def build_conditions(
    db: Connection, table: Table, score_filter: Filter, time_range: tuple[int, int] | None = None
) -> list[Condition]:
    """Translate the filter for scores, failures or totals. `time_range` replaces the filter's."""
    conditions = [
        table.c[column] == normalize_label(value)
        for field, column in COLUMN_BY_FIELD.items()
        if (value := getattr(score_filter, field)) is not None
    ]
    if score_filter.tag is not None:
        # Tags are a JSON array. LIKE would be case-insensitive on SQLite.
        tags, tag = table.c.tags, to_json(normalize_label(score_filter.tag)).decode()
        conditions.append(or_(*(func.replace(tags, prefix + tag, "") != tags for prefix in "[,")))
    terms = split_search_terms(score_filter.search)
    conditions += [TextSearch(db, term).build_condition(table) for term in terms]
    return build_time_conditions(table, *(time_range or get_time_range(score_filter))) + conditions


def build_time_conditions(table: Table, start: int, end: int) -> list[Condition]:
    bounds = [table.c.time >= start] if start > 0 else []
    return [*bounds, table.c.time < end] if end < MAX_TIME else bounds


def can_use_totals(db: Connection, score_filter: Filter) -> bool:
    has_ids = score_filter.user is not None or score_filter.thread is not None
    return db.dialect.name == "sqlite" and not (has_ids or score_filter.search)


def prefetch_search_matches(db: Connection, score_filter: Filter) -> None:
    """Speed up later queries on `db` that search many scores. Their results are unchanged."""
    label_filter = replace(score_filter, search=None)
    if (terms := split_search_terms(score_filter.search)) and can_use_totals(db, label_filter):
        conditions = build_conditions(db, score_totals, label_filter)
        count_query = select(func.total(score_totals.c["count"]))
        score_count = db.execute(count_query.where(*conditions)).scalar_one()
        if score_count > _PREFETCH_MIN_SHARE * db.execute(count_query).scalar_one():
            TextSearch(db, terms[0]).prefetch_matches()
