"""Ollama's native chat and generate endpoints."""

from typing import Any

from evalr_tracing._ingest.messages.fields import (
    build_usage,
    get_count,
    get_fields,
    get_items,
    get_string,
)
from evalr_tracing._ingest.messages.model import StreamState
from evalr_tracing._model.records import Fields


def find_messages(value: Fields) -> list[Any] | None:
    match value:
        case {"model": _, "done": _, "response": str(text)}:
            return [{"role": "assistant", "content": text, "thinking": value.get("thinking")}]
    return None


def read_usage(response: Fields) -> Fields | None:
    if "done" not in response or "eval_count" not in response:
        return None
    return {"provider": "ollama"} | build_usage(
        get_string(response, "model"),
        get_count(response, "prompt_eval_count"),
        get_count(response, "eval_count"),
    )


def read_chunk(chunk: Fields, stream: StreamState) -> str | None:
    message = get_fields(chunk.get("message"))
    if "done" not in chunk or "model" not in chunk or not (message or "response" in chunk):
        return None
    if chunk["done"] is True:
        stream.add_usage(read_usage(chunk))
    stream.add_reasoning((message or chunk).get("thinking"))
    for call in get_items(message.get("tool_calls")):
        function = get_fields(call.get("function"))
        stream.add_call_delta(None, function.get("name"), function.get("arguments"))
    return get_string(message, "content") or get_string(chunk, "response")
