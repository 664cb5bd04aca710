"""The options that several commands share."""

import inspect
from collections.abc import Callable
from functools import wraps
from typing import Annotated, Any

import typer

lazy from evalr_tracing.queries import Filter, parse_filter

# A `type` alias is evaluated on use, so inspecting a command's signature does not import `Filter`.
type FilterOptions = Filter

StoreOption = Annotated[
    str | None,
    typer.Option(metavar="PATH|URL", help="The store to use. Default: the one in your settings."),
]
JsonOption = Annotated[bool, typer.Option("--json", help="Print JSON Lines.")]
LimitOption = Annotated[
    int | None,
    typer.Option(min=1, metavar="N", help="The maximum count. Default: 20, or all with --json."),
]
CompactOption = Annotated[
    bool,
    typer.Option("--compact", help="Rewrite a large SQLite file even while applications use it."),
]
ModuleArgument = Annotated[
    str | None, typer.Argument(help="The module, or module:function, that calls configure().")
]

DEFAULT_LIMIT = 20
_FILTERS = {
    "collection": ("NAME", "Only this collection."),
    "metric": ("NAME", "Only this metric, such as faithfulness."),
    "since": ("TIME", "The start time: 24h, 7d, or a date and time in UTC."),
    "until": ("TIME", "The end time, which is exclusive."),
    "environment": ("NAME", "Only this environment."),
    "release": ("NAME", "Only this release."),
    "tag": ("NAME", "Only traces with this tag."),
    "level": ("NAME", "Only span, trace or thread."),
    "user": ("ID", "Only this user."),
    "thread": ("ID", "Only this thread."),
    "search": ("TEXT", "Only scores whose reason or case contains this text."),
}


def add_filter_options(command: Callable[..., None]) -> Callable[..., None]:
    """Replace the parameter `score_filter` of `command` with one option for each filter field."""

    @wraps(command)
    def call_with_filter(**options: Any) -> None:
        score_filter = parse_filter(**{name: options.pop(name) for name in _FILTERS})
        command(score_filter=score_filter, **options)

    parameters = dict(inspect.signature(command).parameters)
    del parameters["score_filter"]
    for name, (metavar, help_text) in _FILTERS.items():
        option = typer.Option(metavar=metavar, help=help_text, rich_help_panel="Filters")
        annotation = Annotated[str | None, option]
        parameters[name] = inspect.Parameter(
            name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation
        )
    call_with_filter.__signature__ = inspect.Signature([*parameters.values()])  # type: ignore[attr-defined]
    call_with_filter.__annotations__ = {name: p.annotation for name, p in parameters.items()}
    return call_with_filter
