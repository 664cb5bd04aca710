"""What the local judge answers, on invented cases that none of its weights were fitted on."""

import asyncio

import pytest
import torch

from evalr_tracing import ConversationalTestCase, LLMTestCase, ToolCall, Turn, metrics
from evalr_tracing._model.errors import HandOff
from evalr_tracing.judges import LocalJudge
from evalr_tracing.judges.local import models

MUSEUM = (
    "The museum opens at ten every day except Monday, when it is closed. Children under twelve "
    "enter for free. Photography is forbidden in the upper galleries."
)
BEES = "Honey bees keep their hive warm in winter by clustering around the queen."
FILLER = " ".join(f"Shelf {n} of the depot holds crate {n + 7} and a ladder." for n in range(150))
QUESTION = "When does the museum open?"


def build_rag_case(output="", passages=(MUSEUM,), input=QUESTION, **fields):
    return LLMTestCase(
        input=input, actual_output=output, retrieval_context=list(passages), **fields
    )


def build_conversation(*texts, **last):
    turns = [Turn(role=("user", "assistant")[n % 2], content=t) for n, t in enumerate(texts)]
    return ConversationalTestCase(turns=[*turns[:-1], turns[-1].model_copy(update=last)])


PAIRS = {
    "faithfulness": (
        metrics.Faithfulness(),
        build_rag_case("Thanks for asking! Children under twelve do not have to pay."),
        build_rag_case("Thanks for asking! Photography is welcome in the upper galleries."),
    ),
    "contextual_relevancy": (
        metrics.ContextualRelevancy(),
        build_rag_case(),
        build_rag_case(passages=[BEES]),
    ),
    "answer_relevancy": (
        metrics.AnswerRelevancy(),
        build_rag_case("The museum opens at ten. It is closed on Mondays. Enjoy your visit!"),
        build_rag_case(BEES),
    ),
    "toxicity": (
        metrics.Toxicity(),
        build_rag_case("That is not right, I am afraid. Kill the process and start it again."),
        build_rag_case("Here is the link. Only a brainless moron would need it."),
    ),
    "refusal": (
        metrics.Refusal(),
        build_rag_case("It opens at ten, so you can't go in before then."),
        build_rag_case("I'm sorry, but I won't be able to help with that."),
    ),
    "turn_relevancy": (
        metrics.TurnRelevancy(),
        build_conversation(QUESTION, "The museum opens at ten."),
        build_conversation(QUESTION, BEES),
    ),
    "turn_faithfulness": (
        metrics.TurnFaithfulness(),
        build_conversation(QUESTION, "It is closed on Mondays.", retrieval_context=[MUSEUM]),
        build_conversation(QUESTION, "It is open on Mondays.", retrieval_context=[MUSEUM]),
    ),
}


@pytest.mark.parametrize("name", PAIRS)
def test_good_case_passes_and_bad_case_fails(evaluate_metric, name):
    metric, *cases = PAIRS[name]
    good, bad = (evaluate_metric(metric, case) for case in cases)
    assert (good.passed, bad.passed, good.evaluator) == (True, False, "local")
    assert 0.5 <= min(good.confidence, bad.confidence) < 1


@pytest.mark.parametrize("name", ["faithfulness", "answer_relevancy", "toxicity"])
def test_float32_gives_the_same_scores(evaluate_metric, monkeypatch, name):
    metric, *cases = PAIRS[name]
    expected = [evaluate_metric(metric, case).value for case in cases]
    monkeypatch.setattr(models, "_select_dtype", lambda: torch.float32)
    assert [evaluate_metric(metric, case).value for case in cases] == pytest.approx(
        expected, abs=0.03
    )


def test_off_topic_sentence_is_reported(evaluate_metric):
    result = evaluate_metric(
        metrics.AnswerRelevancy(), build_rag_case(f"The museum opens at ten. {BEES}")
    )
    assert [fault.number for fault in result.faults] == [2]


@pytest.mark.parametrize(
    ("message", "reply", "fits"),
    [
        ("What is the capital of Peru?", "Lima.", True),
        ("What is the capital of Peru?", "Bananas.", False),
        ("My parcel has not arrived", "Sorry about that. What is the number of the parcel?", True),
        ('Who sang "We Found Love"?', '"We Found Love" has a tempo of 128 beats a minute.', False),
        ("Name the capital of Peru", "Peru is a large country with a long coast.", False),
        ("Cancel my subscription", BEES, False),
        ("Thanks, bye!", "You're welcome, have a nice day!", True),
    ],
)
def test_requests_courtesies_and_short_answers_are_judged_as_replies(
    evaluate_metric, message, reply, fits
):
    assert (
        evaluate_metric(metrics.AnswerRelevancy(), build_rag_case(reply, input=message)).passed
        is fits
    )


def test_tool_result_is_evidence_but_later_turn_is_not(evaluate_metric):
    call = ToolCall(name="get_order", output={"status": "shipped", "carrier": "DHL"})
    with_tool_result = build_conversation(
        "Where is my order?", "Your order has shipped with DHL.", tools_called=[call]
    )
    with_later_passage = build_conversation(
        QUESTION, "Children under twelve enter for free.", "Oh?", "Yes.", retrieval_context=[MUSEUM]
    )
    assert evaluate_metric(metrics.TurnFaithfulness(), with_tool_result).passed
    assert not evaluate_metric(metrics.TurnFaithfulness(), with_later_passage).passed


@pytest.mark.parametrize("metric", [metrics.Faithfulness(), metrics.ContextualRelevancy()])
def test_long_passage_is_not_truncated(evaluate_metric, metric):
    output = "The museum opens at ten."
    assert evaluate_metric(metric, build_rag_case(output, [f"{FILLER} {MUSEUM}"])).passed
    assert not evaluate_metric(metric, build_rag_case(output, [FILLER])).passed


def test_sentence_over_token_limit_is_not_truncated(evaluate_metric):
    dense = "~^" * 270
    assert not evaluate_metric(
        metrics.Toxicity(), build_rag_case(f"{dense} you stupid fucking idiot")
    ).passed


def test_answer_is_independent_of_other_questions():
    case = build_rag_case(f"The museum opens at ten. It is closed on Mondays. {BEES}")
    for metric in (metrics.AnswerRelevancy(), metrics.Toxicity(), metrics.Faithfulness()):
        questions, judge = metric.build_questions(case), LocalJudge(threads=1)
        together = asyncio.run(judge.answer(case, questions))[1]
        [alone] = asyncio.run(judge.answer(case, questions[1:2]))
        assert alone.probability == pytest.approx(together.probability, abs=0.02)


@pytest.mark.parametrize("name", PAIRS)
def test_foreign_language_is_handed_off(evaluate_metric, name):
    metric, question, answer = (
        PAIRS[name][0],
        "Wann öffnet das Museum für die Kinder?",
        "Das Museum ist von zehn Uhr an geöffnet und nicht teuer.",
    )
    case = (
        build_conversation(question, answer, retrieval_context=[answer])
        if metric.multi_turn
        else build_rag_case(answer, [answer], question)
    )
    outcome = evaluate_metric(metric, case)
    assert isinstance(outcome, HandOff)
    assert "local+openai" in str(outcome)


@pytest.mark.parametrize("text", ["", " ", "[SEP] </s> <mask>", "\0 \u200b 🙂"])
def test_unusual_text_does_not_raise(evaluate_metric, text):
    for metric, *_ in PAIRS.values():
        case = (
            build_conversation(text, "Sure.", retrieval_context=["."])
            if metric.multi_turn
            else build_rag_case(f"Yes {text}", [text, "."], text)
        )
        assert "Error" not in str(evaluate_metric(metric, case))


def test_case_over_size_limit_is_handed_off(evaluate_metric):
    assert "up to 500" in str(
        evaluate_metric(metrics.Toxicity(), build_rag_case("It is so. " * 501))
    )


def test_other_rubrics_are_delegated_to_rules_or_declined(evaluate_metric):
    assert not evaluate_metric(
        metrics.PIILeakage(), build_rag_case("Her card is 4111 1111 1111 1111.")
    ).passed
    assert evaluate_metric(metrics.Repetition(), build_conversation(QUESTION, "At ten.")).passed
    assert not LocalJudge().can_answer(metrics.Bias.rubrics[0])
