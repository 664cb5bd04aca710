"""The wire formats of chat models: OpenAI's, Anthropic's and Amazon Bedrock's."""

import json
from dataclasses import dataclass

from evalr_tracing._cost.pricing import Usage
from evalr_tracing._model.errors import EvaluationError
from evalr_tracing.judges.remote.client import JsonObject, get_token_count
from evalr_tracing.judges.remote.errors import ContextLengthError

ANTHROPIC_VERSION = "2026-10-21"
_SCHEMA_NAME = "verdicts"
_TRUNCATED_REASONS = ("length", "max_tokens")
_OVERFLOW_REASONS = ("model_length", "model_context_window_exceeded")
# Prefixes: Gemini appends the cause, as in "content_filter: RECITATION".
_REFUSED_REASONS = ("content_filter", "guardrail_intervened", "refusal")


@dataclass(frozen=True, slots=True)
class ChatRequest:
    model: str
    system: str
    user: str
    schema: JsonObject | None  # None for a server that does not support a schema
    max_tokens: int
    cache_system: bool  # for providers that cache only a marked prefix


@dataclass(frozen=True)
class OpenAIChat:
    max_tokens_field: str = "max_tokens"

    def build_body(self, request: ChatRequest) -> JsonObject:
        response_format: JsonObject = {"type": "json_object"}
        if request.schema:
            schema = {"name": _SCHEMA_NAME, "strict": True, "schema": request.schema}
            response_format = {"type": "json_schema", "json_schema": schema}
        return {
            "model": request.model,
            "messages": [
                {"role": "system", "content": request.system},
                {"role": "user", "content": request.user},
            ],
            "response_format": response_format,
            self.max_tokens_field: request.max_tokens,
        }

    def parse_text(self, judge_name: str, response: JsonObject) -> str:
        reason, content = None, None
        match response.get("choices"):
            case [{"message": {"refusal": str(refusal)}}, *_] if refusal:
                reason = "refusal"
            case [dict(choice), *_]:
                reason = choice.get("finish_reason")
                if isinstance(choice.get("message"), dict) and reason not in ("error", "abort"):
                    content = choice["message"].get("content")
        return _extract_text(judge_name, reason, content)

    def parse_usage(self, response: JsonObject) -> Usage | None:
        usage = response.get("usage")
        if not (input_tokens := get_token_count(usage, "prompt_tokens")):
            return None
        # Gemini counts reasoning tokens only in the total.
        other_tokens = get_token_count(usage, "total_tokens") - input_tokens
        return Usage(
            input_tokens,
            max(get_token_count(usage, "completion_tokens"), other_tokens),
            get_token_count(usage, "prompt_tokens_details", "cached_tokens")
            or get_token_count(usage, "prompt_cache_hit_tokens"),  # DeepSeek
            get_token_count(usage, "prompt_tokens_details", "cache_write_tokens"),
        )


@dataclass(frozen=True)
class AnthropicMessages:
    is_vertex: bool = False  # Vertex AI has the model in the URL and the API version in the body

    def build_body(self, request: ChatRequest) -> JsonObject:
        body: JsonObject = {
            "system": [{"type": "text", "text": request.system}],
            "messages": [{"role": "user", "content": request.user}],
            "max_tokens": request.max_tokens,
        }
        if request.cache_system:
            body["system"][0]["cache_control"] = {"type": "ephemeral"}
        if request.schema:
            schema = _remove_enum_types(request.schema)
            body["output_config"] = {"format": {"type": "json_schema", "schema": schema}}
        if self.is_vertex:
            return {"anthropic_version": ANTHROPIC_VERSION, **body}
        return {"model": request.model, **body}

    def parse_text(self, judge_name: str, response: JsonObject) -> str:
        reason = response.get("stop_reason")
        content = response.get("content") if reason == "end_turn" else None
        return _extract_text(judge_name, reason, content)

    def parse_usage(self, response: JsonObject) -> Usage | None:
        cache_keys = "cache_read_input_tokens", "cache_creation_input_tokens"
        return _parse_exclusive_usage(response, "input_tokens", "output_tokens", *cache_keys)


class BedrockConverse:
    def build_body(self, request: ChatRequest) -> JsonObject:
        body: JsonObject = {
            "system": [{"text": request.system}],
            "messages": [{"role": "user", "content": [{"text": request.user}]}],
            "inferenceConfig": {"maxTokens": request.max_tokens},
        }
        if request.cache_system:
            body["system"].append({"cachePoint": {"type": "default"}})
        if request.schema:
            schema = {
                "name": _SCHEMA_NAME,
                "schema": json.dumps(request.schema, separators=(",", ":")),
            }
            text_format = {"type": "json_schema", "structure": {"jsonSchema": schema}}
            body["outputConfig"] = {"textFormat": text_format}
        return body

    def parse_text(self, judge_name: str, response: JsonObject) -> str:
        match response:
            case {"stopReason": "end_turn", "output": {"message": {"content": content}}}:
                return _extract_text(judge_name, "end_turn", content)
        return _extract_text(judge_name, response.get("stopReason"), None)

    def parse_usage(self, response: JsonObject) -> Usage | None:
        cache_keys = "cacheReadInputTokens", "cacheWriteInputTokens"
        return _parse_exclusive_usage(response, "inputTokens", "outputTokens", *cache_keys)


def _extract_text(judge_name: str, finish_reason: object, content: object) -> str:
    """Return the text of a string or of a list of content blocks, without reasoning blocks."""
    if finish_reason in _TRUNCATED_REASONS:
        raise EvaluationError(
            f"The response of {judge_name} was truncated at the output token limit. "
            "Raise max_output_tokens=, or lower the reasoning effort in options=."
        )
    if finish_reason in _OVERFLOW_REASONS:
        raise ContextLengthError(judge_name, "the response exceeded the context window")
    if str(finish_reason).startswith(_REFUSED_REASONS):
        raise EvaluationError(f"{judge_name} refused to judge the case. Try another model.")
    if isinstance(content, str):
        return content
    texts = []
    for block in content if isinstance(content, list) else ():
        match block:
            case {"text": str(text)} if block.get("type", "text") == "text":
                texts.append(text)
    if not texts:
        raise EvaluationError(
            f"The response of {judge_name} contains no complete message. Check base_url."
        )
    return "".join(texts)


def _parse_exclusive_usage(response: JsonObject, *keys: str) -> Usage | None:
    """Parse a usage object whose count of input tokens excludes the cached ones."""
    uncached, output, cache_read, cache_write = (
        get_token_count(response, "usage", k) for k in keys
    )
    input_tokens = uncached + cache_read + cache_write
    return Usage(input_tokens, output, cache_read, cache_write) if input_tokens else None


def _remove_enum_types(schema: JsonObject) -> JsonObject:
    """Anthropic's SDK sends `enum` without `type`. OpenAI requires both."""
    if "properties" in schema:
        properties = {key: _remove_enum_types(sub) for key, sub in schema["properties"].items()}
        return schema | {"properties": properties}
    return {"enum": schema["enum"]} if "enum" in schema else schema
