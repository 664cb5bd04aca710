"""Detect and redact personal identifiers in text."""

import re
import string
from collections.abc import Container, Iterator

from evalr_tracing._privacy.numbering import NUMBERED_MARKER
from evalr_tracing._privacy.pii import addresses, birth_dates, network, numbers
from evalr_tracing._privacy.pii.identifier import VALIDATED_CONFIDENCE, Identifier
from evalr_tracing._privacy.replacements import (
    apply_replacements,
    mask_secret_patterns,
    merge_ranges,
)
from evalr_tracing._privacy.secrets import Replacement

_CONTEXT_LENGTH = 80  # an identifier and its label are within this many characters of a digit
_DIGIT_CLUSTER = re.compile(rf"\d(?:\D{{0,{2 * _CONTEXT_LENGTH}}}+\d)*+")
_NUMERIC_DETECTORS = (
    numbers.find_document_numbers,
    birth_dates.find_birth_dates,
    network.find_ip_addresses,
    numbers.find_phone_numbers,
    addresses.find_street_addresses,
)

# In a text's shape, a digit is "0", a capital is "A", and any byte of a separator is a space. That
# includes the bytes of a non-ASCII space or dash, and of an escaped line break.
_SHAPES = {
    **dict.fromkeys(string.digits, "0"),
    **dict.fromkeys(string.ascii_uppercase, "A"),
    **dict.fromkeys(" .-\n\r\t\\nrt?", " "),
}
_SHAPE_TABLE = bytes(ord(_SHAPES.get(chr(byte), "x" if byte < 128 else " ")) for byte in range(256))
# The literal prefix makes the search fast.
_VALIDATED_SHAPE = re.compile(
    rb"""00(?:
        (?:[ ]{0,6}+0){7,}+ | 0{6}        # nine digits in groups, or eight in a row
      | 00A | 0{5}[ ]A | A00A000A         # a national id with letters
      | (?<=AA00)(?:[ ]?[A0]{4}){2}       # an IBAN with letters in the account number
    )""",
    re.VERBOSE,
)
_ESCAPED_SPACE = re.compile(r"\\[nrt]")


def may_contain_validated_identifiers(data: bytes) -> bool:
    """False only if no text in `data`, which may be JSON, has a validated identifier."""
    return bool(_VALIDATED_SHAPE.search(data.translate(_SHAPE_TABLE)))


def find_validated_identifiers(text: str, known_values: Container[str] = ()) -> list[Identifier]:
    """The card numbers, national ids and IBANs in `text`, in order."""
    matches: list[Identifier] = []
    for start, end in _find_validated_windows(text):
        window = _ESCAPED_SPACE.sub(" \n", text[start:end])  # as in JSON text
        matches += (
            match._replace(start=match.start + start, end=match.end + start)
            for match in numbers.find_validated_numbers(window, known_values)
        )
    return merge_ranges(matches)


def _find_validated_windows(text: str) -> Iterator[tuple[int, int]]:
    start = end = 0
    for shape in _VALIDATED_SHAPE.finditer(text.encode("ascii", "replace").translate(_SHAPE_TABLE)):
        if shape.start() - _CONTEXT_LENGTH > end:
            if end:
                yield start, end
            start = shape.start() - _CONTEXT_LENGTH
        end = shape.end() + _CONTEXT_LENGTH
    if end:
        yield start, end


def find_identifiers(text: str) -> list[Identifier]:
    """The identifiers in `text`, in order, with overlapping ones merged.

    The marker of a masked identifier counts as that identifier.
    """
    matches = find_validated_identifiers(text)
    matches += (
        Identifier(*marker.span(), marker["kind"], VALIDATED_CONFIDENCE)
        for marker in NUMBERED_MARKER.finditer(text)
    )
    if matches:  # so that no digits of a card are read as part of a phone number or an address
        blanks = [Replacement(start, end, "#" * (end - start)) for start, end, *_ in matches]
        text = apply_replacements(text, blanks)
    matches += [*network.find_emails(text), *network.find_passwords(text)]
    for cluster in _DIGIT_CLUSTER.finditer(text):  # skips prose, on which the detectors are slow
        offset = max(0, cluster.start() - _CONTEXT_LENGTH)
        window = text[offset : cluster.end() + _CONTEXT_LENGTH]
        matches += (
            match._replace(start=match.start + offset, end=match.end + offset)
            for detect in _NUMERIC_DETECTORS
            for match in detect(window)
        )
    return merge_ranges(matches)


def redact_text(text: str) -> str:
    """`text` with each personal identifier and secret replaced by its kind, in square brackets."""
    text = mask_secret_patterns(text)
    identifiers = find_identifiers(text)
    return apply_replacements(
        text, [Replacement(start, end, f"[{kind}]") for start, end, kind, _ in identifiers]
    )
