"""Observed functions that run below another library's span."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from opentelemetry import trace

from evalr_tracing import MetricCollection, configure, metric, observe
from tests.support.external_spans import (
    AGENT,
    POLICY,
    Library,
    build_tool_span,
    chat,
    configure_recorder,
    read_stored_rows,
)


@pytest.mark.parametrize("has_observed_root", [False, True])
def test_external_run_includes_observed_descendant_steps(has_observed_root):
    library = Library()
    get_cases = configure_recorder({"kind": "agent"}, tracer_provider=library.provider)

    @observe(type="retriever")
    def index(query):
        return [{"page_content": POLICY}]

    @observe(type="tool")
    def search(topic):
        library.emit_span("rewrite", chat("Rewrite this.") | {"session.id": "s"})
        return f"Found: {index(topic)}"

    def run():
        with library.open_span("run", AGENT | {"session.id": "s"}):
            library.emit_span("chat", chat())
            with library.open_span("execute_tool search", build_tool_span()):
                search("hats")
            library.emit_span("chat", chat())

    (observe(run) if has_observed_root else run)()
    (case,) = get_cases()
    assert [(step.name, step.input_parameters) for step in case.steps] == [
        ("search", {"topic": "hats"}),
        ("index", {"query": "hats"}),
    ]
    assert (case.passages, len(read_stored_rows("turns"))) == ([POLICY], 1)


def test_observed_call_below_an_evaluation_is_not_stored_on_any_thread():
    library = Library()

    def call_under_parent(parent):
        with trace.use_span(parent):
            observe(lambda: library.emit_span("judge", chat(reply="Fine.")))()

    @metric
    def call_model(case):
        if case.actual_output != "Fine.":
            with ThreadPoolExecutor() as pool:
                pool.submit(call_under_parent, trace.get_current_span()).result()
        return True

    calls = MetricCollection("Calls", [call_model], when={"kind": "llm"})
    configure(collections=[calls], tracer_provider=library.provider)
    library.emit_span("chat", chat())
    read_stored_rows()
    assert [span["name"] for span in read_stored_rows()] == ["chat"]
