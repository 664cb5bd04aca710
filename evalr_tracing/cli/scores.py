"""The `scores` command."""

from itertools import islice

from evalr_tracing.cli.options import (
    DEFAULT_LIMIT,
    FilterOptions,
    JsonOption,
    LimitOption,
    StoreOption,
    add_filter_options,
)
lazy from evalr_tracing.cli import output
lazy from evalr_tracing.cli.history import open_history, print_empty_result
lazy from evalr_tracing.queries.formatting import format_timestamp


@add_filter_options
def run_command(
    score_filter: FilterOptions,
    limit: LimitOption = None,
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """List scores, newest first."""
    with open_history(store, score_filter) as history:
        if as_json:
            if not output.print_json(islice(history.scores(score_filter), limit)):
                print_empty_result(history, score_filter, "score", stderr=True)
            return
        page = history.page(score_filter, limit=limit or DEFAULT_LIMIT)
        if not page.items:
            print_empty_result(history, score_filter, "score")
            return
    table = output.build_table("Time (UTC)", "Metric", "Result", "Subject", "Reason")
    for column in table.columns[:3]:
        column.no_wrap = True
    table.columns[3].min_width = 18
    for score in (item.score for item in page.items):
        table.add_row(
            format_timestamp(score.timestamp),
            output.to_text(score.name),
            output.render_result(score),
            output.render_subject(score),
            output.to_text(score.reason or "", max_length=80),
        )
    output.print_page(table, has_more=bool(page.next))
