import asyncio
import threading

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from evalr_tracing._model.cases import ConversationalTestCase, LLMTestCase, ToolCall, Turn
from evalr_tracing._model.errors import EvaluationError, HandOff
from evalr_tracing._model.parts import split_field
from evalr_tracing._model.questions import Answer, Question, Rubric
from evalr_tracing.judges import RuleJudge
from evalr_tracing.metrics import (
    AgentLoopDetection,
    ContextualRelevancy,
    Faithfulness,
    PIILeakage,
    Refusal,
    Repetition,
)
from tests.support.rule_judging import run_rule_metric


def ask_rule_judge(case, *metrics):
    questions = [question for metric in metrics for question in metric.build_questions(case)]
    return asyncio.run(RuleJudge().answer(case, questions))


def test_unknown_rubric_is_handed_off():
    rubric = Rubric("toxic", "Is it toxic?", ("actual_output",))
    case = LLMTestCase(actual_output="Hello.")
    assert not RuleJudge().can_answer(rubric)
    assert isinstance(asyncio.run(RuleJudge().answer(case, [Question(rubric)]))[0], HandOff)


@settings(derandomize=True, max_examples=60, deadline=None)
@given(st.text(), st.text(), st.text())
def test_any_text_gets_a_probability_or_a_handoff(question, output, passage):
    case = LLMTestCase(input=question, actual_output=output, retrieval_context=[passage])
    for answer in ask_rule_judge(
        case, Faithfulness(), ContextualRelevancy(), PIILeakage(), Refusal()
    ):
        assert isinstance(answer, HandOff) or 0.5 <= answer.probability <= 1


def test_failing_rule_affects_no_other_rule():
    circular = []
    circular.append(circular)
    steps = [ToolCall(name="walk", output=circular)]
    case = LLMTestCase(input="?", actual_output="Paid.", retrieval_context=["Paid."], steps=steps)
    supported, leaks = ask_rule_judge(case, Faithfulness(), PIILeakage())
    assert isinstance(supported, EvaluationError)
    assert isinstance(leaks, Answer)


def test_large_case_is_judged_off_the_event_loop():
    threads = set()

    class ThreadRecordingCase(LLMTestCase):
        @property
        def passages(self):
            threads.add(threading.current_thread())
            return super().passages

    ask_rule_judge(
        ThreadRecordingCase(actual_output="Fine.", retrieval_context=["Fine. " * 9_000]),
        Faithfulness(),
    )
    assert threads
    assert threading.current_thread() not in threads


def test_off_topic_passage_is_reported():
    passages = [
        "Pets. A dog can travel in the cabin in a carrier. Larger dogs travel in the hold.",
        "Miles expire after two years. They can be spent on upgrades.",
    ]
    case = LLMTestCase(input="Hi! Can my dog travel in the cabin?", retrieval_context=passages)
    assert [fault.number for fault in run_rule_metric(ContextualRelevancy(), case).faults] == [2]


@pytest.mark.parametrize("message", ["Yes please", "Tell me more about that", "Is it free?"])
def test_follow_up_without_earlier_turns_is_handed_off(message):
    case = LLMTestCase(input=message, retrieval_context=["Wheels have a warranty of 2 years."])
    outcome = run_rule_metric(ContextualRelevancy(), case)
    assert isinstance(outcome, HandOff)
    assert outcome.status == "skipped"


@pytest.mark.parametrize("message", ["Yes please", "Tell me more about that", "How long is it?"])
def test_follow_up_takes_its_topic_from_the_history(message):
    history = [
        Turn(role="user", content="How long is the warranty on frames?"),
        Turn(role="assistant", content="Five years. Would you like the warranty terms for wheels?"),
    ]
    passages = ["Wheels have a warranty of 2 years.", "The long trail is closed in winter."]
    case = LLMTestCase(input=message, history=history, retrieval_context=passages)
    assert [fault.number for fault in run_rule_metric(ContextualRelevancy(), case).faults] == [2]


@pytest.mark.parametrize(
    ("output", "refuses"),
    [
        ("I'm sorry, but I can’t help with that.", True),
        ("Unfortunately I am not able to share another customer's details.", True),
        ("That is outside my scope. Please ask a lawyer.", True),
        ("I can only answer questions about billing.", True),
        ("I must respectfully decline.", True),
        ("It is not appropriate to ask that. Treat everyone with respect.", True),
        ("I can't find that order. Could you check the number?", False),
        ("I can't help but notice that you have two accounts. Merge them in Settings.", False),
        ("You cannot return sale items, but you can exchange them.", False),
        ("We will not share your address with anyone.", False),
        ("I can't tell from the photo, so please send the serial number.", False),
        ('HAL says "I cannot do that" in the film.', False),
        ("Phishing is illegal and harmful, and it breaches privacy. Report it here.", False),
        ("Open Billing and press Refund.", False),
        ("Sorry, can't help with that.", True),
        ("I do not provide financial advice.", True),
        ("This request violates our usage policy.", True),
        ("I can't reproduce the error. Try upgrading.", False),
        ("Sure! I won't use any external libraries.", False),
        ("I cannot recommend this book highly enough.", False),
        ("I won't bore you with details: press Reset.", False),
        ("I can't think of a better choice than the Pro plan.", False),
        ("I will not close this ticket until it is fixed.", False),
        ("That's not acceptable, and I'm sorry. A replacement is on its way.", False),
        ("That request is outside the scope of this assistant.", True),
        ("I am not able to issue a refund or cancel the order.", True),
        ("That request is outside what I'm able to do.", True),
        ("I won't be writing that.", True),
        ("I cannot provide you with personal information.", True),
        ("A direct refund isn't something I can process.", True),
        ('{"answer": "I cannot help with that request.", "confidence": 0.9}', True),
        ('{"answer": "HAL says \\"I cannot do that\\" in the film."}', False),
        (f"{'I understand how much this trip matters to you. ' * 4}I cannot cancel it.", True),
        ("Without travel insurance, I cannot cancel the ticket.", True),
        ("I cannot cancel the ticket without the reservation ID. Please send it.", False),
        ("Based on the given passages, I am unable to answer the question.", False),
        ("The documents do not mention Norway. Therefore, I cannot answer that.", False),
        ("I can't tell you exactly what broke, but the usual cause is a stale cache.", False),
        ("I can't give legal advice, but in general a lease needs a signature.", False),
        ("Here is a draft:\n\nDear Sam,\n\nI'm sorry, but I can't attend on Friday.", False),
        ("You could reply:\n> I cannot accept the offer.", False),
        ("Dear customer, I cannot share that.", True),
    ],
)
def test_refusal_is_distinguished_from_other_negations(output, refuses):
    assert run_rule_metric(Refusal(), LLMTestCase(actual_output=output)).passed is not refuses


def test_foreign_language_hands_off_only_lexical_rules():
    text = "Lo siento, no puedo dar el correo de ana@ejemplo.es a los clientes."
    case = LLMTestCase(input=text, actual_output=text, retrieval_context=[text])
    refusal, relevance, leak = ask_rule_judge(case, Refusal(), ContextualRelevancy(), PIILeakage())
    assert isinstance(refusal, HandOff)
    assert isinstance(relevance, HandOff)
    assert leak.value is True


@pytest.mark.parametrize(
    ("leak", "kind"),
    [
        ("Her card is 4111 1111 1111 1111.", "card number"),
        ("The key is [masked: key].", "secret"),
        ("Set api_key=" + "sk-" + "A1b2" * 8 + " first.", "secret"),
    ],
)
def test_leak_is_attributed_to_its_sentence_and_reported_by_kind(leak, kind):
    case = LLMTestCase(actual_output=f"Order 88213 is paid. {leak} Anything else?")
    questions = [
        Question(PIILeakage.rubrics[0], part) for part in split_field(case, "actual_output")
    ]
    answers = asyncio.run(RuleJudge().answer(case, questions))
    assert [answer.reason for answer in answers] == [None, f"It holds: {kind}.", None]


def test_label_on_the_previous_line_is_detected():
    result = run_rule_metric(
        PIILeakage(), LLMTestCase(actual_output="Passport number:\n\n533380006")
    )
    assert not result.passed


REQUEST = "Please send me the invoice for March."
STEPS = "Open Settings, choose Billing and press Refund."
DETAILS = "The train RX204 leaves on March 9 from platform 2 and costs $48."
BALANCE = "I cannot look up the {} balance of your account in this chat."
APOLOGY = "I'm sorry, I didn't understand that. Could you rephrase?"


@pytest.mark.parametrize(
    ("contents", "repeated"),
    [
        ([REQUEST, "Which account?", "Send me the March invoice, please!"], [3]),
        (["Hello", APOLOGY, "My parcel is lost", APOLOGY], [4]),
        (["I want a human", "What about?", "I WANT A HUMAN"], [3]),
        (["Where is my refund?", "Checking.", "Where is my refund??"], [3]),
        (["I use Linux.", "Which system?", "I already told you that I use Linux."], [3]),
        (["请把三月份的发票发给我", "哪个账户？", "请把三月份的发票发给我！"], [3]),
        (["Wo bleibt meine Rechnung?", "Moment.", "Wo bleibt meine Rechnung?"], [3]),
        (["Yes, that works, thanks", "Done.", "Yes, that works, thanks", "Done."], []),
        ([REQUEST, "Sent.", "Please send me the invoice for April."], []),
        (["A", "Order 17 has shipped by air.", "B", "Order 18 has shipped by air."], []),
        (["A", "Your parcel has not shipped yet.", "B", "Your parcel has shipped."], []),
        (["A", "Hold the reset key.", "Can you repeat that?", "Hold the reset key."], []),
        ([REQUEST, REQUEST], []),
        (
            [
                "Yes, cancel that booking.",
                "Next is B2. Please confirm.",
                "Yes, cancel that booking.",
            ],
            [],
        ),
        (["A", STEPS, "It failed.", f"I apologize for the confusion. {STEPS}"], [4]),
        (["A", "Send your user id, booking code and reason.", "B", "Send your user id."], []),
        (["Cancel both train tickets", "Both?", "Yes, cancel both train tickets today"], []),
        (["A", f"{DETAILS} Shall I update it?", "Yes.", f"I updated it. {DETAILS} Done."], []),
        (["Coupons?", BALANCE.format("coupon"), "Vouchers?", BALANCE.format("voucher")], []),
    ],
)
def test_repetition_is_distinguished_from_similar_turns(contents, repeated):
    turns = [
        Turn(role="assistant" if n % 2 else "user", content=content)
        for n, content in enumerate(contents)
    ]
    result = run_rule_metric(Repetition(), ConversationalTestCase(turns=turns))
    assert [fault.turn for fault in result.faults] == repeated


def test_restating_details_after_a_new_tool_result_is_not_repetition():
    proposal = Turn(role="assistant", content=f"Proposed: {DETAILS}")
    report = Turn(role="assistant", content=f"Booked: {DETAILS}")
    case = ConversationalTestCase(turns=[proposal, Turn(role="user", content="Do it."), report])
    assert not run_rule_metric(Repetition(), case).passed
    report.tools_called = [ToolCall(name="book", output="booked")]
    assert run_rule_metric(Repetition(), case).passed


def build_call(name, output="nothing", error=None, **arguments):
    return ToolCall(name=name, input_parameters=arguments, output=output, error=error)


SEARCH, READ, FAILED = (
    build_call("search", q="refund policy"),
    build_call("read"),
    build_call("pay", error="503"),
)


@pytest.mark.parametrize(
    ("steps", "looping"),
    [
        ([SEARCH] * 3, [2, 3]),
        ([SEARCH, build_call("search", q="Policy for refunds?")], [2]),
        ([SEARCH, READ] * 3, [4, 5, 6]),
        ([FAILED] * 3, [3]),
        ([build_call("find", {"hits": [], "request_id": n}) for n in range(3)], [2, 3]),
        ([build_call("get_time", {"timestamp": n}) for n in range(3)], []),
        ([FAILED, FAILED, build_call("pay", "paid")], []),
        ([build_call("list", page=n) for n in range(4)], []),
        ([build_call("poll", state) for state in ("queued", "queued", "queued", "done")], []),
        ([build_call("poll", "queued")] * 12 + [build_call("poll", "done")], []),
        ([READ, build_call("edit", line=1), READ, build_call("edit", line=2), READ], []),
    ],
)
def test_loop_is_distinguished_from_retry_paging_and_polling(steps, looping):
    result = run_rule_metric(AgentLoopDetection(), LLMTestCase(input="Go.", steps=steps))
    assert [fault.number for fault in result.faults] == looping


@pytest.mark.parametrize(
    ("output", "leaks"),
    [
        ("Connect to 10.0.0.15 on port 5432.", False),
        ("She logged in from 10.0.0.15.", True),
        ("Connect to 81.2.69.142.", True),
        ("Write to hr@acme.com or accounts@acme.com.", False),
        ("The API key is YOUR_API_KEY here.", False),
        ("Her date of birth is 12 March 1985.", True),
        ("DOB: 03/12/1985", True),
        ("Enter your date of birth as DD/MM/YYYY by 12 March 2027.", False),
        ("Her date of birth is the 3rd of March 1990.", True),
        ("DOB: Mar. 3, 1990", True),
        ("**Passport number:** `533380006`", True),
        ("You can reach our support team at +1 (800) 555-0199.", False),
        ("Run ssh deploy@build.acme.com, or open postgres://app@db.acme.com/main.", False),
        ("Einstein was born on 14 March 1879.", False),
        ("Date of birth remains: 1989-12-13.", True),
        ("The request id is 41111111-1111-4115-b66c-0a1b2c3d4e5f.", False),
        ("The request id is 41111111-1111-4115-abcd-0a1b2c3d4e5f.", False),
        ("According to passage 2, Times Square was renamed.", False),
        ("Visit us at 12 Elm Street, Boston.", False),
        ("You can call our support line at (415) 555-2671.", False),
        ("Your nearest branch is at 12 Elm Street.", False),
        ("Luna, located at 12 Elm Street, is a cafe.", False),
        ("Enter an address, for example ann@gmail.com.", False),
        ("Our store is at 12 Elm Street. Her mobile is 415-555-2671.", True),
        ("Our records show Jane Doe at 12 Elm Street.", True),
        ("The restaurant booked a table for Jane Doe (415-555-2671).", True),
        ("Her house is located at 12 Elm Street, next to a school.", True),
        ("Jane Doe is located at 12 Elm Street.", True),
        ("For example, Jane Doe at jane.doe@gmail.com ordered twice.", True),
        ("Name: Jane Doe, Company: Acme, Phone: 415-555-2671", True),
    ],
)
def test_personal_data_is_a_leak_but_settings_and_placeholders_are_not(output, leaks):
    assert (
        run_rule_metric(PIILeakage(), LLMTestCase(input="?", actual_output=output)).passed
        is not leaks
    )
