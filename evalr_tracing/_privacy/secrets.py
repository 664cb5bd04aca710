"""Detect secrets by field name, and find their other occurrences.

A masked secret in an answer counts as a leak, so a false positive fails a good answer. Prose, code
and placeholders must therefore stay unchanged.
"""

import re
import string
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

MARKER_START = "[masked: "
KEY_CHARACTERS = string.ascii_letters + string.digits + "_-"

# Names are compared without case or separators, so `X-Api-Key` and `apiKey` are equal.
_SECRET_NAME = re.compile(
    r"(?:pass(?:word|wd|phrase|code)s?|secrets?|credentials?|authorization|token|cookie"
    r"|(?:api|access|secret|private|signing|encryption|session|subscription|master|auth|account"
    r"|license|openai|anthropic)keys?)\d*$"
    r"|^(?:db|user|admin|smtp)?(?:pwd|pass)$|^(?:basic|http|proxy)?auth$|^(?:bearer|cookies|jwt)$"
)
_NON_SECRET_NAME = re.compile(
    r"(?:input|output|prompt|completion|total|per|first|last|next|new|max|stop|start|end|page"
    r"|[eb]os|pad|unk|sep|cls|mask|continuation|cancel(?:lation)?)token$"
    r"|(?:prior|pre)authorization$|fortunecookie$"
)
# Inside a credentials object, these fields hold its owner or scope, which are not secret.
_METADATA_NAME = re.compile(
    r"(?:user|name|login|e?mail|account|owner|id|host|server|domain|endpoint|ur[il]|path|port"
    r"|database|region|location|project|tenant|type|kind|scheme|method|provider|scope|role"
    r"|model|version|env(?:ironment)?|lang(?:uage)?|locale|theme|description|expir[a-z]+)s?$"
)
# These containers also hold plans and preferences, so only random-looking values are secret.
_MIXED_CONTAINER_NAME = re.compile(r"(?:auth|authorization|credential|cookie|token)s?$")
_LETTERS_AND_DIGITS = re.compile(r"(?=\S*\d)(?=\S*[A-Za-z])\S{8,}")
# These names also have non-secret meanings, so the value decides.
AMBIGUOUS_NAMES = {"token", "cookie", "cookies", "credential", "credentials", "authorization"}
_PROSE_VALUE = re.compile(r"\W*+(?!(?i:basic|bearer|token) \S)(?:[^\W\d_]{1,10}+\b[ ,.!?]*+)*+")

# Conventional values for an API key that is required but unused.
DUMMY_VALUE = re.compile(r"(?i:dummy|empty|fake|lm-studio|not[ _-]needed|ollama|test|unused)")
_PLAIN_WORD = re.compile(r"\W*(?:[^\W\d_]{0,19}(?:['-][^\W\d_]{1,19})*|\d{1,3})\W*")


class Replacement(NamedTuple):
    start: int
    end: int
    marker: str


def format_marker(kind: str) -> str:
    return f"{MARKER_START}{kind}]"


@lru_cache(maxsize=4096)
def is_secret_name(name: str) -> bool:
    if len(name) >= 80:
        return False
    normalized = normalize_name(name)
    return bool(_SECRET_NAME.search(normalized)) and not _NON_SECRET_NAME.search(normalized)


def is_secret_field(name: str, value: object) -> bool:
    """`has_password=True`, `cookies=12` and `token="Hello"` are not secret."""
    if not is_secret_name(name) or value is None:
        return False
    if type(value) is str:
        is_prose = name.lower() in AMBIGUOUS_NAMES and _PROSE_VALUE.fullmatch(value)
        return bool(value) and not is_prose
    if type(value) is bool or type(value) is int or type(value) is float:
        return abs(value) >= 1000
    return True


def is_secret_part(parent_name: str, name: str, value: str) -> bool:
    """Whether a field inside the secret `parent_name` is secret. A `username` is not."""
    normalized = normalize_name(name)
    if _METADATA_NAME.search(normalized) and not normalized.endswith(("sessionid", "sid")):
        return False
    return not _MIXED_CONTAINER_NAME.search(normalize_name(parent_name)) or bool(
        _LETTERS_AND_DIGITS.fullmatch(value)
    )


def is_distinctive(secret: str) -> bool:
    """Whether text that follows a word like "password" is a value, not more of the sentence."""
    return len(secret) >= 6 and not _PLAIN_WORD.fullmatch(secret)


def is_searchable_secret(secret: str) -> bool:
    """Whether a known secret can be masked at every occurrence without masking ordinary words."""
    is_common_word = (len(secret) < 9 and secret.isalpha()) or DUMMY_VALUE.fullmatch(secret)
    return 6 <= len(secret) < 10_000 and not is_common_word


def normalize_name(name: str) -> str:
    return "".join(filter(str.isalnum, name.lower()))


def find_known_secret(text: str, secret: str) -> Iterator[Replacement]:
    """A short secret such as 123456 may be part of a longer number or word by chance."""
    end = 0
    while (start := text.find(secret, end)) >= 0:  # not a pattern, which `re` would cache
        end = start + len(secret)
        is_inside = text[start - 1 : start].isalnum() or text[end : end + 1].isalnum()
        if len(secret) >= 12 or not is_inside:
            yield Replacement(start, end, format_marker("secret"))
