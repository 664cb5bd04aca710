"""A value that is split over content blocks or stream events is masked as a whole."""

import json
from itertools import batched

import pytest

from evalr_tracing import observe, update_current_span, update_current_trace
from evalr_tracing._privacy.masking import mask_text, mask_value
from tests.support.stored_spans import read_spans

KEY = "sk-proj-Ab3dEf6hIj9kLm2nOp5qRs8tUv1wXy4zAb3dEf6h"  # synthetic


def split_text(text, size):
    return ["".join(characters) for characters in batched(text, size, strict=False)]


def build_blocks(fragments):
    return [{"type": "text", "text": fragment} for fragment in fragments]


FORMATS = {
    "assistant blocks": lambda texts: {"role": "assistant", "content": build_blocks(texts)},
    "user blocks": lambda texts: [{"role": "user", "content": build_blocks(texts)}],
    "gemini parts": lambda texts: {"role": "model", "parts": [{"text": text} for text in texts]},
    "openai chunks": lambda texts: [
        {"choices": [{"index": 0, "delta": {"content": text}}]} for text in texts
    ],
    "numbered events": lambda texts: [{"n": n, "chunk": text} for n, text in enumerate(texts)],
    "interleaved events": lambda texts: [
        event
        for text in texts
        for event in ({"event": "delta", "data": text}, {"event": "status", "data": "."})
    ],
    "tokens": list,
    "server-sent events": lambda texts: "".join(f"data: {text}\n\n" for text in texts),
    "server-sent JSON": lambda texts: "".join(
        f"data: {json.dumps({'delta': text})}\n\n" for text in texts
    ),
    "JSON lines": lambda texts: "\n".join(json.dumps({"text": text}) for text in texts),
}


@pytest.mark.parametrize("build_value", FORMATS.values(), ids=FORMATS)
def test_split_key_reaches_no_destination(configure_outputs, build_value):
    fragments = split_text(f"Use {KEY} now.", 7)

    @observe(metric_collection="Answers")
    def reply(value):
        observe(lambda: value, type="tool")()
        update_current_span(input=value, output=value)
        update_current_trace(thread_id="chat", input=value, output=value)
        return value

    read_outputs = configure_outputs()
    reply(build_value(fragments))
    outputs = read_outputs()
    assert "[masked: key]" in outputs
    assert [fragment for fragment in fragments[1:-1] if fragment in outputs] == []


@pytest.mark.parametrize("size", [1, 5, 30])
@pytest.mark.parametrize(
    ("prefix", "value"),
    [("Use ", KEY), ("password=", "hunter2!x"), ("Pay ", "4111 1111 1111 1111")],
)
def test_only_the_value_is_removed_from_blocks(prefix, value, size):
    blocks = build_blocks(split_text(f"{prefix}{value} now.", size))
    masked = mask_value(blocks)
    before, marker = "".join(block["text"] for block in masked).split("[masked: ")
    assert (before, marker.partition("]")[2], len(masked)) == (prefix, " now.", len(blocks))
    assert value in "".join(block["text"] for block in blocks)


def test_split_known_secret_is_masked(configure_outputs):
    @observe(metric_collection="Answers")
    def reply(password):
        question = [{"role": "user", "content": build_blocks(["Is it opal", "quartz77?"])}]
        update_current_span(input=question, output="Yes.")

    read_outputs = configure_outputs()
    reply("opalquartz77")
    assert "Is it [masked: secret]" in read_outputs()
    assert "quartz77" not in read_outputs()


def test_yielded_events_are_masked():
    @observe
    def stream():
        for number, text in enumerate(split_text(KEY, 6)):
            yield {"number": number, "output": text}

    list(stream())
    assert "".join(event["output"] for event in read_spans()[0].output) == "[masked: key]"


def test_wrapped_key_is_masked_without_the_next_line():
    assert mask_text(f"{KEY[:15]}\n{KEY[15:30]}\n{KEY[30:]}\nThanks") == "[masked: key]\nThanks"
    assert mask_text(f"{KEY}\n{KEY}\nS3_BUCKET=a") == "[masked: key]\n[masked: key]\nS3_BUCKET=a"


@pytest.mark.parametrize(
    "build_value",
    [
        lambda first, second: {"env": [first, second]},
        lambda first, second: {"tools_called": [{"output": first}, {"output": second}]},
        lambda first, second: [{"role": "user", "content": text} for text in (first, second)],
        lambda first, second: json.dumps([{"text": first}, {"text": second}]),
    ],
)
def test_separate_texts_are_not_joined(build_value):
    masked = mask_value(build_value("pwd=hunter2", "Done"))
    assert masked == build_value("pwd=[masked: secret]", "Done")
