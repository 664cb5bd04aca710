"""Dispatch each question to the rule for its rubric."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from evalr_tracing._concurrency.helper_process import run_in_helper
from evalr_tracing._model.cases import Case
from evalr_tracing._model.errors import EvaluationError, HandOff, to_evaluation_error
from evalr_tracing._model.parts import Part
from evalr_tracing._model.questions import Answer, Question, Rubric
from evalr_tracing.judges.rules import leaks, loops, refusal, relevance, repetition
from evalr_tracing.judges.rules.faithfulness import answers as faithfulness

# A rule receives all the parts in one call, so that it parses the case once.
_RULES: dict[str, Callable[[Any, list[Any]], Sequence[Answer | EvaluationError]]] = {
    "supported": faithfulness.judge_sentences,
    "turn_supported": faithfulness.judge_sentences,
    "passage_relevant": relevance.judge_passages,
    "leaks": leaks.judge_sentences,
    "refuses": refusal.judge_output,
    "repeats": repetition.judge_turns,
    "loops": loops.judge_calls,
}


class RuleJudge:
    """A free, local judge that uses lexical features and checksums.

    Faithfulness, relevancy and refusal are judged in English, and handed off in any other
    language. Personal data, repetition and loops are judged in every language.
    """

    name = "rules"
    version = "4"

    def __repr__(self) -> str:
        return "RuleJudge()"

    def can_answer(self, rubric: Rubric) -> bool:
        return rubric.name in _RULES and rubric.kind == "yes_no"

    async def answer(
        self, case: Case, questions: Sequence[Question]
    ) -> list[Answer | EvaluationError]:
        return await run_in_helper(partial(RuleJudge()._answer_questions, case, questions))

    def _answer_questions(
        self, case: Case, questions: Sequence[Question]
    ) -> list[Answer | EvaluationError]:
        by_rubric: defaultdict[Rubric, list[Question]] = defaultdict(list)
        for question in questions:
            by_rubric[question.rubric].append(question)
        answer_by_question: dict[Question, Answer | EvaluationError] = {}
        for rubric, group in by_rubric.items():
            answers = self._apply_rule(rubric, case, [question.part for question in group])
            answer_by_question.update(zip(group, answers, strict=True))
        return [answer_by_question[question] for question in questions]

    def _apply_rule(
        self, rubric: Rubric, case: Case, parts: list[Part | None]
    ) -> Sequence[Answer | EvaluationError]:
        if not self.can_answer(rubric):
            return [HandOff(f"The rule judge has no rule for {rubric.name!r}.")] * len(parts)
        try:
            return _RULES[rubric.name](case, parts)
        except Exception as error:  # such as RecursionError on a tool result; other rules still run
            return [to_evaluation_error(error)] * len(parts)
