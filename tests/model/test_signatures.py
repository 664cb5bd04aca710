"""Inspecting a user's function neither raises on its annotations nor forces a lazy import."""

import sys
from textwrap import dedent

import pytest
from pydantic import BaseModel

from evalr_tracing import Alert, FunctionEvaluator, LLMTestCase, MetricCollection, metric
from tests.support.scoring import run_metric

IMPORTS = """
from functools import partial, wraps
from typing import TYPE_CHECKING

from evalr_tracing.metrics import ExactMatch

lazy import heavy_module
lazy from heavy_module import Heavy

if TYPE_CHECKING:
    from absent_module import Unknown
"""
CASE = LLMTestCase(actual_output="Yes", expected_output="Yes")

each_annotation = pytest.mark.parametrize(
    "annotation", ["Unknown", "Heavy", "heavy_module.Heavy", "list[Heavy] | None", "Owner"]
)


class Review(BaseModel):
    polite: bool = True


def create_function_evaluator(function):
    return FunctionEvaluator(function, verdict_type=Review, name="review")


@pytest.fixture
def execute_module(tmp_path, monkeypatch):
    """Execute source as a module. Afterwards, assert that `heavy_module` was never imported."""
    (tmp_path / "heavy_module.py").write_text("class Heavy: pass")
    monkeypatch.syspath_prepend(tmp_path)

    def execute(source, **namespace):
        namespace["__name__"] = "user_module"
        exec(IMPORTS + dedent(source), namespace)
        return namespace

    yield execute
    assert sys.modules.pop("heavy_module", None) is None


@each_annotation
@pytest.mark.parametrize(
    "register",
    [
        lambda function: metric(function, name="check"),
        lambda function: create_function_evaluator(function).inputs,
        lambda function: Alert("check", notify=function),
    ],
    ids=["metric", "FunctionEvaluator", "Alert"],
)
def test_annotations_of_callables_are_not_evaluated(execute_module, register, annotation):
    source = f"""
        class Owner:
            def check(value: {annotation}) -> {annotation}: ...

            def __call__(self, value: {annotation}) -> {annotation}: ...

            registered = [register(check), register(partial(check))]
            registered.append(register(wraps(check)(lambda value: None)))

        Owner.registered += [register(Owner()), register(Owner().__call__)]
    """
    assert len(execute_module(source, register=register)["Owner"].registered) == 5


@each_annotation
def test_annotations_of_a_metric_subclass_are_not_evaluated(execute_module, annotation):
    source = f"""
        class Owner(ExactMatch):
            def __init__(self, option: {annotation} = None) -> None:
                super().__init__()
    """
    assert run_metric(execute_module(source)["Owner"](option=1), CASE).passed


@pytest.mark.parametrize(
    ("import_statement", "annotation"),
    [
        ("lazy from evalr_tracing import ConversationalTestCase as Chat", "Chat"),
        ("lazy import evalr_tracing", "evalr_tracing.ConversationalTestCase"),
        ("if TYPE_CHECKING: from evalr_tracing import *", "ConversationalTestCase"),
    ],
)
def test_unloaded_conversation_type_is_multi_turn(execute_module, import_statement, annotation):
    function = execute_module(f"{import_statement}\ndef check(case: {annotation}): ...")["check"]
    assert metric(function).multi_turn
    assert MetricCollection("Reviews", [create_function_evaluator(function)]).multi_turn
