"""Read live SDK objects on the application's thread, without running any of their code."""

from typing import Any, cast

from evalr_tracing._model.records import Fields

_NO_FIELDS = cast("Fields", frozendict())
_MAX_MODEL_TYPES = 1024

_model_types: set[type] = set()  # pydantic models whose attributes are safe to read directly


def get_fields(value: Any) -> Fields:
    """A dictionary itself, or an object's stored attributes. A property could block on I/O."""
    fields: Fields = value
    try:
        if (value_type := type(value)) in _model_types:
            fields = value.__dict__
            return {**fields, **extra} if (extra := value.__pydantic_extra__) else fields
        if value_type is dict or value_type is frozendict:
            return fields
        if not value_type.__dictoffset__:
            return _NO_FIELDS
        if _register_model_type(value_type):
            return get_fields(value)
        return cast("Fields", object.__getattribute__(value, "__dict__"))
    except Exception:  # a proxy, or an object that is not initialized
        return _NO_FIELDS


def _register_model_type(value_type: Any) -> bool:
    has_default_lookup = value_type.__getattribute__ is object.__getattribute__
    if not has_default_lookup or not hasattr(value_type, "__pydantic_extra__"):
        return False
    if len(_model_types) >= _MAX_MODEL_TYPES:
        _model_types.clear()
    _model_types.add(value_type)
    return True


def get_items(value: object) -> list[Fields]:
    """The fields of each item of a list, or none if `value` is not a list."""
    return [*map(get_fields, value)] if type(value) is list else []


def get_string(fields: Fields, *keys: str) -> str:
    """The first non-empty string under one of `keys`, else an empty string."""
    for key in keys:
        if type(value := fields.get(key)) is str and value:
            return value
    return ""


def get_count(fields: Fields, *keys: str) -> int:
    """The first positive integer under one of `keys`, else 0."""
    for key in keys:
        if type(value := fields.get(key)) is int and value > 0:
            return value
    return 0


def build_usage(
    model: str,
    input_tokens: int,
    output_tokens: int,
    cache_read: int = 0,
    cache_write: int = 0,
    response_id: str = "",
) -> Fields:
    """Span details, without what is unknown. Input includes cached tokens, output reasoning.

    No request has zero input tokens, so all-zero counts mean that the server reported none.
    """
    usage: Fields = {"model": model} if model else {}
    if input_tokens or output_tokens:
        usage |= {"input_tokens": input_tokens, "output_tokens": output_tokens}
        if response_id:
            usage["response_id"] = response_id
    if cache_read:
        usage["cache_read_tokens"] = cache_read
    if cache_write:
        usage["cache_write_tokens"] = cache_write
    return usage
