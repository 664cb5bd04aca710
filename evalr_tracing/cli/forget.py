"""The `forget` command."""

from typing import Annotated

import typer

from evalr_tracing._model.errors import ConfigError
from evalr_tracing.cli.options import CompactOption, JsonOption, StoreOption
lazy from evalr_tracing._privacy.labels import normalize_label
lazy from evalr_tracing._store.deletion import DataDeletion
lazy from evalr_tracing.cli.deletion import run_deletion


def run_command(
    user: Annotated[str | None, typer.Option(metavar="ID", help="The user to forget.")] = None,
    thread: Annotated[str | None, typer.Option(metavar="ID", help="The thread to forget.")] = None,
    compact: CompactOption = False,
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """Delete everything that is stored about one user or one thread."""
    if bool(user) == bool(thread):
        raise ConfigError("forget requires either --user ID or --thread ID.")
    target_id = normalize_label(user or thread)
    target = DataDeletion(user=target_id) if user else DataDeletion(threads={target_id})
    raise typer.Exit(not run_deletion(store, target.delete_rows, compact=compact, as_json=as_json))
