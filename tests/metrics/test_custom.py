"""Functions and evaluators as metrics."""

import asyncio
import sys
import threading
from typing import Literal

import numpy as np
import pytest
from pydantic import BaseModel

from evalr_tracing._cost.meter import CostMeter
from evalr_tracing._cost.policy import CostPolicy
from evalr_tracing._model.errors import ConfigError, EvaluationError
from evalr_tracing._model.verdicts import Verdict
from evalr_tracing.metrics import ExactMatch
from evalr_tracing.metrics.custom import metric, to_metric
from evalr_tracing.test_case import ConversationalTestCase, LLMTestCase
from tests.support.scoring import run_metric, run_metrics

CASE = LLMTestCase(input="Hi", actual_output="Hello", expected_output="Hello", tags=["a"])
Chat = ConversationalTestCase


class Review(BaseModel):
    polite: bool = True
    tone: Literal["warm", "cold"] = "warm"
    note: str | None = None
    depth: float | None = None


class Reviewer:
    name, version, verdict_type = "reviewer", "3", Review
    cost_policy = CostPolicy("declared", unpriced_models=("own/model",))

    def __init__(self, inputs=LLMTestCase):
        self.inputs = inputs

    async def evaluate(self, case):
        return Verdict(
            value=Review(), confidence={"polite": 0.8}, evaluator=self.name, version="3", cost=0.25
        )


def build_constant_metric(value, **options):
    return metric(lambda case: value, name="mine", **options)


@pytest.mark.parametrize(
    ("returned", "value", "data_type", "passed"),
    [
        (True, True, "BOOLEAN", True),
        (np.bool_(False), False, "BOOLEAN", False),
        (1, 1.0, "NUMERIC", True),
        (0.6, 0.6, "NUMERIC", False),
        (np.float32(0.75), 0.75, "NUMERIC", True),
    ],
)
def test_bool_or_number_becomes_a_score(returned, value, data_type, passed):
    result = run_metric(build_constant_metric(returned, threshold=0.7), CASE)
    assert (result.value, result.data_type) == (value, data_type)
    assert type(result.value) is type(value)
    assert result.passed is passed


@pytest.mark.parametrize(
    "returned", [float("nan"), 1.5, -1, None, "good", np.ones(2), Review(depth=float("inf"))]
)
def test_invalid_return_value_is_an_error(returned):
    with pytest.raises(EvaluationError, match="mine"):
        run_metric(build_constant_metric(returned), CASE)


def test_verdict_scores_are_prefixed_with_the_metric_name():
    @metric
    async def first(case):
        return Review(note="Ask ann.lee@gmail.com")

    outcomes = run_metrics([first, build_constant_metric(Review())], CASE)
    assert {result.name: result.value for results in outcomes.values() for result in results} == {
        "first.polite": True,
        "first.tone": "warm",
        "first.note": "Ask [email address]",
        "mine.polite": True,
        "mine.tone": "warm",
    }


def test_decorated_function_stays_callable():
    @metric(threshold=0.9)
    def short(case, limit=10):
        """Is it short?"""
        return len(case.actual_output) < limit

    assert (short(CASE), short(CASE, limit=2)) == (True, False)
    assert (short.name, short.__name__, short.__doc__) == ("short", "short", "Is it short?")


@pytest.mark.parametrize(
    ("annotation", "multi_turn"),
    [
        (ConversationalTestCase, True),
        ("ConversationalTestCase", True),
        ("not_imported.ConversationalTestCase", True),
        ("Chat", True),
        (LLMTestCase, False),
        ("LLMTestCase", False),
    ],
)
def test_annotation_makes_a_metric_multi_turn(annotation, multi_turn):
    def mine(case: annotation):
        return True

    assert metric(mine).multi_turn is multi_turn


def test_version_changes_with_the_source():
    one = metric(lambda case: 1, name="mine")
    other = metric(lambda case: 0, name="mine")
    assert run_metric(one, CASE).version != run_metric(other, CASE).version


def test_sync_function_runs_off_the_event_loop():
    thread_metric = metric(
        lambda _: threading.current_thread() is not threading.main_thread(), name="x"
    )
    assert run_metric(thread_metric, CASE).value is True


def test_mutating_the_case_affects_no_other_metric():
    @metric
    async def mutate_case(case):
        case.actual_output = ""
        case.tags.clear()
        return True

    assert run_metrics([mutate_case, ExactMatch()], CASE)["exact_match"][0].passed
    assert CASE.tags == ["a"]


async def raise_cancelled(case):
    raise asyncio.CancelledError


async def raise_stop_iteration(case):
    return next(iter(()))


@pytest.mark.parametrize(
    "broken",
    [
        lambda _: 1 / 0,
        lambda _: sys.exit(),
        lambda _: next(iter(())),
        raise_stop_iteration,
        raise_cancelled,
    ],
)
def test_raising_metric_affects_no_other_metric(broken):
    outcomes = run_metrics([metric(broken, name="broken"), ExactMatch()], CASE)
    assert isinstance(outcomes["broken"], EvaluationError)
    assert outcomes["exact_match"][0].passed


@pytest.mark.parametrize(
    ("build_invalid", "expected_text"),
    [
        (lambda: metric("tone"), "name='tone'"),
        (lambda: metric(lambda case: True), "has no name"),
        (lambda: metric(lambda a, b: True, name="x"), "one argument"),
        (lambda: to_metric(Reviewer(inputs=Review)), "takes Review"),
    ],
)
def test_invalid_definition_raises_config_error(build_invalid, expected_text):
    with pytest.raises(ConfigError, match=expected_text):
        build_invalid()


def test_evaluator_gives_one_score_per_field_and_records_cost():
    with CostMeter() as meter:
        polite, tone = run_metrics([Reviewer()], CASE)["reviewer"]
    assert (polite.name, polite.confidence, polite.version) == ("review.polite", 0.8, "3")
    assert (tone.value, meter.cost) == ("warm", 0.25)
    assert to_metric(Reviewer()).cost_policy.unpriced_models == ("own/model",)
    assert to_metric(Reviewer(inputs=ConversationalTestCase)).multi_turn
