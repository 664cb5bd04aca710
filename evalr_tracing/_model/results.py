"""What an evaluation returns: scores or a failure for each metric."""

from dataclasses import dataclass
from typing import Any, NamedTuple, Self

from evalr_tracing._model.errors import (
    BudgetExceededError,
    EvaluationError,
    HandedOffError,
    JudgeUnavailableError,
    SanitizedError,
)
from evalr_tracing._model.scores import Score
from evalr_tracing._model.verdicts import Verdict


class MetricScores(NamedTuple):
    """The scores of one metric or evaluator. A typed verdict has one for each field."""

    name: str
    scores: tuple[Score, ...]
    verdict: Verdict[Any] | None = None


class EvaluationFailure(NamedTuple):
    """Why one metric or evaluator has no score. `reason` is already masked."""

    name: str
    reason: str
    error_type: type[EvaluationError] = SanitizedError
    exhausted_budget: str | None = None
    retry_after: float = 0.0  # this field and the next are those of `JudgeUnavailableError`
    attempted: bool = False

    @property
    def message(self) -> str:
        return f"{self.name}: {self.reason}" if self.name else self.reason

    @property
    def is_outage(self) -> bool:
        return issubclass(self.error_type, JudgeUnavailableError)


@dataclass(frozen=True, slots=True)
class EvaluationResult:
    outcomes: tuple[MetricScores | EvaluationFailure, ...] = ()
    cost: float | None = 0.0  # dollars, or None if unknown
    is_admitted: bool = False  # the budgets have counted this evaluation
    transferred: bool = False  # another process evaluates it, and stores the scores

    @classmethod
    def from_reason(cls, reason: str) -> Self:
        """A failure that concerns no particular metric."""
        return cls((EvaluationFailure("", reason),))

    def __add__(self, later: EvaluationResult) -> EvaluationResult:
        cost = None if self.cost is None or later.cost is None else self.cost + later.cost
        outcomes = self.outcomes + later.outcomes
        return EvaluationResult(outcomes, cost, later.is_admitted, later.transferred)

    @property
    def scores(self) -> tuple[Score, ...]:
        return tuple(s for o in self.outcomes if isinstance(o, MetricScores) for s in o.scores)

    @property
    def failures(self) -> list[EvaluationFailure]:
        return [outcome for outcome in self.outcomes if isinstance(outcome, EvaluationFailure)]

    @property
    def errors(self) -> tuple[str, ...]:
        """Why each metric without a score has none."""
        return tuple(failure.message for failure in self.failures)

    @property
    def over_budget(self) -> str | None:
        """The reason, if a budget rejected any metric."""
        return next((f.reason for f in self.failures if f.error_type is BudgetExceededError), None)

    def split_outages(self) -> tuple[EvaluationResult, list[EvaluationFailure]]:
        """The final outcomes, and the failures that a retry may resolve, longest delay first."""
        outages = [failure for failure in self.failures if failure.is_outage]
        if not outages:
            return self, outages
        final = tuple(outcome for outcome in self.outcomes if outcome not in outages)
        outages.sort(key=lambda failure: -failure.retry_after)
        return EvaluationResult(final, self.cost, self.is_admitted), outages


@dataclass(frozen=True, slots=True)
class OnlineResult:
    """The result for one input of an `OnlineEvaluation`.

    `skipped` names the evaluators that the budget rejected, and `handed_off` those that declined.
    Each of `errors` starts with the name of an evaluator or a sink.
    """

    key: str
    sampled: bool
    verdicts: tuple[Verdict[Any], ...] = ()
    skipped: tuple[str, ...] = ()
    handed_off: tuple[str, ...] = ()
    errors: tuple[str, ...] = ()

    @classmethod
    def from_result(cls, key: str, result: EvaluationResult) -> Self:
        verdicts, skipped, handed_off, errors = [], [], [], []
        for outcome in result.outcomes:
            if isinstance(outcome, MetricScores):
                verdicts += [outcome.verdict] if outcome.verdict else []
            elif outcome.error_type is BudgetExceededError:
                skipped.append(outcome.name)
            elif outcome.error_type is HandedOffError:
                handed_off.append(outcome.name)
            else:
                errors.append(outcome.message)
        return cls(key, True, tuple(verdicts), tuple(skipped), tuple(handed_off), tuple(errors))
