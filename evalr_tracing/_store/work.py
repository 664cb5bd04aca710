"""The durable work queue."""

from collections import Counter
from collections.abc import Collection, Sequence
from typing import Any

from pydantic_core import to_json
from sqlalchemy import Connection, Row, bindparam, func, select

from evalr_tracing._store.batch import Job, WorkItem
from evalr_tracing._store.bulk import build_in_clause, insert_rows
from evalr_tracing._store.rows import build_case_id
from evalr_tracing._store.schema import UNASSIGNED, cases, work

# Work that was running in this many crashes runs alone, to identify the case that crashes.
ISOLATION_CRASH_COUNT = 2
# Every flush runs this query, and building it costs more than executing it.
_UNASSIGNED_WORK = (
    select(work.c.id)
    .where(work.c.holder == UNASSIGNED, ~work.c.running, work.c.due <= bindparam("now"))
    .where(work.c.queue.in_(bindparam("queues", expanding=True)))
    .limit(1)
)


def insert_work(db: Connection, items: Sequence[WorkItem]) -> None:
    insert_rows(db, work, map(_item_to_values, items), "ignore")


def reschedule_work(db: Connection, items: Sequence[WorkItem], worker: str) -> None:
    """Store the remaining items of attempted work, unless another worker has claimed it."""
    if items:
        ids = [item.id for item in items]
        owned = select(work.c.id).where(
            build_in_clause(db, work.c.id, ids), work.c.holder == worker
        )
        owned_ids = set(db.scalars(owned.with_for_update()))
        insert_rows(
            db, work, (_item_to_values(item) for item in items if item.id in owned_ids), "replace"
        )


def delete_work(db: Connection, ids: Sequence[str]) -> None:
    """Delete finished work, and the temporary cases that no other work refers to."""
    if not ids:
        return
    finished = work.delete().where(build_in_clause(db, work.c.id, ids)).returning(work.c.case_id)
    case_ids = [id for id in db.scalars(finished).all() if id]
    # The row locks order two workers that finish the same case, so that the second deletes it.
    query = select(cases.c.id).where(
        build_in_clause(db, cases.c.id, case_ids), cases.c.is_temporary
    )
    if temporary_ids := db.scalars(query.order_by(cases.c.id).with_for_update()).all():
        in_use = select(work.c.case_id).where(build_in_clause(db, work.c.case_id, temporary_ids))
        is_temporary = build_in_clause(db, cases.c.id, temporary_ids)
        db.execute(cases.delete().where(is_temporary, cases.c.id.not_in(in_use)))


def claim_work(
    db: Connection,
    queue: str,
    *,
    holder: str,
    worker: str,
    now: int,
    limit: int,
    only: Sequence[str],
    max_bytes: int,
    include_isolated: bool,
) -> list[Row[Any]]:
    """Mark the longest-due work of `holder` as running in `worker`, and return its rows."""
    size = func.coalesce(cases.c.size, func.length(cases.c.content))  # null in format 0001
    length = select(size).where(cases.c.id == work.c.case_id)
    query = (
        select(work, func.coalesce(length.scalar_subquery(), 0).label("bytes"))
        .where(work.c.holder == holder, work.c.queue == queue, ~work.c.running, work.c.due <= now)
        .order_by(work.c.due)
        .limit(limit)
        .with_for_update(skip_locked=True, of=work)
    )
    if only:
        query = query.where(work.c.id.in_(only))
    if not include_isolated:
        query = query.where(work.c.crashes < ISOLATION_CRASH_COUNT)
    claimed = []
    for row in db.execute(query).all():
        if max_bytes > 0 and (row.crashes < ISOLATION_CRASH_COUNT or include_isolated):
            claimed.append(row)
            max_bytes -= row.bytes
            include_isolated &= row.crashes < ISOLATION_CRASH_COUNT
    if claimed:
        ids = [row.id for row in claimed]
        db.execute(work.update().where(work.c.id.in_(ids)).values(holder=worker, running=True))
    return claimed


def count_spilled_items(db: Connection, queue: str, worker: str) -> tuple[Counter[int], int]:
    """Return the count of `worker`'s waiting items by epoch, and the earliest due time."""
    rows = db.execute(
        select(work.c.epoch, func.sum(work.c.size), func.min(work.c.due))
        .where(work.c.holder == worker, work.c.queue == queue, ~work.c.running)
        .group_by(work.c.epoch)
    ).all()
    sizes = Counter({epoch: int(size) for epoch, size, _ in rows})
    return sizes, min((due for *_, due in rows), default=0)


def count_queue_lengths(db: Connection) -> dict[str, int]:
    """Return the row count of each queue, across all workers."""
    query = select(work.c.queue, func.count()).group_by(work.c.queue)
    return {row[0]: row[1] for row in db.execute(query)}


def find_queues_with_unassigned_work(
    db: Connection, queues: Collection[str], now: int
) -> list[str]:
    """Return the `queues` that have due, unassigned work."""

    def has_due_work(*names: str) -> bool:
        return db.scalar(_UNASSIGNED_WORK, {"queues": names, "now": now}) is not None

    return list(filter(has_due_work, queues)) if queues and has_due_work(*queues) else []


def mark_published(
    db: Connection, queues: Collection[str], *, now: int, last_before: int, limit: int
) -> list[tuple[str, str]]:
    """Mark due, unassigned work as published to the broker. Return its queue names and ids."""
    query = (
        select(work.c.queue, work.c.id)
        .where(work.c.holder == UNASSIGNED, work.c.queue.in_(queues), ~work.c.running)
        .where(work.c.due <= now, work.c.announced <= last_before)
        .order_by(work.c.due)
        .limit(limit)
        .with_for_update(skip_locked=True)
    )
    rows = sorted((name, id) for name, id in db.execute(query))
    if rows:
        db.execute(work.update().where(work.c.id.in_([id for _, id in rows])).values(announced=now))
    return rows


def _item_to_values(item: WorkItem) -> tuple[Any, ...]:
    job = item if isinstance(item, Job) else None
    return (
        item.id,
        item.queue,
        item.holder,
        item.running,
        item.due,
        item.epoch,
        len(item.items),
        item.tries,
        item.crashes,
        job is not None and job.admitted,
        build_case_id(job.subject.level, job.subject.key) if job else None,
        to_json(item.items).decode(),
        0,
    )
