"""Metrics of output format and latency, which need no judge."""

import json
import math
import re
from datetime import timedelta
from typing import Any

from pydantic import PydanticUserError, TypeAdapter, ValidationError
from pydantic_core import from_json

from evalr_tracing._model.cases import LLMTestCase
from evalr_tracing._model.errors import InvalidTestCaseError
from evalr_tracing._model.scores import MetricResult
from evalr_tracing.metrics.base import ComputedMetric
from evalr_tracing.metrics.reasons import format_detail, join_failure_messages, quote_text


class JsonCorrectness(ComputedMetric):
    """Passes when the output is valid JSON for `expected_schema`, a type that pydantic knows."""

    required_fields = ("actual_output",)
    threshold = 1.0

    def __init__(
        self,
        expected_schema: Any = Any,
        *,
        threshold: float | None = None,
        name: str | None = None,
    ) -> None:
        super().__init__(threshold=threshold, name=name)
        schema_error = self._build_config_error(
            f"expected_schema must be a type such as a pydantic model, not {expected_schema!r}."
        )
        if isinstance(expected_schema, str | dict):
            raise schema_error
        try:
            self._adapter = TypeAdapter(expected_schema)
            self._schema = json.dumps(self._adapter.json_schema(), default=str)
        except PydanticUserError as error:
            raise schema_error from error

    def _get_version_inputs(self) -> object:
        return self._schema

    async def measure(self, case: LLMTestCase) -> list[MetricResult]:
        output = (case.actual_output or "").encode(errors="replace")
        try:
            from_json(output, allow_inf_nan=False)  # validate_json accepts NaN
            self._adapter.validate_json(output)
        except ValidationError as error:
            messages = (
                f"At {quote_text('.'.join(map(str, p['loc'])) or 'the top')}:"
                + format_detail(p["msg"])
                for p in error.errors(include_input=False)
            )
            return [self._build_result(0, join_failure_messages(messages, error.error_count()))]
        except ValueError as error:
            return [self._build_result(0, f"The output is not JSON.{format_detail(str(error))}")]
        return [self._build_result(1, "The output is JSON of the expected form.")]


class PatternMatch(ComputedMetric):
    """Passes when the whole output, without surrounding whitespace, matches `pattern`."""

    required_fields = ("actual_output",)
    threshold = 1.0

    def __init__(
        self,
        pattern: str | re.Pattern[str],
        ignore_case: bool = False,
        *,
        threshold: float | None = None,
        name: str | None = None,
    ) -> None:
        super().__init__(threshold=threshold, name=name)
        try:
            compiled = re.compile(pattern)
            self.pattern = re.compile(
                compiled.pattern, compiled.flags | (re.I if ignore_case else 0)
            )
        except (re.error, TypeError) as error:
            raise self._build_config_error(
                f"pattern {pattern!r} is not a valid regular expression: {error}."
            ) from None

    def _get_version_inputs(self) -> object:
        return self.pattern.pattern, self.pattern.flags

    async def measure(self, case: LLMTestCase) -> list[MetricResult]:
        output = (case.actual_output or "").strip()
        if not output:
            return [self._build_result(0, "The output is empty.")]
        if self.pattern.fullmatch(output):
            return [self._build_result(1, "The output matches the pattern.")]
        return [
            self._build_result(0, f"The output does not match the pattern: {quote_text(output)}")
        ]


class Latency(ComputedMetric):
    """`max_seconds / completion_time`, capped at 1."""

    required_fields = ("completion_time",)
    threshold = 1.0

    def __init__(
        self,
        max_seconds: float | timedelta,
        *,
        threshold: float | None = None,
        name: str | None = None,
    ) -> None:
        super().__init__(threshold=threshold, name=name)
        limit = max_seconds.total_seconds() if isinstance(max_seconds, timedelta) else max_seconds
        if not isinstance(limit, int | float) or not 0 < limit < math.inf:
            raise self._build_config_error(
                f"max_seconds must be a positive number, not {max_seconds!r}."
            )
        self.max_seconds = float(limit)

    def _get_version_inputs(self) -> object:
        return self.max_seconds

    async def measure(self, case: LLMTestCase) -> list[MetricResult]:
        seconds = case.completion_time
        if seconds is None or not 0 <= seconds < math.inf:
            raise InvalidTestCaseError(
                f"{self.name} needs completion_time in seconds, not {seconds!r}."
            )
        reason = f"Took {seconds:.4g} s, and the limit is {self.max_seconds:g} s."
        return [self._build_result(self.max_seconds / max(seconds, self.max_seconds), reason)]
