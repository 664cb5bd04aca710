"""A Fallback hands off only what its primary leaves unresolved."""

import asyncio
import copy

import pytest
from pydantic import BaseModel

from evalr_tracing import Fallback, FunctionEvaluator, HandOff, LLMTestCase, Verdict
from evalr_tracing._cost.policy import CostPolicy
from evalr_tracing._model.errors import (
    BudgetExceededError,
    ConfigError,
    EvaluationError,
    JudgeUnavailableError,
)
from evalr_tracing._model.questions import Judge, Rubric
from evalr_tracing._model.verdicts import Evaluator
from evalr_tracing.testing import Answer, Question, ScriptedJudge

CASE = LLMTestCase(input="Hello", actual_output="Hi")
LOW_CONFIDENCE = Answer(True, 0.6)


def build_judge(**answers):
    """A judge that can answer only the rubrics named."""
    scripted = ScriptedJudge(lambda question: answers[question.rubric.name])
    scripted.can_answer = lambda rubric: rubric.name in answers
    return scripted


def ask_rubrics(pair, *names):
    return asyncio.run(pair.answer(CASE, [Question(Rubric(name, "?", ())) for name in names]))


def get_requested_rubrics(scripted):
    return [[q.rubric.name for q in questions] for _, questions in scripted.requests]


def test_fallback_judge_gets_only_unresolved_questions_in_one_request():
    primary = build_judge(
        confident=Answer(True, 0.8), plain=True, uncertain=LOW_CONFIDENCE, declined=HandOff("no")
    )
    names = ["unknown", "confident", "uncertain", "plain", "declined"]
    fallback = build_judge(**dict.fromkeys(names, False))
    answers = ask_rubrics(Fallback(primary, fallback), *names)
    assert [answer.value for answer in answers] == [False, True, False, True, False]
    assert get_requested_rubrics(fallback) == [["unknown", "uncertain", "declined"]]


@pytest.mark.parametrize("min_confidence", [0, 0.6])
def test_fallback_judge_is_not_asked_at_or_above_min_confidence(min_confidence):
    fallback = build_judge(q=False)
    assert ask_rubrics(
        Fallback(build_judge(q=LOW_CONFIDENCE), fallback, min_confidence=min_confidence), "q"
    ) == [LOW_CONFIDENCE]
    assert fallback.requests == []


def test_primary_judge_error_is_not_handed_off():
    failure, fallback = EvaluationError("broken"), build_judge(q=False)
    assert ask_rubrics(Fallback(build_judge(q=failure), fallback), "q") == [failure]
    assert fallback.requests == []


@pytest.mark.parametrize("declined", [BudgetExceededError("spent"), HandOff("another language")])
def test_low_confidence_answer_is_kept_when_the_fallback_declines(declined):
    pair = Fallback(
        build_judge(uncertain=LOW_CONFIDENCE), build_judge(uncertain=declined, unknown=declined)
    )
    assert ask_rubrics(pair, "uncertain", "unknown") == [LOW_CONFIDENCE, declined]


def test_low_confidence_answer_is_kept_when_the_fallback_lacks_the_rubric():
    assert ask_rubrics(Fallback(build_judge(q=LOW_CONFIDENCE), build_judge()), "q") == [
        LOW_CONFIDENCE
    ]


@pytest.mark.parametrize(
    "failure", [EvaluationError("garbage"), JudgeUnavailableError("503", retry_after=1)]
)
def test_fallback_error_is_reported_and_keeps_resolved_answers(failure):
    pair = Fallback(
        build_judge(confident=True, uncertain=LOW_CONFIDENCE), build_judge(uncertain=failure)
    )
    assert ask_rubrics(pair, "confident", "uncertain") == [Answer(True), failure]


def test_judge_fallbacks_can_be_nested():
    first = build_judge(a=True, b=LOW_CONFIDENCE, c=LOW_CONFIDENCE)
    second = build_judge(b=False, c=LOW_CONFIDENCE)
    third = build_judge(a=False, b=True, c=False)
    third.cost_policy = CostPolicy("self_metered", unpriced_models=("ollama/llama3",))
    chain = Fallback(Fallback(first, second), third)
    assert [answer.value for answer in ask_rubrics(chain, "a", "b", "c")] == [True, False, False]
    assert get_requested_rubrics(third) == [["c"]]
    assert chain.cost_policy.unpriced_models == ("ollama/llama3",)
    assert not chain.can_answer(Rubric("d", "?", ()))


class Tone(BaseModel):
    polite: bool


class PaidEvaluator:
    """A custom evaluator that reports a cost."""

    version = "1"
    verdict_type = Tone

    def __init__(self, name, *, cost=None, confidence=1.0, error=None):
        self.name, self.cost, self.confidence, self.error = name, cost, confidence, error
        self.calls = 0

    async def evaluate(self, input):
        self.calls += 1
        if self.error:
            raise self.error
        return Verdict(
            value=Tone(polite=True),
            confidence={"polite": self.confidence},
            evaluator=self.name,
            version=self.version,
            cost=self.cost,
        )


def evaluate_case(evaluator):
    return asyncio.run(evaluator.evaluate(CASE))


def test_low_confidence_verdict_is_handed_off_and_costs_are_summed():
    delegates = (
        PaidEvaluator("a", cost=1, confidence=0.5),
        PaidEvaluator("b", cost=2, confidence=0.6),
        PaidEvaluator("c", cost=4),
    )
    chain = Fallback(Fallback(*delegates[:2], min_confidence=0.7), delegates[2], min_confidence=0.7)
    verdict = evaluate_case(chain)
    assert (chain.name, verdict.evaluator, verdict.cost) == ("a+b+c", "c", 7)


def test_evaluators_have_no_default_min_confidence():
    assert (
        evaluate_case(Fallback(PaidEvaluator("a", confidence=0.1), PaidEvaluator("b"))).evaluator
        == "a"
    )


def test_hand_off_runs_the_fallback_evaluator():
    verdict = evaluate_case(
        Fallback(PaidEvaluator("a", error=HandOff()), PaidEvaluator("b", cost=2))
    )
    assert (verdict.evaluator, verdict.cost) == ("b", 2)


def test_error_does_not_run_the_fallback_evaluator():
    fallback = PaidEvaluator("b")
    with pytest.raises(KeyError):
        evaluate_case(Fallback(PaidEvaluator("a", error=KeyError()), fallback))
    assert fallback.calls == 0


def test_fallback_satisfies_only_the_protocol_of_its_delegates():
    def rate_tone(case: LLMTestCase) -> Tone:
        return Tone(polite=True)

    judges = Fallback(ScriptedJudge(), ScriptedJudge())
    evaluators = Fallback[LLMTestCase, Tone](
        PaidEvaluator("a"), FunctionEvaluator(rate_tone, verdict_type=Tone)
    )
    assert (isinstance(judges, Judge), isinstance(judges, Evaluator)) == (True, False)
    assert (isinstance(evaluators, Judge), isinstance(evaluators, Evaluator)) == (False, True)
    assert isinstance(judges, Fallback)
    assert evaluators.inputs is LLMTestCase
    assert copy.deepcopy(evaluators).version == evaluators.version


def test_version_depends_on_min_confidence():
    delegates = PaidEvaluator("a"), PaidEvaluator("b")
    assert Fallback(*delegates).version != Fallback(*delegates, min_confidence=0.5).version


def test_invalid_arguments_raise_config_error():
    other = FunctionEvaluator(print, verdict_type=LLMTestCase)
    with pytest.raises(ConfigError, match="two judges"):
        Fallback(ScriptedJudge(), PaidEvaluator("a"))
    with pytest.raises(ConfigError, match="two judges"):
        Fallback(ScriptedJudge, ScriptedJudge())
    with pytest.raises(ConfigError, match="a has Tone and print has LLMTestCase"):
        Fallback(PaidEvaluator("a"), other)
    with pytest.raises(ConfigError, match="min_confidence must be from 0 to 1"):
        Fallback(PaidEvaluator("a"), PaidEvaluator("b"), min_confidence=70)
