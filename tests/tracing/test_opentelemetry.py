"""Observed spans interoperate with the application's own OpenTelemetry setup."""

import asyncio
import json
import random
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal

import pytest
from opentelemetry import baggage, context, propagate, trace
from opentelemetry.sdk.trace.sampling import ALWAYS_OFF

from evalr_tracing import (
    MetricCollection,
    carry_context,
    configure,
    current_trace_id,
    flush,
    metric,
    observe,
    span,
    update_current_span,
    update_current_trace,
    update_llm_span,
    update_retriever_span,
)
from tests.support.stored_spans import create_exporting_provider, read_spans, read_traces

TRACE_ID, PARENT_ID = "4bf92f3577b34da6a3ce929d0e0e4736", "00f067aa0ba902b7"
PROGRAM = """
import random, sys
from opentelemetry import trace
from tests.support.stored_spans import create_exporting_provider, read_spans
provider, exported = create_exporting_provider()
if sys.argv[1] == "before":
    trace.set_tracer_provider(provider)
from evalr_tracing import *

@observe(metric_collection="rag")
def answer():
    reply = "Orders ship on Monday."
    update_current_span(input="When do orders ship?", output=reply, retrieval_context=[reply])
    return observe(current_trace_id)()

random.seed(1)
first, drawn = answer(), random.random()
if sys.argv[1] == "after":
    assert type(trace.get_tracer_provider()) is trace.ProxyTracerProvider
    assert drawn == random.Random(1).random()
    trace.set_tracer_provider(provider)
    assert trace.get_tracer_provider() is provider
second = answer()
assert first and second and first != second
stored = read_spans()
assert len({span.span_id for span in stored}) == 4
assert [s.parent_id for s in stored] == [None, stored[0].span_id, None, stored[2].span_id]
assert stats().scored > 0 and stats().scored == stats().submitted
print(sum(span.name == "answer" for span in exported()))
"""


@metric
def always_pass(case):
    return True


@observe(type="agent", metric_collection="Answers")
def answer(question):
    update_current_span(input=question, output="Because.")
    propagate.inject(headers := {})
    return headers


@pytest.fixture
def configure_judging(sink):
    def configure_collection(**settings):
        configure(
            collections=[MetricCollection("Answers", [always_pass])], sinks=[sink], **settings
        )
        return sink

    return configure_collection


@pytest.mark.parametrize(
    ("when", "disabled", "exported"), [("before", "", 2), ("after", "", 1), ("before", "true", 0)]
)
def test_judging_works_whenever_global_provider_is_set(python, when, disabled, exported):
    assert int(python(PROGRAM, when, OTEL_SDK_DISABLED=disabled).stdout) == exported


@pytest.mark.parametrize("has_provider", [False, True])
def test_seeded_random_loses_no_trace_or_score(configure_judging, has_provider):
    scores = configure_judging(
        tracer_provider=create_exporting_provider()[0] if has_provider else None
    )
    for _ in range(2):
        random.seed(1)
        answer("Why?")
    assert len({item.trace_id for item in read_traces()}) == (1 if has_provider else 2)
    assert len(read_traces()) == len({score.id for score in scores}) == 2


@pytest.mark.parametrize("has_provider", [False, True])
def test_unsampled_traceparent_affects_export_only(configure_judging, has_provider):
    provider, exported = create_exporting_provider()
    scores = configure_judging(tracer_provider=provider if has_provider else None)
    token = context.attach(propagate.extract({"traceparent": f"00-{TRACE_ID}-{PARENT_ID}-00"}))
    traceparent = answer("Why?")["traceparent"]
    context.detach(token)
    (stored,) = read_spans()
    assert traceparent == f"00-{TRACE_ID}-{stored.span_id}-00"
    assert stored.parent_id == PARENT_ID
    assert [score.trace_id for score in scores] == [TRACE_ID]
    assert exported() == ()


def test_trace_dropped_by_application_sampler_is_judged(configure_judging):
    scores = configure_judging(tracer_provider=create_exporting_provider(sampler=ALWAYS_OFF)[0])
    answer("Why?")
    assert flush()
    assert len(scores) == 1


@pytest.mark.parametrize("rate", [0, 1])
def test_span_has_valid_ids_and_records_if_sampled(rate):
    configure(sample_rate=rate)
    with span("outer"):
        outer, inner = trace.get_current_span(), observe(trace.get_current_span)()
    ids = outer.get_span_context(), inner.get_span_context()
    assert all(item.is_valid for item in ids)
    assert ids[0].trace_id == ids[1].trace_id
    assert ids[0].span_id != ids[1].span_id
    assert observe(lambda: trace.get_current_span().is_recording())() == bool(rate)


def test_spans_nest_with_application_spans_and_end_on_return():
    provider, exported = create_exporting_provider()
    configure(tracer_provider=provider)
    tracer = provider.get_tracer("application")

    @observe
    def middle():
        with tracer.start_as_current_span("inner"):
            return baggage.get_baggage("tenant")

    token = context.attach(baggage.set_baggage("tenant", "acme"))
    with tracer.start_as_current_span("outer"):
        assert middle() == "acme"
        assert [item.name for item in exported()] == ["inner", "middle"]
    context.detach(token)
    inner, observed, outer = exported()
    assert (inner.parent, observed.parent) == (observed.context, outer.context)


@pytest.mark.parametrize("export_content", [False, True])
def test_usage_is_always_exported_and_content_on_request(export_content):
    provider, exported = create_exporting_provider()
    configure(tracer_provider=provider, export_content=export_content)

    @observe(type="llm", model="small", cost_per_input_token=0.5, cost_per_output_token=2)
    def generate(prompt):
        update_llm_span(input_token_count=10, output_token_count=3)
        update_current_span(input=prompt, output="Private.", metadata={"note": "Private."})
        return "Private."

    generate("Private?")
    attributes = exported()[0].attributes
    usage = {key: value for key, value in attributes.items() if key.startswith("gen_ai.")}
    assert usage == {
        "gen_ai.operation.name": "chat",
        "gen_ai.request.model": "small",
        "gen_ai.usage.input_tokens": 10,
        "gen_ai.usage.output_tokens": 3,
        "gen_ai.usage.cost": 11,
    }
    assert ("Private" in exported()[0].to_json()) == export_content
    if export_content:
        assert json.loads(attributes["input.value"]) == {"prompt": "Private?"}
        assert attributes["output.value"] == "Private."
    assert (read_spans()[0].model, read_spans()[0].cost) == ("small", 11)


def test_exception_is_exported_as_error_status():
    provider, exported = create_exporting_provider()
    configure(tracer_provider=provider)
    with pytest.raises(KeyError), span("block"):
        raise KeyError("order")
    (block,) = exported()
    assert (block.status.is_ok, block.attributes["error.type"]) == (False, "KeyError")
    assert block.events[0].attributes["exception.message"] == "'order'"


def test_updates_merge_key_by_key():
    @observe(type="retriever", embedder="mini")
    def retrieve():
        update_retriever_span(top_k=4, chunk_size=512)
        update_current_trace(metadata={"b": 2, "c": 3}, tags=(tag for tag in ("one", "two")))

    with span("turn", input="Why?"):
        update_current_trace(metadata={"a": 1, "b": 1}, tags="one", user_id=7)
        update_current_span(name="renamed", metadata={"x": 1})
        update_current_span(metadata={"y": 2})
        retrieve()
    (turn,), (root, child) = read_traces(), read_spans()
    assert (turn.metadata, turn.user_id) == ({"a": 1, "b": 2, "c": 3}, "7")
    assert json.loads(turn.tags) == ["one", "two"]
    assert (root.name, root.input, root.metadata) == ("renamed", "Why?", {"x": 1, "y": 2})
    assert (child.embedder, child.top_k, child.chunk_size) == ("mini", 4, 512)


def test_update_outside_span_or_unknown_field_warns_once(log):
    for _ in range(2):
        update_current_span(output="Lost.")
        observe(update_current_span)(outptu="Lost.")
    outside, misspelt = log.warnings
    assert "outside an observed function" in outside
    assert "Did you mean 'output'?" in misspelt


def test_carry_context_sets_parent_on_pool_thread_only_during_call():
    work = observe(lambda _: current_trace_id())
    with ThreadPoolExecutor(2) as pool:
        for _ in range(2):
            with span("request"):
                assert set(pool.map(carry_context(work), range(8))) == {current_trace_id()}
        assert set(pool.map(lambda _: current_trace_id(), range(8))) == {None}
    assert len(read_traces()) == 2


def test_block_left_open_by_generator_is_not_current_after_call():
    def suspended():
        with span("block"):
            yield

    stream = suspended()
    observe(lambda: next(stream))()
    assert current_trace_id() is None
    stream.close()
    assert current_trace_id() is None
    assert [item.status for item in read_spans()] == ["ok", "partial"]


def test_decimal_cost_survives_unrelated_updates():
    @observe(type="llm", cost_per_input_token=Decimal("0.5"), cost_per_output_token=Decimal(1))
    def generate(cost):
        update_llm_span(input_token_count=2, output_token_count=3, cost=cost)
        update_llm_span(model="small")

    generate(None)
    generate(Decimal("0.25"))
    assert [item.cost for item in read_spans()] == [4, 0.25]


def test_carry_context_propagates_to_another_event_loop():
    @observe
    async def fetch():
        return current_trace_id()

    with span("outer"), ThreadPoolExecutor(1) as pool:
        assert pool.submit(asyncio.run, carry_context(fetch)()).result() == current_trace_id()


def test_span_object_is_reentrant():
    step = span("step")
    with step, step:
        pass
    outer, inner = read_spans()
    assert (inner.parent_id, current_trace_id()) == (outer.span_id, None)
