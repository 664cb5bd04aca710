"""The `rejudge` command."""

from collections import Counter, deque
from collections.abc import Iterable, Iterator
from contextlib import closing, suppress
from dataclasses import replace
from datetime import UTC, datetime
from typing import Annotated

import typer
lazy from pydantic import ValidationError
lazy from rich.console import Console

from evalr_tracing._model.errors import ConfigError, suggest_name
from evalr_tracing._model.text import format_count
from evalr_tracing.cli.options import FilterOptions, ModuleArgument, StoreOption, add_filter_options
lazy from evalr_tracing._concurrency.futures import EvaluationFuture
lazy from evalr_tracing._cost.limits import BudgetLimits
lazy from evalr_tracing._evaluation.estimate import estimate_mean_cost
lazy from evalr_tracing._evaluation.requests import ResolvedCollection
lazy from evalr_tracing._model.cases import Case, ConversationalTestCase, LLMTestCase
lazy from evalr_tracing._model.results import EvaluationResult
lazy from evalr_tracing._runtime import state
lazy from evalr_tracing._runtime.runtime import DEFAULT_BUDGET_NAME, Runtime, build_runtime
lazy from evalr_tracing._runtime.settings import Settings
lazy from evalr_tracing._store.batch import get_collection_queue_name
lazy from evalr_tracing._store.database import Store
lazy from evalr_tracing._store.selection import Selection
lazy from evalr_tracing._store.threads import load_conversation
lazy from evalr_tracing._worker.commands import EvaluateCase, ResultFuture
lazy from evalr_tracing.cli.application import load_application_settings
lazy from evalr_tracing.cli.history import describe_empty_result, open_history
lazy from evalr_tracing.cli.output import build_progress_bar, escape_text, print_text
lazy from evalr_tracing.queries import History
lazy from evalr_tracing.queries.formatting import format_cost

_PAGE_SIZE = 100
_COST_SAMPLE_SIZE = 50
_MAX_PRINTED_REASONS, _MAX_COUNTED_REASONS = 5, 1000
# This process evaluates, but old cases must fire no alerts, and retention is the application's job.
_SETTING_OVERRIDES: dict[str, object] = {
    "enabled": True,
    "record_only": False,
    "broker": None,
    "alerts": [],
    "retention": None,
}


@add_filter_options
def run_command(
    name: Annotated[str, typer.Argument(metavar="COLLECTION", help="The collection to run.")],
    score_filter: FilterOptions,
    module: ModuleArgument = None,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Start without asking.")] = False,
    store: StoreOption = None,
) -> None:
    """Run a collection over stored cases or conversations, within the budget."""
    overrides = _SETTING_OVERRIDES | ({"store": store} if store else {})
    settings = load_application_settings(module).model_copy(update=overrides)
    with open_history(settings.location.url, score_filter, must_exist=True) as history:
        settings.budget = settings.budget or _find_last_budget(history)
        backlog = {queue.queue: queue.count for queue in history.backlog()}
    runtime = _build_collection_runtime(settings, name, module)
    target = runtime.config.collections[name]
    noun = "conversation" if target.collection.multi_turn else "case"
    now = datetime.now(UTC)  # later cases are not part of the count that the user confirms
    bounded_filter = replace(score_filter, until=min(score_filter.until or now, now))
    with closing(Store(runtime.config.location, busy_timeout=10)) as database:
        with database.begin_read() as db:
            selection = Selection(db, bounded_filter, multi_turn=target.collection.multi_turn)
            total = selection.count_cases(db)
        if not total:
            print_text(describe_empty_result(f"stored {noun}", score_filter))
            return
        print_text(escape_text(f"{name} will judge {format_count(total, noun)}."))
        cost = estimate_mean_cost(target, list(_sample_cases(database, selection)))
        job_count = backlog.get(get_collection_queue_name(name), 0)
        _print_estimate(target, cost and cost * total, job_count)
        if not yes:
            typer.confirm("Start?", abort=True)
        state.install_runtime(runtime)
        results = _evaluate_selection(runtime, name, database, selection)
        is_complete = _print_results(_track_progress(results, total, noun), total, noun)
    if not (is_delivered := runtime.worker.flush("delivered", runtime.config.timeout)):
        print_text("Some scores have not reached the store or a sink yet.", stderr=True)
    raise typer.Exit(not (is_complete and is_delivered))


def _find_last_budget(history: History) -> BudgetLimits | None:
    """Return the limits that the application last used, which may be set only in its code."""
    for usage in history.spending():
        if usage.budget == DEFAULT_BUDGET_NAME:
            return BudgetLimits(
                max_evaluations=usage.max_evaluations, max_cost=usage.max_cost, period=usage.period
            )
    return None


def _build_collection_runtime(settings: Settings, name: str, module: str | None) -> Runtime:
    """Keep only the collection `name`, because a worker claims the backlog of all that it has."""
    config = build_runtime(settings).config
    if name not in config.collections:
        hint = "" if module else " If it is defined in code, name its module after it."
        suggestion = suggest_name(name, config.collections)
        raise ConfigError(f"Unknown collection {name!r}. {suggestion}{hint}")
    return Runtime(settings, replace(config, collections={name: config.collections[name]}))


def _sample_cases(store: Store, selection: Selection) -> Iterator[Case]:
    with store.begin_read() as db:
        for subject, content in selection.load_sample(db, _COST_SAMPLE_SIZE):
            with suppress(ValidationError):  # its evaluation records the error
                if subject.level == "thread":
                    conversation = load_conversation(db, subject, content)
                    yield ConversationalTestCase.model_validate_json(conversation)
                else:
                    yield LLMTestCase.model_validate_json(content)


def _print_estimate(target: ResolvedCollection, cost: float | None, job_count: int) -> None:
    estimate = "unknown, since a model has no price=" if cost is None else "nothing"
    print_text(f"Estimated cost: {f'up to about {format_cost(cost)}' if cost else estimate}.")
    if job_count:
        print_text(f"It may also run the collection's backlog of {format_count(job_count, 'job')}.")
    for budget in target.budgets:
        limits = {"max_evaluations": budget.max_evaluations, "max_cost": budget.max_cost}
        if text := ", ".join(
            f"{key}={value}" for key, value in limits.items() if value is not None
        ):
            print_text(escape_text(f"It stops when the budget {budget.name!r} is spent ({text})."))


def _evaluate_selection(
    runtime: Runtime, name: str, store: Store, selection: Selection
) -> Iterator[EvaluationResult]:
    """Submit one page at a time, with at most two in memory, until a budget is exhausted."""
    worker, futures, cursor = runtime.worker, deque[ResultFuture](), ""
    route = runtime.router.get_route(name, selection.multi_turn)
    is_over_budget = False
    while not is_over_budget:
        with store.begin_read() as db:
            page = selection.load_page(db, _PAGE_SIZE, cursor)
        if not page:
            break
        cursor = next(reversed(page))
        for subject, case in page.values():
            futures.append(EvaluationFuture(on_wait=worker.commands.add_waiter))
            command = EvaluateCase(route, subject, case, futures[-1])
            worker.submit_command(command, len(route.metric_names))
        worker.commands.request_cycle()
        while len(futures) > _PAGE_SIZE:
            yield (result := futures.popleft().result())
            is_over_budget |= bool(result.over_budget)
    yield from (future.result() for future in futures)


def _track_progress[T](items: Iterable[T], total: int, noun: str) -> Iterator[T]:
    with build_progress_bar(Console(stderr=True), f"{noun}s") as bar:
        for count, item in enumerate(bar.track(items, total), 1):
            if bar.disable and count % max(total // 10, _PAGE_SIZE) == 0:
                print_text(f"{count:,} of {total:,}", stderr=True)
            yield item


def _print_results(results: Iterable[EvaluationResult], total: int, noun: str) -> bool:
    """Return whether there is any score and no budget was exhausted."""
    counts: Counter[str] = Counter()
    reasons: Counter[str] = Counter()
    known_cost, budget_error = 0.0, None
    for result in results:
        counts.update(judged=bool(result.scores), scores=len(result.scores))
        counts["failed"] += sum(score.passed is False for score in result.scores)
        counts["unpriced"] += result.cost is None
        known_cost += result.cost or 0
        budget_error = result.over_budget or budget_error
        for failure in result.failures:
            has_capacity = failure.message in reasons or len(reasons) < _MAX_COUNTED_REASONS
            if failure.reason != result.over_budget and has_capacity:
                reasons[failure.message] += 1
    print_text(
        f"Judged {counts['judged']:,} of {format_count(total, noun)}: "
        f"{format_count(counts['scores'], 'score')}, {counts['failed']:,} failing. "
        f"Cost: {format_cost(known_cost, is_partial=counts['unpriced'] > 0)}."
    )
    for reason, count in reasons.most_common(_MAX_PRINTED_REASONS):
        print_text(escape_text(f"{count:,} without a score. {reason}"))
    if budget_error:
        print_text(escape_text(f"Stopped early. {budget_error}"))
    return counts["scores"] > 0 and not budget_error
