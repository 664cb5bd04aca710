"""Parse requests, responses and graph states into messages, and derive calls and passages."""

from collections import defaultdict, deque
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, groupby
from typing import Any

from evalr_tracing._ingest.messages.content import (
    build_result,
    decode_json,
    encode_json,
    get_part_type,
    to_parameters,
)
from evalr_tracing._ingest.messages.fields import get_fields
from evalr_tracing._ingest.messages.model import (
    Call,
    Media,
    Message,
    Part,
    Passage,
    Reasoning,
    Result,
    Text,
)
from evalr_tracing._ingest.messages.vendors import MESSAGE_FINDERS, PART_PARSERS
from evalr_tracing._ingest.messages.vendors.langchain import is_message_pair
from evalr_tracing._ingest.messages.vendors.llama_index import parse_source_nodes
from evalr_tracing._ingest.messages.vendors.openai_chat import parse_message_fields
from evalr_tracing._ingest.messages.vendors.openai_responses import get_item_role
from evalr_tracing._model.reasoning import split_reasoning
from evalr_tracing._model.records import Fields

_ROLES = {
    **{role: role for role in ("user", "assistant", "tool", "system", "developer")},
    **dict.fromkeys(("ai", "aimessagechunk", "model", "chatbot"), "assistant"),
    "human": "user",
    "function": "tool",
}
_ENVELOPE_KEYS = ("message", "kwargs", "data")
_CONTENT_KEYS = ("parts", "content", "contents", "blocks")
_MCP_RESULT_KEYS = frozenset(
    (
        "content",
        "structuredContent",
        "structured_content",
        "_meta",
        "meta",
        "resultType",
        "result_type",
    )
)


def get_latest_exchange(value: object) -> list[Message]:
    """The messages from the user's last one on, or none if `value` holds no messages."""
    exchange = []
    for message in iter_messages_backwards(value):
        exchange.append(message)
        if message.role == "user":
            break
    return exchange[::-1]


def iter_messages_backwards(value: object) -> Iterator[Message]:
    """Parse the messages in `value` lazily, from the last to the first."""
    return filter(None, map(_parse_message, _iter_items_backwards(value)))


def extract_tool_calls(exchange: Sequence[Message]) -> list[Fields]:
    """The calls in `exchange` as `ToolCall` fields, each with its result or error."""
    calls = []
    for call, result in _pair_calls(exchange):
        fields = {
            "name": call.name,
            "input_parameters": to_parameters(decode_json(call.arguments)),
            "output": decode_json(result.output) if result else None,
        }
        if result and result.error:
            fields["error"] = result.error
        calls.append(fields if call.type == "FUNCTION" else fields | {"type": call.type})
    return calls


def extract_passages(exchange: Sequence[Message]) -> list[str]:
    """What the provider retrieved, then the results of the successful calls, without repeats."""
    passages = [passage for message in exchange for passage in message.passages]
    for _, result in _pair_calls(exchange):
        if result and result.is_evidence and (output := decode_json(result.output)) is not None:
            items = output if isinstance(output, list) else [output]
            passages += [item if isinstance(item, str) else encode_json(item) for item in items]
    return [*filter(None, dict.fromkeys(passages))]


def parse_tool_result(value: object) -> Result:
    """Unwrap a tool's return value if it is a result envelope, which may report a failure."""
    match fields := decode_json(value):
        case {"type": "tool"} | {"role": "tool"} | {"kwargs": {"type": "tool"}}:
            message = _parse_message(fields)
            if message and message.content is not None and len(message.results) == 1:
                return message.results[0]
        case (
            {"type": "tool_result" | "function_call_output" | "mcp_call"}
            | {"toolResult": _}
            | {"function_response": _}
            | {"functionResponse": _}
        ):
            return next(
                (p for p in parse_part(fields) if isinstance(p, Result)), Result(None, value)
            )
        case {"status": "success" | "error" as status, "content": list(content), **others} if (
            others.keys() <= {"toolUseId"}  # Strands
        ):
            return build_result(others.get("toolUseId"), content, status == "error")
        case {"jsonrpc": _, "result": dict(result)}:  # the body of an MCP server's response
            return parse_tool_result(result)
        case {"jsonrpc": _, "error": error}:
            return build_result(None, error, has_failed=True)
        case {"content": list(content)} if _is_mcp_result(fields):
            content = content or fields.get("structuredContent", fields.get("structured_content"))
            return build_result(None, content, fields.get("isError", fields.get("is_error")))
        case {"isError": True}:
            return build_result(None, fields.get("content", fields), has_failed=True)
        case {"blocks": content, "tool_name": _, "is_error": has_failed}:  # LlamaIndex
            return build_result(None, content, has_failed)
    return Result(None, value)


def _is_mcp_result(fields: Fields) -> bool:
    if "isError" in fields or "is_error" in fields:
        return True
    has_blocks = all(isinstance(block, dict) and "type" in block for block in fields["content"])
    return has_blocks and bool(fields["content"]) and fields.keys() <= _MCP_RESULT_KEYS


def parse_part(item: object) -> list[Part]:
    """The neutral parts of one content block, or none if no format recognizes it."""
    if isinstance(item, str):
        return [Text(item)]
    if not isinstance(item, dict):
        return []
    part = _unwrap_envelope(item, ("message_content",))  # OpenInference
    return next(filter(None, (list(parse(part)) for parse in PART_PARSERS)), [])


def _pair_calls(exchange: Sequence[Message]) -> Iterator[tuple[Call, Result | None]]:
    """Calls that share an id, or have none, take their results in order."""
    results: defaultdict[str, deque[Result]] = defaultdict(deque)
    for result in chain.from_iterable(message.results for message in exchange):
        results[str(result.call_id)].append(result)
    for call in chain.from_iterable(message.calls for message in exchange):
        queue = results[str(call.id)]
        yield call, queue.popleft() if queue else None


def _find_items(value: object) -> Sequence[object]:
    """The items of a request, a response or a graph's state that may be messages."""
    match value:
        case {"messages": pair} if is_message_pair(pair):
            return [pair]
        case {"messages": inner}:
            return _find_items(inner)
        case dict():
            return next(filter(None, (find(value) for find in MESSAGE_FINDERS)), [value])
        case [[*batch]] if not is_message_pair(batch):
            return batch
        case [*items]:
            return items
    return [value]


def _iter_items_backwards(value: object) -> Iterator[object]:
    """Adjacent items of OpenAI's Responses are the parts of one message."""
    for role, items in groupby(reversed(_find_items(value)), get_item_role):
        if role:
            yield {"role": role, "content": [*items][::-1]}
        else:
            yield from items


def _parse_message(item: Any) -> Message | None:
    if is_message_pair(item):
        item = {"role": item[0], "content": item[1]}
    while isinstance(item, dict) and (inner := _unwrap_envelope(item, _ENVELOPE_KEYS)) is not item:
        item = inner
    if not isinstance(item, dict) or item.keys().isdisjoint((*_CONTENT_KEYS, "role")):
        return None
    if not (role := _ROLES.get(str(item.get("role") or item.get("type")).lower())):
        return None
    content: Any = next(filter(None, map(item.get, (*_CONTENT_KEYS, "refusal"))), [])
    extras = get_fields(item.get("additional_kwargs"))  # LangChain and LlamaIndex
    fields = {**extras} | {key: value for key, value in item.items() if value}
    blocks = _parse_content(content)
    message = _build_message(role, _iter_parts(blocks, fields))
    if not item.keys().isdisjoint(_CONTENT_KEYS):
        message.content = "" if any(blocks) or not content else content
    if role == "tool" and not message.results:
        call_id = fields.get("tool_call_id")
        output = content if message.media_count else message.text or message.content
        message.results.append(build_result(call_id, output, item.get("status") == "error"))
    if message.results and not message.text and role == "user":  # Anthropic, Bedrock and Gemini
        message.role = "tool"
    return message


def _parse_content(content: object) -> list[list[Part]]:
    """The parts of each block. An unknown block has none."""
    if isinstance(content, list | tuple):
        return [*map(parse_part, content)]
    # Structured output is not a block, even if one of its fields is named "text".
    is_structured = isinstance(content, dict) and len(content) > 1 and not get_part_type(content)
    return [[] if is_structured else parse_part(content)]


def _iter_parts(blocks: list[list[Part]], fields: Fields) -> Iterator[Part | None]:
    """The content's parts, with None for an unknown block, then those in the other `fields`."""
    for block in blocks:
        yield from block if block else (None,)
    # A framework repeats the content's calls under `tool_calls`.
    call_ids = {str(part.id) for block in blocks for part in block if isinstance(part, Call)}
    for part in chain(parse_message_fields(fields), parse_source_nodes(fields)):
        if not isinstance(part, Call) or str(part.id) not in call_ids:
            yield part


def _build_message(role: str, parts: Iterable[Part | None]) -> Message:
    message, reasonings = Message(role), []
    texts: list[str] = []
    # A model's text is split into blocks wherever a citation starts, even inside a sentence.
    adjacent_separator = "" if role == "assistant" else "\n"
    separator = ""
    for part in parts:
        match part:
            case Text(text):
                if text:
                    texts += [separator if texts else "", text]
                    separator = adjacent_separator
                continue
            case Passage(text):
                message.passages += [text] if text else []
                continue
            case Reasoning(text):
                reasonings.append(text)
            case Call():
                message.calls.append(part)
            case Result():
                message.results.append(part)
            case Media():
                message.media_count += 1
        separator = "\n"
    message.text = "".join(texts)
    if role == "assistant":
        reasoning, message.text = split_reasoning(message.text)
        reasonings.append(reasoning)
    message.reasoning = "\n".join(filter(None, dict.fromkeys(reasonings)))
    return message


def _unwrap_envelope(item: Fields, keys: Sequence[str]) -> Fields:
    return next((item[key] for key in keys if isinstance(item.get(key), dict)), item)
