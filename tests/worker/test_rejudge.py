"""Evaluation of stored data: `evaluate_trace`, `evaluate_span` and `rejudge`."""

import asyncio
import json
import re
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest
from opentelemetry import trace

from evalr_tracing import (
    Budget,
    MetricCollection,
    configure,
    current_trace_id,
    evaluate_span,
    evaluate_thread,
    evaluate_trace,
    flush,
    metric,
    observe,
    span,
    stats,
    update_current_span,
    update_current_trace,
)
from evalr_tracing.judges import ChatJudge
from evalr_tracing.metrics import Toxicity
from tests.support.app import (
    build_test_case,
    is_polite,
    read_failure_reasons,
    read_table_rows,
    record_test_trace,
    record_test_turn,
    turn_count,
)
from tests.support.model_server import ModelServer
from tests.support.stored_commands import run_command

pytestmark = pytest.mark.usefixtures("store")

CLI_PROGRAM = "from evalr_tracing.cli import main; main()"


@metric
def tool_count(case):
    return len(case.tools_called) / 10


def configure_collections(*extra_collections, **settings):
    collections = [
        MetricCollection("Manners", [is_polite]),
        MetricCollection("Tools", [tool_count]),
        MetricCollection("Chat", [turn_count]),
    ]
    configure(collections=[*collections, *extra_collections], **settings)


def get_current_span_id():
    return f"{trace.get_current_span().get_span_context().span_id:016x}"


def record_agent_trace(collection=None):
    """A trace with a case and three tool calls, two of them under a span with a case."""
    tool = observe(lambda: "sunny", type="tool")
    with span("agent", metric_collection=collection):
        update_current_trace(test_case=build_test_case("rude"))
        tool()
        with span("step", metric_collection=collection):
            update_current_span(test_case=build_test_case())
            tool()
            with span("deeper"):
                tool()
            return current_trace_id(), get_current_span_id()


@pytest.fixture
def short_retry_delays(monkeypatch):
    monkeypatch.setattr("evalr_tracing._worker.handlers._STORED_RETRY_DELAYS", (0.01,))


@pytest.mark.parametrize("store_traces", [True, False])
def test_reevaluation_gives_the_same_ids_and_values_as_live_evaluation(sink, store_traces):
    configure_collections(sinks=[sink], store_traces=store_traces)
    trace_id, span_id = record_agent_trace("Tools")
    assert flush()
    live_scores = {score.id: score for score in sink}
    futures = evaluate_trace(trace_id, "Tools"), evaluate_span(span_id, "Tools")
    assert {
        score.id: score for future in futures for score in future.result(10).scores
    } == live_scores
    assert len(read_table_rows("scores")) == 2


def test_unevaluated_subject_that_just_ended_has_its_steps():
    configure_collections()
    trace_id, span_id = record_agent_trace()
    trace_future = evaluate_trace(trace_uuid=trace_id, metricCollection="Tools")
    span_future = evaluate_span(
        span_uuid=span_id, metric_collection="Tools", overwrite_metrics=True
    )
    assert flush()
    assert trace_future.done()
    levels_and_values = [
        (s.level, s.value) for s in (*trace_future.result().scores, *span_future.result().scores)
    ]
    assert levels_and_values == [("trace", 0.3), ("span", 0.2)]
    assert (stats().scored, stats().pending) == (2, 0)


def test_root_with_only_a_span_case_is_evaluated_as_a_span():
    configure_collections()
    with span("root"):
        update_current_span(test_case=build_test_case("rude"))
        update_current_trace(input="Hi", output="Hello.")
        trace_id = current_trace_id()

    async def await_evaluation():
        return await evaluate_trace(trace_id, "Manners")

    assert [(s.level, s.passed) for s in asyncio.run(await_evaluation()).scores] == [
        ("span", False)
    ]


def test_each_root_of_a_trace_is_evaluated():
    configure_collections()
    parent_context = trace.SpanContext(7, 7, is_remote=True, trace_flags=trace.TraceFlags(1))
    with trace.use_span(trace.NonRecordingSpan(parent_context)):
        record_agent_trace()
        record_agent_trace()
    assert len({score.id for score in evaluate_trace(7, "Manners").result(10).scores}) == 2


def test_call_inside_its_own_trace_waits_for_the_trace_to_end(short_retry_delays):
    configure_collections()
    with span("root"):
        futures = (
            evaluate_trace(current_trace_id(), "Manners"),
            evaluate_span(get_current_span_id(), "Tools"),
        )
        assert flush()
        with pytest.raises(RuntimeError, match="when its trace ends"):
            futures[0].result()
        update_current_trace(test_case=build_test_case())
    assert [len(future.result(10).scores) for future in futures] == [1, 1]


def test_evaluation_waits_for_a_trace_that_another_process_is_about_to_store(python):
    configure_collections()
    other_process = python.start("""
        from evalr_tracing import current_trace_id, flush, span, update_current_trace
        with span("warm"):
            pass
        flush()
        with span("root"):
            update_current_trace(input="Hi", output="rude")
            print(current_trace_id())
            input()
    """)
    future = evaluate_trace(other_process.stdout.readline(), "Manners")
    assert not flush(0.2)
    print(file=other_process.stdin, flush=True)
    assert flush()
    assert [score.passed for score in future.result(0).scores] == [False]
    python.finish(other_process)


@pytest.mark.parametrize(
    ("id", "collection", "cause"),
    [
        ("f" * 32, "Manners", "no such trace: ffff"),
        ("nonsense", "Manners", "not 'nonsense'"),
        (None, "Manners", "takes a trace id"),
        ("f" * 32, "Maners", "Did you mean 'Manners'"),
        ("f" * 32, "Chat", "needs evaluate_thread"),
    ],
)
def test_invalid_id_or_collection_is_recorded_with_its_cause(
    short_retry_delays, id, collection, cause
):
    configure_collections()
    (error,) = evaluate_trace(id, collection).result(10).errors
    assert cause in error
    assert cause in read_failure_reasons()[0]
    assert stats().errors == 1


def test_trace_without_a_test_case_gives_an_error():
    configure_collections()
    (error,) = evaluate_trace(observe(current_trace_id)(), "Manners").result(10).errors
    assert "No test case was set" in error


def test_score_clears_the_recorded_error():
    configure_collections(budget=Budget(max_evaluations=0))
    trace_id, span_id = record_agent_trace("Manners")
    assert flush()
    assert len(read_failure_reasons()) == 2
    configure_collections()
    evaluate_trace(trace_id, "Manners")
    evaluate_span(span_id, "Manners")
    assert flush()
    assert read_failure_reasons() == []


def test_rejudge_asks_for_confirmation_and_evaluates_every_page(sink):
    configure_collections(sinks=[sink])
    for number in range(250):
        record_test_trace("Tools", "rude" if number < 10 else "Hello.")
    assert flush()
    sink.clear()
    declined = run_command("rejudge", "Manners", input="n\n")
    assert "will judge 250 cases.\nEstimated cost: nothing." in declined.stdout
    assert (declined.exit_code, sink) == (1, [])
    confirmed = run_command("rejudge", "Manners", input="y\n")
    assert "Judged 250 of 250 cases: 250 scores, 10 failing." in confirmed.stdout
    assert "200 of 250" in confirmed.stderr
    assert (confirmed.exit_code, len({score.id for score in sink})) == (0, 250)


@pytest.mark.parametrize(
    ("options", "count"),
    [
        (["--release", "1"], 1),
        (["--collection", "Manners"], 2),
        (["--metric", "tool_count", "--since", "1h"], 1),
        (["--search", "RUDE"], 1),
        (["--until", "1h"], 0),
    ],
)
def test_rejudge_applies_the_filters(options, count):
    configure_collections(release="1")
    record_test_trace("Tools")
    assert flush()
    configure_collections(release="2")
    record_test_trace("Manners", "rude")
    record_test_trace("Manners")
    assert flush()
    stdout = run_command("rejudge", "Manners", "--yes", *options).stdout
    assert (f"Judged {count} of {count} case" if count else "No stored case matches") in stdout


def test_rejudge_estimates_without_a_request_and_enforces_the_budget():
    with ModelServer() as server:
        judge = ChatJudge("vllm/model", base_url=server.url, price=(1, 4))
        budget = Budget(max_evaluations=3)
        configure_collections(MetricCollection("Paid", [Toxicity()], judge=judge, budget=budget))
        for _ in range(5):
            record_test_trace("Manners")
        assert flush()
        prompt = run_command("rejudge", "Paid", input="n\n").stdout
        assert server.requests == []
        result = run_command("rejudge", "Paid", "--yes")
    assert len(server.requests) == 3
    assert float(re.search(r"up to about \$([\d.]+\d)", prompt)[1]) >= stats().cost / 3 * 5 > 0
    assert result.exit_code == 1
    assert "Judged 3 of 5 cases" in result.stdout
    assert "Stopped early. The budget 'Paid' is exhausted" in result.stdout


def test_rejudge_evaluates_scored_and_unscored_conversations():
    configure_collections()
    for thread in ("a", "a", "b"):
        record_test_turn(thread)
    (live_score,) = evaluate_thread("a", "Chat", chatbot_role="clerk").result(10).scores
    assert (
        "Judged 1 of 1 conversation" in run_command("rejudge", "Chat", "-y", "--thread", "b").stdout
    )
    assert "Judged 2 of 2 conversations" in run_command("rejudge", "Chat", "-y").stdout
    rows = {row["thread_id"]: row for row in read_table_rows("scores")}
    assert (rows["a"]["id"], rows["a"]["number"], rows["b"]["number"]) == (
        live_score.id,
        0.004,
        0.002,
    )
    assert {"chatbot_role": "clerk"} in [
        json.loads(row["content"]) for row in read_table_rows("cases")
    ]


def test_rejudge_imports_collections_from_a_record_only_module(python):
    record_test_trace("safety")
    assert flush()
    Path("shop.py").write_text(
        "from evalr_tracing import MetricCollection, configure\n"
        "from tests.support.app import is_polite\n"
        "configure(collections=[MetricCollection('Own', [is_polite])], record_only=True)\n"
    )
    with pytest.raises(ValueError, match=r"Unknown collection 'Own'.*name its module"):
        run_command("rejudge", "Own")
    assert "Judged 1 of 1 case" in python(CLI_PROGRAM, "rejudge", "Own", "shop", "--yes").stdout


@pytest.mark.parametrize(
    ("name", "last_line"), [("shop", "create()"), ("shop.py", "create()"), ("shop:create", "")]
)
def test_rejudge_evaluates_only_its_collection_and_only_after_confirmation(python, name, last_line):
    configure_collections(record_only=True)
    record_test_trace("Manners")
    record_test_trace("safety")
    assert flush()
    Path("shop.py").write_text(
        "from evalr_tracing import MetricCollection, configure, flush\n"
        "from tests.support.app import record_test_trace, is_polite\n"
        "def create():\n"
        "    configure(collections=[MetricCollection('Manners', [is_polite])])\n"
        "    record_test_trace('Manners')\n"
        "    flush()\n" + last_line
    )
    prompt, _ = python.start(CLI_PROGRAM, "rejudge", "Manners", name).communicate("n\n", timeout=60)
    assert "will judge 2 cases" in prompt
    assert "backlog of 1 job" in prompt
    assert (len(read_table_rows("work")), read_table_rows("scores")) == (2, [])
    python(CLI_PROGRAM, "rejudge", "Manners", name, "--yes")
    assert {row["collection"] for row in read_table_rows("scores")} == {"Manners"}


def test_rejudge_enforces_a_budget_that_is_only_in_the_store(python):
    configure_collections(budget=Budget(max_evaluations=4, period=timedelta(days=3650)))
    for _ in range(3):
        record_test_trace("Manners")
    assert flush()
    process = python.start(CLI_PROGRAM, "rejudge", "safety", "--yes")
    assert "Judged 1 of 3 cases" in process.communicate(timeout=60)[0]
    assert process.returncode == 1
    assert sum(row["evaluations"] for row in read_table_rows("ledger")) == 4


def test_rejudge_stops_for_a_paced_budget_but_not_for_a_similar_error_message():
    @metric
    def raise_error(case):
        raise OSError("The disk has no room left and is being paced")

    midnight = datetime(2030, 1, 1, tzinfo=UTC)
    paced = Budget(max_evaluations=10, pace=True, clock=lambda: midnight)
    configure_collections(
        MetricCollection("Broken", [raise_error]),
        MetricCollection("Paced", [is_polite], budget=paced),
    )
    for _ in range(3):
        record_test_trace("Manners")
    assert flush()
    assert "Stopped early" not in run_command("rejudge", "Broken", "--yes").stdout
    assert (
        "Stopped early. The budget 'Paced' is being" in run_command("rejudge", "Paced", "-y").stdout
    )
