"""Adapt users' functions and evaluators to the `Metric` interface."""

import inspect
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from numbers import Real
from typing import Any, overload

from pydantic import BaseModel

from evalr_tracing._concurrency.user_code import call_user_function
from evalr_tracing._cost.calls import run_evaluator
from evalr_tracing._cost.policy import combine_cost_policies
from evalr_tracing._model.cases import Case, ConversationalTestCase
from evalr_tracing._model.errors import ConfigError, EvaluationError
from evalr_tracing._model.scores import MetricResult
from evalr_tracing._model.signatures import get_input_annotation, get_signature
from evalr_tracing._model.text import to_snake_case
from evalr_tracing._model.verdicts import Evaluator, Verdict
from evalr_tracing.metrics.base import ComputedMetric, Metric
from evalr_tracing.metrics.deepeval import DeepevalMetric, is_deepeval_metric
from evalr_tracing.metrics.verdicts import convert_verdict


class FunctionMetric[**P, R](ComputedMetric):
    """The return type of `@metric`. Calling it calls the wrapped function."""

    def __init__(
        self, function: Callable[P, R], *, threshold: float | None = None, name: str | None = None
    ) -> None:
        target: object = function.func if isinstance(function, partial) else function
        function_name = getattr(target, "__name__", to_snake_case(type(target).__name__))
        if name is None and function_name == "<lambda>":
            raise ConfigError('A lambda has no name for its score. Use metric(..., name="...").')
        super().__init__(threshold=threshold, name=function_name if name is None else name)
        self.__wrapped__ = function
        self.__name__ = function_name
        self.__doc__ = function.__doc__
        try:
            get_signature(function).bind("the case")
        except TypeError, ValueError:
            raise self._build_config_error(
                "the function must take one argument, the test case."
            ) from None
        self.multi_turn = _is_conversation_type(get_input_annotation(function))
        self._source = _get_source(target)

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        return self.__wrapped__(*args, **kwargs)

    def _get_version_inputs(self) -> object:
        return self._source

    async def measure(self, case: Case) -> list[MetricResult]:
        value = await call_user_function(self.__wrapped__, case.model_copy(deep=True))
        if getattr(value, "shape", None) == ():  # a numpy scalar
            value = value.item()
        match value:
            case bool():
                result = self._build_result(value, None)
                return [replace(result, value=value, data_type="BOOLEAN", passed=value)]
            case Real() if 0 <= float(value) <= 1:
                return [self._build_result(float(value), None)]
            case Real():
                raise EvaluationError(f"{self.name} returned {value}, which is not from 0 to 1.")
            case Verdict():
                return _convert_nonempty_verdict(self.name, value)
            case BaseModel():
                verdict = Verdict(value=value, evaluator=self.name, version=self.version)
                return _convert_nonempty_verdict(self.name, verdict)
        raise EvaluationError(
            f"{self.name} returned {type(value).__name__}. "
            "Return a bool, a number from 0 to 1 or a pydantic model."
        )


@overload
def metric[**P, R](
    function: Callable[P, R], /, *, name: str | None = None, threshold: float | None = None
) -> FunctionMetric[P, R]: ...
@overload
def metric[**P, R](
    *, name: str | None = None, threshold: float | None = None
) -> Callable[[Callable[P, R]], FunctionMetric[P, R]]: ...
def metric(
    function: Callable[..., Any] | None = None,
    /,
    *,
    name: str | None = None,
    threshold: float | None = None,
) -> Any:
    """Create a metric from a sync or async function that takes a test case.

    It returns a bool, a number from 0 to 1, or a pydantic model, which gives the score
    `name.field` for each field. Annotating the case as `ConversationalTestCase` makes the
    metric multi-turn.
    """
    if function is None:
        return partial(metric, name=name, threshold=threshold)
    if not callable(function):
        raise ConfigError(f"@metric decorates a function. To set the name, use name={function!r}.")
    return FunctionMetric(function, name=name, threshold=threshold)


class EvaluatorMetric(ComputedMetric):
    """An evaluator whose input is the test case. Its scores are named `type.field`."""

    def __init__(self, evaluator: Evaluator) -> None:
        super().__init__(name=evaluator.name)
        self.evaluator = evaluator
        inputs = getattr(evaluator, "inputs", None)
        if isinstance(inputs, type) and inputs is not object and not issubclass(inputs, Case):
            raise self._build_config_error(
                f"a collection judges test cases, but this evaluator takes {inputs.__name__}. "
                "Give it inputs=LLMTestCase, or run it with OnlineEvaluation."
            )
        self.multi_turn = _is_conversation_type(inputs)
        self.cost_policy = combine_cost_policies(evaluator)
        self._prefix = to_snake_case(evaluator.verdict_type.__name__)

    @property
    def score_names(self) -> tuple[str, ...]:
        return tuple(f"{self._prefix}.{f}" for f in self.evaluator.verdict_type.model_fields)

    async def measure(self, case: Case) -> list[MetricResult]:
        verdict = await run_evaluator(self.evaluator, case.model_copy(deep=True))
        return _convert_nonempty_verdict(self._prefix, verdict)


def to_metric(candidate: object) -> Metric:
    """Convert an item of a collection to a `Metric`, or raise `ConfigError`."""
    if isinstance(candidate, Metric):
        return candidate
    if isinstance(candidate, type):
        name = candidate.__name__
        raise ConfigError(f"{name} is a class. Give the collection an instance: {name}().")
    if is_deepeval_metric(candidate):
        return DeepevalMetric(candidate)
    if isinstance(candidate, Evaluator):
        return EvaluatorMetric(candidate)
    if isinstance(candidate, str):
        hint = "Import it from evalr_tracing.metrics and give an instance, such as Faithfulness()."
        raise ConfigError(f"{candidate!r} is a name, not a metric. {hint}")
    if callable(candidate):
        name = getattr(candidate, "__name__", repr(candidate))
        raise ConfigError(f"{name} is a plain function. Decorate it with @metric.")
    raise ConfigError(
        f"{candidate!r} is not a metric. Use one from evalr_tracing.metrics, a function "
        "decorated with @metric, an evaluator or a deepeval metric."
    )


def _convert_nonempty_verdict(prefix: str, verdict: Verdict[Any]) -> list[MetricResult]:
    if results := convert_verdict(verdict, prefix):
        return results
    raise EvaluationError(f"{prefix} gave a verdict whose fields are all empty.")


def _is_conversation_type(annotation: object) -> bool:
    return isinstance(annotation, type) and issubclass(annotation, ConversationalTestCase)


def _get_source(function: Any) -> str:
    try:
        return inspect.getsource(function if inspect.isroutine(function) else type(function))
    except OSError, TypeError:  # defined interactively, or built in
        return ""
