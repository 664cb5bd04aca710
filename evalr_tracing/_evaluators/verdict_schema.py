"""Reads the constraints on each field of a verdict type from its JSON schema."""

import inspect
import math
from collections.abc import Mapping
from dataclasses import astuple, dataclass
from typing import Any

from pydantic import BaseModel, PydanticUserError, ValidationError
from pydantic_core import to_json

from evalr_tracing._model.errors import ConfigError, EvaluationError
from evalr_tracing._model.scores import VersionText


@dataclass(frozen=True, slots=True)
class VerdictField:
    name: str
    description: str | None
    json_type: str | None  # "boolean", "integer", "number", "string", ...
    choices: tuple[object, ...]  # the values of a Literal or an Enum
    minimum: float | None
    maximum: float | None
    is_nullable: bool
    has_default: bool

    def format_version_text(self) -> VersionText:
        return VersionText(
            "VerdictField(name={!r}, description={!r}, json_type={!r}, choices={!r}, lowest={!r}, "
            "highest={!r}, may_be_none={!r}, has_default={!r})".format(*astuple(self))
        )


def parse_verdict_fields(verdict_type: type[BaseModel]) -> list[VerdictField]:
    try:
        schema = verdict_type.model_json_schema(by_alias=False)
    except PydanticUserError as error:
        raise ConfigError(f"{verdict_type.__name__} has no JSON schema: {error.message}") from None
    definitions = schema.get("$defs", {})
    properties = _resolve_ref(schema, definitions)["properties"]
    return [
        _parse_field(name, properties.get(name, {}), definitions, not info.is_required())
        for name, info in verdict_type.model_fields.items()
    ]


def get_docstring(verdict_type: type[BaseModel]) -> str | None:
    return inspect.cleandoc(verdict_type.__doc__) if verdict_type.__doc__ else None


def validate_verdict[V: BaseModel](verdict_type: type[V], values: Mapping[str, object]) -> V:
    """Validate a model's answers. An error names the field, and never quotes its value."""
    try:  # in JSON mode, even a strict model accepts an Enum's value for its member
        return verdict_type.model_validate_json(to_json(values), by_alias=False, by_name=True)
    except ValidationError as error:
        causes = (": ".join([*map(str, e["loc"]), e["msg"]]) for e in error.errors())
        raise EvaluationError(
            f"The answer is not a valid {verdict_type.__name__} ({'; '.join(causes)})."
        ) from None


def _resolve_ref(schema: dict[str, Any], definitions: dict[str, Any]) -> dict[str, Any]:
    return {**definitions.get(schema.get("$ref", "").rpartition("/")[2], {}), **schema}


def _parse_field(
    name: str, schema: dict[str, Any], definitions: dict[str, Any], has_default: bool
) -> VerdictField:
    alternatives = [_resolve_ref(option, definitions) for option in schema.get("anyOf", [schema])]
    non_null = [option for option in alternatives if option.get("type") != "null"]
    merged = {**non_null[0], **schema} if len(non_null) == 1 else schema
    choices = merged.get("enum", [merged["const"]] if "const" in merged else [])
    minimum = merged.get("minimum", merged.get("exclusiveMinimum"))
    maximum = merged.get("maximum", merged.get("exclusiveMaximum"))
    if merged.get("type") == "integer":
        if "exclusiveMinimum" in merged:
            minimum = math.floor(merged["exclusiveMinimum"]) + 1
        if "exclusiveMaximum" in merged:
            maximum = math.ceil(merged["exclusiveMaximum"]) - 1
    return VerdictField(
        name,
        merged.get("description"),
        merged.get("type"),
        tuple(choice for choice in choices if choice is not None),
        minimum,
        maximum,
        is_nullable=len(non_null) < len(alternatives) or None in choices,
        has_default=has_default,
    )
