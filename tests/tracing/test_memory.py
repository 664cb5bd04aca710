"""A trace's memory is released once the trace is stored."""

import gc
import tracemalloc

import pytest
from opentelemetry.sdk.trace import TracerProvider

from evalr_tracing import configure, flush, observe, update_current_span, update_current_trace


@observe(type="llm")
def generate(question):
    yield question


@observe
def run_turn(question):
    update_current_trace(thread_id=question[:8], input=question, output=question)
    return "".join(generate(question))


@pytest.mark.parametrize("mode", ["stored", "unsampled", "exported"])
def test_finished_traces_retain_no_memory(mode):
    exporting = {"tracer_provider": TracerProvider(), "export_content": True}
    configure(**{"stored": {}, "unsampled": {"sample_rate": 0}, "exported": exporting}[mode])

    def measure_memory(first_number):
        for number in range(first_number, first_number + 100):
            run_turn(f"{number} " + "text " * 5000)
        assert flush()
        gc.collect()
        return tracemalloc.get_traced_memory()[0]

    measure_memory(1000)
    tracemalloc.start()
    try:
        before, after = measure_memory(2000), measure_memory(3000)
    finally:
        tracemalloc.stop()
    assert after - before < 250_000  # the turns held ten times as much


@pytest.mark.parametrize(("sample_rate", "is_case"), [(0, False), (1, False), (1, True)])
def test_open_span_retains_a_bounded_size_of_tool_outputs(sample_rate, is_case):
    configure(sample_rate=sample_rate, store_traces=False)

    @observe(type="tool")
    def fetch_page(index):
        page = f"page {index} " + "text " * 19_000
        return update_current_span(retrieval_context=[page]) if is_case else page

    @observe
    def run_crawler():
        for index in range(600):
            fetch_page(index)
        return tracemalloc.get_traced_memory()[0]

    tracemalloc.start()
    try:
        assert run_crawler() < 25_000_000  # of 57 MB
    finally:
        tracemalloc.stop()
