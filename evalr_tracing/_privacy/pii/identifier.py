"""A detected identifier, and helpers that read the label before it."""

import re
from typing import NamedTuple


class Identifier(NamedTuple):
    start: int
    end: int
    kind: str
    confidence: float


VALIDATED_CONFIDENCE = 0.98  # a checksum or a strict format matches
HEURISTIC_CONFIDENCE = 0.9  # only the pattern and the context match


_WORD_BOUNDARY = re.compile(r"_|(?<=[a-z])(?=[A-Z])")  # inside `order_id` and `orderId`
_SEPARATORS = re.compile(r"\W+")


def get_prefix(text: str, start: int) -> str:
    """The words just before `start`, in lowercase. It excludes any masking marker."""
    prefix = text[max(0, start - 48) : start].rpartition("]")[2]
    return _WORD_BOUNDARY.sub(" ", prefix).lower()


def normalize_value(text: str) -> str:
    """An identifier without its separators, so that it is equal however it is written."""
    return _SEPARATORS.sub("", text).upper()


# A number with one of these labels is not personal, even if it passes a checksum.
_REFERENCE = re.compile(
    r"\b(?:order|invoice|ticket|tracking|reference|ref|case|serial|sku|isbn|ean|upc|part|model"
    r"|version|build|release|firmware|section|confirmation|booking|transaction|item|product"
    r"|shipment|parcel|timestamp|error|v|trace|span|seed|imei|gtin|barcode"
    r"|(?:request|session|message|event|job|run|user|customer|file) id)s?"
    r"(?:\W{1,3}(?:number|no|id|code|is|was)){0,3}\W{0,6}$"
)


def has_reference_label(prefix: str) -> bool:
    return bool(_REFERENCE.search(prefix))
