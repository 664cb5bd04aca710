"""Read the input and output of another library's span from its attributes."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from evalr_tracing._ingest.conventions import TOOL_NAME_KEYS, Attributes, get_first_attribute
from evalr_tracing._ingest.documents import split_documents
from evalr_tracing._ingest.frameworks import (
    CREWAI_SCOPE,
    parse_crewai_result,
    unwrap_tool_arguments,
    unwrap_tool_output,
)
from evalr_tracing._ingest.messages import decode_json, get_latest_exchange
from evalr_tracing._model.errors import SanitizedError
from evalr_tracing._model.records import Fields

# The keys by span kind, best first. One that ends in a dot is the prefix of a flattened list.
_INPUT_KEYS = {
    "llm": ("gen_ai.input.messages", "llm.input_messages.", "input.value"),
    "tool": ("gen_ai.tool.call.arguments", "input.value"),
    "retriever": ("gen_ai.retrieval.query.text", "input.value"),
}
_OUTPUT_KEYS = {
    "llm": ("gen_ai.output.messages", "llm.output_messages.", "output.value"),
    "tool": ("gen_ai.tool.call.result", "anthropic.tool_result.content", "output.value"),
    "retriever": ("gen_ai.retrieval.documents", "retrieval.documents.", "output.value"),
}
_DEFAULT_INPUT_KEYS = ("gen_ai.input.messages", "input.value")
_DEFAULT_OUTPUT_KEYS = ("gen_ai.output.messages", "output.value", "final_result")
_REDACTED_VALUES = ("__REDACTED__", "[REDACTED]")  # of OpenInference and of Strands

_LENGTH_EXCEEDED = (
    "An attribute of the span was truncated, and partial content is not judged. Raise or unset "
    "OTEL_ATTRIBUTE_VALUE_LENGTH_LIMIT and OTEL_SPAN_ATTRIBUTE_VALUE_LENGTH_LIMIT."
)
_COUNT_EXCEEDED = (
    "The span dropped attributes, and partial content is not judged. "
    "Raise OTEL_SPAN_ATTRIBUTE_COUNT_LIMIT."
)
_ANTHROPIC_LIMIT_EXCEEDED = (
    "Anthropic's client truncated the span's content, and partial content is not judged. Raise "
    "ANTHROPIC_OPEN_TELEMETRY_TRACES_MAX_CONTENT_BYTES, or the client's max_content_bytes."
)


class TruncatedContentError(SanitizedError):
    """The span holds only part of its content."""


@dataclass(slots=True)
class SpanContent:
    """A span's input and output. Each is read whole, or `TruncatedContentError` is raised."""

    attributes: Attributes
    kind: str
    scope: str = ""
    has_dropped_attributes: bool = False
    # The SDK does not mark a string that it truncates, so one of exactly this length is suspect.
    max_length: int | None = None

    def read_input(self) -> Any:
        if self.scope == CREWAI_SCOPE and (result := self._read_crewai_result()) and result[0]:
            return result[0]  # `input.value` is the agent's configuration, or template variables
        span_input = self._read_first(_INPUT_KEYS.get(self.kind, _DEFAULT_INPUT_KEYS))
        return unwrap_tool_arguments(span_input) if self.kind == "tool" else span_input

    def read_output(self) -> Any:
        """A retriever's output is the text of each document, or None if one has only an id."""
        if self.scope == CREWAI_SCOPE and (result := self._read_crewai_result()):
            return result[1]
        output = self._read_first(_OUTPUT_KEYS.get(self.kind, _DEFAULT_OUTPUT_KEYS))
        if self.kind == "tool":
            return unwrap_tool_output(output, get_first_attribute(self.attributes, TOOL_NAME_KEYS))
        if self.kind != "retriever" or output is None:
            return output
        texts = [*split_documents(output, decode_json)]
        return texts if all(isinstance(text, str) for text in texts) else None

    def _read_crewai_result(self) -> tuple[object, object] | None:
        is_run = self.kind in ("agent", "chain")
        return parse_crewai_result(self._read_first(_DEFAULT_OUTPUT_KEYS)) if is_run else None

    def _read_first(self, keys: tuple[str, ...]) -> Any:
        if self.attributes.get("anthropic.content.truncated"):
            raise TruncatedContentError(_ANTHROPIC_LIMIT_EXCEEDED)
        reason = _COUNT_EXCEEDED if self.has_dropped_attributes else None
        for key in keys:
            try:
                value = self._read_list(key, keys[-1]) if key[-1] == "." else self._read_value(key)
            except TruncatedContentError as error:
                reason = str(error)
                continue
            if value is not None:
                return value
        if reason:
            raise TruncatedContentError(reason)
        return None

    def _read_value(self, key: str) -> Any:
        value: Any = self.attributes.get(key)
        if value is None or value in _REDACTED_VALUES:
            return None
        decoded = decode_json(value)
        is_broken_list = key.endswith("messages") and isinstance(decoded, str) and value[:2] == "[{"
        if is_broken_list or (self.max_length and self._is_truncated(value)):
            raise TruncatedContentError(_LENGTH_EXCEEDED)
        return decoded

    def _read_list(self, prefix: str, raw_key: str) -> Any:
        """Rebuild a list from attributes such as `prefix.0.message.role`."""
        if self.has_dropped_attributes:
            return None
        tree: Fields = {}
        raw = self.attributes.get(raw_key)
        has_tool_calls = isinstance(raw, str) and '_call"' in raw  # a hosted tool of OpenAI's
        for key, value in self.attributes.items():
            if not key.startswith(prefix):
                continue
            if value in _REDACTED_VALUES:
                return None
            if self.max_length and self._is_truncated(value):
                raise TruncatedContentError(_LENGTH_EXCEEDED)
            has_tool_calls = has_tool_calls or ".tool_calls." in key
            *path, leaf = key.removeprefix(prefix).split(".")
            node = tree
            for name in path:
                if not isinstance(node.get(name), dict):
                    node[name] = {}
                node = node[name]
            node[leaf] = value
        # Only the vendor's own JSON has the results of server tools, and the error flags.
        if tree and has_tool_calls and get_latest_exchange(messages := decode_json(raw)):
            return messages
        return _restore_lists(tree) if tree else None

    def _is_truncated(self, value: object) -> bool:
        if isinstance(value, Mapping):
            value = list(value.values())
        if isinstance(value, list | tuple):
            return any(map(self._is_truncated, value))
        return isinstance(value, str) and len(value) == self.max_length


def _restore_lists(tree: object) -> object:
    if not isinstance(tree, dict):
        return tree
    if all(str(key).isdecimal() for key in tree):
        return [_restore_lists(tree[key]) for key in sorted(tree, key=int)]
    return {key: _restore_lists(node) for key, node in tree.items()}
