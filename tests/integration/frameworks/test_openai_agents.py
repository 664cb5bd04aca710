import asyncio

import agents
import pytest

from tests.support.app import read_failure_reasons
from tests.support.external_spans import POLICY, QUESTION, read_costs
from tests.support.responses import OPENAI_MODEL, build_message_item
from tests.support.shop_model import ANSWER, ToolUse

SEARCH = ToolUse("search", {"topic": "refunds"})


@agents.function_tool
def search(topic: str) -> str:
    """Search the policy."""
    return POLICY


@pytest.fixture
def get_cases(run_setup_snippet):
    agents.set_trace_processors([])  # removes the exporter to OpenAI
    return run_setup_snippet("OpenAI Agents")


def build_agent(name, **options):
    return agents.Agent(name=name, model=OPENAI_MODEL, **options)


def run_agent(agent):
    asyncio.run(agents.Runner.run(agent, QUESTION))


def test_run_with_a_hand_off_has_one_case_with_every_agents_evidence(get_cases, model):
    model.add_replies(SEARCH, ToolUse("transfer_to_billing", {}), ANSWER)
    run_agent(build_agent("triage", tools=[search], handoffs=[build_agent("billing")]))
    [case] = get_cases()
    assert (case.input, case.actual_output, case.passages) == (QUESTION, ANSWER, [POLICY])
    assert [call.name for call in case.tools_called] == ["search", "handoff to billing"]
    assert (len(read_costs()), read_failure_reasons()) == (3, [])


def test_each_run_in_one_trace_has_its_own_case(get_cases, model):
    model.add_replies("First.", "Second.")

    async def run_conversation():
        with agents.trace("Conversation"):
            result = await agents.Runner.run(build_agent("support"), "One?")
            history = [*result.to_input_list(), {"role": "user", "content": "Two?"}]
            await agents.Runner.run(build_agent("support"), history)

    asyncio.run(run_conversation())
    first, second = sorted(get_cases(), key=lambda case: case.input)
    assert (first.actual_output, second.actual_output) == ("First.", "Second.")
    assert [turn.content for turn in second.history] == ["One?", "First."]


def test_agent_used_as_a_tool_is_a_run_of_its_own(get_cases, model):
    model.add_replies(ToolUse("ask_expert", {"input": "Policy?"}), POLICY, ANSWER)
    run_agent(build_agent("support", tools=[build_agent("expert").as_tool("ask_expert", "Ask.")]))
    texts = sorted((case.input, case.actual_output) for case in get_cases())
    assert texts == [(QUESTION, ANSWER), ("Policy?", POLICY)]


def test_file_search_and_mcp_results_are_passages(get_cases, model):
    file_search = {"type": "file_search_call", "id": "f", "status": "completed", "queries": ["a"]}
    mcp_call = {"type": "mcp_call", "id": "c", "name": "get_fee", "server_label": "shop"}
    function_call = {"type": "function_call", "id": "s", "call_id": "s", "name": "search"}
    model.add_replies(
        [
            file_search | {"results": [{"file_id": "1", "text": "Keep the receipt."}]},
            function_call | {"arguments": '{"topic": "refunds"}'},
        ],
        [mcp_call | {"arguments": "{}", "output": "No fee."}, build_message_item(ANSWER)],
    )
    run_agent(build_agent("support", tools=[search]))
    [case] = get_cases()
    assert sorted(case.passages) == ["Keep the receipt.", "No fee.", POLICY]
