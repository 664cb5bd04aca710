"""Other libraries' spans that have started and not ended, shared by all processors.

Many libraries set attributes only after a span starts, so every span is registered, cheaply.
"""

import os
from collections import OrderedDict

lazy from opentelemetry.sdk.trace import Span

lazy from evalr_tracing._runtime import state
lazy from evalr_tracing.tracing.external.spans import ExternalSpan, is_trace_member
lazy from evalr_tracing.tracing.spans import ActiveSpan

MAX_OPEN_SPANS = 10_000
_MAX_EVALUATION_SPANS = 50_000


class OpenSpan:
    active: ExternalSpan | None = None  # set once the span is attached to a trace
    was_skipped = False  # a descendant was attached while this span did not qualify
    duplicate_span_id = 0  # of the ignored span that traces the same model call

    def __init__(self, otel: Span, parent: OpenSpan | None, observed: ActiveSpan | None) -> None:
        self.otel = otel
        self.parent = parent
        self.observed = observed  # the nearest observed ancestor

    def add_observed_child(self, child: ActiveSpan) -> None:
        """Report an observed child span to the nearest attached span."""
        span: OpenSpan | None = self
        while span and not span.active:
            span = span.parent
        if span and span.active:
            span.active.add_observed_child(child)

    def attach_to_trace(self) -> ExternalSpan | None:
        """Attach this span, with each ancestor that is generative or that a rule matches."""
        runtime = state.runtime or state.get_runtime()
        if not runtime.enabled:
            return None
        members, ancestor = [self], self.parent
        while ancestor and not ancestor.active:
            if is_trace_member(runtime, ancestor.otel):
                members.append(ancestor)
            else:
                ancestor.was_skipped = True
            ancestor = ancestor.parent
        parent = ancestor.active if ancestor else self.observed
        for member in reversed(members):
            active = ExternalSpan(member.otel, parent, runtime)
            active.record.has_incomplete_steps = member.was_skipped
            parent = member.active = member.active or active  # another thread may be first
        return self.active


open_spans: OrderedDict[int, OpenSpan] = OrderedDict()
# The ids of evaluation spans. They are kept after the spans end, as a judge's threads may run on.
evaluation_span_ids: OrderedDict[int, None] = OrderedDict()


def add_evaluation_span(span_id: int) -> None:
    evaluation_span_ids[span_id] = None
    if len(evaluation_span_ids) > _MAX_EVALUATION_SPANS:
        evaluation_span_ids.popitem(last=False)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=open_spans.clear)  # the parent process ends them
