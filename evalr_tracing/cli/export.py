"""The `export` command."""

import sys
from io import TextIOWrapper
from itertools import chain, islice
from pathlib import Path
from typing import Annotated

import typer

from evalr_tracing._model.errors import ConfigError
from evalr_tracing._model.text import format_count
from evalr_tracing.cli.options import FilterOptions, JsonOption, StoreOption, add_filter_options
lazy from evalr_tracing._datasets.writer import build_row, write_csv
lazy from evalr_tracing.cli.history import open_history, print_empty_result
lazy from evalr_tracing.cli.output import escape_text, print_json, print_text


@add_filter_options
def run_command(
    score_filter: FilterOptions,
    file: Annotated[
        Path | None, typer.Argument(help="A .jsonl or .csv file. Default: standard output.")
    ] = None,
    failed: Annotated[bool, typer.Option("--failures", help="Only cases that failed.")] = False,
    as_csv: Annotated[bool, typer.Option("--csv", help="Print CSV.")] = False,
    limit: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="Only the newest N cases.")
    ] = None,
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """Write judged cases to a file that `judge` reads, to make a regression set."""
    if file:
        as_csv |= file.suffix.lower() == ".csv"
        if file.suffix.lower() not in ((".csv",) if as_csv else (".jsonl", ".ndjson")):
            raise ConfigError(f"{file} must end in {'.csv' if as_csv else '.jsonl or .csv'}.")
    if as_json and as_csv:
        raise typer.BadParameter("--json cannot be combined with CSV output.")
    with open_history(store, score_filter) as history:
        cases = islice(history.cases(score_filter, failed=failed), limit)
        if (first_case := next(cases, None)) is None:
            print_empty_result(history, score_filter, "stored case", stderr=True)
            if file:
                print_text(escape_text(f"{file} was not written."), stderr=True)
            return
        rows = map(build_row, chain([first_case], cases))
        if file is None:
            if isinstance(sys.stdout, TextIOWrapper):  # UTF-8 regardless of the locale
                sys.stdout.reconfigure(encoding="utf-8", newline="")
            if as_csv:
                write_csv(rows, sys.stdout, escape_text if sys.stdout.isatty() else str)
            else:
                print_json(rows)
            return
        try:
            # Excel detects UTF-8 only from a byte-order mark.
            with file.open("w", encoding="utf-8-sig" if as_csv else "utf-8", newline="") as stream:
                row_count = write_csv(rows, stream) if as_csv else print_json(rows, stream)
        except OSError as error:
            raise ConfigError(f"{file} cannot be written: {error.strerror}.") from None
    print_text(escape_text(f"Wrote {format_count(row_count, 'case')} to {file}."), stderr=True)
