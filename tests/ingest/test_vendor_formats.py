"""Each vendor's wire format gives the same text, reasoning, tool calls, passages and media."""

import base64
import json
import random
from contextlib import suppress

import pytest

from evalr_tracing._ingest.messages import extract_text, get_latest_exchange, parse_tool_result
from evalr_tracing._model.errors import SanitizedError
from tests.support.responses import (
    ANSWER,
    PASSAGE,
    REASONING,
    RESPONSES,
    STREAMS,
    build_anthropic_message,
    build_bedrock_response,
    build_chat_chunks,
    build_chat_completion,
    build_gemini_response,
    build_message_item,
    build_openai_response,
)

DATA = base64.b64encode(random.Random(0).randbytes(600)).decode()
TEXT = {"type": "text", "text": ANSWER}
ARGUMENTS = {"topic": "refund"}
JSON_ARGUMENTS = '{"topic": "refund"}'
SEARCH = {"type": "server_tool_use", "id": "1", "name": "web_search", "input": ARGUMENTS}
SEARCH_HITS = [{"type": "web_search_result", "title": "FAQ", "url": "u", "encrypted_content": DATA}]
CHAT_CHUNKS = build_chat_chunks({"reasoning_content": REASONING}, {"content": ANSWER})
MCP_CALL = {"type": "mcp_call", "id": "1", "name": "get_policy", "arguments": JSON_ARGUMENTS}


def build_assistant_message(*content):
    return {"role": "assistant", "content": list(content)}


WITH_REASONING = {
    **{name: response for name, (response, _) in RESPONSES.items()},
    **{f"{name} chunks": chunks for name, (chunks, _) in STREAMS.items()},
    "think tags": f"<think>{REASONING}</think>\n{ANSWER}",
    "closing tag only": f"{REASONING}\n</think>\n\n{ANSWER}",
    "tags in message": build_chat_completion(content=f"<think>{REASONING}</think>{ANSWER}"),
    "tags across chunks": build_chat_chunks(
        {"content": f"{REASONING}</th"}, {"content": f"ink>{ANSWER}"}
    ),
    "openrouter": build_chat_completion(content=ANSWER, reasoning=REASONING),
    "mistral": build_chat_completion(
        content=[{"type": "thinking", "thinking": [{"type": "text", "text": REASONING}]}, TEXT]
    ),
    "commentary": build_openai_response(
        build_message_item(REASONING, phase="commentary"),
        build_message_item(ANSWER, phase="final_answer"),
    ),
    "responses output": build_openai_response()["output"],
    "anthropic content": build_anthropic_message()["content"],
    "gemini parts": build_gemini_response()["candidates"][0]["content"]["parts"],
    "gemini candidate": build_gemini_response()["candidates"][0],
    "unknown block": [{"type": "container_upload"}, *build_anthropic_message()["content"]],
    "serialized response": json.dumps(build_anthropic_message()),
    "azure chunks": [{"choices": [], "prompt_filter_results": []}, *CHAT_CHUNKS],
    "langgraph chunks": [
        [{"type": "AIMessageChunk", "content": [block]}, {"langgraph_node": "agent"}]
        for block in ({"type": "reasoning", "reasoning": REASONING}, TEXT)
    ],
    "bedrock output": build_bedrock_response()["output"],
    "bedrock content": build_bedrock_response()["output"]["message"]["content"],
    "langchain": {
        "type": "ai",
        "content": ANSWER,
        "additional_kwargs": {"reasoning_content": REASONING},
    },
    "langchain blocks": {
        "type": "ai",
        "content": [{"type": "reasoning", "reasoning": REASONING}, TEXT],
    },
    "llamaindex": {
        "message": {
            "role": "assistant",
            "blocks": [
                {"block_type": "thinking", "content": REASONING},
                {"block_type": "text", "text": ANSWER},
            ],
        }
    },
    "ollama chat": {
        "model": "m",
        "done": True,
        "message": {"role": "assistant", "content": ANSWER, "thinking": REASONING},
    },
    "ollama generate": {"model": "m", "done": True, "response": ANSWER, "thinking": REASONING},
    "genai conventions": [
        {
            "role": "assistant",
            "parts": [
                {"type": "reasoning", "content": REASONING},
                {"type": "text", "content": ANSWER},
            ],
        }
    ],
}
WITH_PASSAGE = {
    "file search": build_openai_response(
        {
            "type": "file_search_call",
            "id": "1",
            "queries": ["refund"],
            "results": [{"text": PASSAGE}],
        },
        build_message_item(ANSWER),
    ),
    "openai web search": build_openai_response(
        {
            "type": "web_search_call",
            "id": "1",
            "action": ARGUMENTS,
            "results": [{"snippet": PASSAGE}],
        },
        build_message_item(ANSWER),
    ),
    "mcp call": build_openai_response(MCP_CALL | {"output": PASSAGE}, build_message_item(ANSWER)),
    "anthropic web search": build_anthropic_message(
        SEARCH,
        {"type": "web_search_tool_result", "tool_use_id": "1", "content": SEARCH_HITS},
        TEXT | {"citations": [{"cited_text": PASSAGE}]},
    ),
    "anthropic web fetch": build_anthropic_message(
        SEARCH,
        {
            "type": "web_fetch_tool_result",
            "tool_use_id": "1",
            "content": {"type": "web_fetch_result", "content": {"source": {"data": PASSAGE}}},
        },
        TEXT,
    ),
    "gemini grounding": build_gemini_response(
        groundingMetadata={
            "groundingChunks": [{"web": {"uri": "u"}}, {"retrievedContext": {"text": PASSAGE}}]
        }
    ),
    "bedrock citations": build_bedrock_response(
        {
            "citationsContent": {
                "content": [{"text": ANSWER}],
                "citations": [{"sourceContent": [{"text": PASSAGE}]}],
            }
        }
    ),
    "llamaindex": {"response": ANSWER, "source_nodes": [{"node": {"text": PASSAGE}, "score": 1}]},
}
# Each takes the result's text and whether it is a failure, and gives a call and its result.
TOOL_EXCHANGES = {
    "anthropic": lambda text, failed: [
        build_assistant_message(
            {"type": "tool_use", "id": "1", "name": "get_policy", "input": ARGUMENTS}
        ),
        {
            "role": "user",
            "content": [
                {"type": "tool_result", "tool_use_id": "1", "content": text, "is_error": failed}
            ],
        },
    ],
    "bedrock": lambda text, failed: [
        build_assistant_message(
            {"toolUse": {"toolUseId": "1", "name": "get_policy", "input": ARGUMENTS}}
        ),
        {
            "role": "user",
            "content": [
                {
                    "toolResult": {
                        "toolUseId": "1",
                        "content": [{"text": text}],
                        "status": "error" if failed else "success",
                    }
                }
            ],
        },
    ],
    "gemini": lambda text, failed: [
        {"role": "model", "parts": [{"functionCall": {"name": "get_policy", "args": ARGUMENTS}}]},
        {
            "role": "user",
            "parts": [
                {
                    "functionResponse": {
                        "name": "get_policy",
                        "response": {"error" if failed else "result": text},
                    }
                }
            ],
        },
    ],
    "gemini interaction": lambda text, failed: [
        build_assistant_message(
            {"type": "function_call", "id": "1", "name": "get_policy", "arguments": ARGUMENTS},
            {"type": "function_result", "call_id": "1", "result": text, "is_error": failed},
        )
    ],
    "langchain": lambda text, failed: [
        {
            "type": "ai",
            "content": [{"type": "tool_use", "id": "1", "name": "get_policy", "input": ARGUMENTS}],
            "tool_calls": [{"id": "1", "name": "get_policy", "args": ARGUMENTS}],
        },
        {
            "type": "tool",
            "tool_call_id": "1",
            "content": text,
            "status": "error" if failed else "success",
        },
    ],
    "responses": lambda text, failed: [
        {
            "type": "function_call",
            "call_id": "1",
            "name": "get_policy",
            "arguments": JSON_ARGUMENTS,
        },
        {
            "type": "function_call_output",
            "call_id": "1",
            "output": text,
            "status": "failed" if failed else None,
        },
    ],
    "responses mcp": lambda text, failed: [MCP_CALL | {"error" if failed else "output": text}],
}
MEDIA_PARTS = {
    "openai image": {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{DATA}"}},
    "openai image link": {"type": "image_url", "image_url": {"url": "https://shop.example/a.png"}},
    "openai audio": {"type": "input_audio", "input_audio": {"data": DATA, "format": "wav"}},
    "responses file": {"type": "input_file", "filename": "a.pdf", "file_data": DATA},
    "anthropic": {"type": "document", "source": {"type": "base64", "data": DATA}},
    "gemini": {"inlineData": {"mimeType": "image/png", "data": DATA}},
    "bedrock": {"image": {"format": "png", "source": {"bytes": "<600 bytes>"}}},
    "langchain": {"type": "image", "base64": DATA, "mime_type": "image/png"},
    "llamaindex": {"block_type": "image", "image": "<800 bytes>"},
}


@pytest.mark.parametrize("name", WITH_REASONING)
def test_reasoning_is_separated_from_answer(name):
    extracted = extract_text("assistant", WITH_REASONING[name])
    assert (extracted.text, extracted.reasoning) == (ANSWER, REASONING)


def test_think_tags_in_user_text_are_kept():
    assert extract_text("user", "<think>Hm.</think> Why?").text == "<think>Hm.</think> Why?"


def test_message_items_of_one_response_are_joined():
    response = build_openai_response(
        build_message_item("Refunds take "), build_message_item("30 days.")
    )
    assert extract_text("assistant", response).text == ANSWER


@pytest.mark.parametrize("name", WITH_PASSAGE)
def test_server_tool_gives_passages_and_is_not_pending(name):
    extracted = extract_text("assistant", WITH_PASSAGE[name])
    assert (extracted.text, extracted.passages) == (ANSWER, [PASSAGE])
    assert not get_latest_exchange(WITH_PASSAGE[name])[-1].has_pending_calls
    assert DATA not in str(extracted)


@pytest.mark.parametrize("has_failed", [False, True])
@pytest.mark.parametrize("name", TOOL_EXCHANGES)
def test_tool_result_is_output_or_error_by_its_flag(name, has_failed):
    messages = [*TOOL_EXCHANGES[name]("Text.", has_failed), build_assistant_message(TEXT)]
    extracted = extract_text("assistant", [{"role": "user", "content": "When?"}, *messages])
    (call,) = extracted.tool_calls
    assert (call["name"], call["input_parameters"]) == ("get_policy", ARGUMENTS)
    expected = (None, "Text.", []) if has_failed else ("Text.", None, ["Text."])
    assert (call["output"], call.get("error"), extracted.passages) == expected


@pytest.mark.parametrize(
    ("content", "error"),
    [
        ({"type": "web_search_tool_result_error", "error_code": "unavailable"}, "unavailable"),
        ({"type": "bash_code_execution_result", "return_code": 1, "stderr": "No file"}, "No file"),
    ],
)
def test_server_tool_reports_failure_in_its_content(content, error):
    result = {"type": "web_search_tool_result", "tool_use_id": "1", "content": content}
    extracted = extract_text("assistant", build_anthropic_message(SEARCH, result, TEXT))
    assert [call["error"] for call in extracted.tool_calls] == [error]


def test_calls_without_ids_take_results_in_order():
    calls = [{"functionCall": {"name": "get_price", "args": {"id": n}}} for n in (1, 2)]
    results = [
        {"functionResponse": {"name": "get_price", "response": {"result": n}}} for n in (10, 20)
    ]
    messages = [{"role": "model", "parts": calls}, {"role": "user", "parts": results}]
    assert [call["output"] for call in extract_text("assistant", messages).tool_calls] == [10, 20]


@pytest.mark.parametrize(
    ("value", "output", "error"),
    [
        ({"content": [TEXT], "isError": True}, None, ANSWER),
        ({"content": [], "is_error": True}, None, "The tool reported a failure."),
        ({"content": [TEXT]}, ANSWER, None),
        ({"content": [], "structuredContent": {"days": 30}, "isError": False}, {"days": 30}, None),
        ({"content": [TEXT, {"type": "image", "data": DATA}]}, f"{ANSWER}\n[media omitted]", None),
        ('{"content": [{"type": "text", "text": "Down"}], "isError": true}', None, "Down"),
        (
            {"type": "tool_result", "tool_use_id": "1", "content": "Down", "is_error": True},
            None,
            "Down",
        ),
        ({"isError": True, "content": "Down"}, None, "Down"),
        ({"jsonrpc": "2.0", "result": {"content": [TEXT], "isError": True}}, None, ANSWER),
        ({"jsonrpc": "2.0", "error": {"code": -32602, "message": "Down"}}, None, "Down"),
        ({"function_response": {"name": "f", "response": {"error": "Down"}}}, None, "Down"),
        ({"type": "function_call_output", "call_id": "1", "output": ANSWER}, ANSWER, None),
        (MCP_CALL | {"error": "Down"}, None, "Down"),
        ({"status": "error", "content": [{"text": "Down"}]}, None, "Down"),
        ({"type": "tool", "content": "Down", "status": "error"}, None, "Down"),
        ({"toolUseId": "1", "status": "error", "content": [{"text": "Down"}]}, None, "Down"),
    ],
)
def test_tool_result_envelope_is_unwrapped(value, output, error):
    result = parse_tool_result(value)
    assert (result.output, result.error) == (output, error)


@pytest.mark.parametrize(
    "value",
    [
        {"status": "error", "order": 7},
        {"type": "tool", "name": "Hammer"},
        {"content": ["a", "b"]},
        '{"a": 1}',
        None,
    ],
)
def test_other_tool_results_are_unchanged(value):
    result = parse_tool_result(value)
    assert (result.output, result.error) == (value, None)


@pytest.mark.parametrize("name", MEDIA_PARTS)
def test_media_part_is_counted_and_media_only_value_is_error(name):
    content = [{"type": "text", "text": "What is this?"}, MEDIA_PARTS[name]]
    for value in (content, [{"role": "user", "content": content}]):
        extracted = extract_text("user", value)
        assert (extracted.text, extracted.media_count) == ("What is this?", 1)
    for value in (content[1], content[1:], [{"role": "user", "content": content[1:]}]):
        with pytest.raises(SanitizedError, match="The input holds only media"):
            extract_text("user", value)


@pytest.mark.parametrize(
    "value",
    [
        DATA,
        "data:image/png;base64,AAAA",
        {"image": DATA},
        build_openai_response({"type": "image_generation_call", "id": "1", "result": DATA}),
        f"![Chart](data:image/png;base64,{DATA})",
        f"{DATA}\n\n{DATA}",
        {"created": 1, "data": [{"b64_json": DATA, "revised_prompt": None}]},
        build_chat_chunks({"images": [{"type": "image_url", "image_url": {"url": "u"}}]}),
        [build_gemini_response({"inlineData": {"mimeType": "image/png", "data": DATA}})],
    ],
    ids=range(9),
)
def test_media_only_output_is_error(value):
    with pytest.raises(SanitizedError, match="The output holds only media"):
        extract_text("assistant", value)


def test_spoken_answer_is_judged_by_its_transcript():
    response = build_chat_completion(content=None, audio={"data": DATA, "transcript": ANSWER})
    extracted = extract_text("assistant", response)
    assert (extracted.text, extracted.media_count) == (ANSWER, 1)


@pytest.mark.parametrize(
    "value",
    [
        {"model": "Pixel", "usage": "daily"},
        {"model": "Pixel", "usage": {"hours": 3}},
        {"choices": [{"text": "Yes"}, {"text": "No"}]},
        {"candidates": [{"name": "Ann", "content": "CV"}]},
        {"text": "Hello"},
        [{"text": "a"}, {"text": "b"}],
        [{"text": "Paris", "label": "city"}],
        [{"type": "file", "name": "a.txt", "size": 3}],
        [{"type": "phone_call", "id": 1, "minutes": 3}],
        [{"delta": "+3"}],
        {"output": {"message": "Done"}},
        {"document": {"title": "Refunds", "source": "faq.md"}},
        {"type": "document"},
        [{"type": "file", "filename": "a.txt"}],
        {"type": "reasoning", "answer": "42"},
        [{"model": "Pixel", "done": True}],
        {"Item": {"id": 1}, "ResponseMetadata": {"HTTPStatusCode": 200}},
        [],
    ],
    ids=str,
)
def test_application_data_that_resembles_a_format_is_json(value):
    assert json.loads(extract_text("assistant", value).text) == value


def test_unknown_format_with_model_and_token_usage_is_error():
    with pytest.raises(SanitizedError, match="model response of type dict"):
        extract_text("assistant", {"model": "m", "usage": {"tokens": 5}, "body": ANSWER})


@pytest.mark.parametrize(
    "value",
    [
        {"http_response": {"status_code": 200, "headers": {}}, "retries_taken": 0},
        {"ResponseMetadata": {}, "body": "<StreamingBody>"},
    ],
    ids=["with_raw_response", "boto3"],
)
def test_response_with_unread_body_is_error(value):
    with pytest.raises(SanitizedError, match="Cannot find the answer"):
        extract_text("assistant", value)


@pytest.mark.parametrize("name", [*RESPONSES, "think tags"])
def test_model_output_inside_application_data_is_reduced_to_its_answer(name):
    text = extract_text("assistant", {"replies": [WITH_REASONING[name]], "order": 7}).text
    assert json.loads(text) == {"replies": [ANSWER], "order": 7}


@pytest.mark.parametrize(
    "value",
    [
        {"choices": [{"finish_reason": "content_filter", "message": {"role": "assistant"}}]},
        [{"type": "thinking", "thinking": REASONING}],
    ],
    ids=["filtered", "only reasoning"],
)
def test_response_without_answer_is_empty(value):
    assert extract_text("assistant", value).text == ""


def test_tool_call_separates_the_texts_of_collected_chunks():
    call = {"tool_calls": [{"index": 0, "function": {"name": "search", "arguments": "{}"}}]}
    chunks = build_chat_chunks({"content": "Wait."}, call, {"content": "At "}, {"content": "nine."})
    assert extract_text("assistant", chunks).text == "Wait.\nAt nine."


def test_knowledge_base_response_gives_answer_and_passages():
    citation = {"retrievedReferences": [{"content": {"text": PASSAGE, "type": "TEXT"}}]}
    response = {"output": {"text": ANSWER}, "citations": [citation], "sessionId": "1"}
    extracted = extract_text("assistant", response | {"ResponseMetadata": {}})
    assert (extracted.text, extracted.passages) == (ANSWER, [PASSAGE])


def test_corrupted_values_never_raise_an_unexpected_error():
    rng = random.Random(0)
    values = [*WITH_REASONING.values(), *WITH_PASSAGE.values(), *MEDIA_PARTS.values()]
    values += [build("Text.", True) for build in TOOL_EXCHANGES.values()]

    def corrupt(value):
        if rng.random() < 0.06:
            return rng.choice([None, 7, True, "text", [], {}, [None], ["a", 1], {"text": 1}, [[]]])
        if isinstance(value, dict):
            return {key: corrupt(item) for key, item in value.items() if rng.random() > 0.04}
        return [*map(corrupt, value)] if isinstance(value, list) else value

    for value in map(corrupt, values * 60):
        assert isinstance(parse_tool_result(value).error, str | None)
        for role in ("user", "assistant"):
            with suppress(SanitizedError):
                extracted = extract_text(role, value)
                texts = extracted.text, extracted.reasoning, *extracted.passages
                assert {*map(type, texts)} == {str}
