"""OpenAI's Chat Completions, and the servers and libraries that copy it, such as LiteLLM."""

from typing import Any

from evalr_tracing._ingest.messages.fields import (
    build_usage,
    get_count,
    get_fields,
    get_items,
    get_string,
)
from evalr_tracing._ingest.messages.model import Call, Media, Parts, Reasoning, StreamState, Text
from evalr_tracing._model.records import Fields

# DeepSeek and LiteLLM; OpenRouter, Groq and vLLM; Ollama.
_REASONING_KEYS = ("reasoning_content", "reasoning", "thinking")


def find_messages(value: Fields) -> list[Any] | None:
    """Only the first choice, since the others are alternatives to it."""
    match value:
        case {"choices": [{"text": str(text), "finish_reason": _}, *_]}:
            return [{"role": "assistant", "content": text}]
        case {"choices": [{"message": dict(message), "finish_reason": _}, *_]}:
            return [{"role": "assistant", "content": None} | message]  # a server may omit either
        case {"choices": [dict(first), *_]}:
            return [first]
        case {"created": _, "data": [{"b64_json": _} | {"revised_prompt": _}, *_] as images}:
            return [{"role": "assistant", "images": images}]
    return None


def parse_message_fields(message: Fields) -> Parts:
    """The parts that a message holds outside its content. Most formats use these names."""
    if reasoning := get_string(message, *_REASONING_KEYS):
        yield Reasoning(reasoning)
    if isinstance(audio := message.get("audio"), dict):
        yield Media()
        if not message.get("content"):
            yield Text(get_string(audio, "transcript"))
    yield from (Media() for _ in _get_list(message, "images"))
    for item in _get_list(message, "tool_calls") or [message.get("function_call")]:
        if isinstance(item, dict):
            yield parse_call(item)


def parse_call(item: Fields) -> Call:
    call = _unwrap_key(item, "tool_call")  # OpenInference
    function = _unwrap_key(_unwrap_key(call, "function"), "custom")
    arguments = function.get("arguments", function.get("args", function.get("input")))
    return Call(call.get("id"), str(function.get("name")), arguments)


def read_usage(response: Fields) -> Fields | None:
    is_embedding = get_string(response, "object") == "list" and "model" in response
    if type(response.get("choices")) is not list and not is_embedding:
        return None
    usage = get_fields(response.get("usage"))
    details = get_fields(usage.get("prompt_tokens_details"))
    return build_usage(
        get_string(response, "model"),
        get_count(usage, "prompt_tokens"),
        get_count(usage, "completion_tokens"),
        get_count(details, "cached_tokens")
        or get_count(usage, "prompt_cache_hit_tokens", "cache_read_input_tokens"),
        get_count(details, "cache_write_tokens", "cache_creation_tokens")
        or get_count(usage, "cache_creation_input_tokens"),
        get_string(response, "id"),
    )


def read_chunk(chunk: Fields, stream: StreamState) -> str | None:
    if type(choices := chunk.get("choices")) is not list:
        return None
    # Azure's first chunk has no choices, like the last one, which has the usage.
    text = "" if not choices and ("usage" in chunk or "prompt_filter_results" in chunk) else None
    for item in choices:
        choice = get_fields(item)
        if choice.get("index"):
            text = text or ""
        elif (delta := choice.get("delta")) is not None:
            text = _read_delta(get_fields(delta), stream)
        elif "finish_reason" in choice and "message" not in choice:
            text = get_string(choice, "text")
    if text is not None:
        if not stream.model:
            stream.model = get_string(chunk, "model")
        if chunk.get("usage") and (usage := read_usage(chunk)) and "input_tokens" in usage:
            stream.add_usage(usage, key=(get_string(chunk, "id"), usage["input_tokens"]))
    return text


def _read_delta(delta: Fields, stream: StreamState) -> str:
    if reasoning := delta.get("reasoning_content") or delta.get("reasoning"):
        stream.add_reasoning(reasoning)
    if images := delta.get("images"):
        stream.media_count += len(get_items(images))
    if calls := delta.get("tool_calls"):
        for call in get_items(calls):
            function = get_fields(call.get("function"))
            stream.add_call_delta(
                call.get("index"), function.get("name"), function.get("arguments")
            )
    if type(content := delta.get("content")) is str and content:
        return content
    if type(content) is list:  # Mistral
        return "".join(read_block_delta(block, stream) for block in content)
    return get_string(delta, "refusal") or get_string(get_fields(delta.get("audio")), "transcript")


def read_block_delta(item: object, stream: StreamState) -> str:
    """Read one content block of a chunk whose content is a list."""
    if type(item) is str:
        return item
    block = get_fields(item)
    block_type = get_string(block, "type")
    if block_type in ("thinking", "reasoning", "reasoning_content"):
        inner = block.get("summary") or block.get(block_type)
        for piece in inner if type(inner) is list else [inner]:
            stream.add_reasoning(piece if type(piece) is str else get_fields(piece).get("text"))
    elif block_type in ("", "text", "text_delta", "refusal"):
        return get_string(block, "text", "refusal")
    return ""


def _get_list(fields: Fields, key: str) -> list[Any]:
    return items if isinstance(items := fields.get(key), list) else []


def _unwrap_key(item: Fields, key: str) -> Fields:
    return inner if isinstance(inner := item.get(key), dict) else item
