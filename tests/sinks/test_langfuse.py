"""Scores through the real Langfuse client, to a fake Langfuse server."""

import asyncio

import httpx
import pytest
from langfuse import Langfuse
from opentelemetry.sdk.trace import TracerProvider

from evalr_tracing._model.errors import ConfigError
from evalr_tracing.langfuse import LangfuseScoreSink
from evalr_tracing.sinks import SinkRefused
from tests.sinks.samples import SPAN_ID, TRACE_ID, build_score, record_scores


@pytest.fixture
def sink(langfuse):
    return LangfuseScoreSink(langfuse.client())


def test_score_is_sent_with_all_its_fields(langfuse, sink):
    score = build_score(
        passed=True, reason="Supported.", collection="Answers", evaluator="rules", confidence=0.9
    )
    record_scores(sink, score)

    assert langfuse.scores == [
        {
            "id": score.id,
            "name": "faithfulness",
            "value": 0.5,
            "dataType": "NUMERIC",
            "comment": "Supported.",
            "traceId": TRACE_ID,
            "observationId": SPAN_ID,
            "timestamp": "2026-03-01T23:59:59.123456+00:00",
            "metadata": {
                "evaluator": "rules",
                "confidence": 0.9,
                "level": "span",
                "collection": "Answers",
                "passed": True,
            },
        }
    ]


@pytest.mark.parametrize(
    ("fields", "target"),
    [
        ({"level": "span"}, {"traceId": TRACE_ID, "observationId": SPAN_ID}),
        ({"level": "trace"}, {"traceId": TRACE_ID}),
        ({"level": "thread"}, {"sessionId": "chat-1"}),
        ({"span_id": None}, {"traceId": TRACE_ID}),
        ({"span_id": None, "trace_id": None}, {"sessionId": "chat-1"}),
    ],
)
def test_score_has_exactly_one_target(langfuse, sink, fields, target):
    record_scores(sink, build_score(session_id="chat-1", **fields))

    assert {key: id for key, id in langfuse.scores[0].items() if key.endswith("Id")} == target


@pytest.mark.parametrize(
    ("value", "data_type", "sent", "comment"),
    [
        (False, "BOOLEAN", 0, None),
        ("polite", "CATEGORICAL", "polite", None),
        ("x" * 500, "TEXT", "x" * 500, None),
        ("x" * 501, "TEXT", "x" * 499 + "…", "x" * 501),
        ("😀" * 300, "TEXT", "😀" * 249 + "…", "😀" * 300),
        ("a\0b\ud83d", "TEXT", "a\ufffdb\ufffd", None),
    ],
    ids=["boolean", "choice", "longest text", "too long", "emoji count twice", "broken text"],
)
def test_values_match_langfuse_types_and_truncated_text_goes_in_the_comment(
    langfuse, sink, value, data_type, sent, comment
):
    record_scores(sink, build_score(value=value, data_type=data_type))

    [received] = langfuse.scores
    assert (received["value"], received.get("comment")) == (sent, comment)


@pytest.mark.parametrize(
    ("environment", "sent"),
    [
        (None, "staging"),
        ("prod_2", "prod_2"),
        (" Prod EU/1 ", "prod-eu-1"),
        ("langfuse-demo", "demo"),
        ("e" * 50, "e" * 40),
    ],
)
def test_environment_comes_from_score_or_client_and_is_normalized(langfuse, environment, sent):
    record_scores(
        LangfuseScoreSink(langfuse.client(environment="staging")),
        build_score(environment=environment),
    )

    assert langfuse.scores[0]["environment"] == sent


def test_rejudging_on_another_day_replaces_the_score(langfuse, sink):
    record_scores(sink, build_score(id="same", value=0.0))
    record_scores(sink, build_score(id="same", value=1.0))

    assert [(s["value"], s["timestamp"][:10]) for s in langfuse.scores] == [(1.0, "2026-03-01")]


def test_batch_uses_one_request_unless_it_exceeds_the_size_limit(langfuse, sink):
    record_scores(sink, *(build_score() for _ in range(500)))
    assert len(langfuse.request_sizes) == 1

    record_scores(sink, *(build_score(reason="é" * 2000) for _ in range(500)))
    assert len(langfuse.scores) == 1000
    assert max(langfuse.request_sizes) <= 1_000_000


def test_http_413_halves_the_batch(langfuse, sink):
    langfuse.max_bytes = 2000
    scores = [build_score() for _ in range(40)]
    record_scores(sink, *scores)

    assert [received["id"] for received in langfuse.scores] == [sent.id for sent in scores]


@pytest.mark.parametrize(
    ("invalid", "cause"),
    [
        ({"name": "banned"}, "This name is not allowed"),
        ({"trace_id": None, "span_id": None}, "no span, trace or thread"),
        ({"value": float("nan")}, "faithfulness is nan"),
        ({"source": {"page": "x" * 1_100_000}}, "HTTP 413"),
    ],
    ids=["207", "no target", "not a number", "too large"],
)
def test_invalid_score_is_reported_and_blocks_no_other(langfuse, sink, invalid, cause):
    langfuse.rejected_names = {"banned"}

    with pytest.raises(SinkRefused, match=f"rejected 1 of 3 scores.*{cause}"):
        record_scores(
            sink, build_score(id="before"), build_score(**invalid), build_score(id="after")
        )
    assert [received["id"] for received in langfuse.scores] == ["before", "after"]


def test_wrong_keys_raise_sink_refused_without_exposing_them(langfuse):
    sink = LangfuseScoreSink(langfuse.client(secret_key="sk-lf-wrong"))

    with pytest.raises(SinkRefused, match=r"Check the credentials.*401") as refusal:
        record_scores(sink, build_score())
    assert "sk-lf" not in str(refusal.value)


@pytest.mark.parametrize(
    ("status", "headers", "retry_after"),
    [(429, {"Retry-After": "7"}, 7), (503, {"Retry-After": "soon"}, None), (408, {}, None)],
)
def test_transient_error_is_raised_for_the_worker_to_retry(
    langfuse, sink, status, headers, retry_after
):
    langfuse.replies.append((status, {"message": "Busy"}, headers))

    with pytest.raises(Exception, match=f"HTTP {status}") as failure:
        record_scores(sink, build_score())
    assert not isinstance(failure.value, SinkRefused)
    assert getattr(failure.value, "retry_after", None) == retry_after
    assert len(langfuse.request_sizes) == 1


def test_custom_httpx_client_is_used(langfuse):
    requests = []
    with httpx.Client(event_hooks={"request": [requests.append]}) as http_client:
        record_scores(LangfuseScoreSink(langfuse.client(httpx_client=http_client)), build_score())

    assert [request.url.path for request in requests] == ["/api/public/scores"]


def test_disabled_client_sends_nothing(langfuse):
    record_scores(LangfuseScoreSink(langfuse.client(tracing_enabled=False)), build_score())

    assert langfuse.request_sizes == []


def test_flush_exports_the_clients_spans(langfuse):
    client = langfuse.client(tracer_provider=TracerProvider(), flush_interval=600)
    client.start_observation(name="turn").end()
    asyncio.run(LangfuseScoreSink(client).flush())

    assert [span.name for span in langfuse.spans] == ["turn"]


def test_missing_client_or_keys_raise_config_error(langfuse, monkeypatch):
    monkeypatch.delenv("LANGFUSE_PUBLIC_KEY", raising=False)

    with pytest.raises(ConfigError, match="LANGFUSE_PUBLIC_KEY"):
        LangfuseScoreSink(Langfuse(base_url=langfuse.url))
    with pytest.raises(ConfigError, match="not str"):
        LangfuseScoreSink("pk-lf-key")
