"""Tokenize a claim, and look up its words, names and quantities in the evidence."""

import re
from enum import Enum, auto
from functools import cached_property
from itertools import pairwise

from evalr_tracing.judges.rules.faithfulness.arithmetic import Operands, states_result
from evalr_tracing.judges.rules.faithfulness.claims import Claim
from evalr_tracing.judges.rules.faithfulness.clauses import is_condition
from evalr_tracing.judges.rules.faithfulness.evidence import Evidence
from evalr_tracing.judges.rules.faithfulness.lexicon import (
    DECREASE_TERMS,
    FRAMING_TERMS,
    GENERIC_TERMS,
    SOCIAL_TERMS,
)
from evalr_tracing.judges.rules.faithfulness.polarity import get_polarities
from evalr_tracing.judges.rules.faithfulness.quantities import Quantity
from evalr_tracing.judges.rules.faithfulness.tokens import (
    SEPARATOR,
    TERM_KINDS,
    Token,
    TokenKind,
    create_quantity_token,
    tokenize,
)

_NEAREST_COUNT = 5
_MAX_SPELLED_COUNT = 10
_INLINE_CODE = re.compile(r"`([\w.-]{3,60})`")
_BRAND_NAME = re.compile(r"(?:[A-Z][a-z]+){1,3}[A-Z][A-Za-z]*")  # "FedEx"
_GLOSS = re.compile(r"\b(?:[A-Z][a-z]+ ){1,3}(?=\([A-Z]{2,5}\))")  # "Houston" in "Houston (IAH)"


class QuantityStatus(Enum):
    FOUND = auto()  # repeated, converted or rounded
    DERIVED = auto()  # computed from amounts that were stated earlier
    OTHER_UNIT = auto()  # the evidence has the value only with another unit or sign
    COUNT = auto()  # a small number in words, as in "two options", which needs no source
    ASKED = auto()  # only the user's question has it
    NEW = auto()


class Alignment:
    """A claim's tokens and their relation to the evidence. Every index is into `tokens`.

    Creating it adds the claim's amounts to `operands`.
    """

    def __init__(self, claim: Claim, evidence: Evidence, operands: Operands) -> None:
        self.claim = claim
        self.evidence = evidence
        self.tokens: list[Token] = []
        self.name_indexes: set[int] = set()
        self.unasserted_indexes: set[int] = set()  # of a condition, or of the claim's subject
        self.quantity_statuses: dict[int, QuantityStatus] = {}
        self.implied_terms: set[str] = set()  # quantities that need no literal occurrence
        labels = [claim.label, *(_GLOSS.findall(claim.text) if "(" in claim.text else ())]
        self._label_terms = {t.term for t in tokenize(" ".join(labels)) if not t.quantity}

        if claim.subject and evidence.has_records:
            self.tokens += tokenize(claim.subject)
            self.unasserted_indexes.update(range(len(self.tokens)))
        clause_ranges = [self._add_clause(*item) for item in enumerate(claim.clauses)]
        self._resolve_quantities(operands)

        self.polarities = get_polarities(self.tokens)
        self.terms = [token.term for token in self.tokens if token.kind in TERM_KINDS]
        self.nearest = evidence.find_nearest(self.terms, _NEAREST_COUNT)
        self.new_terms = {term for term in self.terms if not self._is_known(term)}
        # For each clause, the tokens that have a source or need one.
        self.clauses = [list(filter(self._is_content, indexes)) for indexes in clause_ranges]
        self.new_indexes = [
            index
            for clause in self.clauses
            for index in clause
            if self.tokens[index].term in self.new_terms
        ]

    @cached_property
    def unlinked_share(self) -> float:
        """The share of adjacent known terms that no single statement contains together."""
        links = [
            self.evidence.has_cooccurrence(first, second)
            for clause in self.clauses
            for first, second in pairwise(self.tokens[index].term for index in clause)
            if first in self.evidence.terms and second in self.evidence.terms
        ]
        return links.count(False) / (len(links) + 1)

    def get_quantities(self, status: QuantityStatus) -> list[Token]:
        return [self.tokens[i] for i, other in self.quantity_statuses.items() if other is status]

    def get_new_names(self) -> list[Token]:
        return [self.tokens[index] for index in self.new_indexes if index in self.name_indexes]

    def _add_clause(self, clause_index: int, clause: str) -> range:
        tokens = tokenize(clause)
        indexes = range(len(self.tokens), len(self.tokens) + len(tokens))
        self.tokens += [*tokens, SEPARATOR]
        if is_condition(clause):
            self.unasserted_indexes.update(indexes)
        code_terms = {t.term for name in _INLINE_CODE.findall(clause) for t in tokenize(name)}
        is_title_case = len(tokens) > 3 and all(t.kind is not TokenKind.WORD for t in tokens)
        # A capital that starts a sentence marks no name, except in a bare answer such as "Lyon."
        is_bare = len(tokens) == 1 and clause_index == len(self.claim.clauses) - 1
        is_bare = is_bare and tokens[0].term not in GENERIC_TERMS
        starts_sentence = (clause_index == 0 or self.claim.label) and not is_bare
        opening = clause.lstrip(" *_\"'“(") if starts_sentence else ""
        for index, token in zip(indexes, tokens, strict=True):
            is_name = token.kind is TokenKind.CAPITALIZED and not (
                is_title_case
                or (opening.startswith(token.text) and not _BRAND_NAME.fullmatch(token.text))
                or len(token.text) <= 2
                or token.term in self._label_terms
            )
            if is_name or token.kind is TokenKind.IDENTIFIER or token.term in code_terms:
                self.name_indexes.add(index)
        return indexes

    def _resolve_quantities(self, operands: Operands) -> None:
        for index, token in enumerate(self.tokens):
            if token.quantity:
                status = self._resolve_quantity(index, token.quantity, operands)
                self.quantity_statuses[index] = status
                if status in (QuantityStatus.FOUND, QuantityStatus.DERIVED):
                    self.implied_terms.add(self.tokens[index].term)
                if status is QuantityStatus.DERIVED:
                    self.unasserted_indexes.add(index)
                operands.add_quantity(token.quantity)

    def _resolve_quantity(
        self, index: int, quantity: Quantity, operands: Operands
    ) -> QuantityStatus:
        """Classify a quantity, and rewrite one that is found in the evidence's notation."""
        known, text = self.evidence.quantities, self.tokens[index].text
        is_approximate = self.tokens[index - 1].term in ("~", "<", ">") or text.endswith("0s")
        equal = known.find_equal(quantity, is_approximate=is_approximate)
        negative = None if equal else known.find_equal(quantity._replace(value=-quantity.value))
        if negative and quantity.value > 0 and any(t.term in DECREASE_TERMS for t in self.tokens):
            equal = negative
        if equal:
            self.tokens[index] = create_quantity_token(equal, text)
            return QuantityStatus.FOUND
        if negative:
            return QuantityStatus.OTHER_UNIT
        if states_result(self.claim.text) and operands.can_derive(quantity):
            return QuantityStatus.DERIVED
        if self.tokens[index].term in self.evidence.topic_terms:
            return QuantityStatus.ASKED
        if known.has_other_unit(quantity):
            return QuantityStatus.OTHER_UNIT
        if text.isalpha() and quantity.value <= _MAX_SPELLED_COUNT:
            return QuantityStatus.COUNT
        return QuantityStatus.NEW

    def _is_known(self, term: str) -> bool:
        return (
            term in self.evidence.terms
            or term in self.evidence.topic_terms
            or term in self.implied_terms
            or self.evidence.has_related_term(term)
        )

    def _is_content(self, index: int) -> bool:
        token = self.tokens[index]
        if token.kind not in TERM_KINDS or token.term in FRAMING_TERMS:
            return False
        return token.term in self.evidence.terms or not (
            (token.term in GENERIC_TERMS and index not in self.name_indexes)
            or token.term in SOCIAL_TERMS
            or token.term in self._label_terms
            or (index in self.unasserted_indexes and not token.quantity)
        )
