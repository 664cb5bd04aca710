"""Children of `spawn` and `forkserver` follow a `configure` call made under `__main__`."""

import json
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from evalr_tracing import configure, flush
from evalr_tracing.queries import History
from evalr_tracing.testing import capture_scores
from tests.support.app import STORE, read_table_rows, record_test_trace

PROGRAM = """
import multiprocessing, sys
from concurrent.futures import ProcessPoolExecutor
from evalr_tracing import MetricCollection, configure, flush, metric
from tests.support.app import record_test_trace

def mask_name(text):
    return text.replace("Ann Smith", "[name]")

if __name__ == "__main__":
    has_no_name = metric(lambda case: "Ann" not in case.actual_output, name="has_no_name")
    collections = [MetricCollection("One", [has_no_name])]
    configure(collections=collections, mask={mask}, store="private.db", release="7")
    with ProcessPoolExecutor(1, multiprocessing.get_context(sys.argv[1])) as pool:
        pool.submit(record_test_trace, "One", "Hello, Ann Smith.").result()
    assert flush()
"""


def find_leaks():
    return [path for path in Path().rglob("*.db*") if b"Ann Smith" in path.read_bytes()]


@pytest.mark.parametrize("method", ["spawn", "forkserver"])
def test_child_records_with_the_parents_settings_and_the_parent_judges(python, method):
    python(PROGRAM.format(mask="mask_name"), method)
    [score] = read_table_rows("scores", "private.db")
    assert (score["name"], score["passed"], score["release"]) == ("has_no_name", True, "7")
    [case] = read_table_rows("cases", "private.db")
    assert json.loads(case["content"])["actual_output"] == "Hello, [name]."
    assert (find_leaks(), Path(".evalr").exists()) == ([], False)


def test_child_records_no_content_if_the_mask_cannot_be_pickled(python):
    done = python(PROGRAM.format(mask="lambda text: mask_name(text)"), "spawn")
    assert "mask= cannot be pickled for this child process" in done.stderr
    assert (len(read_table_rows("spans", "private.db")), find_leaks()) == (1, [])


def test_pool_task_does_not_wait_for_a_locked_store_each_time(python):
    program = """
        import multiprocessing, sqlite3
        from evalr_tracing import flush, stats
        from tests.support.app import STORE, record_test_trace

        def record_traces(count):
            for _ in range(count):
                record_test_trace("safety")
            return stats().store_failures

        if __name__ == "__main__":
            with multiprocessing.Pool(1) as pool:
                pool.apply(record_traces, [1])
                db = sqlite3.connect(STORE, isolation_level=None, timeout=30)
                db.execute("BEGIN IMMEDIATE")
                print(pool.apply(record_traces, [50]))
                db.execute("ROLLBACK")
                assert pool.apply(flush)
    """
    assert int(python(program).stdout) < 10, "each wait would outlast a failed write"
    with closing(sqlite3.connect(STORE)) as db:
        assert db.execute("SELECT count(*) FROM evalr_traces").fetchone() == (51,)


def test_store_stays_the_same_after_the_working_directory_changes(tmp_path, monkeypatch):
    configure()
    Path("elsewhere").mkdir()
    monkeypatch.chdir("elsewhere")
    with capture_scores():
        pass
    record_test_trace("safety")
    assert flush()
    with History() as history:
        assert history.location.path == tmp_path / STORE
    assert not Path(".evalr").exists()


@pytest.mark.parametrize("is_configured", [False, True])
def test_deleted_working_directory_raises_nothing(tmp_path, monkeypatch, sink, is_configured):
    Path("deleted").mkdir()
    monkeypatch.chdir("deleted")
    (tmp_path / "deleted").rmdir()
    if is_configured:
        configure(sinks=[sink])
    record_test_trace("safety")
    assert not flush()
    assert len(sink) == 2 * is_configured


@pytest.mark.parametrize("method", ["spawn", "forkserver"])
def test_parents_later_settings_replace_a_module_level_configure(python, method):
    program = PROGRAM.replace("def mask_name", "configure()\n\ndef mask_name")
    python(program.format(mask="mask_name"), method)
    assert (len(read_table_rows("scores", "private.db")), find_leaks()) == (1, [])


def test_child_keeps_the_files_settings_after_the_working_directory_changes(python):
    Path("evalr.toml").write_text('store = "private.db"')
    program = """
        import multiprocessing, os, tempfile
        from tests.support.app import record_test_trace

        if __name__ == "__main__":
            record_test_trace("safety")
            with tempfile.TemporaryDirectory() as directory:
                os.chdir(directory)
                child = multiprocessing.Process(target=record_test_trace, args=["safety"])
                child.start()
                child.join()
    """
    python(program)
    assert len(read_table_rows("traces", "private.db")) == 2
