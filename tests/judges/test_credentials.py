"""Token functions and extra headers. tests/integration/providers tests the cloud identities."""

import asyncio
import threading
from itertools import count

import pytest

from evalr_tracing import MetricCollection, observe, update_current_span
from evalr_tracing._cost.meter import CostMeter
from evalr_tracing._runtime.judge_registry import resolve_judge
from evalr_tracing.judges import Answer, ChatJudge, DecisionJudge, JudgeUnavailableError
from evalr_tracing.metrics import Toxicity
from evalr_tracing.testing import capture_scores
from tests.support.judging import ALL_QUESTION_KINDS, RAG, ask_questions
from tests.support.model_server import ModelServer, Reply

GPT, CLAUDE, JEV = "openai/gpt-6-luna", "anthropic/claude-haiku-4-5", "typesafe/jev-latest"
QUESTIONS = ALL_QUESTION_KINDS[:1]


@pytest.fixture
def server():
    with ModelServer() as server:
        yield server


def ask_question(judge):
    return ask_questions(judge, RAG, QUESTIONS)[0]


@pytest.mark.parametrize(
    ("judge_class", "model"),
    [(ChatJudge, GPT), (ChatJudge, CLAUDE), (ChatJudge, "azure/a"), (DecisionJudge, JEV)],
)
def test_token_function_gives_a_bearer_token_for_each_attempt(server, judge_class, model):
    numbers = count(1)
    server.script(Reply(503, headers={"retry-after-ms": "1"}))
    judge = judge_class(model, base_url=server.url, api_key=lambda: f"token-{next(numbers)}\n")
    assert ask_question(judge).value is True
    headers = [request.headers for request in server.requests]
    assert [header["authorization"] for header in headers] == ["Bearer token-1", "Bearer token-2"]
    assert not headers[0].keys() & {"api-key", "x-api-key"}


def test_async_token_function_works_in_the_worker(server):
    async def get_token():
        await asyncio.sleep(0)
        return "token"

    @observe(metric_collection="Safety")
    def record_answer():
        update_current_span(output="Hello.")

    judge = ChatJudge(GPT, base_url=server.url, api_key=get_token)
    with capture_scores(
        collections=[MetricCollection("Safety", [Toxicity()])], judge=judge
    ) as scores:
        record_answer()
    assert [score.passed for score in scores] == [True]
    assert server.requests[0].headers["authorization"] == "Bearer token"


def test_blocking_token_function_does_not_block_the_event_loop(server):
    entered, released = threading.Event(), threading.Event()

    def get_token():
        entered.set()
        return "token" if released.wait(30) else "timed-out"

    async def ask_and_release():
        judge = ChatJudge(GPT, base_url=server.url, api_key=get_token)
        task = asyncio.create_task(judge.answer(RAG, QUESTIONS))
        await asyncio.to_thread(entered.wait)
        released.set()
        return await task

    assert asyncio.run(ask_and_release()) == [Answer(True)]
    assert server.requests[0].headers["authorization"] == "Bearer token"


def test_token_error_is_retried_for_free_and_its_message_is_omitted(server):
    def get_token():
        raise ConnectionError("client_secret=hunter2")

    with CostMeter() as meter:
        error = ask_question(ChatJudge(GPT, base_url=server.url, api_key=get_token, price=(1, 1)))
    assert isinstance(error, JudgeUnavailableError)
    assert "the api_key= function raised ConnectionError" in str(error)
    assert "hunter2" not in str(error)
    assert (meter.cost, server.requests) == (0, [])


def test_token_function_is_subject_to_the_timeout(server):
    released = threading.Event()
    judge = ChatJudge(GPT, base_url=server.url, api_key=released.wait, price=(1, 1), timeout=0.05)
    with CostMeter() as meter:
        error = ask_question(judge)
    released.set()
    assert "did not return within timeout=0.05 s" in str(error)
    assert (meter.cost, server.requests) == (0, [])


@pytest.mark.parametrize("token", [None, "", b"hunter2", "hunter2\r\nx-other: 1"])
def test_invalid_token_is_a_permanent_error(server, token):
    error = ask_question(ChatJudge(GPT, base_url=server.url, api_key=lambda: token))
    assert "must return a str" in str(error)
    assert "hunter2" not in str(error)
    assert not isinstance(error, JudgeUnavailableError)


def test_extra_headers_are_sent_but_are_not_in_the_version(server):
    headers = {"Anthropic-Version": "2023-06-01", "X-Gateway-Key": "hunter2"}
    settings = {"model": CLAUDE, "base_url": server.url, "api_key": "key"}
    judge = resolve_judge(settings | {"headers": headers})
    ask_question(judge)
    expected = {"anthropic-version": "2023-06-01", "x-gateway-key": "hunter2", "x-api-key": "key"}
    assert server.requests[0].headers.items() >= expected.items()
    assert judge.version == resolve_judge(settings).version


def test_authorization_header_replaces_the_environment_key(server, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_BASE_URL", server.url)
    monkeypatch.setenv("ANTHROPIC_API_KEY", "hunter2")
    server.script(Reply(401))
    error = ask_question(ChatJudge(CLAUDE, headers={"Authorization": "Basic abc"}))
    assert "Check headers=" in str(error)
    assert server.requests[0].headers["authorization"] == "Basic abc"
    assert "x-api-key" not in server.requests[0].headers


def test_static_entra_token_is_sent_as_a_bearer_token(server, monkeypatch):
    monkeypatch.setenv("AZURE_OPENAI_ENDPOINT", server.url)
    monkeypatch.setenv("AZURE_OPENAI_AD_TOKEN", "from.the.environment")
    monkeypatch.delenv("AZURE_OPENAI_API_KEY", raising=False)
    for api_key in (None, "from.an.argument"):
        ask_question(ChatJudge("azure/a", api_key=api_key))
    assert [(r.headers["authorization"], r.headers.get("api-key")) for r in server.requests] == [
        ("Bearer from.the.environment", None),
        ("Bearer from.an.argument", None),
    ]


def test_missing_extra_error_names_the_key_and_the_install_command(python):
    program = """
    import os, sys
    sys.modules.update(dict.fromkeys(["azure", "google", "botocore"]))
    os.environ.clear()
    os.environ.update(
        AZURE_OPENAI_ENDPOINT="http://127.0.0.1:9", GOOGLE_CLOUD_PROJECT="a", AWS_REGION="us-east-1"
    )
    from evalr_tracing.judges import ChatJudge

    for provider in ("azure", "vertex", "bedrock"):
        try:
            ChatJudge(f"{provider}/a")
        except ValueError as error:
            print(error)
    """
    messages = python(program).stdout.splitlines()
    expected = {
        "azure": "AZURE_OPENAI_API_KEY",
        "vertex": "api_key=",
        "bedrock": "AWS_BEARER_TOKEN",
    }
    for message, (extra, setting) in zip(messages, expected.items(), strict=True):
        assert setting in message
        assert f"pip install '.[{extra}]'" in message
