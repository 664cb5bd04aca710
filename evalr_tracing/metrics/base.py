"""The base classes of metrics: option validation, versioning and result construction."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from enum import Enum
from functools import cached_property
from typing import Any, Self

from evalr_tracing._cost.policy import FREE, CostPolicy
from evalr_tracing._model.errors import (
    RECOMMENDED_JUDGE,
    ConfigError,
    InvalidTestCaseError,
    suggest_name,
)
from evalr_tracing._model.questions import Answer, Question, Rubric
from evalr_tracing._model.scores import Fault, MetricResult, compute_version
from evalr_tracing._model.signatures import get_signature
from evalr_tracing._model.text import to_snake_case

type AnsweredQuestions = Sequence[tuple[Question, Answer]]

# Error hints for options that deepeval's metrics accept and these do not.
_UNSUPPORTED_OPTION_HINTS = {
    "model": f'Give the collection a judge, such as judge="{RECOMMENDED_JUDGE}".',
    "strict_mode": "Raise the threshold instead.",
    "window_size": "Leave it out: the judge reads the whole conversation.",
    "include_reason": "Leave it out: every score has a reason.",
    "async_mode": "Leave it out: metrics always run in the background.",
    "verbose_mode": "Leave it out: `evalr-tracing scores` shows each reason.",
}


class Metric:
    """A stateless scorer. A score passes when its value is at least `threshold`."""

    threshold: float = 0.5
    required_fields: tuple[str, ...] = ()
    reference_fields: tuple[str, ...] = ()  # the required fields that must not be blank
    multi_turn: bool = False
    cost_policy: CostPolicy = FREE  # of the calls that it makes itself

    def __new__(cls, /, *_: Any, **options: Any) -> Self:
        parameters = get_signature(cls.__init__).parameters
        if all(parameter.kind is not parameter.VAR_KEYWORD for parameter in parameters.values()):
            for option in sorted(options.keys() - parameters.keys()):
                hint = _UNSUPPORTED_OPTION_HINTS.get(option)
                hint = hint or suggest_name(option, parameters.keys() - {"self"})
                raise ConfigError(f"{cls.__name__} has no option {option!r}. {hint}")
        return super().__new__(cls)

    def __init__(self, *, threshold: float | None = None, name: str | None = None) -> None:
        self.name = to_snake_case(type(self).__name__)
        if name is not None:
            self.name = self._validate_text("name", name)
        if threshold is not None:
            if not isinstance(threshold, int | float) or not 0 <= threshold <= 1:
                raise self._build_config_error(f"threshold must be from 0 to 1, not {threshold!r}.")
            self.threshold = float(threshold)

    def __repr__(self) -> str:
        return f"{type(self).__name__}(name={self.name!r}, threshold={self.threshold})"

    @property
    def score_names(self) -> tuple[str, ...]:
        return (self.name,)

    @cached_property
    def version(self) -> str:
        """A hash of the class name, the threshold, the rubrics and the options."""
        return compute_version(type(self).__name__, self.threshold, self._get_version_inputs())

    def _get_version_inputs(self) -> object:
        """The options that affect the score. Their repr must be equal in every process."""
        return ()

    def _build_result(
        self,
        value: float,
        reason: str | None,
        faults: Iterable[Fault] = (),
        confidence: float | None = None,
    ) -> MetricResult:
        return MetricResult(
            self.name,
            float(value),
            passed=value >= self.threshold,
            reason=reason,
            confidence=confidence,
            faults=tuple(faults),
            evaluator=self.name,
            version=self.version,
        )

    def _build_config_error(self, cause: str) -> ConfigError:
        return ConfigError(f"{self.name}: {cause}")

    def _validate_text(self, option: str, value: object) -> str:
        if isinstance(value, Enum):
            value = value.value
        if not isinstance(value, str) or not value.strip():
            raise self._build_config_error(
                f"{option} must be text that is not empty, not {value!r}."
            )
        return value.strip()

    def _validate_texts(self, option: str, value: object) -> tuple[str, ...]:
        """Normalize a string or an iterable of strings to a non-empty tuple."""
        if isinstance(value, set | frozenset):
            value = sorted(value, key=str)
        items = value if isinstance(value, Iterable) and not isinstance(value, str) else [value]
        if texts := tuple(self._validate_text(option, item) for item in items):
            return texts
        raise self._build_config_error(f"{option} must hold at least one item.")


class JudgedMetric(Metric, ABC):
    """A metric whose questions are sent to the judge, batched with the rest of its collection."""

    rubrics: tuple[Rubric, ...]
    empty_case_error = InvalidTestCaseError  # raised when the case has no part to judge

    @abstractmethod
    def build_questions(self, case: Any) -> list[Question]: ...

    @abstractmethod
    def compute_result(self, case: Any, answered: AnsweredQuestions) -> MetricResult:
        """Compute the result from the answers to all questions, or raise `EvaluationError`."""

    def _get_version_inputs(self) -> object:
        return self.rubrics


class ComputedMetric(Metric, ABC):
    """A metric that computes its results without the collection's judge."""

    @abstractmethod
    async def measure(self, case: Any) -> list[MetricResult]: ...
