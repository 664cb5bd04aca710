"""Delete expired rows, or the rows of one user or thread, in short transactions.

A deletion is an iterator. Each step is one transaction and yields its table and deleted row count.
Rows that reference other rows are deleted last, so rerunning an interrupted deletion completes it.
"""

import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import batched
from typing import Any

from sqlalchemy import (
    Column,
    ColumnElement,
    Connection,
    Select,
    Table,
    exists,
    false,
    or_,
    select,
    true,
    tuple_,
)

from evalr_tracing._model.scores import FEEDBACK_EVALUATOR
from evalr_tracing._store.bulk import build_in_clause
from evalr_tracing._store.database import Store, acquire_lock
from evalr_tracing._store.schema import (
    cases,
    misses,
    owners,
    reviews,
    scores,
    spans,
    tallies,
    texts,
    threads,
    traces,
    turns,
    work,
    workers,
)
from evalr_tracing._store.totals import HOUR

type DeletionSteps = Iterator[tuple[Table, int]]

_ROWS_PER_TRANSACTION = 500
_ROWS_PER_WINDOW = 5000
_HEARTBEAT_TIMEOUT_NS = 5 * 10**9  # workers record a heartbeat every second
_HAS_NO_CASE = work.c.case_id.is_not(None) & ~exists().where(cases.c.id == work.c.case_id)


def delete_expired_rows(store: Store, before: int) -> DeletionSteps:
    """Delete rows older than `before`. The ledger is kept, or budgets could be spent twice."""
    min_root_key = f"{max(before, 0):016x}"  # a root's key starts with its time
    for table in (scores, misses):
        yield from _delete_matching(store, table, table.c.time < before)
    for table in (spans, traces):
        yield from _delete_matching(store, table, table.c.root < min_root_key)
    yield from _scan_and_delete(store, turns.c.thread_id, turns.c.ended < before)
    yield from _scan_and_delete(store, owners.c.trace_id, owners.c.ended < before)
    has_turns = (cases.c.level == "thread") & exists().where(turns.c.thread_id == cases.c.subject)
    yield from _scan_and_delete(store, cases.c.id, (cases.c.time < before) & ~has_turns)
    is_unused = (texts.c.root < min_root_key) & (texts.c.time < before)
    yield from _delete_matching(store, texts, is_unused)
    is_orphaned = ~exists().where(cases.c.id == threads.c.thread_id + ":thread")
    yield from _scan_and_delete(store, threads.c.thread_id, is_orphaned)
    yield from _delete_matching(store, tallies, tallies.c.hour <= before - HOUR)
    yield from _scan_and_delete(store, work.c.id, _HAS_NO_CASE & ~work.c.running)


@dataclass
class DataDeletion:
    """Deletes the data of `user` or of `threads`, and of the traces that belong to them."""

    user: str | None = None
    threads: set[str] = field(default_factory=set)
    _roots: set[str] = field(default_factory=set)
    _traces: set[str] = field(default_factory=set)

    def delete_rows(self, store: Store) -> DeletionSteps:
        self._find_related_ids(store)
        for table in (scores, misses):
            yield from self._delete_related_rows(store, table)
        yield from _delete_by_ids(store, (spans.c.root, texts.c.root), self._roots)
        yield from _delete_by_ids(store, (threads.c.thread_id,), self.threads)
        for table in (cases, turns, traces, owners):
            yield from self._delete_related_rows(store, table)
        yield from _scan_and_delete(store, work.c.id, _HAS_NO_CASE & ~work.c.running)

    def _find_related_ids(self, store: Store) -> None:
        # Feedback on a trace does not make its author the owner of that trace.
        sources = dict.fromkeys((turns, traces, owners, cases, misses), true())
        tables = {**sources, scores: scores.c.evaluator.is_distinct_from(FEEDBACK_EVALUATOR)}
        with store.begin_read() as db:
            for table, is_owner in tables.items() if self.user is not None else ():
                query = select(table.c.thread_id).where(table.c.user_id == self.user, is_owner)
                self.threads.update(filter(None, db.scalars(query)))
            for table, is_owner in tables.items():
                ids = select(table.c.root, table.c.trace_id)
                rows = db.execute(ids.where(self._build_condition(db, table), is_owner)).all()
                self._roots.update(row.root for row in rows if row.root)
                self._traces.update(row.trace_id for row in rows if row.trace_id)

    def _delete_related_rows(self, store: Store, table: Table) -> DeletionSteps:
        with store.begin_read() as db:  # a single scan, which blocks no writer
            query = select(*table.primary_key, table.c.root.label("owner_root"))
            rows = db.execute(query.where(self._build_condition(db, table))).all()
        if table in (cases, turns, traces):  # a root may have been stored since the ids were read
            new_roots = {row.owner_root for row in rows if row.owner_root} - self._roots
            self._roots |= new_roots
            yield from _delete_by_ids(store, (spans.c.root, texts.c.root), new_roots)
        for chunk in batched((row[:-1] for row in rows), _ROWS_PER_TRANSACTION, strict=False):
            yield _delete_keys(store, table, chunk)

    def _build_condition(self, db: Connection, table: Table) -> ColumnElement[bool]:
        """Match rows with the user's id, and rows with no user id in their threads or traces.

        Thread-level rows always match, because they may quote any participant.
        """
        c = table.c
        in_thread: ColumnElement[bool] = true() if self.user is None else c.user_id.is_(None)
        if "level" in c:
            in_thread |= c.level == "thread"
        in_trace = c.user_id.is_(None) & c.thread_id.is_(None)
        return or_(
            false() if self.user is None else c.user_id == self.user,
            build_in_clause(db, c.thread_id, sorted(self.threads)) & in_thread,
            build_in_clause(db, c.trace_id, sorted(self._traces)) & in_trace,
            build_in_clause(db, c.root, sorted(self._roots)),
        )


def count_live_workers(store: Store) -> int:
    with store.begin_read() as db:
        return len(db.execute(_select_live_workers()).all())


def are_workers_caught_up(store: Store, since: int) -> bool:
    """Return whether each live worker has a heartbeat after `since` and runs no deleted case."""
    is_judging = exists().where(work.c.holder == workers.c.id, work.c.running, _HAS_NO_CASE)
    lagging = _select_live_workers().where((workers.c.beat < since) | is_judging)
    with store.begin_read() as db:
        return db.scalar(lagging.limit(1)) is None


def truncate_wal(store: Store) -> bool:
    """Remove old pages from SQLite's write-ahead log. Return False if a reader blocked that."""
    if not store.location.path:
        return True
    with store.begin_read() as db:
        return not db.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)").scalar()


def compact_database(store: Store) -> None:
    """Rewrite a SQLite file, whose rebalanced pages may contain stale copies of deleted rows."""
    with store.begin_read() as db:
        db.exec_driver_sql("VACUUM")


def _select_live_workers() -> Select[Any]:
    return select(workers.c.id).where(workers.c.beat > time.time_ns() - _HEARTBEAT_TIMEOUT_NS)


def _delete_matching(store: Store, table: Table, condition: ColumnElement[bool]) -> DeletionSteps:
    query = select(*table.primary_key).where(condition).limit(_ROWS_PER_TRANSACTION)
    while True:
        with store.begin_read() as db:
            keys = db.execute(query).all()
        yield _delete_keys(store, table, keys, condition) if keys else (table, 0)
        if len(keys) < _ROWS_PER_TRANSACTION:
            return


def _delete_by_ids(store: Store, columns: Sequence[Column[str]], ids: set[str]) -> DeletionSteps:
    for chunk in batched(sorted(ids), _ROWS_PER_TRANSACTION, strict=False):
        for column in columns:
            yield from _delete_matching(store, column.table, column.in_(chunk))


def _scan_and_delete(
    store: Store, key: Column[Any], condition: ColumnElement[bool]
) -> DeletionSteps:
    """Delete by an unindexed `condition`, scanning one window of `key` values at a time."""
    start: str | None = ""
    while start is not None:
        remaining = select(key).where(key > start).order_by(key)
        with store.begin_read() as db:
            end = db.scalar(remaining.offset(_ROWS_PER_WINDOW).limit(1))
        window = key >= start if end is None else (key >= start) & (key < end)
        yield from _delete_matching(store, key.table, window & condition)
        start = end


def _delete_keys(
    store: Store, table: Table, keys: Sequence[Any], *conditions: ColumnElement[bool]
) -> tuple[Table, int]:
    # SQLite only uses the index of a composite key if the first column has its own condition.
    columns = list(table.primary_key)
    key_conditions = [columns[0].in_({key[0] for key in keys})]
    if len(columns) > 1:
        key_conditions.append(tuple_(*columns).in_(keys))
    with store.begin_write() as db:
        acquire_lock(db, "erasing")
        if table is scores:
            db.execute(reviews.delete().where(reviews.c.score_id.in_([key[0] for key in keys])))
        return table, db.execute(table.delete().where(*key_conditions, *conditions)).rowcount
