"""Copy any value into JSON-like data, within size limits and without side effects.

Strings are shared, not copied. No `__repr__`, property or iterator of the value ever runs.
"""

import dataclasses
import json
import re
import sys
from collections import ChainMap, UserDict, deque
from collections.abc import AsyncIterator, Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum
from functools import lru_cache
from itertools import chain, islice
from math import isfinite
from numbers import Number
from pathlib import PurePath
from string.templatelib import Interpolation, Template
from types import MappingProxyType, MemberDescriptorType, SimpleNamespace
from typing import Any
from urllib.parse import quote, quote_plus
from uuid import UUID

from evalr_tracing._model.text import render_template
from evalr_tracing._privacy import secrets
from evalr_tracing._privacy.secrets import is_secret_field, is_secret_name, is_secret_part
lazy from evalr_tracing._model.media import MEDIA_MARKER, is_media_file

MAX_TEXT = 100_000  # characters in one string
MAX_SIZE = 500_000  # characters in one value, counting each item as ITEM_SIZE
MAX_JUDGED_SIZE = 4_000_000  # the same for a test case, whose strings have no limit of their own
MAX_DEPTH = 32
ITEM_SIZE = 25
_MAX_OBJECT_DEPTH = 3  # plain objects reference clients, pools and the rest of the program
_OVERFLOW_SIZE = 20_000  # allowed past the limit, for short fields that follow a large one
_MAX_ROWS = 100  # of a table
_MAX_SECRETS = 300  # encodings of secrets recorded for one trace
_MIN_TEXT = 1000  # characters of a string that are kept whatever the remaining size
_BULK_TEXT = 1_000_000  # a longer string is bulk data, of which a shorter prefix is kept
_SMALL_INT = 2**29  # a smaller integer needs no bit-length check
_MIN_BATCH = 8  # a shorter list is faster to copy item by item
_MAX_FLAT_ITEMS = MAX_TEXT // ITEM_SIZE
_MAX_SAFE_KEYS = 4096

_NO_REPR = "repr=False"
_FORMATTABLE_TYPES = (str, float, Decimal, date, time, datetime)  # `format` runs no user code
_OPAQUE_TYPES: Any = (Iterator, AsyncIterator, Callable)
_NUMBER_TYPES = frozenset((int, float, bool))
_VALUE_KEYS = ("value", "Value")
_PLACEHOLDER = re.compile(r"<[\w ,]+>|\[(?:cut|masked): .*\]")
_COOKIE = re.compile(r"(?:^|; )([\w.-]+)=([^;\s]+)")

_safe_keys: set[str] = set()  # cache of short keys that are not secret names

type Copier = Callable[[Snapshot, Any], Any]


class Snapshot:
    """Copies values against one size budget, and adds their secrets to `secrets_found`."""

    def __init__(
        self, secrets_found: set[str], size: int = MAX_SIZE, max_text: int = MAX_TEXT
    ) -> None:
        self.remaining_size = size
        self.is_truncated = False
        self._object_depth = 0
        self._secrets = secrets_found
        self._max_text = max_text
        self._ancestor_ids: list[int] = []

    def copy_value(self, value: Any) -> Any:
        value_type: type = type(value)
        if value_type is str:
            return self._copy_text(value)
        if value is None or value_type is bool or (value_type is int and abs(value) < _SMALL_INT):
            return value
        if value_type is float:
            return _copy_float(self, value)
        is_container = value_type is dict or value_type is list
        if is_container and (flat := copy_flat_value(value)) and flat[1] < self.remaining_size:
            self.remaining_size -= flat[1]
            return flat[0]
        ancestor_ids = self._ancestor_ids
        if id(value) in ancestor_ids:
            return "<cycle>"
        if len(ancestor_ids) >= MAX_DEPTH:
            return self._mark_truncation("nested too deeply")
        ancestor_ids.append(id(value))
        try:
            if value_type is dict:
                return self.copy_fields(value.items())
            if value_type is list:
                return self._copy_items(value)
            return _select_copier(value_type)(self, value)
        except Exception:  # a broken object, or a container that another thread is changing
            return _format_placeholder(self, value)
        finally:
            ancestor_ids.pop()

    def copy_fields(self, items: Iterable[tuple[Any, Any]]) -> dict[str, Any]:
        copy: dict[str, Any] = {}
        for key, value in items:
            if self.remaining_size <= -_OVERFLOW_SIZE:
                copy["…"] = self._mark_truncation("more fields")
                break
            if type(key) is not str or key not in _safe_keys:
                key = self._copy_key(key)
                # Headers and variables also come as {"name": "Authorization", "value": ...}.
                name = _find_pair_name(copy) if key in _VALUE_KEYS else key
                if is_secret_field(name, value):
                    value = self._mask_secret(name, value)
            if type(value) is str and len(value) < _MIN_TEXT:
                self.remaining_size -= len(value) + ITEM_SIZE
                copy[key] = value
            else:
                self.remaining_size -= ITEM_SIZE
                copy[key] = None if value is None else self.copy_value(value)
        return copy

    def _copy_key(self, key: object) -> str:
        name = key if type(key) is str and len(key) < _MIN_TEXT else str(self.copy_value(key))
        if len(name) > ITEM_SIZE:
            self.remaining_size -= len(name)
        elif not is_secret_name(name) and name not in _VALUE_KEYS:
            if len(_safe_keys) >= _MAX_SAFE_KEYS:
                _safe_keys.clear()
            _safe_keys.add(name)
        return name

    def _copy_items(self, values: Any) -> list[Any]:
        if len(values) > _MIN_BATCH and (messages := self._copy_flat_messages(values)):
            return messages
        if len(values) == 2 and type(values) is list and _is_header(*values):
            return [self.copy_value(values[0]), self._mask_secret(*values)]
        copy: list[Any] = []
        flag = None  # of a command line, such as --password
        for value in values:
            if self.remaining_size <= 0:
                copy.append(self._mark_truncation(f"{len(values) - len(copy):,} more items"))
                break
            if type(value) is str and len(value) < _MIN_TEXT:
                self.remaining_size -= len(value) + ITEM_SIZE
                is_secret = flag and value[:1] != "-" and is_secret_field(flag, value)
                copy.append(self._mask_secret(flag, value) if flag and is_secret else value)
                flag = value[2:] if value[:2] == "--" and "=" not in value else None
            else:
                self.remaining_size -= ITEM_SIZE
                copy.append(self.copy_value(value))
        return copy

    def _copy_flat_messages(self, values: Any) -> list[Any] | None:
        """Copy a list of string-valued dictionaries with no Python-level loop, or return None."""
        if len(values) * ITEM_SIZE > self.remaining_size or {*map(type, values)} != {dict}:
            return None
        copy = [*map(dict.copy, values)]
        texts = [*chain.from_iterable(map(dict.values, copy))]
        if {*map(type, texts)} != {str} or not _safe_keys.issuperset(chain.from_iterable(copy)):
            return None
        lengths = [*map(len, texts)]
        size = sum(lengths) + ITEM_SIZE * (len(copy) + len(texts))
        if size >= self.remaining_size or (size > self._max_text and max(lengths) > self._max_text):
            return None
        self.remaining_size -= size
        return copy

    def _copy_tuple(self, values: tuple[Any, ...]) -> Any:
        if names := getattr(type(values), "_fields", None):
            return self.copy_fields(zip(names, values, strict=True))
        match values:
            case (str() as name, value) if len(name) < _MIN_TEXT and is_secret_field(name, value):
                return [self.copy_value(name), self._mask_secret(name, value)]  # a header
        return self._copy_items(values)

    def _copy_text(self, text: str) -> str:
        if (length := len(text)) > _MIN_TEXT:
            limit = min(self._max_text, self.remaining_size)
            if length > MAX_TEXT and is_media_file(text):
                text = MEDIA_MARKER  # so that a large image does not put its case over the limit
            elif length > limit:
                limit = limit // 10 if length > _BULK_TEXT else limit
                kept = truncate_text(text, max(_MIN_TEXT, limit))
                text = kept + self._mark_truncation(f"{length - len(kept):,} more characters")
        self.remaining_size -= len(text)
        return text

    def _mark_truncation(self, description: str) -> str:
        self.is_truncated = True
        return f"[cut: {description}]"

    def _mask_secret(self, name: str, value: Any) -> str:
        """Return a marker, and record `value` so that it is masked in answers and exceptions."""
        # A tuple is (username, password).
        parts = value[-1:] if type(value) is tuple else value if type(value) is list else [value]
        for part in parts[:_MAX_SECRETS]:
            part = part.decode(errors="replace") if type(part) is bytes else part
            for field, text in _iter_strings(part if type(part) is str else self.copy_value(part)):
                if len(self._secrets) >= _MAX_SECRETS:
                    break
                if field is None or is_secret_part(name, field, text):
                    self._secrets.update(_get_encodings(text))
        return secrets.format_marker("secret")

    def _copy_object(self, value: object) -> Any:
        if self._object_depth >= _MAX_OBJECT_DEPTH:
            return _format_placeholder(self, value)
        self._object_depth += 1
        try:
            public = [item for item in _iter_attributes(value) if not item[0].startswith("_")]
            return self.copy_fields(public) if public else _format_placeholder(self, value)
        finally:
            self._object_depth -= 1

    def _copy_model(self, model: Any) -> Any:
        extra = model.__pydantic_extra__
        fields = model.__dict__ | extra if extra else model.__dict__
        if (flat := copy_flat_value(fields)) and flat[1] < self.remaining_size:
            self.remaining_size -= flat[1]
            return flat[0]
        return self.copy_fields(fields.items())

    def _copy_hinted_fields(self, values: dict[str, Any], hints: dict[str, str]) -> Any:
        """Copy fields whose declaration, rather than their name, may mark a secret."""
        for name, hint in hints.items():
            value = values.get(name)
            if hint == _NO_REPR:  # which also hides long texts and ids
                is_secret = type(value) is str and is_secret_part("auth", name, value)
            else:
                is_secret = is_secret_field(hint, value)
            if is_secret:
                values[name] = self._mask_secret(hint, value)
        return self.copy_fields(values.items())

    def _copy_case(self, case: Any) -> Any:
        values = case.__dict__ | (case.__pydantic_extra__ or {})
        return self.copy_fields([item for item in values.items() if item[1] is not None])

    def _copy_interpolation(self, interpolation: Interpolation[Any]) -> object:
        name, value = interpolation.expression, interpolation.value
        if is_secret_field(name, value):
            return self._mask_secret(name, value)
        if type(value) in _FORMATTABLE_TYPES:
            return value
        copy = self.copy_value(value)
        return json.dumps(copy, ensure_ascii=False) if type(copy) in (dict, list) else copy

    def _copy_array(self, array: Any) -> Any:
        if array.size * ITEM_SIZE <= self.remaining_size:
            return self.copy_value(array.tolist())
        items = self._copy_items(array.flat[:_MAX_ROWS].tolist())
        return [*items, self._mark_truncation(f"shape {array.shape}")]

    def _copy_table(self, table: Any) -> Any:
        head = table.head(_MAX_ROWS)
        rows = self._copy_items(head.to_dict("records") if table.ndim == 2 else head.tolist())
        omitted = len(table) - len(head)
        return [*rows, self._mark_truncation(f"{omitted:,} more rows")] if omitted else rows


def copy_flat_value(value: Any) -> tuple[Any, int] | None:
    """The fast path: a copy and its size if `value` is flat and has no secret, else None."""
    value_type = type(value)
    if value_type is list and 2 != len(value) < _MAX_FLAT_ITEMS:  # two strings may be a header
        copy, size = value.copy(), ITEM_SIZE * len(value)
        for item in copy:
            if type(item) is not str or item.startswith("--"):
                return None
            size += len(item)
    elif value_type is dict and _safe_keys.issuperset(value):
        copy, size = value.copy(), ITEM_SIZE * len(value)
        for name, item in copy.items():
            if type(item) is str:
                size += len(item)
            elif type(item) is list and (flat := copy_flat_value(item)):
                copy[name] = flat[0]
                size += flat[1]
            elif item is not None and not (
                type(item) in _NUMBER_TYPES and -_SMALL_INT < item < _SMALL_INT  # false for NaN
            ):
                return None
    else:
        return None
    return (copy, size) if size < MAX_TEXT else None


def truncate_text(text: str, limit: int) -> str:
    """Truncate at a word boundary, because a partial API key would escape pattern masking."""
    last_word = max(0, limit - 256)
    return text[:last_word] + text[last_word:limit].rstrip(secrets.KEY_CHARACTERS)


def _is_header(name: object, value: object) -> bool:
    """Whether a two-item list is a secret header, unlike the tags ["password", "reset"]."""
    if type(name) is not str or type(value) is not str or len(name) >= _MIN_TEXT:
        return False
    return is_secret_name(name) and is_secret_part("auth", name, value.rpartition(" ")[2])


def _find_pair_name(fields: dict[str, Any]) -> str:
    for key in ("name", "key", "Name", "Key"):
        if type(label := fields.get(key)) is str and len(label) < _MIN_TEXT:
            return label
    return ""


def _iter_strings(copy: Any, field: str | None = None) -> Iterator[tuple[str | None, str]]:
    """Yield each string and integer in `copy`, with the name of its innermost field."""
    if type(copy) is dict:
        for name, item in copy.items():
            yield from _iter_strings(item, name)
    elif type(copy) is list:
        for item in copy:
            yield from _iter_strings(item, field)
    elif type(copy) is int:
        yield field, str(copy)
    elif type(copy) is str and not _PLACEHOLDER.fullmatch(copy):
        yield field, copy
        if "=" in copy:
            yield from _COOKIE.findall(copy)


def _get_encodings(secret: str) -> tuple[str, ...]:
    """Return `secret` verbatim, and as escaped by `repr`, JSON and URL encoding."""
    scheme, _, rest = secret.partition(" ")
    secret = rest if scheme.lower() in ("basic", "bearer", "token") else secret
    if not secrets.is_searchable_secret(secret):
        return ()
    if not secret.strip(secrets.KEY_CHARACTERS):
        return (secret,)
    in_urls = (encode(secret, safe="", errors="replace") for encode in (quote, quote_plus))
    return secret, repr(secret)[1:-1], json.dumps(secret)[1:-1], *in_urls


def _get_secret_hints(fields: Mapping[str, Any]) -> dict[str, str]:
    """A key is often declared with `alias="OPENAI_API_KEY"`, or with `repr=False`."""
    hints = {}
    for name, field in fields.items():
        alias = getattr(field, "validation_alias", None)
        if type(alias) is str and is_secret_name(alias):
            hints[name] = alias
        elif not field.repr:
            hints[name] = _NO_REPR
    return hints


def _iter_attributes(value: object) -> Iterator[tuple[str, Any]]:
    with suppress(AttributeError):
        yield from islice(object.__getattribute__(value, "__dict__").items(), 1000)
    for base in type(value).__mro__:
        for name, slot in vars(base).items() if "__slots__" in vars(base) else ():
            if type(slot) is MemberDescriptorType:
                with suppress(AttributeError):
                    yield name, slot.__get__(value)


def _format_placeholder(_: Snapshot, value: object) -> str:
    return f"<{type(value).__name__}>"


def _copy_float(_: Snapshot, number: float) -> float | str:
    """Strict JSON has no NaN or infinity."""
    return float(number) if isfinite(number) else str(float(number))


def _copy_integer(snapshot: Snapshot, number: int) -> int | str:
    return int(number) if number.bit_length() <= 256 else _format_placeholder(snapshot, number)


_COPIERS_BY_BASE: list[tuple[Any, Copier]] = [
    (Enum, lambda s, member: s.copy_value(member.value)),
    (Template, lambda s, value: s._copy_text(render_template(value, s._copy_interpolation))),
    (str, lambda s, text: s.copy_value(str.__str__(text))),
    (int, _copy_integer),
    (float, _copy_float),
    (dict, lambda s, mapping: s.copy_fields(dict.items(mapping))),
    (frozendict, lambda s, mapping: s.copy_fields(frozendict.items(mapping))),
    (list, lambda s, values: s._copy_items(list.__getitem__(values, slice(MAX_JUDGED_SIZE)))),
    (tuple, Snapshot._copy_tuple),
    ((set, frozenset, deque, type({}.keys()), type({}.values())), Snapshot._copy_items),
    ((bytes, bytearray, memoryview), lambda _, data: f"<{len(data):,} bytes>"),
    ((date, time), lambda _, timestamp: timestamp.isoformat()),
    ((timedelta, UUID, PurePath, range, Number), lambda s, value: s.copy_value(str(value))),
    (BaseException, lambda s, e: {"type": type(e).__name__, "args": s.copy_value(e.args)}),
    (UserDict, lambda s, mapping: s.copy_value(vars(mapping)["data"])),
    (ChainMap, lambda s, mapping: s.copy_value(mapping.maps)),
    (SimpleNamespace, Snapshot._copy_object),
]


@lru_cache(maxsize=1024)
def _select_copier(value_type: type) -> Copier:
    """Libraries are matched by module name, to avoid importing them."""
    library = str(value_type.__module__).partition(".")[0]
    if {base.__name__ for base in value_type.__mro__} & {"_SecretBase", "SecretStr"}:  # pydantic
        return lambda s, secret: s._mask_secret("", vars(secret)["_secret_value"])
    if hasattr(value_type, "__pydantic_fields_set__"):
        if getattr(value_type, "__pydantic_root_model__", False):
            return lambda s, model: s.copy_value(model.root)
        if library == "evalr_tracing":
            return Snapshot._copy_case
        if hints := _get_secret_hints(value_type.model_fields):  # type: ignore[attr-defined]
            return lambda s, m: s._copy_hinted_fields(vars(m) | (m.model_extra or {}), hints)
        return Snapshot._copy_model
    if library == "numpy" and hasattr(value_type, "tolist"):
        return Snapshot._copy_array
    if library == "pandas" and value_type.__name__ in ("DataFrame", "Series"):
        return Snapshot._copy_table
    if dataclasses.is_dataclass(value_type):
        hints = _get_secret_hints(value_type.__dataclass_fields__)
        return lambda s, value: s._copy_hinted_fields(dict(_iter_attributes(value)), hints)
    for bases, copier in _COPIERS_BY_BASE:
        if issubclass(value_type, bases):
            return copier
    # Any other mapping may be reading from a disk or a server.
    is_headers = issubclass(value_type, Mapping) and "Headers" in value_type.__name__
    if is_headers or value_type is MappingProxyType:
        return lambda s, mapping: s.copy_fields(mapping.items())
    if issubclass(value_type, _OPAQUE_TYPES) or library in sys.stdlib_module_names:
        return _format_placeholder
    return Snapshot._copy_object
