"""The `failures` command."""

from itertools import islice

from evalr_tracing.cli.options import (
    DEFAULT_LIMIT,
    FilterOptions,
    JsonOption,
    LimitOption,
    StoreOption,
    add_filter_options,
)
lazy from evalr_tracing.cli.history import open_history, print_empty_result
lazy from evalr_tracing.cli.output import print_json, print_page, render_failures


@add_filter_options
def run_command(
    score_filter: FilterOptions,
    limit: LimitOption = None,
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """List failing scores with their input and output, newest first."""
    with open_history(store, score_filter) as history:
        if as_json:
            failures = islice(history.judged(score_filter, failed=True), limit)
            if not print_json({**dict(item.score), "case": item.case} for item in failures):
                print_empty_result(history, score_filter, "failure", stderr=True)
        elif (page := history.page(score_filter, failed=True, limit=limit or DEFAULT_LIMIT)).items:
            print_page(render_failures(page.items), has_more=bool(page.next))
        else:
            print_empty_result(history, score_filter, "failure")
