"""How the worker handles each exception that a sink can raise."""

import asyncio
import json
import math
import threading
import time
from email.utils import formatdate

import pytest
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from opentelemetry.sdk.trace.sampling import ALWAYS_OFF

from evalr_tracing import FunctionEvaluator, configure, flush, stats
from evalr_tracing.online import OnlineEvaluation
from evalr_tracing.phoenix import PhoenixSink
from evalr_tracing.sinks import TryLater
from tests.sinks.application import COLLECTIONS, answer
from tests.sinks.samples import build_score, record_scores
from tests.support.app import read_table_rows, wait_until
from tests.support.helpfulness import THREAD, Helpfulness
from tests.support.otlp_server import OtlpServer

EVALUATOR = FunctionEvaluator(
    lambda _: Helpfulness(rating=4, resolved=True), verdict_type=Helpfulness
)


class FlakySink(list):
    def __init__(self, error):
        self.errors = [error]

    def record(self, scores):
        if self.errors:
            raise self.errors.pop()
        self.extend(scores)


class FakePhoenix(OtlpServer):
    """Like Phoenix, it rejects an annotation for a span or trace that it has not received."""

    def __init__(self):
        super().__init__()
        self.request_count, self.annotation_names = 0, []

    def answer(self, path, headers, body):
        if "annotations" not in path:
            return super().answer(path, headers, body)
        self.request_count += 1
        items = json.loads(body)["data"]
        known = {id for span in self.spans for id in (span.span_id, span.trace_id)}
        if missing := {item.get("span_id") or item["trace_id"] for item in items} - known:
            return 404, f"Spans with IDs {', '.join(missing)} do not exist.", {}
        self.annotation_names += (item["name"] for item in items)
        return 200, {"data": []}, {}


@pytest.mark.parametrize(
    ("retry_after", "expected_delay"),
    [(90, 90), (1e30, 3600), (math.inf, 3600), (math.nan, 0.5), (-1, 0.5), (0, 0.5), ("9", 0.5)],
)
def test_sink_retry_after_is_clamped(retry_after, expected_delay):
    release_event, sink = threading.Event(), FlakySink(TryLater("Busy.", retry_after=retry_after))
    sink.extend = lambda scores: release_event.wait()  # so that the row stays
    before = time.time()
    result = asyncio.run(OnlineEvaluation([EVALUATOR], sinks=[sink]).judge(THREAD, key="1"))
    [row] = wait_until(lambda: [row for row in read_table_rows("work") if row["tries"]])
    release_event.set()
    assert "Busy." in result.errors[0]
    assert before <= row["due"] / 1e9 - expected_delay <= time.time()


@pytest.mark.parametrize("as_date", [False, True])
def test_retry_after_header_accepts_seconds_or_a_date(as_date):
    retry_after = formatdate(time.time() + 120, usegmt=True) if as_date else "120"
    with OtlpServer() as server:
        server.answer = lambda *request: (429, "Slow down", {"Retry-After": retry_after})
        with pytest.raises(TryLater) as raised:
            record_scores(PhoenixSink(server.url), build_score())
    assert 100 < raised.value.retry_after <= 120


def test_flush_exports_the_spans_that_scores_wait_for(log):
    with FakePhoenix() as phoenix:
        provider = TracerProvider(shutdown_on_exit=False)
        exporter = OTLPSpanExporter(f"{phoenix.url}/v1/traces")
        provider.add_span_processor(BatchSpanProcessor(exporter, schedule_delay_millis=6e5))
        sinks = [PhoenixSink(phoenix.url)]
        configure(collections=COLLECTIONS, sinks=sinks, tracer_provider=provider)
        answer("How do I return it?", "chat-1")
        assert flush(20)
        provider.shutdown()
    assert set(phoenix.annotation_names) == {"polite", "brief"}
    assert (stats().sink_failures, log.warnings) == (0, [])


def test_scores_of_unexported_spans_are_not_sent_to_phoenix(log):
    """The sink that fails once gets its scores back from the store."""
    provider, other = TracerProvider(ALWAYS_OFF), FlakySink(TryLater(retry_after=0.01))
    with FakePhoenix() as phoenix:
        sinks = [PhoenixSink(phoenix.url), other]
        configure(collections=COLLECTIONS, sinks=sinks, tracer_provider=provider)
        answer("How do I return it?", "chat-1")
        with provider.get_tracer("app").start_as_current_span("turn"):
            OnlineEvaluation([EVALUATOR]).submit(THREAD, key="1")
        assert flush(20)
    assert phoenix.request_count == 0
    assert [score.exported for score in other] == [False] * 4
    assert sum("sampler dropped" in warning for warning in log.warnings) == 1
