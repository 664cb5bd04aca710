"""Handlers that redirect: saving a review, and looking up an id."""

from contextlib import closing, suppress

from starlette.requests import Request
from starlette.responses import RedirectResponse, Response

from evalr_tracing._model.errors import ConfigError
from evalr_tracing._store import score_queries
from evalr_tracing._store.database import Store
from evalr_tracing.dashboard.context import RequestContext
from evalr_tracing.dashboard.urls import build_url
from evalr_tracing.queries import NotFound

_AGREES_BY_ACTION = {"agree": True, "disagree": False, "withdraw": None}


def save_review(request: Request) -> Response:
    context = RequestContext(request, "score", "action", "next")
    history, action = context.history, context.get_required("action")
    if action not in _AGREES_BY_ACTION:
        raise ConfigError(f"action must be agree, disagree or withdraw, got {action!r}.")
    score = history.score(context.get_required("score")).score
    with closing(Store(history.location, busy_timeout=10)) as store, store.begin_write() as db:
        score_queries.save_review(db, score, _AGREES_BY_ACTION[action])
    path = "/" + context.parameters.get("next", "").lstrip("/")  # two slashes would start a host
    return RedirectResponse(f"{path}#review-{score.id}", 303)


def find_by_id(request: Request) -> Response:
    context = RequestContext(request, "id")
    history, query = context.history, context.get_required("id")
    # Threads come first: the thread id "42" must not match as a trace id prefix.
    for path, load, item_id in (
        ("/thread", history.thread, query),
        ("/thread", history.thread, query.strip()),
        ("/score", history.score, query.strip()),
    ):
        with suppress(NotFound):
            load(item_id)
            return RedirectResponse(build_url(path, id=item_id), 303)
    try:
        history.trace(query)
    except NotFound as error:
        raise NotFound(f"No thread has the id {query!r}. {error}") from None
    return RedirectResponse(build_url("/trace", id=query.strip()), 303)
