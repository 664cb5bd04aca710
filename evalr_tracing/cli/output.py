"""Terminal and JSON output. Stored text reaches the terminal only through `escape_text`."""

import json
import os
import re
import sys
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import fields
from typing import Any, TextIO

from pydantic_core import to_jsonable_python
from rich import box
from rich.console import Console, Group, RenderableType
from rich.padding import Padding
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeRemainingColumn
from rich.table import Table
from rich.text import Text

from evalr_tracing._model.scores import Fault, Score
from evalr_tracing.queries import FailureSummary, ScoreWithCase, Span, Thread, Trace
from evalr_tracing.queries.formatting import format_timestamp

PIPED_WIDTH = 100
_MAX_TEXT_LENGTH = 2000
_MAX_EXCERPT_LENGTH = 170  # two lines
_MAX_BRIEF_REASON_LENGTH = 250
_JOINERS = "\u200c\u200d"  # Persian, Indic scripts and emoji are spelt with these


def escape_text(text: str) -> str:
    """Collapse whitespace and escape control characters, which a terminal would interpret."""
    return "".join(
        ascii(char)[1:-1]
        if unicodedata.category(char) in ("Cc", "Cf", "Cs") and char not in _JOINERS
        else char
        for char in " ".join(text.split())
    )


def print_text(*parts: RenderableType, stderr: bool = False) -> None:
    console = Console(stderr=stderr, markup=False, emoji=False, highlight=False)
    if not console.is_terminal and "COLUMNS" not in os.environ:
        console.width = PIPED_WIDTH
    with console.capture() as captured:
        for part in parts:
            console.print(part, soft_wrap=isinstance(part, str))
    console.file.writelines(line.rstrip() + "\n" for line in captured.get().splitlines())
    console.file.flush()


def print_page(page: RenderableType, *, has_more: bool) -> None:
    print_text(page)
    if has_more:
        print_text(Text("\nThere are more results. Raise --limit, or add a filter.", "dim"))


def build_progress_bar(console: Console, noun: str, *, is_hidden: bool = False) -> Progress:
    return Progress(
        "Judging",
        BarColumn(),
        MofNCompleteColumn(),
        noun,
        TimeRemainingColumn(),
        console=console,
        transient=True,
        redirect_stdout=False,
        disable=is_hidden or not console.is_terminal,
    )


def print_json(records: Iterable[object], file: TextIO | None = None) -> int:
    """Print ASCII-only JSON Lines, which contain no terminal escapes. Return the line count."""
    count, file = 0, file or sys.stdout
    for record in records:
        file.write(json.dumps(to_jsonable_python(record)) + "\n")
        count += 1
    file.flush()  # raises BrokenPipeError here, where typer still handles it
    return count


def get_fields(record: Trace | Span | Thread, *, exclude: str) -> dict[str, Any]:
    return {f.name: getattr(record, f.name) for f in fields(record) if f.name != exclude}


def to_text(value: Any, style: str = "", max_length: int = sys.maxsize) -> Text:
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    if len(text) > max_length:
        text = re.sub(r"\s\S{0,20}\Z", "", text[: max_length - 1]) + "…"
    return Text(escape_text(text), style)


def build_table(*columns: str) -> Table:
    """A heading with the prefix `>` makes its column right-aligned."""
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, border_style="dim")
    for heading in columns:
        is_right_aligned = heading.startswith(">")
        table.add_column(
            heading.lstrip(">"),
            justify="right" if is_right_aligned else "left",
            overflow="fold",
            no_wrap=is_right_aligned,
        )
    return table


def build_grid(rows: Iterable[tuple[str, Text]]) -> Table:
    grid = Table.grid(padding=(0, 2))
    grid.add_column(style="dim", no_wrap=True, max_width=30)
    grid.add_column(overflow="fold")
    for name, text in rows:
        grid.add_row(escape_text(name), text)
    return grid


def render_heading(text: str) -> Text:
    return Text("\n" + text, "bold")


def render_result(score: Score) -> Text:
    value = f"{score.value:.2f}" if isinstance(score.value, float) else score.value
    if score.passed is None:
        return to_text(value, max_length=40)
    label, colour = ("pass", "green") if score.passed else ("FAIL", "red")
    return to_text(label if isinstance(value, bool) else f"{label} {value}", colour, 40)


def render_subject(score: Score) -> Text:
    """Render the subject as the `evalr-tracing` arguments that show it."""
    if score.level == "thread":
        return to_text(f"thread {score.subject}", "cyan")
    return to_text(
        f"trace {score.trace_id[:12]}" if score.trace_id else score.subject or "", "cyan"
    )


def render_results(
    scores: Sequence[ScoreWithCase], failures: Sequence[FailureSummary]
) -> Iterator[tuple[str, Text]]:
    """Yield a grid row for each score and each evaluation failure."""
    for score in (item.score for item in scores):
        yield score.name, Text.assemble(render_result(score), "  ", to_text(score.reason or ""))
    for failure in failures:
        status = to_text(failure.status, "yellow")
        yield failure.metric or "", Text.assemble(status, "  ", to_text(failure.reason))


def render_failures(items: Sequence[ScoreWithCase], *, is_brief: bool = False) -> Group:
    """Render failing scores. `is_brief` omits the output and truncates the reason."""
    blocks: list[RenderableType] = []
    for item in items:
        score, case = item.score, item.case or {}
        title = [render_result(score), to_text(score.name, "bold"), render_subject(score)]
        title.append(Text(format_timestamp(score.timestamp), "dim"))
        texts = (
            ("Input", case.get("input"), _MAX_EXCERPT_LENGTH),
            ("Output", None if is_brief else case.get("actual_output"), _MAX_EXCERPT_LENGTH),
            ("Reason", score.reason, _MAX_BRIEF_REASON_LENGTH if is_brief else sys.maxsize),
        )
        grid = build_grid((name, to_text(text, "", limit)) for name, text, limit in texts if text)
        blocks += [Text(), Text("  ").join(title), Padding.indent(grid, 2)]
    return Group(*blocks[1:])


def list_faults(items: Iterable[ScoreWithCase]) -> list[Fault]:
    return [*item.score.faults for item in items if item.score.passed is False]


def highlight_faults(value: Any, faults: Sequence[Fault]) -> Text:
    text = to_text(value, max_length=_MAX_TEXT_LENGTH)
    if isinstance(value, str):
        parts = (escape_text(value[fault.start : fault.end]) for fault in faults)
        text.highlight_words([part for part in parts if part], "red underline")
    return text
