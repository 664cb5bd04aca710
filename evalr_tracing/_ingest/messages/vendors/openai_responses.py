"""OpenAI's Responses, whose output and input are flat lists of items."""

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
    Media,
    Parts,
    Passage,
    Reasoning,
    Result,
    StreamState,
    Text,
)
from evalr_tracing._model.records import Fields

_CLIENT_CALLS = ("function_call", "custom_tool_call", "mcp_approval_request")
# The application runs those whose call has a `call_id`. Any other call holds its own result.
_BUILT_IN_TOOLS = (
    *("apply_patch", "clock", "code_interpreter", "computer", "file_search", "image_generation"),
    *("local_shell", "mcp", "shell", "tool_search", "video_metadata", "video_read", "web_search"),
)
_ARGUMENT_KEYS = ("arguments", "input", "action", "actions", "operation", "queries", "code")
_TEXT_EVENTS = (
    "response.output_text.delta",
    "response.refusal.delta",
    "response.audio.transcript.delta",
)
_REASONING_EVENTS = ("response.reasoning_summary_text.delta", "response.reasoning_text.delta")
_FINAL_EVENTS = ("response.completed", "response.incomplete", "response.failed")


def find_messages(value: Fields) -> list[Any] | None:
    match value:
        case {"object": "response", "output": [*items]}:
            return [{"role": "assistant", "content": items}]
        case {"type": "response.completed" | "response.incomplete", "response": dict(response)}:
            return find_messages(response)
    return None


def get_item_role(item: Any) -> str | None:
    """The role of the message that a bare item belongs to, or None if `item` is no such item."""
    match item:
        case {"type": "message", "role": "assistant"} if "model" not in item:
            return "assistant"
        case {"type": "reasoning", "summary": _} | {"type": "mcp_approval_request"}:
            return "assistant"
        case {"type": str(item_type), "call_id": _} if item_type.endswith("_call_output"):
            return "tool"
        case {"type": str(item_type)} if _is_call(item_type, item):
            return "assistant"
    return None


def parse_part(part: Fields) -> Parts:
    match part:
        case {"type": "message", "phase": "commentary", "content": content}:
            yield Reasoning(join_texts(content))
        case {"type": "message", "content": content} | {"role": "assistant", "content": content}:
            for block in content if isinstance(content, list) else [{"text": content}]:
                yield Text(get_string(get_fields(block), "text", "refusal"))
        case {"type": "reasoning", "summary": summary}:
            yield Reasoning(join_texts(part.get("content")) or join_texts(summary))
        case {"type": str(item_type), "call_id": call_id} if item_type.endswith("_call_output"):
            yield build_result(call_id, part.get("output"), part.get("status") == "failed")
        case {"type": str(item_type)} if _is_call(item_type, part):
            yield from _parse_call(item_type, part)


def _is_call(item_type: str, item: Fields) -> bool:
    if item_type in _CLIENT_CALLS:
        return "name" in item
    return item_type.endswith("_call") and item_type.removesuffix("_call") in _BUILT_IN_TOOLS


def _parse_call(item_type: str, item: Fields) -> Parts:
    call_id = item.get("call_id") or item.get("id")
    name = get_string(item, "name") or item_type.removesuffix("_call")
    key = next((key for key in _ARGUMENT_KEYS if item.get(key) is not None), "")
    arguments = {key: item[key]} if key in ("queries", "code") else item.get(key)
    yield Call(call_id, name, arguments, "MCP" if item_type.startswith("mcp") else "FUNCTION")
    if item_type in _CLIENT_CALLS or "call_id" in item:
        return
    if (error := item.get("error")) or item.get("status") == "failed":
        if isinstance(error, dict) and "content" in error:  # the MCP tool's own error
            error = join_texts(error["content"]) or error
        yield Result(call_id, None, describe_failure(error))
    elif item_type == "image_generation_call":
        yield from (Result(call_id, None), Media())
    elif item_type.endswith("search_call"):
        hits = (get_string(hit, "text", "snippet") for hit in get_items(item.get("results")))
        passages = [*filter(None, hits)]
        yield Result(call_id, passages or None, is_evidence=False)
        yield from map(Passage, passages)
    else:
        yield build_result(call_id, item.get("output", item.get("outputs")))


def read_usage(response: Fields) -> Fields | None:
    if get_string(response, "object") != "response":
        return None
    usage = get_fields(response.get("usage"))
    details = get_fields(usage.get("input_tokens_details"))
    return build_usage(
        get_string(response, "model"),
        get_count(usage, "input_tokens"),
        get_count(usage, "output_tokens"),
        get_count(details, "cached_tokens"),
        get_count(details, "cache_write_tokens"),
        get_string(response, "id"),
    )


def read_chunk(event: Fields, stream: StreamState) -> str | None:
    event_type = event.get("type")
    # LiteLLM's event types are members of a string enum.
    if not issubclass(type(event_type), str) or not str.startswith(event_type, "response."):  # type: ignore[arg-type]
        return None
    if event_type in _TEXT_EVENTS and not stream.is_commentary:
        return get_string(event, "delta")
    if event_type in _TEXT_EVENTS or event_type in _REASONING_EVENTS:
        stream.add_reasoning(event.get("delta"))
    elif event_type == "response.output_item.added":
        stream.is_commentary = get_fields(event.get("item")).get("phase") == "commentary"
    elif event_type == "response.output_item.done":
        item = get_fields(event.get("item"))
        stream.add_call_delta(None, item.get("name"), get_string(item, "arguments", "input"))
    elif event_type == "response.created":
        stream.model = get_string(get_fields(event.get("response")), "model")
    elif event_type in _FINAL_EVENTS:
        stream.add_usage(read_usage(get_fields(event.get("response"))))
    return ""
