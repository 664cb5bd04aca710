import pytest
from strands import Agent, tool
from strands.models.openai import OpenAIModel
from strands.telemetry import tracer

from tests.support.app import read_failure_reasons
from tests.support.external_spans import POLICY, QUESTION, read_costs
from tests.support.responses import OPENAI_MODEL
from tests.support.shop_model import ANSWER

OPT_IN = "OTEL_SEMCONV_STABILITY_OPT_IN"
LATEST = "gen_ai_latest_experimental"


@tool
def search(topic: str) -> str:
    """Search the policy."""
    return POLICY


@pytest.fixture
def get_cases(run_setup_snippet, monkeypatch):
    monkeypatch.setattr(tracer, "_tracer_instance", None)  # it reads the environment only once
    return run_setup_snippet("Strands Agents")


def build_agent():
    return Agent(OpenAIModel(model_id=OPENAI_MODEL), tools=[search], callback_handler=None)


@pytest.mark.parametrize("opt_in", ["", LATEST, f"{LATEST},gen_ai_span_attributes_only"])
def test_each_run_has_one_case_in_every_content_format(get_cases, opt_in, monkeypatch):
    monkeypatch.setenv(OPT_IN, opt_in)
    agent = build_agent()
    for question in (QUESTION, "Sure?"):
        agent(question)
    cases = sorted(get_cases(), key=lambda case: case.input)
    assert [(case.input, case.actual_output, case.passages) for case in cases] == [
        (QUESTION, ANSWER, [POLICY]),
        ("Sure?", ANSWER, [POLICY]),
    ]
    assert [call.input_parameters for call in cases[0].tools_called] == [{"topic": "refunds"}]
    assert [turn.content for turn in cases[1].history] == [QUESTION, ANSWER]
    assert len(read_costs()) == 4


@pytest.mark.parametrize("opt_in", ["", LATEST])
def test_redacted_content_is_an_error_that_names_the_variable(get_cases, opt_in, monkeypatch):
    monkeypatch.setenv(OPT_IN, f"{opt_in},gen_ai_unredacted_attributes=")
    build_agent()(QUESTION)
    assert get_cases() == []
    assert OPT_IN in read_failure_reasons()[0]
