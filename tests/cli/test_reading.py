"""`report`, `scores`, `failures`, `trace`, `thread` and `export`."""

import csv
import json
import re
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest
from opentelemetry.sdk.trace import TracerProvider
from typer.testing import CliRunner

from evalr_tracing import (
    LLMTestCase,
    MetricCollection,
    Score,
    configure,
    current_trace_id,
    evaluate_thread,
    flush,
    observe,
    update_current_span,
    update_current_trace,
)
from evalr_tracing._datasets.reader import read_rows
from evalr_tracing._model.errors import ConfigError
from evalr_tracing.cli import app
from evalr_tracing.metrics import Faithfulness
from evalr_tracing.queries import History
from tests.support.dashboard import (
    PASSAGE,
    UNSUPPORTED_ANSWER,
    configure_collections,
    record_answer,
)
from tests.support.history import fill_store

COMMAND = [sys.executable, "-m", "evalr_tracing"]


@pytest.fixture
def traffic():
    return fill_store(conversations=20)


def run_successfully(*arguments):
    result = CliRunner().invoke(app, arguments, catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


def run_json_command(*arguments):
    return [json.loads(line) for line in run_successfully(*arguments, "--json").splitlines()]


def record_text(text):
    """Record `text` in every field that an application can set."""
    configure(collections=[MetricCollection("Answers", [Faithfulness()])], release=text)

    @observe(metric_collection="Answers", name=text)
    def answer():
        case = LLMTestCase(input=text, actual_output=f"{text} 77 cats.", retrieval_context=["No."])
        update_current_span(test_case=case)
        update_current_trace(input=text, output=text, thread_id=text, user_id=text, tags=[text])
        return current_trace_id()

    trace_id = answer()
    evaluate_thread(text, "conversation")
    flush()
    return trace_id


@pytest.mark.parametrize("width", [80, 100])
def test_report_shows_rates_worst_cases_and_reasons_within_the_width(traffic, monkeypatch, width):
    monkeypatch.setenv("COLUMNS", str(width))
    output = run_successfully("report")
    judged = len(traffic.traces) - len(traffic.without_passages)
    rate = f"{1 - len(traffic.unfaithful_traces) / judged:.1%}"
    assert re.search(rf"Answers +faithfulness +{rate} .* {judged} ", output)
    assert re.search(r"trace (\w{12})", output)[1] in {id[:12] for id in traffic.unfaithful_traces}
    assert "needs retrieval_context" in output
    assert max(map(len, output.splitlines())) <= width
    assert {line["type"] for line in run_json_command("report")} == {
        "metric",
        "failure",
        "not_judged",
    }
    compared = run_successfully("report", "--compare", "1.4.0", "1.5.0")
    assert re.search(r" faithfulness .* worse", compared)
    assert re.search(r" pii_leakage .* no change", compared)


def test_missing_store_shows_a_working_example(python):
    output = run_successfully("report")
    assert (
        run_json_command("scores")
        == run_json_command("failures")
        == run_json_command("export")
        == []
    )
    assert list(Path().iterdir()) == []
    python(textwrap.dedent(output.partition("call it:")[2].partition("If you")[0]))
    assert "pii_leakage" in run_successfully("report")


def test_scores_as_json_are_exactly_the_scores(traffic):
    lines = run_json_command("scores")
    assert list(lines[0]) == list(Score.model_fields)
    with History() as history:
        assert [Score(**line) for line in lines] == list(history.scores())
    assert run_json_command("scores", "--limit", "3") == lines[:3]
    assert "There are more results" in run_successfully("scores")
    assert run_successfully("scores", "--user", "nobody") == "No score matches --user 'nobody'.\n"


def test_a_failure_leads_to_its_trace_and_its_thread(traffic):
    failures = run_json_command("failures", "--metric", "faithfulness")
    assert {line["trace_id"] for line in failures} == set(traffic.unfaithful_traces)
    newest = failures[0]
    trace_arguments = re.search(r"trace \w{12}", run_successfully("failures", "--level", "span"))[0]
    assert newest["case"]["input"] in run_successfully(*trace_arguments.split())
    assert [line.get("depth") for line in run_json_command(*trace_arguments.split())] == [
        None,
        0,
        1,
        1,
    ]
    assert "FAIL turn_faithfulness, faithfulness" in run_successfully(
        "thread", newest["session_id"]
    )
    assert len(run_json_command("thread", newest["session_id"])[0]["turns"]) == 6


def test_turns_that_share_a_trace_are_marked_each_by_its_own_scores():
    provider = TracerProvider()
    configure_collections(tracer_provider=provider)
    with provider.get_tracer("web").start_as_current_span("socket"):
        for reply in (PASSAGE, UNSUPPORTED_ANSWER, PASSAGE):
            record_answer(reply, thread_id="chat")
    assert flush()
    assert re.findall(r"(\d) assistant .*\n +FAIL", run_successfully("thread", "chat")) == ["4"]


def test_zero_width_joiners_are_not_escaped():
    text = "می\u200cخواهم 👩\u200d🔧"
    assert text in run_successfully("trace", record_text(text))


def test_unknown_value_error_suggests_the_closest_one(traffic):
    for arguments, message in [
        (("report", "--collection", "answers"), "'answers'. Did you mean 'Answers'"),
        (("scores", "--metric", "faithfullness"), "Did you mean 'faithfulness'"),
        (("failures", "--tag", "mobil"), "Did you mean 'mobile'"),
        (("export", "--environment", "prod"), "Did you mean 'production'"),
        (("trace", "chat-1"), "'chat-1' is not a trace id"),
        (("thread", "chat-x"), "No thread has the id 'chat-x'"),
        (("export", ".evalr/evalr.db"), "must end in .jsonl or .csv"),
        (("export", "nowhere/cases.csv"), "nowhere/cases.csv cannot be written"),
    ]:
        with pytest.raises(ConfigError, match=message):
            run_successfully(*arguments)


def test_stored_text_is_never_markup_or_a_terminal_escape():
    text = "[/b][red]x :smile: \x1b[2J\x9b\u202e"
    trace_id = record_text(text)
    for arguments in (["report"], ["failures"], ["scores"], ["trace", trace_id], ["thread", text]):
        output = run_successfully(*arguments)
        assert "[/b][red]x" in output
        assert not re.search("[\x1b\x9b\u202e😄]", output + run_successfully(*arguments, "--json"))
    assert "\x1b" not in run_successfully("report", "--compare", text, text)


@pytest.mark.parametrize("name", ["cases.jsonl", "cases.csv"])
def test_judge_gives_exported_cases_the_scores_they_had(traffic, name):
    for level, metric in (("span", "faithfulness"), ("thread", "turn_faithfulness")):
        run_successfully("export", name, "--failures", "--level", level)
        rejudged = {
            line["id"]: line["value"]
            for line in run_json_command("judge", name, "--metrics", metric)
        }
        stored = run_json_command("failures", "--metric", metric)
        assert rejudged == {f"{level}:{line['subject']}": line["value"] for line in stored} != {}


def test_a_case_is_exported_once_although_its_scores_span_pages(traffic, monkeypatch):
    monkeypatch.setattr("evalr_tracing.queries.history._STREAM_PAGE_SIZE", 7)
    rows = run_json_command("export")
    assert len(rows) == len({row["id"] for row in rows}) == 60 + 20
    assert sum(len(row["scores"]) for row in rows) == len(run_json_command("scores"))


@pytest.mark.parametrize(
    "text", ["=1+1", "+1", "-1", "@x", "\t=1", "\r=1", "'=1", "'a", 'é;=1,"\n']
)
def test_no_csv_cell_is_a_formula_and_judge_reads_the_text_back(text):
    record_text(text)
    run_successfully("export", "cases.csv", "--level", "span")
    path = Path("cases.csv")
    with path.open(encoding="utf-8-sig", newline="") as file:
        assert not [c for row in csv.reader(file) for c in row if c.startswith(tuple("=+-@\t\r"))]
    with path.open("rb") as file:
        assert [row.case.input for row in read_rows(file, path)] == [text]


def test_non_utf8_stdout_breaks_no_command_or_export(monkeypatch):
    record_text("退款")
    monkeypatch.setenv("PYTHONIOENCODING", "cp1252")
    exported = subprocess.check_output([*COMMAND, "export", "--csv", "--level", "span"])
    assert "退款" in exported.decode()
    Path("cases.csv").write_bytes(exported)
    for arguments in (["failures"], ["judge", "cases.csv", "--metrics", "faithfulness"]):
        assert rb"\u9000\u6b3e" in subprocess.check_output([*COMMAND, *arguments])


def test_empty_selection_does_not_overwrite_the_file(traffic):
    Path("cases.jsonl").write_text("earlier")
    run_successfully("export", "cases.jsonl", "--search", "no such text")
    assert Path("cases.jsonl").read_text() == "earlier"


@pytest.mark.parametrize(
    "arguments", [["report"], ["export", "--csv", "--limit", "1"], ["scores", "--json"]]
)
def test_closed_pipe_prints_no_error(traffic, arguments):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([*COMMAND, *arguments], **pipes) as process:
        process.stdout.close()
        assert process.stderr.read() == b""


def test_help_and_version_load_nothing_heavy():
    for option in ("--version", "--help"):
        command = [sys.executable, "-X", "importtime", *COMMAND[1:], option]
        process = subprocess.run(command, capture_output=True, text=True, check=True)
        assert "evalr-tracing" in process.stdout
        assert not re.search(r"\| +(sqlalchemy|pydantic|opentelemetry)$", process.stderr, re.M)


def test_comparison_applies_filters_and_reports_an_empty_result(traffic):
    compare = ("report", "--compare", "1.4.0", "1.5.0")
    assert "either release matches --user 'nobody'" in run_successfully(
        *compare, "--user", "nobody"
    )
    assert CliRunner().invoke(app, [*compare, "--release", "1.4.0"]).exit_code == 2
