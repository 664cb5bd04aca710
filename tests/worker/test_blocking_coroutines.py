"""A user's coroutine that blocks the user loop is named in a warning and times out."""

import asyncio
import time
from pathlib import Path

import pytest

from evalr_tracing import (
    FunctionEvaluator,
    MetricCollection,
    configure,
    flush,
    metric,
    record_feedback,
    stats,
)
from evalr_tracing.metrics import Toxicity
from evalr_tracing.online import OnlineEvaluation
from evalr_tracing.testing import ScriptedJudge
from tests.support.app import (
    is_polite,
    read_failure_reasons,
    read_table_rows,
    record_test_trace,
    wait_until,
)
from tests.support.failures import Check

COLLECTION = MetricCollection("One", [is_polite])


def build_blocking_function(location, release_event):
    async def block_directly(case):
        return release_event.wait()

    async def block_in_subtask(case):
        return all(await asyncio.gather(block_directly(case)))

    class BlockingCallable:
        async def __call__(self, case):
            await asyncio.sleep(0)
            return release_event.wait()

    return {"direct": block_directly, "subtask": block_in_subtask, "callable": BlockingCallable()}[
        location
    ]


def has_blocking_warning(log):
    return any("is async but blocks" in warning for warning in log.warnings)


@pytest.mark.parametrize(
    ("location", "name"),
    [
        ("direct", "block_directly"),
        ("subtask", "block_in_subtask"),
        ("callable", "BlockingCallable"),
    ],
)
def test_blocking_async_metric_is_named_and_does_not_delay_sync_metrics(
    sink, log, release_event, location, name
):
    blocking = MetricCollection(
        "Blocking", [metric(build_blocking_function(location, release_event), name="blocks")]
    )
    configure(collections=[blocking, COLLECTION], sinks=[sink])
    record_test_trace("Blocking")
    wait_until(lambda: has_blocking_warning(log))
    record_test_trace("One")
    wait_until(lambda: sink)
    release_event.set()
    assert flush()
    assert [score.name for score in sink] == ["is_polite", "blocks"]
    assert f"{name} is async but blocks" in log.warnings[0]


def test_many_quick_async_calls_cause_no_blocking_warning(log):
    @metric
    async def quick_metric(case):
        time.sleep(0.01)
        return True

    configure(collections=[MetricCollection("One", [quick_metric])], max_concurrency=200)
    for _ in range(200):
        record_test_trace("One")
    assert flush()
    assert (stats().scored, log.warnings) == (200, [])


def test_calls_are_not_repeated_or_moved_after_a_temporary_block(log):
    """A shared client would fail on another loop, and a repeated call would be paid twice."""
    loops, loaded = [], asyncio.Event()

    @metric
    async def wait_for_model(case):
        loops.append(asyncio.get_running_loop())
        return await loaded.wait()

    @metric
    async def load_model(case):
        loops.append(asyncio.get_running_loop())
        wait_until(lambda: has_blocking_warning(log))
        loaded.set()
        return await asyncio.sleep(0, True)

    configure(collections=[MetricCollection("One", [wait_for_model, load_model])])
    for _ in range(20):
        record_test_trace("One")
    assert flush()
    assert (stats().scored, loops) == (40, [loops[0]] * 40)


def test_blocking_async_metric_times_out(release_event):
    collection = MetricCollection(
        "Hung", [metric(build_blocking_function("direct", release_event), name="blocks")]
    )
    configure(collections=[collection], timeout=0.3)
    for _ in range(12):
        record_test_trace("Hung")
    assert flush()
    assert ["Timed out after 0.3 s" in reason for reason in read_failure_reasons()] == [True] * 12


def test_blocking_custom_judge_times_out_and_does_not_block_other_metrics(sink, release_event):
    class Blocking(ScriptedJudge):
        async def answer(self, case, questions):
            release_event.wait()

    collection = MetricCollection("One", [Toxicity(), is_polite])
    configure(collections=[collection], judge=Blocking(), sinks=[sink], timeout=1)
    record_test_trace("One")
    assert flush()
    assert [score.name for score in sink] == ["is_polite"]
    assert "Timed out" in read_failure_reasons()[0]


def test_blocking_async_evaluator_and_sink_time_out(release_event):
    class Blocking:
        name, version, verdict_type = "blocking", "1", Check

        async def evaluate(self, input):
            release_event.wait()

        async def record(self, scores):
            release_event.wait()

    configure(timeout=0.3, sinks=[Blocking()], exit_timeout=0)
    result = asyncio.run(OnlineEvaluation([Blocking()]).judge("", key="a"))
    assert "Timed out after 0.3 s" in result.errors[0]
    record_feedback("helpful", True, thread_id="chat")
    wait_until(lambda: any("Timeout" in row["reason"] for row in read_table_rows("tallies")))


def test_blocking_subclass_of_a_built_in_evaluator_times_out(release_event):
    class Blocking(FunctionEvaluator):
        async def evaluate(self, input):
            release_event.wait()

    configure(timeout=0.3)
    future = OnlineEvaluation([Blocking(str, verdict_type=Check)]).submit("", key="a")
    assert flush()
    wait_until(future.done)
    assert "Timed out after 0.3 s" in future.result().errors[0]


def test_async_code_uses_one_loop_across_configure_calls_and_blocks(python):
    """A client belongs to the loop that first used it, and several metrics often share one."""
    program = """
        import asyncio, threading, types
        from evalr_tracing import MetricCollection, configure, flush, metric, stats
        from tests.support.app import record_test_trace, wait_until
        loops, release_event = [], threading.Event()
        async def record_loop(_):
            loops.append(asyncio.get_running_loop())
            return True
        @metric
        async def import_slow_module(case):
            import slow
            return await record_loop(case)
        @metric
        async def blocks(case):
            return release_event.wait()
        one = MetricCollection("One", [import_slow_module, metric(record_loop)])
        for _ in range(2):
            hung = MetricCollection("Hung", [blocks])
            configure(collections=[one, hung], sinks=[types.SimpleNamespace(record=record_loop)])
            record_test_trace("One")
            assert flush()
        assert loops == [user_loop := loops[0]] * 6
        record_test_trace("Hung")
        record_test_trace("One")
        wait_until(lambda: stats().pending == 3)
        release_event.set()
        assert flush()
        loops.clear()
        record_test_trace("One")
        assert flush()
        assert loops == [user_loop] * 3
    """
    Path("slow.py").write_text("import time; time.sleep(1.5)")
    assert "import_slow_module is async" not in python(program).stderr


def test_repeated_short_blocks_are_named(log):
    @metric
    async def sleeps(case):
        time.sleep(0.4)
        return True

    configure(collections=[MetricCollection("One", [sleeps])])
    for _ in range(8):
        record_test_trace("One")
    assert flush()
    assert "sleeps is async but blocks" in log.warnings[0]
