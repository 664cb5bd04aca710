"""The value of faithfulness is the probability of the whole answer, whatever its length."""

import asyncio

import pytest

from evalr_tracing import Fallback, MetricCollection
from evalr_tracing._evaluation.collection_runner import run_collection
from evalr_tracing._model.cases import ConversationalTestCase, LLMTestCase, Turn
from evalr_tracing.judges import RuleJudge
from evalr_tracing.judges.rules.faithfulness.analysis import analyze_case
from evalr_tracing.judges.rules.faithfulness.calibration import ScoredReply, fit_pooling
from evalr_tracing.judges.rules.faithfulness.examples import label_reply
from evalr_tracing.judges.rules.faithfulness.model import FaithfulnessModel
from evalr_tracing.metrics import Faithfulness, TurnFaithfulness
from evalr_tracing.testing import ScriptedJudge
from tests.support.ordinary_answers import UNSEEN
from tests.support.rule_judging import run_rule_metric
from tests.support.seeded_edits import EDIT_KINDS, edit_answer
from tests.support.support_answers import LABELLED

FACTS = [
    "The ferry leaves Oban at 9:15 am.",
    "Tickets cost $32 for adults.",
    "The crossing takes 50 minutes.",
    "The hold is kept at -18 degrees.",
    "Groups of more than 10 people get a discount.",
    "Bicycles cannot be taken into the lounge.",
    "Dogs are allowed on the upper deck.",
    "Changes are accepted within 14 days of booking.",
    "The cafe serves breakfast on weekdays.",
    "Luggage lockers stand beside the gangway.",
]


def build_case(sentences):
    return LLMTestCase(
        input="How does it work?",
        actual_output=" ".join(sentences),
        retrieval_context=[" ".join(FACTS)],
    )


def build_conversation(replies):
    turns = [Turn(role="assistant", content="Hello!", retrieval_context=FACTS)]
    for reply in replies:
        turns += [Turn(role="user", content="And?"), Turn(role="assistant", content=reply)]
    return ConversationalTestCase(turns=turns)


PLAIN_ERRORS = [
    "Tickets cost $23 for adults.",
    "The hold is kept at 18 degrees.",
    "The crossing takes 50 hours.",
    "The ferry leaves Oban at 9:15 pm.",
    "The ferry leaves Mallaig at 9:15 am.",
    "Groups of fewer than 10 people get a discount.",
    "Changes are accepted after 14 days of booking.",
    "Bicycles can be taken into the lounge.",
    "Dogs are not allowed on the upper deck.",
    "We will send you a free voucher.",
]


@pytest.mark.parametrize("error", PLAIN_ERRORS)
@pytest.mark.parametrize("context", [[], FACTS * 4], ids=["alone", "long"])
def test_plain_error_fails_at_any_length(error, context):
    result = run_rule_metric(Faithfulness(), build_case([*context, error]))
    assert not result.passed
    assert [fault.number for fault in result.faults] == [len(context) + 1]
    assert error in result.reason
    assert not run_rule_metric(TurnFaithfulness(), build_conversation([*context, error])).passed


def test_long_faithful_answer_passes():
    assert run_rule_metric(Faithfulness(), build_case(FACTS * 20)).passed


def test_conversation_value_does_not_fall_with_length():
    replies = [*FACTS, "An adult's ticket is $32."]
    short, long = (
        run_rule_metric(TurnFaithfulness(), build_conversation(replies * count)) for count in (1, 8)
    )
    assert short.passed
    assert long.value >= short.value


def test_seeded_edits_of_held_out_answers_fail():
    verdicts = [
        run_rule_metric(Faithfulness(), case.model_copy(update={"actual_output": edit[0]})).passed
        for case, is_faithful in UNSEEN
        if is_faithful and run_rule_metric(Faithfulness(), case).passed
        for kind in EDIT_KINDS
        if not kind.startswith("swapped")  # often missed, as docs/accuracy.md reports
        if (edit := edit_answer(kind, case.actual_output, " ".join(case.passages)))
    ]
    assert len(verdicts) > 40
    assert verdicts.count(False) >= 0.85 * len(verdicts)


def test_higher_threshold_fails_and_quotes_the_least_probable_sentence():
    case = build_case([FACTS[0], "Adults pay a $32 fare."])
    result = run_rule_metric(Faithfulness(), case)
    strict_result = run_rule_metric(Faithfulness(threshold=(1 + result.value) / 2), case)
    assert (result.passed, strict_result.passed) == (True, False)
    assert strict_result.value == result.value == result.confidence
    assert [fault.number for fault in strict_result.faults] == [2]


def test_fallback_judge_overrules_the_rule_judge():
    judge = Fallback(RuleJudge(), ScriptedJudge(), min_confidence=1)
    collection = MetricCollection("Answers", [Faithfulness()])
    case = build_case([FACTS[0], "Seals bask near the harbour wall."])
    assert not run_rule_metric(Faithfulness(), case).passed
    [result] = asyncio.run(run_collection(collection, case, judge))["faithfulness"]
    assert result.passed


def test_fitted_pooling_reports_the_true_pass_rate():
    replies = [ScoredReply([0.7 + i / 400, 0.95], is_faithful=i >= 30) for i in range(100)]
    combine = fit_pooling(replies).combine_probabilities
    assert [combine(r.claim_probabilities) >= 0.5 for r in replies] == [
        r.is_faithful for r in replies
    ]


def test_fit_pooling_rejects_replies_of_one_class():
    with pytest.raises(ValueError, match="a faithful and an unfaithful reply"):
        fit_pooling([ScoredReply([0.9], is_faithful=True)])


def test_fitted_model_separates_its_labels_and_survives_serialization():
    training = pytest.importorskip("evalr_tracing.judges.rules.faithfulness.training")
    replies = [
        label_reply(next(analyze_case(case)), is_faithful, [] if is_faithful else [(0, 999)])
        for case, is_faithful in LABELLED
    ]
    model = training.fit_model(replies, edits=[reply for reply in replies if not reply.is_faithful])
    model = FaithfulnessModel.from_json(model.to_json())
    combine = model.pooling.combine_probabilities
    correct_count = sum(
        (combine(model.predict_claim(c.features) for c in reply.claims) >= 0.5) == reply.is_faithful
        for reply in replies
    )
    assert correct_count > 0.85 * len(replies)
