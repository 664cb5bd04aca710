"""Rules that attach a collection to spans by their name, kind or attributes."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from difflib import get_close_matches
from fnmatch import fnmatchcase

from evalr_tracing._logging import log_once
from evalr_tracing._model.errors import ConfigError

_KINDS = ("agent", "chain", "embedding", "guardrail", "llm", "reranker", "retriever", "tool")
# The names that `observe` and tracing backends use for the keys `kind` and `name`.
_KEY_CORRECTIONS = {"type": "kind", "span_type": "kind", "span_kind": "kind", "span_name": "name"}


@dataclass(frozen=True, slots=True)
class SpanInfo:
    """The span data that a rule can match."""

    name: str
    kind: str
    attributes: Mapping[str, object]


type When = Mapping[str, object] | Callable[[SpanInfo], bool]


class SpanRule:
    """A `when=` setting: a function of the span, or values that must all match.

    The keys are `name`, `kind` and the names of attributes. A string may hold `*`. A list, in the
    rule or in the attribute, matches by any of its items.
    """

    def __init__(self, when: When) -> None:
        if not callable(when) and not (isinstance(when, Mapping) and when):
            raise ConfigError(
                f'when= takes a function or a rule like {{"kind": "llm"}}, not {when!r}.'
            )
        self._when = when if callable(when) else _validate_rule(_flatten_keys(when))

    def matches(self, span: SpanInfo) -> bool:
        if callable(self._when):
            return bool(self._when(span))
        for key, allowed_values in self._when.items():
            value = getattr(span, key) if key in ("name", "kind") else span.attributes.get(key)
            if not _match_value(value, allowed_values):
                return False
        return True


def _flatten_keys(table: Mapping[str, object], prefix: str = "") -> dict[str, object]:
    """TOML reads an unquoted `gen_ai.agent.name` as nested tables."""
    flat: dict[str, object] = {}
    for key, value in table.items():
        if isinstance(value, Mapping):
            is_wrapper = not prefix and key == "attributes"
            flat |= _flatten_keys(value, "" if is_wrapper else f"{prefix}{key}.")
        else:
            flat[f"{prefix}{key}"] = value
    return flat


def _validate_rule(rule: Mapping[str, object]) -> dict[str, list[object]]:
    """Map each key to its allowed values. Raise for a rule that can never match."""
    values_by_key: dict[str, list[object]] = {}
    for key, expected in rule.items():
        allowed_values = (
            list(expected) if isinstance(expected, list | tuple | set | frozenset) else [expected]
        )
        if not allowed_values or not all(
            isinstance(allowed, str | int | float) for allowed in allowed_values
        ):
            raise ConfigError(
                f"when= takes text, a number or a list of them for {key!r}, not {expected!r}."
            )
        if correction := _KEY_CORRECTIONS.get(key.lower().replace(".", "_")):
            raise ConfigError(f"when= has no key {key!r}. Write {correction!r}.")
        field = key.lower() if key.lower() in ("name", "kind") else key
        values_by_key[field] = (
            [_normalize_kind(allowed) for allowed in allowed_values]
            if field == "kind"
            else allowed_values
        )
    if not values_by_key:
        raise ConfigError('when= has an empty rule. Use one like {"kind": "llm"}.')
    return values_by_key


def _normalize_kind(value: object) -> str:
    """`observe(type=...)` accepts custom kinds, so a probable typo only logs a warning."""
    kind = str(value).lower()
    if (
        kind not in _KINDS
        and "*" not in kind
        and (close_matches := get_close_matches(kind, _KINDS, n=1))
    ):
        log_once(f"when= has the unknown kind {kind!r}. Did you mean {close_matches[0]!r}?")
    return kind


def _match_value(value: object, allowed_values: list[object]) -> bool:
    if isinstance(value, list | tuple):
        return any(_match_value(item, allowed_values) for item in value)
    if value in allowed_values:
        return True
    for allowed in allowed_values if isinstance(value, str) else ():
        # Only `*` is a wildcard: routes contain literal `[id]` and `?`.
        if isinstance(allowed, str) and "*" in allowed:
            pattern = allowed.replace("[", "[[]").replace("?", "[?]")
            if fnmatchcase(str(value), pattern):
                return True
    return False
