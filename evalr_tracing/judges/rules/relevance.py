"""Whether a passage is relevant to the input."""

import re
from collections import Counter
from heapq import nlargest
from itertools import chain

from evalr_tracing._model.cases import LLMTestCase
from evalr_tracing._model.errors import HandOff
from evalr_tracing._model.parts import Part
from evalr_tracing._model.questions import Answer
from evalr_tracing._model.sentences import find_sentence_spans
from evalr_tracing.judges.rules import language, logistic
from evalr_tracing.judges.rules.words import NOT, extract_terms

WEIGHTS = {"base": -0.42, "covered": 3.1, "lacking": -1.59, "spread": 1.91}
_MAX_KEY_TERMS = 6  # the other terms of a long message are background
_MAX_CLAUSE_QUERIES = 12
_CLAUSE_BREAK = re.compile(r"[.!?;:,](?:\s+|$)|\n|\s(?:and|but|because|so|while)\s")
_REFERENCE = re.compile(
    r"\b(?!IT\b)(?i:its?|this|that|these|those|they|them|their|he|him|his|she|her)\b"
)
_MAX_FOLLOW_UP_TERMS = 2
_FOLLOW_UP_MESSAGE = (
    'The rule judge cannot rate passages for a follow-up such as "Yes please" or "Is it free?" '
    "without the earlier turns. Set history or a thread_id, or pass the messages as the input."
)
# Words of conversation, which name no topic.
_CONVERSATIONAL_TERMS = frozenset(
    [
        NOT,
        *extract_terms("""
    able ahead answer awesome certainly continue cool course curious definitely detail elaborate
    example exactly explain fine get give go good great happen hear hello help hey hi information
    interesting know like lot make mean meant need next oh ok okay perfect please question regarding
    right say sorry sounds sure take tell thanks thing think understand use want way wonder wow yeah
    yep yes
"""),
    ]
)


class _NoTopicError(HandOff):
    status = "skipped"  # such inputs are normal traffic, and must not trigger a judge_failing alert


def judge_passages(case: LLMTestCase, passages: list[Part]) -> list[Answer | HandOff]:
    if language.is_foreign(case.input or ""):
        return [language.build_handoff("relevancy")] * len(passages)
    if not (queries := _build_queries(case)):
        return [_NoTopicError(_FOLLOW_UP_MESSAGE)] * len(passages)
    return [_judge_passage(queries, passage.text) for passage in passages]


def _build_queries(case: LLMTestCase) -> list[set[str]]:
    """The input's queries. A follow-up takes its topic from the previous exchange."""
    message = case.input or ""
    terms = _extract_query(message)
    if terms and not _REFERENCE.search(message):
        return extract_queries(message)
    previous_turns = (case.history or [])[-2:]
    queries = [terms | query for turn in previous_turns for query in extract_queries(turn.content)]
    # A longer message names a topic even if it contains a pronoun.
    return queries + extract_queries(message) if len(terms) > _MAX_FOLLOW_UP_TERMS else queries


def extract_queries(message: str) -> list[set[str]]:
    """The terms of the whole message and of its last clauses: a passage may match any of them."""
    clauses = [
        query for text in _CLAUSE_BREAK.split(message) if len(query := _extract_query(text)) > 1
    ]
    return [whole, *clauses[-_MAX_CLAUSE_QUERIES:]] if (whole := _extract_query(message)) else []


def _extract_query(text: str) -> set[str]:
    return set(extract_terms(text)) - _CONVERSATIONAL_TERMS


def extract_features(queries: list[set[str]], passage: str) -> dict[str, float]:
    sentences = [extract_terms(passage[start:end]) for start, end in find_sentence_spans(passage)]
    query_terms = set().union(*queries)
    matches = [[term for term in sentence if term in query_terms] for sentence in sentences]
    term_counts = Counter(chain.from_iterable(matches))
    missing_counts = (len(query - term_counts.keys()) for query in queries)
    return {
        "covered": max((_compute_coverage(query, term_counts) for query in queries), default=0),
        "lacking": min([3, *missing_counts]) / 3,
        # Smoothed, so that one shared term does not maximize it for a one-sentence passage.
        "spread": sum(map(bool, matches)) / (len(matches) + 2),
    }


def _compute_coverage(query: set[str], term_counts: Counter[str]) -> float:
    """The fraction of the query's key terms in the passage, weighted by saturating frequency."""
    counts = nlargest(_MAX_KEY_TERMS, (n for term, n in term_counts.items() if term in query))
    return sum(count / (count + 0.3) for count in counts) / min(len(query), _MAX_KEY_TERMS)


def _judge_passage(queries: list[set[str]], passage: str) -> Answer | HandOff:
    if language.is_foreign(passage):
        return language.build_handoff("relevancy")
    probability = logistic.predict_probability(WEIGHTS, extract_features(queries, passage))
    reason = None if probability >= 0.5 else "It has few of the input's key words."
    return logistic.build_answer(probability, reason)
