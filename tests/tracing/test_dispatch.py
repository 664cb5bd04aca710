"""Which span, trace or thread a collection evaluates."""

import asyncio

import pytest

from evalr_tracing import (
    ConversationalTestCase,
    LLMTestCase,
    MetricCollection,
    ToolCall,
    a_evaluate_thread,
    configure,
    current_trace_id,
    evaluate_thread,
    flush,
    metric,
    observe,
    stats,
    update_current_span,
    update_current_trace,
)
from evalr_tracing.metrics import Faithfulness, PIILeakage
from tests.support.app import (
    build_test_case,
    read_failure_reasons,
    read_table_rows,
    record_test_trace,
    record_test_turn,
)

pytestmark = pytest.mark.usefixtures("store")


@pytest.fixture
def evaluated_cases(sink):
    """The cases that the collections One, Two and the multi-turn Chat receive."""
    cases = []

    @metric
    def record_case(case):
        cases.append(case)
        return True

    @metric
    def record_conversation(case: ConversationalTestCase):
        cases.append(case)
        return True

    collections = [MetricCollection(name, [record_case]) for name in ("One", "Two")]
    configure(
        collections=[*collections, MetricCollection("Chat", [record_conversation])], sinks=[sink]
    )
    return cases


def collect_score_levels(sink):
    assert flush()
    return sorted((score.collection, score.level) for score in sink)


@pytest.mark.parametrize("spelling", ["metric_collection", "metricCollection"])
@pytest.mark.parametrize(
    "fields", [{"test_case": build_test_case()}, {"input": "Hi", "output": "Hello."}]
)
def test_span_with_a_collection_and_a_case_is_evaluated(evaluated_cases, sink, spelling, fields):
    @observe(**{spelling: "One"})
    def inner():
        update_current_span(**fields)

    @observe
    def outer():
        inner()
        return current_trace_id()

    trace_id = outer()
    assert collect_score_levels(sink) == [("One", "span")]
    assert (evaluated_cases[0].input, evaluated_cases[0].actual_output) == ("Hi", "Hello.")
    (span,) = (row for row in read_table_rows("spans") if row["name"] == "inner")
    assert (sink[0].subject, sink[0].span_id) == (span["span_id"], span["span_id"])
    assert sink[0].trace_id == trace_id


def test_trace_case_set_in_a_child_span_is_evaluated(evaluated_cases, sink):
    inner = observe(lambda: update_current_trace(test_case=build_test_case("From below.")))
    observe(lambda: inner(), metric_collection="One")()
    assert collect_score_levels(sink) == [("One", "trace")]
    assert evaluated_cases[0].actual_output == "From below."


def test_trace_input_and_output_are_its_case(evaluated_cases, sink):
    observe(lambda: update_current_trace(input="Q", output="A"), metric_collection="One")()
    assert collect_score_levels(sink) == [("One", "trace")]
    assert (evaluated_cases[0].input, evaluated_cases[0].actual_output) == ("Q", "A")


def test_trace_input_and_output_are_only_a_turn_when_the_root_has_a_case(evaluated_cases, sink):
    @observe(metric_collection="One")
    def root():
        update_current_span(test_case=build_test_case("The span's."))
        update_current_trace(thread_id="t", input="Q", output="A")

    root()
    assert collect_score_levels(sink) == [("One", "span")]
    assert sink[0].session_id == "t"
    assert len(read_table_rows("turns")) == 1


@pytest.mark.parametrize(
    ("output", "levels"), [("Other.", ["span", "trace"]), ("Hello.", ["trace"])]
)
def test_root_with_span_and_trace_cases_evaluates_both_unless_equal(
    evaluated_cases, sink, output, levels
):
    @observe(metric_collection="One")
    def root():
        update_current_span(test_case=build_test_case(output))
        update_current_trace(test_case=build_test_case())

    root()
    assert collect_score_levels(sink) == [("One", level) for level in levels]
    assert len({score.id for score in sink}) == len(levels)


def test_outer_collection_evaluates_the_trace_and_inner_collection_its_span(evaluated_cases, sink):
    @observe(metric_collection="Two")
    def inner():
        update_current_span(test_case=build_test_case())
        update_current_trace(test_case=build_test_case())

    observe(lambda: inner(), metric_collection="One")()
    assert collect_score_levels(sink) == [("One", "trace"), ("Two", "span")]
    assert read_failure_reasons() == []


def test_inner_collection_does_not_evaluate_the_trace(evaluated_cases, sink):
    @observe(metric_collection="Two")
    def inner():
        update_current_span(test_case=build_test_case("The span's."))
        update_current_trace(test_case=build_test_case("The trace's."))

    observe(lambda: inner())()
    assert collect_score_levels(sink) == [("Two", "span")]
    assert [c.actual_output for c in evaluated_cases] == ["The span's."]


def test_captured_arguments_are_not_used_as_a_case(evaluated_cases, sink):
    observe(lambda question: "An answer.", metric_collection="One")("A question?")
    assert collect_score_levels(sink) == []
    (reason,) = read_failure_reasons()
    assert "update_current_span(test_case=" in reason
    assert "A question?" in read_table_rows("spans")[0]["content"]


def test_missing_field_fails_only_the_metric_that_requires_it(sink):
    configure(collections=[MetricCollection("One", [Faithfulness(), PIILeakage()])], sinks=[sink])
    record_test_trace("One")
    assert flush()
    assert [score.name for score in sink] == ["pii_leakage"]
    (failure_row,) = read_table_rows("misses")
    assert failure_row["name"] == "faithfulness"
    assert "retrieval_context=" in failure_row["reason"]
    assert (stats().submitted, stats().scored, stats().errors) == (2, 1, 1)


def test_field_of_invalid_type_is_recorded_and_not_raised(evaluated_cases, sink):
    record_test_trace("One", retrieval_context=7)
    assert collect_score_levels(sink) == []
    assert "retrieval_context" in read_failure_reasons()[0]


HISTORY = [
    {"role": "system", "content": "Be brief."},
    {"role": "user", "content": "Hello?"},
    {"role": "assistant", "content": "Yes?"},
    {"role": "user", "content": [{"type": "text", "text": "Hi"}]},
]


@pytest.mark.parametrize(
    ("reply", "text"),
    [
        ({"choices": [{"message": {"role": "assistant", "content": "Hello."}}]}, "Hello."),
        ({"role": "assistant", "content": [{"type": "text", "text": "Hello."}]}, "Hello."),
        ({"messages": [*HISTORY, {"type": "ai", "content": "Hello."}]}, "Hello."),
        ({"choices": ["a", "b"]}, '{"choices":["a","b"]}'),
        ({"role": "user", "content": "A draft"}, '{"role":"user","content":"A draft"}'),
    ],
    ids=str,
)
def test_text_is_extracted_from_chat_messages_for_cases_and_turns(evaluated_cases, reply, text):
    observe(record_test_turn.__wrapped__, metric_collection="One")("t", HISTORY, reply)
    assert flush()
    evaluate_thread("t", "Chat").result(30)
    assert (evaluated_cases[0].input, evaluated_cases[0].actual_output) == ("Hi", text)
    assert [message.content for message in evaluated_cases[1].turns] == ["Hi", text]


@pytest.mark.parametrize(
    ("results", "passages"),
    [
        ([({"page_content": "In stock."}, 0.3)], ["In stock."]),
        ([["In stock.", "Sold out."]], ["In stock.", "Sold out."]),
        ([("Frames", 5)], ['["Frames",5]']),
    ],
    ids=str,
)
def test_passages_are_extracted_from_vector_store_and_database_results(
    evaluated_cases, results, passages
):
    record_test_trace("One", retrieval_context=results)
    assert flush()
    assert evaluated_cases[0].retrieval_context == passages


@pytest.mark.parametrize(
    ("field", "value", "cause"),
    [
        ("output", b"Hello.", "actual_output holds a value of type bytes"),
        ("output", iter("Hello."), "actual_output holds an iterator"),
        ("retrieval_context", ["A passage.", object()], "retrieval_context holds a value of"),
    ],
    ids=["bytes", "iterator", "passage"],
)
def test_placeholder_is_not_evaluated_as_text(evaluated_cases, sink, field, value, cause):
    @observe(metric_collection="One")
    def reply(**corrected_fields):
        update_current_span(input="Hi", **{"output": "<b>", field: value})
        update_current_span(**corrected_fields)

    reply()
    assert collect_score_levels(sink) == []
    assert cause in read_failure_reasons()[0]
    reply(output="<b>", retrieval_context=["A passage."])
    assert collect_score_levels(sink) == [("One", "span")]


def test_placeholder_is_omitted_from_a_conversation(evaluated_cases, log):
    record_test_turn("t", "Hi", iter("Hello."))
    evaluate_thread("t", "Chat").result(30)
    assert [message.content for message in evaluated_cases[0].turns] == ["Hi"]
    assert "actual_output holds an iterator" in log.warnings[0]


@pytest.mark.parametrize(("name", "suggestion"), [("Onne", "'One'"), ("Chat", "evaluate_thread")])
def test_invalid_collection_on_a_span_is_recorded_each_time_and_logged_once(
    evaluated_cases, log, name, suggestion
):
    record_test_trace(name)
    record_test_trace(name)
    assert flush()
    assert [suggestion in reason for reason in read_failure_reasons()] == [True, True]
    assert len(log.warnings) == 1
    assert stats().errors == 2


@pytest.mark.parametrize(
    ("name", "suggestion"), [("Chatt", "Did you mean 'Chat'?"), ("Two", "Choose from 'Chat'")]
)
def test_invalid_collection_on_a_thread_suggests_the_closest_name(
    evaluated_cases, name, suggestion
):
    record_test_turn("t")
    (error,) = evaluate_thread("t", name).result(30).errors
    assert suggestion in error
    assert len(read_failure_reasons()) == 1


@pytest.mark.parametrize("is_complete", [True, False])
def test_function_that_raised_is_evaluated_only_with_a_complete_case(
    evaluated_cases, sink, is_complete
):
    @observe(metric_collection="One")
    def raise_error():
        update_current_span(input="Q", output="A" if is_complete else None)
        raise KeyError("lost")

    with pytest.raises(KeyError):
        raise_error()
    assert len(collect_score_levels(sink)) == is_complete
    assert read_table_rows("spans")[0]["status"] == "error"
    assert stats().skipped == (not is_complete)


def test_stream_closed_early_is_partial_and_not_evaluated(evaluated_cases, sink):
    @observe(metric_collection="One")
    def stream():
        yield "Hel"
        yield "lo."
        update_current_span(test_case=build_test_case())

    chunks = stream()
    next(chunks)
    chunks.close()
    assert collect_score_levels(sink) == []
    assert read_table_rows("spans")[0]["status"] == "partial"
    assert "stream was closed" in read_failure_reasons()[0]


def test_thread_consists_of_its_traces_in_start_order(evaluated_cases, sink):
    search = observe(lambda query: ["A passage."], name="search", type="retriever")
    look_up_order = observe(lambda order: "shipped", name="look_up", type="tool")

    @observe
    async def run_first_turn():
        search("first")
        look_up_order(order=7)
        await asyncio.sleep(0.02)
        update_current_trace(thread_id="t", input="First?", output="First.")

    async def run_overlapping_turns():
        first = asyncio.create_task(run_first_turn())
        await asyncio.sleep(0)
        record_test_turn("t", "Second?", None)
        await first

    asyncio.run(run_overlapping_turns())
    record_test_turn("t", None, "Third.")
    record_test_turn("other")
    result = evaluate_thread("t", "Chat").result(30)

    turns = evaluated_cases[0].turns
    assert [(t.role, t.content) for t in turns] == [
        ("user", "First?"),
        ("assistant", "First."),
        ("user", "Second?"),
        ("assistant", "Third."),
    ]
    assert turns[1].retrieval_context == ["A passage."]
    assert turns[1].tools_called == [
        ToolCall(name="look_up", input_parameters={"order": 7}, output="shipped")
    ]
    (score,) = result.scores
    assert (score.level, score.subject, score.session_id) == ("thread", "t", "t")
    assert collect_score_levels(sink) == [("Chat", "thread")]


def test_trace_with_only_a_test_case_is_evaluated_but_is_not_a_turn(evaluated_cases, sink):
    observe(
        lambda: update_current_trace(thread_id="t", test_case=build_test_case()),
        metric_collection="One",
    )()
    (error,) = evaluate_thread("t", "Chat").result(30).errors
    assert "no turns" in error
    assert collect_score_levels(sink) == [("One", "trace")]


def test_case_includes_only_the_tool_calls_below_its_span(evaluated_cases):
    tool = observe(lambda n: n, name="tool", type="tool")

    @observe(metric_collection="One")
    def agent():
        tool(2)
        update_current_span(test_case=LLMTestCase(input="Q", actual_output="A"))

    observe(lambda: (tool(1), agent(), tool(3)))()
    assert flush()
    assert [call.output for call in evaluated_cases[0].tools_called] == [2]
    assert evaluated_cases[0].completion_time > 0


def test_inner_span_is_evaluated_while_its_root_is_open(evaluated_cases, sink):
    @observe
    def serve_requests():
        record_test_trace("One")
        return collect_score_levels(sink)

    assert serve_requests() == [("One", "span")]


def test_span_rule_attaches_a_collection(sink):
    configure(
        collections=[MetricCollection("Llm", [PIILeakage()], when={"kind": "llm"})], sinks=[sink]
    )
    for kind in ("llm", "tool"):
        observe(lambda: update_current_span(test_case=build_test_case()), type=kind)()
    assert collect_score_levels(sink) == [("Llm", "span")]


def test_observed_call_inside_a_metric_is_not_evaluated(sink):
    @metric
    def call_application(case):
        record_test_trace("One")
        return True

    configure(collections=[MetricCollection("One", [call_application])], sinks=[sink])
    record_test_trace("One")
    assert flush()
    assert collect_score_levels(sink) == [("One", "span")]
    assert len(read_table_rows("spans")) == 1


def test_deepeval_program_runs_with_only_the_imports_changed(python):
    program = """
        from evalr_tracing.test_case import LLMTestCase
        from evalr_tracing.tracing import (
            evaluate_thread, observe, update_current_span, update_current_trace,
        )

        @observe(metricCollection="safety")
        def generate(query):
            update_current_span(test_case=LLMTestCase(input=query, actual_output="Hello."))
            return "Hello."

        @observe(metricCollection="safety")
        def app(query):
            reply = generate(query)
            update_current_trace(thread_id="t", input=query, output=reply)

        app("Hi")
        app("Bye")
        evaluate_thread(thread_id="t", metricCollection="conversation")
    """
    python(program)
    assert {row["level"] for row in read_table_rows("scores")} == {"span", "trace", "thread"}


def test_async_thread_evaluation_is_accepted_as_a_coroutine(evaluated_cases):
    async def await_in_task():
        return await asyncio.create_task(a_evaluate_thread("t", "Chat"))

    async def await_in_task_group():
        async with asyncio.TaskGroup() as group:
            task = group.create_task(a_evaluate_thread("t", "Chat"))
        return task.result()

    record_test_turn("t")
    for start in (lambda: a_evaluate_thread("t", "Chat"), await_in_task, await_in_task_group):
        assert [score.name for score in asyncio.run(start()).scores] == ["record_conversation"]


@pytest.mark.parametrize("has_started", [False, True])
def test_cancelling_the_awaiting_task_does_not_cancel_the_evaluation(evaluated_cases, has_started):
    async def cancel_waiter():
        task = asyncio.create_task(a_evaluate_thread("t", "Chat"))
        if has_started:
            await asyncio.sleep(0)
        task.cancel()
        await asyncio.wait([task])
        return task.cancelled() or task.result().scores

    record_test_turn("t")
    assert asyncio.run(cancel_waiter())
    assert flush()
    assert len(evaluated_cases) == 1


def test_evaluate_thread_without_a_collection_names_the_parameter(evaluated_cases):
    (error,) = evaluate_thread("t").result(30).errors
    assert "metric_collection=" in error


def test_decorator_preloads_the_modules_of_the_first_call(python):
    python("""
        import os, sys, threading
        from evalr_tracing import observe
        observe(len)
        assert {"pydantic_settings", "evalr_tracing.judges.rules"} <= set(sys.modules)
        assert "sqlalchemy" not in sys.modules
        assert (threading.active_count(), len(os.listdir())) == (1, 1)
    """)
