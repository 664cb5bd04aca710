"""Convert stored cases to rows that `judge` reads, and write them as CSV."""

import csv
import json
from collections.abc import Callable, Iterable
from typing import Any, TextIO

from pydantic_core import to_jsonable_python

from evalr_tracing._model.cases import ConversationalTestCase, LLMTestCase
from evalr_tracing.queries import ScoreWithCase

_LEADING_COLUMNS = (
    "id",
    "failed",
    "reasons",
    "input",
    "actual_output",
    "retrieval_context",
    "turns",
)
_TRAILING_COLUMNS = ("scores", "time", "trace_id", "thread_id", "environment", "release")
_CASE_FIELDS = (*LLMTestCase.model_fields, *ConversationalTestCase.model_fields)
_COLUMNS = list(dict.fromkeys((*_LEADING_COLUMNS, *_CASE_FIELDS, *_TRAILING_COLUMNS)))
_FORMULA_PREFIXES = ("=", "+", "-", "@", "\t", "\r", "'")


def build_row(case_scores: list[ScoreWithCase]) -> dict[str, Any]:
    """Merge one case's fields with a summary of its scores."""
    first = case_scores[0]
    scores = sorted((item.score for item in case_scores), key=lambda score: score.name)
    failing = [score for score in scores if score.passed is False]
    score_fields = {
        "id": f"{first.case_id.rpartition(':')[2]}:{first.score.subject}",
        "failed": ", ".join(score.name for score in failing),
        "reasons": "\n".join(f"{score.name}: {score.reason}" for score in failing if score.reason),
        "scores": {score.name: score.value for score in scores},
        "time": to_jsonable_python(first.score.timestamp),
        "trace_id": first.score.trace_id,
        "thread_id": first.score.session_id,
        "environment": first.score.environment,
        "release": first.score.release,
    }
    return {"id": None, **(first.case or {}), **score_fields}


def write_csv(
    rows: Iterable[dict[str, Any]], file: TextIO, escape: Callable[[str], str] = str
) -> int:
    """Apply `escape` to each cell, and return the row count."""
    # Quoting keeps a cell intact in a spreadsheet whose locale uses semicolons as the delimiter.
    writer = csv.writer(file, quoting=csv.QUOTE_ALL)
    writer.writerow(_COLUMNS)
    row_count = 0
    for row in rows:
        writer.writerow(escape(_format_cell(row.get(column))) for column in _COLUMNS)
        row_count += 1
    return row_count


def _format_cell(value: object) -> str:
    if value is None:
        return ""
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    return f"'{text}" if text.startswith(_FORMULA_PREFIXES) else text
