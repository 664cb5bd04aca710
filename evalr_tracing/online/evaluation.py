"""`OnlineEvaluation`: evaluate the application's own objects with typed evaluators."""

import dataclasses
import time
from collections import Counter
from collections.abc import Iterable, Mapping
from copy import copy
from typing import Any

from opentelemetry.trace import Span, SpanContext, get_current_span
from pydantic import BaseModel

from evalr_tracing._concurrency.futures import EvaluationFuture
from evalr_tracing._cost.limits import BudgetLimits, combine_budgets
from evalr_tracing._cost.policy import require_prices
from evalr_tracing._model.errors import ConfigError
from evalr_tracing._model.records import current_span
from evalr_tracing._model.results import OnlineResult
from evalr_tracing._model.sampling import DEFAULT_SALT, split_bucket
from evalr_tracing._model.scores import Sink
from evalr_tracing._model.verdicts import Evaluator
from evalr_tracing._runtime import state
from evalr_tracing._runtime.routing import build_unsampled_key
from evalr_tracing._runtime.runtime import resolve_sinks
from evalr_tracing._worker.commands import EvaluateInput, OnlineConfig
from evalr_tracing.online.result_buffer import ResultBuffer


class OnlineEvaluation[In]:
    """Runs each evaluator on a sample of inputs, in the background and within a budget.

    Failures are recorded in each `OnlineResult`, never raised. The application's budget, sinks,
    mask and timeout, from `configure`, apply as well.
    """

    def __init__(
        self,
        evaluators: Iterable[Evaluator],
        *,
        sample_rate: float = 1.0,
        salt: str = DEFAULT_SALT,
        budget: BudgetLimits | None = None,
        sinks: Iterable[Sink] = (),
        type_names: Mapping[type[BaseModel], str] | None = None,
        max_concurrency: int = 8,
    ) -> None:
        if not (isinstance(sample_rate, int | float) and 0 <= sample_rate <= 1):
            raise ConfigError(f"sample_rate must be from 0 to 1, not {sample_rate!r}.")
        if not (isinstance(max_concurrency, int) and max_concurrency >= 1):
            raise ConfigError(f"max_concurrency must be 1 or more, not {max_concurrency!r}.")
        if not isinstance(budget, BudgetLimits | None):
            raise ConfigError(f"budget must be like Budget(max_cost=5.0), not {budget!r}.")
        self.evaluators = _validate_evaluators(evaluators)
        self.name = ", ".join(evaluator.name for evaluator in self.evaluators)
        self.sample_rate = sample_rate
        self.salt = salt
        self.budget = budget and budget.set_default_name(self.name)
        self.sinks = tuple(resolve_sinks(_require_list("sinks", sinks)))
        self.type_names = _validate_type_names(type_names or {})
        self.max_concurrency = max_concurrency
        self._results = ResultBuffer()
        self._unsampled_key = build_unsampled_key(self.name, sample_rate)
        self._config = OnlineConfig(
            self.name,
            _index_evaluators(self.evaluators),
            self.budget,
            self.sinks,
            self.type_names,
            max_concurrency,
        )
        budgets = combine_budgets(state.get_runtime().config.budget, self.budget)
        require_prices(budgets, self.evaluators)

    def sampled(self, key: str) -> bool:
        """Whether an input with this key is judged, which is the same in every process."""
        return self.sample_rate == 1 or split_bucket(key, self.salt) < self.sample_rate

    def submit(
        self, input: In, *, key: str, span: Span | SpanContext | None = None
    ) -> EvaluationFuture[OnlineResult]:
        """Submit an input and return a future at once, from sync or async code.

        Its scores go on `span`, or on the current span. A later input with the same `key` replaces
        them.
        """
        future = self._submit_input(input, key, span)
        self._results.add(future)
        return future

    async def judge(
        self, input: In, *, key: str, span: Span | SpanContext | None = None
    ) -> OnlineResult:
        """As `submit`, but wait for the result, which `drain` then does not return."""
        return await self._submit_input(input, key, span)

    async def drain(self) -> list[OnlineResult]:
        """Wait for all that was submitted, and return the results since the last drain, in order.

        Only the newest 25,000 results are buffered.
        """
        return await self._results.drain()

    def _submit_input(
        self, input: In, key: str, span: Span | SpanContext | None
    ) -> EvaluationFuture[OnlineResult]:
        runtime = state.runtime or state.get_runtime()
        if not (runtime.enabled and self.sampled(key)):
            if runtime.enabled:
                runtime.worker.count_failure(self._unsampled_key, len(self.evaluators))
            return EvaluationFuture(OnlineResult(key, sampled=False))
        target: Any = get_current_span() if span is None else span
        context = target.get_span_context() if hasattr(target, "get_span_context") else target
        trace = observed.trace if (observed := current_span.get()) else None
        worker = runtime.worker
        future: EvaluationFuture[OnlineResult] = EvaluationFuture(None, worker.commands.add_waiter)
        command = EvaluateInput(
            self._config, _copy_input(input), key, context, trace, time.time_ns(), future
        )
        worker.submit_command(command, len(self.evaluators))
        return future


def _index_evaluators(evaluators: Iterable[Evaluator]) -> dict[str, Evaluator]:
    """The name is part of a score's id, so two lambdas must not replace each other's scores."""
    name_counts: Counter[str] = Counter()
    indexed = {}
    for evaluator in evaluators:
        name_counts[evaluator.name] += 1
        number = name_counts[evaluator.name]
        indexed[f"{evaluator.name} #{number}" if number > 1 else evaluator.name] = evaluator
    return indexed


def _require_list(setting: str, given: Iterable[object]) -> list[object]:
    if isinstance(given, str) or not isinstance(given, Iterable):
        raise ConfigError(f"{setting} must be a list. Write [...] around {given!r}.")
    return list(given)


def _validate_evaluators(given: Iterable[object]) -> tuple[Evaluator, ...]:
    evaluators = []
    for each in _require_list("evaluators", given):
        if isinstance(each, type) or not isinstance(each, Evaluator):
            raise ConfigError(
                f"{each!r} is not an evaluator, which has name, version, verdict_type and an async "
                "evaluate(input). For a function, use FunctionEvaluator(it, verdict_type=...)."
            )
        evaluators.append(each)
    return tuple(evaluators)


def _validate_type_names(given: object) -> dict[type[BaseModel], str]:
    if isinstance(given, Mapping) and all(
        isinstance(kind, type) and isinstance(name, str) and name for kind, name in given.items()
    ):
        return dict(given)
    raise ConfigError(f'type_names must be like {{Helpfulness: "help"}}, not {given!r}.')


def _copy_input(input: object) -> object:
    """Copy `input` two levels deep, because the caller may mutate it before it is evaluated."""
    if type(input) is dict:
        return {name: _copy_container(value) for name, value in input.copy().items()}
    if isinstance(input, BaseModel):
        copied = BaseModel.__copy__(input)
        fields = copied.__dict__
        for name, value in fields.items():
            fields[name] = _copy_container(value)
        return copied
    if dataclasses.is_dataclass(input) and not isinstance(input, type):
        return _copy_dataclass(input)
    return _copy_container(input)


def _copy_dataclass(input: Any) -> object:
    try:
        copied = copy(input)
        for field in dataclasses.fields(input):
            object.__setattr__(copied, field.name, _copy_container(getattr(input, field.name)))
    except Exception:  # the user's own class, and `submit` must not raise
        return input
    return copied


def _copy_container(value: object) -> object:
    return copy(value) if type(value) in (list, dict, set) else value
