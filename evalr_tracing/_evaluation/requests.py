"""`EvaluationRequest`, which every entry point builds, and the targets that it can name."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Protocol

from pydantic import BaseModel

from evalr_tracing._cost.limits import BudgetLimits
from evalr_tracing._cost.meter import CommitCost
from evalr_tracing._model.questions import Judge
from evalr_tracing._model.records import Fields
from evalr_tracing._model.scores import Subject
from evalr_tracing._model.verdicts import Evaluator
from evalr_tracing.metrics.collection import MetricCollection

type Budgets = tuple[BudgetLimits, ...]


@dataclass(frozen=True, slots=True)
class ResolvedCollection:
    """A collection, with the judge, budgets and sample rate that apply to it."""

    collection: MetricCollection
    judge: Judge
    budgets: Budgets = ()
    sample_rate: float = 1.0

    @property
    def name(self) -> str:
        return self.collection.name


@dataclass(frozen=True, slots=True)
class ResolvedEvaluator:
    """An evaluator of an `OnlineEvaluation`, under a name that is unique within it."""

    name: str
    evaluator: Evaluator
    budgets: Budgets
    type_names: Mapping[type[BaseModel], str]


@dataclass(slots=True)
class EvaluationRequest:
    target: ResolvedCollection | ResolvedEvaluator
    subject: Subject
    input: object  # for a collection, a test case or its JSON
    metric_names: tuple[str, ...]
    timeout: float
    is_admitted: bool = False  # an earlier attempt has been counted against the budgets
    work_id: str | None = None  # of its row in the store, if it is durable
    history: list[Fields] | None = None  # of its stored thread, for a case that has none


class BudgetAccount(Protocol):
    """Where an evaluation is charged. Both methods may raise `BudgetExceededError`."""

    async def admit(self, request: EvaluationRequest) -> Callable[[], None]:
        """Count one evaluation, and return the function that refunds it."""

    async def reserve(self, request: EvaluationRequest, max_cost: float | None) -> CommitCost: ...
