"""Features that measure how far the wording of a claim, and of its reply, is from the evidence."""

import re
from collections.abc import Sequence
from itertools import groupby, pairwise
from math import log1p

from evalr_tracing.judges.rules.faithfulness.alignment import Alignment

_VERB_OR_MODIFIER = re.compile(r"(?:ed|ing|ly|ive|al|ous|ful|able|ant|ent|ize|ate)$")
_EXAMPLES = re.compile(r"\([^()]*\)| (?:such as|like|including|for example|e\.g\.) .*")


def measure_wording(alignment: Alignment) -> dict[str, float]:
    """Return the wording features of one claim.

    Each share has a constant in its divisor, because 2 words of 2 prove less than 10 of 10.
    """
    return {
        **_measure_novelty(alignment),
        **_measure_overlap(alignment),
        "is_list_item": alignment.claim.is_list_item,
        "is_cited": alignment.claim.is_cited,
        "has_records": alignment.evidence.has_records,
    }


def add_reply_features(claims: Sequence[dict[str, float]]) -> None:
    """Add to each claim's features those of its position, its neighbors and the whole reply."""
    term_count = sum(claim["term_count"] for claim in claims) + 1
    reply_features = {
        f"reply_{name}": sum(claim[name] * claim["term_count"] for claim in claims) / term_count
        for name in ("new_share", "new_bigram_share", "uncovered_by_1")
    }
    reply_features["reply_new_terms"] = sum(claim["new_terms"] for claim in claims)
    reply_features["claim_count"] = log1p(len(claims))
    for index, claim in enumerate(claims):
        neighbors = [*claims[max(0, index - 1) : index], *claims[index + 1 : index + 2]] or [claim]
        claim |= reply_features
        claim["position"] = (index + 0.5) / len(claims)
        claim["neighbor_new_share"] = sum(each["new_share"] for each in neighbors) / len(neighbors)


def _measure_novelty(alignment: Alignment) -> dict[str, float]:
    """Count the terms that occur nowhere in the evidence."""
    new_indexes = set(alignment.new_indexes)
    new_tokens = [alignment.tokens[index] for index in alignment.new_indexes]
    content = [index for clause in alignment.clauses for index in clause]
    runs = [len(list(run)) for is_new, run in groupby(content, new_indexes.__contains__) if is_new]
    examples = " ".join(_EXAMPLES.findall(alignment.claim.text)) if new_tokens else ""
    return {
        "term_count": len(content),
        "new_terms": len({token.term for token in new_tokens}),
        "new_nouns": sum(not _VERB_OR_MODIFIER.search(token.text) for token in new_tokens),
        "new_examples": sum(token.text in examples for token in new_tokens),
        "new_run": max(runs, default=0),
        "new_share": len(new_tokens) / (len(content) + 0.5),
        "new_share_with_generic": len(alignment.new_terms) / (len(set(alignment.terms)) + 1),
        "clause_new_share": max(
            len(new_indexes.intersection(clause)) / (len(clause) + 1)
            for clause in alignment.clauses
        ),
    }


def _measure_overlap(alignment: Alignment) -> dict[str, float]:
    """Measure whether the claim's terms occur together in the evidence, and in the same order."""
    evidence = alignment.evidence
    clauses = [[alignment.tokens[index].term for index in clause] for clause in alignment.clauses]
    terms = {term for clause in clauses for term in clause}
    features = {}
    uncovered = terms - alignment.implied_terms
    for statement_count in (1, 2, 3):  # greedy set cover
        remainders = [uncovered - statement.terms for statement in alignment.nearest]
        uncovered = min(remainders, key=len, default=uncovered)
        features[f"uncovered_by_{statement_count}"] = len(uncovered) / (len(terms) + 0.5)
    bigrams = set(pairwise(token.term for token in alignment.tokens if token.term))
    new_bigram_count = len(bigrams - evidence.bigrams)
    return features | {
        "unlinked_share": alignment.unlinked_share,
        "new_bigrams": new_bigram_count,
        "new_bigram_share": new_bigram_count / (len(bigrams) + 0.5),
    }
