"""Find the tokens of a claim in whose position the evidence has something else.

A token conflicts with a *rival*: another number, another name, an opposite word, or the same word
with the opposite polarity. The conflict is as strong as the rival's context resembles the token's.
"""

from collections.abc import Callable, Iterator, Sequence
from enum import StrEnum, auto
from itertools import islice
from operator import sub
from typing import NamedTuple

from evalr_tracing.judges.rules.faithfulness.alignment import Alignment
from evalr_tracing.judges.rules.faithfulness.lexicon import OPPOSITES_BY_TERM
from evalr_tracing.judges.rules.faithfulness.polarity import Polarity
from evalr_tracing.judges.rules.faithfulness.quantities import Quantity
from evalr_tracing.judges.rules.faithfulness.statements import Origin, Statement
from evalr_tracing.judges.rules.faithfulness.tokens import CONJUNCTION, Token, TokenKind
from evalr_tracing.judges.rules.words import NOT

_WINDOW = 6  # tokens on each side
_NEGATION_WINDOW = 3
_MIN_SIMILARITY = 0.15
_RECORD_PROXIMITY = 0.4  # of a term in another field of the same record
_USER_WEIGHT = 0.5  # a user's statement cannot overrule a source
_CROSSING_WEIGHT = 0.4  # a word describes the quantity that is nearest to it
_MAX_SOURCES = 4
_MAX_STATEMENTS = 6
_MAX_OCCURRENCES = 30
_NAME_KINDS = (TokenKind.CAPITALIZED, TokenKind.IDENTIFIER)

type _Occurrence = tuple[Statement, int]  # the index is into the statement's tokens
type _Context = list[tuple[str, int, float]]  # each neighbor's term, offset and weight


class ConflictKind(StrEnum):
    NUMBER = auto()
    NAME = auto()
    OPPOSITE = auto()
    NEGATION = auto()


class Conflict(NamedTuple):
    """A token and the measures of its best rival, each from 0 to 1."""

    kind: ConflictKind
    token: Token
    rival: Token
    similarity: float  # of the rival's context to the token's
    margin: float  # `similarity` minus that of the token's own best occurrence in the evidence
    dominance: float  # `margin` relative to the context that matches only one of the two
    coverage: float  # `dominance` times the share of the rival's clause that the claim repeats
    replacement: float  # `margin` if the evidence has no occurrence of the token, and otherwise 0


def find_conflicts(alignment: Alignment) -> Iterator[Conflict]:
    """Yield the conflicts of a claim with its nearest statements."""
    finder = _ConflictFinder(alignment)
    negated_terms = _get_negated_terms(alignment).union(
        *(_get_negated_terms(each) for each in alignment.nearest if NOT in each.terms)
    )
    for index, token in enumerate(alignment.tokens):
        if token.term in ("", NOT) or index in alignment.unasserted_indexes:
            continue
        if token.quantity:
            yield from finder.check_number(index, token.quantity)
        if token.term in OPPOSITES_BY_TERM:
            yield from finder.check_opposite(index)
        if index in alignment.name_indexes:
            yield from finder.check_name(index)
        if token.term in negated_terms:
            yield from finder.check_polarity(index)


def _get_negated_terms(text: Alignment | Statement) -> set[str]:
    pairs = zip(text.tokens, text.polarities, strict=True)
    return {token.term for token, polarity in pairs if polarity is Polarity.NEGATED}


class _ConflictFinder:
    def __init__(self, alignment: Alignment) -> None:
        self._alignment = alignment
        self._tokens = alignment.tokens
        self._sources = [
            each for each in alignment.nearest[:_MAX_SOURCES] if each.origin is not Origin.USER
        ]

    def check_number(self, index: int, quantity: Quantity) -> Iterator[Conflict]:
        def is_rival(token: Token) -> bool:
            return token.quantity is not None and quantity.is_comparable(token.quantity)

        own, other_units = [], []
        for statement, position in self._find_occurrences(index):
            other = statement.tokens[position].quantity
            if other and quantity.is_compatible(other.unit):
                own.append((statement, position))
            else:
                other_units.append((statement, position))
        rivals = self._find_rivals(index, is_rival) + other_units
        return self._compare(ConflictKind.NUMBER, index, rivals, own)

    def check_name(self, index: int) -> Iterator[Conflict]:
        token, evidence = self._tokens[index], self._alignment.evidence
        if token.term not in evidence.terms and token.text[:4] in evidence.name_prefixes:
            return iter(())
        before, name, after = (self._tokens[index + offset].term for offset in (-1, 0, 1))
        neighbors = {pair for pair in [(before, name), (name, after)] if all(pair)}
        if neighbors and neighbors <= evidence.bigrams:
            return iter(())
        rivals = self._find_rivals(index, lambda token: token.kind in _NAME_KINDS)
        return self._compare(ConflictKind.NAME, index, rivals, self._find_occurrences(index))

    def check_opposite(self, index: int) -> Iterator[Conflict]:
        term = self._tokens[index].term
        opposites = OPPOSITES_BY_TERM[term]
        if all(opposites.isdisjoint(statement.terms) for statement in self._sources):
            return iter(())
        # "Not open" agrees with "closed", and "free" with "no cost".
        rivals = [
            (statement, position)
            for statement, position in self._find_rivals(index, lambda t: t.term in opposites)
            if _follows_negation(statement.tokens, position)
            == _follows_negation(self._tokens, index)
            and not statement.has_field(term)
        ]
        return self._compare(ConflictKind.OPPOSITE, index, rivals, self._find_occurrences(index))

    def check_polarity(self, index: int) -> Iterator[Conflict]:
        term, polarity = self._tokens[index].term, self._alignment.polarities[index]
        if polarity is Polarity.AMBIGUOUS:
            return iter(())
        opposite = Polarity.AFFIRMED if polarity is Polarity.NEGATED else Polarity.NEGATED
        rivals = [
            (statement, position)
            for statement in self._sources
            if term in statement.terms
            for position in statement.positions[term]
            if statement.polarities[position] is opposite
            and statement.terms.isdisjoint(OPPOSITES_BY_TERM.get(term, ()))
            # "No refunds are given" agrees with "refunds are not given".
            and _is_near_negation(statement.tokens, position)
            != _is_near_negation(self._tokens, index)
        ]
        if not rivals:
            return iter(())
        own = [
            (statement, position)
            for statement, position in self._find_occurrences(index)
            if statement.polarities[position] is not opposite
        ]
        return self._compare(ConflictKind.NEGATION, index, rivals, own)

    def _find_occurrences(self, index: int) -> list[_Occurrence]:
        term = self._tokens[index].term
        latest = self._alignment.evidence.get_statements(term, _MAX_STATEMENTS)
        return [
            (statement, position)
            for statement in dict.fromkeys([*self._sources, *latest])
            if term in statement.terms
            for position in statement.positions[term]
        ][:_MAX_OCCURRENCES]

    def _find_rivals(self, index: int, is_rival: Callable[[Token], bool]) -> list[_Occurrence]:
        """Return the source tokens that `is_rival` accepts and that the claim's clause lacks."""
        clause_terms = {self._tokens[i].term for i in _get_clause_range(self._tokens, index)}
        rivals = (
            (statement, position)
            for statement in self._sources
            for position in statement.replaceable_indexes
            if is_rival(token := statement.tokens[position]) and token.term not in clause_terms
        )
        return list(islice(rivals, _MAX_OCCURRENCES))

    def _compare(
        self, kind: ConflictKind, index: int, rivals: list[_Occurrence], own: list[_Occurrence]
    ) -> Iterator[Conflict]:
        if not rivals:
            return
        # The subject, on the left, decides what a negation is about.
        context = self._get_context(index, left_weight=2 if kind is ConflictKind.NEGATION else 1)
        _, own_weights = _find_best_match(context, own, 0)
        own_similarity = sum(own_weights)
        rival, weights = _find_best_match(context, rivals, max(own_similarity, _MIN_SIMILARITY))
        if rival is None:
            return
        similarity = sum(weights)
        margin = similarity - own_similarity
        dominance = margin / (sum(map(abs, map(sub, weights, own_weights, strict=True))) + 0.1)
        statement, position = rival
        clause = _get_clause_range(statement.tokens, position)
        terms = {statement.tokens[i].term for i in clause if i != position} - {NOT}
        coverage = dominance * len(terms.intersection(self._alignment.terms)) / (len(terms) + 0.5)
        token = self._tokens[index]
        yield Conflict(
            kind,
            token,
            statement.tokens[position],
            similarity,
            margin,
            dominance,
            coverage,
            0 if own else margin,
        )

    def _get_context(self, index: int, left_weight: float) -> _Context:
        clause = _get_clause_range(self._tokens, index)
        context = []
        for i in range(max(0, index - _WINDOW), min(len(self._tokens), index + _WINDOW + 1)):
            if i != index and (term := self._tokens[i].term) not in ("", NOT):
                weight = (left_weight if i < index else 1) * (1 if i in clause else 0.5)
                context.append((term, i - index, weight / (1 + abs(i - index))))
        # The constant keeps one shared neighbor from counting as a perfect match.
        total = 0.25 + sum(weight for _, _, weight in context)
        return [(term, offset, weight / total) for term, offset, weight in context]


def _find_best_match(
    context: _Context, occurrences: list[_Occurrence], min_similarity: float
) -> tuple[_Occurrence | None, list[float]]:
    """Return the best occurrence above `min_similarity`, and its match with each neighbor."""
    best, best_weights = None, [0.0] * len(context)
    previous, upper_bound = None, 0.0
    for statement, position in occurrences:
        if statement is not previous:
            previous = statement
            upper_bound = sum([weight for term, _, weight in context if term in statement.terms])
        if upper_bound > min_similarity:
            weights = _match_context(context, statement, position)
            if (similarity := sum(weights)) > min_similarity:
                best, best_weights, min_similarity = (statement, position), weights, similarity
    return best, best_weights


def _match_context(context: _Context, statement: Statement, position: int) -> list[float]:
    """Scale each neighbor's weight by how close to its offset from `position` it occurs."""
    if statement.origin is Origin.RECORD:
        # A value is close only to its own key or column header, and to the record's identifiers.
        field = _get_clause_range(statement.tokens, position)
        field_terms = {statement.tokens[i].term for i in field if i != position}
        field_terms.update(t.term for t in statement.tokens if t.kind is TokenKind.IDENTIFIER)
        return [
            weight
            if term in field_terms
            else weight * _RECORD_PROXIMITY * (term in statement.terms)
            for term, _, weight in context
        ]
    scale = _USER_WEIGHT if statement.origin is Origin.USER else 1.0
    positions, is_quantity = statement.positions, statement.tokens[position].quantity is not None
    weights = []
    for term, offset, weight in context:
        best_proximity = 0.0
        for other in positions.get(term, ()):
            if distance := other - position:
                displacement = abs(abs(distance) - abs(offset))
                is_flipped = distance * offset < 0
                proximity = (0.75 if is_flipped else 1.0) / (1 + 0.2 * displacement)
                is_moved = is_quantity and (is_flipped or displacement > 1)
                if is_moved and _crosses_boundary(statement.tokens, position, other):
                    proximity *= _CROSSING_WEIGHT
                best_proximity = max(best_proximity, proximity)
        weights.append(scale * weight * best_proximity)
    return weights


def _crosses_boundary(tokens: Sequence[Token], position: int, other: int) -> bool:
    """Return whether another quantity or "and the" lies between a quantity and `other`."""
    between = tokens[min(position, other) + 1 : max(position, other)]
    return any(token.quantity or token is CONJUNCTION for token in between)


def _get_clause_range(tokens: Sequence[Token], index: int) -> range:
    start, end = index, index + 1
    while start > 0 and tokens[start - 1].term:
        start -= 1
    while end < len(tokens) and tokens[end].term:
        end += 1
    return range(start, end)


def _follows_negation(tokens: Sequence[Token], index: int) -> bool:
    clause = _get_clause_range(tokens, index)
    return any(tokens[i].term == NOT for i in clause if 0 < index - i <= _NEGATION_WINDOW)


def _is_near_negation(tokens: Sequence[Token], index: int) -> bool:
    clause = _get_clause_range(tokens, index)
    return any(tokens[i].term == NOT for i in clause if abs(index - i) <= _NEGATION_WINDOW)
