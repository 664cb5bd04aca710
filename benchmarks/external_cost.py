"""CPU that the processor adds to each of another library's spans.

    python -m benchmarks.external_cost

The same spans run on a provider with the processor and on one without, alternately. The figures are
medians of the difference: on the application's thread, and in the whole process until a flush.
"""

import os
import tempfile
import time
from statistics import median

from opentelemetry.sdk.trace import TracerProvider

from evalr_tracing import EvaluationSpanProcessor, MetricCollection, configure, flush, stats
from evalr_tracing._otel import SCOPE
from tests.support.app import is_polite
from tests.support.external_spans import AGENT, build_message, build_tool_span, chat

RUN_COUNT, ROUND_COUNT = 100, 9
WEB = {"http.request.method": "GET", "url.path": "/", "http.response.status_code": 200}
PRICED = {"gen_ai.request.model": "gpt-4o-mini", "gen_ai.usage.input_tokens": 900}


def build_agent_run(turn_count, **attributes):
    history = [build_message(role, "word " * 80) for role in ("assistant", "user") * turn_count]
    call = chat(history) | PRICED
    return AGENT | attributes, [call, build_tool_span(), call]


CASES = {
    "web and database spans": ("web", (WEB, [{"db.system.name": "sqlite"}] * 3), 1),
    "observed spans": (SCOPE, (AGENT, [AGENT] * 3), 1),
    "agent run, unsampled": ("agent", build_agent_run(2), 0),
    "agent run, unsampled, a turn": ("agent", build_agent_run(2, **{"session.id": "s"}), 0),
    "agent run, judged, 2 kB prompts": ("agent", build_agent_run(2), 1),
    "agent run, judged, 20 kB prompts": ("agent", build_agent_run(20), 1),
}


def measure_microseconds(tracer, root, children):
    thread, process = time.thread_time(), time.process_time()
    for _ in range(RUN_COUNT):
        with tracer.start_as_current_span("run", attributes=root):
            for child in children:
                tracer.start_span("step", attributes=child).end()
    thread = time.thread_time() - thread
    assert flush(120)
    spans = RUN_COUNT * (1 + len(children))
    return thread / spans * 1e6, (time.process_time() - process) / spans * 1e6


def main():
    plain, processed = TracerProvider(), TracerProvider()
    processed.add_span_processor(EvaluationSpanProcessor())
    print(f"{'µs for each span':34}{'SDK alone':>10}{'added':>8}{'process':>9}")
    for name, (scope, spans, rate) in CASES.items():
        runs = MetricCollection("Runs", [is_polite], when={"kind": "agent"})
        configure(collections=[runs], sample_rate=rate)
        pairs = [
            [
                measure_microseconds(provider.get_tracer(scope), *spans)
                for provider in (plain, processed)
            ]
            for _ in range(ROUND_COUNT)
        ]
        baseline = median(without[0] for without, _ in pairs)
        thread, process = (median(b[clock] - a[clock] for a, b in pairs) for clock in (0, 1))
        print(f"{name:34}{baseline:10.1f}{thread:8.1f}{process:9.1f}")
    assert stats().scored == 2 * RUN_COUNT * ROUND_COUNT, stats()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as directory:
        os.chdir(directory)
        main()
