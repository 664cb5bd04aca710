"""Convert a record's values to test case fields, including those that deepeval and RAGAS export."""

import ast
import json
import re
from contextlib import suppress
from itertools import pairwise
from typing import Any

from evalr_tracing._datasets.columns import RAGAS_COLUMNS, RAGAS_MARKERS

_TEXT_FIELDS = {"input", "actual_output", "expected_output", "name"}
_TEXT_LIST_FIELDS = {"retrieval_context", "context", "tags"}
_TOOL_FIELDS = ("tools_called", "expected_tools", "steps")
_STRUCTURED_FIELDS = {"turns", "metadata", *_TOOL_FIELDS}

_LIST_START = re.compile(r"""\s*\[\s*(["'{]|np\.str_\(|\]\s*\Z)""")
_RAGAS_MESSAGES_START = re.compile(r"""\s*\[\s*\{["']content["']""")
# What numpy prints that is not a Python literal: items without commas, and constructor calls.
_NUMPY_SYNTAX = re.compile(
    r"""('(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+"|\})(\s+(?=['"{]))?"""
    r"|\b(?:array|np\.\w+)(?=\()|,\s*dtype=[^)]*+",
    re.DOTALL,
)
_DEEPEVAL_PASSAGE = re.compile(r"deepeval_source=(.*?),deepeval_context=(.*)", re.DOTALL)
_TABLE_DELIMITER_ROW = re.compile(r"\n *\|(?: *:?-+:? *\|)+")


def convert_record(record: dict[str, Any]) -> dict[str, Any]:
    """Return the non-null fields of `record`. Raise `ValueError` for an unparsable cell."""
    fields = {name: value for name, value in record.items() if value is not None}
    aliases = {"additional_metadata": "metadata"}
    if not RAGAS_MARKERS.isdisjoint(record):
        aliases |= RAGAS_COLUMNS
    for alias, name in aliases.items():
        if alias in fields and name not in record:
            fields.setdefault(name, fields.pop(alias))
    for name in fields.keys() & _STRUCTURED_FIELDS:
        fields[name] = _parse_cell(name, fields[name])
    if history := _parse_history(fields.pop("history", None)):
        fields["history"] = history
    is_deepeval = _is_deepeval_record(record, fields)
    for name in fields.keys() & _TEXT_LIST_FIELDS:
        if isinstance(fields[name], str):
            fields[name] = _parse_text_list(name, fields[name], is_deepeval)
    for name in fields.keys() & _TEXT_FIELDS:
        if type(fields[name]) in (int, float):
            fields[name] = str(fields[name])
    messages = record.get("user_input")
    if isinstance(messages, list) or _RAGAS_MESSAGES_START.match(str(messages)):
        fields["turns"] = _convert_ragas_messages(_parse_cell("user_input", messages))
        fields |= {"input": None, "expected_outcome": fields.get("expected_output")}
    for case in (fields, *_list_objects(fields.get("turns"))):
        _convert_nested_fields(case)
    return fields


def _parse_cell(name: str, value: object) -> Any:
    """Parse JSON, or a list as Python or numpy prints it, which is what pandas writes to CSV."""
    if not isinstance(value, str):
        return value
    with suppress(ValueError):
        return json.loads(value, strict=False)
    literal = _NUMPY_SYNTAX.sub(lambda match: f"{match[1]}," if match[2] else match[1] or "", value)
    with suppress(ValueError, SyntaxError, TypeError, MemoryError):
        return ast.literal_eval(literal.strip())
    raise ValueError(f"{name} is not valid JSON.")


def _parse_history(value: object) -> Any:
    """`history` is also a common name for other data, so accept only a list of messages."""
    with suppress(ValueError):
        messages = _parse_cell("history", value)
        if any("role" in message for message in _list_objects(messages)):
            return messages
    return None


def _parse_text_list(name: str, text: str, is_deepeval: bool) -> Any:
    if not is_deepeval:
        return _parse_cell(name, text) if _LIST_START.match(text) else [text]
    with suppress(ValueError):
        items = _parse_cell(name, text)
        if isinstance(items, list) and all(isinstance(item, str) for item in items):
            return items
    return _split_deepeval_list(text)


def _is_deepeval_record(record: dict[str, Any], fields: dict[str, Any]) -> bool:
    calls = [*_list_objects(fields.get(name)) for name in _TOOL_FIELDS]
    return (
        "custom_column_key_values" in record
        or record.keys() >= {"source_file", "context", "expected_output"}  # before deepeval 3
        or any("inputParameters" in call for call in calls)
    )


def _split_deepeval_list(text: str) -> list[str]:
    """Split on `|`, which deepeval does not escape, except where it belongs to a Markdown table."""
    separators = {match.start() for match in re.finditer(r"\|", text)}
    for delimiter_row in _TABLE_DELIMITER_ROW.finditer(text):
        pipe_count, start = delimiter_row[0].count("|"), delimiter_row.start()
        for _ in range(pipe_count):  # back to the start of the header row
            start = max(text.rfind("|", 0, start), 0)
        body_pattern = rf"(?:[ \r]*\n *\|(?:(?:\\.|[^|\n])*+\|){{{pipe_count - 1}}})+"
        body = re.compile(body_pattern).match(text, delimiter_row.end())
        separators.difference_update(range(start, (body or delimiter_row).end()))
    bounds = pairwise([-1, *sorted(separators), len(text)])
    return [item for start, end in bounds if (item := text[start + 1 : end]).strip()]


def _convert_ragas_messages(messages: object) -> list[dict[str, Any]]:
    """Merge each run of tool calls and tool results into the assistant turn that follows it."""
    turns: list[dict[str, Any]] = []
    calls: list[dict[str, Any]] = []
    results: list[Any] = []
    for message in _list_objects(messages):
        kind, content = message.get("type"), message.get("content")
        if kind == "human":
            turns.append({"role": "user", "content": content})
        elif kind == "tool":
            results.append(content)
        elif kind != "ai":
            raise ValueError(f"user_input: a message's type is {kind!r}, not human, ai or tool.")
        else:
            new_calls = _list_objects(message.get("tool_calls"))
            if content or not new_calls:
                turns.append({"role": "assistant", "content": content})
            if not new_calls:
                for call, result in zip(calls, results, strict=False):
                    call["output"] = result
                turns[-1] |= {"tools_called": calls or None, "retrieval_context": results or None}
                calls, results = [], []
            calls += new_calls
    if calls:  # the conversation ended without a reply to them
        turns.append({"role": "assistant", "content": "", "tools_called": calls})
    return turns


def _convert_nested_fields(case: dict[str, Any]) -> None:
    """Rename the arguments of tool calls, and decode deepeval's passages that have a source."""
    for call in (*_list_objects(case.get(name)) for name in _TOOL_FIELDS):
        for alias in call.keys() & {"inputParameters", "args"}:
            call.setdefault("input_parameters", call.pop(alias))
    passages = case.get("retrieval_context")
    for index, passage in enumerate(passages if isinstance(passages, list) else ()):
        if isinstance(passage, str) and (match := _DEEPEVAL_PASSAGE.fullmatch(passage)):
            case["retrieval_context"][index] = {"source": match[1], "context": match[2]}


def _list_objects(value: object) -> list[dict[str, Any]]:
    """Return the dictionaries in a list. Validation reports any other value later."""
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []
