import anthropic
import pytest
from langchain_anthropic import ChatAnthropic
from openinference.instrumentation.anthropic import AnthropicInstrumentor as OpenInference
from openinference.instrumentation.langchain import LangChainInstrumentor
from opentelemetry.instrumentation.anthropic import AnthropicInstrumentor as OpenLLMetry

from tests.support.app import read_failure_reasons
from tests.support.external_spans import POLICY, QUESTION, configure_recorder, read_costs
from tests.support.responses import ANTHROPIC_MODEL
from tests.support.shop_model import ANSWER, ToolUse

REQUEST = {
    "model": ANTHROPIC_MODEL,
    "max_tokens": 99,
    "messages": [{"role": "user", "content": QUESTION}],
}
WEB_FETCH_BLOCKS = [
    {"type": "server_tool_use", "id": "s1", "name": "web_fetch", "input": {"url": "policy"}},
    {
        "type": "web_fetch_tool_result",
        "tool_use_id": "s1",
        "content": {
            "type": "web_fetch_result",
            "url": "policy",
            "content": {
                "type": "document",
                "source": {"type": "text", "media_type": "text/plain", "data": POLICY},
            },
        },
    },
    {"type": "text", "text": ANSWER},
]


@anthropic.beta_tool
def search(topic: str) -> str:
    """Search the policy."""
    if topic != "refunds":
        raise KeyError(topic)
    return POLICY


def run_tools(model, topic="refunds"):
    model.add_replies(ToolUse("search", {"topic": topic}), ANSWER)
    anthropic.Anthropic().beta.messages.tool_runner(tools=[search], **REQUEST).until_done()


@pytest.mark.parametrize(("topic", "passages"), [("refunds", [POLICY]), ("unknown", [])])
def test_tool_runner_has_one_case_with_its_tool_result(run_setup_snippet, model, topic, passages):
    get_cases = run_setup_snippet("Anthropic SDK")
    run_tools(model, topic)
    [case] = get_cases()
    assert (case.input, case.actual_output, case.retrieval_context) == (QUESTION, ANSWER, passages)
    assert [bool(call.error) for call in case.tools_called] == [not passages]
    assert (len(read_costs()), read_failure_reasons()) == (2, [])


def test_default_without_content_is_an_error_that_names_the_variable(model):
    get_cases = configure_recorder({"kind": "agent"})
    run_tools(model)
    assert get_cases() == []
    assert "ANTHROPIC_OPEN_TELEMETRY_TRACES_CONTENT_MODE=content" in read_failure_reasons()[0]


def test_content_truncated_by_the_client_is_not_judged(model):
    get_cases = configure_recorder({"kind": "llm"})
    model.add_replies("word " * 100)
    traces = {"content_mode": "content", "max_content_bytes": 300}
    anthropic.Anthropic(open_telemetry={"traces": traces}).messages.create(**REQUEST)
    assert get_cases() == []
    assert "ANTHROPIC_OPEN_TELEMETRY_TRACES_MAX_CONTENT_BYTES" in read_failure_reasons()[0]


@pytest.mark.parametrize("instrumentor", [None, OpenInference, OpenLLMetry])
def test_answer_after_a_server_tool_is_judged_once(instrumentor, instrument, model, monkeypatch):
    if instrumentor:
        instrument(instrumentor())
    else:
        monkeypatch.setenv("ANTHROPIC_OPEN_TELEMETRY_TRACES_CONTENT_MODE", "content")
    get_cases = configure_recorder({"kind": "llm"})
    model.add_replies(WEB_FETCH_BLOCKS)
    anthropic.Anthropic().messages.create(**REQUEST)
    [case] = get_cases()
    assert (case.input, case.actual_output) == (QUESTION, ANSWER)
    assert (len(read_costs()), read_failure_reasons()) == (1, [])
    if instrumentor is OpenInference:  # the others do not record the document's text
        assert case.passages == [POLICY]


@pytest.mark.parametrize("instrumentor", [OpenInference, OpenLLMetry])
def test_tool_runner_beside_another_instrumentation_has_one_cost_per_call(
    instrumentor, instrument, run_setup_snippet, model
):
    instrument(instrumentor())
    get_cases = run_setup_snippet("Anthropic SDK")
    run_tools(model)
    assert [(case.actual_output, case.passages) for case in get_cases()] == [(ANSWER, [POLICY])]
    assert len(read_costs()) == 2


def test_langchain_call_has_one_case_and_one_cost(instrument, model):
    instrument(LangChainInstrumentor())
    get_cases = configure_recorder({"kind": "llm"})
    model.add_replies(ANSWER)
    ChatAnthropic(model=ANTHROPIC_MODEL, max_tokens=99).invoke(QUESTION)
    assert [case.actual_output for case in get_cases()] == [ANSWER]
    assert (len(read_costs()), read_failure_reasons()) == (1, [])
