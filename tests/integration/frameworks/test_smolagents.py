import pytest
from smolagents import CodeAgent, OpenAIModel, ToolCallingAgent, tool

from tests.support.external_spans import POLICY, QUESTION, read_costs
from tests.support.responses import OPENAI_MODEL
from tests.support.shop_model import ANSWER, ToolUse

REPLIES = {
    ToolCallingAgent: [
        ToolUse("search", {"topic": "refunds"}),
        ToolUse("final_answer", {"answer": ANSWER}),
    ],
    CodeAgent: [
        "<code>print(search(topic='refunds'))</code>",
        f"<code>final_answer({ANSWER!r})</code>",
    ],
}


@tool
def search(topic: str) -> str:
    """Search the policy.

    Args:
        topic: What to search for.
    """
    return POLICY


@pytest.mark.parametrize("agent_class", REPLIES)
def test_final_answer_tool_is_not_evidence(run_setup_snippet, model, agent_class):
    get_cases = run_setup_snippet("smolagents")
    model.add_replies(*REPLIES[agent_class])
    agent_class([search], OpenAIModel(OPENAI_MODEL), verbosity_level=0).run(QUESTION)
    [case] = get_cases()
    assert (case.input, case.actual_output, case.passages) == (QUESTION, ANSWER, [POLICY])
    assert [(step.name, step.input_parameters) for step in case.steps] == [
        ("search", {"topic": "refunds"})
    ]
    assert len(read_costs()) == 2
