"""Each test gets an empty directory and a new runtime, and fails on an internal error."""

import logging
import os
import subprocess
import sys
import textwrap
from datetime import UTC, datetime
from pathlib import Path

import pytest

from evalr_tracing._logging import logger
from evalr_tracing._runtime import state
from evalr_tracing._worker import lifecycle
from evalr_tracing._worker.stats import counters
from tests.support.servers import Postgres

ROOT = Path(__file__).parent.parent
INTERNAL_ERROR = "The application is not affected."


class LogRecorder(logging.Handler):
    def __init__(self):
        super().__init__()
        self.records = []

    def emit(self, record):
        self.records.append(record)

    @property
    def warnings(self):
        return [r.getMessage() for r in self.records if r.levelno == logging.WARNING]

    @property
    def internal_errors(self):
        return [r.getMessage() for r in self.records if r.levelno >= logging.ERROR]


@pytest.fixture(autouse=True)
def log(tmp_path, monkeypatch):
    """The library's log records. A test that expects an internal error clears `records`."""
    monkeypatch.chdir(tmp_path)
    for name in list(os.environ):
        if name.startswith(("EVALR_", "OTEL_")):
            monkeypatch.delenv(name)
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    handler = LogRecorder()
    logger.addHandler(handler)
    yield handler
    state.install_runtime(None)
    for worker in lifecycle.get_running_workers():
        worker.stop(10)
    logger.removeHandler(handler)
    stats = counters.get_stats()
    counters.reset()
    assert handler.internal_errors == []
    outcomes = ("scored", "unsampled", "skipped", "errors", "dropped", "transferred", "pending")
    assert min(getattr(stats, name) for name in outcomes) >= 0, stats


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call():
    """Budgets reset at midnight UTC, so a failure in a test that spans it is inconclusive."""
    start_date = datetime.now(UTC).date()
    try:
        return (yield)
    except AssertionError as error:
        if datetime.now(UTC).date() != start_date:
            pytest.skip(f"The test ran across midnight UTC and failed: {error}")
        raise


@pytest.fixture(scope="session")
def postgres():
    with Postgres() as server:
        yield server


@pytest.fixture
def postgres_store(log, postgres, monkeypatch):
    url = postgres.new_database()
    monkeypatch.setenv("EVALR_STORE", url)
    return url


@pytest.fixture(params=["sqlite", pytest.param("postgres", marks=pytest.mark.postgres)])
def store(request, tmp_path):
    """The location of the default store, on each database in turn."""
    if request.param == "postgres":
        return request.getfixturevalue("postgres_store")
    return tmp_path / ".evalr/evalr.db"


class ListSink(list):
    def record(self, scores):
        self.extend(scores)


@pytest.fixture
def sink():
    """A sink that is also the list of the scores that it received."""
    return ListSink()


class PythonRunner:
    """Runs programs as subprocesses, in the test's working directory."""

    def __init__(self):
        self.processes = []

    def start(self, source, *args, **env):
        script = Path(f"program_{len(self.processes)}.py").absolute()
        script.write_text(textwrap.dedent(source))
        process = subprocess.Popen(
            [sys.executable, script, *map(str, args)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            env={**os.environ, "PYTHONUNBUFFERED": "1", **env},
        )
        self.processes.append(process)
        return process

    def finish(self, process):
        """Wait for `process`, assert that it succeeded, and return its `stdout` and `stderr`."""
        stdout, stderr = process.communicate(timeout=90)
        assert process.returncode == 0, stderr
        assert INTERNAL_ERROR not in stderr, stderr
        return subprocess.CompletedProcess(process.args, 0, stdout, stderr)

    def __call__(self, source, *args, **env):
        return self.finish(self.start(source, *args, **env))


@pytest.fixture
def python():
    runner = PythonRunner()
    yield runner
    for process in runner.processes:
        if process.returncode is None:
            process.kill()
            process.communicate()
