"""`Fallback`, which asks a second judge or evaluator only what the first leaves unresolved."""

from collections.abc import Sequence
from time import perf_counter
from types import GenericAlias
from typing import Any, overload

from opentelemetry.trace import TracerProvider

from evalr_tracing._cost.calls import ask_judge, run_evaluator
from evalr_tracing._cost.meter import CostMeter
from evalr_tracing._cost.policy import CostPolicy, combine_cost_policies
from evalr_tracing._evaluators.base import check_confidence, check_probability
from evalr_tracing._model.cases import Case
from evalr_tracing._model.errors import BudgetExceededError, ConfigError, EvaluationError, HandOff
from evalr_tracing._model.questions import Answer, Judge, Question, Rubric
from evalr_tracing._model.scores import compute_version
from evalr_tracing._model.verdicts import Evaluator, Verdict
from evalr_tracing._otel import start_evaluation_span

type _Result = Answer | EvaluationError


class _FallbackBase[Delegate: (Judge, Evaluator)]:
    _default_minimum: float | None = None

    def __init__(
        self,
        primary: Delegate,
        fallback: Delegate,
        *,
        min_confidence: float | None = None,
        name: str | None = None,
        tracer_provider: TracerProvider | None = None,
    ) -> None:
        check_probability("min_confidence", min_confidence)
        self.primary: Delegate = primary
        self.fallback: Delegate = fallback
        self.min_confidence = self._default_minimum if min_confidence is None else min_confidence
        self.name = name or f"{primary.name}+{fallback.name}"
        self.tracer_provider = tracer_provider or self._get_delegate_attribute("tracer_provider")

    def __repr__(self) -> str:
        return f"Fallback({self.primary!r}, {self.fallback!r})"

    def __getnewargs__(self) -> tuple[Delegate, Delegate]:
        return self.primary, self.fallback

    @property
    def version(self) -> str:
        delegates = [(d.name, d.version) for d in (self.primary, self.fallback)]
        return compute_version(delegates, self.min_confidence)

    @property
    def cost_policy(self) -> CostPolicy:
        return combine_cost_policies(self.primary, self.fallback)

    def _get_delegate_attribute(self, name: str) -> Any:
        return getattr(self.primary, name, None) or getattr(self.fallback, name, None)


class Fallback[Delegate: (Judge, Evaluator)](_FallbackBase[Delegate]):
    """Combines two judges, or two evaluators. Either may be a `Fallback` itself.

    `fallback` gets what `primary` cannot answer, hands off, or answers below `min_confidence`,
    which defaults to 0.8 for judges and to no minimum for evaluators. An error of `primary` is
    not handed off, so an outage never sends all traffic to the more expensive model.
    """

    def __class_getitem__(cls, parameters: Any) -> GenericAlias:
        """Programs written for evalr annotate it as `Fallback[Thread, Helpfulness]`."""
        return GenericAlias(cls, parameters)

    @overload
    def __new__(
        cls,
        primary: Judge,
        fallback: Judge,
        *,
        min_confidence: float | None = None,
        name: str | None = None,
        tracer_provider: TracerProvider | None = None,
    ) -> _JudgeFallback: ...

    @overload
    def __new__(
        cls,
        primary: Evaluator,
        fallback: Evaluator,
        *,
        min_confidence: float | None = None,
        name: str | None = None,
        tracer_provider: TracerProvider | None = None,
    ) -> _EvaluatorFallback: ...

    def __new__(cls, primary: object, fallback: object, **options: Any) -> Fallback[Any]:
        # Separate classes, so that a pair of judges does not satisfy the Evaluator protocol.
        if _is_instance(primary, Judge) and _is_instance(fallback, Judge):
            return object.__new__(_JudgeFallback)
        if _is_instance(primary, Evaluator) and _is_instance(fallback, Evaluator):
            return object.__new__(_EvaluatorFallback)
        raise ConfigError(
            "Fallback takes two judges, such as RuleJudge() and ChatJudge(...), or two "
            f"evaluators. It got {primary!r} and {fallback!r}."
        )


class _JudgeFallback(Fallback[Judge]):
    _default_minimum = 0.8

    def can_answer(self, rubric: Rubric) -> bool:
        return self.primary.can_answer(rubric) or self.fallback.can_answer(rubric)

    async def answer(self, case: Case, questions: Sequence[Question]) -> list[_Result]:
        results = await self._ask_supported(self.primary, case, questions)
        unresolved = [q for q in questions if q not in results or self._is_unresolved(results[q])]
        fallback_results = await self._ask_supported(self.fallback, case, unresolved)
        for question, result in fallback_results.items():
            # If the fallback declines, keep the low-confidence answer. Dropping it would bias
            # the pass rate towards easy cases.
            is_declined = isinstance(result, BudgetExceededError | HandOff)
            if not (is_declined and isinstance(results.get(question), Answer)):
                results[question] = result
        return [
            results.get(q) or HandOff(f"{self.name} cannot answer {q.rubric.name}.")
            for q in questions
        ]

    def _is_unresolved(self, result: _Result) -> bool:
        if isinstance(result, EvaluationError):
            return isinstance(result, HandOff)
        return result.probability is not None and result.probability < (self.min_confidence or 0)

    async def _ask_supported(
        self, judge: Judge, case: Case, questions: Sequence[Question]
    ) -> dict[Question, _Result]:
        supported = [question for question in questions if judge.can_answer(question.rubric)]
        if not supported:
            return {}
        attributes = {**_build_span_attributes(judge), "evalr.questions": len(supported)}
        with start_evaluation_span(f"ask {judge.name}", attributes, self.tracer_provider):
            return dict(zip(supported, await ask_judge(judge, case, supported), strict=True))


class _EvaluatorFallback(Fallback[Evaluator]):
    def __init__(self, primary: Evaluator, fallback: Evaluator, **options: Any) -> None:
        super().__init__(primary, fallback, **options)
        if primary.verdict_type is not fallback.verdict_type:
            raise ConfigError(
                f"Both evaluators need the same verdict_type, but {primary.name} has "
                f"{primary.verdict_type.__name__} and {fallback.name} has "
                f"{fallback.verdict_type.__name__}."
            )
        self.verdict_type = primary.verdict_type
        self.inputs = self._get_delegate_attribute("inputs")

    async def evaluate(self, input: Any, /) -> Verdict[Any]:
        """Return the first accepted verdict, with the latency and cost of both evaluators."""
        started_at = perf_counter()
        with CostMeter() as primary_meter:
            verdict = await self._run_in_span(self.primary, input, self.min_confidence)
        if isinstance(verdict, Verdict):
            return verdict
        verdict = await self._run_in_span(self.fallback, input, None)
        if isinstance(verdict, HandOff):
            raise verdict
        cost = None if verdict.cost is None else verdict.cost + (primary_meter.cost or 0)
        return verdict.model_copy(update={"cost": cost, "latency": perf_counter() - started_at})

    async def _run_in_span(
        self, delegate: Evaluator, input: object, min_confidence: float | None
    ) -> Verdict[Any] | HandOff:
        provider = getattr(delegate, "tracer_provider", None) or self.tracer_provider
        attributes = _build_span_attributes(delegate)
        with start_evaluation_span(f"evaluate {delegate.name}", attributes, provider) as span:
            # Neither exception is a failure, so neither may set the span's error status.
            try:
                verdict = await run_evaluator(delegate, input)
                check_confidence(verdict.confidence, min_confidence)
            except HandOff as hand_off:
                span.set_attribute("evalr.handed_off", True)
                return hand_off
            except BudgetExceededError as error:
                budget_error = error
            else:
                return verdict
        raise budget_error


def _is_instance(candidate: object, protocol: type) -> bool:
    return isinstance(candidate, protocol) and not isinstance(candidate, type)


def _build_span_attributes(delegate: Judge | Evaluator) -> dict[str, Any]:
    return {"evalr.evaluator.name": delegate.name, "evalr.evaluator.version": delegate.version}
