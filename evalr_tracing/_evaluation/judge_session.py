"""Send the questions of one case to one judge, and compute each metric's result."""

from dataclasses import replace

from evalr_tracing._concurrency.timeout import collect_timeout_errors
from evalr_tracing._cost.calls import ask_judge
from evalr_tracing._model.cases import Case, LLMTestCase
from evalr_tracing._model.errors import EvaluationError, to_evaluation_error
from evalr_tracing._model.questions import Answer, Judge, Question
from evalr_tracing._model.scores import MetricResult, compute_version
from evalr_tracing.metrics.base import JudgedMetric
from evalr_tracing.metrics.reasons import locate_fault, quote_text
from evalr_tracing.metrics.safety import PIILeakage

type QuestionsByMetric = dict[JudgedMetric, list[Question]]
_OMITTED_QUOTATION = "(not quoted, since it may hold personal data)"


class JudgeSession:
    """Also keeps personal data that the judge detects out of the other metrics' reasons.

    Redaction detects only some kinds of personal data. After the judge reports a leak, reasons
    therefore quote only the sentences that it found clean, and omit the judge's own reasons.
    """

    def __init__(
        self, case: Case, judge: Judge, outcomes: dict[str, list[MetricResult] | EvaluationError]
    ) -> None:
        self._case = case
        self._judge = judge
        self._outcomes = outcomes
        self._questions: QuestionsByMetric = {}
        self._answers: dict[Question, Answer | EvaluationError] = {}
        self._has_leak_by_sentence: dict[str, bool] = {}

    async def ask_questions(self, questions_by_metric: QuestionsByMetric) -> None:
        """Send the questions in one request, and record the outcome of each metric."""
        distinct = list(
            dict.fromkeys(q for questions in questions_by_metric.values() for q in questions)
        )
        with collect_timeout_errors(
            self._outcomes, [metric.name for metric in questions_by_metric]
        ):
            answers = await ask_judge(self._judge, self._case, distinct)
        answer_by_question = dict(zip(distinct, answers, strict=True))
        self._answers |= answer_by_question
        self._questions |= questions_by_metric
        for question, answer in answer_by_question.items():
            if (
                question.rubric is PIILeakage.rubrics[0]
                and question.part
                and isinstance(answer, Answer)
            ):
                self._has_leak_by_sentence[question.part.text] = bool(answer.value)
        for metric in questions_by_metric:
            if isinstance(metric, PIILeakage) and isinstance(self._case, LLMTestCase):
                masked = metric.find_known_faults(self._case)  # the judge is not asked about these
                self._has_leak_by_sentence |= {sentence.text: True for sentence in masked}
        if has_leak := any(self._has_leak_by_sentence.values()):
            questions_by_metric = self._questions  # earlier reasons may quote the leak
        for metric, questions in questions_by_metric.items():
            try:
                omit_details = has_leak and not isinstance(metric, PIILeakage)
                self._outcomes[metric.name] = [
                    self._compute_result(metric, questions, omit_details)
                ]
            except Exception as error:
                self._outcomes[metric.name] = to_evaluation_error(error)
        if has_leak:
            self._omit_output_quotations()

    def _compute_result(
        self, metric: JudgedMetric, questions: list[Question], omit_details: bool
    ) -> MetricResult:
        answered = []
        for question in questions:
            answer = self._answers[question]
            if isinstance(answer, EvaluationError):
                raise answer
            answered.append((question, replace(answer, reason=None) if omit_details else answer))
        result = metric.compute_result(self._case, answered)
        if omit_details:
            faults = set(result.faults)
            faulty = [q.part.text for q in questions if q.part and locate_fault(q.part) in faults]
            result = _replace_quotations(
                result, [quote_text(t) for t in faulty if self._has_leak_by_sentence.get(t, True)]
            )
        version = compute_version(metric.version, self._judge.name, self._judge.version)
        return replace(result, evaluator=self._judge.name, version=version)

    def _omit_output_quotations(self) -> None:
        """Some metrics, including computed ones, quote the whole output."""
        texts = (getattr(self._case, field) for field in ("actual_output", "expected_output"))
        quotations = [quote_text(text) for text in texts if text]
        for name, outcome in self._outcomes.items():
            if isinstance(outcome, list):
                self._outcomes[name] = [
                    _replace_quotations(result, quotations) for result in outcome
                ]


def _replace_quotations(result: MetricResult, quotations: list[str]) -> MetricResult:
    reason = result.reason
    for quotation in quotations:
        reason = reason and reason.replace(quotation, _OMITTED_QUOTATION)
    return replace(result, reason=reason)
