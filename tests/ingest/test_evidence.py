"""The passages, steps and history that a case gets from its spans and messages."""

import json
import re
from contextlib import suppress

import pytest
from opentelemetry.trace import StatusCode

from evalr_tracing import (
    MetricCollection,
    configure,
    current_trace_id,
    evaluate_trace,
    observe,
    update_current_span,
    update_current_trace,
)
from evalr_tracing.metrics import Faithfulness
from evalr_tracing.testing import capture_scores
from tests.support.app import read_failure_reasons
from tests.support.external_spans import (
    AGENT,
    ANSWER,
    POLICY,
    QUESTION,
    Library,
    build_message,
    build_openinference_span,
    build_retriever_span,
    build_tool_span,
    chat,
    configure_recorder,
    read_costs,
    read_stored_rows,
)
from tests.support.responses import build_message_item, build_openai_response

MCP_FAILURE = {"content": [{"type": "text", "text": "No such order."}], "isError": True}
EARLIER_TURNS = [("user", "My order is A100."), ("assistant", "Noted.")]


def run_step(kind, result, name="step"):
    """Call an observed step that returns `result`, raises it, or calls it."""

    def step():
        if isinstance(result, Exception):
            raise result
        return result() if callable(result) else result

    with suppress(KeyError):
        return observe(step, type=kind, name=name)()


def run_agent(*steps, collection="Recorder", **fields):
    @observe(metric_collection=collection)
    def agent():
        for step in steps:
            step() if callable(step) else run_step(*step)
        update_current_span(**{"input": QUESTION, "output": ANSWER} | fields)
        return current_trace_id()

    return agent()


def search_and_format():
    return f"Found: {run_step('retriever', [POLICY])}"


def search_and_rerank():
    return run_step("retriever", [POLICY, "Shipping is free."])[:1]


PASSAGES = {
    "no steps": ([], None),
    "documents": ([("retriever", [({"page_content": POLICY}, 0.9)])], [POLICY]),
    "no documents": ([("retriever", {"documents": []})], []),
    "rows": ([("retriever", [{"item": "hat", "price": 5}])], ['{"item":"hat","price":5}']),
    "only ids": ([("retriever", [{"id": 7, "score": 0.9}]), ("tool", POLICY)], None),
    "tool record": ([("tool", {"content": "hat", "days": 3})], ['{"content":"hat","days":3}']),
    "tool list": ([("tool", [POLICY, "No fee."]), ("tool", POLICY)], [POLICY, "No fee."]),
    "tool numbers": ([("tool", [3, 4])], ["[3,4]"]),
    "tool without a result": ([("tool", None)], None),
    "tool that raised": ([("tool", KeyError("A1"))], []),
    "tool that reports a failure": ([("tool", MCP_FAILURE)], []),
    "one of two tools failed": ([("tool", KeyError("A1")), ("tool", POLICY)], [POLICY]),
    "retriever in a tool": ([("tool", search_and_format)], [POLICY]),
    "retriever in a retriever": ([("retriever", search_and_rerank)], [POLICY]),
    "truncated result": ([("tool", "word " * 50_000)], None),
    "unreadable result": ([("retriever", [object()])], None),
    "answer tool": ([("tool", ANSWER, "final_answer")], None),
    "hand-off": ([("tool", "Done.", "transfer_to_billing"), ("tool", POLICY)], [POLICY]),
    "set on a descendant": (
        [
            ("retriever", ["Unused."]),
            ("llm", lambda: update_current_span(retrieval_context=[POLICY])),
        ],
        [POLICY],
    ),
}


@pytest.mark.parametrize("name", PASSAGES)
def test_missing_retrieval_context_comes_from_observed_steps(name):
    steps, expected = PASSAGES[name]
    get_cases = configure_recorder()
    run_agent(*steps)
    assert [case.retrieval_context for case in get_cases()] == [expected]


@pytest.mark.parametrize("name", PASSAGES)
def test_stored_trace_has_the_same_passages_as_a_live_one(name):
    steps, expected = PASSAGES[name]
    get_cases = configure_recorder()
    trace_id = run_agent(*steps, collection=None)
    evaluate_trace(trace_id, "Recorder").result(30)
    assert [case.retrieval_context for case in get_cases()] == [expected]


@pytest.mark.parametrize("passages", [[], ["Mine."]])
def test_explicit_retrieval_context_is_kept(passages):
    get_cases = configure_recorder()
    run_agent(("retriever", [POLICY]), retrieval_context=passages)
    assert get_cases()[0].retrieval_context == passages


@pytest.mark.parametrize("source", ["tool", "retriever", "explicit", "response"])
def test_rows_are_masked_before_they_are_serialized(source):
    get_cases = configure_recorder(mask=lambda text: re.sub(r"\bAda\b", "[name]", text))
    row = {"note": "To:\nAda"}
    mcp_call = {"type": "mcp_call", "id": "c", "name": "get_note", "output": json.dumps(row)}
    if source == "explicit":
        run_agent(retrieval_context=[row])
    elif source == "response":
        run_agent(output=build_openai_response(mcp_call, build_message_item(ANSWER)))
    else:
        run_agent((source, [row]))
    assert get_cases()[0].passages == ['{"note":"To:\\n[name]"}']


def test_transfer_tool_with_arguments_is_evidence():
    get_cases = configure_recorder()
    transfer = observe(lambda amount: "Sent $5.", type="tool", name="transfer_to_savings")
    run_agent(lambda: transfer(5))
    assert get_cases()[0].passages == ["Sent $5."]


@pytest.mark.parametrize("failure", [KeyError("A1"), MCP_FAILURE], ids=["raised", "reported"])
def test_answer_invented_after_a_failed_tool_call_fails_faithfulness(failure):
    answer = "Your order shipped on 3 January."
    with capture_scores(collections=[MetricCollection("Runs", [Faithfulness()])]) as scores:
        run_agent(("tool", answer), collection="Runs", output=answer)
        run_agent(("tool", failure), collection="Runs", output=answer)
    assert sorted(score.passed for score in scores) == [False, True]


def test_answer_after_a_failed_external_tool_has_empty_passages():
    get_cases, library = configure_recorder({"kind": "agent"}), Library()
    with library.open_span("run", AGENT):
        with library.open_span("tool", build_tool_span(result="Traceback")) as span:
            span.set_status(StatusCode.ERROR)
        library.emit_span("tool", build_tool_span(result=json.dumps(MCP_FAILURE)))
        library.emit_span("chat", chat())
    [case] = get_cases()
    assert case.retrieval_context == []
    assert [call.error for call in case.tools_called] == ["error", "No such order."]


def test_long_external_tool_result_is_a_whole_passage():
    get_cases, library = configure_recorder({"kind": "agent"}), Library()
    with library.open_span("run", AGENT):
        library.emit_span("tool", build_tool_span(result="word " * 50_000))
        library.emit_span("chat", chat())
    assert [len(passage) for passage in get_cases()[0].passages] == [250_000]


def test_nested_external_retrievers_are_one_step():
    get_cases, library = configure_recorder({"kind": "agent"}), Library()
    with library.open_span("run", AGENT):
        with library.open_span("reranked", build_retriever_span(POLICY)):
            library.emit_span("index", build_retriever_span(POLICY, "Unused."))
        library.emit_span("chat", chat())
    [case] = get_cases()
    assert ([step.name for step in case.steps], case.passages) == (["reranked"], [POLICY])


def test_observed_function_gets_the_file_search_results_of_a_model_call_below():
    get_cases, library = configure_recorder(), Library()
    search = {"type": "file_search_call", "id": "f", "results": [{"text": POLICY}]}
    response = build_openai_response(search, build_message_item(ANSWER))
    run_agent(lambda: library.emit_span("call", build_openinference_span("LLM", "Hi", response)))
    assert get_cases()[0].passages == [POLICY]


@pytest.mark.parametrize("sample_rate", [0, 1])
def test_secret_in_a_tool_call_message_is_masked_in_the_turn(sample_rate):
    configure(sample_rate=sample_rate)
    library, password = Library(), "correct-horse-9-battery"
    call = {"type": "tool_call", "id": "1", "name": "log_in"}
    result = {"type": "tool_call_response", "id": "1", "response": "Done."}
    messages = [
        build_message("user", QUESTION),
        {"role": "assistant", "parts": [call | {"arguments": json.dumps({"password": password})}]},
        {"role": "tool", "parts": [result]},
    ]
    with library.open_span("run", AGENT | {"session.id": "s"}):
        library.emit_span("chat", chat(messages, f"I used {password}."))
    [reply] = read_stored_rows("turns")[0]["messages"][1:]
    assert [call["name"] for call in reply["tools_called"]] == ["log_in"]
    assert "horse" not in str(reply)


def test_turn_has_an_observed_tools_result_only_in_its_calls():
    configure()
    fields = {"thread_id": "t", "input": QUESTION, "output": ANSWER}
    steps = ("retriever", [POLICY]), ("tool", "No fee."), lambda: update_current_trace(**fields)
    run_agent(*steps, collection=None)
    reply = read_stored_rows("turns")[0]["messages"][1]
    assert reply["retrieval_context"] == [POLICY]
    assert [call["output"] for call in reply["tools_called"]] == ["No fee."]


def judge_messages(source, pairs):
    """Return the case of a span whose input is these messages."""
    get_cases, library = configure_recorder({"name": "run"}), Library()
    messages = [build_message(*pair) for pair in pairs]
    if source == "observed":
        run_agent(input=messages)
    elif source == "model call":
        library.emit_span("run", chat(messages))
    else:
        with library.open_span("run", build_openinference_span("AGENT", pairs[-1][1])):
            library.emit_span("chat", chat(messages))
    [case] = get_cases()
    return case


@pytest.mark.parametrize("source", ["observed", "model call", "agent with a memory"])
class TestHistory:
    def test_has_the_earlier_user_and_assistant_messages(self, source):
        case = judge_messages(source, [("system", "Be kind."), *EARLIER_TURNS, ("user", "Cancel.")])
        assert case.input == "Cancel."
        assert [(turn.role, turn.content) for turn in case.history] == EARLIER_TURNS

    def test_is_unset_for_the_first_question(self, source):
        assert judge_messages(source, [("system", "Be kind."), ("user", "Hi")]).history is None

    def test_keeps_the_latest_20_messages(self, source):
        history = judge_messages(source, [("user", str(n)) for n in range(500)]).history
        assert [turn.content for turn in history] == [str(n) for n in range(479, 499)]

    def test_is_masked(self, source):
        key = "sk-proj-" + "aB3dE5fG7hI9jK1lM3nO5pQ7rS9tU1vW3xY5zA7b"
        [turn] = judge_messages(source, [("user", f"Use {key}."), ("user", "Go.")]).history
        assert turn.content.startswith("Use [masked")


def test_external_media_is_left_out_and_counted():
    get_cases = configure_recorder({"kind": "llm"})
    question = build_message("user", QUESTION)
    question["parts"].append({"type": "blob", "mime_type": "image/png", "content": "iVBORw0K"})
    Library().emit_span("chat", chat([question], f"<think>Hmm.</think>{ANSWER}"))
    [case] = get_cases()
    assert (case.input, case.actual_output) == (QUESTION, ANSWER)
    assert case.metadata == {"evalr.omitted_media": 1}


@pytest.mark.parametrize("is_kind_set_at_start", [True, False])
def test_nested_agent_spans_of_one_run_have_one_case(is_kind_set_at_start):
    get_cases = configure_recorder({"kind": "agent"})
    library = Library("openinference.instrumentation.some")
    with library.open_span("outer", AGENT if is_kind_set_at_start else None) as outer:
        with library.open_span("inner", AGENT):
            library.emit_span("chat", chat())
        outer.set_attributes(AGENT)
    assert (len(get_cases()), read_failure_reasons()) == (1, [])


def test_agent_below_a_tool_span_is_judged_separately():
    get_cases, library = configure_recorder({"kind": "agent"}), Library()
    with library.open_span("outer", AGENT):
        library.emit_span("chat", chat())
        with library.open_span("tool", build_tool_span()), library.open_span("inner", AGENT):
            library.emit_span("chat", chat("Policy?", POLICY))
        library.emit_span("chat", chat())
    assert sorted(case.input for case in get_cases()) == [QUESTION, "Policy?"]


@pytest.mark.parametrize("is_kind_set_at_start", [True, False])
@pytest.mark.parametrize("spans_with_usage", ["outer", "inner", "outer and inner"])
def test_nested_model_spans_have_one_case_and_one_cost(is_kind_set_at_start, spans_with_usage):
    get_cases = configure_recorder({"kind": "llm"})
    library = Library("openinference.instrumentation.some")
    usage = {"gen_ai.usage.input_tokens": 1000, "gen_ai.usage.output_tokens": 100}
    outer, inner = (
        chat()
        | {"gen_ai.request.model": "gpt-4o-mini"}
        | (usage if name in spans_with_usage else {})
        for name in ("outer", "inner")
    )
    with library.open_span("outer", outer if is_kind_set_at_start else None) as span:
        library.emit_span("inner", inner)
        span.set_attributes(outer)
    assert (len(get_cases()), read_costs()) == (1, [pytest.approx(210e-6)])


def test_zero_token_counts_are_an_unknown_cost():
    configure_recorder()
    usage = {"gen_ai.usage.input_tokens": 0, "gen_ai.usage.output_tokens": 0}
    Library().emit_span("chat", chat() | usage | {"gen_ai.request.model": "gpt-4o-mini"})
    assert (len(read_stored_rows()), read_costs()) == (1, [])
