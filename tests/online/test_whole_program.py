"""Jev with a DSPy fallback, with scores in Langfuse and OpenTelemetry, all on loopback."""

from tests.support.helpfulness import HelpfulnessServer
from tests.support.langfuse_server import LangfuseServer
from tests.support.model_server import Reply
from tests.support.otlp_server import OtlpServer

PROGRAM = """
import asyncio, dspy
from langfuse import Langfuse
from opentelemetry import _logs, trace
from opentelemetry.exporter.otlp.proto.http._log_exporter import OTLPLogExporter
from opentelemetry.sdk._logs import LoggerProvider
from opentelemetry.sdk._logs.export import BatchLogRecordProcessor

from evalr_tracing import Fallback
from evalr_tracing.decision import DecisionEvaluator
from evalr_tracing.dspy import DspyJudge
from evalr_tracing.langfuse import LangfuseScoreSink
from evalr_tracing.online import Budget, OnlineEvaluation, OtelEventSink
from tests.support.helpfulness import Helpfulness, Thread

logs = LoggerProvider()
logs.add_log_record_processor(BatchLogRecordProcessor(OTLPLogExporter()))
_logs.set_logger_provider(logs)
langfuse = Langfuse()

decider = DecisionEvaluator(Helpfulness, inputs=Thread, min_confidence=0.7)
judge = DspyJudge(Helpfulness, inputs=Thread, lm=dspy.LM("openai/gpt-6-luna"))
online = OnlineEvaluation([Fallback(decider, judge)], sample_rate=0.1, budget=Budget(max_cost=5.0),
                          sinks=[LangfuseScoreSink(langfuse), OtelEventSink()])

async def main():
    keys = [f"turn-{number}" for number in range(100)]
    first, second, *_ = filter(online.sampled, keys)
    unsampled = next(key for key in keys if not online.sampled(key))
    for key, reply in [(first, "clear"), (second, "ambiguous"), (unsampled, "unsampled")]:
        with langfuse.start_as_current_observation(name=reply):
            online.submit(Thread(request="Where is my order?", reply=reply), key=key)
    for result in await online.drain():
        print(*[verdict.evaluator for verdict in result.verdicts], *result.errors)

asyncio.run(main())
"""


def lower_confidence_if_ambiguous(request):
    if "ambiguous" in request.body["state"]:
        return Reply(edit=lambda body: body["answers"]["rating"].update(confidence=0.4))
    return None


def test_hand_off_nests_its_spans_and_reaches_both_sinks(jev, python):
    jev.respond = lower_confidence_if_ambiguous
    with HelpfulnessServer() as openai, LangfuseServer() as langfuse, OtlpServer() as collector:
        environment = {
            "OPENAI_BASE_URL": openai.url,
            "OPENAI_API_KEY": "test-key",
            "LANGFUSE_BASE_URL": langfuse.url,
            "LANGFUSE_PUBLIC_KEY": langfuse.public_key,
            "LANGFUSE_SECRET_KEY": langfuse.secret_key,
            "OTEL_EXPORTER_OTLP_LOGS_ENDPOINT": f"{collector.url}/v1/logs",
        }
        output = python(PROGRAM, **environment).stdout

    assert output.splitlines() == ["helpfulness-decision", "helpfulness-judge", ""]
    assert (len(jev.requests), len(openai.requests)) == (2, 1)

    spans = {span.span_id: span for span in langfuse.spans}

    def format_span_path(span):
        return (
            f"{format_span_path(spans[span.parent_id])} > {span.name}"
            if span.parent_id
            else span.name
        )

    pair = "evaluate helpfulness-decision+helpfulness-judge"
    assert sorted(map(format_span_path, spans.values())) == [
        "ambiguous",
        f"ambiguous > {pair}",
        f"ambiguous > {pair} > evaluate helpfulness-decision",
        f"ambiguous > {pair} > evaluate helpfulness-judge",
        f"ambiguous > {pair} > evaluate helpfulness-judge > chat openai/gpt-6-luna",
        "clear",
        f"clear > {pair}",
        f"clear > {pair} > evaluate helpfulness-decision",
        "unsampled",
    ]
    assert "my order" not in str(langfuse.spans)

    scores = langfuse.scores
    assert {(spans[s["observationId"]].name, s["name"], s["value"]) for s in scores} == {
        ("clear", "helpfulness.rating", 5),
        ("clear", "helpfulness.resolved", 1),
        ("ambiguous", "helpfulness.rating", 2),
        ("ambiguous", "helpfulness.resolved", 0),
        ("ambiguous", "helpfulness.reason", "It gives no date."),
    }
    assert sorted(
        (event.attributes["evalr.score.id"], event.trace_id, event.span_id)
        for event in collector.events
        if event.name == "gen_ai.evaluation.result"
    ) == sorted((score["id"], score["traceId"], score["observationId"]) for score in scores)
