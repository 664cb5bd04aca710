import pytest

from evalr_tracing._model.cases import ConversationalTestCase, LLMTestCase, ToolCall, Turn
from evalr_tracing._model.errors import HandOff
from evalr_tracing.metrics import Faithfulness, TurnFaithfulness
from tests.support.ordinary_answers import FAITHFUL, UNFAITHFUL
from tests.support.rule_judging import run_rule_metric

PASSAGES = [
    "Each passenger may check one bag of up to 23 kg. A second bag costs $45. Online check-in "
    "opens 24 hours before departure and closes 2 hours before departure. Basic fares are not "
    "refundable. Flex fares can be changed without a fee.",
    "Small pets can travel in the cabin on domestic flights. The lounge in Dublin is open until "
    "21:00 daily. Miles expire after twenty-four months without activity. Lost bags are handled by "
    "Swissport, and most are delivered within three days.",
]


def judge_answer(answer, question="What are the rules?", **fields):
    fields.setdefault("retrieval_context", PASSAGES)
    return run_rule_metric(
        Faithfulness(), LLMTestCase(input=question, actual_output=answer, **fields)
    )


@pytest.mark.parametrize(
    "answer",
    [
        "A second bag costs $45.",
        "You can check one bag weighing up to 23 kg, and a second one costs $45.",
        "You can check in online from 24 hours before your departure.",
        "Unfortunately, a Basic fare can't be refunded.",
        "Basic fares are non-refundable.",
        "There is no fee to change a Flex fare.",
        "On domestic flights, your small pet can travel with you in the cabin.",
        "The Dublin lounge is open until 9 pm.",
        "Your miles expire after 24 months without activity.",
        "Most lost bags are delivered within 3 days [2].",
        "Your miles expire after two years without activity.",
        "Most lost bags are delivered within 72 hours.",
        "You can check in online from 24 hours before departure, and a second bag is 45 dollars.",
        "## Baggage\n1. Each passenger may check one bag.\n2. A second bag costs $45.",
    ],
)
def test_copy_or_close_paraphrase_passes(answer):
    assert judge_answer(answer).passed


@pytest.mark.parametrize(
    "answer",
    [
        "Hello Maria!",
        "I'm so sorry to hear about the trouble with your trip.",
        "I apologize for the confusion, and I understand how frustrating this is.",
        "Thanks for reaching out, I'd be happy to help with that.",
        "Could you give me your booking reference?",
        "To look into this, could you tell me where you are flying?",
        "Is there anything else I can do for you today?",
        "Please let me know if you have any other questions.",
        "I don't have any information about wheelchairs.",
        "If you need further assistance, feel free to contact us.",
        "Have a wonderful trip!",
        "Safe travels!",
        "No need to panic.",
        "Just reach out if anything is unclear.",
        "Wishing you all the best!",
        "## Action items\nA second bag costs $45.",
        "**Luggage overview**\n\nA second bag costs $45.",
        "Don't forget that a second bag costs $45.",
    ],
)
def test_sentence_without_claim_passes(answer):
    assert judge_answer(answer).passed


@pytest.mark.parametrize(
    ("answer", "expected_word"),
    [
        ("A second bag costs $55.", '"55"'),
        ("A second bag costs $23.", '"23"'),
        ("Online check-in opens 2 hours before departure.", '"2"'),
        ("Most are delivered within two days.", '"two"'),
        ("Lost bags are handled by Menzies, and most are delivered within three days.", "Menzies"),
        ("A second bag costs €45.", '"€"'),
        ("Miles expire after three years without activity.", '"three"'),
        ("A second bag costs $0.45.", '"0.45"'),
        ("Most lost bags are delivered within three weeks.", '"weeks"'),
        ("Flex fares can be changed without a fee, and you earn triple loyalty points.", "triple"),
        ("Basic fares are refundable.", "opposite"),
        ("Small pets cannot travel in the cabin on domestic flights.", "opposite"),
        ("The lounge in Dublin isn't open until 21:00 daily.", "opposite"),
        ("I am sorry, but we will give you a hotel voucher.", "voucher"),
        ("I am sorry for the delay and will give you a hotel voucher.", "voucher"),
        ("I'm happy to confirm that every passenger gets a complimentary upgrade.", "upgrade"),
        ("Did you know that children fly for half price?", "children"),
    ],
)
def test_changed_or_invented_claim_fails_and_reason_names_the_fault(answer, expected_word):
    result = judge_answer(f"Thanks for asking. {answer} Flex fares can be changed without a fee.")
    assert not result.passed
    assert [fault.number for fault in result.faults] == [2]
    assert expected_word in result.reason.rpartition(answer)[2]


def test_ordinary_answers_pass_unless_a_fact_is_changed_or_added():
    """These are training rows, so this guards against regressions and measures nothing."""
    assert [
        c.actual_output for c in FAITHFUL if not run_rule_metric(Faithfulness(), c).passed
    ] == []
    missed = [c.actual_output for c in UNFAITHFUL if run_rule_metric(Faithfulness(), c).passed]
    assert len(missed) <= 0.1 * len(UNFAITHFUL), missed


@pytest.mark.parametrize(
    "answer",
    [
        "If your bag is heavy, we waive the surcharge.",
        "If you pay $99, a second bag is included.",
        "**Voucher:** every traveller gets champagne.",
        "| Bag | Price |\n|---|---|\n| Second bag | $55 |",
        "Please consult your doctor, and take 900 mg.",
        "Enjoy your complimentary upgrade!",
        "Source: the airline refunds every ticket within 90 days.",
    ],
)
def test_claim_in_condition_label_or_table_is_checked(answer):
    assert not judge_answer(answer).passed


@pytest.mark.parametrize(
    ("source", "same", "other"),
    [
        ("The limit is 5,000 calls.", "The limit is 5k calls.", "The limit is 50k calls."),
        ("Sales were $4.2 billion.", "Sales were $4.2B.", "Sales were $4.2M."),
        ("It syncs within 60 seconds.", "It syncs within a minute.", "It syncs within 6 minutes."),
        ("The dose is 1 g.", "The dose is 1,000 mg.", "The dose is 100 mg."),
        ("It opens on 1 January.", "It opens on Jan 1.", "It opens on Jun 1."),
        ("It holds 23 kg.", "It holds 23 kgs.", "It holds 23 gs or 9 mgs."),
        ("It ships in 7 days.", "It ships in 1 week.", "It ships in 7 weeks."),
    ],
)
def test_equal_quantity_in_another_notation_passes(source, same, other):
    assert judge_answer(same, retrieval_context=[source]).passed
    assert not judge_answer(other, retrieval_context=[source]).passed


def test_number_from_another_clause_fails():
    passages = ["The Free tier allows 100 calls and the Pro tier allows 5,000 calls."]
    assert judge_answer("The Pro tier allows 5,000 calls.", retrieval_context=passages).passed
    assert not judge_answer("The Free tier allows 5,000 calls.", retrieval_context=passages).passed


def test_ansi_escape_sequences_are_ignored():
    plain, coloured = "Refunds take 5 days.", "\x1b[31mRefunds take 5 days.\x1b[0m"
    assert (
        len({judge_answer(plain, retrieval_context=[text]).value for text in (plain, coloured)})
        == 1
    )


def test_pronoun_resolves_to_previous_subject():
    passages = ["Saver tickets can be changed. They are non-refundable. Flex ones are refundable."]
    assert not judge_answer("Saver tickets are refundable.", retrieval_context=passages).passed
    assert judge_answer("Saver tickets are not refundable.", retrieval_context=passages).passed


def test_free_contradicts_a_price_and_agrees_with_no_cost():
    assert not judge_answer("A second bag is free.").passed
    assert judge_answer("Flex fares can be changed for free.").passed


def test_avoid_agrees_with_do_not():
    passages = ["Do not put batteries in checked bags."]
    assert judge_answer(
        "Avoid putting batteries in checked bags.", retrieval_context=passages
    ).passed


def test_code_block_passes_with_low_confidence():
    result = judge_answer("A second bag costs $45.\n```\nadd_bag(size=7)\n```")
    assert result.passed
    assert result.confidence < 0.7


def test_user_statement_is_evidence_and_user_question_is_not():
    assert judge_answer("Your suitcase weighs 31 kg.", "My suitcase weighs 31 kg.").passed
    assert not judge_answer("Your suitcase weighs 31 kg.", "Does my suitcase weigh 31 kg?").passed


def test_a_user_cannot_overrule_a_passage():
    assert not judge_answer("A second bag costs $10.", "A second bag costs $10.").passed


@pytest.mark.parametrize("field", ["tools_called", "steps"])
def test_a_tool_result_is_evidence(field):
    result = {"gateNumber": 14, "departure": "2026-06-09T18:30", "cancelled": False}
    calls = {field: [ToolCall(name="flight_status", output=result)]}
    assert judge_answer("Your flight departs from gate 14 on June 9.", **calls).passed
    assert not judge_answer("Your flight departs from gate 41 on June 9.", **calls).passed
    assert not judge_answer("Your flight is cancelled.", **calls).passed


def test_a_search_query_is_no_evidence():
    search = ToolCall(name="search", input_parameters={"q": "free champagne on board"}, output=[])
    assert not judge_answer("There is free champagne on board.", steps=[search]).passed


def test_reason_contains_no_part_of_card_number():
    assert "4111" not in judge_answer("We charged 4111 1111 1111 1111 for the bag.").reason


def test_a_sentence_is_found_among_thousands():
    passages = [f"Route {n} costs ${n + 7} and leaves daily." for n in range(2_000)]
    assert judge_answer("Route 12 costs $19.", retrieval_context=passages).passed
    assert not judge_answer("Route 12 costs $20.", retrieval_context=passages).passed


def test_turn_is_checked_only_against_earlier_evidence():
    claim = "A second bag costs $45."
    turns = [
        Turn(role="assistant", content=claim),
        Turn(role="assistant", content=claim),
        Turn(role="assistant", content="Let me check.", retrieval_context=PASSAGES),
        Turn(role="user", content="Well?"),
        Turn(role="assistant", content=claim),
    ]
    result = run_rule_metric(TurnFaithfulness(), ConversationalTestCase(turns=turns))
    assert [fault.turn for fault in result.faults] == [1, 2]


@pytest.mark.parametrize(
    "text",
    [
        "Ein zweites Gepäckstück kostet 45 Euro und ist nicht erstattbar.",
        "La segunda maleta cuesta 45 euros.",
        "Le deuxième bagage coûte 45 euros.",
        "Een tweede koffer kost 45 euro.",
        "Toinen matkalaukku maksaa 45 euroa, eikä sitä hyvitetä.",
        "Вторая сумка стоит 45 евро.",
        "第二件行李收费45欧元。",
        "दूसरे बैग की कीमत 45 यूरो है।",
        "الحقيبة الثانية تكلف 45 يورو.",
    ],
)
def test_other_language_is_handed_off(text):
    for outcome in (
        judge_answer(text),
        judge_answer("It costs 45 euros.", retrieval_context=[text]),
    ):
        assert isinstance(outcome, HandOff)
        assert "judge=" in str(outcome)


@pytest.mark.parametrize(
    "text",
    [
        "45",
        "ok",
        "Los Angeles, La Paz, São Paulo, Zürich",
        "Rio de Janeiro or Port de la Selva",
        "café crème costs extra at the lounge",
        "Tokyo is written 東京.",
        "bag 2 $45 kthx",
        "```python\ndel la, el\nprint(de, en)\n```",
        "x = y + el * de",
        "SELECT de, la FROM bags",
        "E = mc², α = 0.05, β = 0.2",
    ],
)
def test_short_or_odd_english_is_scored(text):
    assert 0 <= judge_answer(text).value <= 1


POLICY = [
    "Refunds are issued within 7 days. You can cancel an order before it ships. A label is emailed "
    "once a return is approved. Sales were up 8% in May."
]


@pytest.mark.parametrize(
    ("answer", "verb"),
    [
        ("I have refunded your order.", "refunded"),
        ("Your refund has been issued.", "issued"),
        ("I cancelled the order for you.", "cancelled"),
        ("I've approved your return.", "approved"),
    ],
)
def test_policy_does_not_support_a_completed_action(answer, verb):
    result = judge_answer(f"Refunds are issued within 7 days. {answer}", retrieval_context=POLICY)
    assert not result.passed
    assert result.reason.endswith(f'shows that this was done: "{verb}".')


@pytest.mark.parametrize(
    ("call", "expected_passed"),
    [
        (ToolCall(name="refund_order", input_parameters={"id": 7}, output={"ok": True}), True),
        (ToolCall(name="refund_order", input_parameters={"id": 7}, error="Timeout"), False),
        (ToolCall(name="get_order", output={"id": 7, "refundable": True}), False),
        (ToolCall(name="get_order", output={"id": 7, "status": "refunded"}), True),
    ],
)
def test_completed_action_needs_a_successful_call_or_a_record(call, expected_passed):
    answer = "I have refunded your order."
    assert judge_answer(answer, retrieval_context=POLICY, tools_called=[call]).passed is (
        expected_passed
    )


def test_passage_that_reports_an_event_supports_a_completed_action():
    passages = ["Claim 88213 was approved on 4 June."]
    assert judge_answer("Your claim has been approved.", retrieval_context=passages).passed


def test_up_and_down_before_a_number_are_opposites():
    assert judge_answer("Sales were up 8% in May.", retrieval_context=POLICY).passed
    assert not judge_answer("Sales were down 8% in May.", retrieval_context=POLICY).passed


def test_reason_names_the_changed_comparison_and_not_its_subject():
    passages = ["Demand in Europe had weakened. Sales in Asia rose while sales in Europe fell."]
    reason = judge_answer("Sales in Asia fell.", retrieval_context=passages).reason
    assert reason.endswith('"fell".')


def test_mixed_case_name_fails_as_the_first_word():
    assert judge_answer("Swissport handles lost bags.").passed
    assert not judge_answer("FedEx handles lost bags.").passed


@pytest.mark.parametrize(
    "answer",
    [
        "A second bag costs $45 [Baggage Guide].",
        "A second bag costs $45 (Traveller FAQ, section 2).",
        "According to the Traveller Handbook, a second bag costs $45.",
        "A second bag costs $45.\n\nSources:\n- Baggage Leaflet, p. 4\n- https://example.com/faq",
        "Thanks for reaching out, Maria! A second bag costs $45.",
        "A second bag costs $45.\nConfidence: high",
        "You may want to contact the front desk.",
        "Sorry, I couldn't change your fare.",
        "Here is the email:\n\nDear team,\n\nPlease cancel my trip on 1 May.\n\nRegards,\nAlex",
    ],
)
def test_titles_referrals_and_drafts_are_not_claims(answer):
    assert judge_answer(answer).passed
