"""Split what a retriever, a vector store or a database returned into passages."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

from evalr_tracing._ingest.messages.content import encode_json

# Where LangChain, LlamaIndex, Haystack, deepeval and plain dictionaries keep a passage's text.
_TEXT_KEYS = ("page_content", "context", "content", "text", "document", "documents", "node")


def split_documents(
    value: object, decode: Callable[[str], Any] = lambda text: text
) -> Iterator[object]:
    """Yield the text of each document, and each row that has no text field as it is.

    `decode` parses a document that may be serialized as a string.
    """
    value = decode(value) if isinstance(value, str) else value
    match value:
        case str(text):
            yield text
        case [dict() as document, int() | float()] if document.keys() & _TEXT_KEYS:  # and a score
            yield from split_documents(document)
        case [*items] if not any(isinstance(item, int | float) for item in items):
            for item in items:
                yield from split_documents(item, decode)
        case {"documents": [*documents]}:
            yield from split_documents(documents, decode)
        case dict(document) if field := next(filter(None, map(document.get, _TEXT_KEYS)), None):
            yield from split_documents(field)
        case {"page_content": ""}:
            return
        case list() | tuple() | dict():  # a row, whose numbers are evidence too
            yield value


def format_passage(passage: object) -> str:
    """Mask the passage first: the escapes of JSON can hide a secret from the mask."""
    return passage if isinstance(passage, str) else encode_json(passage)


def deduplicate_passages(passages: Iterable[object]) -> list[object]:
    return [*{format_passage(passage): passage for passage in passages if passage != ""}.values()]
