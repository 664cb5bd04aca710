"""Features for the relevance of a passage or an output sentence to the input."""

import re
from dataclasses import replace
from heapq import nlargest
from itertools import chain
from typing import NamedTuple

from evalr_tracing._model.cases import LLMTestCase
from evalr_tracing._model.errors import HandOff
from evalr_tracing._model.parts import Part, split_field
from evalr_tracing.judges.local.features import (
    FOREIGN_LANGUAGE_HANDOFF,
    SENTENCE_WEIGHTS,
    TURN_WEIGHTS,
    FeatureVector,
)
from evalr_tracing.judges.local.replies import Exchange, extract_reply_features
from evalr_tracing.judges.local.windows import split_pieces, split_windows
from evalr_tracing.judges.rules.faithfulness.clauses import get_asserted_clauses, is_question
from evalr_tracing.judges.rules.language import is_foreign
from evalr_tracing.judges.rules.words import extract_terms, split_words
lazy from evalr_tracing.judges.local.models import Models

_PASSAGE_WINDOW_LENGTH = 2_000  # characters
_QUERY_LENGTH = 400
_MAX_QUESTIONS = 3
_MAX_QUERY_PIECES = 2
_MIN_TOPIC_SIMILARITY = 0.25  # cosine
_MAX_FOLLOW_UP_PROBABILITY = 0.8
_MAX_SHORT_ANSWER_PROBABILITY = 0.55
_MAX_SHORT_ANSWER_WORDS = 3
_FACTUAL_QUESTION = re.compile(
    r"\b(?:who|whom|whose|what|when|where|which|why|how|^(?:name|define|is|are|was|does|did))\b|\?",
    re.IGNORECASE,
)
_PERSONAL = re.compile(r"\b(?:[Ii]|[Mm]e|[Mm]y|[Ww]e|us|[Oo]ur|[Yy]our?|[Ww]hat if)\b")
_TITLE = re.compile(r'"[^"]{1,80}"|“[^”]{1,80}”|(?<=\w )[A-Z][a-z]+')  # "We Are Young" is no "we"
_CONTEXT_SENTENCES = 8


class _Match(NamedTuple):
    pair: tuple[str, str]  # a question, and the window of a part that answers it best
    features: dict[str, float]


def extract_passage_features(
    models: Models, case: LLMTestCase, passages: list[Part]
) -> list[FeatureVector | HandOff]:
    if is_foreign(case.input or ""):
        return [FOREIGN_LANGUAGE_HANDOFF] * len(passages)
    matches = _find_best_matches(models, case, [p for p in passages if not is_foreign(p.text)])
    similarities = models.compute_similarity([match.pair for match in matches.values()])
    vectors = {
        passage: FeatureVector({**match.features, "similarity": similarity})
        for (passage, match), similarity in zip(matches.items(), similarities, strict=True)
    }
    return [vectors.get(passage, FOREIGN_LANGUAGE_HANDOFF) for passage in passages]


def extract_sentence_features(
    models: Models, case: LLMTestCase, sentences: list[Part]
) -> list[FeatureVector | HandOff]:
    """A sentence on the topic of the best-scoring one inherits that sentence's features."""
    exchange = Exchange(case.input or "", case.actual_output or "")
    if is_foreign(exchange.message) or is_foreign(exchange.reply):
        return [FOREIGN_LANGUAGE_HANDOFF] * len(sentences)
    matches = _find_best_matches(models, case, split_field(case, "actual_output"))
    vectors = {sentence: FeatureVector(match.features) for sentence, match in matches.items()}
    best_sentence = max(
        vectors, key=lambda sentence: vectors[sentence].predict_probability(SENTENCE_WEIGHTS)
    )
    follow_up = replace(
        vectors[best_sentence],
        ceiling=_MAX_FOLLOW_UP_PROBABILITY,
        floor=_predict_reply_fit(models, exchange),
    )
    for sentence in _select_on_topic(models, exchange.message, best_sentence, list(vectors)):
        vectors[sentence] = max(
            vectors[sentence], follow_up, key=lambda r: r.predict_probability(SENTENCE_WEIGHTS)
        )
    return [vectors[sentence] for sentence in sentences]


def _predict_reply_fit(models: Models, exchange: Exchange) -> float:
    """The probability that the output fits as a conversational reply, or 0 if that does not apply.

    The ranker and the reader were trained on factual questions with full-sentence answers. They
    would fail good replies to a request, a complaint or a greeting, and a short "Paris."
    """
    is_personal = _PERSONAL.search(_TITLE.sub("", exchange.message))
    is_factual = _FACTUAL_QUESTION.search(exchange.message) and not is_personal
    if is_factual and len(split_words(exchange.reply)) > _MAX_SHORT_ANSWER_WORDS:
        return 0
    [vector] = extract_reply_features(models, [exchange])
    return min(
        vector.predict_probability(TURN_WEIGHTS),
        _MAX_SHORT_ANSWER_PROBABILITY if is_factual else _MAX_FOLLOW_UP_PROBABILITY,
    )


def _select_on_topic(
    models: Models, message: str, best_sentence: Part, sentences: list[Part]
) -> list[Part]:
    """Sentences with no claim, or similar to the message, `best_sentence` or a selected one."""
    if len(sentences) == 1:
        return sentences
    pairs = [
        (sentence.text, other)
        for n, sentence in enumerate(sentences)
        for other in (
            message,
            best_sentence.text,
            *(s.text for s in sentences[max(0, n - _CONTEXT_SENTENCES) : n]),
        )
    ]
    similarity = dict(zip(pairs, models.compute_similarity(pairs), strict=True))
    selected: list[Part] = []
    for sentence in sentences:
        topics = (
            message,
            best_sentence.text,
            *(earlier.text for earlier in selected[-_CONTEXT_SENTENCES:]),
        )
        closest = max(similarity.get((sentence.text, topic), 0) for topic in topics)
        if closest >= _MIN_TOPIC_SIMILARITY or not get_asserted_clauses(sentence.text):
            selected.append(sentence)
    return selected


def _find_best_matches(models: Models, case: LLMTestCase, parts: list[Part]) -> dict[Part, _Match]:
    """The fast ranker picks each part's best question and window, for the slow reader."""
    questions = _build_queries(case, parts)
    candidates = [
        [
            (question, window)
            for question in questions
            for window in split_windows(part.text, _PASSAGE_WINDOW_LENGTH)
        ]
        for part in parts
    ]
    pairs = [pair for each in candidates for pair in each]
    ranks = dict(zip(pairs, models.predict_relevance(pairs), strict=True))
    best = [max(each, key=ranks.__getitem__) for each in candidates]
    return {
        part: _Match(pair, {"rank": ranks[pair], "answer": answer})
        for part, pair, answer in zip(parts, best, models.predict_answerability(best), strict=True)
    }


def _build_queries(case: LLMTestCase, parts: list[Part]) -> list[str]:
    """The input and each of its questions, because the models were trained on short questions.

    A long text is reduced to the pieces that share the most terms with `parts`.
    """
    asked = [part.text for part in split_field(case, "input") if is_question(part.text)]
    texts = (case.input or "", *asked[-_MAX_QUESTIONS:])
    part_terms = {term for part in parts for term in extract_terms(part.text)}
    closest = (
        nlargest(
            _MAX_QUERY_PIECES,
            split_pieces(text, _QUERY_LENGTH),
            key=lambda p: len(part_terms & set(extract_terms(p))),
        )
        for text in texts
    )
    return list(dict.fromkeys(chain.from_iterable(closest)))
