"""Read JSON values as facts: each object is a record, and each of its scalar fields a clause."""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import pairwise

from pydantic_core import from_json

from evalr_tracing.judges.rules.faithfulness.quantities import MONEY, UNIT_BY_SPELLING, Quantity
from evalr_tracing.judges.rules.faithfulness.tokens import (
    NEGATION,
    SEPARATOR,
    Token,
    TokenKind,
    create_quantity_token,
    tokenize,
)

type JsonValue = dict[str, JsonValue] | list[JsonValue] | str | int | float | bool | None

_MAX_FIELD_LENGTH = 80  # characters; a longer string is prose
_MAX_FIELD_COUNT = 60  # a larger object is split, so that comparing with it takes bounded time
_MAX_SUFFIX_LENGTH = 3
_MAX_INHERITED_TOKENS = 8
_KEY_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[^\W\dA-Z_]+|\d+")
_MONEY_KEY = re.compile(r"price|cost|amount|fee|fare|balance|charge|refund|salary|total$", re.I)
_IDENTITY_KEY = re.compile(r"(?:id|name|number|title)$", re.IGNORECASE)
_BOOLEAN_STRINGS = {"true": True, "yes": True, "false": False, "no": False, "none": False}


@dataclass(slots=True)
class Record:
    """The scalar fields of one JSON object."""

    fields: list[str] = field(default_factory=list)  # "key: value"
    tokens: list[Token] = field(default_factory=list)
    # The terms of each boolean or null field's key, and the field's value.
    flags: list[tuple[tuple[str, ...], bool | None]] = field(default_factory=list)
    implied_quantities: list[Quantity] = field(default_factory=list)  # the sizes of collections


def parse_json(value: JsonValue) -> JsonValue:
    """Return the object or array that a JSON string encodes, and any other value unchanged."""
    if isinstance(value, str) and value[:20].lstrip().startswith(("{", "[")):
        with suppress(ValueError, TypeError):  # TypeError is for a lone surrogate
            parsed: JsonValue = from_json(value)
            return parsed
    return value


def split_key(key: str) -> str:
    """Return the words of a key in camel case or snake case."""
    return " ".join(_KEY_WORD.findall(key)).lower()


def iter_records(
    value: JsonValue, key: str = "", inherited: tuple[Token, ...] = ()
) -> Iterator[Record | str]:
    """Yield a record for each object in `value`, and each long string as prose.

    A nested record starts with `inherited`, the tokens that identify its parents, and its `key`.
    """
    record = Record(tokens=[*inherited, *_tokenize_key(key), SEPARATOR])
    if isinstance(value, dict) and len(set(map(type, value.values()))) == 1:
        record.implied_quantities.append(Quantity(len(value)))  # a mapping, as of days to hours
    children: list[tuple[str, JsonValue]] = []
    for name, item in value.items() if isinstance(value, dict) else [(key, value)]:
        if isinstance(item, list):
            record.implied_quantities.append(Quantity(len(item)))
        for element in item if isinstance(item, list) else [item]:
            if isinstance(element, dict | list):
                children.append((name, element))
            elif isinstance(element, str) and _is_prose(element):
                yield element
            else:
                if len(record.fields) == _MAX_FIELD_COUNT:
                    yield record
                    record = Record(tokens=[*inherited, *_tokenize_key(key), SEPARATOR])
                value_tokens = _add_field(record, name, element)
                if _IDENTITY_KEY.search(name):
                    inherited = (*inherited, *value_tokens)[-_MAX_INHERITED_TOKENS:]
    yield record
    for name, child in children:
        yield from iter_records(child, name, inherited)


def _is_prose(text: str) -> bool:
    return len(text) > _MAX_FIELD_LENGTH or (text.endswith(".") and text.count(" ") >= 2)


def _add_field(record: Record, key: str, value: str | float | None) -> list[Token]:
    """Append a scalar field to `record`, and return the tokens of its value."""
    key_tokens = _tokenize_key(key)
    flag = _BOOLEAN_STRINGS.get(value.lower(), value) if isinstance(value, str) else value
    if flag is None or isinstance(flag, bool):
        record.flags.append((tuple(token.term for token in key_tokens), flag))
        record.fields.append(
            f"{split_key(key)}: {'unknown' if flag is None else str(flag).lower()}"
        )
        if flag is not None:
            record.tokens += [*[NEGATION] * (not flag), *key_tokens, SEPARATOR]
        return []
    text = str(value).replace("_", " ")
    value_tokens = [_apply_key_unit(token, key) for token in tokenize(text)]
    record.fields.append(f"{split_key(key)}: {value}" if key else str(value))
    record.tokens += [*key_tokens, *value_tokens, SEPARATOR]
    return value_tokens


@lru_cache(maxsize=4_096)
def _tokenize_key(key: str) -> tuple[Token, ...]:
    words = split_key(key).split()
    # Prose writes keys such as "TakeOut" and "WiFi" as one word.
    compounds = [
        first + second
        for first, second in pairwise(words[-2:])
        if len(second) <= _MAX_SUFFIX_LENGTH
    ]
    tokens = tokenize(" ".join([*words, *compounds]))
    return tuple(token for token in tokens if token.kind is not TokenKind.SEPARATOR)


def _apply_key_unit(token: Token, key: str) -> Token:
    if token.quantity is None or token.quantity.unit:
        return token
    return create_quantity_token(token.quantity._replace(unit=_get_key_unit(key)), token.text)


@lru_cache(maxsize=4_096)
def _get_key_unit(key: str) -> str:
    """Return the unit that a key such as `weight_kg` or `price` gives its value."""
    *qualifiers, last_word = split_key(key).split() or [""]
    if qualifiers and "per" not in qualifiers and last_word not in ("min", "year", "month", "day"):
        for spelling in (last_word, last_word.removesuffix("s")):
            if spelling in UNIT_BY_SPELLING:
                return UNIT_BY_SPELLING[spelling]
    return MONEY if _MONEY_KEY.search(key) else ""
