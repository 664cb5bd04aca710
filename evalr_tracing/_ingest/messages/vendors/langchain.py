"""LangChain's messages, generations and standard content blocks."""

from typing import Any

from evalr_tracing._ingest.messages.content import build_result, join_texts
from evalr_tracing._ingest.messages.fields import (
    build_usage,
    get_count,
    get_fields,
    get_items,
    get_string,
)
from evalr_tracing._ingest.messages.model import Parts, Passage, Reasoning, StreamState
from evalr_tracing._ingest.messages.vendors.openai_chat import read_block_delta
from evalr_tracing._model.records import Fields

_PAIR_ROLES = ("user", "human", "assistant", "ai", "system")


def is_message_pair(value: object) -> bool:
    """Whether `value` is a message in the form `("user", "Hello")`."""
    return isinstance(value, list | tuple) and len(value) == 2 and value[0] in _PAIR_ROLES


def find_streamed_message(pair: Any) -> object:
    """LangGraph's `stream_mode="messages"` yields each message chunk with its metadata."""
    return pair[0] if len(pair) == 2 and "langgraph_node" in get_fields(pair[1]) else None


def find_messages(value: Fields) -> list[Any] | None:
    match value:
        case {"generations": [[first, *_], *_] | [first, *_]}:
            return (isinstance(first, dict) and find_messages(first)) or [first]
        case {"type": "Generation" | "GenerationChunk", "text": str(text)}:
            return [{"role": "assistant", "content": text}]
        case {"raw": dict(raw), "parsed": parsed, "parsing_error": _}:  # include_raw=True
            return [raw if parsed is None else {"role": "assistant", "content": parsed}]
    return None


def parse_part(part: Fields) -> Parts:
    match part:
        case {"type": "reasoning_content", "reasoning_content": content}:
            yield Reasoning(join_texts(content))
        case {"type": "server_tool_result", "tool_call_id": call_id}:
            yield build_result(call_id, part.get("output"), part.get("status") == "error")
        case {"type": "text-plain", "text": str(text)}:
            yield Passage(text)


def read_usage(message: Fields) -> Fields | None:
    if "response_metadata" not in message:
        return None
    usage = get_fields(message.get("usage_metadata"))
    details, metadata = (
        get_fields(usage.get("input_token_details")),
        get_fields(message["response_metadata"]),
    )
    provider = get_string(metadata, "model_provider")
    return ({"provider": provider} if provider else {}) | build_usage(
        get_string(metadata, "model_name", "model", "model_id").removeprefix("models/"),
        get_count(usage, "input_tokens"),
        get_count(usage, "output_tokens"),
        get_count(details, "cache_read"),
        get_count(details, "cache_creation"),
        get_string(message, "id"),
    )


def read_chunk(chunk: Fields, stream: StreamState) -> str | None:
    chunk_type = get_string(chunk, "type")
    if not chunk_type.endswith("MessageChunk"):
        return None
    if chunk_type not in ("AIMessageChunk", "ChatMessageChunk"):
        return ""
    if chunk.get("usage_metadata") or chunk.get("response_metadata"):
        _add_usage(read_usage(chunk) or {}, stream, get_string(chunk, "id"))
    stream.add_reasoning(get_fields(chunk.get("additional_kwargs")).get("reasoning_content"))
    for call in get_items(chunk.get("tool_call_chunks")):
        stream.add_call_delta(call.get("index"), call.get("name"), call.get("args"))
    if type(content := chunk.get("content")) is list:
        return "".join(read_block_delta(block, stream) for block in content)
    return content if type(content) is str else ""


def _add_usage(usage: Fields, stream: StreamState, message_id: str) -> None:
    """Unlike the vendors' counts, those of LangChain's chunks are increments."""
    stream.model = usage.get("model") or stream.model
    if "input_tokens" in usage:
        total = stream.usages.setdefault(message_id, {})
        for key, value in usage.items():
            total[key] = total.get(key, 0) + value if type(value) is int else value
