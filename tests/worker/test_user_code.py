"""A metric or judge that raises or hangs is recorded, and affects no other evaluation."""

import asyncio
import threading
from contextlib import suppress

import pytest

from evalr_tracing import (
    MetricCollection,
    configure,
    flush,
    metric,
    stats,
)
from evalr_tracing._concurrency import user_code
from evalr_tracing.metrics import Toxicity
from evalr_tracing.online import OnlineEvaluation
from evalr_tracing.testing import Answer, ScriptedJudge
from tests.support.app import (
    is_polite,
    read_failure_reasons,
    record_test_trace,
    wait_until,
)
from tests.support.failures import Check

COLLECTION = MetricCollection("One", [is_polite])


@pytest.mark.parametrize("is_async", [False, True])
@pytest.mark.parametrize(
    "error",
    [RuntimeError("broken"), SystemExit(1), StopIteration(), BaseException(), KeyboardInterrupt()],
)
def test_metric_that_raises_does_not_affect_other_metrics(sink, log, error, is_async):
    def raise_error(case):
        raise error

    async def raise_error_async(case):
        raise error

    failing_metric = metric(raise_error_async if is_async else raise_error)
    configure(collections=[MetricCollection("One", [failing_metric, is_polite])], sinks=[sink])
    for _ in range(3):
        record_test_trace("One")
    assert flush()
    assert [score.name for score in sink] == ["is_polite"] * 3
    assert (stats().errors, len(read_failure_reasons()), len(log.warnings)) == (3, 3, 1)


def test_mask_applies_to_the_reason_of_a_judge(sink):
    configure(
        collections=[MetricCollection("One", [Toxicity()])],
        judge=ScriptedJudge(lambda question: Answer(question.rubric.fault, reason="It mocks Ada.")),
        mask=lambda text: text.replace("Ada", "[name]"),
        sinks=[sink],
    )
    record_test_trace("One")
    assert flush()
    assert "It mocks [name]." in sink[0].reason


def test_hung_metrics_time_out_and_do_not_block_other_metrics(sink, release_event):
    @metric
    def block(case):
        return release_event.wait()

    @metric
    async def ignore_cancellation(case):
        while not release_event.is_set():
            try:
                await asyncio.sleep(0.05)
            except asyncio.CancelledError:
                continue

    collection = MetricCollection("One", [block, ignore_cancellation, is_polite])
    configure(collections=[collection], sinks=[sink], timeout=1.5, max_concurrency=4)
    for _ in range(8):
        record_test_trace("One")
    assert flush()
    assert len(sink) == 8
    assert ["Timed out after 1.5 s" in reason for reason in read_failure_reasons()] == [True] * 16


def test_paid_call_that_times_out_is_charged_its_max_cost():
    class PaidEvaluator:
        name, version, verdict_type, max_cost = "paid", "1", Check, 0.5

        async def evaluate(self, input):
            await asyncio.Event().wait()

    configure(timeout=0.3)
    result = OnlineEvaluation([PaidEvaluator()]).submit("Hello.", key="a").result(30)
    assert ("Timed out" in result.errors[0], stats().cost) == (True, 0.5)


def test_cancelled_error_from_a_judge_does_not_affect_other_metrics(sink):
    raised = threading.Event()

    class CancellingJudge(ScriptedJudge):
        async def answer(self, case, questions):
            raised.set()
            raise asyncio.CancelledError

    @metric
    async def finish_after_judge(case):
        await asyncio.to_thread(raised.wait)
        return await asyncio.sleep(0.05, True)

    collection = MetricCollection("One", [Toxicity(), finish_after_judge])
    configure(collections=[collection], judge=CancellingJudge(), sinks=[sink])
    record_test_trace("One")
    assert flush()
    assert [score.name for score in sink] == ["finish_after_judge"]


def test_hung_collection_does_not_block_other_collections(sink, release_event):
    collection = MetricCollection("Hung", [metric(lambda _: release_event.wait(), name="waits")])
    configure(collections=[collection, COLLECTION], sinks=[sink])
    for _ in range(100):
        record_test_trace("Hung")
        record_test_trace("One")
    wait_until(lambda: len(sink) == 100, 20)
    release_event.set()
    assert flush()


@pytest.mark.parametrize("is_async", [False, True])
def test_hung_calls_of_a_metric_are_bounded(monkeypatch, release_event, is_async):
    monkeypatch.setattr(user_code, "MAX_HUNG_CALLS", 2)
    calls = []

    def block(case):
        calls.append(case)
        return release_event.wait()

    async def ignore_cancellation(case):
        calls.append(case)
        while not release_event.is_set():
            with suppress(asyncio.CancelledError):
                await asyncio.sleep(0.05)

    collection = MetricCollection("Hung", [metric(ignore_cancellation if is_async else block)])
    configure(collections=[collection], timeout=0.3, max_concurrency=1)

    def is_call_rejected():
        record_test_trace("Hung")
        assert flush()
        return any("still hang" in reason for reason in read_failure_reasons())

    wait_until(is_call_rejected, 20)
    assert len(calls) >= 2


def test_max_concurrency_bounds_the_evaluations_of_all_collections(monkeypatch):
    monkeypatch.setattr("evalr_tracing._concurrency.task_runner._SLOT_TIMEOUT", 600)
    running, running_counts = set(), []

    @metric
    async def slow_metric(case):
        running.add(asyncio.current_task())
        running_counts.append(len(running))
        await asyncio.sleep(0.02)
        while max(running_counts) < 8:
            await asyncio.sleep(0.02)
        running.remove(asyncio.current_task())
        return True

    configure(collections=[MetricCollection(name, [slow_metric]) for name in "ABC"])
    for name in "ABC" * 20:
        record_test_trace(name)
    assert flush()
    assert (max(running_counts), len(running_counts)) == (8, 60)
