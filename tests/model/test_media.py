"""Base64 media is removed from a case at any depth, and other text is left unchanged."""

import base64
import json
import random
import textwrap

import pytest

from evalr_tracing._model.media import omit_media

RANDOM_BYTES = random.Random(0).randbytes(900)
DATA = base64.b64encode(RANDOM_BYTES).decode()
SMALL_PNG = base64.b64encode(b"\x89PNG\r\n\x1a\n" + bytes(40)).decode()
PEM_BODY = "\n".join(DATA[start : start + 64] for start in range(0, len(DATA), 64))
LARGE_PNG = base64.b64encode(b"\x89PNG\r\n\x1a\n" + RANDOM_BYTES).decode()
JWT_PART = (
    base64.urlsafe_b64encode(b'{"scope":"' + b"orders:read " * 50 + b'"}').decode().strip("=")
)


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        (f"See ![a](data:image/png;base64,{DATA}).", "See ![a]([media omitted])."),
        ("data:image/gif;base64,R0lG", "[media omitted]"),
        (f"Scan: {DATA} (page 1)", "Scan: [media omitted] (page 1)"),
        (f"Scan.{SMALL_PNG}", "Scan.[media omitted]"),
        (base64.urlsafe_b64encode(RANDOM_BYTES).decode(), "[media omitted]"),
        (base64.encodebytes(RANDOM_BYTES).decode(), "[media omitted]\n"),
        (json.dumps({"image": DATA}).replace("/", r"\/"), '{"image": "[media omitted]"}'),
        ([frozendict(pages=[SMALL_PNG])], [{"pages": ["[media omitted]"]}]),
        (
            {"mimeType": "image/png", "data": "AAAA"},
            {"mimeType": "image/png", "data": "[media omitted]"},
        ),
        ({"b64_json": "AAAA"}, {"b64_json": "[media omitted]"}),
        (textwrap.fill(LARGE_PNG, 64), "[media omitted]"),
        ("data:image/png;base64," + textwrap.fill(DATA[:-4], 60), "[media omitted]"),
        (f'["https://shop.example","{DATA}"]', '["https://shop.example","[media omitted]"]'),
    ],
    ids=range(13),
)
def test_media_is_replaced_and_counted(value, expected):
    case = omit_media({"tools_called": [{"output": value}], "metadata": {"plan": "pro"}}, 2)
    assert case["tools_called"] == [{"output": expected}]
    assert case["metadata"] == {"plan": "pro", "evalr.omitted_media": 3}
    assert omit_media(case) == case


@pytest.mark.parametrize(
    "value",
    [
        RANDOM_BYTES.hex(),
        "ACGT" * 500,
        "-" * 500,
        "https://shop.example/" + "some-Long-path/" * 10,
        f"-----BEGIN PRIVATE KEY-----\n{PEM_BODY}\n-----END PRIVATE KEY-----",
        f"eyJhbGciOiJIUzI1NiJ9.{JWT_PART}.{DATA[:340].replace('+', '-').replace('/', '_')}",
        {"mime_type": "text/plain", "data": "Hello"},
        {"blob": "a binary large object"},
        f"https://shop.example/invoice?id=7&token={base64.urlsafe_b64encode(RANDOM_BYTES).decode()}",
    ],
    ids=["hex", "DNA", "rule", "URL", "private key", "JWT", "text data", "word", "link"],
)
def test_other_text_is_unchanged(value):
    """Keys and tokens are left for masking, which makes a leak visible to the safety metrics."""
    assert omit_media({"context": [value]}) == {"context": [value]}


def test_tool_result_that_several_fields_repeat_is_counted_once():
    calls = [{"name": "scan", "output": DATA}]
    case = omit_media({"steps": calls, "tools_called": calls, "retrieval_context": [DATA]})
    assert case["metadata"] == {"evalr.omitted_media": 1}
