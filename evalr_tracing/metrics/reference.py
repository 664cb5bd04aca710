"""Metrics that compare a case with its expected output or expected tool calls."""

from collections.abc import Iterable, Sequence
from enum import Enum
from itertools import accumulate, zip_longest

from evalr_tracing._model.cases import LLMTestCase, ToolCall
from evalr_tracing._model.errors import InvalidTestCaseError, suggest_name
from evalr_tracing._model.parts import Part, split_field
from evalr_tracing._model.questions import Rubric
from evalr_tracing._model.scores import MetricResult
from evalr_tracing._model.text import format_count
from evalr_tracing.metrics.base import ComputedMetric
from evalr_tracing.metrics.judged import PassageMetric, PerPartMetric
from evalr_tracing.metrics.reasons import (
    format_part_label,
    join_failure_messages,
    locate_fault,
    quote_text,
)


class ContextualPrecision(PassageMetric):
    """Average precision: 1 when each useful passage is ranked above all the useless ones."""

    required_fields = ("input", "expected_output", "retrieval_context")
    reference_fields = ("expected_output",)
    failure_message = "does not lead to the expected output"
    rubrics = (
        Rubric(
            "passage_useful",
            "Does the passage hold a fact that the expected output uses to answer the input? One "
            "is enough. No if it only shares a topic or words with them. Ignore its rank, and "
            "whether another passage says the same.",
            reads=required_fields,
            fault=False,
        ),
    )

    def _aggregate_probabilities(self, probabilities: Sequence[float]) -> float:
        useful = [probability >= 0.5 for probability in probabilities]
        precisions = [n / rank for rank, n in enumerate(accumulate(useful), 1) if useful[rank - 1]]
        return sum(precisions) / len(precisions) if precisions else 0


class ContextualRecall(PerPartMetric):
    """The fraction of the expected output's sentences that the passages support."""

    required_fields = ("expected_output", "retrieval_context")
    field = "expected_output"
    failure_message = "is in no passage"
    strict = False
    rubrics = (
        Rubric(
            "expected_supported",
            "Could this sentence of the expected output be written from the passages alone? Yes "
            "if each of its facts is stated in or plainly implied by them, or it states none. No "
            "if any fact is absent from them or contradicts them.",
            reads=required_fields,
            fault=False,
        ),
    )

    def find_known_faults(self, case: LLMTestCase) -> list[Part]:
        return [] if any(map(str.strip, case.passages)) else self.select_parts(case)


class ToolCorrectness(ComputedMetric):
    """The fraction of `expected_tools` that were called.

    Calls match by name, and by the `evaluation_params` given: "input_parameters", "output".
    `should_consider_ordering` counts only those in the expected order. `should_exact_match`
    gives 1 for exactly the expected calls, and otherwise 0.
    """

    required_fields = ("tools_called", "expected_tools")
    threshold = 1.0

    def __init__(
        self,
        *,
        evaluation_params: Iterable[str | Enum] = (),
        should_exact_match: bool = False,
        should_consider_ordering: bool = False,
        threshold: float | None = None,
        name: str | None = None,
    ) -> None:
        super().__init__(threshold=threshold, name=name)
        params = (
            self._validate_texts("evaluation_params", evaluation_params)
            if evaluation_params
            else ()
        )
        valid_params = ("input_parameters", "output")
        if unknown := next((param for param in params if param not in valid_params), None):
            raise self._build_config_error(
                f"evaluation_params names {unknown!r}. {suggest_name(unknown, valid_params)}"
            )
        if {type(should_exact_match), type(should_consider_ordering)} != {bool}:
            raise self._build_config_error(
                "should_exact_match and should_consider_ordering are true or false."
            )
        self.evaluation_params = params
        self.should_exact_match = should_exact_match
        self.should_consider_ordering = should_consider_ordering

    def _get_version_inputs(self) -> object:
        return self.evaluation_params, self.should_exact_match, self.should_consider_ordering

    async def measure(self, case: LLMTestCase) -> list[MetricResult]:
        called, expected = case.tools_called or [], case.expected_tools or []
        ordered = self.should_exact_match or self.should_consider_ordering
        match = _match_ordered if ordered else _match_unordered
        pairs = match(
            list(map(self._get_match_key, expected)), list(map(self._get_match_key, called))
        )
        messages = [
            f"Expected call {index + 1}, {quote_text(call.name)}, "
            f"{self._describe_mismatch(call, called)}."
            for index, call in enumerate(expected)
            if index not in pairs
        ]
        extra = []
        if self.should_exact_match or not expected:
            used = set(pairs.values())
            extra = [p for p in split_field(case, "tools_called") if p.number - 1 not in used]
            messages += (
                f"{format_part_label(p)}, {quote_text(called[p.number - 1].name)}, "
                "was not expected."
                for p in extra
            )
        if not messages:
            return [
                self._build_result(1, f"Made the {format_count(len(expected), 'expected call')}.")
            ]
        value = len(pairs) / len(expected) if expected and not self.should_exact_match else 0
        return [
            self._build_result(
                value, join_failure_messages(messages, len(messages)), map(locate_fault, extra)
            )
        ]

    def _get_match_key(self, call: ToolCall) -> object:
        values = {"input_parameters": call.input_parameters or {}, "output": call.output}
        return call.name, *(values[param] for param in self.evaluation_params)

    def _describe_mismatch(self, expected: ToolCall, called: Sequence[ToolCall]) -> str:
        same_name_keys = [
            self._get_match_key(call) for call in called if call.name == expected.name
        ]
        if not same_name_keys:
            return "was not made"
        if self._get_match_key(expected) not in same_name_keys:
            return f"differs in {' or '.join(self.evaluation_params)}"
        return "was not made often enough, or is out of order"


def _match_unordered(expected: list[object], called: list[object]) -> dict[int, int]:
    """Pair each expected call's index with that of an equal call, each used once."""
    unused, pairs = dict(enumerate(called)), {}
    for index, expected_key in enumerate(expected):
        for call_index, call in unused.items():
            if call == expected_key:
                pairs[index] = call_index
                del unused[call_index]
                break
    return pairs


def _match_ordered(expected: list[object], called: list[object]) -> dict[int, int]:
    """The pairs of a longest common subsequence, which difflib does not guarantee."""
    best: list[tuple[tuple[int, int], ...]] = [()] * (len(called) + 1)
    for index, expected_key in enumerate(expected):
        previous_row, best = best, [()]
        for call_index, call in enumerate(called):
            longest = max(previous_row[call_index + 1], best[call_index], key=len)
            extends = call == expected_key and len(previous_row[call_index]) >= len(longest)
            best.append((*previous_row[call_index], (index, call_index)) if extends else longest)
    return dict(best[-1])


class ExactMatch(ComputedMetric):
    """Passes when the output is the expected output, ignoring surrounding whitespace."""

    required_fields = ("actual_output", "expected_output")
    threshold = 1.0

    async def measure(self, case: LLMTestCase) -> list[MetricResult]:
        actual, expected = (case.actual_output or "").strip(), (case.expected_output or "").strip()
        if not actual and not expected:
            raise InvalidTestCaseError(
                f"{self.name} has nothing to compare: both outputs are empty."
            )
        if actual == expected:
            return [self._build_result(1, "The output is the expected one.")]
        position = next(n for n, (a, b) in enumerate(zip_longest(actual, expected), 1) if a != b)
        got = f"got {quote_text(actual)}, not {quote_text(expected)}"
        reason = f"Differs at character {position}: {got}."
        return [self._build_result(0, reason)]
