"""Typed verdicts, and the evaluators that return them."""

from typing import Annotated, Any, Protocol, Self, runtime_checkable

from pydantic import BaseModel, ConfigDict, Field, model_validator


class Verdict[V: BaseModel](BaseModel):
    """An evaluator's typed answer, with the confidence in each field and the cost."""

    model_config = ConfigDict(frozen=True, defer_build=True)

    value: V
    confidence: dict[str, Annotated[float, Field(ge=0, le=1)]] = Field(default_factory=dict)
    evaluator: str
    version: str
    latency: float = 0.0
    cost: Annotated[float, Field(ge=0, allow_inf_nan=False)] | None = None
    trace_id: str | None = None

    @model_validator(mode="after")
    def _check_confidence_keys(self) -> Self:
        if self.confidence and (unknown := self.confidence.keys() - type(self.value).model_fields):
            raise ValueError(f"confidence names fields that the verdict lacks: {sorted(unknown)}")
        return self


@runtime_checkable
class Evaluator(Protocol):
    """The protocol of an object that returns a typed verdict for an input, or raises `HandOff`.

    It reports its cost in `Verdict.cost`, and may state the maximum cost of one evaluation
    in a `max_cost` attribute. Built-in evaluators declare a `cost_policy`.
    """

    @property
    def name(self) -> str: ...

    @property
    def version(self) -> str: ...

    @property
    def verdict_type(self) -> type[BaseModel]: ...

    async def evaluate(self, input: Any, /) -> Verdict[Any]: ...
