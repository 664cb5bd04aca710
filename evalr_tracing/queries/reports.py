"""Build summaries, comparisons and reports from the store's aggregates."""

from collections import defaultdict
from dataclasses import replace
from datetime import timedelta
from functools import cache
from itertools import zip_longest
from typing import Any

from sqlalchemy import Connection, Row

from evalr_tracing._cost.limits import BudgetLimits
from evalr_tracing._model.scores import ns_to_datetime
from evalr_tracing._store import aggregates, health, score_queries
from evalr_tracing._store.filters import Filter
from evalr_tracing.queries.results import (
    BudgetUsage,
    Comparison,
    FailureSummary,
    Report,
    ScoreWithCase,
    Summary,
)
from evalr_tracing.queries.subjects import attach_cases
lazy from evalr_tracing.judges import RuleJudge
lazy from evalr_tracing.metrics.registry import build_builtin_collections, list_omitted_metrics

MAX_FAILURE_REASONS = 50
_WORST_FAILURE_COUNT = 5
_CANDIDATE_COUNT = 20  # for each metric, since many may share a reason


def build_report(db: Connection, score_filter: Filter) -> Report:
    summaries = summarize_scores(db, score_filter)
    worst = _select_worst_failures(db, score_filter, summaries)
    failures = summarize_failures(db, score_filter, MAX_FAILURE_REASONS)
    omitted_metrics = find_omitted_metrics(score_filter, summaries, failures)
    return Report(summaries, worst, failures, omitted_metrics)


def find_omitted_metrics(
    score_filter: Filter, summaries: list[Summary], failures: list[FailureSummary]
) -> dict[str, list[str]]:
    """Return the metrics that each built-in collection with results never attempted.

    The application's judge is unknown here, so this is inferred from the stored results. Only a
    metric that the default judge cannot answer is ever omitted.
    """
    if score_filter.metric or score_filter.search:  # these exclude other metrics' results
        return {}
    attempted = defaultdict(set)
    results: list[Summary | FailureSummary] = [*summaries, *failures]
    for result in results:
        if result.metric:
            attempted[result.collection].add(result.metric)
    omitted = {}
    for collection, (required, optional) in _load_builtin_metrics().items():
        names = attempted[collection]
        # Any other set of metrics means that the application replaced the built-in collection.
        if {*required} <= names < {*required, *optional}:
            omitted[collection] = [name for name in optional if name not in names]
    return omitted


@cache
def _load_builtin_metrics() -> dict[str, tuple[tuple[str, ...], tuple[str, ...]]]:
    """Return the metrics of each built-in collection that the default judge answers and omits."""
    omitted = list_omitted_metrics(judge := RuleJudge())
    collections = build_builtin_collections(judge)
    return {c.name: (c.metric_names, omitted.get(c.name, ())) for c in collections}


def summarize_scores(
    db: Connection, score_filter: Filter, bucket: int | None = None
) -> list[Summary]:
    rows = aggregates.sum_scores(db, score_filter, bucket)
    summaries = [
        Summary(
            collection or None,
            metric,
            int(count),
            int(passed),
            int(failed),
            total / int(numbers) if numbers else None,
            ns_to_datetime(start[0]) if start else None,
        )
        for collection, metric, *start, count, passed, failed, numbers, total in rows
    ]
    return sorted(summaries, key=lambda s: (not s.collection, s.collection, s.metric, s.start))


def compare_releases(
    db: Connection, score_filter: Filter, before: str, after: str
) -> list[Comparison]:
    sides = (summarize_scores(db, replace(score_filter, release=name)) for name in (before, after))
    releases = [{(item.collection, item.metric): item for item in side} for side in sides]
    return [
        Comparison(*(release.get(key, Summary(*key, 0, 0, 0, None)) for release in releases))
        for key in releases[0] | releases[1]
    ]


def summarize_failures(db: Connection, score_filter: Filter, limit: int) -> list[FailureSummary]:
    rows = health.count_failure_reasons(db, score_filter, limit)
    return [
        FailureSummary(
            name or None, metric or None, status, reason, int(count), ns_to_datetime(last)
        )
        for name, metric, status, reason, count, last in rows
    ]


def load_budget_usage(db: Connection) -> list[BudgetUsage]:
    budgets = []
    for row in health.load_budget_limits(db):
        period = timedelta(seconds=row.period_seconds)
        start = BudgetLimits(period=period).get_period_start()
        limits = (period, row.max_evaluations, row.max_cost)
        usage = health.sum_budget_usage(db, row.budget, start)
        budgets.append(BudgetUsage(row.budget, ns_to_datetime(start), *limits, *usage))
    return budgets


def _select_worst_failures(
    db: Connection, score_filter: Filter, summaries: list[Summary]
) -> list[ScoreWithCase]:
    """Pick failures round-robin across the failing metrics, with at most one for each reason."""
    failing = sorted((s for s in summaries if s.failed), key=lambda s: s.pass_rate or 0)
    metrics = list(dict.fromkeys(summary.metric for summary in failing))[:_WORST_FAILURE_COUNT]
    filters = (replace(score_filter, metric=metric) for metric in metrics)
    rows_by_metric = [score_queries.list_lowest_failures(db, f, _CANDIDATE_COUNT) for f in filters]
    by_reason: dict[str, Row[Any]] = {}
    for row in (row for rank in zip_longest(*rows_by_metric) for row in rank if row):
        by_reason.setdefault(row.reason or row.id, row)
    return attach_cases(db, list(by_reason.values())[:_WORST_FAILURE_COUNT])
