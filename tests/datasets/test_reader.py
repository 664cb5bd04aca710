"""A file gives the same cases in every format, and an invalid row affects no other row."""

import csv
import io
import json
import unicodedata
from pathlib import Path

import pytest
from openpyxl import Workbook

from evalr_tracing._datasets.reader import read_rows
from evalr_tracing._model.errors import ConfigError
from tests.support.judge_command import (
    FAITHFUL_ROW,
    PASSAGE,
    UNFAITHFUL_ROW,
    join_lines,
    parse_rows,
    run_judge,
    run_judge_json,
)

ROWS = [
    FAITHFUL_ROW | {"id": "a", "label": 1},
    UNFAITHFUL_ROW | {"id": "b", "label": 0, "input": 'A "b",;\nc é’s €5'},
]
HEADER = ["id", "input", "actual_output", "retrieval_context", "label"]


def build_cells(format_passages=json.dumps):
    return [[format_passages(row[c]) if c == HEADER[3] else row[c] for c in HEADER] for row in ROWS]


def build_csv(header=HEADER, format_passages=json.dumps, **dialect):
    text = io.StringIO()
    csv.writer(text, **dialect).writerows([header, *build_cells(format_passages)])
    return text.getvalue()


def build_workbook(*sheets):
    workbook, file = Workbook(), io.BytesIO()
    for rows in sheets:
        sheet = workbook.create_sheet()
        for row in rows:
            sheet.append(row)
    workbook.save(file)
    return file.getvalue()


FILES = {
    "plain.csv": build_csv(),
    "semicolons.csv": build_csv([*HEADER, "Notes, if any"], delimiter=";"),
    "quoted-semicolons.csv": build_csv(delimiter=";", quoting=csv.QUOTE_ALL),
    "tabs.txt": build_csv(delimiter="\t"),
    "pipes.csv": build_csv(delimiter="|"),
    "carriage-returns.csv": build_csv(lineterminator="\r", quoting=csv.QUOTE_ALL),
    "bom.csv": "\ufeff" + build_csv(),
    "cp1252.csv": build_csv().encode("cp1252"),
    "utf-16.txt": build_csv(delimiter="\t").encode("utf-16"),
    "titled.csv": "Answers of May\n\nsep=,\n" + build_csv() + ",,,,\n\n",
    "headings.CSV": build_csv(["ID", " Input", "Actual Output", "retrievalContext", "LABEL"]),
    "other-columns.csv": build_csv([*HEADER, "question", "response", "reference"]),
    "pandas.csv": build_csv(format_passages=repr),
    "one-passage.csv": build_csv(format_passages="".join),
    "decimals.csv": build_csv(delimiter=";").replace(";1\r", ";1,00\r").replace(";0\r", ";No\r"),
    "plain.xlsx": build_workbook([HEADER, *build_cells()]),
    "titled.xlsx": build_workbook([["Notes"]], [["May"], [], HEADER, *build_cells(), [""]]),
    "windows.jsonl": "\ufeff\r\n" + join_lines(ROWS[0], "", ROWS[1]).replace("\n", "\r\n"),
    "utf-16.jsonl": join_lines(*ROWS).encode("utf-16"),
    "pasted.jsonl": "```json\n// May\n" + join_lines(*ROWS).replace("}\n", "},\n") + "```\n",
    "lines.json": join_lines(*ROWS),
    "array.json": json.dumps(ROWS, indent=2),
    "array.jsonl": json.dumps(ROWS),
    "objects.jsonl": "\n".join(json.dumps(row, indent=1) for row in ROWS),
    "extra.jsonl": join_lines(
        *(row | {"value": 0.1, "passed": False, "reason": None} for row in ROWS)
    ),
}


@pytest.mark.parametrize("name", FILES)
def test_every_format_gives_the_same_cases(name):
    assert [
        row.case.model_dump(exclude_none=True) | {"id": row.id, "label": row.label}
        for row in parse_rows(FILES[name], name)
    ] == ROWS


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("£5", "cp1252"),
        ("naïve", "cp1252"),
        ("Сколько ждать возврата денег?", "cp1251"),
        ("返金はいつですか", "cp932"),
        ("Ã© \x07\x01", "utf-8"),
    ],
)
def test_csv_encoding_is_detected(text, encoding):
    assert parse_rows(f"input\n{text}\n".encode(encoding))[0].case.input == text


def test_non_ascii_text_at_the_end_of_a_large_cp1252_file_is_decoded():
    content = "input\n" + f"{'word ' * 1000}\n" * 100 + "café\n"
    assert parse_rows(content.encode("cp1252"))[-1].case.input == "café"


@pytest.mark.parametrize(
    ("cell", "text"),
    [("'=1+1", "=1+1"), ("'-5", "-5"), ("''a", "'a"), ("'\ta", "\ta"), ("'tis", "'tis")],
)
def test_formula_escape_is_removed(cell, text):
    assert parse_rows(f"actual_output\n{cell}\n")[0].case.actual_output == text


@pytest.mark.parametrize("passage", ["[1] Refunds", "Home | Refunds", "| A |\n|---|\n| 1 |"])
def test_plain_text_cell_is_one_passage(passage):
    [row] = parse_rows(f'retrieval_context,source_file\n"{passage}",faq.md\n')
    assert row.case.passages == [passage]


def test_decomposed_accents_score_as_composed_ones():
    text = "The café of René Müller in Besançon closes at noon."
    decomposed = unicodedata.normalize("NFD", text)
    rows = [
        f"When?,{answer},{passage}"
        for answer in (text, decomposed)
        for passage in (text, decomposed)
    ]
    results = run_judge_json(
        join_lines("input,actual_output,retrieval_context", *rows), name="cases.csv"
    )
    assert [(result["value"], result["passed"]) for result in results] == [
        (results[0]["value"], True)
    ] * 4


def test_history_column_is_read_only_if_it_holds_messages():
    cell = "[{'role': 'user', 'content': 'Order 7.'}]"
    messages, other = parse_rows(f'input,history\nCancel it,"{cell}"\nHi,edited in May\n')
    assert [turn.content for turn in messages.case.history] == ["Order 7."]
    assert (other.case.history, other.error) == (None, None)


def test_turns_and_a_very_long_cell_are_read():
    content = "word " * 100_000
    turns = json.dumps([{"role": "user", "content": content}]).replace('"', '""')
    [row] = parse_rows(f'turns,chatbot_role\n"{turns}",clerk\n')
    assert (row.conversation.turns[0].content, row.conversation.chatbot_role) == (content, "clerk")


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (b'{"input": "cut', "invalid JSON"),
        (b"42", "a case must be an object"),
        (b'{"question": "Hi"}', "it has no input"),
        (b'{"input": "caf\xe9"}', "not UTF-8"),
        (b'{"input": ["Hi"]}', "input: Input should be a valid string"),
        (b'{"turns": [{"role": "robot", "content": ""}]}', "turns.0.role"),
        (b'{"user_input": [{"type": "robot", "content": ""}]}', "type is 'robot'"),
        (b'{"input": ' + b"[" * 100_000, "nested too deeply"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
@pytest.mark.parametrize("index", [0, 1])
def test_invalid_json_line_is_reported_and_the_rest_are_judged(line, cause, index):
    content = [json.dumps(FAITHFUL_ROW).encode()] * 2
    content.insert(index, line)
    results = run_judge_json(b"\n".join(content))
    invalid = results.pop(index)
    assert invalid["error"].startswith(f"Line {index + 1}: ")
    assert cause in invalid["error"]
    assert [result["passed"] for result in results] == [True, True]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("a,b,c,d", "4 cells, but the header has 3"),
        ('"a"b,c,d', "quotes"),
        ('a,b,"[""cut"', "not valid JSON"),
        ("a,b,['x' 'y' ... 'z']", "not valid JSON"),
    ],
)
def test_invalid_csv_row_is_reported_with_its_first_line(line, cause):
    valid = f'"How\nlong?",{PASSAGE},{PASSAGE}'
    content = join_lines("input,actual_output,retrieval_context", valid, line, valid)
    first, invalid, last = run_judge_json(content, name="cases.csv")
    assert (first["passed"], last["passed"], last["id"]) == (True, True, 5)
    assert invalid["error"].startswith("Line 4: ")
    assert cause in invalid["error"]


def test_items_of_a_json_array_are_identified_by_their_line():
    content = "\n" + json.dumps([FAITHFUL_ROW] * 3, indent=1)
    assert [row.id for row in parse_rows(content, "cases.json")] == [3, 10, 17]


def test_invalid_label_is_reported_and_its_row_is_judged():
    result = run_judge(join_lines(FAITHFUL_ROW | {"label": "maybe"}), "--json")
    assert '"passed": true' in result.stdout
    assert "Line 1: the label 'maybe' is ignored" in result.stderr


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("cases.csv", b"", "contains no cases"),
        ("cases.csv", b"\n\n", "contains no cases"),
        ("cases.csv", b"input,actual_output\n", "contains no cases"),
        ("cases.csv", b"question,answer\na,b\n", "no header names a field"),
        ("cases.csv", b"input,Input\na,b\n", "two columns are named input"),
        ("cases.xls", b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1" + bytes(500), "Save the file as"),
        ("cases.json", json.dumps(ROWS, indent=1).replace('"b",', '"b"'), "invalid JSON.* line 18"),
        ("cases.json", json.dumps(ROWS)[:-1], "invalid JSON"),
        ("cases.xlsx", FILES["plain.xlsx"][:-100], "invalid .xlsx workbook"),
        ("cases.xlsx", build_workbook([["question"]]), "no header names a field"),
        ("cases.xlsx", build_workbook([HEADER], [HEADER]), "'Sheet1', 'Sheet2'. all have cases"),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 40 else "",
)
def test_invalid_file_error_names_the_cause(name, content, cause):
    with pytest.raises(ConfigError, match=f"{name}: .*{cause}"):
        run_judge(content, name=name)


def test_json_lines_are_streamed():
    file = io.BufferedReader(io.BytesIO(join_lines(*[FAITHFUL_ROW] * 10_000).encode()))
    rows = read_rows(file, Path("cases.jsonl"))
    next(rows)
    assert file.tell() < 200_000
