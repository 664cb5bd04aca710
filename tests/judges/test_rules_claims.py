"""The rule judge checks only claims, and reads tables, JSON and earlier turns as evidence."""

import json

import pytest

from evalr_tracing._model.cases import ConversationalTestCase, LLMTestCase, ToolCall, Turn
from evalr_tracing.metrics import Faithfulness, TurnFaithfulness
from tests.support.rule_judging import run_rule_metric

CLAIM = "Refunds arrive within 5 working days"
TABLE = "| Plan | Price | Seats |\n|---|---|---|\n| Solo | $12 | 5 |\n| Studio | $40 | 25 |"
BOOKING = {
    "bookingId": "RX204",
    "date": "2027-03-09",
    "departure": "2027-03-09T14:05:00",
    "insurance": False,
    "seatReserved": True,
    "balance": -20,
    "legs": [{"train": "TR11", "price": 48}, {"train": "TR52", "price": 37.5}],
}


def judge_answer(answer, passage=f"{CLAIM}.", **fields):
    fields = {"input": "Can you help?", "retrieval_context": [passage]} | fields
    return run_rule_metric(Faithfulness(), LLMTestCase(actual_output=answer, **fields))


@pytest.mark.parametrize(
    "marker",
    [
        *("[3]", "[1, 7]", "[^2]", "[[4]]", "[doc_12]", "[Source 9]", "(Passage 2)", "(2)", "²"),
        *(
            "【4:0†source】",
            "<sup>3</sup>",
            "[7](https://example.com/help/77)",
            "[policy-2024.pdf]",
        ),
        *("(Nguyen et al., 2019)", "(source: Help Centre, page 12)", "[KB-1043]"),
    ],
)
def test_citation_marker_does_not_change_the_verdict(marker):
    assert judge_answer(f"{CLAIM} {marker}.").passed
    assert not judge_answer(f"{CLAIM.replace('5', '8')} {marker}.").passed


@pytest.mark.parametrize(
    "answer",
    [
        "I don't know.",
        "The provided context does not mention deliveries to Iceland.",
        "Sorry, that isn't covered in the articles I can see.",
        "There is no information about Iceland in the knowledge base.",
        "No matching documents were found.",
        "This cannot be determined from the passages.",
        "I wasn't able to find anything about gift wrapping.",
        "Would you like me to cancel order 7731?",
        "To continue, I'll need your postcode and the order number.",
        "Please confirm that you want to move the delivery to Friday.",
        "Please provide the following:\n- Your membership tier\n- The courier's name",
        "Here is a draft you could send:\n\nDear Ms Li,\n\nMy lamp broke on 4 May.\n\nBest,\nSam",
    ],
)
def test_abstention_request_or_draft_passes_with_a_high_value(answer):
    assert judge_answer(answer).value > 0.9


@pytest.mark.parametrize(
    "answer",
    [
        "I don't know for sure, but we deliver to Iceland for 12 euros.",
        "The documents do not say. However, refunds arrive within 2 working days.",
        "Refunds arrive within 9 working days, so please confirm your address.",
        "I'm happy to waive the restocking fee.",
        'You could write:\n\n"My lamp broke."\n\nRefunds arrive within 9 working days.',
    ],
)
def test_claim_beside_a_non_claim_is_checked(answer):
    assert not judge_answer(answer).passed


def test_metadata_fields_of_structured_output_are_not_claims():
    metadata = {"confidence": 0.92, "sources": [{"id": "kb-7", "page": 3}], "status": "ok"}
    assert judge_answer(json.dumps({"answer": f"{CLAIM}."} | metadata)).passed
    assert not judge_answer(json.dumps({"answer": CLAIM.replace("5", "9")} | metadata)).passed


def test_extracted_fields_of_structured_output_are_claims():
    passage = "Invoice from Alder Ltd, total $1,280.00, due 2026-10-07."
    fields = {"vendor": "Alder Ltd", "total": 1280.0, "due_date": "2026-10-07"}
    assert judge_answer(json.dumps(fields), passage).passed
    assert not judge_answer(json.dumps(fields | {"total": 1820.0}), passage).passed


def test_reason_names_only_the_faulty_word():
    result = judge_answer("Your money normally arrives within 8 working days.")
    assert result.reason.endswith('This number differs from the source: "8".')


@pytest.mark.parametrize(
    ("answer", "expected_passed"),
    [
        ("The Solo plan has 5 seats.", True),
        ("The price of Studio is $40.", True),
        ("| Plan | Seats |\n|---|---|\n| Studio | 25 |", True),
        ("The Solo plan has 12 seats.", False),
        ("The Solo plan has 25 seats.", False),
        ("| Plan | Price |\n|---|---|\n| Studio | $12 |", False),
        ("| Plan | Seats |\n|---|---|\n| Studio | 40 |", False),
    ],
)
def test_table_cell_is_read_with_its_column_header(answer, expected_passed):
    assert judge_answer(answer, TABLE).passed is expected_passed


@pytest.mark.parametrize(
    ("answer", "expected_passed"),
    [
        ("Booking RX204 departs on March 9, 2027 at 2:05 PM.", True),
        ("You don't have insurance, and your seat is reserved.", True),
        ("Train TR52 costs $37.50.", True),
        ("There are 2 legs.", True),
        ("- **Insurance:** No", True),
        ("- **Insurance:** Yes", False),
        ("The legs cost $48 and $37.50, so the total is $85.50.", True),
        ("Booking RX204 departs on March 19.", False),
        ("Booking RX204 departs at 2:05 AM.", False),
        ("Your booking has insurance.", False),
        ("Your seat is not reserved.", False),
        ("Your balance is $20.", False),
        ("Train TR52 costs $48.", False),
        ("The legs cost $48 and $37.50, so the total is $95.50.", False),
    ],
)
def test_json_evidence_is_read_as_facts(answer, expected_passed):
    assert judge_answer(answer, json.dumps(BOOKING)).passed is expected_passed


def test_retriever_step_with_the_same_passages_does_not_change_the_value():
    answer = "Engineers inspect every returned bicycle."
    step = ToolCall(name="search", type="RETRIEVER", output=[f"{CLAIM}."])
    assert judge_answer(answer, steps=[step]).value == judge_answer(answer).value < 0.5


def test_answer_after_a_failed_tool_call_fails():
    call = ToolCall(name="get_order", input_parameters={"id": "A1"}, error="KeyError: A1")
    for answer in ("Your order has shipped.", "Your order shipped on 3 January."):
        result = judge_answer(
            answer, input="Where is my order?", retrieval_context=[], steps=[call]
        )
        assert not result.passed


def test_earlier_user_message_is_evidence():
    answer = "Your order number is 88417."
    history = [Turn(role="user", content="My order number is 88417.")]
    assert judge_answer(answer, history=history).passed
    assert not judge_answer(answer).passed


def test_earlier_reply_does_not_overrule_a_passage():
    answer = "Refunds arrive within 2 working days."
    assert not judge_answer(answer, history=[Turn(role="assistant", content=answer)]).passed


@pytest.mark.parametrize(("amount", "expected_passed"), [("$48", True), ("$84", False)])
def test_amount_in_a_confirmation_request_is_checked_against_tool_results(amount, expected_passed):
    call = ToolCall(name="get_booking", output=BOOKING)
    turns = [
        Turn(role="user", content="Refund the first leg."),
        Turn(role="assistant", content=f"Shall I refund {amount} now?", tools_called=[call]),
    ]
    result = run_rule_metric(TurnFaithfulness(), ConversationalTestCase(turns=turns))
    assert result.passed is expected_passed
