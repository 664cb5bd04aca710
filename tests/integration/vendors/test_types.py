"""Media, server tools and tool failures, in each SDK's own types."""

import base64
import random

import pytest
from anthropic.types import Message
from anthropic.types.beta import BetaMessage
from google.genai import types as genai
from langchain_core.messages import AIMessage, HumanMessage, ToolMessage
from llama_index.core.base.response.schema import Response as QueryResponse
from llama_index.core.base.response.schema import StreamingResponse
from llama_index.core.llms import ChatMessage, ImageBlock, TextBlock
from llama_index.core.schema import NodeWithScore, TextNode
from llama_index.core.tools import ToolOutput
from mcp.types import CallToolResult, TextContent
from openai.types import CreateEmbeddingResponse
from openai.types.responses import Response

from evalr_tracing import flush, observe, update_current_span
from tests.support.app import read_failure_reasons
from tests.support.responses import (
    ANSWER,
    PASSAGE,
    build_anthropic_message,
    build_gemini_response,
    build_message_item,
    build_openai_response,
)

PNG = b"\x89PNG\r\n\x1a\n" + random.Random(0).randbytes(3000)
PNG_BASE64 = base64.b64encode(PNG).decode()
TEXT = {"type": "text", "text": ANSWER}
MCP_CALL = {
    "type": "mcp_call",
    "id": "1",
    "name": "get_policy",
    "server_label": "shop",
    "arguments": "{}",
}
FILE_SEARCH = {"type": "file_search_call", "id": "1", "queries": ["refund"], "status": "completed"}
SEARCH_HIT = {
    "type": "web_search_result",
    "title": "FAQ",
    "url": "https://shop.example",
    "encrypted_content": PNG_BASE64,
}
CITATION = {
    "type": "web_search_result_location",
    "cited_text": PASSAGE,
    "url": "https://shop.example",
    "encrypted_index": "x",
}
MCP_USE = {
    "type": "mcp_tool_use",
    "id": "1",
    "name": "get_policy",
    "server_name": "shop",
    "input": {},
}


def build_response(*items):
    fields = build_openai_response(*items, build_message_item(ANSWER))
    return Response.model_validate(
        fields | {"usage": None, "parallel_tool_calls": True, "tool_choice": "auto"}
    )


def build_mcp_message(text, is_error):
    result = {
        "type": "mcp_tool_result",
        "tool_use_id": "1",
        "is_error": is_error,
        "content": [{"type": "text", "text": text}],
    }
    return BetaMessage.model_validate(build_anthropic_message(MCP_USE, result, TEXT))


WITH_PASSAGE = {
    "file search": build_response(FILE_SEARCH | {"results": [{"text": PASSAGE}]}),
    "mcp call": build_response(MCP_CALL | {"output": PASSAGE}),
    "anthropic web search": Message.model_validate(
        build_anthropic_message(
            {
                "type": "server_tool_use",
                "id": "1",
                "name": "web_search",
                "input": {"query": "refund"},
            },
            {"type": "web_search_tool_result", "tool_use_id": "1", "content": [SEARCH_HIT]},
            TEXT | {"citations": [CITATION]},
        )
    ),
    "anthropic mcp": build_mcp_message(PASSAGE, is_error=False),
    "gemini grounding": genai.GenerateContentResponse.model_validate(
        build_gemini_response(
            groundingMetadata={"groundingChunks": [{"retrievedContext": {"text": PASSAGE}}]}
        )
    ),
    "llamaindex query": QueryResponse(
        ANSWER, [NodeWithScore(node=TextNode(text=PASSAGE), score=0.5)]
    ),
}
WITH_FAILED_CALL = {
    "mcp call": build_response(
        MCP_CALL | {"error": {"type": "http_error", "code": 500, "message": "Timeout"}}
    ),
    "anthropic mcp": build_mcp_message("Timeout", is_error=True),
    "langchain": [
        AIMessage("", tool_calls=[{"id": "1", "name": "get_policy", "args": {}}]),
        ToolMessage("Timeout", tool_call_id="1", status="error"),
        AIMessage(ANSWER),
    ],
    "gemini": [
        genai.Content(
            role="model", parts=[genai.Part.from_function_call(name="get_policy", args={})]
        ),
        genai.Content(
            role="user",
            parts=[
                genai.Part.from_function_response(name="get_policy", response={"error": "Timeout"})
            ],
        ),
        genai.Content(role="model", parts=[genai.Part(text=ANSWER)]),
    ],
}
FAILED_RESULTS = {
    "mcp": CallToolResult(content=[TextContent(type="text", text="Timeout")], is_error=True),
    "langchain": ToolMessage("Timeout", tool_call_id="1", status="error"),
    "llamaindex": ToolOutput("get_policy", "Timeout", raw_input={}, raw_output=None, is_error=True),
}
# Each takes a list that holds the question, or an empty list.
WITH_IMAGE = {
    "gemini": lambda texts: [*texts, genai.Part.from_bytes(data=PNG, mime_type="image/png")],
    "langchain": lambda texts: HumanMessage(
        [*texts, {"type": "image", "base64": PNG_BASE64, "mime_type": "image/png"}]
    ),
    "llamaindex": lambda texts: ChatMessage(
        blocks=[*(TextBlock(text=text) for text in texts), ImageBlock(image=PNG)]
    ),
}


@pytest.mark.parametrize("name", WITH_PASSAGE)
def test_provider_retrieval_gives_passages(submit_case, name):
    case = submit_case(output=WITH_PASSAGE[name])
    assert (case.actual_output, case.retrieval_context) == (ANSWER, [PASSAGE])
    assert PNG_BASE64[:50] not in case.model_dump_json()


@pytest.mark.parametrize("name", WITH_FAILED_CALL)
def test_failure_flag_in_messages_marks_call_as_failed(submit_case, name):
    case = submit_case(output=WITH_FAILED_CALL[name])
    assert [(call.name, call.error) for call in case.tools_called] == [("get_policy", "Timeout")]
    assert (case.actual_output, case.passages) == (ANSWER, [])


@pytest.mark.parametrize("name", FAILED_RESULTS)
def test_failure_flag_in_observed_tool_result_marks_call_as_failed(recorded_cases, name):
    @observe(metric_collection="Recorder")
    def answer_question():
        observe(lambda: FAILED_RESULTS[name], type="tool")()
        update_current_span(input="When?", output=ANSWER)

    answer_question()
    assert flush()
    assert [call.error for call in recorded_cases[0].tools_called] == ["Timeout"]


@pytest.mark.parametrize("name", WITH_IMAGE)
def test_image_is_omitted_and_image_only_input_is_error(submit_case, name):
    case = submit_case(input=WITH_IMAGE[name](["What is this?"]), output=ANSWER)
    assert (case.input, case.metadata) == ("What is this?", {"evalr.omitted_media": 1})
    assert submit_case(input=WITH_IMAGE[name]([]), output=ANSWER) is None
    assert "only media" in read_failure_reasons()[0]


@pytest.mark.parametrize(
    "response",
    [
        CreateEmbeddingResponse(
            data=[], model="m", object="list", usage={"prompt_tokens": 1, "total_tokens": 1}
        ),
        StreamingResponse(iter([ANSWER])),
    ],
    ids=lambda response: type(response).__name__,
)
def test_response_without_answer_is_error_that_names_its_type(submit_case, response):
    assert submit_case(output=response) is None
    assert type(response).__name__ in read_failure_reasons()[0]
