"""Faithfulness: the entailment model corrects the rule judge's probability for a claim.

`benchmarks/local_faithfulness.py` fits `WEIGHTS`, and docs/accuracy-local.md has the results.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from heapq import nsmallest
from typing import NamedTuple

from evalr_tracing._model.cases import Case, LLMTestCase
from evalr_tracing._model.errors import HandOff
from evalr_tracing._model.parts import Part, split_field
from evalr_tracing._model.questions import Answer
from evalr_tracing.judges.local.features import FOREIGN_LANGUAGE_HANDOFF, compute_log_odds
from evalr_tracing.judges.local.premises import build_premise
from evalr_tracing.judges.rules.faithfulness.analysis import (
    ReplyAnalysis,
    SentenceAnalysis,
    analyze_case,
)
from evalr_tracing.judges.rules.faithfulness.answers import build_answers, find_foreign_turns
from evalr_tracing.judges.rules.faithfulness.clauses import is_question
from evalr_tracing.judges.rules.faithfulness.model import FaithfulnessModel, load_default_model
from evalr_tracing.judges.rules.faithfulness.statements import Origin
lazy from evalr_tracing.judges.local.models import Inference, Models

# These are added to the rule judge's log-odds.
WEIGHTS = {"base": 0.09, "entails": 0.17, "contradicts": -0.04}

_MAX_CHECKED_CLAIMS = 3  # in one reply, which bounds the time that a long reply takes
_MAX_SHORT_ANSWER_WORDS = 3
_CERTAIN_CONTRADICTION_LOG_ODDS = 4.6  # 99%
_MAX_CONTRADICTED_PROBABILITY = 0.4
_CONTRADICTION_REASON = "The closest sources seem to contradict it."


class ClaimScore(NamedTuple):
    """What the rules and the entailment model found for one claim."""

    rule_probability: float
    has_plain_error: bool
    inference: Inference | None  # None if the model did not check the claim
    reply_count: int
    claim_count: int  # in the claim's reply

    def predict_probability(self, weights: Mapping[str, float]) -> float:
        """Return the probability that the claim is supported.

        It is below 0.5 on a plain error. The correction shrinks as `reply_count` grows, since every
        reply of a conversation is an opportunity for a false alarm.
        """
        if self.inference is None:
            return self.rule_probability
        correction = weights["base"] + sum(
            weights[name] * log_odds for name, log_odds in self.inference._asdict().items()
        )
        log_odds = compute_log_odds(self.rule_probability) + correction * self.reply_count**-0.5
        probability = 1 / (1 + math.exp(-log_odds))
        # In a longer reply, such a contradiction is usually a false alarm.
        is_short_reply = self.claim_count <= _MAX_CHECKED_CLAIMS
        if is_short_reply and self.inference.contradicts > _CERTAIN_CONTRADICTION_LOG_ODDS:
            probability = min(probability, _MAX_CONTRADICTED_PROBABILITY)
        return min(probability, self.rule_probability) if self.has_plain_error else probability


def judge_sentences(
    models: Models, case: Case, sentences: Sequence[Part]
) -> list[Answer | HandOff]:
    """Answer whether the evidence in `case` supports each of `sentences`."""
    rules = load_default_model()
    answers: dict[tuple[int | None, int], Answer] = {}
    for reply, scores in score_replies(models, case, rules):
        probabilities = [score.predict_probability(WEIGHTS) for score in scores]
        contradicted = {
            claim.start
            for claim, score in zip(reply.claims, scores, strict=True)
            if score.inference and score.inference.contradicts > 0 and not score.has_plain_error
        }
        for start, answer in build_answers(reply, probabilities, rules).items():
            is_contradicted = start in contradicted and not answer.value
            answers[reply.turn, start] = (
                replace(answer, reason=_CONTRADICTION_REASON) if is_contradicted else answer
            )
    return [answers.get((each.turn, each.start), FOREIGN_LANGUAGE_HANDOFF) for each in sentences]


def score_replies(
    models: Models, case: Case, rules: FaithfulnessModel
) -> list[tuple[ReplyAnalysis, list[ClaimScore]]]:
    """Return each English reply in `case`, with a score for each of its claims."""
    foreign_turns = find_foreign_turns(case)
    # The evidence grows with each turn, so a reply's premises are built before the next is read.
    replies = [
        (reply, _build_pairs(case, reply, rules))
        for reply in analyze_case(case)
        if reply.turn not in foreign_turns
    ]
    all_pairs = [pair for _, pairs in replies for pair in pairs.values()]
    inferences = dict(zip(all_pairs, models.predict_entailment(all_pairs), strict=True))
    reply_count = sum(bool(reply.claims) for reply, _ in replies)

    def score_claim(
        claim: SentenceAnalysis, pair: tuple[str, str] | None, claim_count: int
    ) -> ClaimScore:
        return ClaimScore(
            rules.predict_claim(claim.features, reply_count),
            rules.predict_plain_error(claim.features) > 0.5,
            inferences[pair] if pair else None,
            reply_count,
            claim_count,
        )

    return [
        (
            reply,
            [
                score_claim(claim, pairs.get(claim.start), len(reply.claims))
                for claim in reply.claims
            ],
        )
        for reply, pairs in replies
    ]


def _build_pairs(
    case: Case, reply: ReplyAnalysis, rules: FaithfulnessModel
) -> dict[int, tuple[str, str]]:
    """Return a premise and a hypothesis for the least probable claims, by start offset."""
    claims = nsmallest(
        _MAX_CHECKED_CLAIMS,
        filter(_has_prose_evidence, reply.claims),
        key=lambda claim: rules.predict_claim(claim.features),
    )
    return {
        claim.start: (build_premise(claim.alignment), _build_hypothesis(case, claim))
        for claim in claims
        if claim.alignment and reply.evidence.statements
    }


def _has_prose_evidence(claim: SentenceAnalysis) -> bool:
    """The model was trained on prose, so claims about JSON and tables are left to the rules."""
    nearest = claim.alignment.nearest if claim.alignment else []
    return all(statement.origin is not Origin.RECORD for statement in nearest)


def _build_hypothesis(case: Case, claim: SentenceAnalysis) -> str:
    """A short answer such as "Lyon." is a claim only together with its question."""
    if (
        not isinstance(case, LLMTestCase)
        or len((case.actual_output or "").split()) > _MAX_SHORT_ANSWER_WORDS
    ):
        return claim.claim.text
    questions = [part.text for part in split_field(case, "input") if is_question(part.text)]
    return " ".join([*questions[-1:], claim.claim.text])
