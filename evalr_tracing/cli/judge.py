"""The `judge` command."""

import sys
from collections.abc import Sequence
from pathlib import Path
from time import perf_counter
from typing import Annotated
lazy import asyncio

import typer
lazy from rich.console import Console

from evalr_tracing._model.errors import RECOMMENDED_JUDGE, ConfigError, suggest_name
lazy from evalr_tracing._cost.limits import combine_budgets
lazy from evalr_tracing._datasets.reader import read_rows
lazy from evalr_tracing._datasets.runner import RowRunner
lazy from evalr_tracing._model.questions import Judge
lazy from evalr_tracing._runtime.judge_registry import resolve_judge
lazy from evalr_tracing._runtime.runtime import DEFAULT_BUDGET_NAME
lazy from evalr_tracing._runtime.settings import Settings, load_settings
lazy from evalr_tracing.cli.judge_output import ResultPrinter
lazy from evalr_tracing.cli.output import build_progress_bar
lazy from evalr_tracing.judges.local.judge import CHECKS
lazy from evalr_tracing.metrics.base import JudgedMetric, Metric
lazy from evalr_tracing.metrics.registry import (
    build_builtin_collections,
    build_metric,
    list_omitted_metrics,
)
lazy from evalr_tracing.queries.formatting import describe_omitted_metrics


def run_command(
    file: Annotated[
        Path,
        typer.Argument(
            help="Cases as JSON Lines, JSON, CSV or .xlsx, with an optional label (1 good, 0 bad).",
            exists=True,
            dir_okay=False,
        ),
    ],
    metrics: Annotated[
        list[str] | None,
        typer.Option(metavar="NAMES", help="Metrics to run, such as faithfulness,pii_leakage."),
    ] = None,
    collection: Annotated[
        str | None, typer.Option(metavar="NAME", help="Run the metrics of this collection.")
    ] = None,
    judge_name: Annotated[
        str | None,
        typer.Option(
            "--judge",
            metavar="NAME",
            help="rules, local, provider/model, or several joined by +. Default: your settings.",
        ),
    ] = None,
    fail_under: Annotated[
        float | None,
        typer.Option(
            metavar="RATE",
            help="Exit with 1 if a metric's pass rate, from 0 to 1, is lower. Errors never pass.",
        ),
    ] = None,
    as_json: Annotated[
        bool, typer.Option("--json", help="Print a JSON line for each row and metric.")
    ] = False,
) -> None:
    """Judge a file of test cases, and measure how well the judge agrees with its labels."""
    names = [name.strip() for name in ",".join(metrics or ()).split(",") if name.strip()]
    if not names and collection is None:
        raise ConfigError("judge requires --metrics or --collection, as in --metrics faithfulness.")
    if fail_under is not None and not 0 <= fail_under <= 1:
        raise ConfigError(f"--fail-under is a rate from 0 to 1, such as 0.9, not {fail_under:g}.")
    settings = load_settings()
    configured = next((c for c in settings.collections if c.name == collection), None)
    judge = resolve_judge(judge_name or (configured and configured.judge) or settings.judge)
    selected = _select_metrics(settings, names, collection, judge)
    printer = ResultPrinter(selected, as_json)
    if collection and not configured and (omitted := list_omitted_metrics(judge).get(collection)):
        printer.print_message(describe_omitted_metrics(collection, omitted), "yellow")
    separate_requests = configured is not None and configured.separate_requests
    own_budget = configured.budget if configured else None
    budgets = combine_budgets(
        settings.budget and settings.budget.set_default_name(DEFAULT_BUDGET_NAME),
        own_budget and own_budget.set_default_name(str(collection)),
    )
    runner = RowRunner(
        selected,
        judge,
        settings,
        printer.print_wait,
        budgets=budgets,
        separate_requests=separate_requests,
    )
    start = perf_counter()
    asyncio.run(_evaluate_file(file, runner, printer))
    printer.print_summary(judge.name, perf_counter() - start)
    has_passed = printer.check_pass_rates(fail_under or 0)
    raise typer.Exit(not (printer.check_budget() and has_passed and printer.has_scores))


def _select_metrics(
    settings: Settings, names: Sequence[str], collection: str | None, judge: Judge
) -> list[Metric]:
    metrics = {metric.name: metric for metric in map(build_metric, names)}
    if collection is not None:
        known = {c.name: c for c in (*build_builtin_collections(judge), *settings.collections)}
        if collection not in known:
            hint = suggest_name(collection, known)
            raise ConfigError(f"Unknown collection {collection!r}. {hint}")
        metrics |= {metric.name: metric for metric in known[collection].metrics}
    for metric in metrics.values():
        if isinstance(metric, JudgedMetric) and not all(map(judge.can_answer, metric.rubrics)):
            is_local = all(rubric.name in CHECKS for rubric in metric.rubrics)
            raise ConfigError(
                f"The judge {judge.name!r} cannot answer {metric.name}. Name one that can, such as "
                f"{'--judge local or ' if is_local else ''}--judge {RECOMMENDED_JUDGE}."
            )
    return list(metrics.values())


async def _evaluate_file(path: Path, runner: RowRunner, printer: ResultPrinter) -> None:
    console = printer.console if printer.console.is_terminal else Console(stderr=True)
    # JSON lines on the same terminal would corrupt the progress bar.
    is_hidden = printer.as_json and sys.stdout.isatty()
    with path.open("rb") as file, build_progress_bar(console, "lines", is_hidden=is_hidden) as bar:
        task = bar.add_task("", total=None if bar.disable else _count_lines(path))
        async for row, result in runner.evaluate_rows(read_rows(file, path)):
            printer.add_result(row, result)
            bar.update(task, completed=row.line)


def _count_lines(path: Path) -> int | None:
    if not path.is_file() or path.suffix.lower() == ".xlsx":  # a pipe can be read only once
        return None
    with path.open("rb") as file:
        return sum(1 for _ in file)
