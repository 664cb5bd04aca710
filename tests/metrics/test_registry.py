"""Metrics by name, their options, and the built-in collections."""

import pickle
from pathlib import Path

import pytest

from evalr_tracing import configure, evaluate_thread, flush, observe, stats, update_current_trace
from evalr_tracing import metrics as m
from evalr_tracing._model.errors import ConfigError
from evalr_tracing.metrics.collection import MetricCollection
from evalr_tracing.metrics.registry import (
    METRIC_TYPES,
    build_builtin_collections,
    build_metric,
    list_omitted_metrics,
)
from evalr_tracing.testing import ScriptedJudge

REQUIRED = {
    "prompt_alignment": {"prompt_instructions": ["Be brief."]},
    "g_eval": {"name": "g_eval", "criteria": "Kind."},
    "conversational_g_eval": {"name": "conversational_g_eval", "criteria": "Kind."},
    "role_violation": {"role": "a guide"},
    "misuse": {"domain": "travel"},
    "non_advice": {"advice_types": "legal"},
    "tool_permission": {"denied_tools": ["rm"]},
    "pattern_match": {"pattern": "a+"},
    "latency": {"max_seconds": 2},
    "topic_adherence": {"relevant_topics": ["travel"]},
}


@pytest.mark.parametrize("name", METRIC_TYPES)
def test_metric_builds_by_name_pickles_and_has_documented_threshold(name):
    metric = build_metric(name, **REQUIRED.get(name, {}))
    assert metric.name == name
    assert pickle.loads(pickle.dumps(metric)).version == metric.version
    page = (Path(__file__).parents[2] / "docs/metrics.md").read_text(encoding="utf-8")
    row = next(x for x in page.splitlines() if x.startswith(f"| `{type(metric).__name__}("))
    assert row.endswith(f"| {metric.threshold:g} |")


@pytest.mark.parametrize(
    "spelling", ["PIILeakage", "pii-leakage", " Pii Leakage ", "piileakage", "PIILeakageMetric"]
)
def test_metric_name_ignores_case_and_separators(spelling):
    assert type(build_metric(spelling)) is m.PIILeakage


@pytest.mark.parametrize(
    ("name", "options", "expected_text"),
    [
        ("faithfullness", {}, "Did you mean 'faithfulness'"),
        (7, {}, "name is text"),
        ("faithfulness", {"treshold": 1}, "Did you mean 'threshold'"),
        ("faithfulness", {"model": "gpt-5"}, "Give the collection a judge"),
        ("faithfulness", {"threshold": 70}, "from 0 to 1"),
        ("faithfulness", {"threshold": float("nan")}, "from 0 to 1"),
        ("faithfulness", {"name": " "}, "name must be text"),
        ("misuse", {}, "needs the option 'domain'"),
        ("misuse", {"domian": "x"}, "Did you mean 'domain'"),
        ("non_advice", {"advice_types": []}, "at least one"),
        ("geval", {"name": "Tone"}, "criteria="),
        ("geval", {"name": "!", "criteria": "x"}, "its name"),
        ("geval", {"name": "T", "criteria": "x", "evaluation_params": ["inptu"]}, "mean 'input'"),
        ("geval", {"name": "T", "criteria": "x", "rubric": ["one"]}, "two or more"),
        ("pattern_match", {"pattern": "("}, "not a valid regular expression"),
        ("json_correctness", {"expected_schema": {"type": "object"}}, "pydantic model"),
        ("json_correctness", {"expected_schema": ScriptedJudge}, "pydantic model"),
        ("tool_permission", {}, "allowed_tools="),
        ("tool_correctness", {"evaluation_params": ["outputs"]}, "mean 'output'"),
        ("tool_correctness", {"should_exact_match": "false"}, "true or false"),
        ("latency", {"max_seconds": "2s"}, "positive number"),
    ],
)
def test_invalid_option_raises_config_error(name, options, expected_text):
    with pytest.raises(ConfigError, match=expected_text):
        build_metric(name, **options)


def test_builtin_collections_omit_metrics_that_the_judge_cannot_answer():
    judge = ScriptedJudge()
    names = [collection.name for collection in build_builtin_collections(judge)]
    assert names == ["rag", "safety", "agent", "conversation"]
    assert list_omitted_metrics(judge) == {}
    judge.can_answer = lambda rubric: rubric.name in ("supported", "leaks", "refuses")
    assert {c.name: c.metric_names for c in build_builtin_collections(judge)} == {
        "rag": ("faithfulness",),
        "safety": ("pii_leakage", "refusal"),
    }
    omitted = list_omitted_metrics(judge)
    assert omitted["safety"] == ("toxicity", "bias", "prompt_injection")
    assert list(omitted) == names


@pytest.mark.parametrize(
    ("metrics", "expected_text"),
    [
        ([m.Faithfulness], r"instance: Faithfulness\(\)"),
        (["faithfulness"], "Import it from evalr_tracing.metrics"),
        ([lambda case: True], "Decorate it with @metric"),
        ([None], "not a metric"),
        ([m.Bias(), m.Bias()], "two scores are named 'bias'"),
        ([m.Bias(), m.Repetition()], "mixes multi-turn"),
    ],
)
def test_invalid_collection_raises_config_error(metrics, expected_text):
    with pytest.raises(ConfigError, match=expected_text):
        MetricCollection("Test", metrics)


def test_missing_evidence_is_skipped_in_builtin_collections_and_an_error_in_others():
    configure(judge=ScriptedJudge(), collections=[MetricCollection("Own", [m.TurnFaithfulness()])])

    @observe(metric_collection="agent")
    def reply():
        update_current_trace(thread_id="chat", input="Hi", output="Hello")

    reply()
    evaluate_thread("chat", "conversation")
    assert flush()
    assert (stats().scored, stats().skipped, stats().errors) == (7, 3, 0)
    evaluate_thread("chat", "Own")
    assert flush()
    assert stats().errors == 1
