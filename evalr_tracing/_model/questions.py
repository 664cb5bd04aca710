"""A metric asks questions, a judge answers them, and code computes the score."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal, Protocol, runtime_checkable

from evalr_tracing._model.cases import Case
from evalr_tracing._model.errors import EvaluationError
from evalr_tracing._model.parts import Part


@dataclass(frozen=True, slots=True)
class Rubric:
    """The definition of a question and of its possible answers.

    Language models read `text`. The rule and local judges identify a rubric by its `name`.
    """

    name: str
    text: str
    reads: tuple[str, ...]  # the fields of the case that a judge must read
    kind: Literal["yes_no", "choice", "rating"] = "yes_no"
    options: tuple[str, ...] = ()  # a choice's values, or a rating's levels from worst to best
    fault: bool | None = None  # the yes/no answer that counts as a fault and needs a reason


@dataclass(frozen=True, slots=True)
class Question:
    """A rubric applied to one part of the case or, if `part` is None, to the whole case."""

    rubric: Rubric
    part: Part | None = None


@dataclass(frozen=True, slots=True)
class Answer:
    """A bool for yes/no, the option for a choice, or the level from 0 for a rating."""

    value: bool | str | float
    probability: float | None = None  # that this answer is right, if the judge has one
    reason: str | None = None
    cost: float | None = None  # dollars, from a judge with `max_cost`; summed over a request

    def __post_init__(self) -> None:
        if self.cost is not None and not 0 <= self.cost < math.inf:
            raise ValueError(f"cost must be dollars, 0 or more, not {self.cost!r}.")


@runtime_checkable
class Judge(Protocol):
    """The protocol of an object that answers questions about a case.

    A paid judge states the maximum cost of one request in a `max_cost` attribute, and the actual
    cost in `Answer.cost`. Built-in judges declare a `cost_policy`.
    """

    @property
    def name(self) -> str: ...

    @property
    def version(self) -> str:
        """Changes whenever the same question could get another answer."""

    def can_answer(self, rubric: Rubric) -> bool: ...

    async def answer(
        self, case: Case, questions: Sequence[Question]
    ) -> Sequence[Answer | EvaluationError]:
        """Return an answer or an error for each question, in order. Raising fails them all."""


@dataclass(frozen=True, slots=True)
class ClaimAnswer(Answer):
    """Whether one sentence is supported, and the probability that all of its reply is."""

    reply_probability: float = field(kw_only=True)
