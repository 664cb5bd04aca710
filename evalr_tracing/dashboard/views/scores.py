"""The score lists and the page of a single score."""

from dataclasses import replace
from datetime import datetime

from starlette.requests import Request
from starlette.responses import Response

from evalr_tracing.dashboard.charts import Timeline
from evalr_tracing.dashboard.context import RequestContext
from evalr_tracing.queries import Filter, History

_PAGE_SIZE = 25
SCORES_PER_SEARCH = 50_000


def list_scores(context: RequestContext, score_filter: Filter, *, failed: bool = False) -> Response:
    history, cursor = context.history, context.parameters.get("after")
    search_start = _find_search_start(history, score_filter, failed)
    bounded_filter = replace(score_filter, since=search_start or score_filter.since)
    return context.render_page(
        "scores.html",
        page=history.page(bounded_filter, failed=failed, limit=_PAGE_SIZE, after=cursor),
        failed=failed,
        search_start=search_start,
        choices=context.choices,
        is_empty=history.extent() is None,
    )


def show_score(request: Request) -> Response:
    context = RequestContext(request, "id")
    score = context.history.score(context.get_required("id"))
    return context.render_page("score.html", judged=score)


def _find_search_start(history: History, score_filter: Filter, failed: bool) -> datetime | None:
    """Return the `since` that limits a search to about `SCORES_PER_SEARCH` scores, if needed."""
    if not (score_filter.search and (extent := history.extent())):
        return None
    label_filter = replace(score_filter, search=None)
    count = sum(summary.count for summary in history.summaries(label_filter))
    series = history.series(label_filter, Timeline.from_filter(score_filter, extent, count).bucket)
    searched_count, search_start = 0, None
    for summary in sorted(series, key=lambda summary: summary.start or extent[0], reverse=True):
        if searched_count >= SCORES_PER_SEARCH and summary.start != search_start:
            return search_start
        searched_count += summary.failed if failed else summary.count
        search_start = summary.start
    return None
