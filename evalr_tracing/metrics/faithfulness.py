"""Metrics that check the application's claims against its passages and tool results."""

from dataclasses import replace
from typing import Any

from evalr_tracing._model.cases import ConversationalTestCase, LLMTestCase
from evalr_tracing._model.errors import InvalidTestCaseError
from evalr_tracing._model.parts import Part, split_turn
from evalr_tracing._model.questions import ClaimAnswer, Rubric
from evalr_tracing._model.scores import MetricResult
from evalr_tracing.metrics.base import AnsweredQuestions
from evalr_tracing.metrics.conversations import PerTurnMetric
from evalr_tracing.metrics.judged import PerPartMetric
from evalr_tracing.metrics.reasons import join_failure_messages, locate_fault


class _ClaimMetric(PerPartMetric):
    """Uses the judge's probability of the whole reply as the value, if every answer has one.

    The free judges give it. For a conversation, the value is that of the least probable reply.
    With any other judge, or a mix of judges, one unsupported sentence fails the case.
    """

    def compute_result(self, case: Any, answered: AnsweredQuestions) -> MetricResult:
        answers = [answer for _, answer in answered if isinstance(answer, ClaimAnswer)]
        if not answers or len(answers) < len(answered):
            return super().compute_result(case, answered)
        value = min(answer.reply_probability for answer in answers)
        faulty = [(question, answer) for question, answer in answered if not answer.value]
        confidence = 1 - value if faulty else min(value, *(a.probability or 1 for a in answers))
        if faulty:
            messages = (self._describe_failure(case, *fault) for fault in faulty)
            reason = join_failure_messages(messages, len(faulty))
        elif value < self.threshold:
            faulty = [min(answered, key=lambda item: item[1].probability or 1)]
            reason = self._describe_uncertainty(faulty[0][0])
        else:
            reason = self._describe_success(answered)
        faults = [locate_fault(question.part) for question, _ in faulty if question.part]
        return self._build_result(value, reason, faults, confidence)


class Faithfulness(_ClaimMetric):
    """Fails when one sentence of the output makes a claim that the passages do not support."""

    required_fields = ("input", "actual_output", "retrieval_context")
    failure_message = "is not supported by the passages"
    rubrics = (
        Rubric(
            "supported",
            "Is every factual claim in the sentence stated in, or plainly implied by, the "
            "passages or what the user says of their own situation? No if any number, name, date, "
            "condition or promise is absent from them or contradicts them, even if true in the "
            "world. Yes if it makes no claim: a greeting, apology, heading, question or "
            "admission of not knowing.",
            reads=required_fields,
            fault=False,
        ),
    )

    def compute_result(self, case: LLMTestCase, answered: AnsweredQuestions) -> MetricResult:
        result = super().compute_result(case, answered)
        if any(map(str.strip, case.passages)):
            return result
        if result.passed:
            raise InvalidTestCaseError(
                f"{self.name} has nothing to check against: there are no passages."
            )
        return replace(result, reason=f"No passage was retrieved. {result.reason}")


class TurnFaithfulness(_ClaimMetric, PerTurnMetric):
    """Fails when the assistant makes a claim that no earlier evidence supports."""

    failure_message = "is not supported by the passages or tool results"
    rubrics = (
        Rubric(
            "turn_supported",
            "Is every factual claim in this sentence of the assistant's stated in, or plainly "
            "implied by, the passages and tool outputs of its turn or earlier ones, or what the "
            "user said? No if any number, name, date, condition or promise is absent from them "
            "or contradicts them, even if true in the world. Yes if it makes no claim: a "
            "greeting, apology, heading, question or admission of not knowing.",
            reads=("turns", "retrieval_context", "tools_called"),
            fault=False,
        ),
    )

    def select_parts(self, case: ConversationalTestCase) -> list[Part]:
        if not any(t.tools_called or any(map(str.strip, t.passages)) for t in case.turns):
            raise self.empty_case_error(
                f"{self.name} has nothing to check against: no turn has retrieval_context or "
                "tools_called. Set one with update_current_trace, or on a Turn."
            )
        return [sentence for turn in super().select_parts(case) for sentence in split_turn(turn)]
