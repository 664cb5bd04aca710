import asyncio
from typing import TypedDict

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware
from langchain_core.documents import Document
from langchain_core.retrievers import BaseRetriever
from langchain_openai import ChatOpenAI
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, StateGraph
from langgraph.types import Command
from openinference.instrumentation.langchain import LangChainInstrumentor

from evalr_tracing import observe, stats, update_current_span
from tests.support.external_spans import POLICY, QUESTION, configure_recorder, read_stored_rows
from tests.support.shop_model import ANSWER

MODEL = "openai:gpt-4o-mini"
THREAD = {"configurable": {"thread_id": "chat"}}


class Index(BaseRetriever):
    def _get_relevant_documents(self, query, *, run_manager):
        return [Document(POLICY)]


def search(topic: str) -> str:
    """Search the policy."""
    return f"Found: {Index().invoke(topic)[0].page_content}"


def build_state(question=QUESTION):
    return {"messages": [{"role": "user", "content": question}]}


@pytest.fixture(autouse=True)
def instrumentation(instrument):
    instrument(LangChainInstrumentor())


@pytest.mark.parametrize("method", ["invoke", "ainvoke", "stream"])
def test_each_run_is_judged_and_is_one_turn(method):
    get_cases = configure_recorder({"name": "support"})
    agent = create_agent(MODEL, [search], name="support", checkpointer=InMemorySaver())
    with asyncio.Runner() as loop:
        finish = loop.run if method == "ainvoke" else list
        for question in ("One?", "Two?"):
            finish(getattr(agent, method)(build_state(question), THREAD))
    assert len(get_cases()) == 2
    for case in get_cases():
        assert (case.actual_output, case.passages) == (ANSWER, [POLICY])
        assert [step.name for step in case.steps] == ["search", "Index"]
    contents = [
        message["content"] for turn in read_stored_rows("turns") for message in turn["messages"]
    ]
    assert contents == ["One?", ANSWER, "Two?", ANSWER]


def test_graph_with_custom_state_uses_text_of_its_model_call():
    class State(TypedDict):
        topic: str
        documents: list
        text: str

    def write(state):
        return {"text": ChatOpenAI(model="gpt-4o-mini").invoke(QUESTION).text}

    graph = StateGraph(State).add_node("find", lambda s: {"documents": Index().invoke(s["topic"])})
    graph.add_node(write).add_edge(START, "find").add_edge("find", "write")
    get_cases = configure_recorder({"name": "LangGraph"})
    graph.compile().invoke({"topic": QUESTION})
    assert [(c.input, c.actual_output, c.passages) for c in get_cases()] == [
        (QUESTION, ANSWER, [POLICY])
    ]


def test_run_that_waits_for_approval_is_judged_when_it_has_answered():
    get_cases = configure_recorder({"name": "support"})
    approval = HumanInTheLoopMiddleware({"search": True})
    agent = create_agent(
        MODEL, [search], name="support", checkpointer=InMemorySaver(), middleware=[approval]
    )
    agent.invoke(build_state(), THREAD)
    agent.invoke(Command(resume={"decisions": [{"type": "approve"}]}), THREAD)
    assert [(case.input, case.actual_output) for case in get_cases()] == [(QUESTION, ANSWER)]
    assert (stats().skipped, len(read_stored_rows("turns"))) == (1, 1)


@pytest.mark.parametrize("tool", [search, observe(type="tool")(search)], ids=["plain", "observed"])
def test_observed_caller_has_each_step_once(tool):
    get_cases = configure_recorder()

    @observe(metric_collection="Recorder")
    def answer():
        state = create_agent(MODEL, [tool]).invoke(build_state(), THREAD)
        update_current_span(input=QUESTION, output=state["messages"][-1].text)

    answer()
    assert [step.name for step in get_cases()[0].steps] == ["search", "Index"]
    assert (len(read_stored_rows("traces")), len(read_stored_rows("turns"))) == (1, 1)
    costs = [span["content"]["cost"] for span in read_stored_rows() if span["kind"] == "llm"]
    assert costs == pytest.approx([27e-6] * 2)


def test_documented_setup_judges_an_unnamed_graph(run_setup_snippet):
    LangChainInstrumentor().uninstrument()
    get_cases = run_setup_snippet("LangGraph")
    create_agent(MODEL, [search]).invoke(build_state())
    assert [(case.actual_output, case.passages) for case in get_cases()] == [(ANSWER, [POLICY])]
