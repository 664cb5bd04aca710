"""Renders a case as JSON, with a label on each part that a question refers to.

Judged text appears only inside JSON strings, so it cannot end its part, forge a label or start
a new line.
"""

import json
from collections.abc import Sequence

from evalr_tracing._model.cases import (
    Case,
    ConversationalTestCase,
    LLMTestCase,
    RetrievedContextData,
    Turn,
)
from evalr_tracing._model.parts import (
    Part,
    serialize_tool_call,
    split_field,
    split_turn,
    to_json_value,
)
from evalr_tracing._model.questions import Question
from evalr_tracing.judges.remote.escaping import dump_escaped_json

_LABEL_PREFIXES = {
    "actual_output": "s",
    "context": "c",
    "expected_output": "e",
    "expected_tools": "expected",
    "input": "i",
    "retrieval_context": "p",
    "steps": "step",
    "tools_called": "call",
}
_PASSAGE_FIELDS = ("retrieval_context", "context")
_TOOL_CALL_FIELDS = ("tools_called", "expected_tools", "steps")


def format_label(part: Part) -> str:
    if part.turn is None:
        return f"{_LABEL_PREFIXES.get(part.field, part.field)}{part.number}"
    return f"t{part.turn}" if part.kind == "turn" else f"t{part.turn}s{part.number}"


def render_case(case: Case, questions: Sequence[Question]) -> str:
    """Render each field that the questions read, once and untruncated."""
    parts = [question.part for question in questions if question.part]
    read_fields = [field for question in questions for field in question.rubric.reads]
    segmented = {(part.field, part.turn) for part in parts if part.kind == "sentence"}
    rendered: dict[str, object] = {}
    fields = dict.fromkeys(read_fields + [part.field for part in parts])
    if "input" in fields and isinstance(case, LLMTestCase) and case.history:
        rendered["earlier_turns"] = [{turn.role: turn.content} for turn in case.history]
    for field in fields:
        if (value := getattr(case, field, None)) is None:
            continue
        if field == "turns" and isinstance(case, ConversationalTestCase):
            rendered[field] = {
                format_label(part): _render_turn(
                    turn, part, read_fields, is_segmented=(field, part.number) in segmented
                )
                for turn, part in zip(case.turns, split_field(case, field), strict=True)
            }
        elif field in _PASSAGE_FIELDS:
            rendered[field] = {
                format_label(part): _render_passage(value[part.number - 1])
                for part in _select_passages(case, field, questions)
            }
        elif field in _TOOL_CALL_FIELDS:
            calls = split_field(case, field)
            rendered[field] = {format_label(part): json.loads(part.text) for part in calls}
        elif (field, None) in segmented:
            rendered[field] = _render_sentences(value, split_field(case, field))
        else:
            rendered[field] = value if isinstance(value, str) else to_json_value(value)
    return dump_escaped_json(rendered)


def _select_passages(case: Case, field: str, questions: Sequence[Question]) -> list[Part]:
    """Select every passage, unless each question that reads `field` is about a single one."""
    readers = [q for q in questions if field in q.rubric.reads]
    if readers and all(q.part and q.part.field == field for q in readers):
        return list(dict.fromkeys(q.part for q in questions if q.part and q.part.field == field))
    return split_field(case, field)


def _render_sentences(text: str, sentences: Sequence[Part]) -> dict[str, str]:
    """Each sentence includes the markup before it, such as a heading, a bullet or a code fence."""
    ends = [part.start + len(part.text) for part in sentences[:-1]]
    return {
        format_label(part): text[start:end].lstrip(" ")
        for part, start, end in zip(sentences, [0, *ends], [*ends, len(text)], strict=False)
    }


def _render_passage(passage: str | RetrievedContextData) -> object:
    """The source is included because an answer may cite it."""
    if isinstance(passage, str):
        return passage
    return passage.model_dump(include={"context", "source"}, exclude_none=True)


def _render_turn(
    turn: Turn, part: Part, read_fields: Sequence[str], *, is_segmented: bool
) -> dict[str, object]:
    content = _render_sentences(turn.content, split_turn(part)) if is_segmented else turn.content
    rendered: dict[str, object] = {turn.role: content}
    if turn.retrieval_context and "retrieval_context" in read_fields:
        rendered["retrieval_context"] = list(map(_render_passage, turn.retrieval_context))
    if turn.tools_called and "tools_called" in read_fields:
        rendered["tools_called"] = list(map(serialize_tool_call, turn.tools_called))
    return rendered
