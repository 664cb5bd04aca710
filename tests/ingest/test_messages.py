"""What is judged when an application passes its client's own requests and responses."""

import base64
import random
from dataclasses import dataclass

import pytest
from pydantic import RootModel

from tests.support import recorded_cases as fixtures
from tests.support.app import read_failure_reasons
from tests.support.responses import ANSWER, RESPONSES

recorded_cases, submit_case = fixtures.recorded_cases, fixtures.submit_case

USER_MESSAGE = {"role": "user", "content": "When?"}
ASSISTANT_MESSAGE = {"role": "assistant", "content": "Today."}
CALL = '[{"name":"track","input_parameters":{"id":7},"output":null}]'
TRACK = {"name": "track", "arguments": '{"id": 7}'}


def build_text_part(text):
    return {"type": "text", "text": text}


def build_completion(*messages):
    return {"id": "c", "choices": [{"message": {"role": "assistant", **m}} for m in messages]}


def build_response(*items):
    output = [{"type": "reasoning", "summary": [], "content": None}, *items]
    return {"object": "response", "instructions": "Be brief.", "output": output}


OUTPUTS = {
    "responses": (
        build_response(
            {"role": "assistant", "content": [{"type": "output_text", "text": "Today."}]}
        ),
        "Today.",
    ),
    "responses call": (build_response({"type": "function_call", "call_id": "1", **TRACK}), CALL),
    "choices": (build_completion({"content": "First."}, {"content": "Second."}), "First."),
    "refusal": (build_completion({"content": None, "refusal": "I cannot."}), "I cannot."),
    "empty": (build_completion({"content": ""}), ""),
    "call": (
        build_completion({"content": None, "tool_calls": [{"id": "1", "function": TRACK}]}),
        CALL,
    ),
    "citations": (
        ASSISTANT_MESSAGE
        | {"content": [build_text_part("It is "), build_text_part("green"), build_text_part(".")]},
        "It is green.",
    ),
    "around a search": (
        ASSISTANT_MESSAGE
        | {
            "content": [
                build_text_part("Wait."),
                {"type": "server_tool_use"},
                build_text_part("Today."),
            ]
        },
        "Wait.\nToday.",
    ),
    "content alone": (
        [{"type": "thinking", "thinking": "Hm."}, build_text_part("Today.")],
        "Today.",
    ),
    "structured content": (ASSISTANT_MESSAGE | {"content": {"days": 2}}, '{"days":2}'),
    "state": ({"messages": [USER_MESSAGE, ASSISTANT_MESSAGE], "answer": "Tomorrow."}, "Tomorrow."),
    "structured state": (
        {"messages": [ASSISTANT_MESSAGE], "structured_response": {"days": 2}},
        '{"days":2}',
    ),
    "no state": ({"messages": ["a"], "answer": "b"}, '{"messages":["a"],"answer":"b"}'),
    "two tags": (["ai", "robots"], '["ai","robots"]'),
    "a record": ({"role": "assistant", "name": "Ann"}, '{"role":"assistant","name":"Ann"}'),
    "form fields": (
        [build_text_part("Name"), {"type": "date"}],
        '[{"type":"text","text":"Name"},{"type":"date"}]',
    ),
    "markup": (RootModel[str]("<p>Today.</p>"), "<p>Today.</p>"),
}
INPUTS = {
    "state": ({"messages": [USER_MESSAGE, ASSISTANT_MESSAGE], "question": "Where?"}, "Where?"),
    "pair": ({"messages": ("user", "Where?")}, "Where?"),
    "parts": (
        USER_MESSAGE | {"content": [build_text_part("Look."), build_text_part("Where?")]},
        "Look.\nWhere?",
    ),
    "two tags": (["user", "admin"], '["user","admin"]'),
}


@pytest.mark.parametrize("shape", OUTPUTS)
def test_actual_output_is_only_the_answer(submit_case, shape):
    value, expected = OUTPUTS[shape]
    assert submit_case(output=value).actual_output == expected


@pytest.mark.parametrize("shape", INPUTS)
def test_input_is_latest_user_message(submit_case, shape):
    value, expected = INPUTS[shape]
    assert submit_case(input=value).input == expected


@pytest.mark.parametrize(
    ("row", "passage"),
    [
        (("Frames", 5, b"\0"), '["Frames",5,"<1 bytes>"]'),
        (({"name": "Frames"}, 5), '[{"name":"Frames"},5]'),
    ],
    ids=["a blob", "a count"],
)
def test_row_passage_keeps_all_columns(submit_case, row, passage):
    assert submit_case(retrieval_context=[row]).retrieval_context == [passage]


def test_async_stream_as_output_is_recorded_error(submit_case):
    class AsyncStream:
        def __init__(self):
            self.response = {"status_code": 200}

        def __aiter__(self):
            return self

        async def __anext__(self):
            raise StopAsyncIteration

    assert submit_case(output=AsyncStream()) is None
    assert "actual_output holds an iterator" in read_failure_reasons()[0]


@pytest.mark.parametrize("name", RESPONSES)
def test_vendor_response_is_judged_as_its_answer(submit_case, name):
    assert submit_case(output=RESPONSES[name][0]).actual_output == ANSWER


def test_key_split_across_content_blocks_is_masked(submit_case):
    key = "sk-proj-Ab3dEf6hIj9kLm2nOp5qRs8tUv1wXy4zAb3dEf6h"
    case = submit_case(output=[build_text_part(key[:15]), build_text_part(key[15:])])
    assert case.actual_output == "[masked: key]"


def test_image_over_the_case_size_limit_is_omitted(submit_case):
    data = base64.b64encode(random.Random(0).randbytes(4_000_000)).decode()
    image = {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{data}"}}
    case = submit_case(input=[build_text_part("Where?"), image], retrieval_context=[data])
    assert (case.input, case.retrieval_context) == ("Where?", ["[media omitted]"])
    assert case.metadata == {"evalr.omitted_media": 2}
    assert submit_case(input=[USER_MESSAGE | {"content": [image]}]) is None
    assert "The input holds only media" in read_failure_reasons()[0]


def test_unrecognized_response_is_error_that_names_its_type(submit_case):
    @dataclass
    class AcmeReply:
        model: str
        usage: object
        body: str = "Today."

    assert submit_case(output=AcmeReply("acme-1", {"units": 3})) is None
    assert "model response of type AcmeReply" in read_failure_reasons()[0]
    case = submit_case(output=AcmeReply("Pixel", "daily"))
    assert case.actual_output == '{"model":"Pixel","usage":"daily","body":"Today."}'
