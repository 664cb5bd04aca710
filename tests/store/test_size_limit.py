"""Above `max_store_size`, judging continues and no new content is kept."""

import pytest

from evalr_tracing import (
    MetricCollection,
    configure,
    evaluate_thread,
    flush,
    metric,
    span,
    stats,
    update_current_span,
)
from evalr_tracing.queries import History
from tests.support.app import (
    build_test_case,
    is_polite,
    read_table_rows,
    record_test_trace,
    record_test_turn,
    turn_count,
)

pytestmark = pytest.mark.usefixtures("store")

LONG_TEXT = "zebra " * 100
CONTENT_TABLES = ("traces", "spans", "cases", "texts")


@metric
def is_complete(case):
    return case.actual_output == LONG_TEXT


def configure_limit(max_store_size, **settings):
    collections = [
        MetricCollection("One", [is_complete]),
        MetricCollection("Two", [is_polite], when={"name": "reply"}),
        MetricCollection("Chat", [turn_count]),
    ]
    configure(collections=collections, max_store_size=max_store_size, **settings)


def read_contents():
    assert flush()
    return [read_table_rows(table) for table in CONTENT_TABLES]


def test_full_store_keeps_scores_and_old_content_only(store, log):
    configure_limit("1GB")
    record_test_trace("One", LONG_TEXT)
    before = read_contents()
    with History(store) as history:
        assert not history.is_full()
        configure_limit("1kB")
        record_test_trace("One", LONG_TEXT)
        record_test_trace(None)
        assert read_contents() == before
        assert [(item.score.passed, bool(item.case)) for item in history.judged()] == [
            (True, False),
            (True, True),
        ]
        (failure,) = history.not_judged()
        assert (failure.count, stats().unstored) == (2, 2)
        assert "max_store_size" in failure.reason
        assert any("max_store_size" in warning for warning in log.warnings)
        configure(enabled=False)  # as in another process, which lacks the application's settings
    with History(store) as history:
        assert history.is_full()


def test_queued_case_is_kept_until_every_collection_has_judged_it():
    configure_limit("1kB", record_only=True)
    with span("reply", metric_collection="One"):
        update_current_span(test_case=build_test_case(LONG_TEXT))
    assert flush()
    configure(collections=[MetricCollection("Two", [is_polite])])
    assert flush()
    assert (len(read_table_rows("cases")), len(read_table_rows("scores"))) == (1, 1)
    configure_limit("1kB")
    assert read_contents() == [[], [], [], []]
    assert [bool(row["passed"]) for row in read_table_rows("scores")] == [True, True]


def test_thread_with_a_discarded_turn_is_an_error(store):
    for limit, threads in (("1GB", ["whole", "gap"]), ("1kB", ["gap"]), ("1GB", ["gap"])):
        configure_limit(limit)
        for thread_id in threads:
            record_test_turn(thread_id, reply=limit)
        assert flush()
    assert evaluate_thread("whole", "Chat").result(30).scores
    result = evaluate_thread("gap", "Chat").result(30)
    assert not result.scores
    assert flush()
    with History(store) as history:
        thread = history.thread("gap")
    assert "1 turn arrived while the store exceeded max_store_size" in thread.misses[0].reason
    assert [turn.content for turn in thread.turns] == ["Hi", "1GB"] * 2
