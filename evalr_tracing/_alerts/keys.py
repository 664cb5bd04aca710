"""Validate the score names of alerts, and derive the keys of their stored state."""

from collections import Counter
from collections.abc import Iterable, Sequence
from difflib import get_close_matches

from evalr_tracing._model.alerts import BUDGET_SPENT, JUDGE_FAILING, Alert
from evalr_tracing._model.errors import ConfigError
from evalr_tracing._model.scores import compute_version
from evalr_tracing.metrics.collection import MetricCollection
from evalr_tracing.metrics.registry import build_metric


def index_alerts(alerts: Sequence[Alert]) -> dict[str, Alert]:
    """The keys are the same in every process with these alerts, and contain no URL."""
    key_counts: Counter[str] = Counter()
    indexed = {}
    for alert in alerts:
        notify = alert.notify
        name = getattr(notify, "__qualname__", type(notify).__qualname__)
        receiver = notify if type(notify) is str else name
        key = compute_version(alert.score_name, float(alert.min_pass_rate), receiver)
        key_counts[key] += 1
        indexed[f"{key}:{key_counts[key]}"] = alert
    return indexed


def validate_score_names(alerts: Sequence[Alert], collections: Iterable[MetricCollection]) -> None:
    """Feedback and verdicts may have any name, so only a clear mistake raises."""
    known = {name for c in collections for metric in c.metrics for name in metric.score_names}
    known |= {BUDGET_SPENT, JUDGE_FAILING}
    by_folded = {name.casefold(): name for name in known}
    for name in (alert.score_name for alert in alerts):
        if known & {name, name.partition(".")[0]}:  # a function's verdict gives `name.field`
            continue
        problem = f"Alert {name!r}: no collection gives that score."
        if matches := get_close_matches(name.casefold(), by_folded, n=1, cutoff=0.88):
            raise ConfigError(f"{problem} Did you mean {by_folded[matches[0]]!r}?")
        try:
            metric = build_metric(name)
        except ConfigError:
            continue
        raise ConfigError(
            f"{problem} Add {type(metric).__name__}() to one, and name the alert {metric.name!r}."
        )
