"""`doctor` reports each cause of missing scores, and has no side effects."""

import json
import socket
import sys
from datetime import timedelta
from pathlib import Path

import pytest
from typer.testing import CliRunner

from evalr_tracing import Budget, configure, flush, observe, update_current_span
from evalr_tracing.cli import app
from evalr_tracing.queries import History


@pytest.fixture(autouse=True)
def isolate_imports(monkeypatch):
    monkeypatch.setattr(sys, "path", sys.path.copy())
    yield
    sys.modules.pop("shop", None)


@pytest.fixture
def listener():
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.setblocking(False)
        yield server


def run_doctor(*arguments):
    """Return the concatenated details of the checks, by status."""
    result = CliRunner().invoke(app, ["doctor", *arguments, "--json"], catch_exceptions=False)
    details = {"ok": "", "warning": "", "problem": ""}
    for check in map(json.loads, result.stdout.splitlines()):
        details[check["status"]] += check["detail"] + "\n"
    assert result.exit_code == bool(details["problem"])
    return details


def record_requests(requests=1, *, with_case=True, **settings):
    @observe(metric_collection="safety")
    def answer():
        if with_case:
            update_current_span(input="Hello", output="Hi.")

    configure(**settings)
    for _ in range(requests):
        answer()
    flush()


def test_working_setup_has_no_problem():
    record_requests()
    assert "holds 2 scores" in run_doctor()["ok"]
    assert "Found no problem" in CliRunner().invoke(app, ["doctor"]).stdout


def test_missing_store_is_reported_and_not_created():
    assert f"There is none at {Path.cwd()}" in run_doctor()["problem"]
    assert list(Path().iterdir()) == []


@pytest.mark.parametrize(
    ("toml", "message"),
    [
        ("enabled = false", "enabled is false"),
        ("sample_rate = 0", "sample_rate is 0"),
        ("sample_rat = 1", "Did you mean 'sample_rate'"),
        ('judge = "openai/any-model"', "Set OPENAI_API_KEY"),
        ('store = "evalr.toml"', "not a database"),
    ],
)
def test_setting_that_prevents_scores_is_reported(toml, message, monkeypatch):
    monkeypatch.delenv("OPENAI_API_KEY", raising=False)
    monkeypatch.delenv("OPENAI_BASE_URL", raising=False)
    Path("evalr.toml").write_text(toml)
    assert message in run_doctor()["problem"]


def test_omitted_builtin_metrics_are_a_warning_unless_the_judge_answers_them(monkeypatch):
    assert "safety does not check toxicity, bias, prompt_injection." in run_doctor()["warning"]
    Path("evalr.toml").write_text('[collections.safety]\nmetrics = ["pii_leakage"]')
    assert "safety does not" not in run_doctor()["warning"]
    monkeypatch.setenv("EVALR_JUDGE", "openai/any-model")
    monkeypatch.setenv("OPENAI_API_KEY", "test")
    assert "does not check" not in run_doctor()["warning"]


def test_recorded_failure_reasons_are_reported():
    record_requests(with_case=False)
    details = run_doctor()
    assert "holds no score" in details["problem"]
    assert "test case" in details["warning"]


def test_exhausted_budget_is_a_problem():
    record_requests(3, budget=Budget(max_evaluations=2, period=timedelta(days=3650)))
    assert "2 of 2 evaluations" in run_doctor()["problem"]


@pytest.mark.parametrize("name", ["shop", "shop.py", "shop:create"])
def test_settings_in_code_are_read_without_judging_or_showing_a_key(name, listener):
    url = f"http://127.0.0.1:{listener.getsockname()[1]}"
    record_requests(record_only=True)
    Path("shop.py").write_text(
        "from evalr_tracing import configure\n"
        "from evalr_tracing.judges import ChatJudge\n"
        "def create():\n"
        f"    judge = ChatJudge('openai/x', base_url='{url}', api_key='hunter2hunter2')\n"
        "    configure(judge=judge, record_only=False)\n"
        "    open('went-on', 'w')\n" + "create()" * (":" not in name)
    )
    details = run_doctor(name)
    assert "openai/x is set up" in details["ok"]
    assert "collection:safety: 1 waiting" in "".join(details.values())
    assert "hunter2" not in str(details)
    assert not Path("went-on").exists()
    with pytest.raises(BlockingIOError):
        listener.accept()
    with History() as history:
        assert [(queue.count, queue.running) for queue in history.backlog()] == [(1, 0)]


def test_module_import_error_is_reported():
    assert "shop cannot be imported. ModuleNotFoundError" in run_doctor("shop")["problem"]
