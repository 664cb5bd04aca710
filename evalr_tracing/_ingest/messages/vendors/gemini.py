"""Gemini's generateContent and Interactions, in the SDK's snake case and the API's camel case."""

from typing import Any

from evalr_tracing._ingest.messages.content import build_result, is_media_part, join_texts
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


def find_messages(value: Fields) -> list[Any] | None:
    match value:
        case {
            "candidates": [
                {"content": {"parts": _}} | {"finish_reason": _} | {"finishReason": _} as first,
                *_,
            ]
        }:
            parts = get_items(get_fields(first.get("content")).get("parts"))
            grounding = _get_field(first, "grounding_metadata", "groundingMetadata")
            parts += get_items(
                _get_field(get_fields(grounding), "grounding_chunks", "groundingChunks")
            )
            # The SDK runs Python functions itself, and lists those turns here.
            history = get_items(value.get("automatic_function_calling_history"))
            return [*history, {"role": "assistant", "parts": parts}]
        case {"content": {"parts": _, "role": "model"}}:  # one candidate
            return find_messages({"candidates": [value]})
        case {"prompt_feedback": dict()} | {"promptFeedback": dict()}:  # a blocked prompt
            return [{"role": "assistant", "parts": []}]
        case {"steps": [*steps], "status": _, "usage": _} if _is_interaction(value):
            steps = [step for step in get_items(steps) if step.get("type") != "user_input"]
            return [{"role": "assistant", "parts": steps}]
    return None


def parse_part(part: Fields) -> Parts:
    match part:
        case {"thought": True}:
            yield Reasoning(get_string(part, "text"))
        case {"function_call": dict(call)} | {"functionCall": dict(call)}:
            name = get_string(call, "name")
            yield Call(call.get("id") or name, name, call.get("args"))
        case {"function_response": dict(result)} | {"functionResponse": dict(result)}:
            yield _parse_function_response(result)
        case {"executable_code": dict(code)} | {"executableCode": dict(code)}:
            yield Call("code_execution", "code_execution", {"code": code.get("code")})
        case {"code_execution_result": dict(result)} | {"codeExecutionResult": dict(result)}:
            has_failed = result.get("outcome") not in (None, "OUTCOME_OK")
            yield build_result("code_execution", result.get("output"), has_failed)
        case {"retrieved_context": {"text": str(text)}} | {"retrievedContext": {"text": str(text)}}:
            yield Passage(text)
        case {"web": dict()}:  # a grounding chunk, which has a URL and no text
            yield Passage("")
        # The remaining cases are the steps of an interaction.
        case {"type": "thought"}:
            yield Reasoning(join_texts(part.get("summary")))
        case {"type": "model_output", "content": content}:
            for block in get_items(content):
                yield Media() if is_media_part(block) else Text(get_string(block, "text"))
        case {"type": str(kind), "id": call_id, "arguments": arguments} if _is_call_step(part):
            yield Call(call_id, get_string(part, "name") or kind.removesuffix("_call"), arguments)
        case {"type": str(kind), "call_id": call_id} if kind.endswith("_result"):
            step = build_result(call_id, part.get("result"), part.get("is_error"))
            yield step._replace(is_evidence=not kind.startswith(("google_", "url_")))


def _is_call_step(step: Fields) -> bool:
    """The same item in OpenAI's Responses has a `status` or a `call_id`."""
    kind = get_string(step, "type")
    is_other_format = kind in ("tool_call", "server_tool_call", "mcp_call")
    return (
        kind.endswith("_call")
        and not is_other_format
        and step.keys().isdisjoint(("call_id", "status"))
    )


def _parse_function_response(result: Fields) -> Result:
    call_id = result.get("id") or result.get("name")
    response: Any = result.get("response")
    match response:
        case {"error": error} if error:
            return build_result(call_id, get_fields(error).get("content") or error, has_failed=True)
        case {"result": output} | {"output": output} if len(response) == 1:
            return build_result(call_id, output)
    return build_result(call_id, response)


def read_usage(response: Fields) -> Fields | None:
    if _is_interaction(response):
        usage = get_fields(response["usage"])
        return build_usage(
            get_string(response, "model"),
            get_count(usage, "total_input_tokens") + get_count(usage, "total_tool_use_tokens"),
            get_count(usage, "total_output_tokens") + get_count(usage, "total_thought_tokens"),
            get_count(usage, "total_cached_tokens"),
        )
    if not _is_response(response):
        return None
    usage = get_fields(_get_field(response, "usage_metadata", "usageMetadata"))
    return build_usage(
        get_string(response, "model_version", "modelVersion").removeprefix("models/"),
        get_count(usage, "prompt_token_count", "promptTokenCount")
        + get_count(usage, "tool_use_prompt_token_count", "toolUsePromptTokenCount"),
        get_count(usage, "candidates_token_count", "candidatesTokenCount")
        + get_count(usage, "thoughts_token_count", "thoughtsTokenCount"),
        get_count(usage, "cached_content_token_count", "cachedContentTokenCount"),
        response_id=get_string(response, "response_id", "responseId"),
    )


def read_chunk(chunk: Fields, stream: StreamState) -> str | None:
    if get_string(chunk, "event_type").startswith(("interaction.", "step.")):
        return _read_interaction_event(chunk, stream)
    if not _is_response(chunk):
        return None
    if (usage := read_usage(chunk)) and "input_tokens" in usage:
        key = get_string(chunk, "response_id", "responseId") or str(usage["input_tokens"])
        stream.add_usage(usage, key)
    elif usage:
        stream.model = usage.get("model")
    text = ""
    for part in _get_parts(chunk):
        if part.get("thought"):
            stream.add_reasoning(part.get("text"))
        elif call := get_fields(_get_field(part, "function_call", "functionCall")):
            stream.add_call_delta(None, call.get("name"), call.get("args"))
        elif part_text := get_string(part, "text"):
            text += part_text
        elif _get_field(part, "inline_data", "inlineData"):
            stream.media_count += 1
    return text


def _read_interaction_event(event: Fields, stream: StreamState) -> str:
    delta, step = get_fields(event.get("delta")), get_fields(event.get("step"))
    match get_string(delta, "type") or get_string(step, "type") or event["event_type"]:
        case "text":
            return get_string(delta, "text")
        case "thought_summary":
            stream.add_reasoning(get_fields(delta.get("content")).get("text"))
        case "function_call":
            stream.add_call_delta(event.get("index"), step.get("name"), step.get("arguments"))
        case "arguments_delta":
            stream.add_call_delta(event.get("index"), None, delta.get("arguments"))
        case "interaction.created":
            stream.model = get_string(get_fields(event.get("interaction")), "model")
        case "interaction.completed":
            stream.add_usage(read_usage(get_fields(event.get("interaction"))))
    return ""


def _is_interaction(fields: Fields) -> bool:
    return "total_input_tokens" in get_fields(fields.get("usage"))


def _is_response(fields: Fields) -> bool:
    if "usageMetadata" in fields:
        return True
    return "candidates" in fields and ("usage_metadata" in fields or bool(_get_parts(fields)))


def _get_parts(response: Fields) -> list[Fields]:
    for candidate in get_items(response.get("candidates")):
        if not candidate.get("index"):
            return get_items(get_fields(candidate.get("content")).get("parts"))
    return []


def _get_field(fields: Fields, snake_case: str, camel_case: str) -> object:
    return fields.get(snake_case, fields.get(camel_case))
