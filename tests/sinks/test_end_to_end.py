"""From `@observe` to the backends."""

import asyncio

import pytest
from opentelemetry.sdk.trace import TracerProvider
from pydantic import BaseModel

from evalr_tracing import FunctionEvaluator, configure, flush, stats
from evalr_tracing.langfuse import LangfuseScoreSink
from evalr_tracing.online import OnlineEvaluation
from tests.sinks.application import COLLECTIONS, REPLY, run_conversation


@pytest.fixture
def client(langfuse, otel_sink):
    """The Langfuse client of an application that has both sinks."""
    provider = TracerProvider()
    client = langfuse.client(tracer_provider=provider)
    configure(
        collections=COLLECTIONS,
        sinks=[LangfuseScoreSink(client), otel_sink],
        tracer_provider=provider,
        export_content=True,
    )
    return client


def run_and_export_spans(client, langfuse):
    run_conversation("chat-1")
    assert flush()
    client.flush()
    return {span.name: span for span in langfuse.spans}


def test_scores_of_all_levels_reach_langfuse_with_their_targets(client, langfuse):
    spans = run_and_export_spans(client, langfuse)

    trace = spans["answer"].trace_id
    assert {
        s["name"]: (s["value"], s.get("traceId"), s.get("observationId"), s.get("sessionId"))
        for s in langfuse.scores
    } == {
        "polite": (1, trace, spans["generate"].span_id, None),
        "brief": (0.75, trace, None, None),
        "answered": (1, None, None, "chat-1"),
    }


def test_scores_of_all_levels_become_events(client, langfuse, collector):
    spans = run_and_export_spans(client, langfuse)

    events = {event.attributes["evalr.score.level"]: event for event in collector.events}
    assert len(collector.events) == 3
    assert events["span"].span_id == spans["generate"].span_id
    assert events["trace"].span_id == spans["answer"].span_id
    assert events["thread"].attributes["gen_ai.conversation.id"] == "chat-1"


def test_spans_reach_langfuse_with_their_observation_types(client, langfuse):
    spans = run_and_export_spans(client, langfuse)

    types = {name: span.attributes["langfuse.observation.type"] for name, span in spans.items()}
    assert {name: kind for name, kind in types.items() if kind != "evaluator"} == {
        "answer": "agent",
        "retrieve": "retriever",
        "find_order": "tool",
        "generate": "generation",
    }
    root = spans["answer"].attributes
    assert (root["session.id"], root["user.id"]) == ("chat-1", "user-1")
    assert REPLY in root["output.value"]
    judged = {span.parent_id for span in langfuse.spans if types[span.name] == "evaluator"}
    assert judged >= {spans["answer"].span_id, spans["generate"].span_id}


def test_rejudging_a_thread_replaces_its_langfuse_score(client, langfuse):
    def judge_thread():
        run_conversation("chat-1")
        assert flush()
        return [(s["id"], s["timestamp"]) for s in langfuse.scores if s["name"] == "answered"]

    first = judge_thread()

    assert len(first) == 1
    assert judge_thread() == first


def test_delivery_is_retried_after_a_rate_limit(client, langfuse):
    langfuse.replies.append((429, {"message": "Slow down"}, {"Retry-After": "0"}))
    run_conversation("chat-1")

    assert flush()
    assert len(langfuse.scores) == 3


def test_rejection_is_logged_and_counted_and_affects_no_other_sink(
    client, langfuse, collector, caplog
):
    langfuse.rejected_names = {"brief"}
    before = stats().sink_failures
    run_conversation("chat-1")
    flush()

    assert {score["name"] for score in langfuse.scores} == {"polite", "answered"}
    assert len(collector.events) == 3
    assert stats().sink_failures == before + 1
    assert "This name is not allowed" in caplog.text


class Helpfulness(BaseModel):
    rating: int
    reason: str


def test_online_verdict_reaches_both_sinks_and_langfuse_requires_a_span(
    langfuse, collector, otel_sink
):
    def rate_reply(reply):
        return Helpfulness(rating=4, reason="Clear.")

    online = OnlineEvaluation(
        [FunctionEvaluator(rate_reply, verdict_type=Helpfulness)],
        sinks=[LangfuseScoreSink(langfuse.client()), otel_sink],
    )
    turn = TracerProvider().get_tracer("app").start_span("turn")
    inside = asyncio.run(online.judge(REPLY, key="turn-1", span=turn))
    outside = asyncio.run(online.judge(REPLY, key="turn-2"))

    span_id = f"{turn.get_span_context().span_id:016x}"
    assert not inside.errors
    assert {(s["name"], s["value"], s["observationId"]) for s in langfuse.scores} == {
        ("helpfulness.rating", 4, span_id),
        ("helpfulness.reason", "Clear.", span_id),
    }
    assert "no span, trace or thread" in str(outside.errors)
    assert [event.span_id for event in collector.events] == [span_id, span_id, "", ""]


@pytest.mark.parametrize("failures", [[], [(429, {}, {"Retry-After": "0"})]])
def test_field_that_becomes_empty_is_deleted_from_langfuse(langfuse, failures):
    def rate_reply(reason):
        return Helpfulness(rating=4, reason=reason)

    def handle_delete(path, original=langfuse.handle_delete):
        return replies.pop() if replies else original(path)

    replies, langfuse.handle_delete = list(failures), handle_delete
    sinks = [LangfuseScoreSink(langfuse.client())]
    online = OnlineEvaluation(
        [FunctionEvaluator(rate_reply, verdict_type=Helpfulness)], sinks=sinks
    )
    for reason in ("Outdated.", ""):
        online.submit(reason, key="turn", span=TracerProvider().get_tracer("app").start_span("a"))
        assert flush()
    assert [score["name"] for score in langfuse.scores] == ["helpfulness.rating"]
