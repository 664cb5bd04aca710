"""Content blocks that several vendors share: media parts and the content of tool results."""

import json
from typing import Any

from pydantic_core import from_json

from evalr_tracing._ingest.messages.fields import get_fields, get_string
from evalr_tracing._ingest.messages.model import Result
from evalr_tracing._model.media import MEDIA_MARKER
from evalr_tracing._model.records import Fields

_MEDIA_KINDS = ("image", "audio", "video", "file", "document")
_MEDIA_TYPE_FORMS = ("{}", "{}_url", "{}-url", "input_{}", "output_{}", "anthropic_{}")
_MEDIA_TYPES = frozenset(
    (
        *(form.format(kind) for kind in _MEDIA_KINDS for form in _MEDIA_TYPE_FORMS),
        *("binary", "blob", "computer_screenshot", "media", "uri"),
    )
)
# Bedrock and Gemini have no `type`, and name the part by its only key.
_GEMINI_MEDIA_KEYS = ("inline_data", "inlineData", "file_data", "fileData")
_LABEL_KEYS = frozenset(("type", "filename", "format"))  # which a file listing has too
_MEDIA_PART_KEYS = _MEDIA_TYPES.union(
    _GEMINI_MEDIA_KEYS,
    _LABEL_KEYS,
    ("block_type", "source", "source_type", "data", "base64", "url", "file_id"),
    ("mime_type", "mimeType", "media_type", "image_mimetype", "detail"),
    ("cache_control", "annotations", "_meta", "meta"),
)
_SEARCH_HIT = "web_search_result"
_UNEXPLAINED_FAILURE = "The tool reported a failure."


def decode_json(value: object) -> Any:
    """Parse a string that holds a JSON object or array. Return any other value unchanged."""
    if isinstance(value, str) and value[:20].lstrip().startswith(("{", "[")):
        try:
            return from_json(value)
        except ValueError, TypeError:  # TypeError is raised for a lone surrogate
            return value
    return value


def encode_json(value: object) -> str:
    """Compact JSON. Unlike `pydantic_core.to_json`, it accepts lone surrogates."""
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"), default=str)


def to_parameters(arguments: object) -> object:
    return arguments if arguments is None or isinstance(arguments, dict) else {"input": arguments}


def get_part_type(part: Fields) -> str:
    return get_string(part, "type", "block_type")


def is_media_part(part: Fields) -> bool:
    if part_type := get_part_type(part):
        return part_type in _MEDIA_TYPES
    return any(isinstance(part.get(key), dict) for key in _GEMINI_MEDIA_KEYS) or any(
        isinstance(get_fields(part.get(kind)).get("source"), dict) for kind in _MEDIA_KINDS
    )


def join_texts(blocks: object) -> str:
    """The text of a string, or of a list of text blocks."""
    if isinstance(blocks, list):
        return "\n".join(filter(None, map(join_texts, blocks)))
    if isinstance(blocks, dict):
        return get_string(blocks, "text", "content")
    return blocks if isinstance(blocks, str) else ""


def build_result(call_id: object, content: object, has_failed: object = False) -> Result:
    """Unwrap `content` if it is a list of content blocks. A failed call's output is its error."""
    output, is_evidence = content, True
    if (
        isinstance(content, list)
        and content
        and None not in (items := [*map(_unwrap_block, content)])
    ):
        is_text = all(isinstance(item, str) for item in items)
        is_evidence = not any(block.get("type") == _SEARCH_HIT for block in content)
        output = "\n".join(items) if is_text else items[0] if len(items) == 1 else items
    if has_failed:
        return Result(call_id, None, describe_failure(output))
    return Result(call_id, output, is_evidence=is_evidence)


def describe_failure(error: object) -> str:
    match error:
        case {"message": str(message)} | str(message) if message:
            return message
    return encode_json(error) if error else _UNEXPLAINED_FAILURE


def _unwrap_block(block: Any) -> Any:
    """The value of one block of a tool result, or None if `block` is the tool's own data."""
    match block:
        case {"type": "text" | "input_text" | "output_text"} | {"block_type": "text"} if isinstance(
            text := block.get("text", block.get("content")), str
        ):
            return text
        case {"text": value} | {"json": value} if len(block) == 1:
            return value
        case {"type": "resource", "resource": dict(resource)}:
            return get_string(resource, "text") or MEDIA_MARKER
        case {"type": "search_result", "content": texts} | {"searchResult": {"content": texts}}:
            return join_texts(texts)
        case {"type": "web_search_result" | "resource_link"}:
            return {key: block[key] for key in ("title", "url", "name", "uri") if block.get(key)}
        case dict() if is_bare_media_part(block):
            return MEDIA_MARKER
    return None


def is_bare_media_part(part: Fields) -> bool:
    """Stricter than `is_media_part`, for a value that may be a record such as a file listing."""
    keys = {key for key, value in part.items() if value is not None}
    return is_media_part(part) and keys <= _MEDIA_PART_KEYS and not keys <= _LABEL_KEYS
