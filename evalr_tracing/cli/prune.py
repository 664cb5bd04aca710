"""The `prune` command."""

import time
from functools import partial
from typing import Annotated

import typer

from evalr_tracing._model.errors import ConfigError
from evalr_tracing.cli.options import CompactOption, JsonOption, StoreOption
lazy from evalr_tracing._runtime.durations import parse_period
lazy from evalr_tracing._store.deletion import delete_expired_rows
lazy from evalr_tracing.cli.deletion import run_deletion


def run_command(
    older_than: Annotated[str, typer.Option(metavar="AGE", help="A duration, such as 12h or 30d.")],
    compact: CompactOption = False,
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """Delete the traces, turns, cases and scores that are older than an age."""
    age, text = parse_period(older_than), older_than.strip()
    if not text[-1].isalpha():  # a bare number parses as seconds, but probably means days
        raise ConfigError(f"--older-than {text} has no unit. Write it like {text}d.")
    cutoff = max(0, time.time_ns() - int(age.total_seconds() * 1e9))
    delete_rows = partial(delete_expired_rows, before=cutoff)
    raise typer.Exit(not run_deletion(store, delete_rows, compact=compact, as_json=as_json))
