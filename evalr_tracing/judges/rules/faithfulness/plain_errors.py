"""Features that indicate a plain error: a changed or invented number, name, negation or promise."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from evalr_tracing.judges.rules.faithfulness.actions import find_unperformed_actions
from evalr_tracing.judges.rules.faithfulness.alignment import Alignment, QuantityStatus
from evalr_tracing.judges.rules.faithfulness.conflicts import ConflictKind, find_conflicts
from evalr_tracing.judges.rules.faithfulness.lexicon import (
    IMPLICIT_NEGATION_TERMS,
    OPPOSITES_BY_TERM,
)
from evalr_tracing.judges.rules.faithfulness.numerals import split_amount
from evalr_tracing.judges.rules.faithfulness.polarity import Polarity, group_clauses
from evalr_tracing.judges.rules.faithfulness.statements import Origin
from evalr_tracing.judges.rules.faithfulness.tokens import Token, TokenKind
from evalr_tracing.judges.rules.words import NOT

_PROMISE = re.compile(
    r"""\b(?:
        (?:we|i)(?:'ll|'ve|\ will|\ also|\ guarantee|\ promise|(?:'re|\ are|'m|\ am)\ \w+ing
          |\ have(?!\ found|\ checked|\ already|\ retrieved|\ reviewed|\ located)
          |\ can(?!\ only|\ confirm|\ see|\ infer|\ conclude))
      | you(?:'ll|\ will)(?:\ also)?\ (?:get|receive|be) | you(?:\ also)?\ (?:get|earn|qualify)
      | you(?:'re|\ are)\ (?:also\ )?(?:entitled|eligible) | our\ [\w\ ]{1,30}will
      | will\ (?:also\ )?(?:be\ (?:refunded|credited|waived|sent|issued)
          |(?:call|phone|ring|contact|e-?mail|text|send|refund|credit|pay|reimburse)\ you)
      | guaranteed? | complimentary | free\ of\ charge | at\ no\ (?:extra\ )?(?:cost|charge)
    )\b""",
    re.VERBOSE,
)
_CONFLICT_MESSAGES = {
    ConflictKind.NUMBER: "This number differs from the source",
    ConflictKind.NAME: "This name differs from the source",
    ConflictKind.OPPOSITE: "This word differs from the source",
    ConflictKind.NEGATION: "The source says the opposite",
}
_IMPERATIVE = re.compile(r"\W*\w+ (?:the|an?|your|it|them|up|out|to|on|in|for|with)\b")
_NEGATIVE_TERMS = IMPLICIT_NEGATION_TERMS | {NOT}
_MIN_SCATTERED_SHARE = 0.3
_UNIT_MESSAGE = "This unit or sign differs from the source"
_CONFLICT_MEASURES = ("similarity", "margin", "dominance", "coverage", "replacement")


class Finding(NamedTuple):
    """One indication of a plain error: its features, and what a reason would say about it."""

    message: str
    words: list[str]  # as written; empty unless the fault lies in single words
    features: dict[str, float]


PLAIN_ERROR_FEATURES = (
    *(f"{kind}_{measure}" for kind in ConflictKind for measure in _CONFLICT_MEASURES),
    *("changed_units", "new_numbers", "new_measures", "new_amounts", "distant_numbers"),
    *("new_names", "new_proper_names", "new_subject"),
    *(
        "toggled_negations",
        "new_negations",
        "unmatched_negation",
        "negated_copy",
        "lost_negation",
        "opposite_bigrams",
    ),
    *("contradicted_flag", "null_flag"),
    *(
        "promise_new_terms",
        "promise_new_share",
        "unsourced_terms",
        "scattered_share",
        "asked_share",
        "unperformed_actions",
    ),
)


def find_plain_errors(alignment: Alignment) -> list[Finding]:
    """Return the indications of plain errors in a claim. The model decides which are errors."""
    findings = [
        *_check_quantities(alignment),
        *_check_conflicts(alignment),
        *_check_names(alignment),
        *_check_bigrams(alignment),
        *_check_negated_copies(alignment),
        *_check_flags(alignment),
        *_check_actions(alignment),
        *_check_inventions(alignment),
    ]
    return [finding for finding in findings if any(finding.features.values())]


def merge_features(findings: list[Finding]) -> dict[str, float]:
    """Return the highest value of each of `PLAIN_ERROR_FEATURES` in `findings`."""
    features = dict.fromkeys(PLAIN_ERROR_FEATURES, 0.0)
    for finding in findings:
        for name, value in finding.features.items():
            features[name] = max(features[name], value)
    return features


def _check_conflicts(alignment: Alignment) -> Iterator[Finding]:
    for conflict in find_conflicts(alignment):
        message, token = _CONFLICT_MESSAGES[conflict.kind], conflict.token
        if conflict.kind is ConflictKind.NEGATION:
            words = []
        elif conflict.kind is ConflictKind.NUMBER and conflict.rival.term == token.term:
            message, words = _UNIT_MESSAGE, [split_amount(token.text)[1]]
        else:
            words = _get_words([token])
        features = {
            f"{conflict.kind}_{name}": getattr(conflict, name) for name in _CONFLICT_MEASURES
        }
        yield Finding(message, words, features)


def _get_words(tokens: list[Token]) -> list[str]:
    return [split_amount(token.text)[0] if token.quantity else token.text for token in tokens]


def _check_quantities(alignment: Alignment) -> Iterator[Finding]:
    if not alignment.quantity_statuses:
        return
    changed = alignment.get_quantities(QuantityStatus.OTHER_UNIT)
    yield Finding(_UNIT_MESSAGE, [token.text for token in changed], {"changed_units": len(changed)})
    asked = alignment.get_quantities(QuantityStatus.ASKED)
    unsourced_count = sum(term not in alignment.evidence.terms for term in alignment.terms)
    asked_share = bool(asked) * unsourced_count / (len(alignment.terms) + 1)
    yield Finding("No source has this number", _get_words(asked), {"asked_share": asked_share})
    new = alignment.get_quantities(QuantityStatus.NEW)
    quantities = [token.quantity for token in new if token.quantity]
    features: dict[str, float] = {
        "new_numbers": len(new),
        "new_measures": sum(bool(each.unit) or abs(each.value) > 10 for each in quantities),
        "new_amounts": sum(each.is_money for each in quantities),
    }
    yield Finding("No source has this number", _get_words(new), features)
    distant = [
        token
        for token in alignment.get_quantities(QuantityStatus.FOUND)
        if token.term in alignment.evidence.terms
        and all(token.term not in statement.terms for statement in alignment.nearest[:3])
    ]
    yield Finding(
        "The source gives this number for something else",
        _get_words(distant),
        {"distant_numbers": len(distant)},
    )


def _check_names(alignment: Alignment) -> Iterator[Finding]:
    names, prefixes = alignment.get_new_names(), alignment.evidence.name_prefixes
    proper_count = sum(name.text.istitle() and name.text[:4] not in prefixes for name in names)
    yield Finding(
        "No source has this name",
        _get_words(names),
        {"new_names": len(names), "new_proper_names": proper_count},
    )
    if _has_replaced_subject(alignment):
        yield Finding(
            _CONFLICT_MESSAGES[ConflictKind.NAME], [alignment.tokens[0].text], {"new_subject": 1}
        )


def _has_replaced_subject(alignment: Alignment) -> bool:
    """Return whether a new first word stands where the nearest statement has a capitalized one."""
    subject, *rest = alignment.tokens[:3]
    if 0 not in alignment.new_indexes or subject.kind is not TokenKind.CAPITALIZED:
        return False
    if not alignment.nearest or not alignment.claim.text.lstrip("*").startswith(subject.text):
        return False
    if _IMPERATIVE.match(alignment.claim.text):
        return False
    source, predicate = alignment.nearest[0].tokens, [token.term for token in rest]
    return all(predicate) and any(
        token.kind is TokenKind.CAPITALIZED
        and [each.term for each in source[index + 1 : index + 3]] == predicate
        for index, token in enumerate(source)
    )


def _check_bigrams(alignment: Alignment) -> Iterator[Finding]:
    """Find word pairs that the evidence has only with the other polarity or an opposite word."""
    bigrams = alignment.evidence.bigrams
    tokens = [token for token in alignment.tokens if token.term]
    terms = ["", *(token.term for token in tokens), ""]
    negation_message = _CONFLICT_MESSAGES[ConflictKind.NEGATION]
    for before, token, after in zip(terms, tokens, terms[2:], strict=False):
        term = token.term
        if term == NOT:
            if (NOT, after) not in bigrams and after in alignment.evidence.terms:
                features: dict[str, float] = {
                    "new_negations": 1,
                    "toggled_negations": (before, after) in bigrams,
                    "unmatched_negation": any(
                        after in each.terms and each.terms.isdisjoint(_NEGATIVE_TERMS)
                        for each in alignment.nearest[:1]
                    ),
                }
                yield Finding(negation_message, [], features)
        elif (NOT, term) in bigrams and (before, NOT) in bigrams and (before, term) not in bigrams:
            yield Finding(negation_message, [], {"toggled_negations": 1})
        opposites = OPPOSITES_BY_TERM.get(term)
        if opposites and not any(statement.has_field(term) for statement in alignment.nearest):
            own, *others = (
                ((before, each) in bigrams) + ((each, after) in bigrams)
                for each in (term, *opposites)
            )
            yield Finding(
                _CONFLICT_MESSAGES[ConflictKind.OPPOSITE],
                [token.text],
                {"opposite_bigrams": max(0, max(others) - own)},
            )


def _check_negated_copies(alignment: Alignment) -> Iterator[Finding]:
    """Find a clause that repeats a clause of a source, except that only one of them is negated."""
    is_negated = Polarity.NEGATED in alignment.polarities
    if not is_negated and all(NOT not in statement.terms for statement in alignment.nearest[:3]):
        return
    sources = [
        clause
        for statement in alignment.nearest[:3]
        if statement.origin is not Origin.USER
        for clause in statement.clauses
    ]
    message = _CONFLICT_MESSAGES[ConflictKind.NEGATION]
    for clause in group_clauses(alignment.tokens, alignment.polarities):
        if len(clause.terms) < 2:
            continue
        if covering := [source for source in sources if clause.terms <= source.terms]:
            # "Not open" agrees with a source that also says "closed".
            opposites = {
                o for term in clause.negated_terms for o in OPPOSITES_BY_TERM.get(term, ())
            }
            if all(clause.contradicts(s) and opposites.isdisjoint(s.terms) for s in covering):
                yield Finding(message, [], {"negated_copy": len(clause.terms)})
        elif any(
            len(s.terms) > 1 and s.terms <= clause.terms and clause.contradicts(s) for s in sources
        ):
            name = "lost_negation" if clause.is_affirmative else "negated_copy"
            yield Finding(message, [], {name: 1})


def _check_flags(alignment: Alignment) -> Iterator[Finding]:
    """Compare each mention of a boolean or null field with the field's values."""
    flags, terms = alignment.evidence.flags, set(alignment.terms)
    if not flags:
        return
    # In "garage and valet parking are not available", the negation follows what it negates.
    has_negation = set(alignment.polarities) != {Polarity.AFFIRMED}
    for index, token in enumerate(alignment.tokens):
        if token.term not in flags or index in alignment.unasserted_indexes:
            continue
        share, key = max((len(terms & set(key)) / len(set(key)), key) for key in flags[token.term])
        values = flags[token.term][key]
        if values == {None}:
            yield Finding("The source has no value for this", [token.text], {"null_flag": share})
        elif (alignment.polarities[index] is Polarity.NEGATED and False not in values) or (
            not has_negation and True not in values
        ):
            yield Finding(
                _CONFLICT_MESSAGES[ConflictKind.NEGATION], [], {"contradicted_flag": share}
            )


def _check_actions(alignment: Alignment) -> Iterator[Finding]:
    verbs = list(find_unperformed_actions(alignment.claim.clauses, alignment.evidence))
    message = "No source or tool call shows that this was done"
    yield Finding(message, verbs, {"unperformed_actions": len(verbs)})


def _check_inventions(alignment: Alignment) -> Iterator[Finding]:
    new_indexes = set(alignment.new_indexes)
    if not new_indexes:
        if (share := alignment.unlinked_share) >= _MIN_SCATTERED_SHARE:
            yield Finding("No source relates these facts", [], {"scattered_share": share})
        return
    if alignment.evidence.is_retrieval_empty:
        yield Finding("No source says this", [], {"unsourced_terms": len(new_indexes)})
    for text, clause in zip(alignment.claim.clauses, alignment.clauses, strict=True):
        new = [alignment.tokens[index] for index in clause if index in new_indexes]
        if new and _PROMISE.search(text.lower()):
            features = {
                "promise_new_terms": len(new),
                "promise_new_share": len(new) / (len(clause) + 1),
            }
            yield Finding("No source promises this", _get_words(new), features)
