"""Exit, kill -9, fork, pools and a separate worker process."""

import os
import signal
import socket
import sqlite3
import subprocess
import sys
import textwrap
import time
from contextlib import closing
from http.client import HTTPConnection
from pathlib import Path

import pytest

from evalr_tracing import MetricCollection, configure, flush, metric, stats
from evalr_tracing._runtime.settings import load_settings
from evalr_tracing._store import schema
from evalr_tracing._store.database import Store, StoreError
from tests.conftest import ROOT
from tests.support.app import (
    STORE,
    is_polite,
    read_failure_reasons,
    read_table_rows,
    record_test_trace,
    wait_until,
)

pytestmark = pytest.mark.usefixtures("store")

COLLECTION = MetricCollection("One", [is_polite])
PROGRAM_PRELUDE = """
    import os, sys, time
    from evalr_tracing import MetricCollection, configure, flush, metric, observe, stats
    from tests.support.app import record_test_trace, is_polite
    def configure_metric(function, **settings):
        collection = MetricCollection("One", [metric(function, name="is_polite")])
        configure(collections=[collection], **settings)
    def record_traces(count):
        for _ in range(count):
            record_test_trace("One")
"""
WEB_APPLICATION = """
    configure_metric(lambda case: time.sleep(0.5) or True)
    def wsgi(request, respond):
        record_traces(1)
        respond("200 OK", [])
        return []
    async def asgi(scope, receive, send):
        record_traces(1)
        await send({"type": "http.response.start", "status": 200})
        await send({"type": "http.response.body"})
"""


def test_short_script_finishes_its_evaluations_at_exit(python):
    python(
        PROGRAM_PRELUDE
        + "    configure_metric(lambda case: time.sleep(0.1) or True); record_traces(20)"
    )
    assert len(read_table_rows("scores")) == 20
    assert read_table_rows("work") == read_table_rows("workers") == []


def test_exit_leaves_unfinished_work_in_the_store_for_the_next_process(python):
    program = """
    from evalr_tracing._worker import lifecycle
    lifecycle._MIN_STORE_TIMEOUT = 60  # independent of the machine's speed
    configure_metric(lambda case: time.sleep(600), exit_timeout=1); record_traces(30)
    """
    assert "30 scores not yet judged" in python(PROGRAM_PRELUDE + program).stderr
    configure(collections=[COLLECTION])
    assert flush()
    assert len(read_table_rows("scores")) == stats().scored == 30


def start_hung_process(python, count):
    program = f"    configure_metric(lambda case: time.sleep(600)); record_traces({count}); input()"
    process = python.start(PROGRAM_PRELUDE + program)
    wait_until(lambda: len(read_table_rows("work")) == count)
    return process


def test_work_of_a_killed_process_is_evaluated_once_by_a_peer(python, sink):
    hung_process = start_hung_process(python, 100)
    configure(collections=[COLLECTION], sinks=[sink])
    assert flush()
    assert sink == []  # the work of a running process is not claimed
    hung_process.kill()
    hung_process.communicate()
    wait_until(lambda: len(sink) == 100 and not read_table_rows("work"))
    assert len({score.id for score in sink}) == len(read_table_rows("scores")) == 100


def test_first_write_after_configure_does_not_import_sqlalchemy(python):
    """With a CPU-bound thread the import takes 0.5 s, during which nothing is stored."""
    program = """
    configure()
    loaded = set(sys.modules)
    record_test_trace("unknown"); flush()
    print(*sys.modules.keys() - loaded)
    """
    assert "sqlalchemy" not in python(PROGRAM_PRELUDE + program, EVALR_STORE=STORE).stdout


def test_work_is_stored_beside_a_busy_thread_at_the_default_switch_interval(python):
    program = """
    default_interval = sys.getswitchinterval()
    record_test_trace("safety")
    while not stats().scored:
        assert sys.getswitchinterval() == default_interval
    """
    python(PROGRAM_PRELUDE + program)


def test_adopted_work_does_not_wait_for_the_local_backlog(python, sink):
    hung_process = start_hung_process(python, 20)
    adopted_subjects = {row["subject"] for row in read_table_rows("cases")}
    slow_metric = metric(lambda case: time.sleep(0.2) or True, name="is_polite")
    configure(collections=[MetricCollection("One", [slow_metric])], sinks=[sink])
    for _ in range(2000):
        record_test_trace("One")
    hung_process.kill()
    hung_process.communicate()
    wait_until(lambda: adopted_subjects <= {score.subject for score in sink}, 30)
    assert len(sink) < 2000


def test_exit_timeout_applies_while_the_store_is_locked(python):
    program = """
    import atexit, sqlite3
    atexit.register(lambda: print(time.monotonic() - end_time))
    configure_metric(lambda case: True, exit_timeout=2); record_traces(1); flush()
    lock = sqlite3.connect(".evalr/evalr.db", isolation_level=None)
    lock.execute("BEGIN IMMEDIATE")
    record_traces(5)
    end_time = time.monotonic()
    """
    process = python(PROGRAM_PRELUDE + program, EVALR_STORE=".evalr/evalr.db")
    assert float(process.stdout) < 9  # the default is 10
    assert "exit_timeout" in process.stderr or "not stored" in process.stderr


def try_suspend_outside_transaction(process):
    """Return whether `process` was suspended. One that holds a database lock is resumed."""
    process.send_signal(signal.SIGSTOP)
    os.waitpid(process.pid, os.WUNTRACED)
    try:
        with closing(Store(load_settings().location)) as store, store.begin_write() as db:
            for table in (schema.workers, schema.work):
                db.execute(table.select().with_for_update(nowait=True))
    except StoreError:
        process.send_signal(signal.SIGCONT)
        return False
    return True


def test_time_while_suspended_does_not_count_towards_the_timeout(python):
    program = """
    import signal
    def suspend_process(case):
        os.kill(os.getpid(), signal.SIGSTOP)
        time.sleep(0.1)
        return True
    configure_metric(suspend_process, timeout=2); record_traces(1); flush()
    print(stats().scored)
    """
    process = python.start(PROGRAM_PRELUDE + program)
    os.waitpid(process.pid, os.WUNTRACED)
    time.sleep(2.2)
    process.send_signal(signal.SIGCONT)
    assert python.finish(process).stdout == "1\n"


def test_suspended_process_loses_its_work_when_its_lease_expires(python, monkeypatch):
    monkeypatch.setattr("evalr_tracing._store.workers.LEASE_SECONDS", 0.5)
    monkeypatch.setattr("evalr_tracing._worker.scheduler._LEASE_GRACE_SECONDS", 0)
    hung_process = start_hung_process(python, 30)
    wait_until(lambda: try_suspend_outside_transaction(hung_process))
    configure(collections=[COLLECTION])
    wait_until(lambda: len(read_table_rows("scores")) == 30)


def test_lease_does_not_expire_during_reconnect_grace_period(monkeypatch):
    """After an outage every heartbeat is stale. Claiming a live peer's jobs would pay twice."""
    grace_period = "evalr_tracing._worker.scheduler._LEASE_GRACE_SECONDS"
    monkeypatch.setattr(grace_period, 3600)
    configure(collections=[COLLECTION], store=STORE)
    record_test_trace("One")
    assert flush()
    with closing(sqlite3.connect(STORE, isolation_level=None)) as db:
        db.execute("INSERT INTO evalr_workers VALUES ('stale', 'another host', 1, 1)")
    assert flush()
    assert len(read_table_rows("workers", STORE)) == 2
    monkeypatch.setattr(grace_period, 0)
    assert flush()
    assert len(read_table_rows("workers", STORE)) == 1


def test_process_claims_only_work_of_its_own_collections(python):
    hung_process = start_hung_process(python, 5)
    hung_process.kill()
    hung_process.communicate()
    configure(collections=[MetricCollection("Other", [is_polite])])
    assert flush()
    assert (len(read_table_rows("work")), stats().submitted) == (5, 0)


def test_case_that_crashes_its_process_fails_and_the_others_are_evaluated(python):
    program = """
    configure_metric(lambda case: os._exit(9) if case.actual_output == "poison" else True)
    flush()
    """
    configure(collections=[COLLECTION], record_only=True)
    for output in ["poison"] + ["fine"] * 5:
        record_test_trace("One", output)
    assert flush()
    for _ in range(8):
        process = python.start(PROGRAM_PRELUDE + program)
        process.communicate()
        if process.returncode == 0:
            break
    assert len(read_table_rows("scores")) == 5
    assert ["process died" in reason for reason in read_failure_reasons()] == [True]


@pytest.mark.parametrize(
    "warm_up", ["record_test_trace('One')", "record_test_trace('One'); flush()"]
)
def test_forked_children_evaluate_only_their_own_traces(python, warm_up):
    program = f"""
    configure_metric(lambda case: print(case.actual_output + "\\n", end="") or True)
    {warm_up}
    children = []
    for number in range(3):
        if not (pid := os.fork()):
            record_test_trace("One", f"child {{number}}")
            os._exit(0 if flush() and stats().scored == 1 else 1)
        children.append(pid)
    assert [os.waitpid(pid, 0)[1] for pid in children] == [0, 0, 0]
    """
    outputs = python(PROGRAM_PRELUDE + program).stdout.splitlines()
    assert sorted(outputs) == ["Hello.", "child 0", "child 1", "child 2"]
    assert len({row["trace_id"] for row in read_table_rows("scores")}) == 4


def test_fork_during_a_pydantic_model_build_does_not_deadlock_the_child(python):
    program = """
    import signal, threading
    from pydantic import BaseModel
    build_started = threading.Event()
    class Slow(BaseModel, defer_build=True):
        @classmethod
        def __get_pydantic_core_schema__(cls, source, handler):
            build_started.set()
            time.sleep(0.3)
            return handler(source)
    class Other(BaseModel, defer_build=True):
        pass
    configure_metric(lambda case: bool(Slow())); record_traces(1)
    build_started.wait()
    if not os.fork():
        signal.alarm(30)
        Other()
        os._exit(0)
    assert os.wait()[1] == 0
    """
    python(PROGRAM_PRELUDE + program)


@pytest.mark.parametrize("method", ["fork", "spawn"])
@pytest.mark.parametrize("pool", ["context.Pool(2)", "ProcessPoolExecutor(2, context)"])
def test_pool_children_store_their_traces_and_scores(python, method, pool):
    program = f"""
    import multiprocessing
    from concurrent.futures import ProcessPoolExecutor
    from evalr_tracing.tracing import dispatch
    dispatch._WRITE_THROUGH_TIMEOUT = 60  # independent of the machine's speed
    configure_metric(lambda case: True)
    @observe
    def task(number):
        record_test_trace("One")
    @observe
    def main():
        context = multiprocessing.get_context("{method}")
        with {pool} as pool:
            list(pool.map(task, range(6)))
    if __name__ == "__main__":
        main()
    """
    python(PROGRAM_PRELUDE + program)
    assert (len(read_table_rows("scores")), len(read_table_rows("spans"))) == (6, 13)


def test_worker_process_evaluates_the_work_of_a_record_only_application(monkeypatch):
    Path("settings.py").write_text(
        "from evalr_tracing import MetricCollection, configure\n"
        "from tests.support.app import is_polite\n"
        "configure(collections=[MetricCollection('One', [is_polite])], record_only=True)\n"
    )
    configure(collections=[COLLECTION], record_only=True)
    for _ in range(40):
        record_test_trace("One")
    assert flush()
    assert (stats().transferred, stats().pending, read_table_rows("scores")) == (40, 0, [])

    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    with subprocess.Popen([sys.executable, "-m", "evalr_tracing", "worker", "settings"]) as worker:
        try:
            wait_until(lambda: len(read_table_rows("scores")) == 40)
        finally:
            worker.terminate()
    assert worker.returncode == 0
    assert len(read_table_rows("workers")) == 1


@pytest.mark.parametrize(
    "server",
    [
        "uvicorn web:asgi --lifespan off --workers 2 --fd {}",
        "gunicorn web:wsgi --preload --workers 2 --bind fd://{}",
    ],
)
def test_terminated_web_server_loses_no_served_request(server):
    Path("web.py").write_text(textwrap.dedent(PROGRAM_PRELUDE + WEB_APPLICATION))
    configure(collections=[COLLECTION], record_only=True)
    record_test_trace("One")  # stays queued, so the server's parent is evaluating when it forks
    assert flush()
    with socket.create_server(("127.0.0.1", 0)) as listener:
        command = [sys.executable, "-m", *server.format(listener.fileno()).split()]
        environment = os.environ | {"PYTHONPATH": str(ROOT), "HOME": os.getcwd()}
        with subprocess.Popen(command, env=environment, pass_fds=[listener.fileno()]) as process:
            try:
                for _ in range(30):
                    with closing(HTTPConnection(*listener.getsockname(), timeout=60)) as client:
                        client.request("GET", "/")
                        assert client.getresponse().status == 200
                wait_until(lambda: len(read_table_rows("cases")) == 31)
            finally:
                process.terminate()
    configure(collections=[COLLECTION])
    wait_until(lambda: len(read_table_rows("scores")) == 31 and not read_table_rows("work"))


def test_only_sigterm_gets_a_handler(python):
    program = """
    import signal
    numbers = signal.valid_signals() - {signal.SIGTERM}
    before = [signal.getsignal(number) for number in numbers]
    record_test_trace("safety"); flush()
    assert before == [signal.getsignal(number) for number in numbers]
    """
    python(PROGRAM_PRELUDE + program)
