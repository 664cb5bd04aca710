"""Features for whether a reply fits the preceding message."""

from collections.abc import Sequence
from typing import NamedTuple

from evalr_tracing._model.cases import ConversationalTestCase
from evalr_tracing._model.errors import HandOff
from evalr_tracing._model.parts import Part
from evalr_tracing._model.sentences import find_sentence_spans
from evalr_tracing.judges.local.features import FOREIGN_LANGUAGE_HANDOFF, FeatureVector
from evalr_tracing.judges.local.windows import split_windows
from evalr_tracing.judges.rules.faithfulness.clauses import get_asserted_clauses
from evalr_tracing.judges.rules.language import is_foreign
lazy from evalr_tracing.judges.local.models import Models

_BOUNDARY_LENGTH = 400  # characters on each side of where the message ends and the reply begins
_MAX_HISTORY_TURNS = 40
_REPETITION_SIMILARITY = 0.7  # cosine
_SIMILARITY_SCALE = 0.1  # the cosine difference that is comparable to one unit of log-odds
_COURTESY_PROBABILITY = 0.75


class Exchange(NamedTuple):
    message: str
    reply: str
    earlier_replies: tuple[str, ...] = ()


def extract_turn_features(
    models: Models, case: ConversationalTestCase, turns: list[Part]
) -> list[FeatureVector | HandOff]:
    english = {
        turn: exchange
        for turn in turns
        if not any(map(is_foreign, (exchange := _build_exchange(case, turn))[:2]))
    }
    vectors = dict(
        zip(english, extract_reply_features(models, list(english.values())), strict=True)
    )
    return [vectors.get(turn, FOREIGN_LANGUAGE_HANDOFF) for turn in turns]


def extract_reply_features(models: Models, exchanges: Sequence[Exchange]) -> list[FeatureVector]:
    """Similarity to the message, contradiction of it, and repetition of earlier replies."""
    pairs = [(other, e.reply) for e in exchanges for other in (e.message, *e.earlier_replies)]
    similarity = dict(zip(pairs, models.compute_similarity(pairs), strict=True))
    boundaries = [
        (
            split_windows(e.message, _BOUNDARY_LENGTH)[-1],
            split_windows(e.reply, _BOUNDARY_LENGTH)[0],
        )
        for e in exchanges
    ]
    vectors = []
    for (message, reply, earlier), inference in zip(
        exchanges, models.predict_entailment(boundaries), strict=True
    ):
        closest = max((similarity[other, reply] for other in earlier), default=0)
        features = {
            "similarity": similarity[message, reply] / _SIMILARITY_SCALE,
            "contradicts": inference.contradicts,
            "repeats": max(0, closest - _REPETITION_SIMILARITY) / _SIMILARITY_SCALE,
        }
        is_courtesy = not features["repeats"] and _is_courtesy(message) and _is_courtesy(reply)
        vectors.append(
            FeatureVector({}, _COURTESY_PROBABILITY) if is_courtesy else FeatureVector(features)
        )
    return vectors


def _build_exchange(case: ConversationalTestCase, turn: Part) -> Exchange:
    before = case.turns[: turn.number - 1]
    message = next((each.content for each in reversed(before) if each.role == "user"), "")
    earlier = (each.content for each in before[-_MAX_HISTORY_TURNS:] if each.role == "assistant")
    return Exchange(message, turn.text, tuple(earlier))


def _is_courtesy(text: str) -> bool:
    sentences = (text[start:end] for start, end in find_sentence_spans(text))
    return "?" not in text and not any(map(get_asserted_clauses, sentences))
