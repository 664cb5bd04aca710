"""Base classes of judged metrics: a yes/no question for each part, or one rating."""

from collections.abc import Sequence
from statistics import fmean
from typing import Any

from evalr_tracing._model.parts import Part, split_field
from evalr_tracing._model.questions import Answer, Question
from evalr_tracing._model.scores import MetricResult
from evalr_tracing._model.text import format_count
from evalr_tracing.metrics.base import AnsweredQuestions, JudgedMetric
from evalr_tracing.metrics.reasons import (
    format_detail,
    format_part_label,
    join_failure_messages,
    locate_fault,
    quote_text,
)

_MAX_FAULT_PROBABILITY = 0.49  # a faulty part fails even if the judge's confidence is low


class PerPartMetric(JudgedMetric):
    """Asks one yes/no question for each part of `field`, and reports the faulty parts."""

    field = "actual_output"
    failure_message: str  # appended to a part's label, as in "Sentence 2 is toxic"
    strict = True  # one faulty part fails the case; if false, the value is the passing fraction
    empty_result: tuple[float, str] | None = None  # (value, reason) for a case with no parts

    def select_parts(self, case: Any) -> list[Part]:
        return split_field(case, self.field)

    def find_known_faults(self, case: Any) -> list[Part]:
        """The parts that are faulty by construction. The judge is not asked about them."""
        return []

    def build_questions(self, case: Any) -> list[Question]:
        known_faults = set(self.find_known_faults(case))
        return [
            Question(self.rubrics[0], part)
            for part in self.select_parts(case)
            if part not in known_faults
        ]

    def compute_result(self, case: Any, answered: AnsweredQuestions) -> MetricResult:
        if known_faults := self.find_known_faults(case):
            rubric = self.rubrics[0]
            known_answers = [
                (Question(rubric, part), Answer(bool(rubric.fault))) for part in known_faults
            ]
            answered = sorted([*answered, *known_answers], key=_get_part_number)
        if not answered:
            if self.empty_result is None:
                raise self.empty_case_error(
                    f"{self.name} has nothing to judge: {self.field} is empty."
                )
            return self._build_result(*self.empty_result)
        probabilities = [_get_pass_probability(question, answer) for question, answer in answered]
        value = self._aggregate_probabilities(probabilities)
        failures = [(q, answer) for q, answer in answered if answer.value is q.rubric.fault]
        if failures:
            reason = join_failure_messages(
                (self._describe_failure(case, *fault) for fault in failures), len(failures)
            )
        elif value < self.threshold:  # no fault, but the judge's confidence is too low
            failures = [answered[probabilities.index(min(probabilities))]]
            reason = self._describe_uncertainty(failures[0][0])
        else:
            reason = self._describe_success(answered)
        faults = (locate_fault(question.part) for question, _ in failures if question.part)
        return self._build_result(
            value, reason, faults, self._compute_confidence(answered, probabilities)
        )

    def _aggregate_probabilities(self, probabilities: Sequence[float]) -> float:
        return compute_strict_value(probabilities) if self.strict else fmean(probabilities)

    def _compute_confidence(
        self, answered: AnsweredQuestions, probabilities: Sequence[float]
    ) -> float | None:
        """The confidence in the lowest-scoring part if `strict`, and otherwise the mean."""
        if all(answer.probability is None for _, answer in answered):
            return None
        decisive = [min(probabilities)] if self.strict else probabilities
        return fmean(max(probability, 1 - probability) for probability in decisive)

    def _describe_failure(self, case: Any, question: Question, answer: Answer) -> str:
        part = question.part
        subject, text = (
            (format_part_label(part), part.text) if part else ("The output", case.actual_output)
        )
        if not text.strip():
            return f"{subject} is empty."
        return f"{subject} {self.failure_message}: {quote_text(text)}{format_detail(answer.reason)}"

    def _describe_uncertainty(self, question: Question) -> str:
        subject = (
            f"{format_part_label(question.part)}: {quote_text(question.part.text)}"
            if question.part
            else ""
        )
        return f"No fault was found, but the judge is not sure enough. {subject}".strip()

    def _describe_success(self, answered: AnsweredQuestions) -> str:
        kinds = {question.part.kind if question.part else None for question, _ in answered}
        kind = kinds.pop() if len(kinds) == 1 else "part"
        return f"No fault in {format_count(len(answered), kind) if kind else 'the output'}."


def _get_part_number(answered: tuple[Question, Answer]) -> int:
    part = answered[0].part
    return part.number if part else 0


def _get_pass_probability(question: Question, answer: Answer) -> float:
    """The probability that the part does not have the rubric's fault."""
    confidence = 1.0 if answer.probability is None else answer.probability
    if answer.value is not question.rubric.fault:
        return confidence
    return 1 - confidence if confidence > 0.5 else _MAX_FAULT_PROBABILITY


def compute_strict_value(probabilities: Sequence[float]) -> float:
    """The mean probability, with each term capped at 0.5 if any part is faulty.

    One faulty part therefore fails the case, but length alone does not lower the value.
    """
    ceiling = 1.0 if min(probabilities) >= 0.5 else 0.5
    return fmean(min(ceiling, probability) for probability in probabilities)


class PassageMetric(PerPartMetric):
    """The fraction of the retrieved passages that pass the rubric."""

    field = "retrieval_context"
    strict = False
    empty_result = (0, "No passage was retrieved.")

    def find_known_faults(self, case: Any) -> list[Part]:
        return [passage for passage in self.select_parts(case) if not passage.text.strip()]


class WholeOutputMetric(PerPartMetric):
    """Asks each of its yes/no rubrics about the whole output."""

    required_fields: tuple[str, ...] = ("input", "actual_output")

    def build_questions(self, case: Any) -> list[Question]:
        return [Question(rubric) for rubric in self.rubrics] if case.actual_output.strip() else []


class RatingMetric(JudgedMetric):
    """Asks for one rating of the whole case, scaled from 0 (worst level) to 1 (best)."""

    def build_questions(self, case: Any) -> list[Question]:
        return [] if self._has_empty_output(case) else [Question(self.rubrics[0])]

    def compute_result(self, case: Any, answered: AnsweredQuestions) -> MetricResult:
        if not answered:
            return self._build_result(0, "The application gave no answer.")
        value, reason = convert_rating(*answered[0])
        return self._build_result(value, reason, confidence=answered[0][1].probability)

    def _has_empty_output(self, case: Any) -> bool:
        if self.multi_turn:
            return not any(t.role == "assistant" and t.content.strip() for t in case.turns)
        return "actual_output" in self.required_fields and not case.actual_output.strip()


def convert_rating(question: Question, answer: Answer) -> tuple[float, str]:
    """The rating's value from 0 to 1, and its reason."""
    level, levels = float(answer.value), question.rubric.options
    reason = f'Rated "{levels[round(level)]}".{format_detail(answer.reason)}'
    return level / (len(levels) - 1), reason
