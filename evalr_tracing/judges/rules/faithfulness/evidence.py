"""The statements that can support a claim, indexed by their terms."""

import re
from collections import defaultdict
from collections.abc import Iterable
from heapq import nlargest
from math import log
from typing import Any

from pydantic_core import to_jsonable_python

from evalr_tracing._model.cases import ToolCall
from evalr_tracing._model.sentences import find_sentence_spans
from evalr_tracing.judges.rules.faithfulness.clauses import is_question
from evalr_tracing.judges.rules.faithfulness.quantities import Quantity, QuantityIndex
from evalr_tracing.judges.rules.faithfulness.records import (
    JsonValue,
    Record,
    iter_records,
    parse_json,
)
from evalr_tracing.judges.rules.faithfulness.statements import Origin, Statement, split_statements
from evalr_tracing.judges.rules.faithfulness.tokens import tokenize
from evalr_tracing.judges.rules.words import normalize_word

_MAX_POSTINGS = 32  # a search reads only a term's latest statements, so its time is bounded
_MIN_RELATED_LENGTH = 5
_NAME_PREFIX = re.compile(r"[A-Z][a-z]{3}")
_SEARCH_FILTER = re.compile(r"\d{4}-\d\d-\d\d|[A-Z][A-Z\d]+")  # a date or a code
_SEARCH_TOOL = re.compile("search|retriev|query", re.IGNORECASE)
_READ_TOOL = re.compile(
    r"(?:^|[_.-])(?:get|list|find|fetch|read|look_?up|check|calculate|think)(?![a-z])"
)
_MULTIWORD_NAME = re.compile(r"[A-Z][a-z]++(?: [A-Z][a-z]++)+")
_NON_INITIALS = re.compile(r"[a-z ]+")
_MIN_ACCOUNT_NUMBER = 100_000  # an answer gives only the last four digits of a longer number


class Evidence:
    """Grows with a conversation, so that a turn is checked only against what precedes it."""

    def __init__(self) -> None:
        self.statements: list[Statement] = []
        self.quantities = QuantityIndex()
        self.bigrams: set[tuple[str, str]] = set()
        self.topic_terms: set[str] = set()  # mentioned, as in a question, but not asserted
        self.flags: defaultdict[str, dict[tuple[str, ...], set[bool | None]]] = defaultdict(dict)
        self.name_prefixes: set[str] = set()  # relate "Chinese" to "China"
        self.expects_sources = False  # false before the first retrieval of a conversation
        self.has_records = False  # whether a source is structured data
        self._postings: defaultdict[str, list[int]] = defaultdict(list)
        self.terms = self._postings.keys()
        self._has_sources = False
        self._has_tool_calls = False
        self._has_write_calls = False
        self._seen_texts: set[tuple[str, Origin]] = set()

    @property
    def is_retrieval_empty(self) -> bool:
        """Whether sources were expected, but every retrieval or tool call failed or was empty."""
        return self.expects_sources and not self._has_sources

    @property
    def may_have_acted(self) -> bool:
        """Whether a tool that can change state succeeded, or records come from an unknown tool."""
        return self._has_write_calls or (self.has_records and not self._has_tool_calls)

    def has_related_term(self, term: str) -> bool:
        """Return whether a term differs from `term` only in its last letter, as stems often do."""
        if len(term) < _MIN_RELATED_LENGTH or not term.isalpha():
            return False
        prefix = term[:-1]
        candidates = [
            prefix,
            *(stem + letter for stem in (term, prefix) for letter in "aeilnorsty"),
        ]
        return not self.terms.isdisjoint(candidates)

    def add_passage(self, text: str) -> None:
        """Add prose, Markdown or a JSON document."""
        self._has_sources |= bool(text.strip())
        self._add_text(text)

    def add_tool_call(self, call: ToolCall) -> None:
        """Add the result or error of `call`, and its arguments if it performed an action."""
        # A search query and the arguments of a failed call are only the model's own words.
        is_action = not (call.type == "RETRIEVER" or call.error or _SEARCH_TOOL.search(call.name))
        arguments = {
            name: value
            for name, value in (call.input_parameters or {}).items()
            if is_action or (not call.error and _SEARCH_FILTER.fullmatch(str(value)))
        }
        result = parse_json(_to_json(call.error or call.output))
        self.expects_sources = self._has_tool_calls = True
        self._has_write_calls |= is_action and not _READ_TOOL.search(call.name)
        items = result if isinstance(result, list) else [result]
        self.has_records |= call.type != "RETRIEVER" and any(
            isinstance(i, dict | list) for i in items
        )
        self._has_sources |= not call.error and (is_action or bool(result))
        self._add_json(
            {**_to_json(arguments), call.name: result} if arguments else result, call.name
        )

    def add_user_message(self, text: str) -> None:
        """Add what the user states. What the user asks about only becomes a topic."""
        for start, end in find_sentence_spans(text):
            if is_question(sentence := text[start:end]):
                self.add_topic(sentence)
            else:
                self._add_statement(Statement(sentence, tokenize(sentence), Origin.USER))

    def add_topic(self, text: str) -> None:
        self.topic_terms.update(token.term for token in tokenize(text))

    def get_statements(self, term: str, count: int = _MAX_POSTINGS) -> list[Statement]:
        """Return the latest `count` statements that contain `term`."""
        return [self.statements[index] for index in self._postings.get(term, ())[-count:]]

    def has_cooccurrence(self, first: str, second: str) -> bool:
        """Return whether one statement contains both terms."""
        return (first, second) in self.bigrams or any(
            second in statement.terms for statement in self.get_statements(first)
        )

    def find_nearest(self, terms: Iterable[str], count: int) -> list[Statement]:
        """Return up to `count` statements by the summed inverse frequency of shared `terms`."""
        scores: defaultdict[int, float] = defaultdict(float)
        for query_term in dict.fromkeys(terms):
            if postings := self._postings.get(query_term):
                weight = log(1 + len(self.statements) / len(postings))
                for index in postings[-_MAX_POSTINGS:]:
                    scores[index] += weight
        return [self.statements[index] for index in nlargest(count, scores, key=scores.__getitem__)]

    def _add_text(self, text: str) -> None:
        if isinstance(value := parse_json(text), dict | list):
            self.has_records = True
            self._add_json(value)
        else:
            self._add_prose(text)

    def _add_prose(self, text: str) -> None:
        for statement in split_statements(text):
            self._add_statement(statement)
        self.name_prefixes.update(_NAME_PREFIX.findall(text))
        for name in _MULTIWORD_NAME.findall(text):  # an answer may use its initials
            self.topic_terms.add(normalize_word(_NON_INITIALS.sub("", name)))

    def _add_json(self, value: JsonValue, key: str = "") -> None:
        for record in iter_records(value, key):
            if isinstance(record, Record):
                self._add_record(record)
            else:
                self._add_text(record)

    def _add_record(self, record: Record) -> None:
        self._add_statement(Statement(", ".join(record.fields), record.tokens, Origin.RECORD))
        for key_terms, value in record.flags:
            if key_terms:
                self.flags[key_terms[-1]].setdefault(key_terms, set()).add(value)
        for quantity in record.implied_quantities:
            self.quantities.add_quantity(quantity)

    def _add_statement(self, statement: Statement) -> None:
        key = (statement.text, statement.origin)
        if statement.origin is not Origin.RECORD and key in self._seen_texts:
            return
        self._seen_texts.add(key)
        postings, index = self._postings, len(self.statements)
        for term in statement.terms:
            postings[term].append(index)
        self.statements.append(statement)
        self.bigrams.update(statement.bigrams)
        for quantity in [token.quantity for token in statement.tokens if token.quantity]:
            self.quantities.add_quantity(quantity)
            if quantity.value >= _MIN_ACCOUNT_NUMBER and not quantity.unit:
                self.quantities.add_quantity(Quantity(quantity.value % 10_000))


def _to_json(value: object) -> Any:
    return to_jsonable_python(value, fallback=str, bytes_mode="base64")
