"""Repeated text is stored once, and is read, searched and deleted like any other."""

import random
import time
from types import SimpleNamespace

import pytest

from evalr_tracing import (
    MetricCollection,
    configure,
    current_trace_id,
    evaluate_trace,
    flush,
    metric,
    observe,
    span,
    update_current_span,
    update_current_trace,
)
from evalr_tracing._store.schema import metadata
from evalr_tracing.queries import Filter, History
from tests.support.app import (
    CONTENT_COLUMNS,
    build_test_case,
    is_polite,
    select_all_rows,
)
from tests.support.stored_commands import run_command

FILLER = " lorem ipsum" * 40
FRAGMENTS = ["a", "é", "\n", '"', "\\", "/", '{"\\/":1}', '{"\\/+":["a"]}', "word " * 60, "\0"]


@pytest.fixture(autouse=True)
def history(store):
    configure(collections=[MetricCollection("One", [is_polite])])
    with History(store) as history:
        yield history


@observe(type="llm")
def call_model(prompt):
    return current_trace_id()


def record_judged_span(output="Hello.", **fields):
    with span("reply", metric_collection="One"):
        update_current_span(test_case=build_test_case(output, **fields))


def dump_tables():
    assert flush()
    return str([select_all_rows(name.removeprefix("evalr_")) for name in metadata.tables])


def count_content_characters():
    assert flush()
    columns = CONTENT_COLUMNS | {"texts": "content"}
    return sum(len(row[c]) for table, c in columns.items() for row in select_all_rows(table))


def generate_value(rng, depth):
    if depth == 0 or rng.random() < 0.3:
        text = "".join(rng.choices(FRAGMENTS, k=rng.choice([0, 3, 20, 150])))
        return rng.choice([text, text, 1.5, 7, None, True])
    items = [generate_value(rng, depth - 1) for _ in range(rng.choice([0, 1, 4, 12]))]
    return rng.choice([items, dict(zip(["/", "/*", "/+", "\\/"], items, strict=False))])


def test_any_value_round_trips(history):
    rng = random.Random(0)
    values = [[generate_value(rng, 3)] for _ in range(40)]
    trace_ids = [call_model(value) for value in values]
    assert flush()
    assert [history.trace(id).roots[0].content["input"]["prompt"] for id in trace_ids] == values


def test_text_of_spans_turn_and_case_is_stored_once(history):
    passage, reply = "zebra" + FILLER, "heron" + FILLER
    with span("agent", metric_collection="One"):
        observe(lambda: [{"text": passage}], type="retriever")()
        assert flush()  # the trace is written in two transactions
        call_model("\n".join(["Context:", passage, *[FILLER] * 4]))
        update_current_span(input="Hi", output=reply, retrieval_context=[passage])
        update_current_trace(thread_id="chat", input="Hi", output=reply)
    assert [dump_tables().count(word) for word in ("zebra", "heron")] == [1, 1]
    assert next(history.judged()).case["retrieval_context"] == [passage]
    assert history.thread("chat").turns[1].content == reply


@pytest.mark.parametrize(
    "run_step",
    [
        lambda texts: call_model([{"role": "user", "content": text} for text in texts]),
        lambda texts: call_model([{"role": "user", "content": text[:99]} for text in texts]),
        lambda texts: call_model("\n".join(texts)),
        lambda texts: record_judged_span(retrieval_context=texts),
    ],
    ids=["long messages", "short messages", "one prompt", "judged steps"],
)
def test_agent_loop_grows_linearly(run_step):
    def measure_loop(step_count):
        before = count_content_characters()
        texts = [f"Step {index}.{FILLER}" for index in range(step_count)]
        with span("agent"):
            for index in range(1, step_count + 1):
                run_step(texts[:index])
                if index % 30 == 0:
                    assert flush()
        return count_content_characters() - before

    call_model("Create the store.")
    assert measure_loop(150) < 7 * measure_loop(30)  # 25 times if quadratic


def test_queued_and_stored_cases_are_judged_with_their_texts(sink):
    @metric
    def length(case):
        return len(case.actual_output) / 1000

    def configure_collections(**settings):
        configure(collections=[MetricCollection("One", [length])], sinks=[sink], **settings)

    configure_collections(record_only=True)
    record_judged_span(FILLER)
    with span("never judged"):
        update_current_span(test_case=build_test_case(FILLER * 2))
        trace_id = current_trace_id()
    assert flush()
    configure_collections()
    assert flush()
    assert not evaluate_trace(trace_id, "One").result(30).errors
    assert flush()
    assert [score.value for score in sink] == [0.48, 0.96]


def test_large_array_round_trips_through_several_levels_of_chunks(history):
    rows = [{"id": index, "name": "lorem ipsum"} for index in range(3000)]
    record_judged_span(metadata={"rows": rows, "last": [*rows, "zebra"]})
    assert flush()
    (judged,) = history.judged(Filter(search="zebra"))
    assert judged.case["metadata"]["rows"] == rows
    assert list(history.scores(Filter(search="2999"))) == [judged.score]


def test_forget_keeps_the_same_text_of_another_user(history):
    for user in ("ann", "bob"):
        with span("agent"):
            update_current_trace(user_id=user)
            record_judged_span("zebra" + FILLER)
    assert dump_tables().count("zebra") == 2
    configure(enabled=False)
    run_command("forget", "--user", "ann")
    assert dump_tables().count("zebra") == 1
    assert [item.case["actual_output"] for item in history.judged()] == ["zebra" + FILLER]


def test_prune_during_a_trace_keeps_only_the_texts_of_newer_cases(history, monkeypatch):
    shared = ["shared" + FILLER]
    with span("agent"):
        call_model("walrus" + FILLER)
        record_judged_span("zebra" + FILLER, context=shared)
        assert flush()
        cutoff = time.time_ns()
        record_judged_span("heron" + FILLER, context=shared)
    assert flush()
    clock = SimpleNamespace(time_ns=lambda: cutoff + 10**9)
    monkeypatch.setattr("evalr_tracing.cli.prune.time", clock)
    run_command("prune", "--older-than", "1s")
    assert [word for word in ("walrus", "zebra") if word in dump_tables()] == []
    (kept,) = history.judged()
    assert (kept.case["actual_output"], kept.case["context"]) == ("heron" + FILLER, shared)
