"""Convert claimed queue rows to work items, with their cases and scores."""

from collections.abc import Sequence
from itertools import batched
from typing import Any

from pydantic_core import from_json
from sqlalchemy import Connection, Row

from evalr_tracing._concurrency.pacing import pacer
from evalr_tracing._store import threads
from evalr_tracing._store.batch import DELETED_PREFIX, Delivery, Job, Removal, WorkItem
from evalr_tracing._store.rows import CaseRow, load_case_rows
from evalr_tracing._store.saving import load_scores
from evalr_tracing._store.schema import cases

_PACED_CHUNK_SIZE = 6


def load_work(db: Connection, rows: Sequence[Row[Any]]) -> list[WorkItem]:
    """A row whose case was deleted becomes a plain `WorkItem`, which has nothing to run."""
    items: list[WorkItem] = []
    chunk_size = _PACED_CHUNK_SIZE if pacer.is_enabled else max(1, len(rows))
    for chunk in pacer.iterate(batched(rows, chunk_size, strict=False)):
        query = cases.select().where(cases.c.id.in_({row.case_id for row in chunk if row.case_id}))
        stored = load_case_rows(db, query)
        items += (_build_work_item(db, row, stored.get(row.case_id)) for row in chunk)
    return items


def _build_work_item(db: Connection, row: Row[Any], case: CaseRow | None) -> WorkItem:
    items = tuple(from_json(row._mapping["items"]))
    common_fields = {
        name: getattr(row, name) for name in ("id", "queue", "due", "epoch", "tries", "crashes")
    }
    if row.case_id is None and items[0].startswith(DELETED_PREFIX):
        removal = Removal(items=items, **common_fields)
        is_restored = load_scores(db, [removal.score_id])
        return Delivery(items=items, scores=[], **common_fields) if is_restored else removal
    if row.case_id is None:
        return Delivery(items=items, scores=load_scores(db, items), **common_fields)
    if case is None:
        return WorkItem(items=items, **common_fields)
    job = Job(
        items=items,
        collection=row.queue.partition(":")[2],
        subject=case.subject,
        case=case.content,
        admitted=row.admitted,
        **common_fields,
    )
    if case.subject.level == "thread":
        job.case = threads.load_conversation(db, job.subject, case.content, allow_partial=False)
    return job
