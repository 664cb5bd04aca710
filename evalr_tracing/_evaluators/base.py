"""The base class of the built-in evaluators, and their argument checks."""

from abc import ABC, abstractmethod
from time import perf_counter

from opentelemetry import trace
from pydantic import BaseModel

from evalr_tracing._cost.meter import CostMeter
from evalr_tracing._cost.policy import FREE, CostPolicy
from evalr_tracing._model.errors import ConfigError, HandOff
from evalr_tracing._model.verdicts import Verdict


class TypedEvaluator[Input, Value: BaseModel](ABC):
    """Wraps the value from a subclass in a `Verdict`, with its latency, cost and trace id."""

    _version: str

    def __init__(
        self, verdict_type: type[Value], name: str, tracer_provider: trace.TracerProvider | None
    ) -> None:
        self.verdict_type = verdict_type
        self.name = name
        self.tracer_provider = tracer_provider

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.name!r}>"

    @property
    def version(self) -> str:
        """Changes whenever the same input could get another verdict."""
        return self._version

    @property
    def cost_policy(self) -> CostPolicy:
        return FREE

    @abstractmethod
    async def _compute_value(self, input: Input) -> tuple[Value, dict[str, float]]:
        """Return the verdict's value, and the confidence in each field that has one."""

    async def evaluate(self, input: Input, /) -> Verdict[Value]:
        """Evaluate one input now, or raise `HandOff`."""
        started_at = perf_counter()
        with CostMeter() as meter:
            value, confidence = await self._compute_value(input)
        context = trace.get_current_span().get_span_context()
        return Verdict(
            value=value,
            confidence=confidence,
            evaluator=self.name,
            version=self.version,
            latency=perf_counter() - started_at,
            cost=meter.cost,
            trace_id=trace.format_trace_id(context.trace_id) if context.is_valid else None,
        )


def check_model_class(parameter: str, value: object) -> None:
    if not (isinstance(value, type) and issubclass(value, BaseModel) and value.model_fields):
        raise ConfigError(f"{parameter} must be a pydantic model class with fields, not {value!r}.")


def check_probability(parameter: str, value: object) -> None:
    if value is not None and not (isinstance(value, int | float) and 0 <= value <= 1):
        raise ConfigError(f"{parameter} must be from 0 to 1, not {value!r}.")


def check_confidence(confidence: dict[str, float], min_confidence: float | None) -> None:
    for field, value in confidence.items():
        if value < (min_confidence or 0):
            raise HandOff(f"The confidence in {field} is {value:.2f}, below {min_confidence=}.")
