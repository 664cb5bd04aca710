"""Split a source's text into statements, the units that a claim is compared with."""

import re
from dataclasses import dataclass, field
from enum import Enum, auto
from functools import cached_property, lru_cache
from itertools import pairwise

from evalr_tracing._model.sentences import find_sentence_spans
from evalr_tracing.judges.rules.faithfulness.lexicon import OPPOSITES_BY_TERM
from evalr_tracing.judges.rules.faithfulness.markdown import TableReader, format_row
from evalr_tracing.judges.rules.faithfulness.polarity import (
    Clause,
    Polarity,
    get_polarities,
    group_clauses,
)
from evalr_tracing.judges.rules.faithfulness.tokens import Token, TokenKind, tokenize

_MAX_CACHED_LENGTH = 10_000  # characters
_MAX_POSITIONS = 8
_SUBJECT_LENGTH = 2  # tokens
_NOUN_KINDS = (TokenKind.WORD, TokenKind.CAPITALIZED, TokenKind.IDENTIFIER)
_PRONOUN_SUBJECTS = ("It ", "They ", "He ", "She ")
_PASSAGE_LABEL = re.compile(r"\[\d+\]|(?i:passage|document|source) ?\d+ ?:")


class Origin(Enum):
    PASSAGE = auto()
    RECORD = auto()
    USER = auto()


@dataclass(eq=False)
class Statement:
    """One sentence of a passage or user message, one table row, or one JSON object."""

    text: str
    tokens: list[Token]
    origin: Origin
    terms: frozenset[str] = field(init=False)
    bigrams: list[tuple[str, str]] = field(init=False)

    def __post_init__(self) -> None:
        terms = [token.term for token in self.tokens if token.term]
        self.terms, self.bigrams = frozenset(terms), list(pairwise(terms))

    def has_field(self, term: str) -> bool:
        """Return whether this is a record with `term`. Its fields do not exclude each other."""
        return self.origin is Origin.RECORD and term in self.terms

    @cached_property
    def clauses(self) -> list[Clause]:
        return group_clauses(self.tokens, self.polarities)

    @cached_property
    def polarities(self) -> list[Polarity]:
        return get_polarities(self.tokens)

    @cached_property
    def replaceable_indexes(self) -> list[int]:
        """The indexes in `tokens` of names, quantities and words that have an opposite."""
        return [
            index
            for index, token in enumerate(self.tokens)
            if token.term and (token.kind is not TokenKind.WORD or token.term in OPPOSITES_BY_TERM)
        ]

    @cached_property
    def positions(self) -> dict[str, list[int]]:
        """The first few indexes in `tokens` of each term."""
        positions: dict[str, list[int]] = {}
        for index, token in enumerate(self.tokens):
            if len(indexes := positions.setdefault(token.term, [])) < _MAX_POSITIONS:
                indexes.append(index)
        return positions


def split_statements(text: str) -> list[Statement]:
    """Return a statement for each sentence and table row of `text`. Do not modify the result."""
    return _split_cached(text) if len(text) <= _MAX_CACHED_LENGTH else _split(text)


def _split(text: str) -> list[Statement]:
    table = TableReader(text)
    statements = []
    subject: list[Token] = []
    for start, end in find_sentence_spans(text):
        cells = table.read_row(start, end)
        sentence = text[start:end] if cells is None else format_row(cells)
        label = _PASSAGE_LABEL.match(sentence)
        tokens = tokenize(sentence[label.end() :] if label else sentence)
        if sentence.startswith(_PRONOUN_SUBJECTS):
            tokens = subject + tokens
        subject = [token for token in tokens[:_SUBJECT_LENGTH] if token.kind in _NOUN_KINDS]
        statements.append(Statement(sentence, tokens, Origin.RECORD if cells else Origin.PASSAGE))
    return statements


_split_cached = lru_cache(maxsize=32)(_split)  # a retriever returns the same passages repeatedly
