"""What is read from other libraries' spans: test cases, usage, and why there may be neither."""

import json
from pathlib import Path

import pytest
from opentelemetry.sdk.trace import SpanLimits
from opentelemetry.trace import StatusCode

from evalr_tracing import MetricCollection, configure, flush, stats
from evalr_tracing._model.errors import ConfigError
from evalr_tracing.metrics import Refusal
from tests.support.app import read_failure_reasons, read_table_rows
from tests.support.external_spans import (
    AGENT,
    ANSWER,
    POLICY,
    QUESTION,
    Library,
    build_message,
    build_openinference_span,
    build_retriever_span,
    build_tool_span,
    chat,
    configure_recorder,
    read_stored_rows,
)

HISTORY = [("system", "Be kind."), ("user", "Hi"), ("assistant", "Hello."), ("user", QUESTION)]
OPENAI = [{"role": role, "content": text} for role, text in HISTORY]
CALL = {"type": "tool_call", "id": "1", "name": "search", "arguments": '{"topic": "refunds"}'}


def flatten_messages(prefix, messages):
    return {
        f"{prefix}.{index}.message.{key}": value
        for index, (role, text) in enumerate(messages)
        for key, value in (("role", role), ("content", text))
    }


def build_langchain_state(*messages):
    return {
        "messages": [
            {"type": role, "data": {"content": text, "type": role}} for role, text in messages
        ]
    }


SHAPES = {
    "GenAI as JSON": chat([build_message(*pair) for pair in HISTORY]),
    "GenAI as structures": chat(
        [build_message(*pair) for pair in HISTORY], encode=lambda value: value
    ),
    "GenAI with reasoning": chat(
        reply=[
            {
                "role": "assistant",
                "parts": [
                    {"type": "reasoning", "content": "Hmm."},
                    {"type": "text", "content": ANSWER},
                ],
            }
        ]
    ),
    "OpenInference messages": build_openinference_span("LLM")
    | flatten_messages("llm.input_messages", HISTORY * 3)
    | flatten_messages("llm.output_messages", [("assistant", ANSWER)]),
    "OpenInference parts": build_openinference_span("LLM", output=ANSWER)
    | {
        "llm.input_messages.0.message.role": "user",
        "llm.input_messages.0.message.contents.0.message_content.type": "text",
        "llm.input_messages.0.message.contents.0.message_content.text": QUESTION,
        "llm.input_messages.0.message.contents.1.message_content.type": "image",
    },
    "OpenAI's own JSON": build_openinference_span(
        "LLM",
        {"model": "m", "messages": OPENAI},
        {"choices": [{"message": {"role": "assistant", "content": ANSWER}}]},
    ),
    "plain text": build_openinference_span("CHAIN", QUESTION, ANSWER),
    "a graph's messages": build_openinference_span(
        "CHAIN",
        {"messages": [["user", QUESTION]]},
        build_langchain_state(
            ("human", "Hi"), ("ai", "Hello."), ("human", QUESTION), ("ai", ANSWER)
        ),
    ),
    "a graph's named state": build_openinference_span(
        "CHAIN", {"question": QUESTION}, {"question": QUESTION, "docs": [POLICY], "answer": ANSWER}
    ),
}


@pytest.mark.parametrize("shape", SHAPES)
def test_case_is_last_user_message_and_its_answer(shape):
    get_cases = configure_recorder({"name": "call"})
    Library().emit_span("call", SHAPES[shape])
    assert [(case.input, case.actual_output) for case in get_cases()] == [(QUESTION, ANSWER)]


@pytest.mark.parametrize(
    "own", [AGENT, build_openinference_span("CHAIN", {"n": 1}, {"n": 1, "docs": [POLICY]})]
)
def test_span_without_text_uses_text_of_its_model_calls(own):
    get_cases, library = configure_recorder({"name": "run"}), Library()
    with library.open_span("run", own):
        library.emit_span("chat", chat(reply=[{"role": "assistant", "parts": [CALL]}]))
        library.emit_span("execute_tool search", build_tool_span())
        library.emit_span("chat", chat("Now answer."))
    (case,) = get_cases()
    assert (case.input, case.actual_output, case.passages) == (QUESTION, ANSWER, [POLICY])
    assert [(call.name, call.input_parameters, call.output) for call in case.tools_called] == [
        ("search", {"topic": "refunds"}, POLICY)
    ]


def test_passages_include_each_successful_result_once():
    get_cases, library = configure_recorder({"kind": "agent"}), Library()
    with library.open_span("run", AGENT):
        with library.open_span("tool", build_tool_span(result=f"Found: {POLICY}")):
            library.emit_span("index", build_retriever_span(POLICY, "Shipping is free."))
        library.emit_span(
            "tool", build_tool_span("order", result='{"content": "a hat", "days": 3}')
        )
        with (
            pytest.raises(KeyError),
            library.open_span("tool", build_tool_span("broken", result="Traceback")),
        ):
            raise KeyError
        library.emit_span("chat", chat())
    (case,) = get_cases()
    assert case.passages == [POLICY, "Shipping is free.", '{"content":"a hat","days":3}']
    assert [step.name for step in case.steps] == ["search", "index", "order", "broken"]
    assert "KeyError" in case.steps[-1].error


def test_documents_without_text_are_not_passages():
    get_cases, library = configure_recorder({"kind": "agent"}), Library()
    found = {"gen_ai.operation.name": "retrieval"}
    for document in ({"id": "7", "score": 0.9}, {"id": "7", "content": POLICY}):
        with library.open_span("run", AGENT):
            library.emit_span(
                "index", found | {"gen_ai.retrieval.documents": json.dumps([document])}
            )
            library.emit_span("chat", chat())
        flush()
    assert [case.retrieval_context for case in get_cases()] == [None, [POLICY]]


def test_tool_loop_without_tool_spans_is_judged_once_with_its_calls():
    get_cases, library = configure_recorder({"kind": "llm"}), Library()
    call_message = {"role": "assistant", "parts": [CALL]}
    result = {
        "role": "tool",
        "parts": [{"type": "tool_call_response", "id": "1", "response": POLICY}],
    }
    library.emit_span("chat", chat(reply=[call_message]) | {"session.id": "s"})
    library.emit_span(
        "chat", chat([build_message("user", QUESTION), call_message, result]) | {"session.id": "s"}
    )
    (case,) = get_cases()
    assert (case.input, case.passages) == (QUESTION, [POLICY])
    assert [call.input_parameters for call in case.tools_called] == [{"topic": "refunds"}]
    assert (stats().skipped, stats().errors, len(read_stored_rows("turns"))) == (1, 0, 1)


def test_failed_run_is_skipped_despite_intermediate_model_output():
    get_cases, library = configure_recorder({"kind": "agent"}), Library()
    with library.open_span("run", AGENT) as run:
        library.emit_span("chat", chat())
        run.set_status(StatusCode.ERROR)
    assert (get_cases(), stats().skipped, read_stored_rows()[0]["status"]) == ([], 1, "error")


@pytest.mark.parametrize(
    ("scope", "attributes", "setting"),
    [
        ("some.library", {"gen_ai.operation.name": "chat"}, "CAPTURE_MESSAGE_CONTENT=SPAN_ONLY"),
        (
            "pydantic-ai",
            chat([{"role": "user", "parts": [{"type": "text"}]}], []),
            "include_content",
        ),
        (
            "openinference.x",
            build_openinference_span("LLM", "__REDACTED__", ANSWER),
            "OPENINFERENCE_HIDE_INPUTS",
        ),
    ],
)
def test_no_content_is_an_error_that_names_the_setting(scope, attributes, setting):
    get_cases = configure_recorder({"kind": "llm"})
    Library(scope).emit_span("chat", attributes)
    assert (get_cases(), stats().errors) == ([], 1)
    assert setting in read_failure_reasons()[0]


@pytest.mark.parametrize(
    "attributes",
    [
        chat(reply="word " * 100),
        chat(reply="word " * 100, encode=lambda value: value),
        build_openinference_span("LLM", QUESTION, "word " * 100),
        build_openinference_span("LLM", QUESTION)
        | flatten_messages("llm.output_messages", [("assistant", "word " * 100)]),
    ],
)
def test_text_truncated_by_the_sdk_is_not_judged(attributes):
    get_cases = configure_recorder({"kind": "llm"})
    Library(span_limits=SpanLimits(max_attribute_length=200)).emit_span("chat", attributes)
    assert get_cases() == []
    assert "OTEL_ATTRIBUTE_VALUE_LENGTH_LIMIT" in read_failure_reasons()[0]
    assert read_stored_rows()[0]["content"]["output"].startswith("[cut:")


def test_history_over_attribute_count_limit_never_yields_an_earlier_question():
    get_cases, library = configure_recorder({"name": "chat"}), Library("openinference.x")
    history = [("user", "Hi"), ("assistant", "Hello.")] * 50 + [("user", QUESTION)]
    whole = {"messages": [{"role": role, "content": text} for role, text in history]}
    library.emit_span(
        "chat",
        flatten_messages("llm.input_messages", history)
        | build_openinference_span("LLM", output=ANSWER),
    )
    assert get_cases() == []
    assert "OTEL_SPAN_ATTRIBUTE_COUNT_LIMIT" in read_failure_reasons()[0]
    values = build_openinference_span(
        "LLM", whole, ANSWER
    )  # the SDK's versions differ in which end they drop
    span = library.start_span("chat")
    span.set_attributes(values)
    span.set_attributes(flatten_messages("llm.input_messages", history))
    library.end_span(span, values)
    assert [case.input for case in get_cases()] == [QUESTION]


def test_long_answer_is_judged_whole_and_stored_truncated():
    get_cases, library = configure_recorder({"kind": "llm"}), Library()
    library.emit_span("chat", chat(reply="word " * 100_000))
    library.emit_span("chat", chat(reply="word " * 1_000_000))
    assert [len(case.actual_output) for case in get_cases()] == [500_000]
    assert "not judged in part" in read_failure_reasons()[0]
    assert "[cut:" in read_stored_rows()[0]["content"]["output"][0]["parts"][0]["content"]


def test_secrets_reach_neither_the_judge_nor_the_store():
    get_cases = configure_recorder(
        {"kind": "agent"}, mask=lambda text: text.replace("Ada", "[name]")
    )
    library, password = Library(), "correct\\horse-9-battery"
    with library.open_span("run", AGENT | {"session.id": "s"}):
        library.emit_span(
            "tool", build_tool_span(arguments={"password": password}, result=f"Ada: {password}")
        )
        library.emit_span("tool", build_tool_span(result={"note": f"{password} \ud83d"}))
        library.emit_span("chat", chat(reply=f"Ada, it is {password}."))
    dump = str([get_cases(), *map(read_table_rows, ("spans", "traces", "turns", "cases"))])
    assert "[name], it is" in dump
    assert "horse" not in dump
    assert "Ada" not in dump


@pytest.mark.parametrize(
    "value",
    [
        7,
        1.5,
        True,
        "",
        "[",
        "{}",
        "[[]]",
        "[null, 1]",
        "[" * 5000,
        '["\ud83d"]',
        (1, 2),
        b"x",
        '[{"role": [], "parts": 3}]',
        '[{"role": "user", "parts": [null], "tool_calls": [{}]}]',
    ],
    ids=lambda value: ascii(value)[:30],
)
def test_malformed_attributes_affect_only_their_own_span(value):
    get_cases, library = configure_recorder({"name": "*"}), Library()
    names = [
        *chat(),
        *build_tool_span(),
        *build_retriever_span("x"),
        "output.value",
        "session.id",
        "user.id",
    ]
    names += ["gen_ai.usage.input_tokens", "gen_ai.request.model", "llm.input_messages.0"]
    for kind in ("LLM", "TOOL", "RETRIEVER", "AGENT"):
        library.emit_span("odd", dict.fromkeys(names, value) | {"openinference.span.kind": kind})
    library.emit_span("good", chat())
    assert ANSWER in [case.actual_output for case in get_cases()]
    assert stats().scored + stats().errors == len(read_stored_rows()) == 5


def test_cost_is_from_span_or_price_list_or_unknown():
    configure_recorder()
    library = Library()
    usage = {"gen_ai.usage.input_tokens": 1000, "gen_ai.usage.output_tokens": 100}
    listed = chat() | usage | {"gen_ai.request.model": "gpt-4o-mini"}
    counts = {"llm.token_count.prompt": 1000, "llm.token_count.completion": 100}
    with library.open_span("run", AGENT | usage):
        library.emit_span("listed", listed | {"gen_ai.provider.name": "openai"})
        library.emit_span("cached", listed | {"gen_ai.usage.cache_read.input_tokens": 1000})
        library.emit_span(
            "other", build_openinference_span("LLM") | counts | {"llm.model_name": "gpt-4o-mini"}
        )
        library.emit_span("given", listed | {"gen_ai.usage.cost": 2.0})
        library.emit_span("private", listed | {"gen_ai.request.model": "our-own"})
    costs = [span["content"].get("cost") for span in read_stored_rows()]
    assert costs == pytest.approx([None, 210e-6, 135e-6, 210e-6, 2.0, None])
    assert [span["content"].get("input_tokens") for span in read_stored_rows()] == [
        None,
        *[1000] * 5,
    ]


def test_call_traced_by_two_libraries_has_one_case_and_one_cost():
    get_cases, library = configure_recorder({"kind": "llm"}), Library()
    call = chat() | {"gen_ai.usage.cost": 1.0}
    with library.open_span("framework", call):
        library.emit_span("client", call)
    assert len(get_cases()) == 1
    assert [span["content"].get("cost") for span in read_stored_rows()] == [1.0, None]


@pytest.mark.parametrize(
    ("when", "matches"),
    [
        ({"kind": "LLM"}, True),
        ({"kind": ["agent", "llm"], "name": "chat *"}, True),
        ({"kind": "llm", "name": "chat"}, False),
        ({"tag.tags": "live", "attempt": 2}, True),
        ({"attributes": {"attempt": 3}}, False),
        (lambda span: span.attributes["attempt"] > 1, True),
    ],
)
def test_rule_matches_name_kind_and_attribute(when, matches):
    get_cases = configure_recorder(when)
    Library().emit_span("chat m", chat() | {"tag.tags": ["beta", "live"], "attempt": 2})
    assert len(get_cases()) == matches


def test_anthropics_tool_blocks_are_calls_and_results():
    get_cases, library = configure_recorder({"kind": "llm"}), Library()
    use = {"type": "tool_use", "id": "1", "name": "search", "input": {"topic": "refunds"}}
    result = {"type": "tool_result", "tool_use_id": "1", "content": [{"text": POLICY}]}
    user_message = {"role": "user", "content": QUESTION}
    call_message = {"role": "assistant", "content": [{"type": "text", "text": "Let me look."}, use]}
    history = [user_message, call_message, {"role": "user", "content": [result]}]
    library.emit_span(
        "chat", build_openinference_span("LLM", {"messages": [user_message]}, call_message)
    )
    library.emit_span(
        "chat",
        build_openinference_span("LLM", {"messages": history}, build_message("assistant", ANSWER)),
    )
    (case,) = get_cases()
    assert (case.input, case.actual_output, case.retrieval_context) == (QUESTION, ANSWER, [POLICY])
    assert case.tools_called[0].input_parameters == {"topic": "refunds"}
    assert stats().skipped == 1


@pytest.mark.parametrize("role", ["User", "HUMAN", "system"])
def test_input_is_found_for_any_role_spelling(role):
    get_cases = configure_recorder({"kind": "llm"})
    Library().emit_span(
        "chat", chat([build_message(role, QUESTION)], [build_message("Assistant", ANSWER)])
    )
    assert [(case.input, case.actual_output) for case in get_cases()] == [(QUESTION, ANSWER)]


@pytest.mark.parametrize(
    ("attributes", "side"),
    [(chat(reply=""), "output"), (chat([{"role": "user", "parts": [{"type": "uri"}]}]), "input")],
)
def test_content_without_text_is_an_error_that_names_the_side(attributes, side):
    get_cases = configure_recorder({"kind": "llm"})
    Library().emit_span("chat", attributes)
    assert get_cases() == []
    assert read_failure_reasons()[0].startswith(f"The span's {side} holds no text")


@pytest.mark.parametrize(("name", "matches"), [("/chats/[id]?v=2", 1), ("/chats/i!v=2", 0)])
def test_asterisk_is_the_only_wildcard_in_a_rule(name, matches):
    get_cases = configure_recorder({"name": "/chats/[id]?v=*"})
    Library().emit_span(name, chat())
    assert len(get_cases()) == matches


@pytest.mark.parametrize(("kind", "warnings"), [("tools", 1), ("LLM", 0), ("planner", 0)])
def test_misspelled_kind_logs_a_warning(kind, warnings, log):
    MetricCollection("Answers", [Refusal()], when={"kind": kind})
    assert len(log.warnings) == warnings


@pytest.mark.parametrize(
    "when",
    [
        *("llm", {}, {"attributes": {}}, {"kind": []}, {"name": None}),
        *({"type": "llm"}, {"span_name": "chat"}, {"span": {"kind": "llm"}}),
    ],
)
def test_rule_that_can_never_match_raises_config_error(when):
    with pytest.raises(ConfigError, match="when="):
        MetricCollection("Answers", [Refusal()], when=when)


def test_rule_in_config_file_works_without_configure():
    Path("evalr.toml").write_text(
        '[collections.Runs]\nmetrics = ["faithfulness"]\n'
        'when = { kind = "agent", gen_ai.agent.name = "support" }\n'
    )
    library = Library()
    for name in ("support", "sales"):
        with library.open_span("run", AGENT | {"gen_ai.agent.name": name}):
            library.emit_span("index", build_retriever_span(POLICY))
            library.emit_span("chat", chat(reply="Refunds take 90 days."))
    flush()
    assert [(score["name"], score["passed"]) for score in read_table_rows("scores")] == [
        ("faithfulness", 0)
    ]


def test_disabled_runtime_writes_nothing():
    configure(enabled=False)
    Library().emit_span("chat", chat())
    assert flush()
    assert list(Path().iterdir()) == []
