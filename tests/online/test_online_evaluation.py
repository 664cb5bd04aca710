"""OnlineEvaluation, through the real worker and store."""

import asyncio
import logging
import os
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from enum import Enum
from typing import Literal, TypeAliasType

import pytest
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from pydantic import BaseModel, create_model
from sqlalchemy import Engine, event

from evalr_tracing import (
    Fallback,
    FunctionEvaluator,
    HandOff,
    LLMTestCase,
    MetricCollection,
    Verdict,
    configure,
    flush,
    observe,
    split_bucket,
    stats,
    update_current_span,
    update_current_trace,
)
from evalr_tracing._model.errors import ConfigError
from evalr_tracing._runtime import state
from evalr_tracing.decision import DecisionEvaluator
from evalr_tracing.judges import DecisionJudge
from evalr_tracing.online import Budget, OnlineEvaluation, OnlineResult
from tests.support.helpfulness import THREAD, Helpfulness, Thread
from tests.support.model_server import Reply

POSITIVE_VERDICT = Helpfulness(rating=5, resolved=True)


def build_evaluator(function=lambda thread: POSITIVE_VERDICT, name="check", **options):
    return FunctionEvaluator(function, verdict_type=Helpfulness, name=name, **options)


def build_raising_evaluator(error, name):
    def function(thread):
        raise error

    return build_evaluator(function, name)


class PaidEvaluator:
    """A custom evaluator whose cost is known only after the call."""

    name, version, verdict_type = "paid", "1", Helpfulness

    def __init__(self, cost, confidence=1.0):
        self.cost, self.confidence = cost, {"rating": confidence}

    async def evaluate(self, input):
        await asyncio.sleep(0.001)
        return Verdict(
            value=POSITIVE_VERDICT,
            confidence=self.confidence,
            evaluator="paid",
            version="1",
            cost=self.cost,
        )


def judge_input(online, input=THREAD, key="turn"):
    return asyncio.run(online.judge(input, key=key))


def drain_results(online):
    return asyncio.run(online.drain())


def submit_and_drain(online, count):
    for number in range(count):
        online.submit(THREAD, key=f"turn-{number}")
    return drain_results(online)


def test_each_field_becomes_a_typed_score_in_every_sink(sink):
    class Mood(Enum):
        CALM = "calm"

    class Review(BaseModel):
        ok: bool = True
        stars: int = 4
        mood: Mood = Mood.CALM
        tier: Literal[1, 2] | None = 2
        note: str = "Write to ada@example.com. " + "So on. " * 100
        absent: str | None = None

    own_sink, application_sink = sink, type(sink)()
    configure(sinks=[application_sink])
    review = FunctionEvaluator(lambda _: Review(), verdict_type=Review, name="r", version="7")
    result = judge_input(OnlineEvaluation([review], sinks=[own_sink], type_names={Review: "qa"}))
    assert result == OnlineResult("turn", True, result.verdicts)
    assert own_sink == application_sink
    *plain, note = own_sink
    assert [(score.name, score.value, score.data_type) for score in plain] == [
        ("qa.ok", True, "BOOLEAN"),
        ("qa.stars", 4.0, "NUMERIC"),
        ("qa.mood", "calm", "CATEGORICAL"),
        ("qa.tier", "2", "CATEGORICAL"),
    ]
    assert (note.data_type, len(note.value), "ada@" in note.value) == ("TEXT", 500, False)
    assert {(score.subject, score.evaluator, score.version) for score in own_sink} == {
        ("turn", "r", "7")
    }


def test_sampling_depends_on_key_and_salt():
    online = OnlineEvaluation([build_evaluator()], sample_rate=0.3, salt="pepper")
    results = submit_and_drain(online, 100)
    expected = [split_bucket(result.key, "pepper") < 0.3 for result in results]
    assert [result.sampled for result in results] == expected
    assert [len(result.verdicts) for result in results] == expected
    assert [online.sampled(result.key) for result in results] == expected
    assert (stats().scored, stats().unsampled) == (sum(expected), 100 - sum(expected))


def test_burst_of_20000_inputs_loses_none(sink):
    async def check(thread):
        return POSITIVE_VERDICT

    results = submit_and_drain(OnlineEvaluation([build_evaluator(check)], sinks=[sink]), 20_000)
    assert [result.key for result in results] == [f"turn-{number}" for number in range(20_000)]
    assert all(result.verdicts and not result.errors for result in results)
    assert len({score.id for score in sink}) == len(sink) == 40_000
    assert (stats().scored, stats().pending) == (20_000, 0)


def test_result_buffer_keeps_only_the_newest():
    results = submit_and_drain(OnlineEvaluation([build_evaluator()], sample_rate=0), 25_010)
    assert (len(results), results[0].key) == (25_000, "turn-10")


def test_inputs_over_the_queue_limit_are_dropped_and_counted(monkeypatch):
    monkeypatch.setattr("evalr_tracing._worker.online_queue.MAX_QUEUED_INPUTS", 2)
    started, release = threading.Event(), threading.Event()

    def block_until_released(thread):
        started.set()
        release.wait()
        return POSITIVE_VERDICT

    online = OnlineEvaluation([build_evaluator(block_until_released)], max_concurrency=1)
    for number in range(3):
        online.submit(THREAD, key=str(number))
        started.wait()
    assert "already waiting" in judge_input(online).errors[0]
    release.set()
    assert [len(result.verdicts) for result in drain_results(online)] == [1, 1, 1]
    assert stats().dropped == 1


def test_submit_does_not_block_and_max_concurrency_is_enforced():
    barrier, running, seen = threading.Barrier(3, timeout=10), set(), []

    def check(thread):
        running.add(threading.current_thread())
        barrier.wait()
        seen.append(len(running))
        barrier.wait()
        running.discard(threading.current_thread())
        return POSITIVE_VERDICT

    results = submit_and_drain(OnlineEvaluation([build_evaluator(check)], max_concurrency=3), 12)
    assert all(result.verdicts for result in results)
    assert max(seen) == 3


def test_drain_returns_each_result_once_from_any_thread_or_loop():
    online = OnlineEvaluation([build_evaluator()])
    with ThreadPoolExecutor(4) as pool:
        submissions = list(pool.map(lambda n: online.submit(THREAD, key=str(n)), range(100)))
    assert flush()
    assert all(submission.done() for submission in submissions)
    judge_input(online)
    assert sorted(int(result.key) for result in drain_results(online)) == list(range(100))
    assert drain_results(online) == []


def test_drain_timeout_loses_no_result():
    release = threading.Event()
    online = OnlineEvaluation([build_evaluator(lambda _: release.wait() and POSITIVE_VERDICT)])
    online.submit(THREAD, key="slow")
    with pytest.raises(TimeoutError):
        asyncio.run(asyncio.wait_for(online.drain(), 0.01))
    release.set()
    assert [result.verdicts[0].value for result in drain_results(online)] == [POSITIVE_VERDICT]


def test_submission_works_with_asyncio_functions():
    async def main():
        online, done_queue = OnlineEvaluation([build_evaluator()]), asyncio.Queue()
        a, b, c, d = (online.submit(THREAD, key=key) for key in "abcd")
        a.add_done_callback(done_queue.put_nowait)
        [done], _ = await asyncio.wait([b])
        [first] = [await future for future in asyncio.as_completed([c])]
        return [(await done_queue.get()).result(), done.result(), first, *await asyncio.gather(d)]

    assert [result.key for result in asyncio.run(main())] == list("abcd")


def test_blocking_done_callback_stalls_no_evaluation():
    online, callback_started, release = (
        OnlineEvaluation([build_evaluator()]),
        threading.Event(),
        threading.Event(),
    )
    online.submit(THREAD, key="a").add_done_callback(
        lambda _: callback_started.set() or release.wait()
    )
    callback_started.wait()
    online.submit(THREAD, key="b")
    finished = flush()
    release.set()
    assert finished


class Chat(BaseModel):
    title: str
    messages: list[str]


@dataclass
class PlainChat:
    title: str
    messages: list[str]


@dataclass(frozen=True, slots=True)
class FrozenChat:
    title: str
    messages: list[str]


@pytest.mark.parametrize("kind", [Chat, PlainChat, FrozenChat, dict])
def test_input_is_copied_at_submission(kind):
    seen, changed = [], threading.Event()
    chat = kind(title="Order", messages=["Hi"])
    online = OnlineEvaluation([build_evaluator(lambda chat: changed.wait() and seen.append(chat))])
    online.submit(chat, key="1")
    if kind is dict:
        chat["messages"].append("Bye")
        chat["title"] = "Refund"
    else:
        chat.messages.append("Bye")
        object.__setattr__(chat, "title", "Refund")
    changed.set()
    drain_results(online)
    assert seen == [kind(title="Order", messages=["Hi"])]


Tone = Enum("Tone", {"CALM": "calm", "RUDE": "rude"})


@pytest.mark.parametrize("use_enum_values", [False, True])
@pytest.mark.parametrize(
    ("annotation", "supplied", "value", "data_type"),
    [
        (Tone, Tone.CALM, "calm", "CATEGORICAL"),
        (Tone | None, Tone.CALM, "calm", "CATEGORICAL"),
        (Enum("Tier", {"TOP": 1}), 1, "1", "CATEGORICAL"),
        (TypeAliasType("Size", Literal["s", "m"]), "s", "s", "CATEGORICAL"),
        (int | Literal["n/a"], "n/a", "n/a", "CATEGORICAL"),
        (int | Literal["n/a"], 3, 3.0, "NUMERIC"),
        (str | Literal["fine"], "Too long.", "Too long.", "TEXT"),
        (list[Literal["s"]], ["s"], '["s"]', "TEXT"),
    ],
)
def test_value_is_categorical_if_its_field_lists_it(
    sink, annotation, supplied, value, data_type, use_enum_values
):
    kind = create_model("Kind", __config__={"use_enum_values": use_enum_values}, it=annotation)
    function = FunctionEvaluator(lambda _: kind(it=supplied), verdict_type=kind)
    judge_input(OnlineEvaluation([function], sinks=[sink]))
    assert [(score.value, score.data_type) for score in sink] == [(value, data_type)]


def test_type_names_also_applies_to_a_returned_subclass(sink):
    class Special(Helpfulness):
        pass

    special = build_evaluator(lambda _: Special(rating=1, resolved=False))
    judge_input(OnlineEvaluation([special], sinks=[sink], type_names={Helpfulness: "help"}))
    assert [score.name for score in sink] == ["help.rating", "help.resolved"]


def test_hand_off_is_not_an_error_and_its_reason_is_masked(log, caplog):
    caplog.set_level(logging.INFO, "evalr_tracing")
    declining = build_raising_evaluator(HandOff("Unsure about ada@example.com"), "declining")
    result = judge_input(
        OnlineEvaluation([declining, build_raising_evaluator(KeyError("price"), "broken")])
    )
    assert (result.handed_off, len(result.errors)) == (("declining",), 1)
    assert (stats().skipped, stats().errors) == (1, 1)
    assert log.warnings == ["broken was not judged. KeyError: 'price'"]
    assert "declining was not judged. It handed off: Unsure about" in caplog.text
    assert "ada@" not in caplog.text


def test_verdict_after_the_timeout_is_discarded():
    cancelled = asyncio.Event()

    async def ignore_cancellation(thread):
        try:
            await asyncio.Event().wait()
        except asyncio.CancelledError:
            cancelled.set()
        return POSITIVE_VERDICT

    async def wait_for_cancellation(thread):
        await cancelled.wait()
        return POSITIVE_VERDICT

    configure(timeout=0.2)
    result = judge_input(
        OnlineEvaluation(
            [
                build_evaluator(ignore_cancellation, "ignore_cancellation"),
                build_evaluator(wait_for_cancellation),
            ]
        )
    )
    assert [verdict.evaluator for verdict in result.verdicts] == ["check"]
    assert "Timed out" in result.errors[0]


def test_long_queue_does_not_starve_another():
    order = []

    async def record_order(name):
        time.sleep(0.001)
        order.append(name)
        return POSITIVE_VERDICT

    backlogged, other = (OnlineEvaluation([build_evaluator(record_order)]) for _ in range(2))
    with state.get_runtime().worker.cycle_lock:  # so that both queues start barrier
        for number in range(300):
            backlogged.submit("backlogged", key=str(number))
        other.submit("other", key="other")
    assert flush()
    assert order.index("other") < 250


def test_steady_traffic_is_committed_in_batches(sink):
    """The store is written about ten times a second, however many inputs arrive."""
    online, commits = OnlineEvaluation([build_evaluator()], sinks=[sink]), []
    judge_input(online)

    def record_commit(connection):
        commits.append(connection)

    event.listen(Engine, "commit", record_commit)
    started_at = time.monotonic()
    for number in range(500):
        online.submit(THREAD, key=str(number))
        time.sleep(0.001)
    elapsed = time.monotonic() - started_at
    event.remove(Engine, "commit", record_commit)
    assert len(drain_results(online)) == 500
    assert 0 < len(commits) < 60 * elapsed


@pytest.mark.parametrize("wait", ["await", "flush"])
def test_waiting_caller_triggers_a_scheduler_cycle(monkeypatch, sink, wait):
    monkeypatch.setattr("evalr_tracing._worker.scheduler._CYCLE_INTERVAL", 600)
    online = OnlineEvaluation([build_evaluator()], sinks=[sink])
    for number in range(20):
        submission = online.submit(THREAD, key=str(number))
        if wait == "flush":
            assert flush(20)
        else:
            asyncio.run(asyncio.wait_for(submission, 20))
        assert submission.done()


def test_invalid_span_argument_is_logged_and_the_input_is_still_judged(log):
    online = OnlineEvaluation([build_evaluator()])
    assert asyncio.run(online.judge(THREAD, key="1", span="00f067aa0ba902b7")).verdicts
    [warning] = log.warnings
    assert "span= takes an OpenTelemetry Span or SpanContext, not str" in warning


def test_failures_and_hand_offs_are_recorded_and_isolated(sink):
    class BrokenSink:
        def record(self, scores):
            raise OSError("disk full")

    class InvalidEvaluator(PaidEvaluator):
        async def evaluate(self, input):
            return POSITIVE_VERDICT

    release = threading.Event()
    configure(timeout=0.3, exit_timeout=0)
    evaluators = [
        build_raising_evaluator(KeyError("price"), "broken"),
        build_raising_evaluator(HandOff(), "declining"),
        build_evaluator(lambda _: "good", "untyped"),
        build_evaluator(lambda _: release.wait(), "hung"),
        InvalidEvaluator(0),
        build_evaluator(),
    ]
    result = judge_input(OnlineEvaluation(evaluators, sinks=[BrokenSink(), sink]))
    release.set()
    assert ([v.evaluator for v in result.verdicts], result.handed_off) == (
        ["check"],
        ("declining",),
    )
    causes = [
        "broken: KeyError",
        "must return Helpfulness",
        "Timed out",
        "not a Verdict",
        "disk full",
    ]
    assert all(cause in error for cause, error in zip(causes, result.errors, strict=True))
    assert len(sink) == 2


def test_rejudging_replaces_scores_whichever_evaluator_answered(sink):
    def hand_off_if_empty(thread):
        if not thread.reply:
            raise HandOff
        return POSITIVE_VERDICT

    online = OnlineEvaluation(
        [Fallback(build_evaluator(hand_off_if_empty), build_evaluator(name="fallback"))],
        sinks=[sink],
    )
    judge_input(online)
    judge_input(online, Thread(request="Hello?", reply=""))
    judge_input(online, key="another")
    first, again, another = sink[::2]
    assert (first.evaluator, again.evaluator) == ("check", "fallback")
    assert first.id == again.id != another.id


def test_evaluators_with_the_same_name_have_separate_scores(sink):
    result = judge_input(
        OnlineEvaluation([build_evaluator(), build_evaluator(version="2")], sinks=[sink])
    )
    assert [verdict.version for verdict in result.verdicts] == ["1", "2"]
    assert len({score.id for score in sink}) == 4


@pytest.mark.parametrize("supplied", ["current", "span", "context"])
def test_evaluation_spans_nest_under_the_ended_judged_span(sink, supplied):
    provider, exporter = TracerProvider(), InMemorySpanExporter()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    pair = Fallback(
        build_raising_evaluator(HandOff(), "declining"), build_evaluator(), tracer_provider=provider
    )
    online = OnlineEvaluation([pair], sinks=[sink])
    with provider.get_tracer("app").start_as_current_span("turn") as turn:
        if supplied == "current":
            online.submit(THREAD, key="1")
    if supplied != "current":
        online.submit(THREAD, key="1", span=turn if supplied == "span" else turn.get_span_context())
    [result] = drain_results(online)
    spans = exporter.get_finished_spans()
    names = {span.context.span_id: span.name for span in spans}
    assert {span.name: names[span.parent.span_id] for span in spans if span.parent} == {
        "evaluate declining+check": "turn",
        "evaluate declining": "evaluate declining+check",
        "evaluate check": "evaluate declining+check",
    }
    assert all(span.status.is_ok for span in spans)
    ids = f"{turn.context.trace_id:032x}", f"{turn.context.span_id:016x}"
    assert {(score.trace_id, score.span_id) for score in sink} == {ids}
    assert result.verdicts[0].trace_id == ids[0]


def test_scores_inherit_the_thread_id_of_the_observed_call(sink):
    online = OnlineEvaluation([build_evaluator()], sinks=[sink])

    @observe
    def answer():
        update_current_trace(thread_id="chat-1")
        online.submit(THREAD, key="1")

    answer()
    drain_results(online)
    assert {score.session_id for score in sink} == {"chat-1"}


def test_evaluator_of_test_cases_works_as_a_metric(sink):
    def helpful(case: LLMTestCase) -> Helpfulness:
        return POSITIVE_VERDICT

    pair = Fallback(build_raising_evaluator(HandOff(), "declining"), build_evaluator(helpful))
    configure(collections=[MetricCollection("Answers", [pair])], sinks=[sink])

    @observe(metric_collection="Answers")
    def answer():
        update_current_span(input="Hello", output="Hi")

    answer()
    assert flush()
    assert [score.name for score in sink] == ["helpfulness.rating", "helpfulness.resolved"]


def test_max_evaluations_is_exact_and_counts_failures_and_hand_offs():
    evaluators = [
        build_evaluator(),
        build_raising_evaluator(HandOff(), "declining"),
        build_raising_evaluator(KeyError(), "broken"),
    ]
    results = submit_and_drain(OnlineEvaluation(evaluators, budget=Budget(max_evaluations=20)), 50)
    assert sum(len(r.verdicts) + len(r.handed_off) + len(r.errors) for r in results) == 20
    assert sum(len(result.skipped) for result in results) == 130
    assert results[-1].skipped == ("check", "declining", "broken")


def test_budget_resets_each_period_but_not_on_restart():
    now = datetime(2030, 1, 1, 23, tzinfo=UTC)

    def restart_and_count_verdicts():
        configure()
        budget = Budget(max_evaluations=2, clock=lambda: now)
        return sum(
            len(r.verdicts)
            for r in submit_and_drain(OnlineEvaluation([PaidEvaluator(0)], budget=budget), 5)
        )

    assert [restart_and_count_verdicts(), restart_and_count_verdicts()] == [2, 0]
    now += timedelta(hours=1)
    assert restart_and_count_verdicts() == 2


def test_unknown_cost_exceeds_max_cost_by_at_most_one_call_and_free_work_continues():
    results = submit_and_drain(
        OnlineEvaluation([PaidEvaluator(0.3), build_evaluator()], budget=Budget(max_cost=1.0)), 20
    )
    assert sum(verdict.cost for r in results for verdict in r.verdicts) == pytest.approx(1.2)
    assert all(result.verdicts[-1].evaluator == "check" for result in results)


def test_both_evaluators_of_a_fallback_are_charged():
    pair = Fallback(PaidEvaluator(0.25, confidence=0.1), PaidEvaluator(0.25), min_confidence=0.5)
    results = submit_and_drain(
        OnlineEvaluation([pair], budget=Budget(max_cost=1.0), max_concurrency=1), 5
    )
    assert [verdict.cost for result in results for verdict in result.verdicts] == [0.5, 0.5]


def test_exhausted_budget_sets_no_span_error():
    provider, exporter = TracerProvider(), InMemorySpanExporter()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    pair = Fallback(
        build_raising_evaluator(HandOff(), "declining"),
        PaidEvaluator(0.25),
        tracer_provider=provider,
    )
    assert judge_input(OnlineEvaluation([pair], budget=Budget(max_cost=0))).skipped == (
        "declining+paid",
    )
    assert [span.status.is_ok for span in exporter.get_finished_spans()] == [True] * 3


def test_custom_evaluator_may_be_sync():
    class Blocking(PaidEvaluator):
        def evaluate(self, input):
            return asyncio.run(super().evaluate(input))

    assert judge_input(OnlineEvaluation([Blocking(0.1)])).verdicts[0].cost == stats().cost == 0.1


def test_call_with_unknown_cost_is_counted_as_unpriced():
    for cost in (0.1, None):
        judge_input(OnlineEvaluation([PaidEvaluator(cost)]))
    assert stats().unpriced == 1


def test_built_in_evaluators_never_exceed_max_cost(jev):
    model = DecisionJudge(price=(100, 0))
    decider = DecisionEvaluator(Helpfulness, inputs=Thread, model=model)
    results = submit_and_drain(OnlineEvaluation([decider], budget=Budget(max_cost=0.5)), 100)
    assert 0.35 <= jev.cost((100, 0)) <= 0.5
    assert sum(len(result.verdicts) for result in results) == len(jev.requests)


def test_wrapped_built_in_evaluator_is_charged_once(jev):
    decider = DecisionEvaluator(Helpfulness, inputs=Thread)

    class Wrapper(PaidEvaluator):
        async def evaluate(self, input):
            return await decider.evaluate(input)

    [result] = submit_and_drain(OnlineEvaluation([Wrapper(None)], budget=Budget(max_cost=1.0)), 1)
    assert result.verdicts[0].cost == stats().cost == pytest.approx(jev.cost((0.042, 0)))


@pytest.mark.parametrize("kind", ["async", "sync"])
def test_function_that_calls_a_built_in_evaluator_respects_max_cost(jev, kind):
    decider = DecisionEvaluator(Helpfulness, inputs=Thread, model=DecisionJudge(price=(100, 0)))

    async def call_evaluator(thread):
        return (await decider.evaluate(thread)).value

    function = (
        call_evaluator if kind == "async" else lambda thread: asyncio.run(call_evaluator(thread))
    )
    results = submit_and_drain(
        OnlineEvaluation([build_evaluator(function)], budget=Budget(max_cost=0.2)), 20
    )
    assert 0 < jev.cost((100, 0)) <= 0.2
    assert all(result.verdicts or result.skipped for result in results)


def test_short_outage_fails_only_the_input_in_flight(jev):
    jev.script(*[Reply(503, headers={"retry-after-ms": "1"})] * 3)
    decider = DecisionEvaluator(Helpfulness, inputs=Thread)
    failed, *rest = submit_and_drain(OnlineEvaluation([decider], max_concurrency=1), 10)
    assert "unavailable" in failed.errors[0]
    assert all(result.verdicts for result in rest)


def test_configured_mask_applies_to_model_requests(jev):
    configure(mask=lambda text: text.replace("order", "[thing]"))
    judge_input(OnlineEvaluation([DecisionEvaluator(Helpfulness, inputs=Thread)]))
    assert "Where is my [thing]?" in jev.requests[0].body["state"]


def test_disabled_runtime_judges_nothing():
    configure(enabled=False)
    assert judge_input(OnlineEvaluation([build_evaluator()])) == OnlineResult("turn", sampled=False)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"evaluators": build_evaluator()}, "evaluators must be a list"),
        ({"evaluators": [len]}, "use FunctionEvaluator"),
        ({"sample_rate": "10%"}, "sample_rate must be"),
        ({"max_concurrency": 0}, "max_concurrency must be"),
        ({"budget": 5.0}, "Budget"),
        ({"sinks": [print]}, "not a sink"),
        ({"type_names": {"Helpfulness": "help"}}, "type_names must be"),
        ({"type_names": {Helpfulness: None}}, "type_names must be"),
    ],
)
def test_invalid_argument_raises_config_error(options, cause):
    with pytest.raises(ConfigError, match=cause):
        OnlineEvaluation(**{"evaluators": [build_evaluator()], **options})


def test_max_cost_requires_a_price_for_every_model(jev):
    decider = DecisionEvaluator(Helpfulness, inputs=Thread, model="typesafe/my-own")
    with pytest.raises(ConfigError, match="typesafe/my-own"):
        OnlineEvaluation([Fallback(build_evaluator(), decider)], budget=Budget(max_cost=1.0))


FORK_AND_EXIT = """
import asyncio, os, time
from pydantic import BaseModel, create_model
from sqlalchemy import Engine, event
from typing_extensions import TypeAliasType
from evalr_tracing import FunctionEvaluator
from evalr_tracing.online import OnlineEvaluation

class Check(BaseModel):
    ok: bool

class Printer:
    def record(self, scores):
        print(*(score.subject for score in scores), flush=True)

def check(seconds):
    time.sleep(seconds)
    return Check(ok=True)

online = OnlineEvaluation([FunctionEvaluator(check, verdict_type=Check)], sinks=[Printer()])
online.submit(0.2, key="parent")
if os.fork():
    assert os.wait()[1] == 0
    online.submit(0.1, key="last")
else:
    online.submit(0, key="child")
    assert [result.key for result in asyncio.run(online.drain())] == ["child"]
"""


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_forked_child_drains_only_its_own_inputs_and_exit_waits_for_the_rest(python):
    assert sorted(python(FORK_AND_EXIT).stdout.split()) == ["child", "last", "parent"]
