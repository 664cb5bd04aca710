"""Evaluation continues in bounded memory while the store is missing, locked, full or corrupt."""

import gc
import os
import shutil
import sqlite3
import stat
import sys
import threading
from contextlib import closing
from pathlib import Path

import pytest

from evalr_tracing import (
    Budget,
    MetricCollection,
    configure,
    flush,
    stats,
)
from evalr_tracing._runtime import state
from evalr_tracing._store.batch import WriteBatch
from evalr_tracing._worker import batch_writer, command_queue, work_queue
from evalr_tracing.metrics import Toxicity
from tests.support.app import (
    STORE,
    is_polite,
    read_table_rows,
    record_test_trace,
    wait_until,
)
from tests.support.failures import UnavailableJudge

COLLECTION = MetricCollection("One", [is_polite])


@pytest.mark.parametrize("is_replaced", [False, True])
def test_store_deleted_while_running_is_recreated(python, is_replaced):
    configure(collections=[COLLECTION])
    record_test_trace("One")
    assert flush()
    shutil.rmtree(".evalr")
    if is_replaced:
        python("from evalr_tracing import Budget; Budget().allows()")
    assert flush()
    record_test_trace("One")
    assert flush()
    assert len(read_table_rows("scores")) == len(read_table_rows("traces")) == 1


def test_store_directory_is_private_and_ignored_by_git():
    record_test_trace("safety")
    assert flush()
    assert stat.S_IMODE(os.stat(".evalr").st_mode) == 0o700
    assert stat.S_IMODE(os.stat(STORE).st_mode) == 0o600
    assert Path(".evalr/.gitignore").read_text() == "*\n"
    with closing(sqlite3.connect(STORE)) as db:
        assert db.execute("PRAGMA journal_mode").fetchone() == ("wal",)


class BlockingMask:
    """A `mask=` function. The scheduler calls it, so it can delay the scheduler."""

    def __init__(self):
        self._lock = threading.Lock()

    def __call__(self, text):
        with self._lock:
            return text

    def block_scheduler(self):
        return self._lock


def write_corrupt_store():
    Path("store.db").write_bytes(b"Not a database, but somebody's file. " * 100)
    return "not a database"


def write_newer_store():
    with closing(sqlite3.connect("store.db")) as db, db:
        db.execute("CREATE TABLE evalr_version AS SELECT '9999' AS version_num")
    return "a newer release wrote it"


@pytest.mark.parametrize("write_store", [write_corrupt_store, write_newer_store])
def test_unusable_store_is_not_modified_and_scores_reach_sinks(sink, log, write_store):
    cause = write_store()
    original_bytes = Path("store.db").read_bytes()
    configure(collections=[COLLECTION], sinks=[sink], store="store.db")
    for _ in range(50):
        record_test_trace("One")
    assert not flush()
    assert len(sink) == stats().scored == 50
    assert [cause in warning for warning in log.warnings] == [True]
    assert Path("store.db").read_bytes() == original_bytes


@pytest.mark.parametrize("path", ["a-file/b/c.db", "a\0.db", pytest.param("x" * 256, id="long")])
def test_invalid_store_path_is_rejected_by_configure(path):
    Path("a-file").touch()
    with pytest.raises(ValueError, match="store: no file can be at"):
        configure(store=path)


@pytest.mark.parametrize("store", ["dangling/store.db", None])
def test_store_that_cannot_be_created_yet_does_not_prevent_startup(sink, log, store):
    Path(".evalr").touch()
    Path("dangling").symlink_to("not-mounted")
    configure(collections=[COLLECTION], sinks=[sink], store=store)
    record_test_trace("One")
    assert not flush()
    assert len(sink) == 1
    assert "cannot be used" in log.warnings[0]


def test_bursts_reach_sinks_after_the_write_buffer_is_full(sink, monkeypatch):
    monkeypatch.setattr(batch_writer, "MAX_BUFFER_BYTES", 1000)
    write_corrupt_store()
    configure(collections=[COLLECTION], sinks=[sink], store="store.db")
    for _ in range(3):
        for _ in range(300):
            record_test_trace("One")
        assert not flush()
    assert (len(sink), stats().dropped) == (900, 0)


@pytest.mark.parametrize(("sample_rate", "buffer_bytes"), [(0, 2**20), (1, 1000)])
def test_memory_is_bounded_while_the_store_is_unusable(monkeypatch, sample_rate, buffer_bytes):
    def measure_batches(trace_count):
        for _ in range(trace_count):
            record_test_trace("One")
            flush()
        with state.get_runtime().worker.cycle_lock:
            gc.collect()
            batches = [each for each in gc.get_objects() if type(each) is WriteBatch]
        return len(batches), sum(len(batch.finished) for batch in batches)

    monkeypatch.setattr(batch_writer, "MAX_BUFFER_BYTES", buffer_bytes)
    write_corrupt_store()
    configure(collections=[COLLECTION], store="store.db", sample_rate=sample_rate)
    (early_count, early_ids), (late_count, late_ids) = measure_batches(5), measure_batches(30)
    assert late_count <= early_count + 1  # the traceback of the latest error may hold one
    assert late_ids == early_ids


@pytest.mark.skipif(sys.platform == "win32", reason="needs a limit on the size of files")
def test_scores_reach_sinks_when_the_disk_is_full(python):
    program = """
        import resource, signal
        from evalr_tracing import MetricCollection, configure, flush, stats
        from tests.support.app import record_test_trace, is_polite
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (400_000, 400_000))
        received = []
        class Sink:
            record = received.extend
        configure(collections=[MetricCollection("One", [is_polite])], sinks=[Sink()])
        for n in range(200):
            record_test_trace("One", "Hello. " * 1000)
        print(flush(), len(received))
    """
    process = python(program)
    assert process.stdout == "False 200\n"
    assert "cannot be used" in process.stderr


@pytest.fixture
def lock_connection():
    """A second connection, which holds the write lock of an initialized store."""
    configure(collections=[COLLECTION])
    record_test_trace("One")
    assert flush()
    with closing(sqlite3.connect(STORE, isolation_level=None, timeout=30)) as db:
        db.execute("BEGIN IMMEDIATE")
        yield db


def test_locked_store_delays_only_budgeted_work_and_loses_nothing(lock_connection, sink):
    paid = MetricCollection("Paid", [is_polite], budget=Budget(max_evaluations=100))
    configure(collections=[COLLECTION, paid], sinks=[sink])
    for _ in range(20):
        record_test_trace("Paid")
        record_test_trace("One")
    wait_until(lambda: len(sink) == 20)
    assert {score.collection for score in sink} == {"One"}
    lock_connection.execute("ROLLBACK")
    assert flush()
    assert (
        len(sink),
        len(read_table_rows("scores")),
        len(read_table_rows("traces")),
        read_table_rows("work"),
    ) == (40, 41, 41, [])


def test_buffers_are_bounded_while_the_store_is_locked_and_losses_are_counted(
    lock_connection, monkeypatch
):
    monkeypatch.setattr(batch_writer, "MAX_BUFFER_BYTES", 1000)
    monkeypatch.setattr(work_queue, "MAX_BUFFER_BYTES", 10_000)
    configure(collections=[COLLECTION], mask=(mask := BlockingMask()))
    record_test_trace("One")
    wait_until(lambda: stats().store_failures and stats().scored == 2)
    with mask.block_scheduler():  # so that one cycle takes nearly all of them
        for _ in range(100):
            record_test_trace("One")
    wait_until(lambda: stats().pending == 0)
    lock_connection.execute("ROLLBACK")
    assert flush()
    assert stats().dropped > 0
    assert stats().unstored >= 100
    assert stats().dropped == sum(
        r["count"] for r in read_table_rows("tallies") if r["collection"] == "One"
    )
    assert read_table_rows("work") == []


def test_unstored_work_survives_a_judge_outage(lock_connection, sink, monkeypatch):
    monkeypatch.setattr(batch_writer, "MAX_BUFFER_BYTES", 1000)
    judge = UnavailableJudge()
    configure(
        collections=[COLLECTION, MetricCollection("Two", [Toxicity()])], judge=judge, sinks=[sink]
    )
    record_test_trace("One")
    wait_until(lambda: sink)
    for _ in range(5):
        record_test_trace("Two")
    wait_until(lambda: stats().unstored >= 5)
    lock_connection.execute("ROLLBACK")
    wait_until(lambda: len(read_table_rows("traces")) == 2)
    judge.is_down = False
    assert flush()
    assert (len(sink), stats().transferred) == (6, 0)


def test_work_is_dropped_and_counted_when_the_command_queue_is_full(monkeypatch):
    monkeypatch.setattr(command_queue, "MAX_QUEUE_BYTES", 5000)
    configure(collections=[COLLECTION], mask=(mask := BlockingMask()))
    with mask.block_scheduler():
        for _ in range(200):
            record_test_trace("One")
    assert flush()
    assert stats().dropped == sum(row["count"] for row in read_table_rows("tallies")) > 0
    assert stats().scored + stats().dropped == stats().submitted == 200
