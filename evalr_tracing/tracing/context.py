"""The `span` context manager, context propagation to other threads, and the trace id."""

from collections.abc import Awaitable, Callable
from contextvars import copy_context
from functools import wraps
from inspect import iscoroutinefunction
from typing import Any, Self, cast

from opentelemetry import trace

from evalr_tracing._logging import log_once
from evalr_tracing._model.errors import ConfigError
from evalr_tracing.tracing.current import get_context, get_span, set_context, set_span
from evalr_tracing.tracing.options import SpanOptions
from evalr_tracing.tracing.spans import ActiveSpan, ContextState
from evalr_tracing.tracing.start import skip_ended_blocks, start_span


class span:
    """Observe a block, with `with` or `async with`. It takes the options of `observe`."""

    def __init__(self, name: str, *, input: object = None, **options: Any) -> None:
        self._input = input
        self._open_blocks: dict[ActiveSpan, ContextState] = {}  # each with the state to restore
        try:
            self._options = SpanOptions(name, **options)
        except ConfigError as error:  # unlike a decorator, this runs on live traffic
            log_once(f"span({name!r}): {error}")
            self._options = SpanOptions(name)

    def __enter__(self) -> Self:
        if block := start_span(self._options, lambda *_: self._input, (), {}):
            self._open_blocks[block] = skip_ended_blocks(get_context(), get_span())
            block.enter()
        return self

    def __exit__(self, _: object, error: BaseException | None, traceback: object) -> None:
        # Not by token: in a generator, a block may end on another thread, or out of order.
        if (block := get_span()) in self._open_blocks:
            context, outer = skip_ended_blocks(*self._open_blocks.pop(block))
            set_context(context)
            set_span(outer)
        elif self._open_blocks:
            block, outer_state = self._open_blocks.popitem()
            block.restore_context = outer_state
        else:
            return
        block.end(None, error)

    async def __aenter__(self) -> Self:
        return self.__enter__()

    async def __aexit__(self, *exc_info: Any) -> None:
        self.__exit__(*exc_info)


def carry_context[**P, R](function: Callable[P, R]) -> Callable[P, R]:
    """Wrap `function` to run under the span that is current now, on any thread."""
    if iscoroutinefunction(function):
        return cast("Callable[P, R]", _carry_context_async(function))
    captured_context = copy_context()

    @wraps(function)
    def run(*args: P.args, **kwargs: P.kwargs) -> R:
        # A copy for each call: calls may overlap, and must not modify a pool thread's context.
        return captured_context.copy().run(function, *args, **kwargs)

    return run


def _carry_context_async[**P, R](function: Callable[P, Awaitable[R]]) -> Callable[P, Awaitable[R]]:
    """A coroutine runs in the context of the task that awaits it, so set the variables there."""
    context, current = get_context(), get_span()

    @wraps(function)
    async def run(*args: P.args, **kwargs: P.kwargs) -> R:
        tokens = set_context(context), set_span(current)
        try:
            return await function(*args, **kwargs)
        finally:
            ActiveSpan.leave(tokens)

    return run


def current_trace_id() -> str | None:
    """The current trace's id as 32 hex digits, or None outside any span."""
    ids = trace.get_current_span().get_span_context()
    return f"{ids.trace_id:032x}" if ids.is_valid else None
