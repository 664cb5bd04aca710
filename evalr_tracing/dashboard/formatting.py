"""The template filters that format numbers, durations and stored values."""

import json
from collections.abc import Callable
from datetime import UTC, datetime

from evalr_tracing._model.text import format_count
from evalr_tracing.queries import formatting

_UNITS = ((86400, "day"), (3600, "hour"), (60, "minute"), (1, "second"))


def format_duration(seconds: float) -> str:
    if seconds < 0.9995:
        return f"{seconds * 1000:.{2 if seconds < 0.01 else 0}f} ms"
    return f"{seconds:.2f} s" if seconds < 120 else format_period(seconds)


def format_period(seconds: float) -> str:
    """Round to a whole number of the largest unit that fits."""
    size, unit = next((entry for entry in _UNITS if seconds >= entry[0]), _UNITS[-1])
    return format_count(round(seconds / size), unit)


def format_age(timestamp: datetime) -> str:
    return format_period(max(0, (datetime.now(UTC) - timestamp).total_seconds()))


def format_value(value: object, indent: int | None = 2) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, indent=indent)


def format_passage(passage: object) -> str:
    return format_value(passage.get("context", passage) if isinstance(passage, dict) else passage)


FILTERS: dict[str, Callable[..., str]] = {
    "describe_omitted_metrics": formatting.describe_omitted_metrics,
    "format_age": format_age,
    "format_cost": formatting.format_cost,
    "format_count": format_count,
    "format_duration": format_duration,
    "format_integer": "{:,.0f}".format,
    "format_interval": "{0[0]:.1%} to {0[1]:.1%}".format,
    "format_p_value": formatting.format_p_value,
    "format_passage": format_passage,
    "format_percent": formatting.format_percent,
    "format_period": format_period,
    "format_timestamp": formatting.format_timestamp,
    "format_value": format_value,
}
