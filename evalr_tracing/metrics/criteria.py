"""Metrics that rate a case by criteria written in natural language."""

from collections.abc import Iterable
from enum import Enum

from evalr_tracing._model.cases import ConversationalTestCase, LLMTestCase
from evalr_tracing._model.errors import ConfigError, InvalidTestCaseError, suggest_name
from evalr_tracing._model.questions import Question, Rubric
from evalr_tracing._model.text import to_snake_case
from evalr_tracing.metrics.judged import RatingMetric

_LEVELS = ("not met", "mostly not met", "half met", "mostly met", "fully met")
_TURN_FIELDS = ("retrieval_context", "tools_called")


class _CriteriaMetric(RatingMetric):
    _subject: str
    _field_by_param: frozendict[str, str]  # the field for each valid item of evaluation_params
    _implicit_fields: tuple[str, ...] = ()
    _turn_fields: tuple[str, ...] = ()  # read from each turn, so not required on the case

    def __init__(
        self,
        name: str,
        criteria: str | None = None,
        *,
        evaluation_steps: Iterable[str] | None = None,
        evaluation_params: Iterable[str | Enum] | None = None,
        rubric: Iterable[object] | None = None,
        threshold: float | None = None,
    ) -> None:
        if not isinstance(name, str) or not to_snake_case(name):
            raise ConfigError(f"{type(self).__name__}'s first argument is its name, not {name!r}.")
        super().__init__(threshold=threshold, name=to_snake_case(name))
        if criteria is None and evaluation_steps is None:
            raise self._build_config_error("pass criteria=, evaluation_steps= or both.")
        reads = self.required_fields
        if evaluation_params is not None:
            fields = map(
                self._resolve_field, self._validate_texts("evaluation_params", evaluation_params)
            )
            reads = tuple(dict.fromkeys((*self._implicit_fields, *fields)))
            self.required_fields = tuple(field for field in reads if field not in self._turn_fields)
        rates_answer = self.multi_turn or "actual_output" in reads
        self.reference_fields = tuple(
            field
            for field in self.required_fields
            if field.startswith("expected_") or not rates_answer
        )
        # The request may also hold the fields that other metrics of the collection read.
        text = (
            f"Reading only {', '.join(reads)}, rate how well "
            f"{self._subject if rates_answer else 'the case'} meets these criteria alone."
        )
        if criteria is not None:
            text += f" {self._validate_text('criteria', criteria)}"
        if evaluation_steps is not None:
            steps = enumerate(self._validate_texts("evaluation_steps", evaluation_steps), 1)
            text += " Check in order: " + " ".join(f"({n}) {step}" for n, step in steps)
        levels = _LEVELS if rubric is None else self._parse_levels(rubric)
        # The prefix keeps a user's name from colliding with a rubric of the rule judge.
        self.rubrics = (Rubric(f"meets_{self.name}", text, reads, "rating", levels),)

    def _resolve_field(self, param: str) -> str:
        if field := self._field_by_param.get(to_snake_case(param)):
            return field
        raise self._build_config_error(
            f"evaluation_params names {param!r}. {suggest_name(param, self._field_by_param)}"
        )

    def _parse_levels(self, rubric: Iterable[object]) -> tuple[str, ...]:
        """Descriptions from worst to best, or deepeval's `Rubric` objects in any order."""
        if not isinstance(rubric, str) and isinstance(rubric, Iterable):
            ordered = sorted(rubric, key=lambda level: getattr(level, "score_range", ()))
            levels = self._validate_texts(
                "rubric", [getattr(x, "expected_outcome", x) for x in ordered]
            )
            if len(set(levels)) == len(levels) > 1:
                return levels
        raise self._build_config_error(
            "rubric must list two or more different levels, from worst to best."
        )


class GEval(_CriteriaMetric):
    """Rates the output by your `criteria`, reading the fields in `evaluation_params`."""

    required_fields = ("input", "actual_output")
    _subject = "the output"
    _field_by_param = frozendict({field: field for field in LLMTestCase.model_fields})


class ConversationalGEval(_CriteriaMetric):
    """Rates the assistant's side of a conversation by your `criteria`."""

    multi_turn = True
    required_fields = _implicit_fields = ("turns",)
    _subject = "the assistant, over the whole conversation,"
    _turn_fields = _TURN_FIELDS
    _field_by_param = frozendict(
        {field: field for field in (*ConversationalTestCase.model_fields, *_TURN_FIELDS)},
        role="turns",
        content="turns",
    )

    def build_questions(self, case: ConversationalTestCase) -> list[Question]:
        reads_passages = "retrieval_context" in self.rubrics[0].reads
        if reads_passages and all(turn.retrieval_context is None for turn in case.turns):
            raise InvalidTestCaseError(
                f"{self.name} needs retrieval_context, which no turn has. "
                "Set it with update_current_trace, or on a Turn."
            )
        return super().build_questions(case)
