"""Format the reasons of scores, with personal identifiers redacted."""

import re
from collections.abc import Iterable
from itertools import islice

from evalr_tracing._model.parts import Part
from evalr_tracing._model.scores import Fault
from evalr_tracing._privacy.pii import redact_text

_MAX_QUOTE_LENGTH = 200
_MAX_DETAIL_LENGTH = 300
_MAX_LISTED_FAILURES = 3
_ESCAPED_SPACE = re.compile(r"\\+(?:[nrtf]|u00a0)")  # in JSON, such as a tool call
_WHITESPACE_RUN = re.compile(r"\s{2,}")
_LABEL_SUFFIXES = {"input": " of the input", "expected_output": " of the expected output"}


def redact_and_truncate(text: str, max_length: int) -> str:
    """Redaction comes first, because a truncated identifier is no longer detected."""
    text = _WHITESPACE_RUN.sub(lambda run: "\n" if "\n" in run[0] else " ", text)
    # The letter of an escape sequence removes the word boundary that detection needs.
    unescaped = _ESCAPED_SPACE.sub("\n", text)
    if unescaped != text and redact_text(unescaped) != unescaped:
        text = unescaped
    line = " ".join(redact_text(text).split())
    return line if len(line) <= max_length else line[: max_length - 1].rstrip() + "…"


def quote_text(text: str) -> str:
    return f'"{redact_and_truncate(text, _MAX_QUOTE_LENGTH)}"'


def format_detail(reason: str | None) -> str:
    """Format a judge's or a library's message as a sentence to append to a reason."""
    line = redact_and_truncate(reason, _MAX_DETAIL_LENGTH) if reason else ""
    return line and f" {line[0].upper()}{line[1:]}{'.' if line[-1].isalnum() else ''}"


def format_part_label(part: Part) -> str:
    """Such as `Passage 2`, or `Sentence 3 of turn 4`."""
    kind = "Step" if part.field == "steps" else part.kind.capitalize()
    if part.kind == "sentence" and part.turn:
        return f"{kind} {part.number} of turn {part.turn}"
    return f"{kind} {part.number}{_LABEL_SUFFIXES.get(part.field, '')}"


def join_failure_messages(messages: Iterable[str], count: int) -> str:
    """Join the first of `count` messages. Pass a generator: redacting each message is slow."""
    listed = list(islice(messages, _MAX_LISTED_FAILURES))
    suffix = f" And {count - len(listed)} more." if count > len(listed) else ""
    return " ".join(listed) + suffix


def locate_fault(part: Part) -> Fault:
    return Fault(part.field, part.number, part.start, part.start + len(part.text), part.turn)
