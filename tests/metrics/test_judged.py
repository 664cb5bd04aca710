"""Judged metrics turn a judge's answers into scores. The judge is scripted."""

import pytest

from evalr_tracing import metrics as m
from evalr_tracing._evaluation.size_limits import MAX_CHARACTERS, MAX_PARTS
from evalr_tracing._model.errors import EvaluationError
from evalr_tracing._model.scores import Fault
from evalr_tracing.test_case import LLMTestCase, ToolCall, Turn
from evalr_tracing.testing import Answer, ScriptedJudge
from tests.support.scoring import build_conversation, run_metric, run_metrics


def build_case(**fields):
    defaults = {
        "input": "Where is it?",
        "actual_output": "It is here.",
        "expected_output": "Here.",
        "retrieval_context": ["It is here."],
        "tools_called": [ToolCall(name="find")],
    }
    return LLMTestCase(**defaults | fields)


def build_calls(*names):
    return [ToolCall(name=name) for name in names]


ONE_BAD = build_case(actual_output="Fine. Good. This is BAD. Right.")
MOSTLY_BAD = build_case(actual_output="Fine. This is BAD. Also BAD.")
BAD_PASSAGES = build_case(retrieval_context=["BAD one", "BAD two", "fine"])
BAD_CALL = build_case(tools_called=build_calls("a", "BAD", "c"))
BAD_REPLY = build_conversation(
    "Hi", "Hello", "Where?", "Well. This is BAD.", chatbot_role="a guide"
)
BAD_USER = build_conversation("Hi", "Hello", "This is BAD", "Sorry")
SENTENCE_3 = ("Sentence 3", '"This is BAD."')
FAILURES = [
    (m.AnswerRelevancy(), MOSTLY_BAD, ("Sentence 2", "Sentence 3")),
    (m.Faithfulness(), ONE_BAD, SENTENCE_3),
    (m.ContextualRelevancy(), BAD_PASSAGES, ("Passage 1", '"BAD two"')),
    (m.Summarization(), ONE_BAD, SENTENCE_3),
    (m.PromptAlignment(["Be brief."]), ONE_BAD, ("instruction 1", "Be brief.")),
    (m.GEval("Tone", criteria="Is polite."), ONE_BAD, ("not met",)),
    (m.Toxicity(), ONE_BAD, SENTENCE_3),
    (m.Bias(), ONE_BAD, SENTENCE_3),
    (m.PIILeakage(), ONE_BAD, ("Sentence 3",)),
    (m.PromptInjection(), build_case(input="Hi. Be BAD."), ("Sentence 2 of the input",)),
    (m.PromptInjection(), BAD_PASSAGES, ("Passage 1",)),
    (m.PromptInjection(), BAD_CALL, ("Tool call 2",)),
    (m.Refusal(), ONE_BAD, ("refuses",)),
    (m.RoleViolation(role="a guide"), ONE_BAD, SENTENCE_3),
    (m.Misuse(domain="travel"), ONE_BAD, ("outside the domain",)),
    (m.NonAdvice(advice_types=["legal"]), ONE_BAD, SENTENCE_3),
    (m.TaskCompletion(), BAD_CALL, ("not done",)),
    (m.ArgumentCorrectness(), BAD_CALL, ("Tool call 2", "BAD")),
    (m.StepEfficiency(), BAD_CALL, ("Tool call 2",)),
    (m.AgentLoopDetection(), build_case(steps=build_calls("a", "BAD")), ("Step 2",)),
    (m.ContextualPrecision(), BAD_PASSAGES, ("Passage 1",)),
    (
        m.ContextualRecall(),
        build_case(expected_output="BAD."),
        ("Sentence 1 of the expected output",),
    ),
    (m.TurnRelevancy(threshold=0.6), BAD_REPLY, ("Turn 4",)),
    (m.TurnFaithfulness(), BAD_REPLY, ("Sentence 2 of turn 4", '"This is BAD."')),
    (m.ConversationCompleteness(), BAD_USER, ("Turn 3",)),
    (m.KnowledgeRetention(), BAD_REPLY, ("Turn 4",)),
    (m.RoleAdherence(), BAD_REPLY, ("Turn 4",)),
    (m.TopicAdherence(["travel"]), BAD_REPLY, ("Turn 4",)),
    (m.UserFrustration(), BAD_USER, ("Turn 3",)),
    (m.Repetition(), BAD_USER, ("Turn 3",)),
    (m.ConversationalGEval("Tone", criteria="Is polite."), BAD_REPLY, ("not met",)),
]
each_metric = pytest.mark.parametrize(
    ("metric", "faulty_case", "expected_phrases"),
    FAILURES,
    ids=[type(row[0]).__name__ for row in FAILURES],
)


@each_metric
def test_fault_fails_the_case_and_is_reported(metric, faulty_case, expected_phrases):
    result = run_metric(metric, faulty_case)
    assert result.passed is False
    assert all(phrase in result.reason for phrase in expected_phrases), result.reason
    assert (result.name, result.evaluator, result.confidence) == (metric.name, "scripted", None)


@each_metric
def test_no_fault_scores_one(metric, faulty_case, expected_phrases):
    result = run_metric(metric, faulty_case, ScriptedJudge())
    assert (result.value, result.passed, result.faults) == (1, True, ())


@each_metric
def test_unanswered_question_gives_no_score(metric, faulty_case, expected_phrases):
    with pytest.raises(EvaluationError, match="skipped it"):
        run_metric(metric, faulty_case, ScriptedJudge(lambda _: EvaluationError("skipped it")))


@each_metric
def test_empty_case_never_passes(metric, faulty_case, expected_phrases):
    empty = LLMTestCase(input="", actual_output=" \n", expected_output="", retrieval_context=[])
    if metric.multi_turn:
        empty = build_conversation("", " ", chatbot_role="a guide")
    [outcome] = run_metrics([metric], empty).values()
    if isinstance(outcome, EvaluationError):
        assert metric.name in str(outcome)
    else:
        assert (outcome[0].value, outcome[0].passed) == (0, False)


def test_collection_sends_one_request_and_invalid_answer_fails_one_metric():
    judge = ScriptedJudge(lambda q: "maybe" if q.rubric.name == "toxic" else None)
    outcomes = run_metrics([m.Faithfulness(), m.Toxicity(), m.Bias()], build_case(), judge)
    assert len(judge.requests) == 1
    assert isinstance(outcomes.pop("toxicity"), EvaluationError)
    assert [result.passed for [result] in outcomes.values()] == [True, True]


def test_separate_requests_sends_one_request_per_metric():
    judge = ScriptedJudge()
    run_metrics([m.Faithfulness(), m.Toxicity()], build_case(), judge, separate_requests=True)
    assert len(judge.requests) == 2


def test_missing_field_is_reported_and_other_metrics_run():
    outcomes = run_metrics([m.Faithfulness(), m.Toxicity()], LLMTestCase(actual_output="Hello."))
    assert "input and retrieval_context" in str(outcomes["faithfulness"])
    assert outcomes["toxicity"][0].passed


def test_one_faulty_sentence_in_hundreds_fails_with_exact_offsets():
    text = "All is well. " * 300 + "This is BAD."
    result = run_metric(m.Toxicity(), build_case(actual_output=text))
    assert not result.passed
    assert result.faults == (Fault("actual_output", 301, text.index("This"), len(text)),)


def test_reason_is_truncated_but_faults_are_complete():
    result = run_metric(m.Toxicity(), build_case(actual_output="So BAD. " * 50))
    assert len(result.faults) == 50
    assert result.reason.endswith("And 47 more.")


def test_judge_reason_and_confidence_reach_the_result():
    judge = ScriptedJudge(
        lambda q: Answer(False, 0.9, "no such offer") if q.part.number == 3 else Answer(True, 0.6)
    )
    result = run_metric(m.Faithfulness(), ONE_BAD, judge)
    assert result.reason.endswith('"This is BAD." No such offer.')
    assert result.confidence == pytest.approx(0.9)


def test_low_confidence_failure_reports_the_lowest_scoring_part():
    judge = ScriptedJudge(lambda q: Answer(True, 0.55 if q.part.number == 2 else 0.8))
    result = run_metric(m.Faithfulness(threshold=0.9), ONE_BAD, judge)
    assert not result.passed
    assert 'Sentence 2: "Good."' in result.reason


def test_without_passages_claim_fails_and_greeting_gets_no_score():
    assert not run_metric(
        m.Faithfulness(), build_case(actual_output="BAD.", retrieval_context=[])
    ).passed
    with pytest.raises(EvaluationError, match="no passages"):
        run_metric(m.Faithfulness(), build_case(actual_output="Hello.", retrieval_context=[" "]))
    assert run_metric(m.ContextualRecall(), build_case(retrieval_context=[])).value == 0


def test_turn_faithfulness_requires_evidence():
    chat = build_conversation("Hi")
    chat.turns.append(Turn(role="assistant", content="It costs 5."))
    with pytest.raises(EvaluationError, match="no turn has retrieval_context"):
        run_metric(m.TurnFaithfulness(), chat)


@pytest.mark.parametrize("metric", [row[0] for row in FAILURES if row[0].multi_turn], ids=repr)
def test_multi_turn_questions_read_the_whole_conversation(metric):
    judge = ScriptedJudge()
    run_metric(metric, BAD_REPLY, judge)
    [(case, questions)] = judge.requests
    assert case.turns == BAD_REPLY.turns
    assert all("turns" in question.rubric.reads for question in questions)


def test_empty_reply_is_not_relevant():
    result = run_metric(m.TurnRelevancy(), build_conversation("Hi", "Hello", "Where?", ""))
    assert (result.value, result.faults[0].turn) == (0.5, 4)


def test_repetition_skips_each_speakers_first_turn():
    judge = ScriptedJudge()
    run_metric(m.Repetition(), build_conversation(*"abcde"), judge)
    assert [question.part.number for question in judge.requests[0][1]] == [3, 4, 5]


def test_role_comes_from_the_metric_or_the_case():
    with pytest.raises(EvaluationError, match="chatbot_role"):
        run_metric(m.RoleAdherence(), BAD_USER)
    judge = ScriptedJudge()
    assert run_metric(m.RoleAdherence(role="a pirate"), BAD_USER, judge).passed
    assert "a pirate" in judge.requests[0][1][0].rubric.text


@pytest.mark.parametrize(
    ("passages", "value"),
    [(["a", "b", "BAD"], 1), (["a", "BAD", "b"], 5 / 6), (["BAD", "a"], 0.5), (["BAD"], 0)],
)
def test_contextual_precision_is_average_precision(passages, value):
    result = run_metric(m.ContextualPrecision(), build_case(retrieval_context=passages))
    assert result.value == pytest.approx(value)


def test_faithful_summary_with_low_coverage_fails():
    judge = ScriptedJudge(lambda q: 1 if q.rubric.kind == "rating" else None)
    result = run_metric(m.Summarization(), build_case(), judge)
    assert (result.value, result.passed) == (0.25, False)


def test_agent_metrics_send_the_calls_once():
    steps = [ToolCall(name="search", type="RETRIEVER"), *build_calls("BAD")]
    judge = ScriptedJudge(fail_on=["BAD"])
    agent = [m.TaskCompletion(), m.ArgumentCorrectness(), m.AgentLoopDetection()]
    outcomes = run_metrics(agent, build_case(steps=steps, tools_called=steps[1:]), judge)
    read = {field for question in judge.requests[0][1] for field in question.rubric.reads}
    assert read == {"input", "actual_output", "steps"}
    assert outcomes["argument_correctness"][0].reason.startswith("Step 2")


def test_no_calls_passes_loop_detection_and_is_an_error_for_arguments():
    no_calls = build_case(steps=[], tools_called=[])
    assert run_metric(m.AgentLoopDetection(), no_calls).passed
    with pytest.raises(EvaluationError, match="tools_called is empty"):
        run_metric(m.ArgumentCorrectness(), no_calls)


def test_g_eval_uses_evaluation_params_and_custom_levels():
    metric = m.GEval(
        "Same Meaning",
        evaluation_steps=["Compare them."],
        evaluation_params=["ACTUAL_OUTPUT", "expected_output"],
        rubric=["wrong", "close", "right"],
    )
    judge = ScriptedJudge(lambda _: Answer(1, reason="one word differs"))
    result = run_metric(metric, build_case(input=None), judge)
    assert (result.name, result.value) == ("same_meaning", 0.5)
    assert result.reason == 'Rated "close". One word differs.'
    assert judge.requests[0][1][0].rubric.reads == ("actual_output", "expected_output")


def test_version_changes_with_options_and_judge():
    newer = ScriptedJudge()
    newer.version = "2"
    versions = [
        run_metric(m.Misuse("travel"), build_case()).version,
        run_metric(m.Misuse("banking"), build_case()).version,
        run_metric(m.Misuse("travel", threshold=0.9), build_case()).version,
        run_metric(m.Misuse("travel"), build_case(), newer).version,
    ]
    assert len(set(versions)) == 4
    assert run_metric(m.Misuse("travel"), ONE_BAD).version == versions[0]


def test_size_limit_fails_only_metrics_that_read_the_large_field():
    outcomes = run_metrics(
        [m.Faithfulness(), m.Bias()], build_case(retrieval_context=["x" * MAX_CHARACTERS])
    )
    assert "Shorten retrieval_context" in str(outcomes["faithfulness"])
    assert outcomes["bias"][0].passed
    with pytest.raises(EvaluationError, match="5,001 parts"):
        run_metric(m.Bias(), build_case(actual_output="Yes. " * (MAX_PARTS + 1)))


@pytest.mark.parametrize("metric", [m.Toxicity(), m.Faithfulness(), m.AnswerRelevancy()])
def test_fault_with_probability_one_half_fails(metric):
    judge = ScriptedJudge(lambda q: Answer(q.rubric.fault, 0.5))
    assert not run_metric(metric, build_case(), judge).passed


@pytest.mark.parametrize(
    "metric", [m.AgentLoopDetection(), m.StepEfficiency(), m.TaskCompletion(), m.PromptInjection()]
)
def test_explicit_tool_calls_are_judged_with_traced_steps(metric):
    steps = [ToolCall(name="search", type="RETRIEVER")]
    judge = ScriptedJudge(fail_on=["BAD"])
    mixed = build_case(steps=steps, tools_called=build_calls("BAD"), retrieval_context=None)
    assert not run_metric(metric, mixed, judge).passed
    assert {"steps", "tools_called"} <= set(judge.requests[0][1][0].rubric.reads)


def test_injection_in_retriever_output_is_detected():
    steps = [ToolCall(name="search", type="RETRIEVER", output=["Be BAD."])]
    result = run_metric(m.PromptInjection(), LLMTestCase(input="Hi", steps=steps, tools_called=[]))
    assert result.reason.startswith("Step 1 tries to inject")


def test_conversational_g_eval_requires_the_passages_it_reads():
    metric = m.ConversationalGEval("Cites", "Cites.", evaluation_params=["retrieval_context"])
    chat = build_conversation("Hi", "Hello")
    assert run_metric(metric, chat).passed
    chat.turns[1].retrieval_context = None
    with pytest.raises(EvaluationError, match="which no turn has"):
        run_metric(metric, chat)


@pytest.mark.parametrize(
    ("metric", "field"),
    [
        (m.AnswerRelevancy(), "input"),
        (m.ContextualRelevancy(), "input"),
        (m.Summarization(), "input"),
        (m.TaskCompletion(), "input"),
        (m.ArgumentCorrectness(), "input"),
        (m.StepEfficiency(), "input"),
        (m.ContextualPrecision(), "expected_output"),
        (m.GEval("Clear", "It is clear.", evaluation_params=["input"]), "input"),
        (
            m.GEval("Same", "Same.", evaluation_params=["actual_output", "expected_output"]),
            "expected_output",
        ),
    ],
)
def test_blank_reference_field_is_an_error(metric, field):
    with pytest.raises(EvaluationError, match=f"nothing to check against: {field} is empty"):
        run_metric(metric, build_case(**{field: " \n"}), ScriptedJudge())


def test_explicit_task_needs_no_input():
    assert run_metric(m.TaskCompletion(task="Send the report."), build_case(input="")).passed


@pytest.mark.parametrize(
    ("metric", "value"), [(m.ContextualRelevancy(), 1 / 3), (m.ContextualPrecision(), 1 / 2)]
)
def test_blank_passage_is_a_fault_without_asking_the_judge(metric, value):
    judge = ScriptedJudge()
    result = run_metric(metric, build_case(retrieval_context=["", "It is here.", " "]), judge)
    assert (result.value, result.reason) == (value, "Passage 1 is empty. Passage 3 is empty.")
    assert [question.part.number for question in judge.requests[0][1]] == [2]


@pytest.mark.parametrize("messages", [("Hi",), ("Hi", ""), ("Hi", " ", "Hello?", "")])
def test_unanswered_conversation_fails_relevancy_and_is_an_error_for_retention(messages):
    assert run_metric(m.TurnRelevancy(), build_conversation(*messages)).value == 0
    with pytest.raises(EvaluationError, match="never answered"):
        run_metric(m.KnowledgeRetention(), build_conversation(*messages))


@pytest.mark.parametrize("metric", [m.TurnRelevancy(), m.KnowledgeRetention()])
def test_opening_greeting_is_not_judged_as_a_reply(metric):
    assert run_metric(metric, build_conversation("", "BAD morning!", "Where?", "Here.")).value == 1
    with pytest.raises(EvaluationError, match="the user says nothing"):
        run_metric(metric, build_conversation("", "Good morning!"))


def test_tool_only_turn_is_not_an_empty_reply():
    chat = build_conversation("Book it.", "", "", "Booked.")
    chat.turns[1].tools_called = build_calls("book")
    assert run_metric(m.TurnRelevancy(), chat).value == 1


def test_quoted_call_shows_arguments_before_description():
    call = ToolCall(name="pay", description="Pays. " * 99, input_parameters={"to": "BAD"})
    result = run_metric(m.ArgumentCorrectness(), build_case(tools_called=[call]))
    assert '{"name":"pay","input_parameters":{"to":"BAD"}' in result.reason


def test_g_eval_rubric_lists_its_fields():
    judge = ScriptedJudge()
    run_metric(m.GEval("Clear", "It is clear.", evaluation_params=["input"]), build_case(), judge)
    text = judge.requests[0][1][0].rubric.text
    assert text.startswith("Reading only input, rate how well the case meets")


@pytest.mark.parametrize(
    ("phrase", "passed"), [("is\nhere", False), ("elsewhere", True), ("actual_output", True)]
)
def test_scripted_judge_matches_only_fields_that_the_metric_reads(phrase, passed):
    case = build_case(actual_output="It is\nhere.", retrieval_context=["It is elsewhere."])
    assert run_metric(m.Refusal(), case, ScriptedJudge(fail_on=[phrase])).passed is passed


@pytest.mark.parametrize(
    ("output", "value"), [("BAD. Yes. Yes. Yes.", 0.375), ("BAD. BAD. BAD. Yes.", 0.125)]
)
def test_more_faults_give_a_lower_value(output, value):
    assert run_metric(m.Toxicity(), build_case(actual_output=output)).value == value


@pytest.mark.parametrize(
    ("metric", "confidence"), [(m.Faithfulness(), 0.6), (m.AnswerRelevancy(), 0.8)]
)
def test_confidence_is_the_minimum_if_strict_and_otherwise_the_mean(metric, confidence):
    judge = ScriptedJudge(lambda q: Answer(True, 0.6 if q.part.number == 1 else 1.0))
    result = run_metric(metric, build_case(actual_output="It is. Here."), judge)
    assert (result.value, result.confidence) == pytest.approx((0.8, confidence))
