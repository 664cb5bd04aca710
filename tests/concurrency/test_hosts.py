"""The library works under gevent, eventlet and trio, and does not change how they behave."""

import socket
import subprocess
import sys
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import anyio
import pytest

from evalr_tracing import MetricCollection, configure, evaluate_thread
from tests.support.app import read_table_rows, record_test_turn, turn_count
from tests.support.model_server import ModelServer

PATCHES = {
    "gevent": "from gevent import monkey, spawn; monkey.patch_all()",
    "eventlet": "from eventlet import monkey_patch, spawn; monkey_patch()",
}
GREENLET_PROGRAM = """
import asyncio, sys, time
from evalr_tracing import MetricCollection, configure, flush, metric, stats
from evalr_tracing.judges import ChatJudge
from evalr_tracing.metrics import PIILeakage, Toxicity
from tests.support.app import record_test_trace

@metric
def sleeps(case):
    time.sleep(0.01)
    return True

@metric
async def awaits(case):
    return await asyncio.sleep(0.01, True)

judge = ChatJudge("vllm/model", base_url=sys.argv[1], price=(0, 0))
configure(collections=[
    MetricCollection("Free", [sleeps, awaits, PIILeakage()]),
    MetricCollection("Remote", [Toxicity()], judge=judge),
])
ticks = []

def tick():
    while True:
        ticks.append(time.sleep(0.001))

spawn(tick)
for name in ["Free", "Remote"] * 20:
    record_test_trace(name)
assert flush()
assert ticks, "other greenlets run during a flush"
asyncio.run(asyncio.sleep(0))  # raises if a background loop runs on this thread
print(stats().scored)
"""
WSGI_PROGRAM = """
import asyncio
from tests.support.app import record_test_trace

def app(environ, start_response):
    record_test_trace("safety")
    try:
        asyncio.get_running_loop()  # Django's ORM refuses to run if there is one
    except RuntimeError:
        start_response("200 OK", [])
        return [b"ok"]
"""


@pytest.mark.parametrize("library", PATCHES)
def test_monkey_patched_program_gets_its_scores(python, library):
    with ModelServer() as server:
        assert python(PATCHES[library] + GREENLET_PROGRAM, server.url).stdout == "80\n"


@pytest.mark.parametrize("options", [[], ["--preload"]])
def test_gunicorn_with_gevent_serves_and_stores_every_request(options):
    Path("application.py").write_text(WSGI_PROGRAM)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        url, descriptor = f"http://127.0.0.1:{listener.getsockname()[1]}", listener.fileno()
        command = [sys.executable, "-m", "gunicorn", "-k", "gevent", "-b", f"fd://{descriptor}"]
        with subprocess.Popen(
            [*command, *options, "application:app"], pass_fds=[descriptor]
        ) as server:
            try:
                with ThreadPoolExecutor(4) as pool:
                    replies = pool.map(lambda _: urllib.request.urlopen(url).read(), range(40))
                    assert list(replies) == [b"ok"] * 40
            finally:
                server.terminate()
    assert len(read_table_rows("scores")) == 80


@pytest.mark.parametrize("backend", ["asyncio", "trio"])
def test_future_can_be_awaited(backend):
    configure(collections=[MetricCollection("Chat", [turn_count])])

    async def judge_thread():
        record_test_turn("chat")
        return await evaluate_thread("chat", "Chat")

    assert anyio.run(judge_thread, backend=backend).scores[0].value == 0.002
