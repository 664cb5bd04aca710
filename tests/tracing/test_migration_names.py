"""The names that programs written for deepeval's tracing or evalr's online API import."""

import asyncio
import threading

from evalr_tracing import (
    Evaluator,
    FunctionEvaluator,
    MetricCollection,
    ScoreSink,
    ToolCall,
    configure,
    current_trace_id,
    metric,
    observe,
    update_current_span,
    update_current_trace,
)
from evalr_tracing.online import OtelEventSink
from evalr_tracing.test_case import MCPServer, ToolCallType
from evalr_tracing.tracing import (
    a_evaluate_span,
    a_evaluate_trace,
    a_flush_traces,
    flush_traces,
    update_agent_span,
    update_tool_span,
)
from tests.support import recorded_cases as fixtures
from tests.support.helpfulness import Helpfulness
from tests.support.stored_spans import read_spans

recorded_cases, submit_case = fixtures.recorded_cases, fixtures.submit_case


def test_async_evaluation_of_stored_trace_and_span_returns_scores(recorded_cases):
    @observe
    def answer_question():
        update_current_span(input="When?", output="Span.")
        update_current_trace(test_case={"input": "When?", "actual_output": "Trace."})
        return current_trace_id()

    trace_id = answer_question()
    span_id = read_spans()[0].span_id
    for coroutine in (
        a_evaluate_trace(trace_uuid=trace_id, metric_collection="Recorder"),
        a_evaluate_span(span_id, "Recorder"),
    ):
        assert [score.passed for score in asyncio.run(coroutine).scores] == [True]
    assert [case.actual_output for case in recorded_cases] == ["Trace.", "Span."]


def test_async_flush_waits_for_scores_without_blocking_the_loop(sink):
    release_event = threading.Event()

    @metric
    def wait_for_release(case):
        return release_event.wait(30)

    async def flush_and_release():
        asyncio.get_running_loop().call_later(0.01, release_event.set)
        return await a_flush_traces()

    configure(collections=[MetricCollection("Slow", [wait_for_release])], sinks=[sink])
    observe(update_current_span, metric_collection="Slow")(input="When?", output="Today.")
    assert not flush_traces(timeout=0.05)
    assert asyncio.run(flush_and_release())
    assert [score.passed for score in sink] == [True]


def test_agent_and_tool_updates_are_stored():
    observe(update_agent_span)(available_tools=["search"], agent_handoffs=["billing"])
    observe(update_tool_span)(description="Finds orders.")
    agent, tool = read_spans()
    assert (agent.available_tools, agent.agent_handoffs) == (["search"], ["billing"])
    assert tool.description == "Finds orders."


def test_tool_call_type_and_mcp_server_reach_metrics(submit_case):
    calls = [ToolCall(name="search", type=call_type) for call_type in ToolCallType]
    server = MCPServer("shop", available_tools=[{"name": "search"}])
    case = submit_case(test_case={"tools_called": calls, "mcp_servers": [server]})
    assert [call.type for call in case.tools_called] == list(ToolCallType)
    assert [MCPServer(**fields) for fields in case.mcp_servers] == [server]


def test_protocols_match_built_in_implementations():
    evaluator = FunctionEvaluator(lambda _: None, verdict_type=Helpfulness)
    assert [isinstance(value, Evaluator) for value in (evaluator, OtelEventSink())] == [True, False]
    assert [isinstance(value, ScoreSink) for value in (evaluator, OtelEventSink())] == [False, True]
