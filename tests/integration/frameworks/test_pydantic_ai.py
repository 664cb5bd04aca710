import asyncio
import json

import pytest
from pydantic import BaseModel
from pydantic_ai import Agent, InstrumentationSettings, ModelRetry

from evalr_tracing import observe, update_current_span
from tests.support.app import read_failure_reasons
from tests.support.external_spans import POLICY, QUESTION, configure_recorder, read_stored_rows
from tests.support.shop_model import ANSWER

MODEL = "openai-chat:gpt-4o-mini"


def search(topic: str) -> str:
    """Search the policy."""
    return POLICY


@pytest.fixture(autouse=True)
def instrumentation(provider):
    Agent.instrument_all(InstrumentationSettings(tracer_provider=provider))
    yield
    Agent.instrument_all(False)


def run(agent, question=QUESTION, **options):
    return asyncio.run(agent.run(question, **options))


def test_runs_are_judged_and_make_a_thread():
    get_cases = configure_recorder({"kind": "agent"})
    agent = Agent(MODEL, tools=[search])
    run(agent, "And sales?", message_history=run(agent).all_messages())
    assert sorted(case.input for case in get_cases()) == ["And sales?", QUESTION]
    for case in get_cases():
        assert (case.actual_output, case.passages) == (ANSWER, [POLICY])
        assert [call.input_parameters for call in case.tools_called] == [{"topic": "refunds"}]
    first, second = read_stored_rows("turns")
    assert first["thread_id"] == second["thread_id"]


def test_concurrent_streamed_runs_are_separate_traces(provider):
    get_cases = configure_recorder({"kind": "agent"})
    agent = Agent(MODEL)

    async def stream(question):
        async with agent.run_stream(question) as reply:
            await reply.get_output()

    async def run_concurrently():
        with provider.get_tracer("web").start_as_current_span("POST /chat"):
            await asyncio.gather(*map(stream, "abc"))

    asyncio.run(run_concurrently())
    assert sorted((c.input, c.actual_output) for c in get_cases()) == [(q, ANSWER) for q in "abc"]
    assert len(read_stored_rows("traces")) == 3


def test_typed_result_is_the_answer():
    class Ticket(BaseModel):
        topic: str

    get_cases = configure_recorder({"kind": "agent"})
    run(Agent(MODEL, output_type=Ticket))
    assert [json.loads(case.actual_output) for case in get_cases()] == [{"topic": "refunds"}]


def test_retry_prompt_is_not_the_input():
    get_cases = configure_recorder({"kind": "agent"})
    agent = Agent(MODEL)

    @agent.output_validator
    def request_retry(context, output: str) -> str:
        if not context.retry:
            raise ModelRetry("Once more.")
        return output

    run(agent)
    assert [case.input for case in get_cases()] == [QUESTION]


def test_observed_tool_is_one_step_of_an_observed_caller():
    get_cases = configure_recorder()

    @observe(metric_collection="Recorder")
    def answer():
        result = run(Agent(MODEL, tools=[observe(type="tool")(search)]))
        update_current_span(input=QUESTION, output=result.output)

    answer()
    assert [step.name for step in get_cases()[0].steps] == ["search"]
    assert [
        span["content"]["input_tokens"] for span in read_stored_rows() if span["kind"] == "llm"
    ] == [100] * 2


def test_without_content_the_error_names_the_setting():
    Agent.instrument_all(InstrumentationSettings(include_content=False))
    get_cases = configure_recorder({"kind": "agent"})
    run(Agent(MODEL, tools=[search]))
    assert get_cases() == []
    assert "include_content=True" in read_failure_reasons()[0]


def test_documented_setup_judges_a_run_with_its_history(run_setup_snippet):
    Agent.instrument_all(False)
    get_cases = run_setup_snippet("Pydantic AI")
    agent = Agent(MODEL)
    run(agent, "And sales?", message_history=run(agent).all_messages())
    [case] = [case for case in get_cases() if case.input == "And sales?"]
    assert [turn.content for turn in case.history] == [QUESTION, ANSWER]
