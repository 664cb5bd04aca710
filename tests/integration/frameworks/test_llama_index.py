import asyncio

import pytest
from llama_index.core import Settings
from llama_index.core.agent.workflow import FunctionAgent
from llama_index.core.query_engine import RetrieverQueryEngine
from llama_index.core.retrievers import BaseRetriever
from llama_index.core.schema import NodeWithScore, TextNode
from llama_index.llms.openai import OpenAI

from tests.support.app import read_failure_reasons
from tests.support.external_spans import POLICY, QUESTION, configure_recorder, read_costs
from tests.support.shop_model import ANSWER

MODEL = "gpt-4o-mini"


class PolicyRetriever(BaseRetriever):
    def _retrieve(self, query_bundle):
        return [NodeWithScore(node=TextNode(text=POLICY), score=0.5)]


def search(topic: str) -> str:
    """Search the policy."""
    return POLICY


@pytest.fixture
def get_cases(run_setup_snippet):
    Settings.tokenizer = str.split  # the default one is downloaded
    return run_setup_snippet("LlamaIndex")


def run_query():
    RetrieverQueryEngine.from_args(PolicyRetriever(), llm=OpenAI(MODEL)).query(QUESTION)


def test_query_has_one_case_with_one_retrieval(get_cases):
    run_query()
    [case] = get_cases()
    assert (case.input, case.actual_output, case.passages) == (QUESTION, ANSWER, [POLICY])
    assert ([step.name for step in case.steps], len(read_costs())) == (
        ["PolicyRetriever.retrieve"],
        1,
    )


@pytest.mark.parametrize("kind", ["llm", "retriever"])
def test_nested_spans_of_one_call_have_one_case(get_cases, kind):
    get_cases = configure_recorder({"kind": kind})
    run_query()
    assert (len(get_cases()), read_failure_reasons()) == (1, [])


@pytest.mark.parametrize("streaming", [False, True])
def test_agent_run_has_one_case_with_its_tool_result(get_cases, streaming):
    async def run_agent():
        await FunctionAgent(tools=[search], llm=OpenAI(MODEL), streaming=streaming).run(QUESTION)

    asyncio.run(run_agent())
    [case] = get_cases()
    assert (case.input, case.actual_output, case.passages) == (QUESTION, ANSWER, [POLICY])
    assert [(call.name, call.input_parameters) for call in case.tools_called] == [
        ("search", {"topic": "refunds"})
    ]
    assert len(read_costs()) == 2


def test_streamed_query_is_judged_with_its_answer(get_cases):
    engine = RetrieverQueryEngine.from_args(PolicyRetriever(), llm=OpenAI(MODEL), streaming=True)
    assert str(engine.query(QUESTION)) == ANSWER
    assert [(case.actual_output, case.passages) for case in get_cases()] == [(ANSWER, [POLICY])]
