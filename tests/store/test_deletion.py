import json
import os
import random
import sqlite3
import threading
import time
from contextlib import closing
from pathlib import Path
from types import SimpleNamespace

import pytest
from pydantic import BaseModel

from evalr_tracing import (
    Budget,
    MetricCollection,
    configure,
    current_trace_id,
    evaluate_thread,
    flush,
    metric,
    observe,
    record_feedback,
    span,
    update_current_span,
    update_current_trace,
)
from evalr_tracing._model.errors import ConfigError
from evalr_tracing._runtime import state
from evalr_tracing._store import deletion, schema
from tests.support.app import (
    STORE,
    build_test_case,
    read_table_rows,
    record_test_trace,
    turn_count,
    wait_until,
)
from tests.support.stored_commands import run_command

pytestmark = pytest.mark.usefixtures("store")

TABLES = [name.removeprefix("evalr_") for name in schema.metadata.tables]


class Quote(BaseModel):
    text: str


@metric
def quotes(case):
    return Quote(text=case.actual_output)


@metric
def raises_with_content(case):
    raise ValueError(f"cannot read: {case.actual_output}")


def configure_collections(*metrics, **settings):
    collections = [
        MetricCollection("Quotes", metrics or [quotes, raises_with_content]),
        MetricCollection("Chat", [turn_count], after_idle=3600),
    ]
    configure(collections=collections, **settings)


def record_text(text, user=None, thread=None):
    """Record `text` in every table that stores user content."""
    long_text = f"{text} " * 60
    with span("chat", input=text):
        update_current_trace(
            user_id=user, thread_id=thread, input=text, output=long_text, tags=[text]
        )
        with span("reply", metric_collection="Quotes"):
            update_current_span(test_case=build_test_case(text, context=[long_text]))
        observe(lambda value: value, type="tool")([f"{text}\n" * 400] * 2)
        trace_id = current_trace_id()
    record_feedback("helpful", False, trace_id=trace_id, comment=text)
    if thread:
        evaluate_thread(thread, "Chat", chatbot_role=text)


def stop_worker():
    """End this process's worker, as if the application had exited."""
    assert flush()
    state.runtime.worker.stop(10)


def is_stored(text):
    """Return whether `text` is in any row or, on SQLite, in the bytes of the store's files."""
    files = b"".join(path.read_bytes() for path in Path(".evalr").glob("*"))
    return text.encode() in files or any(text in str(read_table_rows(table)) for table in TABLES)


def skip_unless_sqlite():
    if "EVALR_STORE" in os.environ:
        pytest.skip("Requires SQLite files.")


@pytest.mark.parametrize("settings", [{}, {"store_traces": False}, {"sample_rate": 0}], ids=str)
@pytest.mark.parametrize("options", [("--user", "user-ann"), ("--thread", "chat-ann")], ids=str)
def test_forget_removes_all_target_data_and_nothing_else(options, settings):
    configure_collections(**settings)
    record_text("zebra one", "user-ann", "chat-ann")
    record_text("zebra two", None, "chat-ann")  # only the first turn named the user
    record_text("heron", "user-bob", "chat-bob")
    stop_worker()
    assert is_stored("zebra")
    others = [row for table in TABLES for row in read_table_rows(table) if "heron" in str(row)]
    result = run_command("forget", *options, "--json")
    assert result.exit_code == 0
    assert json.loads(result.stdout).items() >= {"turns": 2, "complete": True}.items()
    assert [text for text in ("zebra", "user-ann", "chat-ann") if is_stored(text)] == []
    assert [
        row for table in TABLES for row in read_table_rows(table) if "heron" in str(row)
    ] == others


def test_forget_user_keeps_other_users_turns_in_a_shared_thread():
    configure_collections()
    record_text("zebra", "ann", "group")
    record_text("zebra alone", "ann")
    record_text("heron", "bob", "group")
    stop_worker()
    assert "Deleted 2 traces, 6 spans, 1 turn" in run_command("forget", "--user", "ann").stdout
    assert not is_stored("zebra")
    assert [row["user_id"] for row in read_table_rows("turns")] == ["bob"]
    assert {row["level"] for row in read_table_rows("scores")} == {"span", "trace"}


def test_forget_feedback_author_keeps_the_rated_trace():
    configure_collections()
    record_text("heron", None, "chat")
    assert flush()
    trace_id = read_table_rows("traces")[0]["trace_id"]
    record_feedback("reviewed", False, trace_id=trace_id, comment="zebra", user_id="ann")
    stop_worker()
    assert "Deleted 1 score from" in run_command("forget", "--user", "ann").stdout
    assert not is_stored("zebra")


def test_forget_deletes_queued_work(sink):
    configure_collections(record_only=True)
    record_text("zebra", "ann", "chat-ann")
    record_text("heron", "bob")
    stop_worker()
    run_command("forget", "--user", "ann")
    assert not is_stored("chat-ann")
    configure_collections(sinks=[sink])
    assert flush()
    assert [score.value for score in sink] == ["heron"]


def test_running_evaluation_does_not_restore_deleted_text():
    started_event = threading.Event()

    @metric
    def slow(case):
        started_event.set()
        wait_until(lambda: not read_table_rows("cases"))
        time.sleep(1.5)  # past the worker's next heartbeat
        return Quote(text=case.actual_output)

    configure_collections(slow)
    record_text("zebra", "ann")
    assert started_event.wait(10)
    assert run_command("forget", "--user", "ann").exit_code == 0
    assert flush()
    assert not is_stored("zebra")


def test_forget_with_a_concurrent_writer_loses_no_other_data(python):
    configure_collections()
    users = random.Random(1).choices(["ann", "bob"], k=200)
    for number, user in enumerate(users):
        record_text(f"{'zebra' if user == 'ann' else 'heron'} " * (1 + number), user)
    stop_worker()
    application = python.start("""
        import select, sys
        from evalr_tracing import flush, stats
        from tests.support.app import record_test_trace
        record_test_trace("safety")
        print(flush())
        while not select.select([sys.stdin], [], [], 0.005)[0]:
            record_test_trace("safety")
        assert flush() and not stats().unstored
        print(stats().scored)
    """)
    assert application.stdout.readline() == "True\n"
    result = run_command("forget", "--user", "ann")
    assert result.exit_code == 0, result.stderr
    assert not is_stored("zebra")
    scored = int(python.finish(application).stdout)
    assert sum(row["collection"] == "safety" for row in read_table_rows("scores")) == scored
    assert sum(row["user_id"] == "bob" for row in read_table_rows("traces")) == users.count("bob")


def test_prune_deletes_old_rows_in_batches_and_keeps_the_ledger(monkeypatch):
    monkeypatch.setattr(deletion, "_ROWS_PER_TRANSACTION", 3)
    monkeypatch.setattr(deletion, "_ROWS_PER_WINDOW", 4)
    configure_collections(budget=Budget(max_evaluations=100))
    for number in range(10):
        record_text("zebra", "ann", f"chat-{number}")
    stop_worker()
    assert "Nothing in" in run_command("prune", "--older-than", "30d").stdout
    cutoff = time.time_ns()
    record_text("heron", "bob", "chat-0")
    stop_worker()
    ledger = read_table_rows("ledger")
    monkeypatch.setattr(
        "evalr_tracing.cli.prune.time", SimpleNamespace(time_ns=lambda: cutoff + 10**9)
    )
    assert "Deleted 10 traces, 30 spans" in run_command("prune", "--older-than", "1s").stdout
    assert [text for text in ("zebra", "chat-1") if is_stored(text)] == []
    row_counts = [
        len(read_table_rows(table)) for table in ("traces", "spans", "turns", "cases", "threads")
    ]
    assert row_counts == [1, 3, 1, 2, 1]
    assert read_table_rows("ledger") == ledger != []


def test_retention_deletes_as_the_application_runs():
    configure_collections()
    record_text("zebra", "ann", "chat-ann")
    assert flush()
    configure_collections(retention="1h")
    assert flush()
    assert is_stored("zebra")
    configure_collections(retention=0.5)
    wait_until(lambda: not is_stored("zebra") and not is_stored("chat-ann"))


def test_large_file_in_use_is_compacted_only_on_request(monkeypatch):
    skip_unless_sqlite()
    monkeypatch.setattr("evalr_tracing.cli.deletion._MAX_AUTO_COMPACT_BYTES", 0)
    record_test_trace("safety")
    assert flush()
    result = run_command("forget", "--user", "ann")
    assert result.exit_code == 1
    assert "--compact" in result.stderr
    assert run_command("forget", "--user", "ann", "--compact").exit_code == 0


def test_reader_that_blocks_wal_truncation_is_reported(monkeypatch):
    skip_unless_sqlite()
    monkeypatch.setattr("evalr_tracing.cli.deletion._BUSY_TIMEOUT_SECONDS", 0.1)
    configure_collections()
    record_text("zebra", "ann")
    stop_worker()
    with closing(sqlite3.connect(STORE, isolation_level=None)) as reader:
        reader.execute("BEGIN")
        reader.execute("SELECT * FROM evalr_spans").fetchall()
        result = run_command("forget", "--user", "ann")
        reader.execute("COMMIT")
        assert (result.exit_code, "write-ahead log" in result.stderr) == (1, True)
        assert run_command("forget", "--user", "ann").exit_code == 0
        assert not is_stored("zebra")


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["prune", "--older-than", "30"], "could be seconds or days"),
        (["prune", "--older-than", "6m"], "could be minutes or months"),
        (["prune", "--older-than", "1.5"], "has no unit"),
        (["prune", "--older-than", "last week"], "'last week' is not a"),
        (["forget"], "either --user ID or --thread ID"),
        (["forget", "--user", ""], "either --user ID or --thread ID"),
        (["forget", "--user", "a", "--thread", "b"], "either --user ID or --thread ID"),
        (["forget", "--user", "a", "--store", "typo.db"], "no store at .*typo.db"),
    ],
)
def test_invalid_arguments_are_rejected(arguments, cause):
    with pytest.raises(ConfigError, match=cause):
        run_command(*arguments)
    assert os.listdir() == []
