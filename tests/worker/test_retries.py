"""Work is retried after a judge or a sink fails."""

import gc
import weakref

from evalr_tracing import (
    Budget,
    FunctionEvaluator,
    MetricCollection,
    configure,
    flush,
    stats,
)
from evalr_tracing.metrics import Toxicity
from evalr_tracing.online import OnlineEvaluation
from evalr_tracing.sinks import SinkRefused
from tests.support.app import (
    is_polite,
    read_failure_reasons,
    read_table_rows,
    record_test_trace,
    wait_until,
)
from tests.support.failures import Check, UnavailableJudge

COLLECTION = MetricCollection("One", [is_polite])


def test_work_waits_in_the_store_during_a_judge_outage_and_is_counted_once(sink):
    judge = UnavailableJudge()
    collection = MetricCollection("One", [Toxicity(), is_polite])
    configure(
        collections=[collection], judge=judge, sinks=[sink], budget=Budget(max_evaluations=100)
    )
    for _ in range(100):
        record_test_trace("One")
    wait_until(lambda: len(read_table_rows("work")) >= 100 and read_table_rows("tallies"))
    assert "It is down." in read_table_rows("tallies")[0]["reason"]
    assert stats().judge_pauses > 0
    judge.is_down = False
    assert flush()
    assert len(sink) == len({score.id for score in sink}) == 200
    assert read_table_rows("work") == []


def test_case_fails_permanently_after_three_attempts():
    judge = UnavailableJudge()
    judge.attempted = True
    configure(collections=[MetricCollection("One", [Toxicity()])], judge=judge)
    record_test_trace("One")
    assert flush()
    assert read_failure_reasons() == ["Abandoned after 3 attempts. It is down."]


class FailingSink(list):
    def __init__(self, *errors):
        self.errors = list(errors)

    async def record(self, scores):
        if self.errors:
            raise self.errors.pop()
        self.extend(scores)


def test_failed_delivery_is_retried_and_does_not_block_other_sinks(sink, log):
    failing_sink = FailingSink(OSError("down"), OSError("down"))
    configure(collections=[COLLECTION], sinks=[failing_sink, sink])
    record_test_trace("One")
    assert flush()
    assert failing_sink == sink
    assert (stats().scored, stats().sink_failures, len(log.warnings)) == (1, 2, 1)


def test_refused_delivery_is_recorded_and_not_retried():
    refusing_sink = FailingSink(SinkRefused("No."))
    configure(collections=[COLLECTION], sinks=[refusing_sink])
    record_test_trace("One")
    assert flush()
    assert refusing_sink == []
    assert "refused" in read_table_rows("tallies")[0]["reason"]


def test_next_process_retries_a_failed_delivery_without_reevaluating(python):
    program = """
        import sys
        from evalr_tracing import MetricCollection, configure, flush, stats
        from tests.support.app import record_test_trace, is_polite
        class Sink:
            def record(self, scores):
                if sys.argv[1] == "down":
                    raise OSError
                print([score.name for score in scores])
        one = MetricCollection("One", [is_polite])
        configure(collections=[one], sinks=[Sink()])
        if sys.argv[1] == "down":
            record_test_trace("One")
            while not stats().sink_failures:
                flush(0.1)
        else:
            assert flush()
            assert stats().submitted == 0
    """
    assert "wait in the store" in python(program, "down").stderr
    assert python(program, "up").stdout == "['is_polite']\n"


def test_sink_of_a_collected_owner_gets_its_scores_and_is_then_released():
    sink, received = FailingSink(OSError("down")), []
    sink.extend = received.extend
    evaluator = FunctionEvaluator(lambda _: Check(passed=True), verdict_type=Check)
    OnlineEvaluation([evaluator], sinks=[sink]).submit("Hello.", key="a")
    sink_reference = weakref.ref(sink)
    del sink

    def is_sink_collected():
        gc.collect()
        return sink_reference() is None

    wait_until(is_sink_collected, 20)
    assert len(received) == 1
