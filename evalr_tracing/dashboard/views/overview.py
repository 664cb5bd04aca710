"""The overview page: pass rates, release comparison, budgets, backlog and evaluation failures."""

from collections import defaultdict
from datetime import UTC, datetime

from starlette.responses import Response

from evalr_tracing.dashboard.charts import Chart, Timeline
from evalr_tracing.dashboard.context import RequestContext
from evalr_tracing.dashboard.forecast import build_gauges
from evalr_tracing.queries import Filter, History, Summary
from evalr_tracing.queries.reports import find_omitted_metrics

_MAX_CHARTS = 36
_MAX_REASONS = 50


def show_overview(context: RequestContext, score_filter: Filter) -> Response:
    history, now = context.history, datetime.now(UTC)
    summaries = history.summaries(score_filter)
    failure_reasons = history.not_judged(score_filter, _MAX_REASONS + 1)
    old, new = _select_releases(context.choices["release"], context.parameters)
    return context.render_page(
        "overview.html",
        choices=context.choices,
        is_empty=history.extent() is None,
        is_full=history.is_full(),
        summaries=summaries,
        charts=_build_charts(history, score_filter, summaries),
        old=old,
        new=new,
        comparisons=history.compare(old, new, score_filter) if old and new else [],
        budgets=[(item, list(build_gauges(item, now))) for item in history.spending()],
        backlog=history.backlog(),
        workers=history.workers(),
        failure_reasons=failure_reasons[:_MAX_REASONS],
        has_more_reasons=len(failure_reasons) > _MAX_REASONS,
        omitted_metrics=find_omitted_metrics(score_filter, summaries, failure_reasons),
        agreement=history.agreement(score_filter),
    )


def _select_releases(releases: list[str], query: dict[str, str]) -> tuple[str | None, str | None]:
    """Default `new` to the latest release, and `old` to the release before `new`."""
    old = query.get("old")
    new = query.get("new") or next((release for release in releases if release != old), None)
    earlier = releases[releases.index(new) + 1 :] if new in releases else releases
    return old or next(iter(earlier), None), new


def _build_charts(history: History, score_filter: Filter, summaries: list[Summary]) -> list[Chart]:
    if not (summaries and (extent := history.extent())):
        return []
    timeline = Timeline.from_filter(score_filter, extent, sum(item.count for item in summaries))
    buckets = defaultdict(list)
    for bucket in history.series(score_filter, timeline.bucket):
        buckets[bucket.collection, bucket.metric].append(bucket)
    return [Chart(s, buckets[s.collection, s.metric], timeline) for s in summaries[:_MAX_CHARTS]]
