"""Normalize ids, names and tags to text that every database can store and index."""

import re
from hashlib import sha256

from evalr_tracing._privacy.masking import replace_lone_surrogates
from evalr_tracing._privacy.replacements import apply_replacements, mask_secret_patterns
from evalr_tracing._privacy.secrets import Replacement, format_marker
lazy from evalr_tracing._privacy import pii

_MAX_LABEL_LENGTH = 256
_TWO_DIGITS = re.compile(r"\d\d")  # every identifier has them, and most names do not


def to_storable_text(text: str) -> str:
    """Replace NUL, which PostgreSQL rejects, and lone surrogates."""
    return replace_lone_surrogates(text).replace("\0", "\u2400")


def normalize_label(value: object) -> str:
    """A truncated or masked label ends in a hash, so that distinct labels stay distinct."""
    text = to_storable_text(str(value))
    masked = mask_secret_patterns(text)
    if len(text) <= _MAX_LABEL_LENGTH and masked == text:
        return text
    return masked[: _MAX_LABEL_LENGTH - 12] + sha256(text.encode()).hexdigest()[:12]


def normalize_name(value: object) -> str:
    """Also mask identifiers: unlike an id, a name or tag need not stay distinct."""
    text = str(value)
    if _TWO_DIGITS.search(text):
        matches = pii.find_validated_identifiers(text)
        markers = [Replacement(start, end, format_marker(kind)) for start, end, kind, _ in matches]
        text = apply_replacements(text, markers)
    return normalize_label(text)
