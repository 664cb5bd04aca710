"""The `doctor` command. It is read-only: it calls no judge and starts no worker."""

import os
from collections.abc import Iterator
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Literal

import typer
lazy from rich.filesize import decimal
lazy from rich.table import Table
lazy from rich.text import Text

from evalr_tracing._model.errors import ConfigError
from evalr_tracing._model.text import format_count
from evalr_tracing.cli.options import JsonOption, ModuleArgument, StoreOption
lazy from evalr_tracing._evaluation.spending import (
    describe_unlimited_spending,
    find_unlimited_collections,
)
lazy from evalr_tracing._model.scores import ns_to_datetime
lazy from evalr_tracing._privacy.masking import mask_text
lazy from evalr_tracing._runtime.judge_registry import resolve_judge
lazy from evalr_tracing._runtime.runtime import build_runtime
lazy from evalr_tracing._runtime.settings import (
    FILE,
    Settings,
    load_fallback_settings,
    load_settings,
)
lazy from evalr_tracing._worker.config import WorkerConfig
lazy from evalr_tracing.cli.application import capture_settings
lazy from evalr_tracing.cli.output import print_json, print_text, to_text
lazy from evalr_tracing.cli.projection import describe_daily_spend
lazy from evalr_tracing.metrics.registry import list_omitted_metrics
lazy from evalr_tracing.queries import BudgetUsage, Filter, History
lazy from evalr_tracing.queries.formatting import (
    describe_omitted_metrics,
    format_cost,
    format_timestamp,
)

_COLOUR_BY_STATUS = {"ok": "green", "warning": "yellow", "problem": "red"}
_MAX_REASONS = 8


@dataclass(frozen=True, slots=True)
class Check:
    topic: str
    status: Literal["ok", "warning", "problem"]
    detail: str


def run_command(
    module: ModuleArgument = None, store: StoreOption = None, as_json: JsonOption = False
) -> None:
    """Find out why there are no scores. It spends no money and prints no key."""
    checks = [
        replace(check, detail=mask_text(check.detail)) for check in _run_checks(module, store)
    ]
    problem_count = sum(check.status == "problem" for check in checks)
    if as_json:
        print_json(checks)
    else:
        problems = format_count(problem_count, "problem") if problem_count else "no problem"
        print_text(_build_check_grid(checks), f"\nFound {problems}.")
    raise typer.Exit(problem_count > 0)


def _build_check_grid(checks: list[Check]) -> Table:
    grid, previous_topic = Table.grid(padding=(0, 2)), None
    grid.add_column(style="bold", no_wrap=True)
    grid.add_column(no_wrap=True)
    grid.add_column(overflow="fold")
    for check in checks:
        topic = "" if check.topic == previous_topic else check.topic.capitalize()
        status = Text(check.status, _COLOUR_BY_STATUS[check.status])
        grid.add_row(topic, status, to_text(check.detail))
        previous_topic = check.topic
    return grid


def _run_checks(module: str | None, store: str | None) -> Iterator[Check]:
    settings, config = load_fallback_settings(), None
    try:
        code_settings = capture_settings(module, stop_at_configure=True) if module else None
        settings = code_settings or load_settings()
        yield from _check_settings(settings, module, code_settings is not None)
        config = build_runtime(settings).config
        yield from _check_collections(config)
        yield from _check_omitted_metrics(settings)
    except ConfigError as error:
        yield Check("settings", "problem", str(error))
    try:
        with History(store or settings.store) as history:
            yield from _check_store(history)
            yield from _check_budgets(history, config)
            yield from _check_workers(history, config)
            yield from _check_failures(history)
    except ConfigError as error:
        yield Check("store", "problem", str(error))


def _check_settings(settings: Settings, module: str | None, is_from_code: bool) -> Iterator[Check]:
    # Only the names of environment variables, because a value may contain a password.
    sources = [f"configure() in {module}"] * is_from_code
    sources += sorted(name for name in os.environ if name.upper().startswith("EVALR_"))
    sources += [FILE] * Path(FILE).exists()
    detail = f"From {', '.join(sources)}." if sources else "The defaults."
    if module and not is_from_code:
        hint = f"Name the function that does, as in {module}:create_app."
        yield Check("settings", "warning", f"{module} does not call configure(). {hint}")
    elif not module:
        detail += " If your code calls configure(), name its module: evalr-tracing doctor MODULE."
    yield Check("settings", "ok", detail)
    if not settings.enabled:
        yield Check("settings", "problem", "enabled is false, so nothing is recorded or judged.")


def _check_collections(config: WorkerConfig) -> Iterator[Check]:
    entries = config.collections.values()
    for entry in entries:
        description = f"{entry.collection.name}: {', '.join(entry.collection.metric_names)}."
        if entry.sample_rate == 0:
            detail = f"{description} Its sample_rate is 0, so it never runs."
            yield Check("collections", "problem", detail)
        else:
            sampling = f" Samples {100 * entry.sample_rate:g}%." if entry.sample_rate < 1 else ""
            yield Check("collections", "ok", description + sampling)
    for name in dict.fromkeys(entry.judge.name for entry in entries):
        collection_names = ", ".join(
            entry.collection.name for entry in entries if entry.judge.name == name
        )
        yield Check(
            "judge", "ok", f"{name} is set up for {collection_names}. This check sent it nothing."
        )


def _check_omitted_metrics(settings: Settings) -> Iterator[Check]:
    replaced = {collection.name for collection in settings.collections}
    for name, metrics in list_omitted_metrics(resolve_judge(settings.judge)).items():
        if name not in replaced:
            yield Check("omitted metrics", "warning", describe_omitted_metrics(name, metrics))


def _check_store(history: History) -> Iterator[Check]:
    location, path = history.location, history.location.path
    if not history.exists():
        hint = (
            "No observed function has run with this store. "
            "Run this command in the application's working directory, or with its EVALR_STORE."
        )
        yield Check("store", "problem", f"There is none at {location}. {hint}")
    elif extent := history.extent():
        total = format_count(sum(summary.count for summary in history.summaries()), "score")
        size, newest = decimal(history.size()), format_timestamp(extent[1])
        yield Check(
            "store", "ok", f"{location} holds {total} in {size}, the last from {newest} UTC."
        )
    else:
        hint = "A function needs @observe(metric_collection=...), and must set a test case."
        is_explained = history.not_judged(limit=1) or history.backlog()
        detail = f"{location} holds no score. {'See below.' if is_explained else hint}"
        yield Check("store", "problem", detail)
    if history.is_full():
        detail = "It exceeds max_store_size, so scores are kept, but no new trace, turn or case is."
        hint = "Run `evalr-tracing prune`, set retention, or raise max_store_size."
        yield Check("store", "warning", f"{detail} {hint}")
    if path and not os.access(next(filter(os.path.exists, (path, *path.parents))), os.W_OK):
        yield Check("store", "problem", f"This user may not write to {path}.")


def _check_budgets(history: History, config: WorkerConfig | None) -> Iterator[Check]:
    entries = config.collections.values() if config else ()
    usage_by_name = {usage.budget: usage for usage in history.spending()}
    # The configured limits take precedence, because they may have changed since the last use.
    for limits in {b.name: b for entry in entries for b in entry.budgets}.values():
        name, max_count, max_cost = str(limits.name), limits.max_evaluations, limits.max_cost
        if limits.has_limit:
            start = ns_to_datetime(limits.get_period_start())
            unused = BudgetUsage(name, start, limits.period, None, None, 0, 0, 0)
            usage = usage_by_name.get(name, unused)
            usage_by_name[name] = replace(usage, max_evaluations=max_count, max_cost=max_cost)
    for usage in usage_by_name.values():
        count_limit = "" if usage.max_evaluations is None else f" of {usage.max_evaluations:,}"
        cost_limit = "" if usage.max_cost is None else f" of {format_cost(usage.max_cost)}"
        cost = format_cost(usage.known_cost, is_partial=usage.unpriced > 0)
        detail = (
            f"{usage.budget}: {usage.evaluations:,}{count_limit} evaluations since "
            f"{format_timestamp(usage.start)} UTC. Cost: {cost}{cost_limit}."
        )
        if usage.unpriced:
            detail += f" The cost of {format_count(usage.unpriced, 'call')} is unknown."
        if usage.is_exhausted:
            renewal = f"It is exhausted until {format_timestamp(usage.start + usage.period)} UTC."
            yield Check("budget", "problem", f"{detail} {renewal}")
        else:
            yield Check("budget", "ok", detail)
    if unlimited := find_unlimited_collections(entries):
        yield Check("budget", "warning", describe_unlimited_spending(unlimited))
        yield Check("budget", "warning", describe_daily_spend(history, unlimited))
    elif not usage_by_name:
        yield Check("budget", "ok", "No limit is set.")


def _check_workers(history: History, config: WorkerConfig | None) -> Iterator[Check]:
    workers, backlog = history.workers(), history.backlog()
    if workers:
        processes = ", ".join(f"process {worker.pid} on {worker.host}" for worker in workers)
        yield Check("workers", "ok", f"Running: {processes}.")
    if not workers and backlog:
        hint = "Start the application, or `evalr-tracing worker`."
        yield Check("workers", "problem", f"None is running, and work is waiting. {hint}")
    elif config and config.record_only:
        hint = "Its scores need `evalr-tracing worker` or a Celery worker."
        yield Check("workers", "warning", f"The application only records. {hint}")
    elif not workers:
        yield Check("workers", "ok", "None is running. One starts with the application.")
    for queue in backlog:
        is_stale = datetime.now(UTC) - queue.oldest > timedelta(minutes=5)
        since = format_timestamp(queue.oldest)
        detail = f"{queue.queue}: {queue.count:,} waiting, since {since} UTC."
        yield Check("backlog", "warning" if is_stale or not workers else "ok", detail)
    if not backlog:
        yield Check("backlog", "ok", "Nothing is waiting.")


def _check_failures(history: History) -> Iterator[Check]:
    recent = Filter(since=datetime.now(UTC) - timedelta(days=1))
    failures = history.not_judged(recent, _MAX_REASONS)
    time_range = "in the last 24 hours" if failures else "before the last 24 hours"
    for failure in failures or history.not_judged(limit=_MAX_REASONS):
        metric = " / ".join(filter(None, (failure.collection, failure.metric)))
        occurrences = f"{format_count(failure.count, 'time')} {time_range}"
        detail = f"{', '.join(filter(None, (occurrences, metric)))}: {failure.reason}"
        yield Check("not judged", "ok" if failure.status == "unsampled" else "warning", detail)
