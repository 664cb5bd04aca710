"""Find the secrets in a text, and replace ranges of it with markers."""

from collections.abc import Iterable
from typing import Protocol, Self

from evalr_tracing._privacy.assignments import find_named_secrets, may_contain_named_secrets
from evalr_tracing._privacy.keys import find_keys
from evalr_tracing._privacy.secrets import Replacement, format_marker


class _Range(Protocol):
    @property
    def start(self) -> int: ...
    @property
    def end(self) -> int: ...
    def _replace(self, *, end: int) -> Self: ...


def find_secret_patterns(text: str) -> list[Replacement]:
    """Find well-known keys, and values that follow a secret's name. They may overlap."""
    data = text.encode("ascii", "replace")
    replacements = [*find_keys(text, data)]
    for start, end in find_named_secrets(text, data):
        replacements.append(Replacement(start, end, format_marker("secret")))
    return replacements


def may_contain_secret_patterns(json: bytes) -> bool:
    """False only if `find_secret_patterns` finds nothing in any string of this compact JSON."""
    return any(find_keys(json.decode("latin-1"), json)) or may_contain_named_secrets(json)


def mask_secret_patterns(text: str) -> str:
    return apply_replacements(text, find_secret_patterns(text))


def merge_ranges[Range: _Range](ranges: Iterable[Range]) -> list[Range]:
    """Sort by start, and merge each range that overlaps an earlier one into it."""
    merged: list[Range] = []
    for current in sorted(ranges, key=lambda each: each.start):
        if merged and current.start < merged[-1].end:
            merged[-1] = merged[-1]._replace(end=max(current.end, merged[-1].end))
        else:
            merged.append(current)
    return merged


def apply_replacements(text: str, replacements: list[Replacement]) -> str:
    if not replacements:
        return text
    pieces: list[str] = []
    position = 0
    for start, end, marker in merge_ranges(replacements):
        pieces += text[position:start], marker
        position = end
    return "".join(pieces) + text[position:]
