"""Adapt deepeval's metric objects to the `Metric` interface."""

import asyncio
import copy
import math
from dataclasses import replace
from enum import Enum
from typing import Any

lazy import deepeval
lazy from deepeval import test_case
lazy from deepeval.metrics.utils import copy_metrics

from evalr_tracing._concurrency.user_code import call_user_function
from evalr_tracing._cost.meter import reserve_cost
from evalr_tracing._cost.policy import CostPolicy
from evalr_tracing._model.cases import Case, ConversationalTestCase, LLMTestCase, ToolCall, Turn
from evalr_tracing._model.errors import EvaluationError
from evalr_tracing._model.scores import MetricResult
from evalr_tracing._model.signatures import get_signature
from evalr_tracing._model.text import to_snake_case
from evalr_tracing._privacy.pii import redact_text
from evalr_tracing.metrics.base import ComputedMetric


def is_deepeval_metric(candidate: object) -> bool:
    return not _get_deepeval_bases(candidate).isdisjoint({"BaseMetric", "BaseConversationalMetric"})


class DeepevalMetric(ComputedMetric):
    """One of deepeval's metrics, with its own model, prompts and threshold."""

    def __init__(self, original: Any) -> None:
        super().__init__(name=_get_score_name(original))
        self._original = original
        self.multi_turn = "BaseConversationalMetric" in _get_deepeval_bases(original)
        self.required_fields = ("turns",) if self.multi_turn else ("input",)
        if original.threshold is not None:
            self.threshold = original.threshold
        if original.model is not None and not original.using_native_model:
            model_name = str(original.evaluation_model or type(original.model).__name__)
            self.cost_policy = CostPolicy("self_metered", unpriced_models=(model_name,))

    def _get_version_inputs(self) -> object:
        options = get_signature(type(self._original).__init__).parameters
        settings = [
            (option, value)
            for option in (*options, "evaluation_model")
            if _has_stable_repr(value := getattr(self._original, option, None))
        ]
        return deepeval.__version__, type(self._original).__name__, settings

    async def measure(self, case: Case) -> list[MetricResult]:
        async with reserve_cost(None) as reservation:
            # In a thread, since even deepeval's async path often calls a model that blocks.
            metric = await call_user_function(self._copy_metric)
            try:
                await call_user_function(_run_metric, metric, case)
                reservation.cost = metric.evaluation_cost
            finally:
                if _is_built_in(metric) and metric.model is None:
                    reservation.cost = 0.0
        if (
            metric.error
            or metric.skipped
            or metric.score is None
            or not math.isfinite(metric.score)
        ):
            cause = redact_text(str(metric.error or f"its score is {metric.score}"))
            raise EvaluationError(f"{self.name} gave no score: {cause}")
        result = self._build_result(
            metric.score, redact_text(str(metric.reason)) if metric.reason else None
        )
        passed = metric.is_successful()
        return [
            replace(
                result,
                passed=None if passed is None else bool(passed),
                confidence=getattr(metric, "confidence", None),
                evaluator="deepeval",
            )
        ]

    def _copy_metric(self) -> Any:
        """deepeval stores results on the metric, so evaluations cannot share one."""
        if _is_built_in(self._original):
            return copy_metrics([self._original])[0]
        # copy_metrics expects an attribute named after each argument, which a user's may lack.
        metric = copy.copy(self._original)
        for name, value in vars(self._original).items():
            if isinstance(value, list | dict | set):
                setattr(metric, name, copy.copy(value))
        return metric


def _run_metric(metric: Any, case: Case) -> None:
    converted = _convert_case(case.model_copy(deep=True))
    # deepeval's own models create a client for each call. A user's may keep an async client, which
    # would not outlive this thread's loop.
    metric.async_mode = bool(metric.async_mode and metric.using_native_model)
    if not metric.async_mode:
        try:
            metric.measure(converted, **_get_quiet_options(metric.measure))
            return
        except NotImplementedError:  # the metric or its model is only async
            metric.async_mode = True
    asyncio.run(metric.a_measure(converted, **_get_quiet_options(metric.a_measure)))


def _get_quiet_options(method: Any) -> dict[str, bool]:
    has_indicator = "_show_indicator" in get_signature(method).parameters
    return {"_show_indicator": False} if has_indicator else {}


def _convert_case(case: Case) -> Any:
    if isinstance(case, ConversationalTestCase):
        turns = [test_case.Turn(**_convert_fields(turn)) for turn in case.turns]
        return test_case.ConversationalTestCase(**_convert_fields(case) | {"turns": turns})
    converted = test_case.LLMTestCase(**_convert_fields(case))
    if case.steps is not None:
        converted._trace_dict = _build_trace_dict(case)  # which deepeval's agent metrics read
    return converted


def _convert_fields(model: Case | Turn) -> dict[str, Any]:
    fields = {name: value for name, value in model if value is not None and name != "steps"}
    if not isinstance(model, ConversationalTestCase) and "retrieval_context" in fields:
        fields["retrieval_context"] = model.passages
    for name in fields.keys() & {"tools_called", "expected_tools"}:
        fields[name] = list(map(_convert_tool_call, fields[name]))
    if servers := fields.get("mcp_servers"):
        fields["mcp_servers"] = [test_case.MCPServer(**dict(server)) for server in servers]
    return fields


def _convert_tool_call(tool_call: ToolCall) -> Any:
    fields = dict(tool_call) | {"type": "MCP" if tool_call.type == "MCP" else "FUNCTION"}
    return test_case.ToolCall(**fields)


def _build_trace_dict(case: LLMTestCase) -> dict[str, Any]:
    children = [
        {
            "name": step.name,
            "type": "retriever" if step.type == "RETRIEVER" else "tool",
            "input": step.input_parameters or {},
            "output": step.output,
            "error": step.error,
            "children": [],
        }
        for step in case.steps or ()
    ]
    root = {"name": case.name or "agent", "type": "agent", "children": children}
    return root | {"input": case.input, "output": case.actual_output}


def _get_score_name(metric: Any) -> str:
    """`Tone [GEval]` becomes `tone`. An unnamed metric is named after its class."""
    name = str(metric.__name__).partition(" [")[0]
    if name in ("Base Metric", "Base Conversational Metric"):
        name = type(metric).__name__.removesuffix("Metric")
    return to_snake_case(name)


def _get_deepeval_bases(candidate: object) -> set[str]:
    return {c.__name__ for c in type(candidate).__mro__ if c.__module__.startswith("deepeval.")}


def _is_built_in(metric: object) -> bool:
    return type(metric).__module__.startswith("deepeval.")


def _has_stable_repr(value: object) -> bool:
    """Whether its repr is the same in every process."""
    if isinstance(value, list | tuple):
        return all(map(_has_stable_repr, value))
    return isinstance(value, str | int | float | Enum)
