"""Convert a typed verdict to one metric result for each of its fields."""

import math
from decimal import Decimal
from enum import Enum
from functools import lru_cache
from typing import Annotated, Any, Literal, Union, get_args, get_origin

from pydantic import BaseModel
from pydantic_core import to_json

from evalr_tracing._model.errors import EvaluationError
from evalr_tracing._model.scores import DataType, MetricResult
from evalr_tracing._model.text import to_snake_case
from evalr_tracing._model.verdicts import Verdict
from evalr_tracing._privacy.masking import mask_text
from evalr_tracing._privacy.pii import redact_text

_MAX_TEXT_LENGTH = 500


def convert_verdict(verdict: Verdict[Any], type_name: str | None = None) -> list[MetricResult]:
    """One result for each non-empty field, named `type.field`.

    Text is masked, redacted, and truncated to the length that score backends accept.
    """
    verdict_type: type = type(verdict.value)
    prefix = type_name or to_snake_case(verdict_type.__name__)
    results = []
    for field, choices in _get_choices_by_field(verdict_type).items():
        field_value = getattr(verdict.value, field)
        if field_value is None or field_value == "":
            continue
        value, data_type = _convert_value(field_value, choices)
        if isinstance(value, float) and not math.isfinite(value):
            raise EvaluationError(f"{prefix}.{field} is {value}, not a finite number.")
        results.append(
            MetricResult(
                f"{prefix}.{field}",
                value,
                data_type,
                confidence=verdict.confidence.get(field),
                evaluator=verdict.evaluator,
                version=verdict.version,
            )
        )
    return results


@lru_cache(maxsize=256)
def _get_choices_by_field(verdict_type: type[BaseModel]) -> dict[str, tuple[object, ...]]:
    return {name: _get_choices(info.annotation) for name, info in verdict_type.model_fields.items()}


def _get_choices(annotation: object) -> tuple[object, ...]:
    """The values of its Literals and Enums. With `use_enum_values`, a field holds those."""
    if get_origin(annotation) is Literal:
        return tuple(c.value if isinstance(c, Enum) else c for c in get_args(annotation))
    if isinstance(annotation, type) and issubclass(annotation, Enum):
        return tuple(member.value for member in annotation)
    if hasattr(annotation, "__value__"):  # an alias, as in `type Tone = Literal[...]`
        return _get_choices(annotation.__value__)
    if get_origin(annotation) in (Union, Annotated):
        return tuple(choice for part in get_args(annotation) for choice in _get_choices(part))
    return ()


def _convert_value(
    value: object, choices: tuple[object, ...]
) -> tuple[bool | float | str, DataType]:
    if isinstance(value, Enum):
        return str(value.value), "CATEGORICAL"
    if isinstance(value, bool):
        return value, "BOOLEAN"
    if isinstance(value, str | int | float) and value in choices:
        return str(value), "CATEGORICAL"
    if isinstance(value, int | float | Decimal):
        return float(value), "NUMERIC"
    if not isinstance(value, str):
        value = to_json(value, fallback=str).decode()
    return redact_text(mask_text(value))[:_MAX_TEXT_LENGTH], "TEXT"
