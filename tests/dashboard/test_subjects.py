"""The pages of one trace, one conversation and one score."""

from contextlib import suppress

import pytest
from opentelemetry.sdk.trace import TracerProvider

from evalr_tracing import (
    current_trace_id,
    flush,
    observe,
    record_feedback,
    span,
    update_current_span,
    update_current_trace,
)
from evalr_tracing.metrics import ContextualRelevancy, Faithfulness, PIILeakage
from evalr_tracing.queries import History
from tests.support.dashboard import (
    PASSAGE,
    UNSUPPORTED_ANSWER,
    configure_collections,
    record_answer,
    record_conversation,
)

FAILED_TURN_PATTERN = r'failed" id="turn-(\d+)"'


def test_span_tree_links_to_span_content(populated_client):
    path = f"/trace?id={populated_client.traffic.unfaithful_traces[0]}"
    assert populated_client.find_all(r"<b>(\w+)</b>", path) == [
        "answer",
        "search_help_pages",
        "write_reply",
    ]
    assert populated_client.find_all(r'aria-level="(\d)"', path) == ["1", "2", "2"]
    span_text = populated_client.text(
        populated_client.find_all(r'aria-level="\d"><a href="(.*?)"', path)[-1]
    )
    assert "Model support-model" in span_text
    assert '"is_unfaithful": true } Output Our help pages' in span_text


@pytest.mark.parametrize("before", ["", "🙂🙂\n\n", "<b>&amp;</b>\r\n\r\n"])
def test_exactly_the_failing_sentence_is_highlighted(client, before):
    configure_collections()
    trace_id = record_answer(
        f"{before}{PASSAGE} {UNSUPPORTED_ANSWER} {PASSAGE}", passage=before + PASSAGE
    )
    assert flush(30)
    assert client.highlights("/trace", id=trace_id) == [UNSUPPORTED_ANSWER]
    assert f"Passages 1 {' '.join((before + PASSAGE).split())}" in client.text(
        "/trace", id=trace_id
    )


def test_a_sentence_that_fails_twice_names_both_metrics(client):
    configure_collections(Faithfulness(), PIILeakage())
    trace_id = record_answer(f"{PASSAGE} Her card number is 4111 1111 1111 1111.")
    assert flush(30)
    titles = client.find_all(r'<mark title="(.*?)"', "/trace", id=trace_id)
    assert titles == ["Failed faithfulness, pii_leakage"]


def test_a_passing_score_highlights_nothing(client):
    configure_collections(Faithfulness(threshold=0))
    trace_id = record_answer(UNSUPPORTED_ANSWER)
    assert flush(30)
    assert client.highlights("/trace", id=trace_id) == []


def test_a_failing_passage_is_marked(client):
    configure_collections(ContextualRelevancy())
    trace_id = record_answer(
        PASSAGE, question="How long do refunds take?", passage="Otters eat clams."
    )
    assert flush(30)
    assert "Otters eat clams. Failed contextual_relevancy" in client.text("/trace", id=trace_id)


def test_trace_shows_evaluation_failures(populated_client):
    text = populated_client.text("/trace", id=populated_client.traffic.without_passages[0])
    assert "faithfulness needs retrieval_context" in text


def test_a_span_that_raised_shows_its_error(client):
    with suppress(KeyError), span("look_up"):
        trace_id = current_trace_id()
        raise KeyError("order")
    assert flush(30)
    assert "Error KeyError" in client.text("/trace", id=trace_id)


@pytest.mark.parametrize("value", ["text", 7, float("nan"), {"a": [None]}, [7, None, {"name": 7}]])
def test_fields_of_unexpected_types_are_rendered(client, value):
    configure_collections()
    fields = dict.fromkeys(("input", "output", "retrieval_context", "tools_called"), value)
    with span("odd", metric_collection="Answers"):
        update_current_span(**fields, metadata=value)
        update_current_trace(**fields, thread_id="chat")
        trace_id = current_trace_id()
    for name, value in (("liked", False), ("mood", "cross"), ("essay", "word " * 99)):
        record_feedback(name, value, trace_id=trace_id)
        record_feedback(name, value, thread_id="chat")
    assert flush(30)
    for path in ("/", "/scores", f"/trace?id={trace_id}", "/thread?id=chat"):
        assert "mood" in client.text(path)


def test_trace_without_stored_spans_shows_its_cases(client):
    configure_collections(store_traces=False)
    trace_id = record_answer(UNSUPPORTED_ANSWER)
    assert flush(30)
    assert client.highlights("/trace", id=trace_id) == [UNSUPPORTED_ANSWER]


def test_a_trace_of_a_thousand_spans_opens_at_its_failure(client):
    configure_collections()
    step = observe(fn=lambda: None, name="step")
    with span("agent"):
        for _ in range(998):
            step()
        trace_id = record_answer(UNSUPPORTED_ANSWER)
    assert flush(30)
    assert "Spans 751 to 1,000 of 1,000" in client.text("/trace", id=trace_id)
    assert client.highlights("/trace", id=trace_id) == [UNSUPPORTED_ANSWER]
    assert "Spans 1 to 250" in client.text("/trace", id=trace_id, page=1)
    assert "no span 'abc'" in client.text("/trace", 404, id=trace_id, span="abc")


def test_a_conversation_marks_its_failing_turn(client):
    configure_collections()
    record_conversation("chat", [PASSAGE, f"{PASSAGE} {UNSUPPORTED_ANSWER}", PASSAGE])
    assert client.find_all(FAILED_TURN_PATTERN, "/thread", id="chat") == ["4"]
    assert client.highlights("/thread", id="chat") == [UNSUPPORTED_ANSWER]


def test_turns_that_share_a_trace_keep_their_own_scores(client):
    provider = TracerProvider()
    configure_collections(tracer_provider=provider)
    with provider.get_tracer("web").start_as_current_span("socket"):
        ids = {
            record_answer(reply, thread_id="chat")
            for reply in (PASSAGE, UNSUPPORTED_ANSWER, PASSAGE)
        }
    assert flush(30)
    assert len(ids) == 1
    assert client.find_all(FAILED_TURN_PATTERN, "/thread", id="chat") == ["4"]
    assert client.highlights("/thread", id="chat") == [UNSUPPORTED_ANSWER]


def test_a_long_conversation_opens_at_its_failure(client):
    configure_collections()
    record_conversation("chat", [PASSAGE] * 60 + [UNSUPPORTED_ANSWER] + [PASSAGE] * 50)
    assert "Turns 101 to 200 of 222" in client.text("/thread", id="chat")
    assert client.find_all(FAILED_TURN_PATTERN, "/thread", id="chat") == ["122"]
    (turn_url,) = client.find_all(r'href="([^"]*)">Turn 122', "/thread", id="chat", page=1)
    assert turn_url == "/thread?id=chat&page=2#turn-122"


def test_thread_id_may_contain_any_character(client):
    configure_collections()
    ids = ["a/b", "..", "x?y=1&z#top", "50% + more", " spaced ", "线程🙂", "a\nb", "\0", "x" * 999]
    for number, thread_id in enumerate(ids):
        record_conversation(thread_id, [f"{UNSUPPORTED_ANSWER} Case {number}."])
    links = client.find_all(r'<h3><a href="(.*?)"', "/failures", level="thread")
    for number, (thread_id, link) in enumerate(zip(ids, reversed(links), strict=True)):
        assert f"Case {number}." in client.text(link)
        assert f"Case {number}." in client.text("/find", id=thread_id)


def test_search_box_accepts_a_trace_id_prefix(populated_client):
    trace_id = populated_client.traffic.traces[0]
    assert f"Trace {trace_id}" in populated_client.text("/find", id=f" {trace_id[:12].upper()} ")


def test_a_score_has_a_page_of_its_own(client):
    configure_collections()
    record_answer(UNSUPPORTED_ANSWER)
    assert flush(30)
    with History() as history:
        (score,) = history.scores()
    assert client.highlights("/find", id=score.id) == [UNSUPPORTED_ANSWER]
