"""Write a batch of records, results and queue changes atomically."""

import time
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

from sqlalchemy import Connection, select

from evalr_tracing._model.scores import Score, compute_score_id
from evalr_tracing._store import schema, threads, work
from evalr_tracing._store.batch import ScoreRow, VerdictRow, WriteBatch
from evalr_tracing._store.bulk import build_in_clause, insert_rows
from evalr_tracing._store.rows import (
    case_to_values,
    row_to_score,
    score_to_values,
    subject_to_values,
)
from evalr_tracing._store.texts import TextPool
from evalr_tracing._store.totals import HOUR


class SaveResult(NamedTuple):
    replaced: dict[str, Score]  # the stored state of the scores whose id already existed
    removed: list[str]  # ids of scores whose field is empty in a newer verdict


def save_batch(db: Connection, batch: WriteBatch, worker: str) -> SaveResult:
    _save_contents(db, batch)
    insert_rows(db, schema.owners, batch.owners, "replace")
    insert_rows(db, schema.limits, batch.limits.items(), "replace")
    threads.record_thread_activity(db, batch, worker)
    failures = (
        (row.id, *subject_to_values(row.subject), row.collection, row.name, row.status, row.reason)
        for row in batch.failures
    )
    insert_rows(db, schema.misses, failures, "replace")
    if resolved_ids := batch.resolved_failure_ids:
        is_resolved = build_in_clause(db, schema.misses.c.id, resolved_ids)
        db.execute(schema.misses.delete().where(is_resolved))
    repeated = _find_repeated_verdicts(db, batch.verdicts)
    saved = SaveResult(_save_scores(db, batch.scores), _remove_emptied_fields(db, repeated))
    hour = time.time_ns() // HOUR * HOUR
    counters = ((hour, *key, count) for key, count in batch.failure_counts.items())
    insert_rows(db, schema.tallies, counters, "add")
    work.insert_work(db, batch.new_work)
    work.reschedule_work(db, batch.postponed, worker)
    work.delete_work(db, batch.finished)
    return saved


def _save_contents(db: Connection, batch: WriteBatch) -> None:
    pool = TextPool()
    # In a finished trace with one span and no case or turn, no other row repeats the span's text.
    row_counts: Counter[str | None] = Counter(span.root for span in batch.spans)
    row_counts.update(turn.root for turn in batch.turns)
    row_counts.update(subject.root for subject, _ in batch.cases)
    unshared = {row.root for row in batch.traces if row_counts[row.root] == 1}
    for table, rows in ((schema.spans, batch.spans), (schema.traces, batch.traces)):
        values = (
            row if row.root in unshared else (*row[:-1], pool.extract_texts(row.root, row.content))
            for row in rows
        )
        insert_rows(db, table, values, "replace")
    traced_roots = {row.root for row in batch.traces} | {subject.root for subject, _ in batch.cases}
    turns: list[tuple[Any, ...]] = []
    discarded_turns, cases, temporary_cases = [], [], []
    for turn in batch.turns:
        if turn.messages == schema.DISCARDED_MESSAGES:
            discarded_turns.append(turn)
        elif turn.root not in traced_roots:  # no other row repeats its text
            turns.append(turn)
        else:
            turns.append((*turn[:-1], pool.extract_texts(turn.root, turn.messages, turn.ended)))
    for subject, case in batch.cases:
        if subject.root in batch.discarded_roots:
            temporary_cases.append(case_to_values(subject, case, len(case), is_temporary=True))
        else:
            content = pool.extract_texts(subject.root, case, subject.time)
            cases.append(case_to_values(subject, content, len(case)))
    # What a full store discards never replaces what it has already stored.
    insert_rows(db, schema.turns, turns, "replace")
    insert_rows(db, schema.turns, discarded_turns, "ignore")
    insert_rows(db, schema.cases, cases, "replace")
    insert_rows(db, schema.cases, temporary_cases, "ignore")
    pool.save_texts(db)


def _save_scores(db: Connection, entries: Sequence[ScoreRow]) -> dict[str, Score]:
    if not entries:
        return {}
    scores, ids = schema.scores, [entry.score.id for entry in entries]
    existing_ids = db.scalars(
        select(scores.c.id).where(build_in_clause(db, scores.c.id, ids))
    ).all()
    oldest_first = sorted(entries, key=lambda entry: entry.read_at)
    insert_rows(db, scores, map(score_to_values, oldest_first), "replace_older")
    return {score.id: score for score in load_scores(db, existing_ids)}


def _find_repeated_verdicts(db: Connection, verdicts: Sequence[VerdictRow]) -> list[VerdictRow]:
    """Return the verdicts whose subject already has a score or another verdict, which is rare."""
    if not verdicts:
        return []
    key, seen = schema.scores.c.subject_key, Counter(verdict.subject.key for verdict in verdicts)
    seen.update(db.scalars(select(key).where(build_in_clause(db, key, list(seen)))))
    return [verdict for verdict in verdicts if seen[verdict.subject.key] > 1]


def _remove_emptied_fields(db: Connection, verdicts: Sequence[VerdictRow]) -> list[str]:
    if not verdicts:
        return []
    scores, keys = schema.scores, [verdict.subject.key for verdict in verdicts]
    query = select(*scores.c["id", "name", "subject_key", "read_at"])
    rows = defaultdict(list)
    for row in db.execute(query.where(build_in_clause(db, scores.c.subject_key, keys))):
        rows[row.subject_key].append(row)
    emptied: set[str] = set()
    for subject, owner, prefix, read_at in verdicts:
        fields = [
            row
            for row in rows[subject.key]
            if row.name.startswith(prefix) and row.id == compute_score_id(subject, owner, row.name)
        ]
        newest = max([read_at, *(row.read_at for row in fields)])  # a newer one may be stored
        emptied.update(row.id for row in fields if row.read_at < newest)
    ids = sorted(emptied)
    for column in (schema.reviews.c.score_id, scores.c.id) if ids else ():
        db.execute(column.table.delete().where(build_in_clause(db, column, ids)))
    return ids


def load_scores(db: Connection, ids: Sequence[str]) -> list[Score]:
    query = schema.scores.select().where(build_in_clause(db, schema.scores.c.id, ids))
    return [row_to_score(row) for row in db.execute(query)] if ids else []
