"""Stores that earlier releases wrote remain fully readable."""

import shutil
from pathlib import Path

import pytest

from evalr_tracing import configure, evaluate_thread, flush
from evalr_tracing._store.schema import REVISION
from evalr_tracing.queries import History
from tests.store.formats.write_store import COLLECTIONS, LONG_MESSAGES
from tests.support.app import select_all_rows

FIXTURE_DIRECTORY = Path(__file__).parent


@pytest.fixture(params=sorted(FIXTURE_DIRECTORY.glob("format_*.db")), ids=lambda path: path.stem)
def store(request):
    return shutil.copy(request.param, "old.db")


def test_current_format_has_a_fixture():
    assert (FIXTURE_DIRECTORY / f"format_{REVISION}.db").exists()


def test_fixture_is_fully_readable(store):
    with History(store) as history:
        passed = {
            summary.metric: (summary.passed, summary.failed) for summary in history.summaries()
        }
        (failure,) = (j for j in history.judged(failed=True) if j.score.name == "faithfulness")
        trace, thread = history.trace(failure.score.trace_id), history.thread("chat")
        failures = {(reason.collection, reason.status) for reason in history.not_judged()}
        backlog = [(queue.queue, queue.count) for queue in history.backlog()]
        comments = [score.reason for score in history.scores() if score.name == "helpful"]

    assert passed == {"faithfulness": (1, 1), "repetition": (1, 0), "helpful": (0, 1)}
    fault = failure.score.faults[-1]
    assert failure.case["actual_output"][fault.start : fault.end].endswith("10 years.")
    assert (failure.user_id, failure.tags, trace.release) == ("u1", ("web",), "1.0")
    assert trace.roots[0].children[0].content["output"] == ["Frames have a warranty of 5 years."]
    assert [turn.content for turn in thread.turns][2] == "Are you sure? 本当に？"
    assert failures == {("Unknown", "error"), ("Never", "unsampled")}
    assert backlog == [("collection:Later", 1)]
    assert comments == ["Wrong number."]


def test_shared_texts_remain_readable():
    store = shutil.copy(FIXTURE_DIRECTORY / "format_0002.db", "old.db")
    (row,) = (row for row in select_all_rows("spans", store) if row["kind"] == "llm")
    with History(store) as history:
        assert history.trace(row["span_id"]).roots[0].content["input"]["messages"] == LONG_MESSAGES


def test_fixture_backlog_is_judged_and_rejudging_replaces_scores(store):
    with History(store) as history:
        before = {score.id for score in history.scores()}
    configure(collections=COLLECTIONS, store=store)
    evaluate_thread("chat", "Chat")
    assert flush()
    with History(store) as history:
        assert [score.name for score in history.scores() if score.id not in before] == ["is_polite"]
