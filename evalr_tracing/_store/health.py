"""Operational queries: evaluation failures, queue lengths, live workers and budget usage."""

import time
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from sqlalchemy import Connection, Row, func, literal, select, tuple_

from evalr_tracing._privacy.labels import normalize_label
from evalr_tracing._store.aggregates import select_failure_counts
from evalr_tracing._store.filters import NO_FILTER, Filter, get_time_range
from evalr_tracing._store.schema import ledger, limits, tallies, work, workers
from evalr_tracing._store.totals import HOUR
from evalr_tracing._store.workers import LEASE_SECONDS


def count_failure_reasons(db: Connection, score_filter: Filter, limit: int) -> list[Any]:
    """Return the most frequent rows of collection, metric, status, reason, count and last hour."""
    failures = select_failure_counts(db, score_filter)
    keys = failures.c["collection", "name", "status", "reason"]
    count = func.sum(failures.c["count"]).label("number")
    query = select(*keys, count, func.max(failures.c.time - failures.c.time % HOUR))
    rows = list(db.execute(query.group_by(*keys).order_by(count.desc()).limit(limit)))
    # Hourly counters record only the hour and the collection, so no other filter matches them.
    if replace(score_filter, collection=None, since=None, until=None) == NO_FILTER:
        start, end = get_time_range(score_filter)
        c = tallies.c
        total = func.sum(c["count"]).label("number")
        counters = (
            select(c.collection, literal(""), c.status, c.reason, total, func.max(c.hour))
            .where(c.hour > start - HOUR, c.hour < end)
            .group_by(c.collection, c.status, c.reason)
        )
        if score_filter.collection is not None:
            counters = counters.where(c.collection == normalize_label(score_filter.collection))
        rows += db.execute(counters.order_by(total.desc()).limit(limit))
    return sorted(rows, key=lambda row: -row.number)[:limit]


def count_queued_work(db: Connection) -> Sequence[Any]:
    """Return rows of queue name, item count, running item count and oldest item id."""
    sizes = (func.count(), func.count().filter(work.c.running), func.min(work.c.id))
    return db.execute(select(work.c.queue, *sizes).group_by(work.c.queue).order_by("queue")).all()


def list_live_workers(db: Connection) -> Sequence[Row[Any]]:
    alive = workers.c.beat > time.time_ns() - LEASE_SECONDS * 10**9
    return db.execute(workers.select().where(alive).order_by(workers.c.id)).all()


def load_max_store_size(db: Connection) -> int | None:
    """Return the limit of the application that last started to record traces."""
    limit: int | None = db.scalar(select(limits.c.value).where(limits.c.name == "max_store_size"))
    return limit


def load_budget_limits(db: Connection) -> list[Row[Any]]:
    """Return the most recently written ledger row of each budget."""
    last = select(ledger.c.budget, func.max(ledger.c.written)).group_by(ledger.c.budget)
    newest = ledger.select().where(tuple_(ledger.c.budget, ledger.c.written).in_(last))
    return list({row.budget: row for row in db.execute(newest.order_by("budget"))}.values())


def sum_budget_usage(db: Connection, budget: str, start: int) -> tuple[int, float, int]:
    """Return the evaluation count, cost and unpriced call count of all workers in one period."""
    columns = ledger.c["evaluations", "spent", "unpriced"]
    query = select(*(func.coalesce(func.sum(column), 0) for column in columns))
    is_current_period = (ledger.c.budget == budget) & (ledger.c.period_start == start)
    evaluations, spent, unpriced = db.execute(query.where(is_current_period)).one()
    return int(evaluations), float(spent), int(unpriced)
