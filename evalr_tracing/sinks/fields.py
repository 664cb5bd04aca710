"""Converts a score to the target, number, label and metadata that tracing backends store."""

import re
from collections.abc import Mapping
from math import isfinite
from typing import Any, Literal

from evalr_tracing._model.errors import SinkRefused
from evalr_tracing._model.scores import Score

type Target = tuple[Literal["span", "trace", "session"], str]

# UTF-8 cannot encode a lone surrogate, and PostgreSQL cannot store NUL.
_INVALID_CHARACTERS = re.compile("[\0\ud800-\udfff]")
_MAX_EXPLANATION_LENGTH = 10_000


def get_target(score: Score) -> Target:
    """Return the most specific known span, trace or session at the score's level."""
    if score.level == "span" and score.trace_id and score.span_id:
        return "span", score.span_id
    if score.level != "thread" and score.trace_id:
        return "trace", score.trace_id
    if score.session_id:
        return "session", _replace_invalid_characters(score.session_id)
    raise SinkRefused(
        "There is no span, trace or thread to attach the score to. "
        "Submit the input inside a span, or pass span=."
    )


def get_number(score: Score) -> float | None:
    return float(score.value) if score.data_type in ("NUMERIC", "BOOLEAN") else None


def get_finite_number(score: Score) -> float | None:
    if (value := get_number(score)) is not None and not isfinite(value):
        raise SinkRefused(f"The value of {score.name} is {value}, which JSON cannot encode.")
    return value


def get_label(score: Score) -> str | None:
    """Return the choice, `true` or `false`, or for a number with a threshold `pass` or `fail`."""
    if score.data_type == "CATEGORICAL":
        return str(score.value)
    if score.data_type == "BOOLEAN":
        return "true" if score.value else "false"
    if score.passed is None:
        return None
    return "pass" if score.passed else "fail"


def format_explanation(score: Score) -> str | None:
    """Join the value of a text score and the reason."""
    text = str(score.value) if score.data_type == "TEXT" else None
    return (
        truncate_text("\n\n".join(filter(None, (text, score.reason))), _MAX_EXPLANATION_LENGTH)
        or None
    )


def build_metadata(score: Score) -> dict[str, Any]:
    metadata = {
        "level": score.level,
        "subject": score.subject,
        "collection": score.collection,
        "passed": score.passed,
        "release": score.release,
    }
    return sanitize_fields(score.metadata) | sanitize_fields(metadata)


def truncate_text(text: str, limit: int) -> str:
    """Keep at most `limit` UTF-16 code units, which is how JavaScript measures length."""
    units = text.encode("utf-16-le", "surrogatepass")
    if len(units) <= 2 * limit:
        return text
    return units[: 2 * (limit - 1)].decode("utf-16-le", "ignore") + "…"


def sanitize_fields(fields: Mapping[str, Any]) -> dict[str, Any]:
    """Drop None values, and replace the characters that a backend would reject."""
    return {
        _replace_invalid_characters(key): _replace_invalid_characters(value)
        if isinstance(value, str)
        else value
        for key, value in fields.items()
        if value is not None
    }


def _replace_invalid_characters(text: str) -> str:
    return _INVALID_CHARACTERS.sub("\ufffd", text)
