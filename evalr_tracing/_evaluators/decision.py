"""`DecisionEvaluator`, which asks a decision model one question for each field of a verdict."""

import json
from collections.abc import Callable
from dataclasses import dataclass

from opentelemetry.trace import TracerProvider
from pydantic import BaseModel

from evalr_tracing._cost.policy import CostPolicy
from evalr_tracing._evaluators import base, verdict_schema
from evalr_tracing._evaluators.input_text import format_headings, serialize_fields
from evalr_tracing._evaluators.verdict_schema import VerdictField
from evalr_tracing._model.errors import ConfigError, EvaluationError, HandOff
from evalr_tracing._model.questions import Answer
from evalr_tracing._model.scores import VersionText, compute_version
from evalr_tracing._model.text import to_snake_case
from evalr_tracing._privacy.masking import mask_text
from evalr_tracing.judges.decision.judge import DEFAULT_DECISION_MODEL, DecisionJudge
from evalr_tracing.judges.decision.protocols import MAX_OPTIONS, DecisionQuestion
from evalr_tracing.judges.remote.errors import ContextLengthError


@dataclass(frozen=True, slots=True)
class _FieldQuestion:
    question: DecisionQuestion
    values: dict[str, object]  # of a choice field, by option
    scale: float | None  # a float field's value is this times the probability of yes

    def convert_answer(self, answer: Answer, threshold: float) -> tuple[object, float | None]:
        """Return the field's value, and the confidence in it."""
        if self.values:
            return self.values[str(answer.value)], answer.probability
        probability = answer.probability or 1.0
        # Rounding removes the floating-point error of 1 - (1 - p), which could cross `threshold`.
        p_yes = round(probability if answer.value else 1 - probability, 12)
        if self.scale is not None:
            return p_yes * self.scale, None
        return (True, p_yes) if p_yes >= threshold else (False, round(1 - p_yes, 12))

    def format_version_text(self) -> VersionText:
        question = self.question.format_version_text()
        return VersionText(f"_Asked(ask={question}, values={self.values}, scale={self.scale})")


class DecisionEvaluator[Input: BaseModel, Value: BaseModel](base.TypedEvaluator[Input, Value]):
    """Gets a verdict, and the confidence in each field, with one request to a decision model.

    It asks about each bool, Literal, Enum, bounded int, and float from 0 to a bound. Other fields
    keep their defaults. It hands off when a confidence is below `min_confidence`, or the input is
    too long for the model. To set a URL, a key or a price, pass a `DecisionJudge` as `model`.
    """

    def __init__(
        self,
        verdict_type: type[Value],
        *,
        inputs: type[Input],
        model: str | DecisionJudge = DEFAULT_DECISION_MODEL,
        boolean_threshold: float | None = None,
        min_confidence: float | None = None,
        instructions: str | None = None,
        name: str | None = None,
        formatter: Callable[[Input], str] | None = None,
        tracer_provider: TracerProvider | None = None,
    ) -> None:
        base.check_model_class("verdict_type", verdict_type)
        base.check_model_class("inputs", inputs)
        base.check_probability("boolean_threshold", boolean_threshold)
        base.check_probability("min_confidence", min_confidence)
        if not isinstance(model, str | DecisionJudge):
            raise ConfigError(
                f'model must be a name such as "{DEFAULT_DECISION_MODEL}", or a '
                f"DecisionJudge(name, base_url=, api_key=), not a {type(model).__name__}."
            )
        default_name = f"{to_snake_case(verdict_type.__name__)}-decision"
        super().__init__(verdict_type, name or default_name, tracer_provider)
        self.inputs = inputs
        self.boolean_threshold = 0.5 if boolean_threshold is None else boolean_threshold
        self.min_confidence = min_confidence
        self._formatter = formatter
        self._fields = _build_field_questions(verdict_type, instructions)
        self._judge = DecisionJudge(model) if isinstance(model, str) else model
        self._headings = format_headings(inputs)
        fields = {name: field.format_version_text() for name, field in self._fields.items()}
        self._version = compute_version(
            self._judge.name, fields, self._headings, self.boolean_threshold, min_confidence
        )

    @property
    def cost_policy(self) -> CostPolicy:
        return self._judge.cost_policy

    async def _compute_value(self, input: Input) -> tuple[Value, dict[str, float]]:
        questions = {name: field.question for name, field in self._fields.items()}
        try:
            answers = await self._judge.ask_questions(self._format_state(input), questions)
        except ContextLengthError as error:
            raise HandOff(str(error)) from None
        values, confidences = {}, {}
        for name, answer in answers.items():
            if isinstance(answer, EvaluationError):
                raise answer
            field = self._fields[name]
            values[name], confidence = field.convert_answer(answer, self.boolean_threshold)
            if confidence is not None:
                confidences[name] = confidence
        base.check_confidence(confidences, self.min_confidence)
        return verdict_schema.validate_verdict(self.verdict_type, values), confidences

    def _format_state(self, input: Input) -> str:
        if self._formatter:
            return mask_text(self._formatter(input))
        texts = serialize_fields(input, self.inputs)
        return "\n\n".join(
            f"{heading}\n{texts[name]}" for name, heading in self._headings.items() if name in texts
        )


def _build_field_questions(
    verdict_type: type[BaseModel], background: str | None
) -> dict[str, _FieldQuestion]:
    shared = {"goal": verdict_schema.get_docstring(verdict_type), "background": background}
    questions = {}
    for field in verdict_schema.parse_verdict_fields(verdict_type):
        texts = {"field": field.name, "question": field.description, **shared}
        if question := _build_question(field, {key: text for key, text in texts.items() if text}):
            questions[field.name] = question
        elif not field.has_default:
            raise ConfigError(
                f"A decision model cannot generate {verdict_type.__name__}.{field.name}. "
                "Give the field a default, or use DspyJudge."
            )
    if not questions:
        raise ConfigError(
            f"{verdict_type.__name__} has no field that a decision model can generate: "
            "a bool, a Literal, an Enum, an int with both bounds or a float from 0 to a bound."
        )
    return questions


def _build_question(field: VerdictField, instructions: dict[str, str]) -> _FieldQuestion | None:
    if 2 <= len(values := _map_options_to_values(field)) <= MAX_OPTIONS["choice"]:
        return _FieldQuestion(DecisionQuestion("choice", instructions, tuple(values)), values, None)
    is_scaled = field.json_type == "number" and field.minimum == 0 and field.maximum
    if (field.json_type == "boolean" or is_scaled) and not (field.is_nullable or field.choices):
        return _FieldQuestion(DecisionQuestion("yes_no", instructions), {}, field.maximum)
    return None


def _map_options_to_values(field: VerdictField) -> dict[str, object]:
    choices, minimum, maximum = field.choices, field.minimum, field.maximum
    if field.json_type == "integer" and not choices and minimum is not None and maximum is not None:
        # One option over the limit is enough to reject a range of any size.
        choices = tuple(range(int(minimum), int(maximum) + 1)[: MAX_OPTIONS["choice"] + 1])
    values = {c if isinstance(c, str) else json.dumps(c): c for c in choices}
    if values and field.is_nullable:
        values["none of these" if "none" in values else "none"] = None
    return values
