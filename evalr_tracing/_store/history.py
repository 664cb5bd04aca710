"""Load the messages that precede a trace in its conversation."""

from itertools import takewhile

from sqlalchemy import Connection, bindparam

from evalr_tracing._model.history import MAX_HISTORY_MESSAGES, limit_history
from evalr_tracing._model.records import Fields
from evalr_tracing._model.scores import Subject
from evalr_tracing._store.schema import turns
from evalr_tracing._store.threads import load_messages

_EARLIER_TURNS = (
    turns.select()
    .where(turns.c.thread_id == bindparam("thread_id"), turns.c.root < bindparam("root"))
    .order_by(turns.c.root.desc())
    .limit(MAX_HISTORY_MESSAGES // 2)
)


def load_history(db: Connection, subject: Subject) -> list[Fields]:
    """The history starts after the latest discarded turn, so that it has no gap."""
    rows = db.execute(_EARLIER_TURNS, {"thread_id": subject.thread_id, "root": subject.root}).all()
    newest_first = list(takewhile(bool, load_messages(db, rows)))
    return limit_history([*messages for messages in reversed(newest_first)])
