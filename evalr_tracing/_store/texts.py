r"""Store each long text of a trace once, however many of its spans, turns and cases contain it.

The JSON of a row refers to rows of `evalr_texts` by digest, and so may those rows:

    {"\/": 1}           the value that text 1 holds
    {"\/*": 2}          in an array, the items of the array that text 2 holds
    {"\/+": ["a", "b"]} the string of these lines

The serializer never escapes a slash, so no user's value has these keys. Arrays are divided from
their start, so that a message history or a prompt that grows shares all but its end with its
earlier versions. Texts are shared only within one root, and are deleted with it.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from hashlib import sha256
from typing import Any

import sqlalchemy as sa
from pydantic_core import from_json, to_json
from sqlalchemy import Connection, Row

from evalr_tracing._model.records import Fields
from evalr_tracing._store.bulk import insert_rows
from evalr_tracing._store.schema import texts

# In characters. Sharing a shorter string saves less than its row and references cost.
_MIN_STRING_LENGTH = 256
_CHUNK_LENGTH = 1024
_MIN_SPLIT_LENGTH = 2 * _CHUNK_LENGTH
_REFERENCE = re.compile(r'\{"\\/(\*?)":(\d+)\}')
_LINES = re.compile(r'\{"\\/\+":(\[(?:"(?:[^"\\]++|\\.)*+",?)*+\])\}')
# `keys` is a JSON array of [root, digest] pairs.
_SELECT_TEXTS = {
    "sqlite": sa.text(
        """SELECT t.root, digest, content FROM json_each(:keys) pair CROSS JOIN evalr_texts t
        WHERE t.root = json_extract(value, '$[0]') AND digest = json_extract(value, '$[1]')"""
    ),
    "postgresql": sa.text(
        """SELECT root, digest, content FROM json_array_elements(CAST(:keys AS json)) pair
        JOIN evalr_texts ON root = pair ->> 0 AND digest = (pair ->> 1)::bigint"""
    ),
}


class TextPool:
    """Collects the texts of one transaction."""

    def __init__(self) -> None:
        self._encoders: defaultdict[str, _Encoder] = defaultdict(_Encoder)

    def extract_texts(self, root: str | None, content: str, time: int = 0) -> str:
        """Return the JSON `content` with references. `time` is that of its turn or case."""
        if root is None or len(content) < _MIN_STRING_LENGTH:
            return content
        encoder = self._encoders[root]
        encoder.time = time
        try:
            value = from_json(content, cache_strings="keys")
        except ValueError:  # nested more deeply than the parser allows
            return content
        return encoder.encode_children(value)

    def save_texts(self, db: Connection) -> None:
        rows = (
            (root, text.digest, text.time, content)
            for root, encoder in self._encoders.items()
            for content, text in encoder.texts.items()
        )
        insert_rows(db, texts, rows, "extend_time")


@dataclass(slots=True)
class _Text:
    digest: int
    time: int


class _Encoder:
    def __init__(self) -> None:
        self.texts: dict[str, _Text] = {}  # by content
        self.time = 0
        self._json_by_string: dict[str, str] = {}

    def encode_children(self, value: Any) -> str:
        if type(value) is dict:
            members = [f"{_dump(key)}:{self._encode(item)}" for key, item in value.items()]
            return f"{{{','.join(members)}}}"
        return self._encode_array(value) if type(value) is list else _dump(value)

    def _encode(self, value: Any) -> str:
        if type(value) is not str:
            encoded = self.encode_children(value)
            return encoded if len(encoded) < _CHUNK_LENGTH else self._add_text(encoded)
        if len(value) < _MIN_STRING_LENGTH:
            return _dump(value)
        if len(value) >= _MIN_SPLIT_LENGTH and "\n" in value:
            return self._add_text(rf'{{"\/+":{self._encode_array(value.split("\n"))}}}')
        if (json := self._json_by_string.get(value)) is None:
            json = self._json_by_string[value] = _dump(value)
        return self._add_text(json)

    def _encode_array(self, values: list[Any]) -> str:
        """Replace each full chunk of items with a reference, and then chunks of those."""
        items = [
            json
            if type(value) is not str and len(json := _dump(value)) < _MIN_STRING_LENGTH
            else self._encode(value)
            for value in values
        ]
        tail: list[str] = []
        while sum(map(len, items)) >= _CHUNK_LENGTH:
            references, start, length = [], 0, 0
            for end, item in enumerate(items, 1):
                length += len(item)
                if length >= _CHUNK_LENGTH:
                    references.append(self._add_text(f"[{','.join(items[start:end])}]", "*"))
                    start, length = end, 0
            items, tail = references, items[start:] + tail
        return f"[{','.join(items + tail)}]"

    def _add_text(self, content: str, kind: str = "") -> str:
        if (text := self.texts.get(content)) is None:
            text = self.texts[content] = _Text(_compute_digest(content), self.time)
        elif text.time < self.time:
            text.time = self.time
        return rf'{{"\/{kind}":{text.digest}}}'


def load_contents(db: Connection, rows: Sequence[Row[Any]], column: str = "content") -> list[str]:
    """Return the original JSON in `column` of each row. It is empty if a text was deleted."""
    documents = [(row.root, getattr(row, column)) for row in rows]
    stored: dict[tuple[str, int], str | None] = {}
    keys = _find_references(documents)
    while keys:
        parameters = {"keys": to_json(list(keys)).decode()}
        text_rows = db.execute(_SELECT_TEXTS[db.dialect.name], parameters).all()
        loaded = {(root, digest): content for root, digest, content in text_rows}
        stored |= {key: loaded.get(key) for key in keys}
        keys = _find_references((key[0], stored[key] or "") for key in keys) - stored.keys()
    return [_expand_document(stored, root, content) for root, content in documents]


def load_objects(db: Connection, rows: Sequence[Row[Any]]) -> list[Fields]:
    """Return the parsed content of each span or trace."""
    return [from_json(content or "{}") for content in load_contents(db, rows)]


def _find_references(documents: Iterable[tuple[str, str]]) -> set[tuple[str, int]]:
    return {(root, int(d)) for root, content in documents for _, d in _REFERENCE.findall(content)}


def _expand_document(stored: dict[tuple[str, int], str | None], root: str, content: str) -> str:
    def expand_reference(match: re.Match[str]) -> str:
        if (text := stored[root, int(match[2])]) is None:
            raise LookupError
        return _REFERENCE.sub(expand_reference, text[1:-1] if match[1] else text)

    try:
        content = _REFERENCE.sub(expand_reference, content)
    except LookupError:  # a deletion is in progress, and the row is next
        return ""
    return _LINES.sub(lambda match: _dump("\n".join(from_json(match[1]))), content)


def _compute_digest(content: str) -> int:
    return int.from_bytes(sha256(content.encode()).digest()[:8]) >> 1


def _dump(value: Any) -> str:
    return to_json(value).decode()
