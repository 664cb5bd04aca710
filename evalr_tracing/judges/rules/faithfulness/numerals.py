"""Recognize and parse dates, times and amounts, in digits or in words."""

import re
from collections.abc import Iterable
from unicodedata import normalize

from evalr_tracing.judges.rules.faithfulness.quantities import (
    DATE,
    TIME,
    UNIT_BY_SPELLING,
    Quantity,
)


def join_phrases(phrases: Iterable[str]) -> str:
    """Return a pattern for `phrases`, capitalized or not. It is faster than `re.IGNORECASE`."""
    return "|".join(f"[{each[0]}{each[0].upper()}]{re.escape(each[1:])}" for each in phrases)


MONTHS = (
    *("January", "February", "March", "April", "May", "June", "July", "August"),
    *("September", "October", "November", "December"),
)
_ONES = (
    *("zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine", "ten"),
    *("eleven", "twelve", "thirteen", "fourteen", "fifteen", "sixteen", "seventeen"),
    *("eighteen", "nineteen"),
)
_TENS = ("twenty", "thirty", "forty", "fifty", "sixty", "seventy", "eighty", "ninety")
_MONTH_NUMBERS = {name[:3]: number for number, name in enumerate(MONTHS, 1)}
_NUMBER_WORDS = (
    {word: value for value, word in enumerate(_ONES)}
    | {word: 10 * value for value, word in enumerate(_TENS, 2)}
    | {"a": 1, "an": 1}
)
_SCALES = {"hundred": 1e2, "thousand": 1e3, "k": 1e3, "million": 1e6, "m": 1e6}
_SCALES |= {"billion": 1e9, "bn": 1e9, "b": 1e9, "trillion": 1e12}
_TIME_WORDS = {"noon": 720, "midday": 720, "midnight": 0}

# Fragments of verbose patterns.
_MONTH = rf"(?:{'|'.join(f'{name[:3]}(?:{name[3:]})?' for name in MONTHS)}|Sept)\b"
_DAY = r"\d\d?(?:st|nd|rd|th)?\b(?![:.,]\d)"
_MERIDIEM = r"\ ?(?i:[ap]\.m\b\.?|[ap]m\b)"
_FRACTION = r"(?:\d{1,3}[ -])?[1-7]/[2348](?![\d/])|(?:\d{1,3}\ ?)?[¼½¾]"
_DIGITS = rf"(?:{_FRACTION}|(?:\d{{1,3}}(?:,\d{{3}}){{1,6}}(?!\d)|\d{{1,40}})(?:\.\d{{1,20}})?)"
_SPELLED = (
    rf"(?:(?:{join_phrases(_TENS)})(?:[ -](?:{'|'.join(_ONES[1:10])}))?|{join_phrases(_ONES)})\b"
)
_SCALE = r"(?:\ ?(?i:hundred|thousand|[mb]illion|trillion|bn)|[kKMB])\b"
_SPELLINGS = "|".join(map(re.escape, sorted(UNIT_BY_SPELLING, key=len, reverse=True)))
_QUALIFIER = r"(?:business|working|calendar|degrees?)\ "
_UNIT = rf"[ -]?(?i:(?:{_QUALIFIER})?(?:{_SPELLINGS})s?|per\ cent|°\ [cf])(?![^\W\d])"
NUMBER_START_PATTERN = rf"[$€£¥₹\d]|{_SPELLED}"
NUMERAL_PATTERN = rf"""
    (?=\d)(?:
        \d{{4}}-\d\d-\d\d T? | \d\d?/\d\d?/\d{{4}}\b
      | \d\d?:\d\d?(?::\d\d(?:\.\d+)?(?:Z|[+-]\d\d:\d\d(?!:))?)?(?!\d)(?:{_MERIDIEM})?
      | \d\d?{_MERIDIEM}
      | {_DAY}\ (?:of\ )?{_MONTH}(?!\ \d\d?\b)
    )
  | (?=[-−$€£¥₹¼½¾\d])(?:(?<![^\s(:=])-|−)?(?:[$€£¥₹]\ ?-?)?{_DIGITS}
    (?:(?:{_SCALE})?{_UNIT} | {_SCALE} | (?:m|st|nd|rd|th|s)\b | (?![^\W_]))
  | (?=[A-Z]){_MONTH}\.?\ {_DAY}
  | {_SPELLED}(?:{_SCALE})?(?:{_UNIT})?
    # "Within a day" is an amount, and "twice a day" is not.
  | a(?<=within\ a|\ after\ a|\ up\ to\ a|\ takes\ a)n?{_UNIT}
"""

_RANGE_HINT = re.compile(r"\d(?: ?[-–] ?| to | or )\d")
_RANGE = re.compile(
    rf"(?<![\w/:.,$€£-])(\d[\d.]{{0,8}})(?:\ ?[-–]\ ?|\ to\ |\ or\ )({_DIGITS})({_UNIT})",
    re.VERBOSE,
)
_ISO_DATE = re.compile(r"(\d{4})-(\d\d)-(\d\d)T?")
_SLASH_DATE = re.compile(r"(\d+)/(\d+)/(\d{4})")
_NAMED_DATE = re.compile(rf"(?=.*?({_MONTH}))\D*(\d+)")
_TIME = re.compile(r"(\d\d?)(?=:| ?[ap]\.?m\b)(?::(\d\d?))?[^ap]*([ap])?", re.IGNORECASE)
_AMOUNT = re.compile(
    rf"(?P<prefix>[-−$€£¥₹ ]*)(?P<number>{_DIGITS}|{_SPELLED}|an?(?=\ ))"
    rf"(?P<scale>{_SCALE}|m\b)?(?P<unit>{_UNIT})?(?:st|nd|rd|th|s)?",
    re.VERBOSE,
)
_FRACTION_PARTS = re.compile(r"(?:(\d*)[ -]+)?(\d)[/⁄](\d)")
_UNIT_NOISE = re.compile(rf"{_QUALIFIER}|[ -]")


def expand_ranges(text: str) -> str:
    """Give both ends of a range its unit: "3 to 5 days" becomes "3 days 5 days"."""
    return _RANGE.sub(r"\1\3 \2\3", text) if _RANGE_HINT.search(text) else text


def parse_date(text: str) -> tuple[Quantity, int | None] | None:
    """Return the month and day, and the year if `text` has one."""
    year, alternate = None, None
    if match := _ISO_DATE.fullmatch(text):
        year, month, day = map(int, match.groups())
    elif match := _SLASH_DATE.fullmatch(text):
        month, day, year = map(int, match.groups())
        month, day = (day, month) if month > 12 else (month, day)
        alternate = 100 * day + month
    elif not text.isalnum() and (match := _NAMED_DATE.match(text)):
        month, day = _MONTH_NUMBERS[match[1][:3]], int(match[2])
    else:
        return None
    return (Quantity(100 * month + day, DATE, 0, alternate), year) if 1 <= month <= 12 else None


def parse_time(text: str) -> Quantity | None:
    if text.lower() in _TIME_WORDS:
        return Quantity(_TIME_WORDS[text.lower()], TIME)
    if not (match := _TIME.match(text)):
        return None
    hour, minute, meridiem = int(match[1]), int(match[2] or 0), (match[3] or "").lower()
    if meridiem:
        hour = hour % 12 + 12 * (meridiem == "p")
    value = 60 * (hour % 24) + minute
    is_ambiguous = not meridiem and hour < 12 and not text.startswith("0")
    return Quantity(value, TIME, 0, value + 720 if is_ambiguous else None)


def parse_amount(text: str) -> Quantity | None:
    if not (match := _AMOUNT.fullmatch(text)):
        return None
    value, precision = _parse_number(match["number"].lower().replace(",", ""))
    prefix = match["prefix"]
    spelling = prefix.strip("-− ") or _UNIT_NOISE.sub("", (match["unit"] or "").lower())
    scale = _SCALES.get((match["scale"] or "").strip().lower(), 1)
    if match["scale"] == "m" and not spelling:  # "5m" is a length, and "$5m" is not
        spelling, scale = "meter", 1
    unit = UNIT_BY_SPELLING.get(spelling) or UNIT_BY_SPELLING.get(spelling.removesuffix("s"), "")
    sign = -1 if "-" in prefix or "−" in prefix else 1
    return Quantity(round(sign * value * scale, 9), unit, precision * scale)


def split_amount(text: str) -> tuple[str, str]:
    """Return the number and the unit of an amount as written, with `text` for a missing one."""
    match = _AMOUNT.fullmatch(text)
    if not match or match["number"] in ("a", "an"):
        return text, text
    sign = "-" if "-" in match["prefix"] else ""
    unit = match["prefix"].strip("-− ") or (match["unit"] or "").strip("- ")
    return sign + match["number"] + (match["scale"] or ""), unit or text


def _parse_number(number: str) -> tuple[float, float]:
    """Return the value, and the place value of the last significant digit."""
    if fraction := _FRACTION_PARTS.fullmatch(normalize("NFKC", re.sub("(?=[¼½¾])", " ", number))):
        return int(fraction[1] or 0) + int(fraction[2]) / int(fraction[3]), 0
    if number[0].isdigit():
        whole, _, decimals = number.partition(".")
        return float(number), 10.0 ** (-len(decimals) or len(whole) - len(whole.rstrip("0")))
    return sum(_NUMBER_WORDS[word] for word in re.split("[ -]", number)), 1
