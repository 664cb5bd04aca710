"""Text is cut where a reader would cut it, and every part is a slice of the original."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from evalr_tracing._model.parts import split_field
from evalr_tracing._model.sentences import MAX_SENTENCE_LENGTH, find_sentence_spans
from evalr_tracing.test_case import LLMTestCase, ToolCall


def cut(text):
    return [text[start:end] for start, end in find_sentence_spans(text)]


@pytest.mark.parametrize(
    "marked",
    [
        "It works.¦ Does it?¦ Yes!¦ no capital here.¦ nor here",
        "Dr. Lee met Mrs. Day at 5 p.m. on Jan. 4.¦ They talked.",
        "Bring fruit, e.g. Gala apples, pears, etc.¦ Then rest.",
        "J. K. Rowling joined the U.S. Army with a Ph.D. in law.¦ We chose plan B.¦ It failed.",
        "It is at 12 Elm St. in town.¦ It is on Elm St.¦ The door is red.",
        "The answer is no.¦ See No. 5 and Fig. 2.",
        "Pi is 3.14 and v1.2.3 costs $4.50.¦ Fine.",
        "See https://example.com/a.b?c=d!e.¦ Mail first.last@example.co.uk.¦ Thanks.",
        'He said "Stop."¦ "Really?" she asked.¦ (It was late.)¦ **Go.**¦ Now.',
        "Well... maybe.¦ Wait...¦ What?!¦ Oh.",
        "It is red.[1]¦ It is big. [2][3]¦ It is old.¦ [4](https://example.com) says so.",
        "Steps: 1. Open the app.¦ 2. Press Save.",
        "Open until 21:00.¦ Miles expire at 9:01.¦ It ended 3:1.¦ Total: 42.¦ See John 3:16.¦ Bye.",
        "I don't.¦ Bob does.",
        "Call 555. 867. 5309 today.¦ Card 4111 1111\n1111 1111 is on file.",
        "This line is wrapped by an editor in\nLondon and goes on.¦\nThis one is new.",
        "Send it to:\nAnn Lee\n12 Elm St.\nSpringfield, IL 62704",
        "Name: Ann Lee¦\nAge: 41",
        "First paragraph¦\r\n\r\nSecond paragraph",
        "今天下雨。¦你带伞了吗？¦我带了！¦圆周率是3.14。",
        "你好!¦我很好?¦好",
        "彼は「はい。」と言った。¦「そうですか。」¦私は帰った。",
        "यह पहला वाक्य है।¦ यह दूसरा है।¦क्या यह तीसरा है?",
        "مرحبا بك.¦ كيف حالك؟¦ أنا بخير.",
        "วันนี้อากาศดีมากและท้องฟ้าแจ่มใส¦ พรุ่งนี้ ฝนอาจจะตกหนักในปี พ.ศ. 2567",
        "👍",
        "42.",
    ],
)
def test_prose_is_split_at_marked_boundaries(marked):
    assert cut(marked.replace("¦", "")) == [piece.strip() for piece in marked.split("¦")]


def test_markdown_yields_one_part_per_block_without_bullet():
    text = (
        "# Refunds. Fast\n\nDo this:\n1. Open Billing\n2) Press Report. Then wait\n   two days\n"
        "- [x] Done\n  * Nested\nAfter the list\n\n---\n**Prices**\n"
        "| Plan | Price |\n|:--|--:|\n| Pro. Max | $5 |\n\n"
        "```python\nx = 1. \n\n# Not a heading. Really\n```\nThe end."
    )
    assert cut(text) == [
        "Refunds. Fast",
        "Do this:",
        "Open Billing",
        "Press Report.",
        "Then wait\n   two days",
        "Done",
        "Nested",
        "After the list",
        "**Prices**",
        "| Plan | Price |",
        "| Pro. Max | $5 |",
        "```python\nx = 1. \n\n# Not a heading. Really\n```",
        "The end.",
    ]


def test_unclosed_code_fence_is_kept():
    assert cut("Run:\n```\na. B\nc") == ["Run:", "```\na. B\nc"]


@pytest.mark.parametrize("blank", ["", " \n\t", "\n---\n"])
def test_blank_text_yields_no_parts(blank):
    assert cut(blank) == []


@pytest.mark.parametrize("unit", ["word ", "x", "字", "1 ", ".", "a.", "[1]", "* ", "\n a", " "])
def test_long_sentence_is_split_at_max_length(unit):
    pieces = cut(f"A{unit * 30_000}z")
    assert 0 < max(map(len, pieces)) <= MAX_SENTENCE_LENGTH
    assert pieces[-1].endswith("z")


@pytest.mark.parametrize("filler", ["word ", "WORD ", "字"])
@pytest.mark.parametrize(
    "number",
    ["4111 1111 1111 1111", "+44 20 7946 0958", "(415) 555-0134", "GB82 WEST 1234 5698 7654 32"],
)
def test_number_is_never_split(filler, number):
    for length in range(MAX_SENTENCE_LENGTH - 40, MAX_SENTENCE_LENGTH + 5):
        text = f"{(filler * length)[:length]} {number} {filler * 200}"
        assert any(number in piece for piece in cut(text)), length


@settings(derandomize=True, max_examples=300, deadline=None)
@given(
    st.lists(st.sampled_from([*'qZ字 .!。\n\r#*-|>"', "```", "1. ", "Dr.", "\u2028"])).map("".join)
)
def test_parts_are_ordered_and_cover_every_letter(text):
    spans = find_sentence_spans(text)
    edges = [edge for span in spans for edge in span]
    assert edges == sorted(edges)
    assert all(piece and piece == piece.strip() for piece in cut(text))
    assert [c for c in "".join(cut(text)) if c.isalpha()] == [c for c in text if c.isalpha()]


def test_tool_call_with_any_output_becomes_a_part():
    output = {"text": "half \ud83d", "raw": b"\xff", "ratio": float("nan"), "other": object()}
    case = LLMTestCase(tools_called=[ToolCall(name="read", output=output)])
    [part] = split_field(case, "tools_called")
    assert part.text.startswith('{"name":"read","output":{"text":"half ')
