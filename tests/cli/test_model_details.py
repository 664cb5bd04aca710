"""Unknown costs, reasoning, omitted metrics and a full store, in commands and the dashboard."""

import json
from contextlib import closing

import httpx2
import pytest

from evalr_tracing import Budget, MetricCollection, configure, current_trace_id, flush, span
from evalr_tracing._store import schema
from evalr_tracing._store.database import Store
from evalr_tracing.judges import ChatJudge
from evalr_tracing.metrics import Faithfulness, PIILeakage
from evalr_tracing.queries import Filter, History
from evalr_tracing.testing import ScriptedJudge
from tests.support.dashboard import (
    AUTHORIZATION,
    PASSAGE,
    get_page_text,
    record_answer,
    serve_dashboard,
)
from tests.support.model_server import ModelServer
from tests.support.stored_commands import run_command


def get_command_text(*arguments):
    return " ".join(run_command(*arguments).stdout.split())


def load_page(path):
    with serve_dashboard() as base_url:
        response = httpx2.get(base_url + path, headers=AUTHORIZATION, trust_env=False)
        return get_page_text(response.raise_for_status())


def record_span(**content):
    """Store one span with `content`, and return its trace id."""
    with span("call"):
        trace_id = current_trace_id()
    assert flush()
    with (
        History() as history,
        closing(Store(history.location, busy_timeout=10)) as store,
        store.begin_write() as db,
    ):
        db.execute(schema.spans.update().values(content=json.dumps(content)))
    return trace_id


@pytest.mark.parametrize("budget", [None, Budget(max_evaluations=100)], ids=["none", "limited"])
def test_cost_of_an_unpriced_judge_is_unknown(budget, monkeypatch):
    with ModelServer() as server:
        judge = ChatJudge("vllm/own-model", base_url=server.url)
        configure(
            collections=[MetricCollection("Answers", [Faithfulness()])], judge=judge, budget=budget
        )
        record_answer(PASSAGE)
        assert flush(30)
        doctor, overview = get_command_text("doctor"), load_page("/")
        assert "Cost: unknown." in get_command_text("rejudge", "Answers", "--yes")
    assert "Cost: unknown. The cost of 1 call is unknown." in doctor
    assert "Spend Unknown" in overview
    assert "$0.00" not in doctor + overview
    with History() as history:
        assert [usage.cost for usage in history.spending()] == [None]


def test_partly_known_cost_is_a_lower_bound():
    budget = Budget(max_evaluations=100)
    configure(budget=budget)
    budget.spend(0.25)
    budget.spend(None)
    assert "Cost: at least $0.25." in get_command_text("doctor")


@pytest.mark.parametrize(
    ("content", "cost", "text"),
    [
        ({"model": "own-model", "input_tokens": 5}, None, "unknown"),
        ({"model": "own-model", "cost": 0.000012}, 0.000012, "$0.000012"),
        ({"model": "own-model", "cost": 0}, 0, "$0.00"),
    ],
)
def test_model_span_shows_its_cost_or_unknown(content, cost, text):
    trace_id = record_span(**content)
    assert f"cost {text}" in get_command_text("trace", trace_id)
    assert f"Cost {text}" in load_page(f"/trace?id={trace_id}")
    span_line = run_command("trace", trace_id, "--json").stdout.splitlines()[-1]
    assert json.loads(span_line)["content"]["cost"] == cost


def test_reasoning_is_shown_apart_from_the_output():
    trace_id = record_span(output="Five days.", reasoning="Check <the> policy.")
    assert "output Five days. reasoning Check <the> policy." in get_command_text("trace", trace_id)
    page = load_page(f"/trace?id={trace_id}")
    assert "Reasoning Check <the> policy. Output Five days." in page
    assert "Cost" not in page


def test_omitted_builtin_metrics_are_reported():
    record_answer("You are an idiot.", collection="safety")
    assert flush(30)
    message = "safety does not check toxicity, bias, prompt_injection."
    assert message in get_command_text("report")
    assert message in load_page("/")
    lines = map(json.loads, run_command("report", "--json").stdout.splitlines())
    assert [line for line in lines if line["type"] == "omitted_metrics"] == [
        {
            "type": "omitted_metrics",
            "collection": "safety",
            "metrics": ["toxicity", "bias", "prompt_injection"],
        }
    ]
    with History() as history:
        assert history.report(Filter(metric="refusal")).omitted_metrics == {}


@pytest.mark.parametrize(
    "settings",
    [
        {"judge": ScriptedJudge()},
        {"collections": [MetricCollection("safety", [PIILeakage(), Faithfulness()])]},
        {"collections": [MetricCollection("safety", [PIILeakage()])]},
    ],
    ids=["capable judge", "other metrics", "fewer metrics"],
)
def test_no_omitted_metrics_for_a_capable_judge_or_a_replaced_collection(settings):
    configure(**settings)
    record_answer(PASSAGE, collection="safety")
    assert flush(30)
    output = get_command_text("report")
    assert "pii_leakage" in output
    assert "does not check" not in output


@pytest.mark.parametrize(("limit", "is_full"), [("1kB", True), ("1GB", False)])
def test_full_store_is_reported(limit, is_full):
    configure(max_store_size=limit)
    record_answer(PASSAGE, collection="safety")
    assert flush()
    for text in (get_command_text("doctor"), load_page("/")):
        assert ("scores are kept, but no new trace, turn or case is" in text) == is_full
