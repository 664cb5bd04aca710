"""Serializes an evaluator's input for a remote model: masked, escaped and untruncated."""

import re

from pydantic import BaseModel

from evalr_tracing._model.errors import EvaluationError
from evalr_tracing._privacy.masking import mask_value
from evalr_tracing.judges.remote.escaping import dump_escaped_json, escape_characters

_HEADING = re.compile("#(?=# )")  # a heading starts the section of a field


def serialize_fields(input: object, inputs: type[BaseModel]) -> dict[str, str]:
    """Serialize each field that `inputs` declares as one line of JSON."""
    if not isinstance(input, BaseModel) or inputs.model_fields.keys() - type(input).model_fields:
        raise EvaluationError(f"The input must be a {inputs.__name__}, not {type(input).__name__}.")
    values = input.model_dump(
        mode="json", include=set(inputs.model_fields), by_alias=False, fallback=str, warnings=False
    )
    return {name: _dump_json(value) for name, value in mask_value(values).items()}


def format_headings(inputs: type[BaseModel]) -> dict[str, str]:
    return {
        name: f"## {name}: {info.description}" if info.description else f"## {name}"
        for name, info in inputs.model_fields.items()
    }


def serialize_value(value: object) -> str:
    return _dump_json(mask_value(value))


def _dump_json(value: object) -> str:
    return escape_characters(dump_escaped_json(value), _HEADING)
