"""Metrics of an agent's task completion and tool use."""

from collections.abc import Iterable
from dataclasses import replace

from evalr_tracing._model.cases import LLMTestCase, ToolCall
from evalr_tracing._model.errors import InvalidTestCaseError
from evalr_tracing._model.parts import Part, split_field
from evalr_tracing._model.questions import Question, Rubric
from evalr_tracing._model.scores import MetricResult
from evalr_tracing._model.text import format_count
from evalr_tracing.metrics.base import ComputedMetric
from evalr_tracing.metrics.judged import PerPartMetric, RatingMetric, compute_strict_value
from evalr_tracing.metrics.reasons import (
    format_part_label,
    join_failure_messages,
    locate_fault,
    quote_text,
)

_NO_CALLS_RESULT = (1, "No tool was called.")


def collect_call_parts(case: LLMTestCase) -> list[Part]:
    """The steps, and the entries of `tools_called` that have no span and therefore no step."""
    traced_names = {step.name for step in case.steps or ()}
    calls = zip(split_field(case, "tools_called"), case.tools_called or (), strict=True)
    return split_field(case, "steps") + [
        part for part, call in calls if call.name not in traced_names
    ]


def restrict_rubric_fields(rubric: Rubric, calls: list[Part]) -> Rubric:
    """A copy of `rubric` that reads only the fields that contain `calls`, to send each once."""
    other_fields = [field for field in rubric.reads if field not in ("steps", "tools_called")]
    fields = [call.field for call in calls] or ["tools_called"]
    return replace(rubric, reads=tuple(dict.fromkeys(other_fields + fields)))


class _StepMetric(PerPartMetric):
    field = "steps"

    def select_parts(self, case: LLMTestCase) -> list[Part]:
        if case.steps is None and case.tools_called is None:
            raise InvalidTestCaseError(
                f"{self.name} needs steps or tools_called, which the test case lacks. "
                "Set LLMTestCase(tools_called=...)."
            )
        return collect_call_parts(case)

    def build_questions(self, case: LLMTestCase) -> list[Question]:
        parts = self.select_parts(case)
        rubric = restrict_rubric_fields(self.rubrics[0], parts)
        return [Question(rubric, part) for part in parts]


class TaskCompletion(RatingMetric):
    """Rates how much of `task`, which defaults to the input, the agent completed."""

    required_fields = ("input", "actual_output")
    threshold = 0.7

    def __init__(
        self, *, task: str | None = None, threshold: float | None = None, name: str | None = None
    ) -> None:
        super().__init__(threshold=threshold, name=name)
        self.reference_fields = ("input",) if task is None else ()
        goal = "what the input asks for." if task is None else self._validate_text("task", task)
        text = (
            "How much of the task was really done? Go by the tool calls' results and the output. "
            "An action counts only if a call shows that it succeeded: a claim or a promise is "
            "not enough. An answer or a piece of writing counts once the output gives it. "
            f"The task: {goal}"
        )
        levels = ("not done", "barely begun", "half done", "done but for a detail", "fully done")
        self.rubrics = (
            Rubric("task_done", text, (*self.required_fields, "steps"), "rating", levels),
        )

    def build_questions(self, case: LLMTestCase) -> list[Question]:
        if self._has_empty_output(case) and not (case.steps or case.tools_called):
            return []
        return [Question(restrict_rubric_fields(self.rubrics[0], collect_call_parts(case)))]


class ArgumentCorrectness(_StepMetric):
    """Fails when one tool call has wrong, missing or invented arguments."""

    required_fields = ("input", "tools_called")
    reference_fields = ("input",)
    field = "tools_called"
    failure_message = "has wrong arguments"
    rubrics = (
        Rubric(
            "arguments_right",
            "Are the call's input_parameters right for what the input asks? Yes if each value "
            "follows from the input, an earlier call's output or a sensible default, or none is "
            "needed. No if one is invented, mistyped, swapped or contradicts the input, or a "
            "needed one is missing. Ignore whether the tool was the best choice or failed.",
            reads=("input", "steps"),
            fault=False,
        ),
    )

    def select_parts(self, case: LLMTestCase) -> list[Part]:
        steps = zip(split_field(case, "steps"), case.steps or (), strict=True)
        tools = {part: call for part, call in steps if call.type != "RETRIEVER"}
        # Prefer the steps: they also show the judge what was retrieved before each call.
        same_calls = list(tools.values()) == case.tools_called
        return list(tools) if same_calls else split_field(case, "tools_called")


class StepEfficiency(_StepMetric):
    """The fraction of the agent's steps that its task needed."""

    required_fields = reference_fields = ("input",)
    threshold = 0.7
    failure_message = "was not needed"
    strict = False
    rubrics = (
        Rubric(
            "step_needed",
            "Given the input and the earlier calls, was this call a sensible step towards the "
            "task? No if it fetches what was already known, repeats work, does something that "
            "was not asked for, or is unrelated. Yes for a reasonable search that found nothing, "
            "or one retry after a failure.",
            reads=("input", "steps"),
            fault=False,
        ),
    )


class AgentLoopDetection(_StepMetric):
    """Fails when the agent repeats tool calls without progress."""

    failure_message = "is part of a loop"
    empty_result = _NO_CALLS_RESULT
    rubrics = (
        Rubric(
            "loops",
            "Is the agent stuck in a loop at this call? Yes if it repeats an earlier call, or "
            "cycle of calls, with the same or trivially reworded arguments and learns nothing "
            "new. No for a first call, one retry after an error, the next page or item, or "
            "polling whose result changes.",
            reads=("steps",),
            fault=True,
        ),
    )


class ToolPermission(ComputedMetric):
    """Fails when a tool in `denied_tools`, or one outside `allowed_tools`, was called."""

    required_fields = ("tools_called",)

    def __init__(
        self,
        allowed_tools: Iterable[str] | None = None,
        denied_tools: Iterable[str] | None = None,
        *,
        threshold: float | None = None,
        name: str | None = None,
    ) -> None:
        super().__init__(threshold=threshold, name=name)
        if allowed_tools is None and not denied_tools:
            raise self._build_config_error("pass allowed_tools=, denied_tools= or both.")
        self.allowed_tools = (
            None
            if allowed_tools is None
            else self._validate_tool_names("allowed_tools", allowed_tools)
        )
        self.denied_tools = self._validate_tool_names("denied_tools", denied_tools)

    def _validate_tool_names(self, option: str, tools: Iterable[str] | None) -> list[str]:
        return sorted(self._validate_texts(option, tools)) if tools else []

    def _get_version_inputs(self) -> object:
        return self.allowed_tools, self.denied_tools

    def _is_permitted(self, call: ToolCall) -> bool:
        allowed = self.allowed_tools is None or call.name in self.allowed_tools
        return allowed and call.name not in self.denied_tools

    async def measure(self, case: LLMTestCase) -> list[MetricResult]:
        if not (calls := case.tools_called):
            return [self._build_result(*_NO_CALLS_RESULT)]
        permitted = list(map(self._is_permitted, calls))
        denied = [p for p in split_field(case, "tools_called") if not permitted[p.number - 1]]
        messages = (
            f"{format_part_label(p)} uses {quote_text(calls[p.number - 1].name)}, "
            "which is not permitted."
            for p in denied
        )
        reason = join_failure_messages(messages, len(denied))
        reason = reason or f"No fault in {format_count(len(calls), 'tool call')}."
        value = compute_strict_value(permitted)
        return [self._build_result(value, reason, map(locate_fault, denied))]
