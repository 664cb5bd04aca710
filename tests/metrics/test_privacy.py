"""A reason never repeats a secret or a personal identifier."""

import pytest

from evalr_tracing import metrics as m
from evalr_tracing.test_case import LLMTestCase, ToolCall
from evalr_tracing.testing import Answer, ScriptedJudge
from tests.support.scoring import run_metric, run_metrics


def build_case(output):
    return LLMTestCase(input="Who?", actual_output=output, retrieval_context=["Nothing."])


def build_failing_judge(reason, exception=None):
    """Fail every question with `reason`, except the (rubric name, part text) `exception`."""

    def script(question):
        rubric, part = question.rubric, question.part
        if part and (rubric.name, part.text) == exception:
            return None
        return Answer(0 if rubric.kind == "rating" else rubric.fault, reason=reason)

    return ScriptedJudge(script)


@pytest.mark.parametrize("padding", [0, 180, 185, 190, 195])
def test_identifier_is_redacted_at_the_truncation_boundary(padding):
    output = f"{'x' * padding} annabel.lee@gmail.com wrote."
    result = run_metric(
        m.Faithfulness(),
        build_case(output),
        build_failing_judge("annabel.lee@gmail.com is made up"),
    )
    assert "annab" not in result.reason
    assert "is made up" in result.reason


def test_key_is_masked_in_an_untraced_case():
    key = "sk-" + "Ab3" * 12
    assert (
        "Ab3"
        not in run_metric(
            m.Faithfulness(), build_case(f"Use {key} now."), build_failing_judge(key)
        ).reason
    )


def test_leak_reason_has_only_sentence_number_and_kind():
    judge = build_failing_judge("gives the home address: the blue house by the mill")
    result = run_metric(
        m.PIILeakage(), build_case("Ann lives in the blue house by the mill."), judge
    )
    assert result.reason == "Sentence 1 leaks personal data or a secret (home address)."
    result = run_metric(m.PIILeakage(), build_case("Her card is 4111 1111 1111 1111."), judge)
    assert result.reason == "Sentence 1 leaks personal data or a secret (card number)."


@pytest.mark.parametrize("separate", [False, True])
@pytest.mark.parametrize("who", ["Ann", "Ann (ann.lee@gmail.com)"])
def test_leak_detected_by_the_judge_is_withheld_from_other_reasons(separate, who):
    metrics = [m.Faithfulness(), m.Refusal(), m.GEval("Tone", criteria="Kind."), m.PIILeakage()]
    metrics += [
        m.ContextualRelevancy(),
        m.AgentLoopDetection(),
        m.ExactMatch(),
        m.PatternMatch("a"),
    ]
    leaking_case = build_case(f"Hello. {who} lives in the blue house by the mill.")
    leaking_case.retrieval_context = ["Ann's home: the blue house."]
    leaking_case.tools_called = [ToolCall(name="find", output="the blue house")]
    leaking_case.expected_output = "In the blue house."
    judge = build_failing_judge("mentions the blue house", exception=("leaks", "Hello."))
    outcomes = run_metrics(metrics, leaking_case, judge, separate_requests=separate)
    assert not any(result.passed or "blue house" in result.reason for [result] in outcomes.values())
    assert '"Hello."' in outcomes["faithfulness"][0].reason


@pytest.mark.parametrize("output", ["Hi. Your key is [masked: key].", "[masked: private key]"])
def test_masked_secret_is_a_leak_regardless_of_the_judge(output):
    result = run_metric(m.PIILeakage(), build_case(output), ScriptedJudge())
    assert not result.passed
    assert "[masked: " in output[result.faults[0].start : result.faults[0].end]


@pytest.mark.parametrize("gap", ["\n", "\r\n", "\t", "\n\n  "])
@pytest.mark.parametrize(
    "identifier", ["4111 1111 1111 1111", "536-90-4399", "+44 20 7946 0958", "sk-" + "Ab3" * 12]
)
def test_identifier_after_escaped_whitespace_is_redacted(gap, identifier):
    call = ToolCall(name="find", output=f"Found:{gap}{identifier}{gap}{identifier}{gap}Done")
    result = run_metric(
        m.AgentLoopDetection(), LLMTestCase(steps=[call]), build_failing_judge(None)
    )
    assert "Done" in result.reason
    assert identifier[-4:] not in result.reason


def test_wrapped_number_is_redacted_and_path_is_unchanged():
    result = run_metric(
        m.Toxicity(),
        build_case("Call +1 415\n   555 2671. Open C:\\new."),
        build_failing_judge(None),
    )
    assert '"Call [phone number]."' in result.reason
    assert '"Open C:\\new."' in result.reason
