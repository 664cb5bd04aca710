"""Exports of other libraries load unchanged.

The files in `exports/` hold the values below, as written by deepeval 4.3.7 (`save_as`) and by
RAGAS 0.4.3 (`to_csv`, `to_jsonl`, `to_pandas` and `to_hf_dataset`, whose CSV has numpy arrays).
"""

from pathlib import Path

import pytest

from tests.support.judge_command import join_lines, parse_rows

EXPORTS = sorted(Path(__file__).with_name("exports").iterdir())
PASSAGES = [
    "Frames have a warranty of 5 years.",
    "The shop's doors close at noon.",
    'Gift cards "never" expire, even\nafter 5 years (€0).',
]
TABLE = "| Part | Years |\n|---|---|\n| Frame | 5 |"
ARGUMENTS = {"query": "frames"}


def parse_export(path):
    rows = parse_rows(path.read_bytes(), path.name)
    assert [row.error for row in rows] == [None] * len(rows)
    return rows


@pytest.mark.parametrize(
    "path", [p for p in EXPORTS if "turns" not in p.name], ids=lambda p: p.name
)
def test_single_turn_export_keeps_each_passage(path):
    first, second, *_ = (row.case for row in parse_export(path))
    assert (first.input, first.actual_output) == ("How long?", PASSAGES[0])
    assert (first.expected_output, first.context) == ("5 years.", PASSAGES[:2])
    assert first.passages == PASSAGES
    assert second.passages == [PASSAGES[0], TABLE, PASSAGES[1]]


@pytest.mark.parametrize("path", [p for p in EXPORTS if p.stem == "deepeval"], ids=lambda p: p.name)
def test_deepeval_export_keeps_tool_arguments_metadata_and_sources(path):
    first, _, third = (row.case for row in parse_export(path))
    calls = first.tools_called + first.expected_tools
    assert [call.input_parameters for call in calls] == [ARGUMENTS] * 2
    assert first.metadata == {"k": 1}
    assert (third.passages, third.retrieval_context[0].source) == (PASSAGES[:2], "faq.md")


@pytest.mark.parametrize("path", [p for p in EXPORTS if "turns" in p.name], ids=lambda p: p.name)
def test_multi_turn_export_becomes_a_conversation(path):
    [row] = parse_export(path)
    question, answer = row.conversation.turns
    assert (question.role, question.content) == ("user", "How long?")
    assert (answer.role, answer.content, answer.passages[0]) == ("assistant", *[PASSAGES[0]] * 2)
    assert [(call.name, call.input_parameters) for call in answer.tools_called] == [
        ("search", ARGUMENTS)
    ]
    assert row.conversation.expected_outcome == "Knows"


@pytest.mark.parametrize(
    "passages",
    [
        [TABLE, TABLE],
        [f"Terms:\n{TABLE}\n| Fork | 2 |\nSee the manual.", PASSAGES[0]],
        [TABLE.replace("\n", "\r\n"), PASSAGES[0]],
        ['[{"id": 1}]', '["a"]'],
    ],
)
def test_deepeval_passages_are_split_around_markdown_tables(passages):
    row = {"retrieval_context": "|".join(passages), "custom_column_key_values": None}
    assert parse_rows(join_lines(row), "cases.jsonl")[0].case.passages == passages


def test_columns_of_early_ragas_versions_are_read():
    row = {"question": "How long?", "answer": "Five.", "contexts": PASSAGES, "ground_truth": "5."}
    case = parse_rows(join_lines(row), "cases.jsonl")[0].case
    assert (case.input, case.actual_output, case.expected_output) == ("How long?", "Five.", "5.")
    assert case.passages == PASSAGES
