"""CrewAI needs an older `openai` than the other frameworks, so it has its own nox session."""

import pytest
from crewai import LLM, Agent, Crew, Task
from crewai.tools import tool
from openinference.instrumentation.crewai import CrewAIInstrumentor

from tests.support.external_spans import POLICY, QUESTION, configure_recorder, read_costs
from tests.support.shop_model import ANSWER, ToolUse


@tool("search")
def search(topic: str) -> str:
    """Search the policy."""
    return POLICY


@pytest.fixture
def agent(model, monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path))  # CrewAI stores the results of tasks there
    llm = LLM(model="openai/gpt-4o-mini", base_url=model.url)
    return Agent(role="Support", goal="Help.", backstory="Knows it.", llm=llm, tools=[search])


def run_crew(agent, *descriptions):
    tasks = [Task(description=text, expected_output="Text.", agent=agent) for text in descriptions]
    Crew(agents=[agent], tasks=tasks, tracing=False).kickoff()


def test_crew_has_one_case_with_its_first_task_and_last_answer(run_setup_snippet, agent, model):
    get_cases = run_setup_snippet("CrewAI")
    model.add_replies(ToolUse("search", {"topic": "refunds"}), "A draft.", ANSWER)
    run_crew(agent, QUESTION, "Improve the draft.")
    [case] = get_cases()
    assert (case.input, case.actual_output, case.passages) == (QUESTION, ANSWER, [POLICY])
    assert [call.input_parameters for call in case.tools_called] == [{"topic": "refunds"}]
    assert len(read_costs()) == 3


def test_agent_rule_judges_each_task(instrument, agent):
    instrument(CrewAIInstrumentor())
    get_cases = configure_recorder({"kind": "agent"})
    run_crew(agent, QUESTION)
    [case] = get_cases()
    assert (case.input, case.actual_output, case.passages) == (QUESTION, ANSWER, [POLICY])


def test_agent_without_a_crew_has_one_case(run_setup_snippet, agent):
    get_cases = run_setup_snippet("CrewAI")
    agent.kickoff(QUESTION)
    [case] = get_cases()
    assert (case.input, case.actual_output, case.passages) == (QUESTION, ANSWER, [POLICY])
