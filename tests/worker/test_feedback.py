"""`record_feedback`: values, labels, masking and invalid arguments."""

import uuid
from pathlib import Path

import numpy
import pytest

from evalr_tracing import (
    configure,
    current_trace_id,
    flush,
    observe,
    record_feedback,
    stats,
    update_current_span,
    update_current_trace,
)
from tests.support.app import build_test_case, read_table_rows, wait_until

pytestmark = pytest.mark.usefixtures("store")

TRACE_ID = "4bf92f3577b34da6a3ce929d0e0e4736"


@observe(metric_collection="safety")
def record_reply(callback=lambda: None, thread_id="chat"):
    update_current_trace(thread_id=thread_id, user_id="ann", tags=["beta"], input="Hi", output="Ho")
    update_current_span(test_case=build_test_case())
    callback()
    return current_trace_id()


def read_feedback_rows():
    assert flush()
    return [row for row in read_table_rows("scores") if row["evaluator"] == "feedback"]


def get_labels(row):
    return row["user_id"], row["thread_id"], row["tags"], row["release"]


@pytest.mark.parametrize(
    ("argument", "value", "data_type", "passed"),
    [
        (False, False, "BOOLEAN", False),
        (numpy.bool_(True), True, "BOOLEAN", True),
        (4, 4.0, "NUMERIC", None),
        ("too long", "too long", "CATEGORICAL", None),
        ("word " * 20, "word " * 20, "TEXT", None),
    ],
)
def test_feedback_is_a_score_and_is_delivered_to_sinks(sink, argument, value, data_type, passed):
    configure(sinks=[sink])
    record_feedback("rating", argument, trace_id=TRACE_ID, comment="Thanks")
    assert len(read_feedback_rows()) == 1
    (score,) = sink
    assert (score.value, score.data_type, score.passed) == (value, data_type, passed)
    assert (score.evaluator, score.level, score.trace_id) == ("feedback", "trace", TRACE_ID)
    assert (score.name, score.reason) == ("rating", "Thanks")
    assert (stats().submitted, stats().scored) == (1, 1)


@pytest.mark.parametrize("store_traces", [True, False])
def test_feedback_has_the_labels_of_the_rated_trace(store_traces):
    configure(release="old", store_traces=store_traces)
    trace_id = record_reply()
    assert flush()
    configure(release="new")
    record_feedback("helpful", True, trace_id=trace_id)
    assert list(map(get_labels, read_feedback_rows())) == [("ann", "chat", '["beta"]', "old")]


def test_thread_and_unsampled_trace_get_labels_from_their_turns(sink):
    configure(sinks=[sink], sample_rate=0)
    record_feedback("helpful", True, trace_id=record_reply())
    record_feedback("solved", True, thread_id="chat")
    assert [get_labels(row)[:2] for row in read_feedback_rows()] == [("ann", "chat")] * 2
    assert {(s.level, s.session_id) for s in sink} == {("trace", "chat"), ("thread", "chat")}


def test_feedback_before_its_trace_is_stored_gets_labels_later():
    configure(release="1")

    def record_rating():
        record_feedback("helpful", True)
        assert [row["root"] for row in read_feedback_rows()] == [None]

    trace_id = record_reply(record_rating)
    (row,) = wait_until(lambda: [row for row in read_feedback_rows() if row["root"]])
    assert (row["trace_id"], *get_labels(row)) == (trace_id, "ann", "chat", '["beta"]', "1")
    assert len(read_feedback_rows()) == 1


def test_repeated_feedback_replaces_the_score_for_any_id_format():
    for stars, trace_id in enumerate(
        (TRACE_ID, TRACE_ID.upper(), uuid.UUID(TRACE_ID), int(TRACE_ID, 16))
    ):
        record_feedback("stars", stars, trace_id=trace_id)
    assert [(row["trace_id"], row["number"]) for row in read_feedback_rows()] == [(TRACE_ID, 3)]


def test_value_and_comment_are_masked():
    configure(mask=lambda text: text.replace("Ann", "[name]"))
    text = "Ann here, at ann@example.com, key sk-proj-abcdefghijklmnopqrstuvwxyz012345 \0\ud83d"
    record_feedback("note", text, thread_id="chat", comment=text)
    (row,) = read_feedback_rows()
    assert row["text"] == row["reason"]
    assert row["reason"].startswith("[name] here")
    assert "example.com" not in row["reason"]
    assert "abcdefgh" not in row["reason"]


@pytest.mark.parametrize(
    ("name", "value", "ids", "cause"),
    [
        ("a", True, {}, "needs thread_id="),
        ("a", True, {"trace_id": "nonsense"}, "32 hex digits"),
        (None, True, {"thread_id": 1}, "is a name"),
        ("a", None, {"thread_id": 1}, "The value"),
        ("a", float("nan"), {"thread_id": 1}, "The value"),
        ("a", 10**400, {"thread_id": 1}, "The value"),
    ],
    ids=range(6),
)
def test_invalid_arguments_are_recorded_and_never_raise(log, name, value, ids, cause):
    record_feedback(name, value, **ids)
    assert read_feedback_rows() == []
    assert stats().errors == 1
    assert cause in log.warnings[0]
    assert cause in read_table_rows("tallies")[0]["reason"]


def test_feedback_is_ignored_when_disabled():
    configure(enabled=False)
    record_feedback("helpful", True, thread_id="chat")
    assert flush()
    assert stats().submitted == 0
    assert not Path(".evalr").exists()


def test_feedback_is_stored_when_the_process_exits_immediately(python):
    python("import evalr_tracing; evalr_tracing.record_feedback('helpful', True, thread_id='a')")
    assert [row["name"] for row in read_table_rows("scores")] == ["helpful"]
