"""Anthropic's Messages. A response is itself a message."""

from typing import Any

from evalr_tracing._ingest.messages.content import build_result, describe_failure, join_texts
from evalr_tracing._ingest.messages.fields import (
    build_usage,
    get_count,
    get_fields,
    get_items,
    get_string,
)
from evalr_tracing._ingest.messages.model import (
    Call,
    Parts,
    Passage,
    Reasoning,
    Result,
    StreamState,
    Text,
)
from evalr_tracing._model.records import Fields

_OTHER_EVENTS = ("content_block_stop", "message_stop")
_COUNT_KEYS = ("input_tokens", "cache_read_input_tokens", "cache_creation_input_tokens")


def parse_part(part: Fields) -> Parts:
    match part:
        case {"type": "text", "text": str(text), "citations": [*citations]}:
            yield Text(text)
            quotes = (get_string(citation, "cited_text") for citation in get_items(citations))
            yield from map(Passage, filter(None, quotes))
        case {"type": "thinking", "thinking": reasoning}:
            yield Reasoning(join_texts(reasoning))
        case {"type": "redacted_thinking"}:
            yield Reasoning("")
        case {"type": "tool_use" | "server_tool_use" | "mcp_tool_use" as kind, "name": name}:
            call_type: Any = "MCP" if kind == "mcp_tool_use" else "FUNCTION"
            yield Call(part.get("id"), str(name), part.get("input"), call_type)
        case {"type": str(kind), "tool_use_id": call_id} if kind.endswith("tool_result"):
            yield parse_result(call_id, part.get("content"), part.get("is_error"))
        case {"type": "document", "source": {"type": "text", "data": content}}:
            yield Passage(str(content))
        case {"type": "document", "source": {"content": content}}:
            yield Passage(join_texts(content))
        case {"type": "search_result", "content": content}:
            yield Passage(join_texts(content))


def parse_result(call_id: object, content: Any, has_failed: object) -> Result:
    """A server tool reports a failure in its content, not in `is_error`."""
    match content:
        case {"type": str(kind), "error_code": code} if kind.endswith("_tool_result_error"):
            return Result(call_id, None, describe_failure(code))
        case {"type": str(kind), "return_code": code} if kind.endswith("code_execution_result"):
            output = content.get("stderr" if code else "stdout")
            return build_result(call_id, output, has_failed=code)
        case {"type": "web_fetch_result", "content": {"source": {"data": text}}}:
            return Result(call_id, text)
        case {"type": "web_fetch_result"}:  # a span keeps only the URL
            return Result(call_id, content, is_evidence=False)
    return build_result(call_id, content, has_failed)


def read_usage(response: Fields) -> Fields | None:
    if get_string(response, "type") != "message" or "usage" not in response:
        return None
    return _build_usage(
        get_string(response, "model"), get_fields(response["usage"]), get_string(response, "id")
    )


def _build_usage(model: str, usage: Fields, response_id: str = "") -> Fields:
    """Anthropic's `input_tokens` excludes the cached tokens."""
    uncached, cache_read, cache_write = (get_count(usage, key) for key in _COUNT_KEYS)
    input_tokens, output_tokens = (
        uncached + cache_read + cache_write,
        get_count(usage, "output_tokens"),
    )
    return build_usage(model, input_tokens, output_tokens, cache_read, cache_write, response_id)


def read_chunk(event: Fields, stream: StreamState) -> str | None:
    match get_string(event, "type"):
        case "content_block_delta":
            delta = get_fields(event.get("delta"))
            if type(text := delta.get("text")) is str:
                return text
            stream.add_reasoning(delta.get("thinking"))
            stream.add_call_delta(event.get("index"), None, delta.get("partial_json"))
        case "content_block_start":
            block = get_fields(event.get("content_block"))
            stream.add_call_delta(event.get("index"), block.get("name"), None)
            return get_string(block, "text")
        case "message_start":
            stream.add_usage(read_usage(get_fields(event.get("message"))))
        case "message_delta":
            _update_usage(get_fields(event.get("usage")), stream)
        case event_type if event_type not in _OTHER_EVENTS:
            return None
    return ""


def _update_usage(counts: Fields, stream: StreamState) -> None:
    """The counts are cumulative. Those for the input are present only if they have changed."""
    if not stream.usages:
        return
    usage, update = next(reversed(stream.usages.values())), _build_usage("", counts)
    if not get_count(counts, "input_tokens") or counts.get("cache_read_input_tokens") is None:
        cached = usage.get("cache_read_tokens", 0) + usage.get("cache_write_tokens", 0)
        uncached = get_count(counts, "input_tokens")
        update["input_tokens"] = uncached + cached if uncached else usage.get("input_tokens", 0)
    usage |= update
