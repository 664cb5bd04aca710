import asyncio

import pytest
from google.adk.agents import Agent
from google.adk.models import Gemini
from google.adk.runners import InMemoryRunner
from openinference.instrumentation.google_adk import GoogleADKInstrumentor

from tests.support.app import read_failure_reasons
from tests.support.external_spans import (
    POLICY,
    QUESTION,
    configure_recorder,
    read_costs,
    read_stored_rows,
)
from tests.support.model_server import Reply
from tests.support.responses import GEMINI_MODEL, build_gemini_response
from tests.support.shop_model import ANSWER

SEARCH = {"functionCall": {"name": "search", "args": {"topic": "refunds"}}}
TRANSFER = {"functionCall": {"name": "transfer_to_agent", "args": {"agent_name": "billing"}}}


def search(topic: str) -> str:
    """Search the policy."""
    return POLICY


@pytest.fixture(params=["native", "OpenInference"])
def get_cases(request, run_setup_snippet, instrument):
    if request.param == "native":
        return run_setup_snippet("Google ADK")
    instrument(GoogleADKInstrumentor())
    return configure_recorder({"kind": "agent"})


@pytest.fixture
def gemini(model, monkeypatch):
    monkeypatch.setenv("GOOGLE_API_KEY", "not-a-key")
    return Gemini(model=GEMINI_MODEL, base_url=model.url.removesuffix("/v1"))


def run_agent(agent, model, *parts):
    model.script(*(Reply(body=build_gemini_response(part)) for part in parts))
    asyncio.run(InMemoryRunner(agent).run_debug(QUESTION, quiet=True))


def test_run_has_one_case_and_is_one_turn(get_cases, gemini, model):
    run_agent(Agent(name="support", model=gemini, tools=[search]), model, SEARCH, {"text": ANSWER})
    [case] = get_cases()
    assert (case.input, case.actual_output) == (QUESTION, ANSWER)
    assert case.passages == [f'{{"result":"{POLICY}"}}']
    assert (len(read_costs()), len(read_stored_rows("turns"))) == (2, 1)


def test_run_with_a_transfer_has_one_case(get_cases, gemini, model):
    billing = Agent(name="billing", model=gemini, tools=[search])
    triage = Agent(name="triage", model=gemini, sub_agents=[billing])
    run_agent(triage, model, TRANSFER, SEARCH, {"text": ANSWER})
    [case] = get_cases()
    assert (case.input, case.actual_output) == (QUESTION, ANSWER)
    assert case.passages == [f'{{"result":"{POLICY}"}}']
    assert (len(read_costs()), read_failure_reasons()) == (3, [])


def test_sub_agent_that_a_rule_names_has_the_users_question(get_cases, gemini, model):
    get_cases = configure_recorder({"kind": "agent", "name": "*billing*"})
    triage = Agent(name="triage", model=gemini, sub_agents=[Agent(name="billing", model=gemini)])
    run_agent(triage, model, TRANSFER, {"text": ANSWER})
    assert [(case.input, case.history) for case in get_cases()] == [(QUESTION, None)]


def test_event_sink_works_with_the_opentelemetry_release_that_adk_allows(python):
    process = python("""
        from opentelemetry.sdk._logs import LoggerProvider, export
        from evalr_tracing import MetricCollection, configure, flush
        from evalr_tracing.online import OtelEventSink
        from tests.support.app import is_polite
        from tests.support.external_spans import Library, chat

        provider = LoggerProvider()
        processor = export.SimpleLogRecordProcessor(export.ConsoleLogRecordExporter())
        provider.add_log_record_processor(processor)
        collection = MetricCollection("Calls", [is_polite], when={"kind": "llm"})
        configure(collections=[collection], sinks=[OtelEventSink(provider)])
        Library().emit_span("chat", chat())
        assert flush()
    """)
    assert "gen_ai.evaluation.result" in process.stdout
