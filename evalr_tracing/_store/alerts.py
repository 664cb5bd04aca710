"""The state of each alert, which all processes share."""

from collections.abc import Collection, Mapping

from sqlalchemy import Connection, func, select

from evalr_tracing._store.bulk import insert_rows
from evalr_tracing._store.database import acquire_lock
from evalr_tracing._store.schema import alerts, ledger, scores


def load_alert_states(db: Connection, keys: Collection[str]) -> dict[str, str]:
    """Return the stored JSON state by alert key. Locks all alerts until the transaction ends."""
    acquire_lock(db, "alerts")
    rows = db.execute(alerts.select().where(alerts.c.key.in_(keys)))
    return {row.key: row.content for row in rows}


def save_alert_states(db: Connection, contents: Mapping[str, str]) -> None:
    insert_rows(db, alerts, contents.items(), "replace")


def get_subject_ids(db: Connection, score_ids: Collection[str]) -> tuple[str, ...]:
    """Return the trace id, or else the subject id, of each score that still exists."""
    name = func.coalesce(scores.c.trace_id, scores.c.subject)
    query = select(name).where(scores.c.id.in_(score_ids)).order_by(scores.c.time.desc())
    return tuple(dict.fromkeys(db.scalars(query)))


def get_latest_periods(db: Connection) -> dict[str, int]:
    """Return the start of each budget's most recently used period."""
    query = select(ledger.c.budget, func.max(ledger.c.period_start)).group_by(ledger.c.budget)
    return {row[0]: row[1] for row in db.execute(query)}
