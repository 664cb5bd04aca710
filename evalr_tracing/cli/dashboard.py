"""The `dashboard` command."""

from typing import Annotated

import typer

from evalr_tracing._model.errors import require_extra
from evalr_tracing.cli.options import StoreOption
lazy from evalr_tracing.dashboard import server
lazy from evalr_tracing.queries import History


def run_command(
    store: StoreOption = None,
    host: Annotated[
        str, typer.Option(metavar="ADDRESS", help="The address to listen on.")
    ] = "127.0.0.1",
    port: Annotated[
        int, typer.Option(min=0, max=65535, metavar="N", help="0 selects any free port.")
    ] = 8321,
    token: Annotated[
        str | None,
        typer.Option(
            envvar="EVALR_DASHBOARD_TOKEN",
            help="The access token. Default: a random one, in the printed link.",
        ),
    ] = None,
    open_browser: Annotated[bool, typer.Option("--open", help="Open it in your browser.")] = False,
) -> None:
    """Serve pass rates, failures, traces and conversations to your browser."""
    with require_extra("dashboard"):
        serve_dashboard = server.serve_dashboard  # resolves the lazy import
    with History(store) as history:
        serve_dashboard(history, host, port, token, open_browser=open_browser)
