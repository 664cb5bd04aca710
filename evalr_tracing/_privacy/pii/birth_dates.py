"""Dates labelled as a date of birth. "Born in 1879" is biography, and does not match."""

import re
from collections.abc import Iterator

from evalr_tracing._privacy.pii.identifier import HEURISTIC_CONFIDENCE, Identifier

_DAY = r"\d\d?(?:st|nd|rd|th)?"
_MONTH = r"[a-z]{3,9}\.?"
_BIRTH = re.compile(
    rf"""\b(?:date\ of\ birth|birth\ ?date|dob)(?:\ (?:on\ file|is|was|as|to|of|remains)){{0,2}}
    \W{{1,6}}(?:the\ )?
    (\d{{1,4}}[-/.]\d\d?[-/.]\d{{2,4}}
      | (?:{_DAY}\ (?:of\ )?{_MONTH}|{_MONTH}\ {_DAY}),?\ \d{{4}})""",
    re.IGNORECASE | re.VERBOSE,
)


def find_birth_dates(text: str) -> Iterator[Identifier]:
    return (
        Identifier(*match.span(1), "date of birth", HEURISTIC_CONFIDENCE)
        for match in _BIRTH.finditer(text)
    )
