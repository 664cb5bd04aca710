"""The routes and error handlers."""

from functools import partial

from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles
from starlette.types import Lifespan

from evalr_tracing._model.errors import ConfigError
from evalr_tracing._store.database import StoreError
from evalr_tracing.dashboard.auth import AuthMiddleware
from evalr_tracing.dashboard.context import with_filters
from evalr_tracing.dashboard.rendering import render_error
from evalr_tracing.dashboard.views import actions, overview, scores, threads, traces
from evalr_tracing.queries import History, NotFound


def create_app(
    history: History, token: str, lifespan: Lifespan[Starlette] | None = None
) -> Starlette:
    list_failures = partial(scores.list_scores, failed=True)
    app = Starlette(
        routes=[
            Route("/", with_filters(overview.show_overview, "old", "new")),
            Route("/failures", with_filters(list_failures, "search", "after")),
            Route("/scores", with_filters(scores.list_scores, "search", "after")),
            Route("/score", scores.show_score),
            Route("/trace", traces.show_trace),
            Route("/thread", threads.show_thread),
            Route("/find", actions.find_by_id),
            Route("/review", actions.save_review, methods=["POST"]),
            Mount("/static", StaticFiles(packages=[("evalr_tracing.dashboard", "static")])),
        ],
        middleware=[Middleware(AuthMiddleware, token)],
        exception_handlers=dict.fromkeys((ConfigError, HTTPException, Exception), _handle_error),
        lifespan=lifespan,
    )
    app.state.history = history
    return app


def _handle_error(request: Request, error: Exception) -> Response:
    match error:
        case HTTPException(status_code=status, detail=title):
            request_line = f"{request.method} {request.scope['path']}"
            return render_error(status, title.capitalize(), f"No route matches {request_line}.")
        case NotFound():
            return render_error(404, "Not found", str(error))
        case StoreError():
            return render_error(503, "The store is not available", str(error))
        case ConfigError():
            return render_error(400, "Invalid request", str(error))
    return render_error(500, "Internal error", "The server's log has the traceback.")
