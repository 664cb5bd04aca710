"""The `evalr-tracing` command, with one module for each subcommand.

Those modules import everything but `typer` lazily, so that `--help` and `--version` start quickly.
"""

import sys
from io import TextIOWrapper
from typing import Annotated
lazy from importlib.metadata import version

import typer

from evalr_tracing._model.errors import ConfigError
from evalr_tracing.cli import (
    dashboard,
    doctor,
    export,
    failures,
    forget,
    judge,
    prune,
    rejudge,
    report,
    scores,
    thread,
    trace,
    worker,
)

_COMMANDS_BY_PANEL = {
    "Read": (report, scores, failures, trace, thread, doctor, export, dashboard),
    "Judge and delete": (judge, rejudge, worker, prune, forget),
}

app = typer.Typer(
    help="Read and act on the scores that evalr-tracing stores.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
for panel, modules in _COMMANDS_BY_PANEL.items():
    for module in modules:
        app.command(module.__name__.rpartition(".")[2], rich_help_panel=panel)(module.run_command)


def _print_version(is_requested: bool) -> None:
    if is_requested:
        print(f"evalr-tracing {version('evalr-tracing')}")
        raise typer.Exit


@app.callback()
def _configure_stdout(
    _: Annotated[
        bool,
        typer.Option(
            "--version", callback=_print_version, is_eager=True, help="Print the version."
        ),
    ] = False,
) -> None:
    if isinstance(sys.stdout, TextIOWrapper):  # its encoding may not cover the stored text
        sys.stdout.reconfigure(errors="backslashreplace")


def main() -> None:
    try:
        app(prog_name="evalr-tracing")
    except ConfigError as error:
        print(f"evalr-tracing: {error}", file=sys.stderr)
        raise SystemExit(2) from None
