"""Hosted tools as OpenTelemetry's OpenAI instrumentation records them."""

from evalr_tracing import MetricCollection, observe, update_current_span
from evalr_tracing.metrics import Faithfulness
from evalr_tracing.testing import ScriptedJudge, capture_scores


def test_file_search_results_inside_the_call_are_passages():
    search = {"status": "completed", "queries": ["warranty"], "results": [{"text": "Five years."}]}
    parts = [
        {"type": "server_tool_call", "id": "f", "name": "file_search", "server_tool_call": search},
        {"type": "text", "content": "It lasts five years."},
    ]

    @observe(metric_collection="One")
    def reply():
        update_current_span(input="How long?", output=[{"role": "assistant", "parts": parts}])

    judge = ScriptedJudge()
    with capture_scores(collections=[MetricCollection("One", [Faithfulness()])], judge=judge):
        reply()
    [(case, _)] = judge.requests
    assert (case.actual_output, case.passages) == ("It lasts five years.", ["Five years."])
