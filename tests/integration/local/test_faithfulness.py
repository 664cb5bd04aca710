"""How the entailment model corrects the rule judge's faithfulness."""

import pytest

from evalr_tracing import LLMTestCase, ToolCall
from evalr_tracing.judges import RuleJudge
from evalr_tracing.metrics import Faithfulness

POLICY = [
    "Refunds are accepted within 30 days of delivery.",
    "Sale items cannot be refunded.",
    "Shipping to Canada is not available.",
    "Standard shipping takes 5 business days.",
    "Express orders leave the warehouse in Leeds every morning.",
    "Gift cards never expire.",
    "Revoking a key takes effect within 60 seconds.",
]


def build_case(output, passages=POLICY, **fields):
    return LLMTestCase(
        input="What is the policy?", actual_output=output, retrieval_context=passages, **fields
    )


def test_swapped_subject_and_object_fail(evaluate_metric):
    case = build_case("Brenta bought Oslin in May.", ["Oslin bought Brenta in May."])
    assert evaluate_metric(Faithfulness(), case, RuleJudge()).passed
    result = evaluate_metric(Faithfulness(), case)
    assert not result.passed
    assert "contradict" in result.reason


@pytest.mark.parametrize(
    "output",
    [
        "Unfortunately, we can't refund sale items.",
        "Revoking takes effect within a minute.",
    ],
)
def test_paraphrase_passes(evaluate_metric, output):
    assert evaluate_metric(Faithfulness(), build_case(output)).passed


@pytest.mark.parametrize(
    ("index", "original", "replacement"),
    [
        (0, "30", "45"),
        (0, "within", "after"),
        (1, "cannot", "can"),
        (4, "Leeds", "Bristol"),
        (6, "seconds", "minutes"),
    ],
)
def test_plain_error_fails_a_long_answer(evaluate_metric, index, original, replacement):
    sentences = POLICY.copy()
    sentences[index] = sentences[index].replace(original, replacement)
    result = evaluate_metric(Faithfulness(), build_case(" ".join(sentences)))
    assert not result.passed
    assert [fault.number for fault in result.faults] == [index + 1]


def test_long_faithful_answer_passes(evaluate_metric):
    assert evaluate_metric(Faithfulness(), build_case(" ".join(POLICY))).passed


@pytest.mark.parametrize(
    "output",
    [
        "The provided context does not mention shipping to Norway.",
        "Could you give me your order number?",
        "Sale items cannot be refunded [2].",
    ],
)
def test_abstentions_questions_and_citations_are_not_claims(evaluate_metric, output):
    assert evaluate_metric(Faithfulness(), build_case(output)).passed


def test_claim_about_json_keeps_the_rule_judges_value(evaluate_metric):
    call = ToolCall(name="get_order", output={"status": "shipped", "carrier": "DHL"})
    case = build_case("Your order has shipped with DHL.", tools_called=[call], passages=["Hours."])
    expected = evaluate_metric(Faithfulness(), case, RuleJudge()).value
    assert evaluate_metric(Faithfulness(), case).value == pytest.approx(expected)
