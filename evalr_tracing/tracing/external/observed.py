"""Join observed spans and the external spans around them: shared steps, and shared turns."""

from collections.abc import Iterable
from copy import copy
from weakref import WeakKeyDictionary, WeakSet

from evalr_tracing._model.records import Fields, SpanRecord
from evalr_tracing._worker.commands import RecordTurn
from evalr_tracing.tracing.trace import ActiveTrace

# Observed tool calls that a framework also traces, each with the id of the framework's span.
_duplicate_span_ids: WeakKeyDictionary[SpanRecord, int] = WeakKeyDictionary()
# Observed traces that are only a step of a framework's run, and so are not turns.
nested_traces: WeakSet[ActiveTrace] = WeakSet()


def find_observed_tool_call(
    tool: SpanRecord, descendants: Iterable[SpanRecord], observed_ancestor: SpanRecord | None
) -> SpanRecord | None:
    """The observed span of the same call as the external span `tool`.

    If the framework does not make its spans current, the observed span is not among `descendants`,
    but is a step of `observed_ancestor` that ran during `tool`.
    """
    concurrent = []
    for step in reversed(observed_ancestor.descendant_steps or ()) if observed_ancestor else ():
        if step.ended < tool.started:
            break
        if step.started >= tool.started:
            concurrent.append(step)
    for step in (*descendants, *sorted(concurrent, key=lambda step: step.started)):
        is_match = (step.kind, step.name, step.is_external) == ("tool", tool.name, False)
        if is_match and _duplicate_span_ids.setdefault(step, tool.span_id) == tool.span_id:
            return step
    return None


class InferredTurn:
    """The turn of a trace that sets none itself. It is never judged as the trace's test case."""

    def __init__(self, trace: ActiveTrace) -> None:
        self._trace = trace
        self._thread_id = trace.thread_id
        self.fields: Fields = {}
        trace.on_complete = (self, *trace.on_complete)  # before its thread is evaluated

    @classmethod
    def get_or_create(cls, trace: ActiveTrace) -> InferredTurn:
        return next((c for c in trace.on_complete if isinstance(c, cls)), None) or cls(trace)

    def __call__(self) -> None:
        if self._trace.fields is None and self._trace.thread_id == self._thread_id:
            turn = copy(self._trace)
            turn.fields = self.fields
            turn.runtime.worker.submit_command(RecordTurn(turn), size=1)
