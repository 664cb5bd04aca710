"""Aggregate queries over scores, served from the hourly totals where the filter allows."""

from collections.abc import Mapping, Sequence
from typing import Any

from pydantic_core import from_json
from sqlalchemy import (
    BigInteger,
    ColumnElement,
    Connection,
    Subquery,
    Table,
    and_,
    case,
    func,
    literal,
    literal_column,
    select,
    union_all,
)

from evalr_tracing._store.filters import (
    COLUMN_BY_FIELD,
    MAX_TIME,
    NO_FILTER,
    Filter,
    build_conditions,
    can_use_totals,
    get_time_range,
)
from evalr_tracing._store.schema import FAILED, miss_totals, misses, reviews, score_totals, scores
from evalr_tracing._store.totals import HOUR

_EXACTLY_ORDERED_RELEASES = 20
# The increment of each totals column for one score.
_INCREMENTS: dict[str, ColumnElement[Any]] = {
    "count": literal(1),
    "passed": case((scores.c.passed, 1), else_=0),
    "failed": case((FAILED, 1), else_=0),
    "numbers": case((scores.c.number.is_not(None), 1), else_=0),
    "total": func.coalesce(scores.c.number, 0),
}


def sum_scores(db: Connection, score_filter: Filter, bucket: int | None = None) -> Sequence[Any]:
    """Return rows of collection, metric, bucket start (if `bucket` is set) and `_INCREMENTS`."""
    columns = {
        "time": scores.c.time,
        "collection": func.coalesce(scores.c.collection, ""),
        "name": scores.c.name,
        **_INCREMENTS,
    }
    totals = None if bucket and bucket % HOUR else score_totals
    rows = _select_totals_and_edges(db, score_filter, scores, totals, columns)
    keys: list[ColumnElement[Any]] = [rows.c.collection, rows.c.name]
    if bucket:
        # A literal: PostgreSQL cannot match two bound parameters between SELECT and GROUP BY.
        bucket_length = literal_column(f"{bucket:d}", BigInteger)
        keys.append((rows.c.time - rows.c.time % bucket_length).label("start"))
    sums = (func.sum(rows.c[name]) for name in _INCREMENTS)
    return db.execute(select(*keys, *sums).group_by(*keys)).all()


def select_failure_counts(db: Connection, score_filter: Filter) -> Subquery:
    columns = {name: misses.c[name] for name in ("time", "collection", "name", "status", "reason")}
    increments = {**columns, "count": literal(1)}
    return _select_totals_and_edges(db, score_filter, misses, miss_totals, increments)


def get_time_extent(db: Connection) -> tuple[int | None, int | None]:
    """Return the timestamps of the oldest and the newest score."""
    return db.scalar(select(func.min(scores.c.time))), db.scalar(select(func.max(scores.c.time)))


def list_field_values(db: Connection, field: str) -> list[str]:
    """Return the stored values of a `Filter` field, ordered by first occurrence, newest first."""
    first_seen: dict[str, int] = {}
    for table in _get_label_tables(db):
        column = table.c[COLUMN_BY_FIELD.get(field, "tags")]
        for stored, time in db.execute(select(column, func.min(table.c.time)).group_by(column)):
            for value in from_json(stored) if field == "tag" else [stored]:
                if value:
                    first_seen[value] = min(time, first_seen.get(value, time))

    def sort_newest_first() -> list[str]:
        return sorted(first_seen, key=lambda value: (first_seen[value], value), reverse=True)

    if field == "release":  # the order determines the direction of a release comparison
        for release in sort_newest_first()[:_EXACTLY_ORDERED_RELEASES]:
            first_seen[release] = _get_first_release_time(db, release, first_seen[release])
    return sort_newest_first()


def _get_first_release_time(db: Connection, release: str, hour: int) -> int:
    """Refine `hour`, which is the resolution of the totals, to an exact timestamp."""
    hour_range = (hour, hour + HOUR)
    queries = (
        select(t.c.time).where(*build_conditions(db, t, Filter(release=release), hour_range))
        for t in (scores, misses)
    )
    times = (db.scalar(query.order_by("time").limit(1)) for query in queries)
    return min(filter(None, times), default=hour)


def has_matching_rows(db: Connection, score_filter: Filter) -> bool:
    """Return whether any score or evaluation failure has the filter's labels."""
    tables = _get_label_tables(db)
    queries = (select(t.c.time).where(*build_conditions(db, t, score_filter)) for t in tables)
    return any(db.execute(query.limit(1)).first() for query in queries)


def count_reviews(db: Connection, score_filter: Filter) -> Sequence[Any]:
    """Return rows of evaluator, metric, review count and agreeing review count."""
    keys = (scores.c.evaluator, scores.c.name)
    # An outer join makes SQLite start from the few reviews, not from the many scores.
    is_current = reviews.c.version.is_not_distinct_from(scores.c.version)
    conditions = build_conditions(db, scores, score_filter)
    reviewed = and_(scores.c.id == reviews.c.score_id, is_current, *conditions)
    rows = db.execute(
        select(*keys, func.count(), func.count().filter(reviews.c.agrees))
        .outerjoin_from(reviews, scores, reviewed)
        .group_by(*keys)
    )
    return [row for row in rows if row.name is not None]


def _get_label_tables(db: Connection) -> tuple[Table, Table]:
    return (score_totals, miss_totals) if can_use_totals(db, NO_FILTER) else (scores, misses)


def _select_totals_and_edges(
    db: Connection,
    score_filter: Filter,
    table: Table,
    totals: Table | None,
    columns: Mapping[str, ColumnElement[Any]],
) -> Subquery:
    """Select the totals for whole hours of the time range, and raw rows for its partial hours."""
    raw_rows = select(*(column.label(name) for name, column in columns.items()))
    start, end = get_time_range(score_filter)
    first, last = start + -start % HOUR, end if end == MAX_TIME else end - end % HOUR
    if totals is None or first >= last or not can_use_totals(db, score_filter):
        return raw_rows.where(*build_conditions(db, table, score_filter)).subquery()
    whole_hours = build_conditions(db, totals, score_filter, (first, last))
    edges = [edge for edge in ((start, first), (last, end)) if edge[0] < edge[1]]
    return union_all(
        select(*totals.c[tuple(columns)]).where(*whole_hours),
        *(raw_rows.where(*build_conditions(db, table, score_filter, edge)) for edge in edges),
    ).subquery()
