"""Load conversations, and requeue them when they become idle or a turn arrives late."""

import time
from collections.abc import Collection, Sequence
from typing import Any

from pydantic_core import from_json, to_json
from sqlalchemy import ColumnElement, Connection, Row

from evalr_tracing._model.records import Fields
from evalr_tracing._model.scores import Subject
from evalr_tracing._store import work
from evalr_tracing._store.batch import Job, TurnRow, WriteBatch, get_collection_queue_name
from evalr_tracing._store.bulk import build_in_clause, insert_rows
from evalr_tracing._store.rows import case_to_values
from evalr_tracing._store.schema import DISCARDED_MESSAGES, cases, threads, turns
from evalr_tracing._store.subjects import find_thread_subject
from evalr_tracing._store.texts import load_contents

# A turn of another process that begins this soon after `evaluate_thread` raced with the call.
_RACE_WINDOW_NS = 5 * 10**9


def load_messages(db: Connection, rows: Sequence[Row[Any]]) -> list[list[Fields]]:
    """Return the messages of each turn. A discarded turn has none."""
    return [from_json(json or DISCARDED_MESSAGES) for json in load_contents(db, rows, "messages")]


def load_conversation(
    db: Connection, subject: Subject, content: str, *, allow_partial: bool = True
) -> str:
    """Return the JSON `content` with the stored turns. Sets `subject.user_id` and `tags`.

    Without `allow_partial`, a thread with discarded turns has their count and no turns.
    """
    query = turns.select().where(turns.c.thread_id == subject.key).order_by(turns.c.root)
    rows = db.execute(query).all()
    for turn in rows:
        subject.user_id = turn.user_id or subject.user_id
    if not subject.tags and (last := find_thread_subject(db, subject.key)):
        subject.tags = last.tags
    messages_by_turn = load_messages(db, rows)
    if not (allow_partial or all(messages_by_turn)):
        return to_json({"turns": [], "discarded_turn_count": messages_by_turn.count([])}).decode()
    messages = [*messages for messages in messages_by_turn]
    return to_json({**from_json(content), "turns": messages}).decode()


def record_thread_activity(db: Connection, batch: WriteBatch, worker: str) -> None:
    """Store the batch's idle deadlines and thread evaluation requests."""
    idle = batch.idle_threads
    insert_rows(db, cases, (case_to_values(subject, "{}", 0) for subject, _, _ in idle), "ignore")
    rows = ((subject.key, name, due, None, None, False) for subject, name, due in idle)
    insert_rows(db, threads, rows, "replace")
    jobs = (item for item in batch.new_work if isinstance(item, Job))
    subjects = ((job.subject.key, job.collection) for job in jobs if job.subject.level == "thread")
    now = time.time_ns()
    insert_rows(db, threads, ((*key, None, now, worker, False) for key in subjects), "replace")


def mark_turns_read(db: Connection, claimed: Sequence[Any]) -> None:
    """Call before loading the turns, so that each turn is either loaded or detected as late."""
    case_ids = (row.case_id or "" for row in claimed)
    if ids := [id.removesuffix(":thread") for id in case_ids if id.endswith(":thread")]:
        collection = claimed[0].queue.partition(":")[2]
        condition = threads.c.thread_id.in_(ids) & (threads.c.collection == collection)
        db.execute(threads.update().where(condition).values(turns_read=True))


def requeue_threads_with_late_turns(db: Connection, stored: Sequence[TurnRow], worker: str) -> bool:
    """Requeue each thread whose evaluation missed one of the `stored` turns."""
    newest_first = sorted(stored, key=lambda turn: -turn.started)
    start_times = {turn.thread_id: turn.started for turn in newest_first}  # each thread's earliest
    requeued = False
    query = threads.select().where(build_in_clause(db, threads.c.thread_id, list(start_times)))
    query = query.where(threads.c.asked_at > 0).order_by(*threads.primary_key)
    # The row lock waits for any process that is loading the turns.
    for row in db.execute(query.with_for_update()).all():
        race_window = 0 if row.asked_by == worker else _RACE_WINDOW_NS
        if start_times[row.thread_id] <= row.asked_at + race_window:
            is_same = (threads.c.thread_id == row.thread_id) & threads.c.turns_read
            is_same &= threads.c.collection == row.collection
            requeued |= _requeue_threads(db, is_same, turns_read=False)
    return requeued


def requeue_idle_threads(db: Connection, collections: Collection[str]) -> bool:
    """Queue a job for each idle thread. Clearing `idle_at` ensures that only one worker does."""
    idle = (threads.c.idle_at <= time.time_ns()) & threads.c.collection.in_(collections)
    return _requeue_threads(db, idle, idle_at=None)


def _requeue_threads(db: Connection, condition: ColumnElement[bool], **change: object) -> bool:
    update = threads.update().where(condition).values(change)
    rows = db.execute(update.returning(threads.c.thread_id, threads.c.collection))
    jobs = [
        # A job without items runs every metric of its collection.
        Job(
            queue=get_collection_queue_name(name),
            items=(),
            collection=name,
            subject=Subject("thread", thread_id, thread_id, 0),
            case=None,
        )
        for thread_id, name in rows
    ]
    work.insert_work(db, jobs)
    return bool(jobs)
