"""The attribute names of the GenAI and OpenInference conventions: span kind, ids and usage."""

from collections.abc import Mapping
from math import isfinite
from typing import Any

from evalr_tracing._model.records import Fields

type Attributes = Mapping[str, Any]

SESSION_KEYS = ("gen_ai.conversation.id", "session.id")
USER_KEYS = ("user.id", "enduser.id")
TOOL_NAME_KEYS = ("gen_ai.tool.name", "tool.name")

_KIND_BY_OPERATION = {
    "chat": "llm",
    "generate_content": "llm",
    "text_completion": "llm",
    "embeddings": "embedding",
    "execute_tool": "tool",
    "invoke_agent": "agent",
    "invoke_workflow": "chain",
    "retrieval": "retriever",
    **{kind: kind for kind in ("agent", "chain", "embedding", "guardrail", "llm", "reranker")},
    **{kind: kind for kind in ("retriever", "tool")},
}
# For a span without a kind attribute, which is the first one dropped at the attribute count limit.
_KIND_BY_ATTRIBUTE = {
    "gen_ai.tool.name": "tool",
    "tool.name": "tool",
    "retrieval.documents.0.document.content": "retriever",
    "gen_ai.request.model": "llm",
    "llm.model_name": "llm",
    "llm.input_messages.0.message.role": "llm",
}
_GENERATIVE_KEYS = frozenset(
    ("gen_ai.operation.name", "openinference.span.kind", "input.value", *_KIND_BY_ATTRIBUTE)
)
_USAGE_NAME_KEYS = {
    "model": ("gen_ai.response.model", "gen_ai.request.model", "llm.model_name"),
    "provider": ("gen_ai.provider.name", "gen_ai.system", "llm.provider", "llm.system"),
}
_USAGE_AMOUNT_KEYS = {
    "input_tokens": (
        "gen_ai.usage.input_tokens",
        "gen_ai.usage.prompt_tokens",
        "llm.token_count.prompt",
    ),
    "output_tokens": (
        "gen_ai.usage.output_tokens",
        "gen_ai.usage.completion_tokens",
        "llm.token_count.completion",
    ),
    "cache_read_tokens": (
        "gen_ai.usage.cache_read.input_tokens",
        "gen_ai.usage.cache_read_input_tokens",
        "gen_ai.usage.input_tokens.cached",
        "llm.token_count.prompt_details.cache_read",
    ),
    "cache_write_tokens": (
        "gen_ai.usage.cache_write.input_tokens",
        "gen_ai.usage.cache_creation.input_tokens",
        "gen_ai.usage.cache_write_input_tokens",
        "gen_ai.usage.cache_creation_input_tokens",
        "llm.token_count.prompt_details.cache_write",
    ),
    "cost": ("gen_ai.usage.cost", "llm.cost.total", "operation.cost"),
}


def is_generative(attributes: Attributes, scope: str) -> bool:
    """OpenInference's callbacks set no attribute until the span ends, so its scope decides."""
    return not _GENERATIVE_KEYS.isdisjoint(attributes) or scope.startswith("openinference.")


def get_span_kind(attributes: Attributes) -> str:
    operation = attributes.get("openinference.span.kind") or attributes.get("gen_ai.operation.name")
    if operation:
        return _KIND_BY_OPERATION.get(str(operation).lower(), "span")
    return next((kind for key, kind in _KIND_BY_ATTRIBUTE.items() if key in attributes), "span")


def get_first_attribute(attributes: Attributes, keys: tuple[str, ...]) -> Any:
    for key in keys:
        if (value := attributes.get(key)) is not None and value != "":
            return value
    return None


def extract_usage(attributes: Attributes) -> Fields:
    """The model, provider, token counts and cost, each only if it is known."""
    usage: Fields = {}
    for field, keys in _USAGE_NAME_KEYS.items():
        if isinstance(name := get_first_attribute(attributes, keys), str):
            usage[field] = name
    for field, keys in _USAGE_AMOUNT_KEYS.items():
        amount = get_first_attribute(attributes, keys)
        if isinstance(amount, int | float) and isfinite(amount) and amount >= 0:
            usage[field] = amount
    if usage.get("input_tokens") == 0 == usage.get("output_tokens"):  # the server reported none
        del usage["input_tokens"], usage["output_tokens"]
    return usage
