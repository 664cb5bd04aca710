"""Amazon Bedrock's Converse, as boto3 returns it. A block or event is named by its only key."""

from typing import Any

from evalr_tracing._ingest.messages.content import build_result, join_texts
from evalr_tracing._ingest.messages.fields import (
    build_usage,
    get_count,
    get_fields,
    get_items,
    get_string,
)
from evalr_tracing._ingest.messages.model import Call, Parts, Passage, Reasoning, StreamState, Text
from evalr_tracing._model.records import Fields

_OTHER_EVENTS = frozenset(("messageStart", "contentBlockStop", "messageStop"))


def find_messages(value: Fields) -> list[Any] | None:
    match value:
        case {"output": {"message": {"role": _} as message}}:
            return [message]
        case {"output": {"text": str(text)}, "citations": [*citations], "sessionId": _}:
            # The response of a knowledge base's RetrieveAndGenerate.
            sources = [
                {"searchResult": reference}
                for citation in get_items(citations)
                for reference in get_items(citation.get("retrievedReferences"))
            ]
            return [{"role": "assistant", "content": [{"text": text}, *sources]}]
    return None


def parse_part(part: Fields) -> Parts:
    match part:
        case {"reasoningContent": dict(content)}:
            yield Reasoning(join_texts(content.get("reasoningText")))
        case {"toolUse": dict(call)}:
            yield Call(call.get("toolUseId"), get_string(call, "name"), call.get("input"))
        case {"toolResult": dict(result)}:
            has_failed = result.get("status") == "error"
            yield build_result(result.get("toolUseId"), result.get("content"), has_failed)
        case {"citationsContent": dict(block)}:
            yield from (Text(join_texts(item)) for item in get_items(block.get("content")))
            for citation in get_items(block.get("citations")):
                yield Passage(join_texts(citation.get("sourceContent")))
        case {"guardContent": {"text": dict(content)}}:
            yield Text(join_texts(content))
        case {"searchResult": dict(result)}:
            yield Passage(join_texts(result.get("content")))
        case {"document": {"source": {"text": str(text)}}}:
            yield Passage(text)


def read_usage(response: Fields) -> Fields | None:
    return _read_counts(response) if "stopReason" in response else None


def _read_counts(fields: Fields) -> Fields | None:
    """`inputTokens` excludes the cached tokens. Only a prompt router names the model."""
    if "inputTokens" not in (usage := get_fields(fields.get("usage"))):
        return None
    cache_read = get_count(usage, "cacheReadInputTokens")
    cache_write = get_count(usage, "cacheWriteInputTokens")
    router = get_fields(get_fields(fields.get("trace")).get("promptRouter"))
    return {"provider": "aws.bedrock"} | build_usage(
        get_string(router, "invokedModelId").rpartition("/")[2],
        get_count(usage, "inputTokens") + cache_read + cache_write,
        get_count(usage, "outputTokens"),
        cache_read,
        cache_write,
    )


def read_chunk(event: Fields, stream: StreamState) -> str | None:
    if block := get_fields(event.get("contentBlockDelta")):
        delta = get_fields(block.get("delta"))
        if type(text := delta.get("text")) is str:
            return text
        stream.add_reasoning(get_fields(delta.get("reasoningContent")).get("text"))
        arguments = get_fields(delta.get("toolUse")).get("input")
        stream.add_call_delta(block.get("contentBlockIndex"), None, arguments)
    elif block := get_fields(event.get("contentBlockStart")):
        name = get_fields(get_fields(block.get("start")).get("toolUse")).get("name")
        stream.add_call_delta(block.get("contentBlockIndex"), name, None)
    elif usage := _read_counts(get_fields(event.get("metadata"))):
        stream.add_usage(usage)
    elif _OTHER_EVENTS.isdisjoint(event):
        return None
    return ""
