"""Markdown structure that changes how a sentence is read: headings and tables."""

import re

_DELIMITER_ROW = re.compile(r"[ \t]*\r?\n[ \t]*\|[ :]*-")
_HEADING_MARKER = re.compile(r"(?<!\S)#{1,6} +\Z")
_BOLD_LINE = re.compile(r"^\*\*[^*.!\n]{1,60}\*\*\s*\n\s*\S", re.MULTILINE)


def is_heading(text: str, start: int, end: int) -> bool:
    """Return whether `text[start:end]` is a heading. One with a digit may state a fact."""
    marker = _HEADING_MARKER.search(text, max(0, start - 10), start) or _BOLD_LINE.match(
        text, start
    )
    return bool(marker) and not any(map(str.isdigit, text[start:end]))


class TableReader:
    """Reads the sentences of `text` in order, and pairs each table cell with its column header."""

    def __init__(self, text: str) -> None:
        self._text = text
        self._headers: list[str] = []

    def read_row(self, start: int, end: int) -> list[tuple[str, str]] | None:
        """Return the (header, cell) pairs of a row, none for a header row, or None for prose."""
        if not self._text.startswith("|", start):
            return None
        cells = [cell.strip(" *") for cell in self._text[start + 1 : end].rstrip("|").split("|")]
        if _DELIMITER_ROW.match(self._text, end):
            self._headers = cells
            return []
        if len(cells) != len(self._headers):
            return None
        return list(zip(self._headers, cells, strict=True))


def format_row(cells: list[tuple[str, str]]) -> str:
    """Return a row as "Plan Pro, Price $12". A cell of "No" negates its header."""
    return ", ".join(
        f"not {header}" if cell.lower() in ("no", "false", "✗", "❌") else f"{header} {cell}"
        for header, cell in cells
    )
