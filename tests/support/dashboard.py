"""The dashboard on a loopback port, and functions that record traffic for its tests."""

import html
import re
import socket
import threading
from contextlib import contextmanager

import uvicorn

from evalr_tracing import (
    LLMTestCase,
    MetricCollection,
    configure,
    current_trace_id,
    evaluate_thread,
    flush,
    observe,
    update_current_span,
    update_current_trace,
)
from evalr_tracing.dashboard.app import create_app
from evalr_tracing.metrics import Faithfulness, TurnFaithfulness
from evalr_tracing.queries import History

TOKEN = "a-token-of-twenty-chars"
AUTHORIZATION = {"Authorization": f"Bearer {TOKEN}"}
PASSAGE = "Refunds reach your card within 5 working days."
UNSUPPORTED_ANSWER = "Refunds reach your card within 30 working days."
MARKUP = '"><script>document.title="ran"</script><img src=x onerror=alert(1)>{{ 7*7 }}'


@contextmanager
def serve_dashboard(store=None):
    """Yields the dashboard's address."""
    with History(store) as history, socket.create_server(("127.0.0.1", 0)) as listener:
        config = uvicorn.Config(create_app(history, TOKEN), log_config=None, lifespan="off")
        server = uvicorn.Server(config)
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        try:
            yield f"http://127.0.0.1:{listener.getsockname()[1]}"
        finally:
            server.should_exit = True
            thread.join()


def get_page_text(response):
    """Return a page's visible text, with whitespace collapsed."""
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", response.text)).split())


def configure_collections(*metrics, collection="Answers", **settings):
    configure(
        collections=[
            MetricCollection(collection, list(metrics) or [Faithfulness()]),
            MetricCollection("Conversations", [TurnFaithfulness()]),
        ],
        **settings,
    )


def record_answer(reply, *, question="How long?", passage=PASSAGE, collection="Answers", **trace):
    """Record one judged call, and return its trace id."""

    @observe(name="answer", metric_collection=collection)
    def call():
        case = LLMTestCase(input=question, actual_output=reply, retrieval_context=[passage])
        update_current_span(test_case=case)
        update_current_trace(input=question, output=reply, **trace)
        return current_trace_id()

    return call()


def record_conversation(thread_id, replies):
    for reply in replies:
        record_answer(reply, thread_id=thread_id)
    evaluate_thread(thread_id, "Conversations")
    assert flush(60)


def record_markup_answer():
    """Record `MARKUP` in every text field, including the thread id. Return the trace id."""
    configure_collections(collection=MARKUP, environment=MARKUP, release=MARKUP)
    names = dict.fromkeys(("name", "thread_id", "user_id"), MARKUP)

    @observe(name=MARKUP, metric_collection=MARKUP, model=MARKUP)
    def call(question):
        reply = f"{MARKUP} {UNSUPPORTED_ANSWER}"
        update_current_span(input=question, output=reply, retrieval_context=[PASSAGE, MARKUP])
        update_current_trace(
            input=question, output=reply, tags=[MARKUP], metadata={MARKUP: MARKUP}, **names
        )
        return current_trace_id()

    trace_id = call(MARKUP)
    evaluate_thread(MARKUP, "Conversations")
    assert flush(60)
    return trace_id
