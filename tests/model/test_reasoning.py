"""Think tags separate reasoning from the answer, unless the text only mentions them."""

import pytest

from evalr_tracing._model.reasoning import split_reasoning


@pytest.mark.parametrize(
    "text",
    [
        "<think>Check the hours.</think>At nine.",
        "\n<think>\nCheck the hours.\n</think>\n\nAt nine.",
        "<thinking> Check the hours. </thinking> At nine.",
        "<thought>Check the hours.</thought>At nine.",
        "<reasoning>Check the hours.</reasoning>At nine.",
        "<seed:think>Check the hours.</seed:think>At nine.",
        "<Thinking>Check the hours.</thinking>At nine.",
        "Check the hours.\n</thinking>\nAt nine.",
        "[THINK]Check the hours.[/THINK]At nine.",
        "Check the hours.\n</think>\n\nAt nine.",
        "Check the hours.</think>At nine.",
        "Check the hours. </think>\nAt nine.",
    ],
)
def test_reasoning_block_is_split_from_answer(text):
    assert split_reasoning(text) == ("Check the hours.", "At nine.")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("<think>\nCheck the", ("Check the", "")),
        ("<think>\n\n</think>\n\nAt nine.", ("", "At nine.")),
        ("<think>A.</think>\n<think>B.</think>\nAt nine.", ("A.\nB.", "At nine.")),
        ("<think>A.</think>Wait.<think>B.</think>At nine.", ("A.\nB.", "Wait.\nAt nine.")),
        ("<think>A.</think>Use <think> and </think>.", ("A.", "Use <think> and </think>.")),
        (r'Hmm.</think>["\"<think>", "\"</think>"]', ("Hmm.", r'["\"<think>", "\"</think>"]')),
        ("Hmm\n</think> yes, at nine.", ("Hmm", "yes, at nine.")),
        ('It is 27". </think> Yes, 27" fits.', ('It is 27".', 'Yes, 27" fits.')),
        ("Use ``` here.\n</think>\n```\nx\n```", ("Use ``` here.", "```\nx\n```")),
        ("</think>At nine.", ("", "At nine.")),
        ("<think> hmm </think>\nyes", ("hmm", "yes")),
        (
            "<think>It is `</think>`.</think>Use `</think>`.",
            ("It is `</think>`.", "Use `</think>`."),
        ),
        ('So it is true </think>\n{"a": 2}', ("So it is true", '{"a": 2}')),
        ('<think>Say "yes"</think>yes', ('Say "yes"', "yes")),
        ('Shape: {"a": 1}.\n</think>\n{"a": 2}', ('Shape: {"a": 1}.', '{"a": 2}')),
    ],
)
def test_truncated_empty_and_quoting_blocks_are_split(text, expected):
    assert split_reasoning(text) == expected


@pytest.mark.parametrize(
    "text",
    [
        "",
        "  We open at nine.\n",
        "The model emits </think> when it is done.",
        "The block ends with </think>\nand the answer follows.",
        "Split on `</think>` and keep the rest.",
        "Split on '</think>' and keep the rest.",
        "Reasoning goes between <think> and </think>. The rest is the answer.",
        "<think> and </think> are the tags of DeepSeek R1.",
        "<think> is a tag of DeepSeek R1.",
        "</think> closes the block.",
        "An example:\n<think>\nHmm.\n</think>\nHello.",
        "An example:\n```\nHmm.\n</think>\nHello.\n```",
        '{"output": "Hmm.</think>Hello."}',
        "The closing tag is:\n</think>",
    ],
)
def test_text_that_mentions_the_tags_is_unchanged(text):
    assert split_reasoning(text) == ("", text)
