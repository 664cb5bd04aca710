"""Parse filters from the text of command-line options and query parameters."""

import re
from contextlib import suppress
from datetime import UTC, datetime, time, timedelta
from typing import Any, get_args

lazy from dateutil import parser  # type: ignore[import-untyped]

from evalr_tracing._model.errors import ConfigError, suggest_name
from evalr_tracing._model.scores import Level
from evalr_tracing._runtime.durations import parse_duration
from evalr_tracing._store.filters import Filter

_DAYS_AGO = {"today": 0, "yesterday": 1}


def parse_filter(**texts: str | None) -> Filter:
    """Build a `Filter` from the text of its fields. Blank fields are ignored."""
    fields: dict[str, Any] = {name: text for name, text in texts.items() if text and text.strip()}
    for name in fields.keys() & {"since", "until"}:
        fields[name] = parse_datetime(fields[name], name)
    if "level" in fields:
        level = fields["level"] = fields["level"].strip().lower()
        if level not in get_args(Level):
            raise ConfigError(f"Unknown level {level!r}. {suggest_name(level, get_args(Level))}")
    if "since" in fields and "until" in fields and fields["since"] >= fields["until"]:
        raise ConfigError(f"since {texts['since']!r} is not before until {texts['until']!r}.")
    return Filter(**fields)


def parse_datetime(value: str, name: str = "date") -> datetime:
    """Parse a date, a date and time (UTC by default), or a duration before now."""
    text, now = value.strip().lower(), datetime.now(UTC)
    if text == "now":
        return now
    if text in _DAYS_AGO:
        return datetime.combine(now - timedelta(days=_DAYS_AGO[text]), time.min, UTC)
    if not text.isdigit():  # a bare number could be a year, days or seconds
        with suppress(ConfigError, OverflowError):
            return now - parse_duration(text.removesuffix("ago"))
    try:
        first, second = sorted(_parse_date(text, day_first) for day_first in (False, True))
    except ValueError, OverflowError:
        raise ConfigError(
            f"{name}: {value!r} is not a date or a duration. "
            "Write it like 2026-03-31, 2026-03-31 14:00+02:00, yesterday, 24h or 7d."
        ) from None
    if first != second:
        raise ConfigError(f"{name}: {value!r} could mean {first.date()} or {second.date()}.")
    return first


def _parse_date(text: str, day_first: bool) -> datetime:
    """Raise `ValueError` unless `text` has a four-digit year, a month and a day."""
    # In lower case, dateutil rejects zone names such as CST, which are ambiguous.
    text = re.sub(r"utc|gmt", "", text)
    day_first &= not text[:4].isdigit()
    parsed: datetime
    parsed, other = (
        parser.parse(text, dayfirst=day_first, default=datetime(n, n, n, tzinfo=UTC))
        for n in (1, 3)
    )
    if parsed != other or f"{parsed.year:04}" not in text:
        raise ValueError(text)
    return parsed.astimezone(UTC)
