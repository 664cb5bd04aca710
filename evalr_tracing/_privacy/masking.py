"""Mask content before it reaches the store, an exporter, a sink or a judge."""

from collections.abc import Callable, Collection
from contextvars import ContextVar
from typing import Any
from weakref import ref

from pydantic_core import PydanticSerializationError, to_json

from evalr_tracing._logging import log_once
from evalr_tracing._privacy.fragments import (
    find_serialized_fragments,
    mask_fragments,
    may_contain_serialized_fragments,
)
from evalr_tracing._privacy.keys import MIN_KEY_LENGTH
from evalr_tracing._privacy.replacements import (
    apply_replacements,
    find_secret_patterns,
    may_contain_secret_patterns,
)
from evalr_tracing._privacy.secrets import (
    Replacement,
    find_known_secret,
    format_marker,
    is_secret_field,
)
lazy from evalr_tracing._model.records import TraceRecord
lazy from evalr_tracing._privacy.numbering import Numbering, numbering_by_trace
lazy from evalr_tracing._privacy.pii import (
    find_validated_identifiers,
    may_contain_validated_identifiers,
)
lazy from evalr_tracing._privacy.pii.identifier import normalize_value

type Mask = Callable[[str], str]

MASK_FAILURE_MARKER = "[withheld: the mask function failed]"
_MAX_INLINE_FIELDS = 8
_MAX_IDENTIFIER_LENGTH = 50  # a value up to this length is labelled by its field's name
_MIN_IDENTIFIER = 10**7  # an integer with fewer digits is no card number or national id
_MIN_MASKED_LENGTH = 5  # as in `pwd=1`
_MAX_CACHED_TEXTS = 1000  # bounds the cache of a long-running trace

application_mask: ContextVar[Mask | None] = ContextVar("evalr_tracing.mask", default=None)
# Calls inside the mask function are not traced, because masking their spans would recurse.
is_masking = ContextVar("evalr_tracing.inside_mask", default=False)


class Masker:
    """Masks known `secrets`, secret patterns and validated identifiers, then applies `mask`.

    All maskers of one `trace` give an identifier the same marker.
    """

    def __init__(
        self,
        mask: Mask | None = None,
        secrets: Collection[str] = (),
        trace: TraceRecord | None = None,
    ) -> None:
        self._mask = mask
        self.secrets = [*secrets]
        self._trace = ref(trace) if trace else None  # weak, because a trace may hold its masker
        self._numbering: Numbering | None = None
        self._identifier_count = 0
        # Spans pass the same texts and passages to each other.
        self._cache: dict[object, str] = {}
        self._last_passages: tuple[list[str], str] = ([], "[]")

    def mask_text(self, text: str) -> str:
        return self._repeat_for_new_identifiers(self._mask_text_once, text)

    def mask_value(self, value: Any) -> Any:
        """Mask each string of a JSON-like value. An unchanged value may be returned uncopied."""
        return self._repeat_for_new_identifiers(self._mask_value_once, value)

    def mask_to_json(self, value: Any) -> str:
        """Serialize with masking."""
        return self._repeat_for_new_identifiers(self._serialize, value)

    def mask_fragments(self, value: Any) -> Any:
        """Mask only the texts that are split over blocks or events, without the user's `mask`."""
        return mask_fragments(value, self._find_replacements)

    def _repeat_for_new_identifiers[T](self, mask: Callable[[Any], T], value: Any) -> T:
        """An identifier that its label revealed may also occur earlier, without the label."""
        masked = mask(value)
        if self._numbering and len(self._numbering.markers) > self._identifier_count:
            self._identifier_count = len(self._numbering.markers)
            self._cache.clear()
            self._last_passages = [], "[]"
            return mask(value)
        return masked

    def _mask_value_once(self, value: Any) -> Any:
        value = self.mask_fragments(value)
        if not self._serialize_if_clean(value):
            return self._mask_strings(value)
        for field, item in value.items() if type(value) is dict else ():
            # The spans of a case or turn repeat these, and need no second scan.
            if type(item) is str and len(item) > _MAX_IDENTIFIER_LENGTH:
                self._cache["", item] = item
            elif field == "retrieval_context" and item:
                self._last_passages = item, to_json(item).decode()
        return value

    def _serialize(self, value: Any, field: str = "") -> str:
        """A small dict is masked field by field, to reuse the cache."""
        value_type = type(value)
        if value_type is str:
            return to_json(self._mask_text_once(value, field)).decode()
        if value_type is int and value < _MIN_IDENTIFIER:
            return str(value)
        if value_type is dict and 0 < len(value) <= _MAX_INLINE_FIELDS and not self.secrets:
            pieces = ["{"]
            for name, item in value.items():
                if not _is_plain_key(name):
                    break
                pieces += '"', name, '":', self._serialize(item, name), ","
            else:
                pieces[-1] = "}"
                return "".join(pieces)
        passages, json = self._last_passages
        if value != passages:
            masked = self.mask_fragments({field: value})[field]
            data = self._serialize_if_clean(masked) or to_json(self._mask_strings(masked, field))
            json = data.decode()
            if value_type is list and {*map(type, value)} == {str}:
                self._last_passages = value, json
        return json

    def _serialize_if_clean(self, value: object) -> bytes | None:
        """The fast path: the value's JSON if one scan shows that it needs no masking."""
        if self._mask:
            return None
        try:
            json = to_json(value)
            for secret in self.secrets:
                if to_json(secret)[1:-1] in json:
                    return None
        except PydanticSerializationError, UnicodeError:  # a lone surrogate
            return None
        is_suspect = may_contain_secret_patterns(json) or may_contain_validated_identifiers(json)
        return None if is_suspect or may_contain_serialized_fragments(json) else json

    def _mask_strings(self, value: Any, field: str = "") -> Any:
        value_type = type(value)
        if value_type is str:
            return self._mask_text_once(value, field)
        if value_type is dict:
            return {
                self._mask_key(key): self._mask_strings(item, key) for key, item in value.items()
            }
        if value_type is list:
            return [self._mask_strings(item, field) for item in value]
        if value_type is int and _MIN_IDENTIFIER <= value < 10**19:
            identifiers = self._find_identifiers(str(value), field)
            return identifiers[0].marker if identifiers else value
        return value

    def _mask_key(self, key: Any) -> Any:
        """Identifier keys skip `mask`, which could map distinct keys to one."""
        if type(key) is not str or not key.isidentifier():
            return self._mask_strings(key)
        return key if _is_plain_key(key) and not self.secrets else self._mask_builtin(key)

    def _mask_text_once(self, text: str, field: str = "") -> str:
        field = field if len(text) <= _MAX_IDENTIFIER_LENGTH else ""
        if (masked := self._cache.get(key := (field, text))) is None:
            if len(self._cache) > _MAX_CACHED_TEXTS:
                self._cache.clear()
            masked = self._mask_builtin(text, field)
            masked = self._cache[key] = (
                _apply_user_mask(self._mask, masked) if self._mask else masked
            )
        return masked

    def _mask_builtin(self, text: str, field: str = "") -> str:
        replacements = self._find_replacements(text, field)
        replacements += find_serialized_fragments(text, self._find_replacements)
        text = apply_replacements(text, replacements)
        return text if text.isascii() else replace_lone_surrogates(text)

    def _find_replacements(self, text: str, field: str = "") -> list[Replacement]:
        if len(text) < _MIN_MASKED_LENGTH:
            return []
        known = [found for secret in self.secrets for found in find_known_secret(text, secret)]
        return known + find_secret_patterns(text) + self._find_identifiers(text, field)

    def _find_identifiers(self, text: str, field: str) -> list[Replacement]:
        if not may_contain_validated_identifiers(text.encode("ascii", "replace")):
            return []
        trace = self._trace() if self._trace else None
        if self._numbering is None:
            numbering = Numbering()
            self._numbering = (
                numbering_by_trace.setdefault(trace, numbering) if trace else numbering
            )
        label, thread_id = f"{field}: ", trace.thread_id if trace else None
        text, replacements = label + text, []
        for start, end, kind, _ in find_validated_identifiers(text, self._numbering.markers):
            if start >= len(label):
                value = normalize_value(text[start:end])
                marker = self._numbering.assign_marker(kind, value, thread_id)
                replacements.append(Replacement(start - len(label), end - len(label), marker))
        return replacements


def _is_plain_key(key: str) -> bool:
    """Whether a dictionary key is too short for an API key, and has no digit of an identifier."""
    return len(key) < MIN_KEY_LENGTH and key.replace("_", "").isalpha()


def _apply_user_mask(mask: Mask, text: str) -> str:
    token = is_masking.set(True)
    try:
        return replace_lone_surrogates(str.__str__(mask(text)))  # TypeError for a non-string
    except Exception as error:
        error_type = type(error).__name__  # the message may contain the unmasked text
        log_once(f"mask= must return a string, but gave {error_type}. Content is withheld.")
        return MASK_FAILURE_MARKER
    finally:
        is_masking.reset(token)


def replace_lone_surrogates(text: str) -> str:
    """Replace lone surrogates, such as half an emoji, which no encoder accepts."""
    try:
        text.encode()
    except UnicodeEncodeError:
        return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    return text


def mask_text(text: str) -> str:
    """Mask secrets and identifiers and, on the worker, apply the application's `mask=`."""
    return Masker(application_mask.get()).mask_text(text)


def mask_value(value: Any) -> Any:
    """As `mask_text`, for a JSON-like value, whose secret-named fields are masked too.

    Pass all fields of a case in one call, so that an identifier has the same marker in each.
    """
    return Masker(application_mask.get()).mask_value(_mask_secret_fields(value))


def _mask_secret_fields(value: Any) -> Any:
    """Also converts to the exact types that `Masker` reads."""
    if isinstance(value, dict | frozendict):
        marker = format_marker("secret")
        return {
            str(key): marker if is_secret_field(str(key), item) else _mask_secret_fields(item)
            for key, item in value.items()
        }
    if isinstance(value, list | tuple):
        return [_mask_secret_fields(item) for item in value]
    return str.__str__(value) if isinstance(value, str) else value
