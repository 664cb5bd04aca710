"""Each SDK's responses and streams give the answer, the reasoning, the tokens and the cost."""

import asyncio
import base64
import gc
import inspect
import json
from contextlib import (
    AbstractAsyncContextManager,
    AbstractContextManager,
    AsyncExitStack,
    ExitStack,
)

import anthropic
import boto3
import litellm
import ollama
import openai
import pytest
from botocore.exceptions import EventStreamError
from google import genai
from langchain_anthropic import ChatAnthropic
from langchain_openai import ChatOpenAI
from llama_index.core.llms import ChatMessage
from llama_index.llms.openai_like import OpenAILike

from evalr_tracing import observe
from tests.support import responses
from tests.support.responses import (
    ANSWER,
    ANTHROPIC_MODEL,
    BEDROCK_MODEL,
    GEMINI_MODEL,
    OPENAI_MODEL,
    REASONING,
    RESPONSES,
    STREAMS,
    TOKENS,
)
from tests.support.stored_spans import read_spans

MESSAGES = [{"role": "user", "content": "When?"}]
CHAT = {"model": OPENAI_MODEL, "messages": MESSAGES}
RESPONSE = {"model": OPENAI_MODEL, "input": "When?"}
CLAUDE = {"model": ANTHROPIC_MODEL, "messages": MESSAGES, "max_tokens": 99}
GEMINI = {"model": GEMINI_MODEL, "contents": "When?"}
INTERACTION = {"model": GEMINI_MODEL, "input": "When?"}
CONVERSE = {
    "modelId": BEDROCK_MODEL,
    "messages": [{"role": "user", "content": [{"text": "When?"}]}],
}


class Clients:
    def __init__(self, url):
        options = {"base_url": url, "api_key": "dummy", "max_retries": 0}
        self.openai, self.async_openai = openai.OpenAI(**options), openai.AsyncOpenAI(**options)
        self.anthropic = anthropic.Anthropic(**options)
        self.async_anthropic = anthropic.AsyncAnthropic(**options)
        self.gemini = genai.Client(api_key="dummy", http_options={"base_url": url})
        self.bedrock = boto3.client(
            "bedrock-runtime",
            region_name="us-east-1",
            endpoint_url=url,
            aws_access_key_id="dummy",
            aws_secret_access_key="dummy",
        )
        self.litellm = CHAT | {
            "model": f"openai/{OPENAI_MODEL}",
            "api_base": url,
            "api_key": "dummy",
        }
        self.langchain_chat = ChatOpenAI(
            model=OPENAI_MODEL, use_responses_api=False, stream_usage=True, **options
        )
        self.langchain_responses = ChatOpenAI(model=OPENAI_MODEL, use_responses_api=True, **options)
        self.langchain_claude = ChatAnthropic(model=ANTHROPIC_MODEL, max_tokens=99, **options)
        self.llama_index = OpenAILike(
            model=OPENAI_MODEL, api_base=url, api_key="dummy", is_chat_model=True
        )


# By name: the wire format, and the call.
CALLS = {
    "openai chat": ("openai chat", lambda c: c.openai.chat.completions.create(**CHAT)),
    "openai parse": ("openai chat", lambda c: c.openai.chat.completions.parse(**CHAT)),
    "openai responses": ("openai responses", lambda c: c.openai.responses.create(**RESPONSE)),
    "anthropic": ("anthropic", lambda c: c.anthropic.messages.create(**CLAUDE)),
    "anthropic beta": ("anthropic", lambda c: c.anthropic.beta.messages.create(**CLAUDE)),
    "gemini": ("gemini", lambda c: c.gemini.models.generate_content(**GEMINI)),
    "gemini interaction": (
        "gemini interaction",
        lambda c: c.gemini.interactions.create(**INTERACTION),
    ),
    "bedrock": ("bedrock", lambda c: c.bedrock.converse(**CONVERSE)),
    "litellm": ("openai chat", lambda c: litellm.completion(**c.litellm)),
    "langchain chat": ("openai chat", lambda c: c.langchain_chat.invoke("When?")),
    "langchain responses": ("openai responses", lambda c: c.langchain_responses.invoke("When?")),
    "langchain anthropic": ("anthropic", lambda c: c.langchain_claude.invoke("When?")),
    "llamaindex chat": ("openai chat", lambda c: c.llama_index.chat([ChatMessage("When?")])),
    "llamaindex complete": ("openai chat", lambda c: c.llama_index.complete("When?")),
}
STREAM_CALLS = {
    "openai chat": ("openai chat", lambda c: c.openai.chat.completions.create(**CHAT, stream=True)),
    "openai chat helper": ("openai chat", lambda c: c.openai.chat.completions.stream(**CHAT)),
    "openai responses": (
        "openai responses",
        lambda c: c.openai.responses.create(**RESPONSE, stream=True),
    ),
    "openai responses helper": (
        "openai responses",
        lambda c: c.openai.responses.stream(**RESPONSE),
    ),
    "anthropic": ("anthropic", lambda c: c.anthropic.messages.create(**CLAUDE, stream=True)),
    "anthropic helper": ("anthropic", lambda c: c.anthropic.messages.stream(**CLAUDE)),
    "gemini": ("gemini", lambda c: c.gemini.models.generate_content_stream(**GEMINI)),
    "gemini interaction": (
        "gemini interaction",
        lambda c: c.gemini.interactions.create(**INTERACTION, stream=True),
    ),
    "bedrock": ("bedrock", lambda c: c.bedrock.converse_stream(**CONVERSE)),
    "litellm": (
        "openai chat",
        lambda c: litellm.completion(
            **c.litellm, stream=True, stream_options={"include_usage": True}
        ),
    ),
    "langchain chat": ("openai chat", lambda c: c.langchain_chat.stream("When?")),
    "langchain responses": ("openai responses", lambda c: c.langchain_responses.stream("When?")),
    "langchain anthropic": ("anthropic", lambda c: c.langchain_claude.stream("When?")),
    "llamaindex": ("openai chat", lambda c: c.llama_index.stream_chat([ChatMessage("When?")])),
}
ASYNC_STREAM_CALLS = {
    "openai chat": (
        "openai chat",
        lambda c: c.async_openai.chat.completions.create(**CHAT, stream=True),
    ),
    "openai chat helper": ("openai chat", lambda c: c.async_openai.chat.completions.stream(**CHAT)),
    "anthropic": ("anthropic", lambda c: c.async_anthropic.messages.create(**CLAUDE, stream=True)),
    "anthropic helper": ("anthropic", lambda c: c.async_anthropic.messages.stream(**CLAUDE)),
    "gemini": ("gemini", lambda c: c.gemini.aio.models.generate_content_stream(**GEMINI)),
    "langchain": ("anthropic", lambda c: c.langchain_claude.astream("When?")),
}
# These wrappers drop `reasoning_content` before the application sees it.
WITHOUT_REASONING = ("langchain chat", "llamaindex complete")


@pytest.fixture
def clients(server):
    return Clients(server.url)


def observe_call(name, function):
    """A Converse response does not name its model."""
    return observe(
        function, capture_input=False, model=BEDROCK_MODEL if name == "bedrock" else None
    )


def assert_call_is_recorded(name, wire_format):
    (span,) = read_spans()
    assert span.status == "ok"
    assert {key: vars(span).get(key) for key in TOKENS} == TOKENS
    assert span.model == (RESPONSES[wire_format][1] or BEDROCK_MODEL)
    assert span.cost > 0
    assert vars(span).get("reasoning") == (None if name in WITHOUT_REASONING else REASONING)
    return span


def iterate_chunks(stream):
    with ExitStack() as stack:
        if isinstance(stream, AbstractContextManager):
            stream = stack.enter_context(stream)
        yield from stream["stream"] if isinstance(stream, dict) else stream


@pytest.mark.parametrize("name", CALLS)
def test_response_is_judged_as_its_answer_and_priced(server, clients, submit_case, name):
    wire_format, call = CALLS[name]
    server.reply = RESPONSES[wire_format][0]
    response = observe_call(name, call)(clients)
    assert_call_is_recorded(name, wire_format)
    assert submit_case(output=response).actual_output == ANSWER


@pytest.mark.parametrize("name", STREAM_CALLS)
def test_yielded_chunks_give_answer_and_usage(server, clients, submit_case, name):
    wire_format, call = STREAM_CALLS[name]
    server.reply = STREAMS[wire_format][0]
    chunks = list(observe_call(name, iterate_chunks)(call(clients)))
    assert assert_call_is_recorded(name, wire_format).output == ANSWER
    assert submit_case(output=chunks).actual_output == ANSWER


@pytest.mark.parametrize("name", sorted(STREAM_CALLS.keys() - {"litellm"}))
def test_returned_stream_is_followed_and_keeps_its_type(server, clients, name):
    wire_format, call = STREAM_CALLS[name]
    server.reply = STREAMS[wire_format][0]
    plain, observed = call(clients), observe_call(name, call)(clients)
    assert type(observed) is type(plain)
    assert read_spans() == []
    assert [*map(type, iterate_chunks(observed))] == [*map(type, iterate_chunks(plain))]
    assert assert_call_is_recorded(name, wire_format).output == ANSWER


@pytest.mark.parametrize("name", ASYNC_STREAM_CALLS)
def test_returned_async_stream_is_followed(server, clients, name):
    wire_format, call = ASYNC_STREAM_CALLS[name]
    server.reply = STREAMS[wire_format][0]

    @observe
    async def open_stream():
        return await result if inspect.isawaitable(result := call(clients)) else result

    async def read_stream():
        async with AsyncExitStack() as stack:
            if isinstance(stream := await open_stream(), AbstractAsyncContextManager):
                stream = await stack.enter_async_context(stream)
            return [chunk async for chunk in stream]

    assert asyncio.run(read_stream())
    assert assert_call_is_recorded(name, wire_format).output == ANSWER


@pytest.mark.parametrize("name", ["openai chat", "anthropic", "anthropic helper", "bedrock"])
def test_closing_returned_stream_ends_span_as_partial(server, clients, name):
    wire_format, call = STREAM_CALLS[name]
    server.reply = STREAMS[wire_format][0]
    result = observe_call(name, call)(clients)
    stream = result["stream"] if name == "bedrock" else result.__enter__()
    chunks = iter(stream)
    next(chunks)
    stream.close()
    assert [span.status for span in read_spans()] == ["partial"]


@pytest.mark.parametrize("name", ["openai chat", "anthropic"])
def test_closing_returned_async_stream_ends_span_as_partial(server, clients, name):
    wire_format, call = ASYNC_STREAM_CALLS[name]
    server.reply = STREAMS[wire_format][0]

    @observe
    async def open_stream():
        return await call(clients)

    async def close_early():
        async with await open_stream() as stream:
            await anext(stream)
        assert stream.response.is_closed
        assert [span.status for span in read_spans()] == ["partial"]

    asyncio.run(close_early())


@pytest.mark.parametrize("name", ["openai chat", "anthropic"])
def test_dropped_stream_closes_its_connection_without_gc(server, clients, name):
    wire_format, call = STREAM_CALLS[name]
    server.reply = STREAMS[wire_format][0]
    gc.disable()
    try:
        stream = observe_call(name, call)(clients)
        next(stream)
        response = stream.response
        del stream
        assert response.is_closed
        assert [span.status for span in read_spans()] == ["partial"]
    finally:
        gc.enable()


@pytest.mark.parametrize(
    ("name", "error_event", "error_type"),
    [
        ("openai chat", {"error": {"message": "Overloaded"}}, openai.APIError),
        ("bedrock", {"throttlingException": {"message": "Overloaded"}}, EventStreamError),
    ],
)
def test_error_in_returned_stream_reaches_consumer_and_span(
    server, clients, name, error_event, error_type
):
    server.reply = [*STREAMS[name][0][:3], error_event]
    with pytest.raises(error_type, match="Overloaded"):
        list(iterate_chunks(observe_call(name, STREAM_CALLS[name][1])(clients)))
    assert [(span.status, span.output) for span in read_spans()] == [("error", responses.PIECES[0])]


def test_failed_request_of_stream_manager_ends_span_as_error(server, clients):
    server.reply, server.status = {"error": {"message": "Invalid"}}, 400
    manager = observe(lambda: clients.anthropic.messages.stream(**CLAUDE))()
    with pytest.raises(anthropic.BadRequestError), manager:
        pass
    assert [span.status for span in read_spans()] == ["error"]


def test_stream_returned_through_two_functions_is_counted_once(server, clients):
    server.reply = STREAMS["openai chat"][0]
    call = observe_call("openai chat", STREAM_CALLS["openai chat"][1])
    list(observe(lambda: call(clients))())
    outer, inner = read_spans()
    assert (outer.output, inner.output) == (ANSWER, ANSWER)
    assert (vars(outer).get("cost"), inner.cost > 0) == (None, True)


def test_bedrock_invoke_model_stream_is_followed(server, clients):
    def encode(event):
        return base64.b64encode(json.dumps(event).encode()).decode()

    server.reply = [{"chunk": {"bytes": encode(event)}} for event in STREAMS["anthropic"][0]]
    invoke = observe(clients.bedrock.invoke_model_with_response_stream)
    list(invoke(modelId=BEDROCK_MODEL, body="{}")["body"])
    assert assert_call_is_recorded("bedrock", "anthropic").output == ANSWER


def test_ollama_gives_answer_and_tokens_and_no_cost(server, submit_case):
    def build_chunk(done, **message):
        counts = {"prompt_eval_count": 1000, "eval_count": 50} if done else {}
        return {
            "model": "deepseek-r1",
            "done": done,
            "message": {"role": "assistant"} | message,
        } | counts

    chat = observe(ollama.Client(host=server.url).chat)
    server.reply = [build_chunk(False, thinking=REASONING), build_chunk(True, content=ANSWER)]
    list(chat("deepseek-r1", MESSAGES, stream=True))
    server.reply = build_chunk(True, thinking=REASONING, content=ANSWER)
    response = chat("deepseek-r1", MESSAGES)
    spans = read_spans()
    details = [(span.reasoning, span.input_tokens, vars(span).get("cost")) for span in spans]
    assert details == [(REASONING, 1000, None)] * 2
    assert spans[0].output == submit_case(output=response).actual_output == ANSWER
