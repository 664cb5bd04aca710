"""Per-request state: query parameters, filters and pagination."""

from collections.abc import Callable, Sequence
from functools import cached_property, partial

from starlette.requests import Request
from starlette.responses import HTMLResponse, Response

from evalr_tracing._model.errors import ConfigError, suggest_name
from evalr_tracing.dashboard.rendering import render_template
from evalr_tracing.dashboard.urls import build_current_url
from evalr_tracing.queries import Filter, History, NotFound, parse_filter

_SELECT_FILTERS = ("collection", "metric", "environment", "release", "tag")
_FILTERS = (*_SELECT_FILTERS, "since", "until", "level", "user", "thread")


class RequestContext:
    def __init__(self, request: Request, *parameter_names: str) -> None:
        self.history: History = request.app.state.history
        self.parameters = {name: value for name, value in request.query_params.items() if value}
        self._request = request
        # An ignored, misspelt filter would silently match everything.
        for name in self.parameters.keys() - {*parameter_names, "token"}:
            hint = suggest_name(name, parameter_names)
            raise ConfigError(f"This page has no parameter {name!r}. {hint}")

    def get_required(self, name: str) -> str:
        if name not in self.parameters:
            raise ConfigError(f"The query parameter {name!r} is required.")
        return self.parameters[name]

    @cached_property
    def choices(self) -> dict[str, list[str]]:
        return {field: self.history.values(field) for field in _SELECT_FILTERS}

    def render_page(self, template: str, status: int = 200, /, **variables: object) -> HTMLResponse:
        return render_template(
            template,
            status,
            store=str(self.history.location),
            current_path=self._request.scope["path"],
            parameters=self.parameters,
            active_filters={k: v for k, v in self.parameters.items() if k in _FILTERS},
            build_current_url=partial(build_current_url, self._request),
            **variables,
        )


def with_filters(
    handler: Callable[[RequestContext, Filter], Response], *parameter_names: str
) -> Callable[[Request], Response]:
    """Wrap `handler` to receive the parsed filter. An invalid filter re-renders the form."""

    def endpoint(request: Request) -> Response:
        context = RequestContext(request, *_FILTERS, *parameter_names)
        choices = context.choices  # outside the `try`: a store error is not a filter error
        texts = {name: context.parameters.get(name) for name in (*_FILTERS, "search")}
        try:
            score_filter = parse_filter(**texts)
            if context.history.exists():
                context.history.check(score_filter)
        except ConfigError as error:
            return context.render_page(
                "invalid_filter.html", 400, choices=choices, message=str(error)
            )
        return handler(context, score_filter)

    return endpoint


class Paginator[T]:
    """Selects the page in the `page` parameter, or else the page that contains `focus_index`."""

    def __init__(self, context: RequestContext, items: Sequence[T], size: int, focus_index: int):
        self.size, self.total = size, len(items)
        self.count = self.get_page_number(max(self.total - 1, 0))
        default = min(self.get_page_number(focus_index), self.count)
        page = context.parameters.get("page", str(default))
        if page not in map(str, range(1, self.count + 1)):
            raise NotFound(f"There is no page {page!r}. The last is {self.count}.")
        self.number = int(page)
        self.start = (self.number - 1) * size
        self.items = items[self.start : self.start + size]

    def get_page_number(self, index: int) -> int:
        return index // self.size + 1
