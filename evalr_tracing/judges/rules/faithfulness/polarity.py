"""Determine which tokens a negation applies to."""

from collections.abc import Sequence
from enum import Enum, auto
from itertools import groupby, islice, takewhile
from typing import NamedTuple

from evalr_tracing.judges.rules.faithfulness.lexicon import (
    AVAILABILITY_TERMS,
    IMPLICIT_NEGATION_TERMS,
    LIGHT_VERB_TERMS,
)
from evalr_tracing.judges.rules.faithfulness.tokens import CONDITION, Token
from evalr_tracing.judges.rules.words import NOT

_SCOPE_LENGTH = 5  # tokens


class Polarity(Enum):
    AFFIRMED = auto()
    NEGATED = auto()  # the direct object of a negation
    AMBIGUOUS = auto()  # elsewhere in the scope of a negation, or in a condition


class Clause(NamedTuple):
    terms: frozenset[str]
    negated_terms: frozenset[str]
    is_affirmative: bool  # no negation or condition applies to any of it

    def contradicts(self, other: Clause) -> bool:
        """Return whether one clause negates a term that the other plainly affirms."""
        negative, affirmative = (other, self) if self.is_affirmative else (self, other)
        return affirmative.is_affirmative and bool(negative.negated_terms & affirmative.terms)


def get_polarities(tokens: Sequence[Token]) -> list[Polarity]:
    polarities = [Polarity.AFFIRMED] * len(tokens)
    for index, token in enumerate(tokens):
        needs_object = token.term == NOT
        if not (needs_object or token is CONDITION or token.term in IMPLICIT_NEGATION_TERMS):
            continue
        if not needs_object and polarities[index] is Polarity.AFFIRMED:
            polarities[index] = Polarity.AMBIGUOUS
        for position in range(index + 1, min(index + 1 + _SCOPE_LENGTH, len(tokens))):
            term = tokens[position].term
            if not term and not _is_list_element(tokens, position + 1):
                break
            is_object = needs_object and term and polarities[position] is Polarity.AFFIRMED
            polarities[position] = Polarity.NEGATED if is_object else Polarity.AMBIGUOUS
            needs_object &= term in LIGHT_VERB_TERMS
        if token.term == NOT and _is_final_predicate(tokens, index + 1):
            subject = takewhile(lambda i: tokens[i].term, range(index - 1, -1, -1))
            for position in islice(subject, _SCOPE_LENGTH):
                polarities[position] = Polarity.NEGATED
    return polarities


def group_clauses(tokens: Sequence[Token], polarities: Sequence[Polarity]) -> list[Clause]:
    runs = groupby(zip(tokens, polarities, strict=True), lambda pair: bool(pair[0].term))
    return [
        Clause(
            frozenset(token.term for token, _ in pairs) - {NOT} - LIGHT_VERB_TERMS,
            frozenset(token.term for token, polarity in pairs if polarity is Polarity.NEGATED),
            all(polarity is Polarity.AFFIRMED and token.term != NOT for token, polarity in pairs),
        )
        for pairs in [list(run) for is_clause, run in runs if is_clause]
    ]


def _is_final_predicate(tokens: Sequence[Token], index: int) -> bool:
    """Return whether a word such as "available" is at `index` and ends its clause."""
    predicate, *rest = [token.term for token in tokens[index : index + 2]] or [""]
    return predicate in AVAILABILITY_TERMS and not any(rest)


def _is_list_element(tokens: Sequence[Token], start: int) -> bool:
    """Return whether one or two words and a separator follow, as in "not red, green, or blue"."""
    is_word = [bool(token.term) for token in tokens[start : start + 3]]
    return is_word[:2] == [True, False] or is_word == [True, True, False]
