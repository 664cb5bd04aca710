"""What `flush` waits for, and what it returns."""

import sqlite3
from contextlib import closing

import pytest
from pydantic import BaseModel

from evalr_tracing import (
    Budget,
    FunctionEvaluator,
    MetricCollection,
    configure,
    flush,
    metric,
    observe,
    stats,
    update_current_span,
)
from evalr_tracing.online import OnlineEvaluation
from evalr_tracing.testing import capture_scores
from evalr_tracing.tracing import flush_traces
from tests.support.app import (
    STORE,
    is_polite,
    read_table_rows,
    record_test_trace,
)

COLLECTION = MetricCollection("One", [is_polite])


@pytest.mark.parametrize("flush", [flush, flush_traces])
def test_rejected_batch_makes_flush_return_false(sink, log, flush):
    configure(collections=[COLLECTION], sinks=[sink])
    assert Budget().allows()  # creates the store
    with closing(sqlite3.connect(STORE, isolation_level=None)) as db:
        db.execute(
            "CREATE TRIGGER reject BEFORE INSERT ON evalr_spans "
            "BEGIN SELECT RAISE(ABORT, 'no'); END"
        )
        record_test_trace("One")
        assert not flush()
        db.execute("DROP TRIGGER reject")
    assert (len(sink), stats().unstored, len(log.internal_errors)) == (1, 1, 1)
    log.records.clear()
    record_test_trace("One")
    assert flush()


def test_flush_returns_false_on_timeout(release_event):
    configure(
        collections=[MetricCollection("One", [metric(lambda _: release_event.wait(), name="m")])]
    )
    record_test_trace("One")
    assert not flush(timeout=0.2)
    assert stats().pending == 1
    release_event.set()
    assert flush()


def test_flush_inside_an_observed_call_includes_its_trace(sink):
    configure(collections=[COLLECTION], sinks=[sink])

    @observe(metric_collection="One")
    def handler():
        update_current_span(input="Q", output="A")
        return flush()

    assert handler()
    assert len(sink) == len(read_table_rows("traces")) == len(read_table_rows("scores")) == 1


def reject_inserts(table):
    assert Budget().allows()  # creates the store
    with closing(sqlite3.connect(STORE, isolation_level=None)) as db:
        db.execute(
            f"CREATE TRIGGER reject BEFORE INSERT ON evalr_{table} "
            "BEGIN SELECT RAISE(ABORT, 'no'); END"
        )


def test_rejected_scores_leave_their_job_in_the_store(log):
    configure(collections=[COLLECTION])
    reject_inserts("scores")
    record_test_trace("One")
    assert not flush()
    assert len(read_table_rows("work")) == 1
    log.records.clear()


def test_rejected_failure_count_blocks_no_later_batch(log):
    configure(collections=[COLLECTION, MetricCollection("Rare", COLLECTION.metrics, sample_rate=0)])
    reject_inserts("tallies")
    record_test_trace("Rare")
    assert not flush()
    record_test_trace("One")
    assert flush()
    assert len(read_table_rows("scores")) == 1
    log.records.clear()


def test_flush_at_the_end_of_a_trace_does_not_hide_a_rejected_batch(log):
    configure(collections=[COLLECTION])
    reject_inserts("spans")
    assert observe(flush)()
    assert not flush()
    log.records.clear()


def test_future_is_resolved_when_its_worker_stops(release_event):
    class Review(BaseModel):
        is_polite: bool

    evaluator = FunctionEvaluator(lambda _: release_event.wait(), verdict_type=Review)
    futures = []

    def run_failing_test():
        with capture_scores():
            futures.append(OnlineEvaluation([evaluator]).submit("Hello.", key="a"))
            raise KeyError

    with pytest.raises(KeyError):
        run_failing_test()
    assert "The worker stopped" in futures[0].result(30).errors[0]
    assert (stats().pending, stats().dropped) == (0, 1)
