"""From `@observe` to a real Phoenix."""

from uuid import uuid4

import pytest

from evalr_tracing import configure, flush, stats
from evalr_tracing.phoenix import PhoenixSink
from tests.sinks.application import COLLECTIONS, run_conversation


@pytest.fixture(autouse=True)
def configure_application(project, log):
    configure(
        collections=COLLECTIONS,
        sinks=[PhoenixSink(project.url)],
        tracer_provider=project.provider,
        export_content=True,
    )


def test_scores_that_precede_their_spans_are_stored_at_all_levels(project):
    thread_id = str(uuid4())
    run_conversation(thread_id)
    assert flush()

    spans = {span["name"]: span for span in project.export_spans(7)}

    ids = spans["generate"]["context"]
    annotations = [
        *project.get_annotations("span", ids["span_id"]),
        *project.get_annotations("trace", ids["trace_id"]),
        *project.get_annotations("session", thread_id),
    ]
    assert [(a["name"], a["result"]["score"], a["annotator_kind"]) for a in annotations] == [
        ("polite", 1.0, "CODE"),
        ("brief", 0.75, "CODE"),
        ("answered", 1.0, "CODE"),
    ]


def test_spans_have_their_openinference_kinds(project):
    run_conversation(str(uuid4()))
    assert flush()

    assert {span["name"]: span["span_kind"] for span in project.export_spans(7)} == {
        "answer": "AGENT",
        "retrieve": "RETRIEVER",
        "find_order": "TOOL",
        "generate": "LLM",
        "evaluate Answers": "EVALUATOR",
        "evaluate Generations": "EVALUATOR",
        "evaluate Conversations": "EVALUATOR",
    }


def test_late_span_is_not_a_sink_failure(project, log):
    run_conversation(str(uuid4()))

    assert flush()
    assert (stats().sink_failures, log.warnings) == (0, [])
