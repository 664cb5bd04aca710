"""Sampling makes one decision for each trace, which is the same in every process."""

import pytest

from evalr_tracing import MetricCollection, configure, flush, observe, split_bucket, stats
from tests.support.app import is_polite, read_table_rows, record_test_trace


@pytest.mark.parametrize(
    ("key", "salt", "bucket"),
    [
        ("turn_01J9", "evalr-online", 0.2753602459096905),
        ("run-42", "", 0.9476001451938284),
        ("café", "x", 0.09401510791814242),
    ],
)
def test_split_bucket_matches_evalr(key, salt, bucket):
    assert split_bucket(key, salt) == bucket


def test_two_processes_sample_the_same_traces(python):
    program = """
        from opentelemetry import trace
        from evalr_tracing import configure
        from tests.support.app import record_test_trace
        configure(sample_rate=0.1)
        for trace_id in range(1, 301):
            remote = trace.SpanContext(trace_id, 1, is_remote=True)
            with trace.use_span(trace.NonRecordingSpan(remote)):
                record_test_trace("safety")
    """
    for process in [python.start(program, EVALR_STORE=f"sqlite:///{n}.db") for n in "ab"]:
        python.finish(process)
    ids = (f"{trace_id:032x}" for trace_id in range(1, 301))
    sampled_ids = {id for id in ids if split_bucket(id, "evalr-online") < 0.1}
    for store in ("a.db", "b.db"):
        assert {row["trace_id"] for row in read_table_rows("scores", store)} == sampled_ids


def test_trace_is_stored_completely_or_counted_as_unsampled():
    configure(collections=[MetricCollection("One", [is_polite])], sample_rate=0.3)
    for _ in range(100):
        observe(lambda: record_test_trace("One"))()
    assert flush()
    stored_count = len(read_table_rows("traces"))
    assert 5 < stored_count < 60
    assert len(read_table_rows("spans")) == 2 * stored_count
    assert (stats().scored, stats().unsampled) == (stored_count, 100 - stored_count)
    assert sum(row["count"] for row in read_table_rows("tallies")) == 100 - stored_count
    assert "sample_rate=0.3" in read_table_rows("tallies")[0]["reason"]


def test_collection_sample_rate_overrides_the_global_rate():
    always = MetricCollection("Always", [is_polite], sample_rate=1)
    configure(collections=[always, MetricCollection("Never", [is_polite])], sample_rate=0)
    observe(lambda: record_test_trace("Always"))()
    observe(lambda: record_test_trace("Never"))()
    assert flush()
    assert [row["collection"] for row in read_table_rows("scores")] == ["Always"]
    assert len(read_table_rows("spans")) == 2
