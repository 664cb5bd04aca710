"""Other libraries' spans join traces and threads. Those of a judge's own calls are ignored."""

import gc
import weakref
from concurrent.futures import ThreadPoolExecutor

import pytest
from opentelemetry import context, trace
from opentelemetry.sdk.trace.sampling import ALWAYS_OFF, AlwaysRecordSampler

from evalr_tracing import (
    EvaluationSpanProcessor,
    MetricCollection,
    configure,
    evaluate_thread,
    flush,
    metric,
    observe,
    split_bucket,
    stats,
    update_current_span,
    update_current_trace,
)
from evalr_tracing.tracing import processor
from tests.support.app import read_failure_reasons, read_table_rows, turn_count
from tests.support.external_spans import (
    AGENT,
    ANSWER,
    POLICY,
    QUESTION,
    Library,
    build_openinference_span,
    build_retriever_span,
    build_tool_span,
    chat,
    configure_recorder,
    read_stored_rows,
)

LANGCHAIN_SCOPE = "openinference.instrumentation.langchain"


@pytest.fixture(autouse=True)
def clear_open_spans():
    yield
    processor.open_spans.clear()


def read_span_tree():
    """Each stored span's name, with its parent's."""
    names = {span["span_id"]: span["name"] for span in read_stored_rows()}
    return [(span["name"], names.get(span["parent_id"])) for span in read_stored_rows()]


def run_observed(body):
    @observe(name="answer", metric_collection="Recorder")
    def answer():
        body()
        update_current_span(input=QUESTION, output=ANSWER)

    answer()


@pytest.mark.parametrize("shares_provider", [True, False])
def test_spans_under_an_observed_function_are_its_steps(shares_provider):
    library = Library()
    get_cases = configure_recorder(tracer_provider=library.provider if shares_provider else None)

    def body():
        with (
            library.open_span("run", AGENT),
            library.open_span("GET", {"http.request.method": "GET"}),
        ):
            library.emit_span("index", build_retriever_span(POLICY))
            library.emit_span("execute_tool search", build_tool_span())
        update_current_trace(thread_id="t", input=QUESTION, output=ANSWER)

    run_observed(body)
    assert read_span_tree() == [
        ("answer", None),
        ("run", "answer"),
        ("index", "run"),
        ("search", "run"),
    ]
    assert [(step.name, step.output) for step in get_cases()[0].steps] == [
        ("index", [POLICY]),
        ("search", POLICY),
    ]
    reply = read_stored_rows("turns")[0]["messages"][1]
    assert (reply["retrieval_context"], len(reply["tools_called"])) == ([POLICY], 1)


def test_non_current_spans_with_late_attributes_form_one_trace():
    get_cases, library = configure_recorder({"name": "graph"}), Library(LANGCHAIN_SCOPE)
    graph = library.start_span("graph")
    node = library.start_span("node", graph)
    with ThreadPoolExecutor() as pool:
        pool.submit(
            lambda: library.end_span(
                library.start_span("index", node), build_retriever_span(POLICY)
            )
        ).result()
    library.end_span(node, build_openinference_span("CHAIN"))
    library.end_span(graph, build_openinference_span("CHAIN", QUESTION, ANSWER))
    assert read_span_tree() == [("graph", None), ("node", "graph"), ("index", "node")]
    assert get_cases()[0].passages == [POLICY]


def test_span_with_kind_set_after_its_steps_has_unknown_tool_calls():
    get_cases, library = configure_recorder({"kind": "agent"}), Library()
    with library.open_span("run") as run:
        library.emit_span("tool", build_tool_span())
        run.set_attributes(build_openinference_span("AGENT", QUESTION, ANSWER))
    assert get_cases()[0].tools_called is None


@pytest.mark.parametrize("is_current", [True, False])
def test_observed_tool_that_a_framework_also_traces_is_one_call(is_current):
    library = Library(LANGCHAIN_SCOPE)
    get_cases = configure_recorder({"name": "run"}, tracer_provider=library.provider)

    @observe(type="tool")
    def search(topic):
        return POLICY

    def body():
        run = library.start_span("run")
        calls = [library.start_span("search", run) for _ in range(3)]
        for topic, call in zip("ab", calls, strict=False):  # the third never reaches the function
            with trace.use_span(call if is_current else trace.get_current_span()):
                search(topic)
        for call in calls:
            library.end_span(call, build_tool_span(arguments={"topic": "c"}))
        library.end_span(run, build_openinference_span("AGENT", QUESTION, ANSWER))

    run_observed(body)
    topics = [
        sorted(call.input_parameters["topic"] for call in c.tools_called) for c in get_cases()
    ]
    assert topics == [["a", "b", "c"]] * 2


def test_web_spans_are_not_stored_and_two_runs_under_one_are_two_roots():
    get_cases, library = configure_recorder({"kind": "agent"}), Library()
    library.emit_span("GET /health")
    with library.open_span("POST /chat"):
        library.emit_span("SELECT", {"db.system.name": "sqlite"})
        for name in ("first", "second"):
            with library.open_span(name, AGENT):
                library.emit_span("chat", chat(reply=name))
    assert [row["name"] for row in read_stored_rows("traces")] == ["first", "second"]
    assert len(read_stored_rows()) == 4
    assert sorted(case.actual_output for case in get_cases()) == ["first", "second"]


def test_plain_span_is_judged_if_a_rule_matches_and_it_has_a_model_call():
    get_cases, library = configure_recorder({"name": "POST /chat"}), Library()
    library.emit_span("POST /chat")
    with library.open_span("POST /chat"):
        library.emit_span("index", build_retriever_span(POLICY))
        library.emit_span("chat", chat())
    assert [(case.actual_output, case.passages) for case in get_cases()] == [(ANSWER, [POLICY])]
    assert (len(read_stored_rows("traces")), stats().errors) == (1, 0)


def test_each_span_counts_once_however_often_the_processor_is_added():
    library = Library()
    library.provider.add_span_processor(EvaluationSpanProcessor())
    get_cases = configure_recorder({"kind": "llm"}, tracer_provider=library.provider)
    with library.open_span("run", AGENT):
        library.emit_span("chat", chat())
    assert library.provider.force_flush()
    assert (len(get_cases()), len(read_stored_rows()), stats().submitted) == (1, 2, 1)


@pytest.mark.parametrize("rate", [1, 0])
@pytest.mark.parametrize("is_observed", [False, True])
def test_session_id_anywhere_makes_one_turn_for_each_request(rate, is_observed):
    configure(collections=[MetricCollection("Chats", [turn_count])], sample_rate=rate)
    library = Library()

    def request(question):
        with library.open_span("run", AGENT):
            library.emit_span(
                "chat", chat(question, "Let me see.") | {"session.id": 7, "user.id": "u"}
            )
            library.emit_span("tool", build_tool_span())
            library.emit_span("chat", chat(question) | {"session.id": 7})

    for question in ("One?", "Two?"):
        (observe(request) if is_observed else request)(question)
    assert evaluate_thread(7, "Chats").result(30).scores[0].value == 4 / 1000
    turns = read_stored_rows("turns")
    contents = [message["content"] for turn in turns for message in turn["messages"]]
    assert contents == ["One?", ANSWER, "Two?", ANSWER]
    assert (turns[0]["user_id"], turns[0]["messages"][1]["retrieval_context"]) == ("u", [POLICY])
    assert len(read_stored_rows("traces")) == 2 * rate


def test_thread_id_precedence_is_explicit_then_outermost_session():
    configure_recorder()
    library = Library()

    def run():
        with library.open_span("run", AGENT | {"gen_ai.conversation.id": "outer"}):
            library.emit_span("helper", chat() | {"gen_ai.conversation.id": "inner"})

    @observe
    def answer():
        update_current_trace(thread_id="mine", input="Mine?", output="Mine.")
        run()

    run()
    answer()
    turns = [
        (turn["thread_id"], turn["messages"][0]["content"]) for turn in read_stored_rows("turns")
    ]
    assert turns == [("outer", QUESTION), ("mine", "Mine?")]


def test_external_text_never_replaces_an_observed_test_case():
    get_cases, library = configure_recorder(), Library()
    observe(metric_collection="Recorder")(
        lambda: library.emit_span("chat", chat() | {"session.id": "s"})
    )()
    assert (get_cases(), len(read_stored_rows("turns"))) == ([], 1)
    assert "No test case was set" in read_failure_reasons()[0]


def test_traces_are_sampled_whole_by_their_id():
    get_cases, library, sampled_ids = (
        configure_recorder({"kind": "agent"}, sample_rate=0.5),
        Library(),
        [],
    )
    for _ in range(60):
        with library.open_span("run", AGENT) as run:
            library.emit_span("chat", chat())
        if split_bucket(trace_id := f"{run.context.trace_id:032x}") < 0.5:
            sampled_ids.append(trace_id)
    assert [row["trace_id"] for row in read_stored_rows("traces")] == sampled_ids
    assert (len(get_cases()), len(read_stored_rows())) == (len(sampled_ids), 2 * len(sampled_ids))
    assert stats().unsampled == 60 - len(sampled_ids)


@pytest.mark.parametrize(
    "method", ["directly", "in a new trace", "context", "parent", "grandparent"]
)
def test_judges_own_calls_are_never_judged(method):
    library = Library()

    def call_under_parent(parent):
        library.emit_span("judge", chat(), context=trace.set_span_in_context(parent))

    @metric
    def call_model(case):
        here, span = context.get_current(), trace.get_current_span()
        methods = {
            "context": lambda: library.emit_span("judge", chat(), context=here),
            "parent": lambda: call_under_parent(span),
            "grandparent": lambda: call_under_parent(library.start_span("chain", span)),
        }
        if method in methods:
            with ThreadPoolExecutor() as pool:
                pool.submit(methods[method]).result()
        else:
            library.emit_span(
                "judge", chat(), context=None if method == "directly" else context.Context()
            )
        return True

    collection = MetricCollection("Calls", [call_model], when={"kind": "llm"})
    configure(collections=[collection], tracer_provider=library.provider)
    library.emit_span("chat", chat())
    assert flush()
    assert read_span_tree() == [("chat", None)]
    assert (stats().submitted, stats().scored) == (1, 1)


def test_stream_that_outlives_observed_caller_does_not_delay_judging():
    get_cases, library, streams = configure_recorder(), Library(), []
    run_observed(lambda: streams.append(library.tracer.start_span("stream", attributes=chat())))
    assert len(get_cases()) == 1
    streams[0].end()
    assert (read_span_tree(), len(get_cases())) == ([("answer", None), ("stream", "answer")], 1)


def test_spans_over_open_limit_are_evicted_and_counted(monkeypatch, log):
    monkeypatch.setattr(processor, "MAX_OPEN_SPANS", 10)
    get_cases, library = configure_recorder({"kind": "llm"}), Library()
    first = weakref.ref(library.tracer.start_span("stuck", attributes=chat()))
    for _ in range(24):
        library.tracer.start_span("stuck", attributes=chat())
    assert (get_cases(), stats().unstored, stats().skipped) == ([], 15, 15)
    assert {span["status"] for span in read_stored_rows()} == {"partial"}
    assert any("spans are open" in warning for warning in log.warnings)
    gc.collect()
    assert first() is None


def test_exception_in_rule_does_not_reach_the_application():
    get_cases = configure_recorder(lambda span: span.attributes["missing"])
    Library().emit_span("chat", chat())
    assert (get_cases(), stats().errors, len(read_stored_rows())) == ([], 1, 1)


def test_forked_child_judges_only_its_own_spans(python):
    output = python("""
        import os, sys, threading
        from tests.support.external_spans import AGENT, Library, chat, configure_recorder

        class Imports:
            def find_spec(self, name, *_):
                if name == "genai_prices":
                    print(threading.current_thread().name)

        sys.meta_path.insert(0, Imports())
        get_cases, library = configure_recorder({"kind": "agent"}), Library()
        priced = {"gen_ai.request.model": "gpt-4o-mini", "gen_ai.usage.input_tokens": 5}
        with library.open_span("shared", AGENT):
            library.emit_span("chat", chat(reply="parent") | priced)
            child = os.fork()
        if child:
            os.waitpid(child, 0)
        else:
            with library.open_span("own", AGENT):
                library.emit_span("chat", chat(reply="child"))
        get_cases()
    """).stdout
    assert output.strip().endswith("scheduler"), "the price list loads off the application's thread"
    assert sorted(row["name"] for row in read_table_rows("traces")) == ["own", "shared"]
    assert len(read_table_rows("scores")) == 2


def test_spans_that_are_recorded_but_not_exported_are_judged():
    get_cases = configure_recorder({"kind": "llm"})
    Library(sampler=ALWAYS_OFF).emit_span("chat", chat(reply="dropped"))
    Library(sampler=AlwaysRecordSampler(ALWAYS_OFF)).emit_span("chat", chat(reply="recorded"))
    assert [case.actual_output for case in get_cases()] == ["recorded"]
    assert [row["exported"] for row in read_table_rows("cases")] == [False]
