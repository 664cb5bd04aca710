"""Extract the claim that each sentence of an answer makes, given the answer's structure."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass

from evalr_tracing._model.sentences import Span, find_sentence_spans
from evalr_tracing.judges.rules.faithfulness.clauses import (
    get_asserted_clauses,
    is_lead_in,
    is_request,
    is_source_list_heading,
)
from evalr_tracing.judges.rules.faithfulness.markdown import TableReader, format_row, is_heading
from evalr_tracing.judges.rules.faithfulness.records import parse_json, split_key

_CODE_FENCES = ("```", "~~~")
_LIST_MARKER = re.compile(r"(?:^|\n)\s*(?:[-*•+]|\d{1,3}[.)])\s+\Z")
_LABEL = re.compile(r"\W*(?:[\w'-]+ ){0,3}[\w'-]+[*_]{0,2}:[*_]{0,2} ")
_SOURCE_REFERENCES = ("passage", "source", "document", "article", "context", "[")
_NEGATIVE_VALUE = re.compile(r"(?:No|None|Not [a-z]+)\W*")
_IDENTIFIER = re.compile(r"\b[A-Z]{1,5}\d{2,}\b")
_MONEY_AMOUNT = re.compile(r"[$€£]\d[\d,]*(?:\.\d+)?")
_DRAFT_LEAD_IN = re.compile(
    r"""\b(?:draft|template|(?:sample|example|suggested)\ (?:message|e-?mail|letter|reply|wording)
      | here(?:'s|\ is)\ (?:the|an?|your)\ (?:\w+\ )?(?:e-?mail|letter|message|note)(?=:)
      | you\ (?:could|can|might)\ (?:send|say|write|use\ this)
      | (?:message|e-?mail|letter|note|reply)\ (?:that\ )?(?:you\ (?:could|can|might)|for\ you)
    )\b""",
    re.IGNORECASE | re.VERBOSE,
)
_DRAFT_END = re.compile(
    r"""["”]\s*\n\s*\n | \n\s*-{3,}\s*\n | \n>.*\n\s*\n(?!>)
      | \n\W*(?:(?:best|kind|warm)\ regards|regards|sincerely|best|thanks|thank\ you),.*\n.*""",
    re.IGNORECASE | re.VERBOSE,
)
_JSON_LEXEME = re.compile(r'("(?:[^"\\]++|\\.)*+")(\s*:)?|-?\d[\d.eE+-]*|[{}]')
_METADATA_KEY = re.compile(
    r"""(?:^|\ )(?:
        confidence|certainty|probability|relevance|similarity|sources?|citations?|references?
      | metadata|meta|usage|tokens|latency|model|timestamp|language|lang|locale|intent|sentiment
      | tone|reasoning|thoughts?|follow\ ?ups?|suggested|suggestions|escalate|escalation
      | handoff|routing|elapsed|ticket\ priority
    )(?:\ |$)
    | ^(?:id|type|kind|role|score|version|category|tags|topic|action|format|priority)$
    | ^(?:request|response|message|trace|session|conversation|doc|document|chunk|finish|stop)
      \ (?:ids?|type|reason)$""",
    re.VERBOSE,
)
_METADATA_LINE = re.compile(r"\W*(?:confidence|intent|sentiment)\W*:\W*[\w.%]+\W*", re.IGNORECASE)
_STATUS_VALUES = frozenset({"ok", "success", "answered", "complete", "completed", "done"})
_MAX_FIELD_WORDS = 4  # a longer value is prose, and is read without its key


@dataclass(frozen=True, slots=True)
class Claim:
    """What one sentence asserts. It has no `clauses` if the sentence asserts nothing."""

    clauses: tuple[str, ...] = ()
    label: str = ""  # words that name the claim and need no source: list labels, headers, keys
    is_list_item: bool = False
    subject: str = ""  # the identifier that a list item is about, from an earlier line
    is_cited: bool = False  # refers to a source, in a marker or in words
    is_code: bool = False
    quoted_amounts: tuple[str, ...] = ()  # in a question or a request, as in "Shall I charge $5?"

    @property
    def text(self) -> str:
        return ", ".join(clause.strip() for clause in self.clauses)


def extract_claims(text: str, spans: list[Span]) -> Iterator[Claim]:
    """Yield the claim of each sentence of `text`. `spans` are the offsets of all its sentences."""
    is_json = isinstance(parse_json(text), dict | list)
    return _iter_json_claims(text, spans) if is_json else _iter_prose_claims(text, spans)


def _iter_prose_claims(text: str, spans: list[Span]) -> Iterator[Claim]:
    table = TableReader(text)
    draft_end, is_in_request, is_in_source_list, subject = 0, False, False, ""
    for start, end in spans:
        sentence = text[start:end]
        is_list_item = bool(_LIST_MARKER.search(text, max(0, start - 12), start))
        is_in_request &= is_list_item
        is_in_source_list = is_source_list_heading(sentence) or (is_in_source_list and is_list_item)
        identifiers = _IDENTIFIER.findall(sentence)
        if identifiers or not is_list_item:
            subject = identifiers[0] if is_list_item and len(identifiers) == 1 else ""
        # An item under "Please provide:" is requested, unless it states a value to confirm.
        is_requested = is_in_request and not any(map(str.isdigit, sentence))
        is_metadata = is_in_source_list or _METADATA_LINE.fullmatch(sentence)
        if start < draft_end or is_requested or is_metadata or is_heading(text, start, end):
            yield Claim()
        elif sentence.startswith(_CODE_FENCES):
            yield Claim(is_code=True)
        elif (cells := table.read_row(start, end)) is not None:
            headers = " ".join(header for header, _ in cells)
            yield Claim(tuple(get_asserted_clauses(format_row(cells))), headers, is_list_item=True)
        else:
            label = _LABEL.match(sentence)
            if label and _NEGATIVE_VALUE.fullmatch(sentence, label.end()):  # "Insurance: No"
                sentence = f"not {label[0].strip('*_: ')}"
            clauses = tuple(get_asserted_clauses(sentence))
            yield Claim(
                clauses,
                label[0] if label else "",
                is_list_item,
                subject=subject if not identifiers and any(map(str.isdigit, sentence)) else "",
                is_cited=any(map(sentence.lower().__contains__, _SOURCE_REFERENCES)),
                quoted_amounts=() if clauses else tuple(_MONEY_AMOUNT.findall(sentence)),
            )
        if is_lead_in(sentence) and start >= draft_end:
            is_in_request |= is_request(sentence) or sentence.startswith(("Could you", "Can you"))
            if _DRAFT_LEAD_IN.search(sentence):
                closing = _DRAFT_END.search(text, end + 8)
                draft_end = closing.end() if closing else len(text)


def _iter_json_claims(text: str, spans: list[Span]) -> Iterator[Claim]:
    """Yield, for each span, the claims of the field values that overlap it."""
    fields = list(_iter_json_fields(text))[::-1]
    for start, end in spans:
        clauses: list[str] = []
        keys: list[str] = []
        while fields and fields[-1][1] < end:
            key, value_start, value_end = fields[-1]
            value = _unescape(text[max(start, value_start) : min(end, value_end)])
            if (
                len(text[value_start:value_end].split(maxsplit=_MAX_FIELD_WORDS))
                <= _MAX_FIELD_WORDS
            ):
                keys.append(key)
                value = f"{key} {value}" if get_asserted_clauses(value) else ""
            for sentence_start, sentence_end in find_sentence_spans(value):
                clauses += get_asserted_clauses(value[sentence_start:sentence_end])
            if value_end > end:
                break
            fields.pop()
        yield Claim(tuple(clauses), " ".join(keys))


def _iter_json_fields(text: str) -> Iterator[tuple[str, int, int]]:
    """Yield the key and the offsets of each string and number that is not metadata."""
    path = [""]
    for lexeme in _JSON_LEXEME.finditer(text):
        if lexeme[0] == "{":
            path.append("")
        elif lexeme[0] == "}":
            path.pop()
        elif lexeme[2]:
            path[-1] = split_key(lexeme[1])
        elif not any(map(_METADATA_KEY.search, path)):
            quote_width = 1 if lexeme[1] else 0
            if lexeme[0].strip('"').lower() not in _STATUS_VALUES:
                yield path[-1], lexeme.start() + quote_width, lexeme.end() - quote_width


def _unescape(fragment: str) -> str:
    try:
        return str(json.loads(f'"{fragment}"'))
    except ValueError:  # a sentence boundary splits an escape sequence
        return fragment
