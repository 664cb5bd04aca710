"""PhoenixSink against a real Phoenix."""

import asyncio
from time import monotonic
from uuid import uuid4

import psutil
import pytest

from evalr_tracing.phoenix import PhoenixSink
from evalr_tracing.sinks import SinkRefused
from tests.sinks.samples import build_score, record_scores

LEVELS = [("span", "span"), ("trace", "trace"), ("thread", "session")]


@pytest.fixture
def sink(server):
    return PhoenixSink(server.url)


@pytest.fixture
def turn(project):
    ids = project.create_span()
    project.export_spans(1)
    return ids


def record_before_spans(sink, *scores):
    with pytest.raises(Exception, match="has not received") as failure:
        record_scores(sink, *scores)
    assert not isinstance(failure.value, SinkRefused)


def test_server_listens_on_loopback_only(server):
    parent = psutil.Process(server.pid)
    addresses = [
        f"http://{connection.laddr.ip}:{connection.laddr.port}"
        for process in [parent, *parent.children(recursive=True)]
        for connection in process.net_connections()
        if connection.status == psutil.CONN_LISTEN
    ]
    assert addresses == [server.url]


@pytest.mark.parametrize(("level", "kind"), LEVELS)
def test_each_level_has_an_annotation_that_rejudging_replaces(project, sink, turn, level, kind):
    same = {"id": "same", "level": level, "evaluator": "openai/gpt-6-luna", **turn}
    record_scores(sink, build_score(value=0.0, passed=False, reason="No support.", **same))
    record_scores(sink, build_score(value=1.0, passed=True, reason="Supported.", **same))

    [annotation] = project.get_annotations(kind, turn[f"{kind}_id"])
    assert (annotation["name"], annotation["annotator_kind"]) == ("faithfulness", "LLM")
    assert annotation["result"] == {"score": 1.0, "label": "pass", "explanation": "Supported."}
    assert annotation["metadata"] == {
        "evaluator": "openai/gpt-6-luna",
        "level": level,
        "passed": True,
    }


def test_each_data_type_and_annotator_kind_is_stored(project, sink, turn):
    record_scores(
        sink,
        build_score(name="a", value=False, data_type="BOOLEAN", evaluator="feedback", **turn),
        build_score(name="b", value="polite", data_type="CATEGORICAL", evaluator="rules", **turn),
        build_score(name="c", value="é\0\ud83d", data_type="TEXT", evaluator="help-judge", **turn),
    )

    kept = {
        a["name"]: (a["annotator_kind"], *map(a["result"].get, ("score", "label", "explanation")))
        for a in project.get_annotations("span", turn["span_id"])
    }
    assert kept == {
        "a": ("HUMAN", 0.0, "false", None),
        "b": ("CODE", None, "polite", None),
        "c": ("LLM", None, None, "é\ufffd\ufffd"),
    }


def test_full_batch_with_one_score_name_is_stored(project, sink, turn):
    record_scores(sink, *(build_score(reason="x" * 3000, **turn) for _ in range(500)))

    assert len(project.get_annotations("span", turn["span_id"])) == 500


@pytest.mark.parametrize(("level", "kind"), LEVELS)
def test_late_target_blocks_no_other_and_is_annotated_on_arrival(project, sink, turn, level, kind):
    late = project.create_span()
    scores = build_score(level=level, **late), build_score(level=level, **turn)

    record_before_spans(sink, *scores)
    assert len(project.get_annotations(kind, turn[f"{kind}_id"])) == 1

    project.export_spans(2)
    record_scores(sink, *scores)
    assert len(project.get_annotations(kind, turn[f"{kind}_id"], late[f"{kind}_id"])) == 2


def test_late_span_is_annotated_without_a_retry(project, sink):
    late = project.create_span()
    record_before_spans(sink, build_score(**late))
    project.export_spans(1)

    assert len(project.wait_for_annotations("span", late["span_id"])) == 1


def test_missing_span_is_rejected_after_the_timeout(project, sink, turn, monkeypatch):
    scores = build_score(**project.create_span()), build_score(**turn)
    record_before_spans(sink, *scores)
    monkeypatch.setattr("evalr_tracing.sinks.phoenix._SPAN_ARRIVAL_TIMEOUT", 0)

    with pytest.raises(SinkRefused, match=r"1 of 2 scores.*span had not reached Phoenix"):
        record_scores(sink, *scores)
    assert len(project.get_annotations("span", turn["span_id"])) == 1


def test_timeout_of_one_span_leaves_a_newer_one_pending(project, sink, monkeypatch):
    old, new = build_score(**project.create_span()), build_score(**project.create_span())
    record_before_spans(sink, old)
    monkeypatch.setattr("evalr_tracing.sinks.phoenix.monotonic", lambda: monotonic() + 31)

    with pytest.raises(SinkRefused, match="1 of 2 scores") as refusal:
        record_scores(sink, old, new)
    assert refusal.value.awaiting == {new.id}


def test_thread_ids_with_commas_and_newlines_are_distinguished(project, sink):
    present = str(uuid4())
    project.create_span(session=present)
    project.export_spans(1)
    threads = f"{present}, absent", "two\nlines", present

    record_before_spans(
        sink, *(build_score(level="thread", session_id=thread) for thread in threads)
    )
    assert len(project.get_annotations("session", present)) == 1


@pytest.mark.parametrize(
    ("invalid", "cause"), [({"name": "note"}, "Rename"), ({"value": float("inf")}, "is inf")]
)
def test_invalid_score_is_reported_and_blocks_no_other(project, sink, turn, invalid, cause):
    with pytest.raises(SinkRefused, match=f"1 of 2 scores.*{cause}"):
        record_scores(sink, build_score(**invalid, **turn), build_score(**turn))

    assert len(project.get_annotations("span", turn["span_id"])) == 1


@pytest.mark.parametrize(("level", "kind"), LEVELS)
def test_remove_score_deletes_only_its_annotation(sink, project, turn, level, kind):
    outdated, kept = build_score(level=level, **turn), build_score(level=level, **turn)
    record_scores(sink, outdated, kept)
    asyncio.run(sink.remove_score(outdated.id))
    assert [a["identifier"] for a in project.get_annotations(kind, turn[f"{kind}_id"])] == [kept.id]
