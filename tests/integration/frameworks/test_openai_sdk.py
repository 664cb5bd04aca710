from importlib.metadata import version

import pytest
from openai import OpenAI
from openinference.instrumentation import using_session
from openinference.instrumentation.openai import OpenAIInstrumentor as OpenInference
from opentelemetry.instrumentation.genai.openai import OpenAIInstrumentor as OpenTelemetry
from packaging.version import Version

from evalr_tracing import MetricCollection, configure, flush, metric, observe, stats
from tests.support.app import read_failure_reasons
from tests.support.external_spans import POLICY, QUESTION, configure_recorder, read_stored_rows
from tests.support.responses import build_message_item
from tests.support.shop_model import ANSWER

CAPTURE = "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"
USER_MESSAGE = {"role": "user", "content": QUESTION}
SEARCH = {"name": "search", "parameters": {"type": "object", "properties": {"topic": {}}}}


def ask(*messages, **options):
    return OpenAI().chat.completions.create(model="gpt-4o-mini", messages=messages, **options)


@pytest.fixture(params=[OpenTelemetry, OpenInference], ids=["GenAI", "OpenInference"])
def instrumentation(request, instrument, monkeypatch):
    monkeypatch.setenv(CAPTURE, "SPAN_ONLY")
    instrument(request.param())


@pytest.mark.parametrize("stream", [False, True])
def test_call_is_judged_and_priced(instrumentation, stream):
    get_cases = configure_recorder({"kind": "llm"})
    list(ask(USER_MESSAGE, stream=stream))
    assert [(case.input, case.actual_output) for case in get_cases()] == [(QUESTION, ANSWER)]
    content = read_stored_rows()[0]["content"]
    assert (content["input_tokens"], content["output_tokens"]) == (100, 20)
    assert content["cost"] == pytest.approx(27e-6)


def test_call_is_stored_under_an_observed_function(instrumentation):
    configure_recorder()
    observe(ask)(USER_MESSAGE)
    outer, call = read_stored_rows()
    assert (call["kind"], call["parent_id"]) == ("llm", outer["span_id"])
    assert call["root"] == outer["root"]


def test_tool_loop_is_judged_once_with_its_tools(instrumentation):
    get_cases = configure_recorder({"kind": "llm"})
    tools = [{"type": "function", "function": SEARCH}]
    call_message = ask(USER_MESSAGE, tools=tools).choices[0].message
    result = {"role": "tool", "tool_call_id": call_message.tool_calls[0].id, "content": POLICY}
    ask(USER_MESSAGE, call_message, result, tools=tools)
    (case,) = get_cases()
    assert (case.input, case.passages, stats().skipped) == (QUESTION, [POLICY], 1)
    assert [(c.name, c.input_parameters) for c in case.tools_called] == [
        ("search", {"topic": "refunds"})
    ]


def test_judge_that_uses_the_same_client_is_not_judged(instrumentation, model):
    @metric
    def compare_with_model(case):
        return ask(USER_MESSAGE).choices[0].message.content == case.actual_output

    calls = MetricCollection("Calls", [compare_with_model], when={"kind": "llm"})
    configure(collections=[calls])
    ask(USER_MESSAGE)
    assert len(read_stored_rows()) == 1
    assert flush()
    assert (stats().submitted, stats().scored, len(model.requests)) == (1, 1, 2)


def test_default_without_content_is_an_error_that_names_the_variable(instrument):
    instrument(OpenTelemetry())
    get_cases = configure_recorder({"kind": "llm"})
    ask(USER_MESSAGE)
    assert get_cases() == []
    assert f"{CAPTURE}=SPAN_ONLY" in read_failure_reasons()[0]


@pytest.mark.skipif(
    Version(version("opentelemetry-sdk")) < Version("1.46"),
    reason="Older SDKs drop the first attributes, which hold the request.",
)
def test_history_too_long_for_a_spans_attributes_is_still_read(instrument):
    instrument(OpenInference())
    get_cases = configure_recorder({"kind": "llm"})
    history = [{"role": role, "content": "Hi"} for role in ("user", "assistant") * 50]
    with using_session("chat"):
        ask(*history, USER_MESSAGE)
    assert [(case.input, case.actual_output) for case in get_cases()] == [(QUESTION, ANSWER)]
    assert [turn["thread_id"] for turn in read_stored_rows("turns")] == ["chat"]


def test_documented_setup_judges_a_call(run_setup_snippet):
    get_cases = run_setup_snippet("OpenAI SDK")
    ask(USER_MESSAGE)
    assert [(case.input, case.actual_output) for case in get_cases()] == [(QUESTION, ANSWER)]


def test_file_search_and_mcp_results_are_passages(instrument, model):
    instrument(OpenInference())
    get_cases = configure_recorder({"kind": "llm"})
    file_search = {"type": "file_search_call", "id": "f", "status": "completed", "queries": ["a"]}
    mcp_call = {"type": "mcp_call", "id": "c", "name": "get_fee", "server_label": "shop"}
    model.add_replies(
        [
            file_search | {"results": [{"file_id": "1", "text": POLICY}]},
            mcp_call | {"arguments": "{}", "output": "No fee."},
            build_message_item(ANSWER),
        ]
    )
    OpenAI().responses.create(model="gpt-4o-mini", input=QUESTION)
    [case] = get_cases()
    assert (case.input, case.actual_output) == (QUESTION, ANSWER)
    assert case.passages == [POLICY, "No fee."]
