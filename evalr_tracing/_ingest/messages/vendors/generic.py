"""The GenAI conventions, OpenInference, and the shapes that many libraries share."""

from evalr_tracing._ingest.messages.content import get_part_type, is_media_part
from evalr_tracing._ingest.messages.fields import get_fields, get_string
from evalr_tracing._ingest.messages.model import (
    Media,
    Parts,
    Passage,
    Reasoning,
    Result,
    StreamState,
    Text,
)
from evalr_tracing._ingest.messages.vendors.anthropic import parse_result
from evalr_tracing._ingest.messages.vendors.openai_chat import parse_call
from evalr_tracing._model.records import Fields


def parse_part(part: Fields) -> Parts:
    match get_part_type(part):
        case _ if is_media_part(part):
            yield Media()
        case "text" | "input_text" | "output_text" | "refusal" | "":
            keys = ("content", "text", "refusal")
            if any(isinstance(part.get(key), str) for key in keys):
                yield Text(get_string(part, *keys))
        case "reasoning" | "thinking":
            yield Reasoning(get_string(part, "content", "text", "reasoning"))
        case "tool_call" | "server_tool_call":
            call = parse_call(part)
            yield call._replace(arguments=part.get("server_tool_call", call.arguments))
            # OpenAI's hosted tools have no response part: the call holds its status and results.
            if "status" in (details := get_fields(part.get("server_tool_call"))):
                yield Result(call.id, details["status"], is_evidence=False)
                for result in details.get("results") or ():
                    yield Passage(get_string(get_fields(result), "text"))
        case "tool_call_response" | "server_tool_call_response" as kind:
            content = part.get("response", part.get("result", part.get(kind)))
            yield parse_result(part.get("id"), content, part.get("is_error"))


def read_chunk(chunk: Fields, stream: StreamState) -> str | None:
    """A text delta of LlamaIndex, of an SDK's stream helper, or of the application's own events."""
    delta = chunk.get("delta")
    if "snapshot" in chunk and get_string(chunk, "type") == "text":
        delta = chunk.get("text")
    elif type(delta) is not str:
        delta = get_fields(delta).get("text", get_fields(chunk.get("message")).get("content"))
    if type(delta) is not str:
        return None
    event_type = get_string(chunk, "type").lower()
    if "tool" in event_type:
        return None
    if "reasoning" in event_type or "thinking" in event_type:
        stream.add_reasoning(delta)
        return ""
    if not stream.has_vendor_chunks:
        stream.add_reasoning(get_fields(chunk.get("additional_kwargs")).get("thinking_delta"))
        stream.add_reasoning(chunk.get("thinking_delta"))
    return delta
