"""The evaluator that wraps a plain function."""

from collections.abc import Awaitable, Callable

from opentelemetry.trace import TracerProvider
from pydantic import BaseModel

from evalr_tracing._concurrency.user_code import call_user_function
from evalr_tracing._evaluators.base import TypedEvaluator, check_model_class
from evalr_tracing._model.errors import ConfigError
from evalr_tracing._model.signatures import get_input_annotation


class FunctionEvaluator[Input, Value: BaseModel](TypedEvaluator[Input, Value]):
    """Evaluates with a sync or async function that returns a `verdict_type`, and costs nothing.

    A sync function runs in a thread, so it may block. Change `version` when the function changes.
    """

    def __init__(
        self,
        function: Callable[[Input], Value | Awaitable[Value]],
        *,
        verdict_type: type[Value],
        name: str | None = None,
        version: str = "1",
        tracer_provider: TracerProvider | None = None,
    ) -> None:
        if not callable(function):
            raise ConfigError(f"FunctionEvaluator takes a function, not {function!r}.")
        check_model_class("verdict_type", verdict_type)
        function_name = getattr(function, "__name__", type(function).__name__)
        super().__init__(verdict_type, name or function_name, tracer_provider)
        self._version = str(version)
        self._function = function

    @property
    def inputs(self) -> type | None:
        """The class that the function's parameter is annotated with, if any."""
        annotation = get_input_annotation(self._function)
        return annotation if isinstance(annotation, type) else None

    async def _compute_value(self, input: Input) -> tuple[Value, dict[str, float]]:
        value = await call_user_function(self._function, input)
        if not isinstance(value, self.verdict_type):
            raise TypeError(
                f"The function must return {self.verdict_type.__name__}, "
                f"and returned {type(value).__name__}."
            )
        return value, {}
