"""`judge` obeys the budget, and unlimited spending is reported."""

import json
import re
from pathlib import Path

import pytest

from evalr_tracing import Budget, MetricCollection, configure, flush
from evalr_tracing._model.errors import RECOMMENDED_JUDGE, ConfigError
from evalr_tracing.judges import ChatJudge
from evalr_tracing.metrics import Faithfulness
from evalr_tracing.queries import History
from tests.cli.test_doctor import run_doctor
from tests.support.dashboard import PASSAGE, configure_collections, record_answer
from tests.support.judge_command import FAITHFUL_ROW, join_lines, run_judge
from tests.support.model_server import ModelServer

ROWS = join_lines(*[FAITHFUL_ROW] * 30)
COLLECTION = '[collections.Answers]\nmetrics = ["faithfulness"]\n'


@pytest.fixture(autouse=True)
def server(monkeypatch):
    with ModelServer() as model_server:
        monkeypatch.setenv("OPENAI_BASE_URL", model_server.url)
        monkeypatch.setenv("OPENAI_API_KEY", "test")
        yield model_server


def write_settings(text, judge=RECOMMENDED_JUDGE):
    Path("evalr.toml").write_text(f'judge = "{judge}"\n{text}')


@pytest.mark.parametrize(
    "budgets",
    [
        "[budget]\nmax_evaluations = 5\npace = true",
        "budget = { max_evaluations = 5 }\n[budget]\nmax_evaluations = 9",
        "budget = { max_evaluations = 9 }\n[budget]\nmax_evaluations = 5",
    ],
)
def test_each_run_stops_at_max_evaluations_and_fails(server, budgets):
    write_settings(COLLECTION + budgets)
    for expected_count in (5, 10):
        run = run_judge(ROWS, "--collection", "Answers", "--fail-under", "0.1", metrics=None)
        assert (run.exit_code, len(server.requests)) == (1, expected_count)
    assert "5 cases judged" in run.stdout
    assert "Stopped early, with 25 rows not judged" in run.stdout
    assert run.stdout.count("exhausted for this run (max_evaluations=5)") == 1
    assert not Path(".evalr").exists()


def test_run_that_fits_the_budget_passes():
    write_settings("[budget]\nmax_evaluations = 30\nmax_cost = 1")
    assert run_judge(ROWS, "--fail-under", "1").exit_code == 0


def test_concurrent_rows_never_exceed_max_cost(server):
    write_settings("")
    run_judge(join_lines(FAITHFUL_ROW))
    row_cost = server.list_cost(RECOMMENDED_JUDGE)
    write_settings(f"[budget]\nmax_cost = {160 * row_cost}")
    run = run_judge(ROWS * 6, "--json")
    errors = [json.loads(line)["error"] for line in run.stdout.splitlines()]
    assert len(errors) == 180
    # Only one reservation fits at a time, so the other rows wait for its actual cost.
    assert 8 < errors.count(None) == len(server.requests) - 1 < 160
    assert "max_cost=" in errors[-1]


def test_unpriced_model_is_rejected_under_max_cost(server):
    write_settings("[budget]\nmax_cost = 1", judge="openai/own-model")
    with pytest.raises(ConfigError, match="price of 'openai/own-model' is unknown"):
        run_judge(ROWS)
    assert server.requests == []


@pytest.mark.parametrize(
    ("price", "budget", "own_budget", "is_expected"),
    [
        ((1, 2), None, None, True),
        (None, Budget(pace=True), None, True),
        ((0, 0), None, None, False),
        ((1, 2), Budget(max_cost=1), None, False),
        ((1, 2), None, Budget(max_evaluations=1), False),
    ],
)
def test_configure_warns_of_unlimited_spending(log, price, budget, own_budget, is_expected):
    judge = ChatJudge("openai/own-model", price=price)
    collection = MetricCollection("Answers", [Faithfulness()], judge=judge, budget=own_budget)
    configure(collections=[collection], budget=budget)
    assert ["collections: Answers. Set budget=" in w for w in log.warnings] == [True] * is_expected


def test_doctor_warns_only_without_a_limit():
    write_settings("")
    assert "No budget limits" in run_doctor()["warning"]
    assert "Projected spend: unknown" in run_doctor()["warning"]
    write_settings("[budget]\nmax_cost = 1")
    assert "budget" not in run_doctor()["warning"]


def test_doctor_projects_from_traffic_and_then_from_spending(server):
    def record_answers(judge):
        configure_collections(judge=judge)
        for _ in range(3):
            record_answer(PASSAGE)
        assert flush()

    def get_projection(pattern):
        return float(re.search(pattern, run_doctor()["warning"])[1])

    record_answers("rules")
    write_settings(COLLECTION)
    upper_bound = get_projection(r"up to about \$([\d.]+) a day for 72 evaluations")
    assert server.requests == []
    record_answers(RECOMMENDED_JUDGE)
    with History() as history:
        [usage] = history.spending()
    projected = get_projection(r"\$([\d.]+) a day, from the cost of the last 1 h")
    assert upper_bound > projected == pytest.approx(24 * usage.cost, rel=0.05)
