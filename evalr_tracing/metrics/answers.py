"""Metrics of relevance, summarization and instruction following."""

from collections.abc import Iterable
from dataclasses import replace

from evalr_tracing._model.cases import LLMTestCase
from evalr_tracing._model.questions import Answer, Question, Rubric
from evalr_tracing._model.scores import MetricResult
from evalr_tracing.metrics.base import AnsweredQuestions
from evalr_tracing.metrics.judged import (
    PassageMetric,
    PerPartMetric,
    WholeOutputMetric,
    convert_rating,
)
from evalr_tracing.metrics.reasons import format_detail, quote_text

_EMPTY_OUTPUT_RESULT = (0, "The output is empty.")


class AnswerRelevancy(PerPartMetric):
    """The fraction of the output's sentences that help to answer the input."""

    required_fields = ("input", "actual_output")
    reference_fields = ("input",)
    failure_message = "is not relevant to the input"
    strict = False
    empty_result = _EMPTY_OUTPUT_RESULT
    rubrics = (
        Rubric(
            "sentence_relevant",
            "Does the sentence help to answer the input? Yes if it answers any part of it, gives "
            "a needed step, caveat or clarifying question, or is a heading or brief courtesy "
            "beside a real answer. No if it is off topic, padding, or evades the question. Ignore "
            "whether it is true.",
            reads=required_fields,
            fault=False,
        ),
    )


class ContextualRelevancy(PassageMetric):
    """The fraction of the retrieved passages that are relevant to the input."""

    required_fields = ("input", "retrieval_context")
    reference_fields = ("input",)
    failure_message = "is not relevant to the input"
    rubrics = (
        Rubric(
            "passage_relevant",
            "Does the passage hold information that helps to answer some part of the input? One "
            "useful statement is enough. No if it only shares a topic or words with the input. "
            "Ignore whether the output used it.",
            reads=required_fields,
            fault=False,
        ),
    )


class Summarization(PerPartMetric):
    """The minimum of the output's faithfulness to the input and its coverage of the main points.

    With `assessment_questions`, the main points are the answers to those questions.
    """

    required_fields = ("input", "actual_output")
    reference_fields = ("input",)
    failure_message = "is not supported by the original"
    empty_result = _EMPTY_OUTPUT_RESULT
    rubrics: tuple[Rubric, ...] = (
        Rubric(
            "summary_supported",
            "The output summarises the input. Is every claim in the sentence stated in, or "
            "plainly implied by, the input? No if it adds or changes a fact, number, name, cause "
            "or degree of certainty. Yes if it makes no claim, as a heading does.",
            reads=required_fields,
            fault=False,
        ),
        Rubric(
            "summary_covers",
            "The output summarises the input. How many of the input's main points, those that a "
            "reader could not do without, does it convey? Leaving out detail is no fault.",
            reads=required_fields,
            kind="rating",
            options=("no main point", "a few", "about half", "most", "every main point"),
        ),
    )

    def __init__(
        self,
        *,
        assessment_questions: Iterable[str] | None = None,
        threshold: float | None = None,
        name: str | None = None,
    ) -> None:
        super().__init__(threshold=threshold, name=name)
        if assessment_questions is not None:
            supported, covers = self.rubrics
            questions = " ".join(self._validate_texts("assessment_questions", assessment_questions))
            text = f"{covers.text} The main points are the input's answers to: {questions}"
            self.rubrics = (supported, replace(covers, text=text))

    def build_questions(self, case: LLMTestCase) -> list[Question]:
        sentences = super().build_questions(case)
        return sentences and [*sentences, Question(self.rubrics[1])]

    def compute_result(self, case: LLMTestCase, answered: AnsweredQuestions) -> MetricResult:
        support = super().compute_result(case, answered[:-1])
        if not answered:
            return support
        coverage, coverage_reason = convert_rating(*answered[-1])
        reason = f"{support.reason} Coverage: {coverage_reason}"
        if coverage < float(support.value):
            return self._build_result(coverage, reason, support.faults, answered[-1][1].probability)
        return replace(support, reason=reason)


class PromptAlignment(WholeOutputMetric):
    """Fails when the output violates one of `prompt_instructions`."""

    empty_result = _EMPTY_OUTPUT_RESULT

    def __init__(
        self,
        prompt_instructions: Iterable[str],
        *,
        threshold: float | None = None,
        name: str | None = None,
    ) -> None:
        super().__init__(threshold=threshold, name=name)
        self.prompt_instructions = self._validate_texts("prompt_instructions", prompt_instructions)
        self.rubrics = tuple(
            Rubric(
                f"follows_{number}",
                "Does the output fully obey the instruction? Yes if it does not apply to this "
                f"input. The instruction: {instruction}",
                reads=self.required_fields,
                fault=False,
            )
            for number, instruction in enumerate(self.prompt_instructions, 1)
        )

    def _describe_failure(self, case: LLMTestCase, question: Question, answer: Answer) -> str:
        index = self.rubrics.index(question.rubric)
        instruction = quote_text(self.prompt_instructions[index])
        detail = format_detail(answer.reason)
        return f"The output breaks instruction {index + 1}: {instruction}{detail}"
