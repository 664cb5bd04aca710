"""SIGTERM loses no finished span, and has the effect that it would have without the library."""

import signal
import socket
import subprocess
import sys
from http.client import HTTPConnection
from pathlib import Path

import pytest

from tests.support.app import read_table_rows, wait_until

SCRIPT = """
import os, signal, sys, time
{before}
from evalr_tracing import configure, flush, span
from tests.support.app import record_test_trace
configure()
{after}
record_test_trace("safety")
flush()
with span("session"):
    for _ in range(20):
        record_test_trace("safety")
        with span("unjudged"):
            pass
    print(flush=True)
    while True:
        time.sleep(0.05)
"""
SERVER = """
import asyncio, pathlib
from evalr_tracing import observe, update_current_span

@observe(metric_collection="safety")
async def reply(path):
    pathlib.Path(f"started{path}").touch()
    while path != "0" and not pathlib.Path("terminated").exists():
        await asyncio.sleep(0.01)
    update_current_span(input="Hi", output="Hello.")

async def app(scope, receive, send):
    if scope["type"] == "http":
        await reply(scope["path"][1:])
        await send({"type": "http.response.start", "status": 200})
        await send({"type": "http.response.body"})
"""
SERVERS = {
    "uvicorn": ["uvicorn", "--lifespan", "off", "--fd", "{}"],
    "gunicorn": ["gunicorn", "-k", "asgi", "-b", "fd://{}"],
    "preload": ["gunicorn", "--preload", "-k", "uvicorn.workers.UvicornWorker", "-b", "fd://{}"],
}
EXIT_HANDLER = "signal.signal(signal.SIGTERM, lambda *_: {}(7))"
CHAINING_HANDLER = """
previous = signal.getsignal(signal.SIGTERM)
signal.signal(signal.SIGTERM, lambda *args: (callable(previous) and previous(*args), os._exit(7)))
"""


@pytest.mark.parametrize(
    ("before", "after", "status"),
    [
        ("", "", -signal.SIGTERM),
        (EXIT_HANDLER.format("os._exit"), "", 7),
        (EXIT_HANDLER.format("sys.exit"), "", 7),
        ("", EXIT_HANDLER.format("sys.exit"), 7),
        ("", CHAINING_HANDLER, 7),
    ],
    ids=["default", "earlier _exit", "earlier exit", "later exit", "later chaining"],
)
def test_script_stores_the_spans_of_an_open_trace(python, before, after, status):
    process = python.start(SCRIPT.format(before=before, after=after))
    process.stdout.readline()
    process.terminate()
    process.communicate()
    assert process.returncode == status
    assert len(read_table_rows("cases")) == 21
    assert [row["name"] for row in read_table_rows("spans")].count("unjudged") == 20
    assert len(read_table_rows("traces")) == 2


def test_ignored_signal_stays_ignored(python):
    program = """
        import signal
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        from evalr_tracing import configure
        configure()
        signal.raise_signal(signal.SIGTERM)
        print(signal.getsignal(signal.SIGTERM).name)
    """
    assert python(program).stdout == "SIG_IGN\n"


@pytest.mark.parametrize("name", SERVERS)
def test_server_stores_the_requests_that_it_drains(name):
    Path("application.py").write_text(SERVER)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        arguments = [word.format(listener.fileno()) for word in SERVERS[name]]
        command = [sys.executable, "-m", *arguments, "application:app"]
        connections = [HTTPConnection(*listener.getsockname()) for _ in range(21)]
        with subprocess.Popen(command, pass_fds=[listener.fileno()]) as server:
            try:
                for number, connection in enumerate(connections):
                    connection.request("GET", f"/{number}", headers={"Connection": "close"})
                wait_until(lambda: len(list(Path().glob("started*"))) == 21)
                wait_until(lambda: read_table_rows("scores"))
            finally:
                server.terminate()
                Path("terminated").touch()
            assert [connection.getresponse().status for connection in connections] == [200] * 21
    assert len(read_table_rows("cases")) == 21


def test_handler_is_installed_again_at_first_use(python):
    program = """
        import signal
        from evalr_tracing import configure
        from tests.support.app import record_test_trace
        configure()
        signal.signal(signal.SIGTERM, signal.SIG_DFL)  # as gunicorn does in each worker
        record_test_trace("safety")
        signal.raise_signal(signal.SIGTERM)
    """
    process = python.start(program)
    process.communicate()
    assert process.returncode == -signal.SIGTERM
    assert len(read_table_rows("cases")) == 1


@pytest.mark.parametrize("method", ["fork", "forkserver", "spawn"])
def test_pool_terminates_a_child_that_is_in_a_c_call(python, method):
    program = """
        import multiprocessing, signal, sys
        from evalr_tracing import observe

        @observe
        def get_handler_name():
            return repr(signal.getsignal(signal.SIGTERM))

        if __name__ == "__main__":
            with multiprocessing.get_context(sys.argv[1]).Pool(1) as pool:
                for _ in range(2):  # before and after the worker's start
                    assert "SIG_DFL" in pool.apply(get_handler_name)
                pool.apply_async(sum, [range(10**12)])
    """
    python(program, method)


def test_signal_right_after_a_fork_ends_the_child(python):
    program = """
        import os, signal, time
        from evalr_tracing import configure
        configure()
        for _ in range(30):
            if not (pid := os.fork()):
                time.sleep(5)
                os._exit(0)
            os.kill(pid, signal.SIGTERM)
            assert os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]) == -signal.SIGTERM
    """
    python(program)


def test_signal_waits_for_the_schedulers_first_imports(python):
    program = """
        import signal, sys, time
        from tests.support.app import record_test_trace

        class SlowFinder:
            def find_spec(self, name, *_):
                if name == "evalr_tracing._worker.scheduler":
                    time.sleep(1.2)

        sys.meta_path.insert(0, SlowFinder())
        record_test_trace("safety")
        signal.raise_signal(signal.SIGTERM)
    """
    python.start(program).communicate()
    assert len(read_table_rows("cases")) == 1
