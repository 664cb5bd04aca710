"""Real servers on loopback: FastAPI under uvicorn, and Flask under gunicorn."""

import os
import socket
import subprocess
import sys
from collections import Counter
from contextlib import contextmanager
from pathlib import Path

import httpx2
import pytest

from tests.conftest import INTERNAL_ERROR, ROOT
from tests.support.stored_spans import count_rows, read_rows

COMMON_SOURCE = """
import os
from evalr_tracing import *

@metric
def answered(case):
    return bool(case.actual_output)

configure(collections=[MetricCollection("Answers", [answered])])

@observe(type="tool")
def lookup(word):
    return word

@observe(metric_collection="Answers")
def words(question):
    for word in ("One ", "two."):
        yield lookup(word)
    update_current_span(input=question, output="One two.")
"""
FASTAPI_SOURCE = """
import asyncio
from fastapi import Depends, FastAPI, Header, Request
from fastapi.responses import StreamingResponse

app = FastAPI()

@observe
def user(authorization: str = Header("")):
    yield "Ada"

@app.get("/stream")
@observe
async def stream(question: str, request: Request, times: int = 1):
    '''Streams a reply.'''
    return StreamingResponse(words(question))

@app.get("/who")
@observe
def who(name: str = Depends(user)) -> dict[str, str]:
    return {"name": name}

@observe
async def endless():
    while True:
        yield "more "
        await asyncio.sleep(0.01)

@app.get("/endless")
async def never_ending():
    return StreamingResponse(endless())

@app.get("/stats")
def scored():
    return {"flushed": flush(), "scored": stats().scored, "loop": current_trace_id()}
"""
FLASK_SOURCE = """
from flask import Flask, Response

app = Flask(__name__)
list(words("Before the fork."))

@app.get("/stream/<question>")
@observe
def stream(question):
    return Response(words(question))
"""


@contextmanager
def run_server(source, *command):
    """The server inherits a socket that already listens, so the first request simply waits."""
    Path("app.py").write_text(COMMON_SOURCE + source)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        server = subprocess.Popen(
            [sys.executable, "-m", *(part.format(listener.fileno()) for part in command)],
            pass_fds=[listener.fileno()],
            stderr=subprocess.PIPE,
            text=True,
            env={**os.environ, "PYTHONPATH": str(ROOT), "HOME": os.getcwd()},
        )
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        try:
            with httpx2.Client(base_url=url, timeout=60, trust_env=False) as client:
                yield client
        finally:
            server.terminate()
            errors = server.communicate(timeout=60)[1]
    assert INTERNAL_ERROR not in errors
    assert "Traceback" not in errors


def count_span_edges():
    """Count the stored spans by (parent name, name)."""
    spans = read_rows("spans")
    names = {span.span_id: span.name for span in spans}
    return Counter((names.get(span.parent_id), span.name) for span in spans)


@pytest.mark.parametrize("loop", ["asyncio", "uvloop"])
def test_fastapi_under_uvicorn(loop):
    with run_server(FASTAPI_SOURCE, "uvicorn", "app:app", "--fd={}", f"--loop={loop}") as client:
        secret = {"Authorization": "Bearer 9f8e7d6c5b4a"}
        for _ in range(3):
            assert client.get("/stream?question=Count", headers=secret).text == "One two."
        assert client.get("/stream?question=Count&times=many").status_code == 422
        assert client.get("/who", headers=secret).json() == {"name": "Ada"}
        with client.stream("GET", "/endless") as response:
            assert next(response.iter_text()).startswith("more ")
        operation = client.get("/openapi.json").json()["paths"]["/stream"]["get"]
        assert operation["description"] == "Streams a reply."
        assert [parameter["name"] for parameter in operation["parameters"]] == ["question", "times"]
        assert client.get("/stats").json() == {"flushed": True, "scored": 3, "loop": None}
    assert count_span_edges() == {
        (None, "stream"): 3,
        ("stream", "words"): 3,
        ("words", "lookup"): 6,
        **dict.fromkeys([(None, "user"), (None, "who"), (None, "endless")], 1),
    }
    spans = {span.name: span for span in read_rows("spans")}
    assert spans["words"].output == "One two."
    assert (spans["endless"].status, spans["endless"].output[:5]) == ("cancelled", "more ")
    assert not any("9f8e7d6c5b4a" in span.content for span in spans.values())


def test_flask_under_gunicorn_with_preload():
    command = ("gunicorn", "app:app", "--bind=fd://{}", "--preload", "--workers=2", "--threads=2")
    with run_server(FLASK_SOURCE, *command) as client:
        for _ in range(6):
            assert client.get("/stream/Count", headers={"Connection": "close"}).text == "One two."
    assert count_span_edges() == {
        (None, "words"): 1,
        (None, "stream"): 6,
        ("stream", "words"): 6,
        ("words", "lookup"): 14,
    }
    assert count_rows("scores") == 7
