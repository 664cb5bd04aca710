"""Metrics that need no judge."""

import re
from datetime import timedelta

import pytest
from pydantic import BaseModel

from evalr_tracing import metrics as m
from evalr_tracing._model.errors import EvaluationError
from evalr_tracing.test_case import LLMTestCase, ToolCall
from tests.support.scoring import run_metric


class Order(BaseModel):
    id: int
    total: float


def build_calls(names):
    return [ToolCall(name=name) for name in names]


@pytest.mark.parametrize(
    ("metric", "output", "passed", "expected_text"),
    [
        (m.JsonCorrectness(Order), '{"id": 1, "total": 2.5}', True, "expected form"),
        (m.JsonCorrectness(list[Order]), '[{"id": 1}]', False, '"0.total": Field required'),
        (m.JsonCorrectness(Order), '{"id": 1, "total": NaN}', False, "not JSON"),
        (m.JsonCorrectness(Order), "```json\n{}\n```", False, "not JSON"),
        (m.JsonCorrectness(), "[1]", True, "expected form"),
        (m.JsonCorrectness(), "", False, "not JSON"),
        (m.PatternMatch(r"[A-Z]-\d+"), " A-12\n", True, "matches"),
        (m.PatternMatch(r"[A-Z]-\d+"), "A-12 or so", False, '"A-12 or so"'),
        (m.PatternMatch(re.compile("yes"), ignore_case=True), "YES", True, "matches"),
        (m.PatternMatch(".*"), "", False, "empty"),
        (m.ExactMatch(), " Paris\n", True, "expected one"),
        (m.ExactMatch(), "Parts", False, "character 4"),
        (m.ExactMatch(), "Paris!", False, "character 6"),
    ],
)
def test_output_format_is_checked(metric, output, passed, expected_text):
    result = run_metric(metric, LLMTestCase(actual_output=output, expected_output="Paris"))
    assert (result.value, result.passed) == (float(passed), passed)
    assert expected_text in result.reason
    assert result.evaluator == metric.name


@pytest.mark.parametrize(("seconds", "value"), [(0, 1), (2, 1), (4, 0.5)])
def test_latency_fails_over_max_seconds(seconds, value):
    result = run_metric(m.Latency(timedelta(seconds=2)), LLMTestCase(completion_time=seconds))
    assert (result.value, result.passed) == (value, value == 1)


@pytest.mark.parametrize("seconds", [-1, float("nan"), None])
def test_latency_rejects_invalid_completion_time(seconds):
    with pytest.raises(EvaluationError, match="completion_time"):
        run_metric(m.Latency(2), LLMTestCase(completion_time=seconds))


@pytest.mark.parametrize(
    ("options", "fault_numbers"),
    [
        ({"allowed_tools": ["a", "b", "c"]}, []),
        ({"allowed_tools": {"a", "c"}}, [2]),
        ({"allowed_tools": []}, [1, 2, 3]),
        ({"denied_tools": "c"}, [3]),
        ({"allowed_tools": ["a", "b", "c"], "denied_tools": ["a"]}, [1]),
    ],
)
def test_one_denied_tool_fails(options, fault_numbers):
    result = run_metric(m.ToolPermission(**options), LLMTestCase(tools_called=build_calls("abc")))
    assert [fault.number for fault in result.faults] == fault_numbers
    assert result.passed is (not fault_numbers)


@pytest.mark.parametrize(
    ("options", "expected", "called", "value"),
    [
        ({}, "ab", "bxa", 1),
        ({}, "aa", "a", 0.5),
        ({}, "a", "", 0),
        ({}, "", "", 1),
        ({}, "", "a", 0),
        ({"should_consider_ordering": True}, "abcd", "bcda", 0.75),
        ({"should_consider_ordering": True}, "ab", "bxaxb", 1),
        ({"should_exact_match": True}, "ab", "ab", 1),
        ({"should_exact_match": True}, "ab", "ba", 0),
        ({"should_exact_match": True}, "ab", "abb", 0),
    ],
)
def test_tool_correctness_is_the_fraction_of_expected_calls(options, expected, called, value):
    case = LLMTestCase(tools_called=build_calls(called), expected_tools=build_calls(expected))
    result = run_metric(m.ToolCorrectness(**options), case)
    assert (result.value, result.passed) == (value, value == 1)


def test_tool_correctness_compares_evaluation_params():
    case = LLMTestCase(
        tools_called=[ToolCall(name="pay", input_parameters={"sum": 50})],
        expected_tools=[ToolCall(name="pay", input_parameters={"sum": 5})],
    )
    assert run_metric(m.ToolCorrectness(), case).passed
    result = run_metric(m.ToolCorrectness(evaluation_params=["input_parameters"]), case)
    assert result.reason == 'Expected call 1, "pay", differs in input_parameters.'


def test_version_changes_with_each_option():
    def get_versions():
        return [
            metric.version
            for metric in (
                *(m.Latency(1), m.Latency(2), m.JsonCorrectness(), m.JsonCorrectness(Order)),
                *(m.PatternMatch("a"), m.PatternMatch("a", ignore_case=True)),
                *(m.ToolPermission(["a"]), m.ToolPermission(denied_tools=["a"])),
                *(m.ToolCorrectness(), m.ToolCorrectness(should_exact_match=True)),
            )
        ]

    assert get_versions() == get_versions()
    assert len(set(get_versions())) == 10


def test_duplicate_call_is_reported_at_its_later_index():
    case = LLMTestCase(tools_called=build_calls("abb"), expected_tools=build_calls("ab"))
    result = run_metric(m.ToolCorrectness(should_exact_match=True), case)
    assert result.reason == 'Tool call 3, "b", was not expected.'
