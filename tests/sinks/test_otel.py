"""Evaluation events, as a collector receives them from the real OTLP exporter."""

import time

import pytest
from opentelemetry.sdk.trace import TracerProvider

from tests.sinks.samples import SPAN_ID, TRACE_ID, build_score, record_scores


def test_event_has_the_score_attributes_and_the_judged_span(collector, otel_sink):
    score = build_score(
        passed=False,
        reason="Sentence 2 has no support.",
        confidence=0.8,
        subject=SPAN_ID,
        collection="Answers",
        session_id="chat-1",
        evaluator="rules",
        version="3",
        source={"team": "search"},
    )
    record_scores(otel_sink, score)

    [event] = collector.events
    assert (event.name, event.trace_id, event.span_id) == (
        "gen_ai.evaluation.result",
        TRACE_ID,
        SPAN_ID,
    )
    assert event.time == 1_772_409_599_123_456_000
    assert event.attributes == {
        "gen_ai.evaluation.name": "faithfulness",
        "gen_ai.evaluation.score.value": 0.5,
        "gen_ai.evaluation.score.label": "fail",
        "gen_ai.evaluation.explanation": "Sentence 2 has no support.",
        "gen_ai.conversation.id": "chat-1",
        "session.id": "chat-1",
        "evalr.score.id": score.id,
        "evalr.score.level": "span",
        "evalr.score.subject": SPAN_ID,
        "evalr.score.passed": False,
        "evalr.collection": "Answers",
        "evalr.evaluator.name": "rules",
        "evalr.evaluator.version": "3",
        "evalr.confidence": 0.8,
        "evalr.source.team": "search",
    }


@pytest.mark.parametrize(
    ("value", "data_type", "expected"),
    [
        (0.0, "NUMERIC", (0.0, None, None)),
        (True, "BOOLEAN", (1.0, "true", None)),
        (False, "BOOLEAN", (0.0, "false", None)),
        ("polite", "CATEGORICAL", (None, "polite", None)),
        ("Half \ud83d an emoji", "TEXT", (None, None, "Half \ufffd an emoji")),
    ],
)
def test_each_data_type_sets_only_applicable_attributes(
    collector, otel_sink, value, data_type, expected
):
    record_scores(otel_sink, build_score(value=value, data_type=data_type))

    names = "score.value", "score.label", "explanation"
    sent = tuple(collector.events[0].attributes.get(f"gen_ai.evaluation.{name}") for name in names)
    assert repr(sent) == repr(expected)


def test_text_field_explains_only_the_fields_of_its_own_verdict(collector, otel_sink):
    record_scores(
        otel_sink,
        build_score(name="help.rating", subject="turn-1"),
        build_score(name="help.reason", subject="turn-1", value="Vague.", data_type="TEXT"),
        build_score(name="help.rating", subject="turn-2"),
        build_score(name="tone.rating", subject="turn-1"),
    )

    sent = [event.attributes.get("gen_ai.evaluation.explanation") for event in collector.events]
    assert sent == ["reason: Vague.", "Vague.", None, None]


def test_missing_ids_are_not_taken_from_the_current_span(collector, otel_sink):
    with TracerProvider().get_tracer("app").start_as_current_span("unrelated"):
        record_scores(
            otel_sink, build_score(span_id=None), build_score(trace_id=None, span_id=None)
        )

    assert [(event.trace_id, event.span_id) for event in collector.events] == [
        (TRACE_ID, ""),
        ("", ""),
    ]


def test_missing_timestamp_defaults_to_the_current_time(collector, otel_sink):
    before = time.time_ns()
    record_scores(otel_sink, build_score(timestamp=None))

    assert before <= collector.events[0].time <= time.time_ns()


def test_burst_larger_than_the_sdk_queue_loses_no_events(collector, otel_sink):
    for _ in range(6):
        record_scores(otel_sink, *(build_score() for _ in range(500)))

    assert len({event.attributes["evalr.score.id"] for event in collector.events}) == 3000


def test_default_provider_is_the_global_one_even_if_set_later(python):
    program = """
from opentelemetry.logs import set_logger_provider
from opentelemetry.sdk.logs import LoggerProvider, export
from evalr_tracing.online import OtelEventSink
from tests.sinks.samples import record_scores, build_score

sink = OtelEventSink()
record_scores(sink, build_score())
record_scores(sink, build_score())
provider, exporter = LoggerProvider(), export.InMemoryLogRecordExporter()
provider.add_log_record_processor(export.SimpleLogRecordProcessor(exporter))
set_logger_provider(provider)
record_scores(sink, build_score())
print(len(exporter.get_finished_logs()))
"""
    run = python(program, PYTHONWARNINGS="error::DeprecationWarning")

    assert run.stdout == "1\n"
    assert run.stderr.count("no LoggerProvider is set") == 1
