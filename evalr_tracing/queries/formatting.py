"""Number, time and message formats shared by the commands and the dashboard."""

from collections.abc import Sequence
from datetime import datetime
from math import floor, log10

from evalr_tracing._model.errors import RECOMMENDED_JUDGE


def format_percent(rate: float) -> str:
    """Never round a rate to 0% or 100%."""
    return f"{rate:.0%}" if rate in (0, 1) else f"{min(max(rate, 0.001), 0.999):.1%}"


def format_cost(amount: float | None, *, is_partial: bool = False) -> str:
    """Format US dollars, never rounding to zero. `is_partial` means that some cost is unknown."""
    if amount is None or (is_partial and not amount):
        return "unknown"
    decimals = max(4, 1 - floor(log10(amount))) if 0 < amount < 0.1 else 2
    return f"{'at least ' if is_partial else ''}${amount:,.{decimals}f}"


def describe_omitted_metrics(collection: str, metrics: Sequence[str]) -> str:
    hint = f'Its judge cannot answer them, but judge="{RECOMMENDED_JUDGE}" can.'
    return f"{collection} does not check {', '.join(metrics)}. {hint}"


def format_p_value(p_value: float) -> str:
    return "p < 0.001" if p_value < 0.001 else f"p = {p_value:.3f}"


def format_timestamp(timestamp: datetime | None) -> str:
    return f"{timestamp:%Y-%m-%d %H:%M}" if timestamp else ""
