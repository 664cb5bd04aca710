"""Our requests, and the loopback server's replies, against the providers' own SDKs."""

import anthropic
import openai
import pytest
from anthropic.types import Message
from anthropic.types.message_create_params import MessageCreateParamsNonStreaming
from openai.lib._pydantic import _ensure_strict_json_schema
from openai.types.chat import ChatCompletion
from openai.types.chat.completion_create_params import CompletionCreateParamsNonStreaming
from openai.types.decision import Decision
from openai.types.decision_create_params import DecisionCreateParams
from pydantic import TypeAdapter
from typesafe_sdk._schemas.models import SystemOneRequest, SystemOneResponse

from evalr_tracing.judges import ChatJudge, DecisionJudge
from tests.support.judging import ALL_QUESTION_KINDS, RAG, ask_questions
from tests.support.model_server import ModelServer, Reply


def capture_exchange(judge_type, model):
    """Return the request that a judge sends for every kind of question, and the response."""
    replies = []
    with ModelServer(respond=lambda _: Reply(edit=replies.append)) as server:
        answers = ask_questions(
            judge_type(model, base_url=server.url, api_key="key"), RAG, ALL_QUESTION_KINDS
        )
    assert not [answer for answer in answers if isinstance(answer, Exception)]
    return server.requests[0], replies[0]


@pytest.mark.parametrize(
    ("judge_type", "model", "request_type", "reply_type"),
    [
        (ChatJudge, "openai/gpt-6-luna", CompletionCreateParamsNonStreaming, ChatCompletion),
        (ChatJudge, "gemini/gemini-2.5-pro", CompletionCreateParamsNonStreaming, ChatCompletion),
        (ChatJudge, "anthropic/claude-haiku-4-5", MessageCreateParamsNonStreaming, Message),
        (DecisionJudge, "openai-decisions/gpt-6-luna", DecisionCreateParams, Decision),
        (DecisionJudge, "typesafe/jev-latest", SystemOneRequest, SystemOneResponse),
    ],
)
def test_request_and_response_match_the_sdk_types(judge_type, model, request_type, reply_type):
    request, reply = capture_exchange(judge_type, model)
    adapter = TypeAdapter(request_type)
    # Validation drops unknown fields, so a misspelt one would be missing afterwards.
    validated = adapter.validate_python(request.body)
    assert to_json_value(validated) == request.body
    reply_type.model_validate(reply)


def to_json_value(value):
    """Also consumes the iterables that pydantic validates lazily."""
    if hasattr(value, "model_dump"):
        return value.model_dump(exclude_unset=True)
    if isinstance(value, dict):
        return {key: to_json_value(inner) for key, inner in value.items()}
    return value if isinstance(value, str | int) else [to_json_value(inner) for inner in value]


def test_schema_is_already_strict_for_the_openai_sdk():
    schema, same = (capture_exchange(ChatJudge, "openai/gpt-6-luna")[0].schema for _ in range(2))
    assert _ensure_strict_json_schema(same, path=(), root=same) == schema


def test_schema_is_unchanged_by_the_anthropic_sdk():
    schema = capture_exchange(ChatJudge, "anthropic/claude-haiku-4-5")[0].schema
    assert anthropic.transform_schema(schema) == schema


def test_path_and_headers_match_the_sdks():
    chat, _ = capture_exchange(ChatJudge, "openai/gpt-6-luna")
    messages, _ = capture_exchange(ChatJudge, "anthropic/claude-haiku-4-5")
    with ModelServer() as server:
        openai.OpenAI(base_url=server.url, api_key="key").chat.completions.create(**chat.body)
        root = server.url.removesuffix("/v1")
        anthropic.Anthropic(base_url=root, api_key="key").messages.create(**messages.body)
    for actual, expected, header in zip(
        (chat, messages), server.requests, ("authorization", "anthropic-version"), strict=True
    ):
        assert (actual.path, actual.headers[header]) == (expected.path, expected.headers[header])
