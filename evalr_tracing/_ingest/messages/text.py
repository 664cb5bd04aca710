"""The text that a judge reads for a test case's input or output."""

from typing import Any, Literal, NamedTuple

from evalr_tracing._ingest.messages.content import (
    decode_json,
    encode_json,
    get_part_type,
    is_bare_media_part,
)
from evalr_tracing._ingest.messages.exchange import (
    extract_passages,
    extract_tool_calls,
    get_latest_exchange,
    parse_part,
)
from evalr_tracing._ingest.messages.model import Call, Media, Message, Reasoning, Text
from evalr_tracing._ingest.messages.streams import StreamReader, extract_response_usage
from evalr_tracing._model.errors import SanitizedError
from evalr_tracing._model.media import MEDIA_MARKER, is_only_media
from evalr_tracing._model.reasoning import split_reasoning
from evalr_tracing._model.records import Fields

type Role = Literal["user", "assistant"]

# A graph's state may keep this turn's question or answer apart from its messages.
_STATE_KEYS = {"user": ("question", "query"), "assistant": ("structured_response", "answer")}
_FIELD_NAMES = {"user": "input", "assistant": "output"}
_UNTYPED_TEXT_KEYS = frozenset(("text", "thought", "thought_signature", "thoughtSignature"))
_BOTO3_BODY_KEYS = frozenset(("body", "stream", "completion"))  # which hold an unread stream
_MAX_STREAM_SIZE = 4_000_000


class ExtractedText(NamedTuple):
    text: str
    reasoning: str
    media_count: int
    tool_calls: list[Fields]
    passages: list[str]


def extract_text(role: Role, value: object) -> ExtractedText:
    """The user's last question, or the assistant's answer to it. Any other value gives its JSON.

    Raises `SanitizedError` if `value` is only media, or is a response in an unknown format.
    """
    extracted = _extract_text(role, value)
    if (
        (extracted.media_count and not extracted.text)
        or is_only_media(extracted.text)
        or (not isinstance(value, str) and is_only_media(value))
    ):
        raise SanitizedError(
            f"The {_FIELD_NAMES[role]} holds only media, which no judge reads. "
            "Pass a transcript or a description as well."
        )
    return extracted


def extract_reasoning(value: object) -> str:
    """The reasoning in a model's output, or an empty string."""
    if isinstance(value, str):
        return split_reasoning(value)[0]
    exchange = _find_exchange("assistant", value)
    return exchange[-1].reasoning if exchange else ""


def describe_unrecognized_response(value: object, type_name: str = "dict") -> str | None:
    """The error message if `value`, a copy of a `type_name`, is a response in an unknown format."""
    match value:
        case {"model": str(), "usage": dict(usage)} if type_name == "dict":
            is_response = any("token" in key.lower() for key in usage)
        case {"model": str(), "usage": dict() | None}:
            is_response = type_name != "dict"
        case {"ResponseMetadata": dict(), **fields}:  # of any boto3 call
            is_response = not _BOTO3_BODY_KEYS.isdisjoint(fields)
        case {"response_gen": _, "source_nodes": _} | {"http_response": {"status_code": _}}:
            is_response = True  # LlamaIndex's unread stream, or an SDK's `with_raw_response`
        case _:
            is_response = False
    if not is_response or get_latest_exchange(value):
        return None
    return (
        f"Cannot find the answer in a model response of type {type_name}. "
        "Pass the text of the answer instead."
    )


def _extract_text(role: Role, value: object) -> ExtractedText:
    if isinstance(value, str):
        if role == "assistant" and _find_response_message(decoded := decode_json(value)):
            return _extract_text(role, decoded)
        reasoning, text = split_reasoning(value) if role == "assistant" else ("", value)
        return ExtractedText(text, reasoning, 0, [], [])
    exchange = _find_exchange(role, value)
    if not exchange and (reason := describe_unrecognized_response(value)):
        raise SanitizedError(reason)
    message = exchange[0 if role == "user" else -1] if exchange else Message("")
    state: Any = value if exchange and isinstance(value, dict) and "messages" in value else {}
    if named := next(filter(None, map(state.get, _STATE_KEYS[role])), None):
        extracted = _extract_text(role, named)
    elif message.role == role and (message_text := _get_message_text(message)) is not None:
        extracted = ExtractedText(message_text, message.reasoning, message.media_count, [], [])
    else:
        data = _replace_model_outputs(value) if role == "assistant" else value
        extracted = ExtractedText(encode_json(data), "", 0, [], [])
    if role == "user":
        return extracted
    calls, passages = extract_tool_calls(exchange), extract_passages(exchange)
    return extracted._replace(tool_calls=calls, passages=passages)


def _replace_model_outputs(value: object) -> object:
    """Replace each response or text with reasoning in the application's data by its answer."""
    if isinstance(value, str):
        return split_reasoning(value)[1]
    if isinstance(value, list):
        return [*map(_replace_model_outputs, value)]
    if not isinstance(value, dict):
        return value
    if message := _find_response_message(value):
        text = _get_message_text(message) or ""
        return " ".join(filter(None, (text, *[MEDIA_MARKER] * message.media_count)))
    return {key: _replace_model_outputs(item) for key, item in value.items()}


def _find_response_message(value: object) -> Message | None:
    """The answer in `value` if its usage fields show that it is a vendor's response."""
    exchange = get_latest_exchange(value) if extract_response_usage(value) is not None else []
    return exchange[-1] if exchange else None


def _get_message_text(message: Message) -> str | None:
    """None for a record that has a role and no content, which is not a message after all."""
    if message.text:
        return message.text
    if message.has_pending_calls:
        return encode_json(extract_tool_calls([message]))
    if message.content is None:
        return "" if message.reasoning or message.media_count else None
    return encode_json(message.content) if message.content else ""


def _find_exchange(role: Role, value: object) -> list[Message]:
    if role == "assistant" and (message := _assemble_chunks(value)):
        return [message]
    if exchange := get_latest_exchange(value):
        return exchange
    blocks = [value] if isinstance(value, dict) and _is_typed_block(value) else value
    if isinstance(blocks, list) and _is_content(blocks):
        return get_latest_exchange({"role": role, "content": blocks})
    return []


def _is_typed_block(block: Fields) -> bool:
    return bool(get_part_type(block)) or "thought" in block or is_bare_media_part(block)


def _is_content(blocks: list[Any]) -> bool:
    """Whether `blocks` is a message's content without the message, as in `response.content`."""
    if all(isinstance(block, str) for block in blocks):
        return False
    part_types: set[type] = set()
    has_unknown_block = False
    for block in blocks:
        parts = parse_part(block)
        if any(isinstance(part, Reasoning) and part.text for part in parts):
            return True
        is_record = parts and isinstance(block, dict) and _is_record(block, type(parts[0]))
        has_unknown_block |= bool(is_record or not parts)
        part_types.update(map(type, parts))
    if (
        sum(isinstance(block, dict) and block.keys() == {"text"} for block in blocks)
        == len(blocks)
        > 1
    ):
        return False  # a list of records, each with a field named "text"
    return not has_unknown_block and not part_types.isdisjoint((Text, Media, Call))


def _is_record(block: Fields, part_type: type) -> bool:
    """Whether `block` is the application's own data, which only resembles a content block."""
    if part_type is Media:
        return not is_bare_media_part(block)
    keys = {key for key, value in block.items() if value is not None}
    return part_type is Text and not get_part_type(block) and not keys <= _UNTYPED_TEXT_KEYS


def _assemble_chunks(value: object) -> Message | None:
    """The message of a stream whose chunks the application has collected in a list."""
    if not isinstance(value, list) or not value:
        return None
    reader = StreamReader(_MAX_STREAM_SIZE)
    first_text = reader.read_chunk(value[0])
    if first_text is None or not (reader.has_vendor_chunks or "raw" in value[0]):
        return None
    if (exchange := get_latest_exchange(value[-1])) and "response" in value[-1]:
        return exchange[-1]  # the last event of OpenAI's Responses holds the whole response
    texts, call_count = [first_text], 0
    for piece in filter(None, map(reader.read_chunk, value[1:])):
        # As in a whole response, a tool call separates the texts before and after it.
        texts += ["\n" * (len(reader.calls) > call_count and any(texts)), piece]
        call_count = len(reader.calls)
    reasoning, text = split_reasoning("".join(texts))
    calls = [Call(None, call["name"], call["input_parameters"]) for call in reader.get_tool_calls()]
    reasoning = "".join(reader.reasoning) or reasoning
    return Message("assistant", text, reasoning, calls, media_count=reader.media_count, content="")
