"""Hourly totals, so that a report on a million scores reads a few thousand rows.

On SQLite, triggers update them on every write. A migration that rebuilds a table must recreate its
triggers. On PostgreSQL the totals stay empty and queries aggregate the source rows, because
concurrent workers would contend for the same totals row.
"""

from collections.abc import Iterator, Sequence
from typing import Any

from sqlalchemy import BigInteger, Column, Connection, Double, Table, Text, event

HOUR = 3600 * 10**9
LABELS = ("collection", "name", "level", "environment", "release", "tags")


def define_hourly_totals(source: Table, name: str, labels: Sequence[str], **sums: str) -> Table:
    """Define a table of `count` and `sums` by hour and `labels`. A null label is stored empty."""
    sums = {"count": "1", **sums}
    table = Table(
        name,
        source.metadata,
        Column("time", BigInteger, primary_key=True, autoincrement=False),
        *(Column(label, Text, primary_key=True) for label in labels),
        *(Column(column, Double, nullable=False) for column in sums),
        sqlite_with_rowid=False,
    )

    @event.listens_for(source, "after_create")
    def create_triggers(_: Table, db: Connection, **__: Any) -> None:
        if db.dialect.name == "sqlite":
            for trigger in _build_triggers(source.name, name, labels, sums):
                db.exec_driver_sql(trigger)

    return table


def _build_triggers(
    source: str, totals: str, labels: Sequence[str], sums: dict[str, str]
) -> Iterator[str]:
    key = ", ".join(f'"{column}"' for column in ("time", *labels))

    def build_key(row: str) -> str:
        hour = f"{row}.time - {row}.time % {HOUR}"
        return ", ".join([hour, *(f"coalesce({row}.\"{label}\", '')" for label in labels)])

    def build_upsert(row: str, sign: str) -> str:
        amounts = ", ".join(f"{sign}({amount.format(row=row)})" for amount in sums.values())
        assignments = ", ".join(f"{column} = {column} + excluded.{column}" for column in sums)
        return (
            f"INSERT INTO {totals} VALUES ({build_key(row)}, {amounts}) "
            f"ON CONFLICT ({key}) DO UPDATE SET {assignments};"
        )

    add = build_upsert("new", "+")
    # Delete a zero total, so that its tags and reason do not outlive the source rows.
    clear = f"DELETE FROM {totals} WHERE ({key}) = ({build_key('old')}) AND count = 0;"
    remove = f"{build_upsert('old', '-')} {clear}"
    for action, body in (("insert", add), ("delete", remove), ("update", f"{add} {remove}")):
        yield f"CREATE TRIGGER {totals}_on_{action} AFTER {action} ON {source} BEGIN {body} END"
