"""The migration from format 0001, on each database backend."""

import shutil
import signal
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
import sqlalchemy as sa

from evalr_tracing import configure, evaluate_thread, flush
from evalr_tracing._store.location import Location
from evalr_tracing._store.schema import REVISION
from evalr_tracing.queries import Filter, History
from tests.store.formats.schema_0001 import create_format_0001
from tests.store.formats.write_store import COLLECTIONS, agent
from tests.support.app import select_all_rows
from tests.support.stored_commands import run_command

FIXTURE = Path(__file__).with_name("format_0001.db")


@pytest.fixture(autouse=True)
def old_store(store):
    """Fill the default store with the rows of the fixture, in format 0001."""
    if isinstance(store, Path):
        store.parent.mkdir()
        shutil.copy(FIXTURE, store)
        return
    engine, tables = sa.create_engine(Location.parse(store).url), sa.MetaData()
    with engine.begin() as db, closing(sqlite3.connect(shutil.copy(FIXTURE, "."))) as source:
        source.row_factory = sqlite3.Row
        create_format_0001(db)
        tables.reflect(db)
        for name, table in tables.tables.items():
            rows = [dict(row) for row in source.execute(f"SELECT * FROM {name}")]
            if rows and not name.endswith(("_version", "_totals")):
                db.execute(table.insert(), rows)
    engine.dispose()


def read_revision():
    return select_all_rows("version")[0]["version_num"]


def test_old_and_new_rows_are_read_judged_searched_and_deleted_together(store):
    reply = "Frames have a warranty of 5 years. " * 10
    configure(collections=COLLECTIONS)
    agent("And zebras?", reply)
    assert not evaluate_thread("chat", "Chat").result(30).errors
    assert flush()
    assert read_revision() == REVISION
    with History(store) as history:
        turns = [turn.content for turn in history.thread("chat").turns]
        assert turns[2::3] == ["Are you sure? 本当に？", reply]
        assert history.backlog() == []
        assert len(list(history.scores(Filter(search="have a warr", metric="faithfulness")))) == 3
    configure(enabled=False)
    assert run_command("forget", "--user", "u1").exit_code == 0
    assert "warranty" not in str([select_all_rows(t) for t in ("spans", "turns", "cases", "texts")])


def test_migration_that_is_killed_halfway_changes_nothing_and_is_repeated(store, python):
    before = select_all_rows("cases")
    process = python.start("""
        import os, signal, sqlalchemy
        from evalr_tracing.queries import History

        @sqlalchemy.event.listens_for(sqlalchemy.Engine, "after_cursor_execute")
        def kill_after_first_alteration(db, cursor, statement, *_):
            if statement.startswith("ALTER TABLE"):
                os.kill(os.getpid(), signal.SIGKILL)

        History().summaries()
    """)
    assert process.wait(60) == -signal.SIGKILL
    assert (read_revision(), select_all_rows("cases")) == ("0001", before)
    with History(store) as history:
        assert len(list(history.judged())) == 4
    assert read_revision() == REVISION
