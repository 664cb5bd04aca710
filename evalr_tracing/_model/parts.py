"""The numbered parts of a case that questions are asked about."""

import json
from dataclasses import dataclass
from functools import lru_cache
from string.templatelib import Template
from typing import Any, Literal

from pydantic_core import to_jsonable_python

from evalr_tracing._model.cases import Case, ConversationalTestCase, ToolCall
from evalr_tracing._model.sentences import find_sentence_spans
from evalr_tracing._model.text import render_template

PartKind = Literal["sentence", "passage", "tool call", "turn"]

_LEADING_FIELDS = ("name", "input_parameters", "error", "output")


@dataclass(frozen=True, slots=True)
class Part:
    """A sentence, passage, tool call or turn, and its position in the case."""

    kind: PartKind
    field: str
    number: int  # from 1, within the field or, for a sentence of a turn, within that turn
    text: str
    start: int = 0  # of a sentence, as an offset in the source text
    turn: int | None = None  # the number of the turn that this is, or is a sentence of


def split_field(case: Case, field: str) -> list[Part]:
    """Split one field into parts. Metrics and judges both call this, so their numbers agree."""
    if isinstance(case, ConversationalTestCase) and field == "turns":
        return [Part("turn", field, n, t.content, turn=n) for n, t in enumerate(case.turns, 1)]
    value = getattr(case, field) or ""
    if isinstance(value, str):
        return list(_split_sentences(value, field))
    if field in ("retrieval_context", "context"):
        texts = (item if isinstance(item, str) else item.context for item in value)
        return [Part("passage", field, n, text) for n, text in enumerate(texts, 1)]
    return [Part("tool call", field, n, _format_tool_call(call)) for n, call in enumerate(value, 1)]


def split_turn(turn: Part) -> list[Part]:
    return list(_split_sentences(turn.text, turn.field, turn.number))


def to_json_value(value: object) -> Any:
    """Convert to JSON-like data. `to_json` would reject lone surrogates and non-UTF-8 bytes."""
    return to_jsonable_python(
        value, exclude_none=True, bytes_mode="base64", fallback=_convert_unknown_type
    )


def _convert_unknown_type(value: object) -> object:
    if isinstance(value, frozendict):
        return dict(value)
    return render_template(value) if isinstance(value, Template) else repr(value)


def serialize_tool_call(call: ToolCall) -> Any:
    """Put the name and arguments first, because a score's reason quotes only a prefix."""
    fields = call.model_dump(exclude_defaults=True)
    leading = {name: fields[name] for name in _LEADING_FIELDS if name in fields}
    return to_json_value(leading | fields)


def _format_tool_call(call: ToolCall) -> str:
    return json.dumps(serialize_tool_call(call), ensure_ascii=False, separators=(",", ":"))


@lru_cache(maxsize=16)  # the metrics of a collection and its judge split the same text in turn
def _split_sentences(text: str, field: str, turn: int | None = None) -> tuple[Part, ...]:
    return tuple(
        Part("sentence", field, number, text[start:end], start, turn)
        for number, (start, end) in enumerate(find_sentence_spans(text), 1)
    )
