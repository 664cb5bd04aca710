"""Format names, counts and template strings, and normalize Unicode."""

import re
from collections.abc import Callable
from functools import cache
from operator import attrgetter
from string.templatelib import Interpolation, Template, convert
from typing import Any
from unicodedata import normalize


@cache
def to_snake_case(name: str) -> str:
    """`PIILeakage` becomes `pii_leakage`, and `Tone of voice` becomes `tone_of_voice`."""
    spaced = re.sub(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])", " ", name)
    return "_".join(re.findall(r"[^\W_]+", spaced)).lower()


def format_count(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def compose_accents(value: Any) -> Any:
    """Normalize each string of a JSON-like value to NFC. macOS and PDF files often use NFD."""
    if isinstance(value, str):
        return value if value.isascii() else normalize("NFC", value)
    if isinstance(value, list):
        return [compose_accents(item) for item in value]
    if isinstance(value, dict):
        return {key: compose_accents(item) for key, item in value.items()}
    return value


def render_template(
    template: Template, get_value: Callable[[Interpolation[Any]], object] = attrgetter("value")
) -> str:
    """Return what the equivalent f-string gives, with each value supplied by `get_value`."""
    return "".join(
        part if isinstance(part, str) else _format_value(get_value(part), part) for part in template
    )


def _format_value(value: object, interpolation: Interpolation[Any]) -> str:
    value = convert(value, interpolation.conversion)
    try:
        return format(value, interpolation.format_spec)
    except TypeError, ValueError:  # a template may carry any format_spec, for its own processor
        return str(value)
