"""Past the limits on retained steps, no metric takes partial evidence for the whole."""

import pytest

from evalr_tracing import (
    MetricCollection,
    configure,
    evaluate_thread,
    flush,
    observe,
    update_current_trace,
)
from evalr_tracing.metrics import (
    AnswerRelevancy,
    Faithfulness,
    PromptInjection,
    TaskCompletion,
    TurnFaithfulness,
    TurnRelevancy,
)
from evalr_tracing.queries import History
from evalr_tracing.testing import ScriptedJudge
from tests.support.external_spans import AGENT, Library, chat, configure_recorder


@observe(type="tool")
def fetch_page(index):
    return f"page {index} " + "text " * 19_000


@pytest.mark.parametrize("has_fields", [False, True])
def test_only_metrics_that_read_missing_evidence_record_the_limit(has_fields, sink):
    metrics = [AnswerRelevancy(), Faithfulness(), PromptInjection(), TaskCompletion()]
    collections = [
        MetricCollection("Answers", metrics),
        MetricCollection("Threads", [TurnFaithfulness(), TurnRelevancy()]),
    ]
    configure(collections=collections, judge=ScriptedJudge(), sinks=[sink], store_traces=False)
    evidence = {"retrieval_context": ["It is late."], "tools_called": [{"name": "fetch_page"}]}

    @observe(metric_collection="Answers")
    def run_crawler():
        for index in range(200):
            fetch_page(index)
        fields = evidence if has_fields else {}
        update_current_trace(thread_id="t", input="When?", output="It is late.", **fields)

    run_crawler()
    evaluate_thread("t", "Threads")
    assert flush()
    with History() as history:
        reasons = {failure.metric: failure.reason for failure in history.not_judged()}
    expected = {"faithfulness", "prompt_injection", "task_completion", "turn_faithfulness"}
    assert reasons.keys() == (set() if has_fields else expected)
    assert all("16 MB of content" in reason for reason in reasons.values())
    assert len(sink) == 6 - len(reasons)


@pytest.mark.parametrize(("call_count", "step_count"), [(2, 2), (200, None)])
def test_limit_applies_below_another_librarys_span(call_count, step_count):
    library = Library()
    get_cases = configure_recorder({"kind": "agent"}, tracer_provider=library.provider)
    with library.open_span("run", AGENT):
        for index in range(call_count):
            fetch_page(index)
        library.emit_span("chat", chat())
    (case,) = get_cases()
    assert (case.steps and len(case.steps)) == step_count
