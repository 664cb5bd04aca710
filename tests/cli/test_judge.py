"""The `judge` command: its output, its exit code, and how it treats a remote judge."""

import itertools
import json
import os
import pty
import subprocess
import sys
import threading
from contextlib import suppress
from pathlib import Path

import pytest

from evalr_tracing._model.errors import RECOMMENDED_JUDGE, ConfigError, JudgeUnavailableError
from evalr_tracing.queries.formatting import format_cost
from evalr_tracing.testing import ScriptedJudge
from tests.support.judge_command import (
    FAITHFUL_ROW,
    UNFAITHFUL_ROW,
    join_lines,
    run_judge,
    run_judge_json,
)
from tests.support.model_server import ModelServer

TURNS = [{"role": "user", "content": "Hello"}, {"role": "assistant", "content": "Hi there."}]
PRICED_JUDGE = ("--judge", RECOMMENDED_JUDGE)


@pytest.fixture
def server(monkeypatch):
    with ModelServer(fail_on=["90 working"]) as model_server:
        monkeypatch.setenv("OPENAI_BASE_URL", model_server.url)
        monkeypatch.setenv("OPENAI_API_KEY", "test")
        yield model_server


@pytest.fixture
def use_scripted_judge(monkeypatch):
    def install(script):
        judge = ScriptedJudge(script)
        monkeypatch.setattr("evalr_tracing.cli.judge.resolve_judge", lambda name: judge)
        return judge

    return install


def test_json_has_one_line_for_each_row_and_metric_and_the_summary_goes_to_stderr():
    run = run_judge(
        join_lines(FAITHFUL_ROW | {"id": "a"}, UNFAITHFUL_ROW),
        "--json",
        metrics="faithfulness, PIILeakage",
    )
    results = [json.loads(line) for line in run.stdout.splitlines()]
    assert [(result["id"], result["name"], result["passed"]) for result in results] == [
        ("a", "faithfulness", True),
        ("a", "pii_leakage", True),
        (2, "faithfulness", False),
        (2, "pii_leakage", True),
    ]
    assert list(results[0]) == ["id", "name", "value", "passed", "reason", "error"]
    assert "2 cases judged by rules" in run.stderr
    assert run.exit_code == 0


def test_plain_output_lists_failures_and_counts():
    output = run_judge(join_lines(FAITHFUL_ROW, UNFAITHFUL_ROW | {"id": "late"})).stdout
    assert "Line 2 (late): faithfulness failed" in output
    assert "Line 1" not in output
    assert "faithfulness 1 1 0 50.0%" in " ".join(output.split())
    assert "ROC AUC" not in output


def test_single_turn_and_multi_turn_metrics_run_together():
    results = run_judge_json(
        join_lines(FAITHFUL_ROW | {"turns": TURNS}, FAITHFUL_ROW), metrics="repetition,faithfulness"
    )
    assert [result["passed"] for result in results] == [True, True, None, True]
    assert results[2]["error"] == "Line 2: it has no turns."


def test_labels_add_agreement_statistics():
    rows = (
        [FAITHFUL_ROW | {"label": 1}] * 3
        + [UNFAITHFUL_ROW | {"label": 0}] * 3
        + [FAITHFUL_ROW | {"label": 0}, FAITHFUL_ROW]
    )
    output = " ".join(run_judge(join_lines(*rows)).stdout.split())
    assert "faithfulness 7 0% (0%-56%) 75.0% (30%-95%) +14.3 points" in output
    assert "faithfulness 0.875 (" in output
    assert "cost $0.00" in output


def test_one_label_class_gives_no_roc_auc():
    output = " ".join(run_judge(join_lines(UNFAITHFUL_ROW | {"label": 1})).stdout.split())
    assert "faithfulness 1 100% (21%-100%) n/a -100.0 points" in output
    assert "needs scored cases of both labels" in output


def test_last_json_line_of_each_metric_has_its_agreement():
    good, bad = FAITHFUL_ROW | {"label": 1}, UNFAITHFUL_ROW | {"label": 0}
    rows = [FAITHFUL_ROW, good, good, bad | {"label": 1}, bad, good | {"label": 0}, "{broken"]
    *results, faithfulness, pii = run_judge_json(
        join_lines(*rows), metrics="faithfulness,pii_leakage"
    )
    assert [result["id"] for result in results[::2]] == [1, 2, 3, 4, 5, 6]
    assert not any("agreement" in result for result in results)
    assert faithfulness["agreement"]["label_count"] == 5
    assert faithfulness["agreement"]["false_alarm_rate"]["value"] == pytest.approx(1 / 3)
    assert faithfulness["agreement"]["recall"]["value"] == 0.5
    assert (faithfulness["agreement"]["pass_rate_error"], pii["agreement"]["pass_rate_error"]) == (
        0,
        0.4,
    )


def test_builtin_collection_names_the_metrics_that_it_omits():
    result = run_judge(join_lines(FAITHFUL_ROW), "--collection", "safety", metrics=None)
    assert "safety does not check toxicity, bias, prompt_injection." in result.stdout


@pytest.mark.parametrize(
    ("rows", "rate", "code"),
    [
        ((FAITHFUL_ROW, UNFAITHFUL_ROW), "0.5", 0),
        ((FAITHFUL_ROW, UNFAITHFUL_ROW), "0.51", 1),
        ((FAITHFUL_ROW, {"input": "No output"}), "0.6", 1),
        ((FAITHFUL_ROW, "{broken"), "0.6", 1),
    ],
)
def test_fail_under_gates_on_the_pass_rate_and_errors_never_pass(rows, rate, code):
    assert run_judge(join_lines(*rows), "--fail-under", rate).exit_code == code


def test_fail_under_applies_to_each_metric():
    run = run_judge(
        join_lines(UNFAITHFUL_ROW), "--fail-under", "0.5", metrics="faithfulness,pii_leakage"
    )
    assert run.exit_code == 1
    assert "faithfulness has a pass rate of 0, under 0.5" in run.stdout


def test_a_run_that_scores_nothing_fails():
    assert run_judge(join_lines({"input": "No output"})).exit_code == 1


@pytest.mark.parametrize(
    ("options", "metrics", "message"),
    [
        ((), "faithfullness", "Did you mean 'faithfulness'"),
        ((), "toxicity", "cannot answer toxicity.*--judge local"),
        ((), "bias", "such as --judge openai"),
        ((), None, "requires --metrics or --collection"),
        (("--collection", "rags"), None, "Did you mean 'rag'"),
        (("--judge", "gpt"), "faithfulness", "Unknown judge 'gpt'"),
        (("--fail-under", "90"), "faithfulness", "from 0 to 1"),
        (("--fail-under", "nan"), "faithfulness", "from 0 to 1"),
    ],
)
def test_invalid_option_error_suggests_a_fix(options, metrics, message):
    with pytest.raises(ConfigError, match=message):
        run_judge(join_lines(FAITHFUL_ROW), *options, metrics=metrics)


def test_collection_supplies_thresholds_and_default_judge(server):
    Path("evalr.toml").write_text(
        f'[collections.Strict]\njudge = "{RECOMMENDED_JUDGE}"\n'
        'metrics = [{name = "faithfulness", threshold = 1.0}]'
    )
    [by_model] = run_judge_json(join_lines(FAITHFUL_ROW), "--collection", "Strict", metrics=None)
    [by_rules] = run_judge_json(
        join_lines(FAITHFUL_ROW), "--collection", "Strict", "--judge", "rules", metrics=None
    )
    assert (by_model["passed"], by_rules["passed"], len(server.requests)) == (True, False, 1)


@pytest.mark.parametrize(("separate", "requests"), [("false", 1), ("true", 2)])
def test_collection_separate_requests_is_honoured(server, separate, requests):
    Path("evalr.toml").write_text(
        f'[collections.Two]\nmetrics = ["faithfulness", "bias"]\nseparate_requests = {separate}'
    )
    run_judge_json(join_lines(FAITHFUL_ROW), "--collection", "Two", *PRICED_JUDGE, metrics=None)
    assert len(server.requests) == requests


def test_the_judge_of_the_settings_is_the_default(server, monkeypatch):
    monkeypatch.setenv("EVALR_JUDGE", RECOMMENDED_JUDGE)
    assert f"judged by {RECOMMENDED_JUDGE}" in run_judge(join_lines(FAITHFUL_ROW)).stdout


def test_cost_is_measured_and_an_unknown_price_is_not_zero(server):
    assert "in all" in run_judge(join_lines(FAITHFUL_ROW), *PRICED_JUDGE).stdout
    assert (
        "cost unknown"
        in run_judge(join_lines(FAITHFUL_ROW), "--judge", "openai/our-own-model").stdout
    )


@pytest.mark.parametrize(
    ("amount", "text"),
    [(0, "$0.00"), (0.000012, "$0.000012"), (0.05, "$0.0500"), (1200, "$1,200.00")],
)
def test_only_zero_cost_is_formatted_as_zero(amount, text):
    assert format_cost(amount) == text


def test_rows_run_concurrently_within_the_limit_and_in_order(server, monkeypatch):
    monkeypatch.setenv("EVALR_MAX_CONCURRENCY", "3")
    arrivals, release_event = itertools.count(1), threading.Event()

    def block_first_row(request):
        if next(arrivals) == 9:
            release_event.set()
        if "90 working" in str(request.body):
            release_event.wait(60)

    server.respond = block_first_row
    results = run_judge_json(join_lines(UNFAITHFUL_ROW, *[FAITHFUL_ROW] * 8), *PRICED_JUDGE)
    assert [(result["id"], result["passed"]) for result in results] == [
        (n, n > 1) for n in range(1, 10)
    ]
    assert 1 < server.most_at_once <= 3


def test_secrets_and_personal_data_are_masked(server):
    key = "sk-proj-" + "aB3dE6gH9" * 5
    row = UNFAITHFUL_ROW | {
        "actual_output": f"Mail ann@example.org the key {key} in 90 working days."
    }
    run = run_judge(join_lines(row), "--json", *PRICED_JUDGE)
    assert '"passed": false' in run.stdout
    assert key not in str(server.requests[0].body) + run.output
    assert "ann@example.org" not in run.output


def test_unavailable_judge_is_retried(use_scripted_judge):
    replies = [JudgeUnavailableError("Loading.", retry_after=0, attempted=False)] * 10
    replies += [JudgeUnavailableError("Busy.", retry_after=0)] * 2
    use_scripted_judge(lambda question: replies.pop(0) if replies else None)
    run = run_judge(join_lines(FAITHFUL_ROW), "--fail-under", "1")
    assert run.exit_code == 0
    assert run.stdout.count("Waiting for the judge. Loading.") == 1


def test_persistent_outage_is_not_retried_for_every_row(use_scripted_judge, monkeypatch):
    monkeypatch.setenv("EVALR_MAX_CONCURRENCY", "1")
    unavailable_judge = use_scripted_judge(
        lambda question: JudgeUnavailableError("Down.", retry_after=0)
    )
    assert [result["error"] for result in run_judge_json(join_lines(*[FAITHFUL_ROW] * 5))] == [
        "Down."
    ] * 5
    assert len(unavailable_judge.requests) == 4 + 4


def test_markup_and_control_characters_are_escaped():
    row = UNFAITHFUL_ROW | {"id": "[/bold] :smile: \x1b]0;title\x07\u202e", "label": "\x9b2J"}
    output = run_judge(join_lines(row)).stdout
    assert "[/bold] :smile: \\x1b]0;title\\x07\\u202e" in output
    assert not set(output) & set("\x1b\x07\x9b\u202e")


def test_progress_goes_to_the_terminal_when_json_is_piped():
    Path("cases.jsonl").write_text(join_lines(FAITHFUL_ROW, UNFAITHFUL_ROW))
    controller, terminal = pty.openpty()
    command = [sys.executable, "-c", "from evalr_tracing.cli import main; main()", "judge"]
    command += ["cases.jsonl", "--metrics", "faithfulness", "--json"]
    environment = os.environ | {"TERM": "xterm"}
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=terminal, env=environment) as run:
        os.close(terminal)
        terminal_output = b""
        with suppress(OSError):  # Linux raises EIO once the other end is closed
            while chunk := os.read(controller, 4096):
                terminal_output += chunk
        os.close(controller)
        assert [json.loads(line)["passed"] for line in run.stdout] == [True, False]
    assert b"Judging" in terminal_output
    assert b"2/2" in terminal_output
