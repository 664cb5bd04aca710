"""Write many rows with one statement.

SQLite's driver releases the GIL for each row of an `executemany`, and reacquiring it from a busy
application takes 5 ms. A multi-row statement releases it once.
"""

import re
from collections.abc import Iterable, Sequence
from functools import cache
from itertools import batched, chain
from typing import Any, Literal

from pydantic_core import to_json
from sqlalchemy import (
    ARRAY,
    ColumnElement,
    Connection,
    Table,
    Text,
    any_,
    bindparam,
    literal,
    text,
)
from sqlalchemy.dialects import sqlite
lazy from sqlalchemy.dialects import postgresql

from evalr_tracing._concurrency.pacing import pacer
from evalr_tracing._store import schema

type OnConflict = Literal["ignore", "replace", "add", "replace_older", "extend_time"]

_MAX_PARAMETERS = 30_000  # SQLite allows 32,766 and PostgreSQL 65,535
_JSON_ITEMS = text("SELECT value FROM json_each(:ids)").columns(value=Text)


def insert_rows(
    db: Connection, table: Table, rows: Iterable[Sequence[Any]], on_conflict: OnConflict
) -> None:
    """Insert rows that hold a value for each of the table's columns, in order."""
    key_length = len(table.primary_key)
    # PostgreSQL rejects a statement that updates a row twice, and deadlocks unless all
    # transactions lock rows in the same order.
    row_by_key = {row[:key_length]: row for row in pacer.iterate(rows)}
    unique_rows = [row for _, row in sorted(row_by_key.items())]
    head, tail = _compile_insert(db.dialect.name, table, on_conflict)
    for chunk in batched(unique_rows, _MAX_PARAMETERS // len(table.columns), strict=False):
        values = _build_placeholders(db.dialect.name, len(chunk), len(table.columns))
        db.exec_driver_sql(head + values + tail, tuple(chain.from_iterable(chunk)))


def build_in_clause[T](
    db: Connection, column: ColumnElement[T], ids: Sequence[T]
) -> ColumnElement[bool]:
    """Build `column IN ids` with a single bound parameter, which has no limit on `len(ids)`."""
    if db.dialect.name == "sqlite":
        parameter = bindparam("ids", to_json(ids).decode(), Text(), unique=True)
        return column.in_(_JSON_ITEMS.bindparams(parameter))
    return column == any_(literal(list(ids), ARRAY(column.type)))


def _build_placeholders(dialect: str, row_count: int, column_count: int) -> str:
    row = ", ".join(["?" if dialect == "sqlite" else "${}"] * column_count)
    return ", ".join([f"({row})"] * row_count).format(*range(1, row_count * column_count + 1))


@cache
def _compile_insert(dialect: str, table: Table, on_conflict: OnConflict) -> tuple[str, str]:
    """Return the SQL before and after the placeholders of VALUES."""
    module: Any = sqlite if dialect == "sqlite" else postgresql
    statement = module.insert(table)
    updates = {c.name: statement.excluded[c.name] for c in table.columns if not c.primary_key}
    update_condition = None
    if on_conflict == "add":
        updates = {name: table.c[name] + value for name, value in updates.items()}
    elif on_conflict == "replace_older":
        # A score keeps its original timestamp: Langfuse only replaces a score with the same date.
        del updates["time"]
        update_condition = schema.scores.c.read_at <= updates["read_at"]
    elif on_conflict == "extend_time":
        updates = {"time": updates["time"]}
        update_condition = table.c.time < updates["time"]
    if on_conflict == "ignore":
        statement = statement.on_conflict_do_nothing()
    else:
        statement = statement.on_conflict_do_update(
            index_elements=list(table.primary_key), set_=updates, where=update_condition
        )
    sql = str(statement.compile(dialect=module.dialect(paramstyle="qmark")))
    head, tail = re.split(r"(?<=VALUES )\(.*?\)", sql)
    return head, tail
