"""LlamaIndex's responses and blocks. Their usage is that of the vendor's response in `raw`."""

from typing import Any

from evalr_tracing._ingest.messages.content import join_texts
from evalr_tracing._ingest.messages.fields import get_fields, get_items, get_string
from evalr_tracing._ingest.messages.model import Call, Parts, Passage, Reasoning, Text
from evalr_tracing._model.records import Fields


def find_messages(value: Fields) -> list[Any] | None:
    match value:
        case {"response": answer, "source_nodes": [*nodes]} | {
            "response_txt": str(answer),
            "source_nodes": [*nodes],
        }:
            return [{"role": "assistant", "content": answer, "source_nodes": nodes}]
        case {"structured_response": dict(answer), "current_agent_name": _}:
            return [{"role": "assistant", "content": answer}]
        case {"response": dict(message), "current_agent_name": _}:
            return [message]
        case {"text": str(text), "additional_kwargs": _, "raw": _}:
            return [{"role": "assistant", "content": text}]
    return None


def parse_source_nodes(message: Fields) -> Parts:
    for item in get_items(message.get("source_nodes")):
        node = get_fields(item.get("node"))
        yield Passage(get_string(node, "text") or join_texts(node.get("text_resource")))


def parse_part(part: Fields) -> Parts:
    match part:
        case {"block_type": "text"}:
            yield Text(get_string(part, "text"))
        case {"block_type": "thinking"}:
            yield Reasoning(get_string(part, "content"))
        case {"block_type": "tool_call"}:
            yield Call(
                part.get("tool_call_id"), get_string(part, "tool_name"), part.get("tool_kwargs")
            )
        case {"block_type": "citation"}:
            yield Text(join_texts(part.get("cited_content")))
        case {"block_type": "citable"}:
            yield Passage(join_texts(part.get("content")))
