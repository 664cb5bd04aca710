"""The `trace` command."""

from collections.abc import Iterator, Sequence
from typing import Annotated, Any

import typer
lazy from rich.console import Group
lazy from rich.padding import Padding
lazy from rich.text import Text

from evalr_tracing.cli.options import JsonOption, StoreOption
lazy from evalr_tracing._model.scores import Fault
lazy from evalr_tracing.cli import output
lazy from evalr_tracing.queries import History, Span, Trace
lazy from evalr_tracing.queries.formatting import format_cost, format_timestamp

_MAX_INDENT_DEPTH = 12
_REDUNDANT_FIELDS = ("steps", "completion_time")  # the span tree already shows these


def run_command(
    trace_id: Annotated[
        str, typer.Argument(metavar="ID", help="A trace id, a span id, or a prefix of either.")
    ],
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """Show a trace as a tree of spans, with their content and scores."""
    with History(store) as history:
        trace = history.trace(trace_id)
    if as_json:
        output.print_json(_build_json_lines(trace))
    else:
        _print_tree(trace)


def _build_json_lines(trace: Trace) -> Iterator[dict[str, Any]]:
    yield {"type": "trace", **output.get_fields(trace, exclude="roots")}
    for depth, span in trace.walk():
        fields = output.get_fields(span, exclude="children")
        scores = [{**dict(item.score), "case": item.case} for item in span.scores]
        yield {"type": "span", "depth": depth, **fields, "scores": scores}


def _print_tree(trace: Trace) -> None:
    properties = {
        "thread": trace.thread_id,
        "user": trace.user_id,
        "environment": trace.environment,
        "release": trace.release,
        "tags": ", ".join(trace.tags),
        **trace.content.get("fields", {}),
        "metadata": trace.content.get("metadata"),
    }
    started = format_timestamp(trace.roots[0].started if trace.roots else None)
    spans = trace.walk()
    output.print_text(
        Text.assemble((f"Trace {trace.trace_id}", "bold"), "  ", (started, "dim")),
        output.build_grid(_render_fields(properties)),
        *(Padding(_render_span(s), (1, 0, 0, 2 * min(d, _MAX_INDENT_DEPTH))) for d, s in spans),
    )
    if not all(span.is_stored for _, span in spans):
        output.print_text(Text("\nSome spans are not stored, so only their cases show.", "dim"))


def _render_span(span: Span) -> Group:
    title = [output.to_text(span.name, "bold"), output.to_text(span.kind, "dim")]
    title.append(Text(span.span_id, "dim"))
    if span.seconds is not None:
        title.append(Text(f"{1000 * span.seconds:,.1f} ms"))
    content = dict(span.content)
    if isinstance(first_chunk_seconds := content.pop("time_to_first_chunk", None), float):
        title.append(Text(f"first chunk after {1000 * first_chunk_seconds:,.1f} ms"))
    if span.status not in (None, "ok"):
        title.append(output.to_text(span.status, "red"))
    if "cost" in content:
        cost = content["cost"]
        content["cost"] = format_cost(cost if isinstance(cost, int | float) else None)
    unjudged_case = content.pop("case", None)
    cases = {item.case_id: item.case for item in span.scores if item.case}
    rows: list[tuple[str, Text]] = []
    for case_id, case in (cases or ({"": unjudged_case} if unjudged_case else {})).items():
        faults = output.list_faults(item for item in span.scores if item.case_id == case_id)
        fields = dict.fromkeys(("input", "actual_output")) | case | dict.fromkeys(_REDUNDANT_FIELDS)
        rows += _render_fields(fields, faults)
        # The case replaces the captured arguments and result, which mostly duplicate it.
        for captured_field, case_field in (("input", "input"), ("output", "actual_output")):
            if case.get(case_field):
                content.pop(captured_field, None)
    rows += [*_render_fields(content), *output.render_results(span.scores, span.misses)]
    return Group(Text("  ").join(filter(None, title)), Padding.indent(output.build_grid(rows), 2))


def _render_fields(
    fields: dict[str, Any], faults: Sequence[Fault] = ()
) -> Iterator[tuple[str, Text]]:
    for name, value in fields.items():
        if name == "retrieval_context" and isinstance(value, list):
            for number, passage in enumerate(value, 1):
                yield f"passage {number}", output.highlight_faults(passage, ())
        elif value not in (None, "", [], {}):
            field_faults = [fault for fault in faults if fault.field == name]
            yield name.removeprefix("actual_"), output.highlight_faults(value, field_faults)
