"""Parse durations such as `90s` and `30 days`."""

import re
from datetime import timedelta

from evalr_tracing._model.errors import ConfigError

_SPELLINGS = {
    "seconds": ("", "s", "sec", "secs", "second"),
    "minutes": ("m", "min", "mins", "minute"),
    "hours": ("h", "hr", "hrs", "hour"),
    "days": ("d", "day"),
    "weeks": ("w", "week"),
}
_UNITS = {word: unit for unit, words in _SPELLINGS.items() for word in (unit, *words)}


def parse_duration(given: object) -> timedelta:
    """A timedelta, a number of seconds, or text such as `90s`, `10 min`, `12h` or `30 days`."""
    if isinstance(given, timedelta):
        return given
    parts = re.fullmatch(r"(\d{1,8}(?:\.\d+)?) *([a-z]*)", str(given).strip().lower())
    if not parts or parts[2] not in _UNITS:
        raise ConfigError(f"{given!r} is not a duration. Write it like 90s, 10m, 12h or 30d.")
    return timedelta(**{_UNITS[parts[2]]: float(parts[1])})


def parse_period(given: object) -> timedelta:
    """As `parse_duration`, but `30` and `6m` are rejected: they may mean days and months."""
    if parts := re.fullmatch(r"(\d+) *(m?)", str(given).strip().lower()):
        number, units = parts[1], "minutes or months" if parts[2] else "seconds or days"
        raise ConfigError(
            f"{given!r} could be {units}. Use an unambiguous unit, as in 30d, 12h or {number}min."
        )
    return parse_duration(given)
