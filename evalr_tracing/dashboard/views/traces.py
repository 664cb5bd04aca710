"""The trace page: the span tree and the details of the selected span."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

from starlette.requests import Request
from starlette.responses import Response

from evalr_tracing.dashboard.context import Paginator, RequestContext
from evalr_tracing.queries import NotFound, ScoreWithCase, Span, Trace

_PAGE_SIZE = 250  # spans


@dataclass(frozen=True, slots=True)
class SpanNode:
    span: Span
    key: str  # the span id, with a numeric suffix if the id repeats
    depth: int
    offset: float  # seconds since the trace began

    @property
    def failure_count(self) -> int:
        return sum(judged.score.passed is False for judged in self.span.scores)

    def group_scores_by_case(self) -> list[list[ScoreWithCase]]:
        """Failing scores come first. A root span may have two cases: the trace's and its own."""
        groups: dict[str, list[ScoreWithCase]] = {}
        for judged in sorted(self.span.scores, key=lambda item: item.score.passed is not False):
            groups.setdefault(judged.case_id, []).append(judged)
        return list(groups.values())


def show_trace(request: Request) -> Response:
    context = RequestContext(request, "id", "span", "score", "page")
    requested_id = context.get_required("id")
    trace = context.history.trace(requested_id)
    nodes = list(_build_nodes(trace))
    if not nodes:
        raise NotFound(f"Trace {trace.trace_id} has a conversation turn, but no stored span.")
    is_span_id = any(node.key == requested_id for node in nodes)
    key = context.parameters.get("span", requested_id if is_span_id else None)
    selected = _select_node(nodes, key, context.parameters.get("score"))
    return context.render_page(
        "trace.html",
        trace=trace,
        seconds=max(node.offset + (node.span.seconds or 0) for node in nodes),
        failing=[node for node in nodes if node.failure_count],
        selected=nodes[selected],
        pages=Paginator(context, nodes, _PAGE_SIZE, selected),
    )


def _build_nodes(trace: Trace) -> Iterator[SpanNode]:
    spans = trace.walk()
    start = min((span.started for _, span in spans), default=None)
    seen: Counter[str] = Counter()
    for depth, span in spans:
        seen[span.span_id] += 1
        key = span.span_id if seen[span.span_id] == 1 else f"{span.span_id}.{seen[span.span_id]}"
        yield SpanNode(span, key, depth, (span.started - (start or span.started)).total_seconds())


def _select_node(nodes: list[SpanNode], key: str | None, score_id: str | None) -> int:
    """Return the index of the requested span, or else of the first failing or judged one."""
    if key and key not in (node.key for node in nodes):
        raise NotFound(f"This trace has no span {key!r}.")

    def get_priority(index: int) -> tuple[bool, ...]:
        node = nodes[index]
        has_score = any(judged.score.id == score_id for judged in node.span.scores)
        is_judged = bool(node.span.scores or node.span.misses)
        return node.key == key, has_score, node.failure_count > 0, is_judged

    return max(range(len(nodes)), key=get_priority)
