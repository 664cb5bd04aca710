"""The `thread` command."""

from typing import Annotated

import typer
lazy from rich.text import Text

from evalr_tracing._model.text import format_count
from evalr_tracing.cli.options import JsonOption, StoreOption
lazy from evalr_tracing.cli import output
lazy from evalr_tracing.queries import History, Thread
lazy from evalr_tracing.queries.formatting import format_timestamp


def run_command(
    thread_id: Annotated[str, typer.Argument(metavar="ID", help="The thread's id.")],
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """Show a conversation, with its scores and its failing turns marked."""
    with History(store) as history:
        thread = history.thread(thread_id)
    if as_json:
        scores = [item.score for item in (*thread.scores, *thread.trace_scores)]
        output.print_json([output.get_fields(thread, exclude="trace_scores") | {"scores": scores}])
        return
    user = f", user {thread.user_id}" if thread.user_id else ""
    title = output.to_text(f"Thread {thread.thread_id}", "bold")
    subtitle = output.to_text(format_count(len(thread.turns), "turn") + user, "dim")
    output.print_text(
        Text.assemble(title, "  ", subtitle), output.build_grid(_render_turns(thread))
    )
    if results := [*output.render_results(thread.scores, thread.misses)]:
        heading = output.render_heading("Scores of the conversation")
        output.print_text(heading, output.build_grid(results))


def _render_turns(thread: Thread) -> list[tuple[str, Text]]:
    scores_by_turn = thread.group_scores_by_turn()
    rows, previous_trace_id = [], None
    for number, turn in enumerate(thread.turns, 1):
        if turn.trace_id != previous_trace_id:
            trace_label = (f"trace {turn.trace_id[:12]}", "cyan")
            origin = Text.assemble(trace_label, "  ", (format_timestamp(turn.time), "dim"))
            rows += [("", Text()), ("", origin)]
        previous_trace_id = turn.trace_id
        faults = [fault for fault in output.list_faults(thread.scores) if fault.turn == number]
        rows.append((f"{number} {turn.role}", output.highlight_faults(turn.content, faults)))
        items = [item for item in thread.scores if any(f.turn == number for f in item.score.faults)]
        items += scores_by_turn.get(number, ())
        if names := dict.fromkeys(item.score.name for item in items if item.score.passed is False):
            rows.append(("", output.to_text(f"FAIL {', '.join(names)}", "red")))
    return rows
