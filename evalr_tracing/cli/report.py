"""The `report` command."""

from dataclasses import asdict
from math import ceil, floor
from shutil import get_terminal_size
from typing import Annotated

import typer
lazy from rich.table import Table
lazy from rich.text import Text

from evalr_tracing._model.text import format_count
from evalr_tracing.cli.options import FilterOptions, JsonOption, StoreOption, add_filter_options
lazy from evalr_tracing.cli.history import describe_empty_result, open_history, print_empty_result
lazy from evalr_tracing.cli.output import (
    PIPED_WIDTH,
    build_table,
    print_json,
    print_text,
    render_failures,
    render_heading,
    to_text,
)
lazy from evalr_tracing.queries import Comparison, FailureSummary, Filter, History, Summary
lazy from evalr_tracing.queries.formatting import (
    describe_omitted_metrics,
    format_p_value,
    format_percent,
)

_MAX_REASONS = 8
_MAX_BAR_WIDTH = 12
_FIXED_COLUMNS_WIDTH = 46  # of a row's numeric columns and padding


@add_filter_options
def run_command(
    score_filter: FilterOptions,
    compare: Annotated[
        tuple[str, str] | None,
        typer.Option(metavar="OLD NEW", help="Compare the pass rates of two releases."),
    ] = None,
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """Show each metric's pass rate, the worst cases, and what was not judged and why."""
    if compare and score_filter.release:
        raise typer.BadParameter("--compare cannot be combined with --release.")
    with open_history(store, score_filter) as history:
        if not compare:
            _print_report(history, score_filter, as_json)
        elif not (comparisons := history.compare(*compare, score_filter)):
            message = describe_empty_result("score of either release", score_filter)
            print_text(message, stderr=as_json)
        elif as_json:
            print_json(map(_comparison_to_json, comparisons))
        else:
            print_text(_build_comparison_table(comparisons, *compare))


def _print_report(history: History, score_filter: Filter, as_json: bool) -> None:
    report, backlog = history.report(score_filter), history.backlog()
    if not (report.summaries or report.not_judged or backlog):
        print_empty_result(history, score_filter, "score", stderr=as_json)
        return
    if as_json:
        print_json({"type": "metric", **_summary_to_json(item)} for item in report.summaries)
        print_json(
            {"type": "omitted_metrics", "collection": collection, "metrics": metrics}
            for collection, metrics in report.omitted_metrics.items()
        )
        print_json({"type": "failure", **dict(item.score)} for item in report.worst)
        print_json({"type": "not_judged", **asdict(reason)} for reason in report.not_judged)
        print_json({"type": "waiting", **asdict(queue)} for queue in backlog)
        return
    if report.summaries:
        score_count = format_count(sum(summary.count for summary in report.summaries), "score")
        failed_count = sum(summary.failed for summary in report.summaries)
        title = Text(f"{score_count}, {failed_count:,} failed\n", "bold")
        print_text(title, _build_summary_table(report.summaries))
    elif history.extent():
        print_text(describe_empty_result("score", score_filter))
    else:
        print_text("There is no score yet.")
    for collection, metrics in report.omitted_metrics.items():
        print_text(Text("\n" + describe_omitted_metrics(collection, metrics), "yellow"))
    if report.worst:
        print_text(render_heading("Worst cases"), "", render_failures(report.worst, is_brief=True))
    if report.not_judged:
        print_text(render_heading("Not judged"), "", _build_reason_table(report.not_judged))
    if backlog:
        job_count = format_count(sum(queue.count for queue in backlog), "job")
        print_text(f"\nStill waiting: {job_count}. Run `evalr-tracing doctor` for details.")


def _build_summary_table(summaries: list[Summary]) -> Table:
    table = build_table("Collection", "Metric", ">Pass rate", ">", ">95% range", ">Scores", ">Mean")
    # The bar shrinks on a narrow terminal, so that names are not wrapped.
    free_width = get_terminal_size((PIPED_WIDTH, 0)).columns - _FIXED_COLUMNS_WIDTH
    free_width -= max(10, *(len(summary.collection or "") for summary in summaries))
    free_width -= max(10, *(len(summary.metric) for summary in summaries))
    previous_collection = None
    for summary in summaries:
        rate_cells: list[str | Text] = ["", "", ""]
        if summary.pass_rate is not None and summary.interval:
            low, high = summary.interval
            bar = _render_bar(summary.pass_rate, min(free_width, _MAX_BAR_WIDTH))
            interval = Text(f"{floor(100 * low)}-{ceil(100 * high)}%", "dim")
            rate_cells = [format_percent(summary.pass_rate), bar, interval]
        collection = summary.collection or "(none)"
        label = to_text("" if collection == previous_collection else collection)
        mean = "" if summary.mean is None else f"{summary.mean:.2f}"
        table.add_row(label, to_text(summary.metric), *rate_cells, f"{summary.count:,}", mean)
        previous_collection = collection
    return table


def _render_bar(rate: float, width: int) -> Text:
    if width < 4:
        return Text()
    filled = width if rate == 1 else min(round(rate * width), width - 1)
    return Text.assemble(("█" * filled, "green"), ("░" * (width - filled), "red"))


def _build_reason_table(failures: list[FailureSummary]) -> Table:
    table = build_table(">Count", "Status", "Metric", "Reason")
    table.columns[1].no_wrap = True
    table.columns[2].min_width = 20
    for failure in failures[:_MAX_REASONS]:
        metric = to_text(" / ".join(filter(None, (failure.collection, failure.metric))))
        status = to_text(failure.status, "dim" if failure.status == "unsampled" else "yellow")
        table.add_row(f"{failure.count:,}", status, metric, to_text(failure.reason))
    if other_count := sum(failure.count for failure in failures[_MAX_REASONS:]):
        note = Text("Other reasons, which `report --json` lists.", "dim")
        table.add_row(f"{other_count:,}", "", "", note)
    return table


def _build_comparison_table(comparisons: list[Comparison], before: str, after: str) -> Table:
    table = build_table("Collection", "Metric", ">", ">", ">Change", "Verdict")
    for column, release in zip(table.columns[2:4], (before, after), strict=True):
        column.header = to_text(release, max_length=20)
    for comparison in comparisons:
        names = to_text(comparison.before.collection or ""), to_text(comparison.before.metric)
        rates = map(_format_rate, (comparison.before, comparison.after))
        change = "" if comparison.change is None else f"{100 * comparison.change:+.1f}"
        style = {"better": "green", "worse": "red"}.get(comparison.verdict, "dim")
        verdict = Text(comparison.verdict, style)
        if comparison.change and comparison.p_value is not None:
            verdict.append(f", {format_p_value(comparison.p_value)}")
        table.add_row(*names, *rates, change, verdict)
    return table


def _format_rate(summary: Summary) -> str:
    rate, total = summary.pass_rate, summary.passed + summary.failed
    return "" if rate is None else f"{format_percent(rate)} of {total:,}"


def _comparison_to_json(comparison: Comparison) -> dict[str, object]:
    return {
        "before": _summary_to_json(comparison.before),
        "after": _summary_to_json(comparison.after),
        "change": comparison.change,
        "p_value": comparison.p_value,
        "is_significant": comparison.is_significant,
    }


def _summary_to_json(summary: Summary) -> dict[str, object]:
    fields = asdict(summary) | {"pass_rate": summary.pass_rate, "interval": summary.interval}
    del fields["start"]
    return fields
