"""`@observe`."""

import inspect
import sys
from collections.abc import Callable
from contextlib import suppress
from copy import copy, deepcopy
from functools import partial, reduce
from types import AsyncGeneratorType, CoroutineType, GeneratorType, MethodType
from typing import Any, SupportsIndex, overload

import wrapt

from evalr_tracing._model.errors import ConfigError
from evalr_tracing._runtime import state
from evalr_tracing.tracing.client_streams import follow_stream
from evalr_tracing.tracing.options import ArgumentBinder, SpanOptions
from evalr_tracing.tracing.spans import PLAIN_TYPES, ActiveSpan
from evalr_tracing.tracing.start import start_span
from evalr_tracing.tracing.streams import (
    StreamSpan,
    UnstartedCoroutine,
    copy_names,
    wrap_any_generator,
)

type Observable = Callable[..., Any] | classmethod[Any, ..., Any]
type Args = tuple[Any, ...]
type Kwargs = dict[str, Any]


@overload
def observe[F: Observable](
    fn: F,
    *,
    name: str | None = None,
    type: str | None = None,
    metric_collection: str | None = None,
    capture_input: bool = True,
    capture_output: bool = True,
    **details: Any,
) -> F: ...
@overload
def observe[F: Observable](
    *,
    name: str | None = None,
    type: str | None = None,
    metric_collection: str | None = None,
    capture_input: bool = True,
    capture_output: bool = True,
    **details: Any,
) -> Callable[[F], F]: ...
def observe(fn: Any = None, **options: Any) -> Any:
    """Record each call of a function, coroutine function or generator function as a span.

    `type` is "agent", "llm", "retriever", "tool" or a custom string. `metric_collection` names the
    collection that judges the call's test case. `details` such as `model=` are stored on the span.
    """
    if fn is None:
        return partial(observe, **options)
    if isinstance(fn, classmethod | staticmethod):
        return type(fn)(observe(fn.__func__, **options))
    if not callable(fn) or isinstance(fn, type):
        raise ConfigError(
            f"observe decorates a function, not {fn!r}. Pass options by keyword, as in "
            '@observe(name="search"), and put @observe below @property.'
        )
    state.preload_modules()
    return _ObservedFunction(fn, options)


def _build_wrapper(function: Callable[..., Any], keywords: Kwargs) -> Callable[..., Any]:
    name = keywords.get("name") or getattr(function, "__name__", None) or type(function).__name__
    options = SpanOptions(name, **{key: keywords[key] for key in keywords if key != "name"})
    binder = ArgumentBinder(function)
    options.may_receive_secret, options.is_method = binder.may_receive_secret, binder.is_method
    bind_arguments = binder.bind_arguments
    # A decorator in between may be a plain function that returns the generator or coroutine.
    deferred_type = _get_deferred_type(function) or _get_deferred_type(inspect.unwrap(function))

    def call(wrapped: Any, instance: Any, args: Args, kwargs: Kwargs) -> Any:
        span = start_span(options, bind_arguments, args, kwargs)
        if span is None:
            return wrapped(*args, **kwargs)
        tokens = span.enter()
        try:
            result = wrapped(*args, **kwargs)
        except BaseException as error:
            span.leave(tokens)
            span.end(None, error)
            raise
        span.leave(tokens)
        if type(result) is deferred_type:
            return _wrap_deferred(span, result)
        if type(result) not in PLAIN_TYPES and (stream := follow_stream(span, result)) is not None:
            return stream
        span.end(result)
        return result

    def call_async(wrapped: Any, instance: Any, args: Args, kwargs: Kwargs) -> Any:
        coroutine = wrapped(*args, **kwargs)
        if type(coroutine) is not CoroutineType or (state.runtime and not state.runtime.enabled):
            return coroutine
        # The span starts when the coroutine first runs, which may be long after this call.
        start = partial(start_span, options, bind_arguments, args, kwargs)
        return copy_names(coroutine, _run_coroutine(start, UnstartedCoroutine(coroutine)))

    return call_async if _get_deferred_type(function) is CoroutineType else call


def _get_deferred_type(function: object) -> type | None:
    """The type that `function` returns if its body runs only after the call, else None."""
    for candidate in (function, type(function).__call__):
        if inspect.iscoroutinefunction(candidate):
            return CoroutineType
        if inspect.isgeneratorfunction(candidate):
            return GeneratorType
        if inspect.isasyncgenfunction(candidate):
            return AsyncGeneratorType
    return None


def _wrap_deferred(span: ActiveSpan, deferred: Any) -> Any:
    stream = StreamSpan(span)  # which ends the span if `deferred` never runs
    if type(deferred) is not CoroutineType:
        return wrap_any_generator(stream, deferred)
    return copy_names(deferred, _run_coroutine(stream.release_span, UnstartedCoroutine(deferred)))


async def _run_coroutine(start: Callable[[], ActiveSpan | None], body: UnstartedCoroutine) -> Any:
    span = start()
    if span is None:
        return await body.coroutine
    tokens = span.enter()
    try:
        result = await body.coroutine
    except BaseException as error:
        span.leave(tokens)
        span.end(None, error)
        raise
    span.leave(tokens)
    if type(result) not in PLAIN_TYPES and (stream := follow_stream(span, result)) is not None:
        return stream
    span.end(result)
    return result


class _ObservedFunction(wrapt.FunctionWrapper[Any, Any]):
    """Binds, pickles and copies like the wrapped callable, which wrapt's base class does not."""

    def __init__(self, function: Callable[..., Any], options: Kwargs) -> None:
        super().__init__(function, _build_wrapper(function, options))
        self._self_options = options
        is_bound = isinstance(function, partial | MethodType)
        self._self_binds = hasattr(type(function), "__get__") and not is_bound

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return MethodType(self, instance) if self._self_binds and instance is not None else self

    def __reduce_ex__(self, protocol: SupportsIndex) -> Any:
        with suppress(AttributeError, KeyError):
            module: object = sys.modules[self.__module__]
            if reduce(getattr, self.__qualname__.split("."), module) is self:
                return self.__qualname__
        return type(self), (self.__wrapped__, self._self_options)

    def __copy__(self) -> Any:
        return self._wrap_copy(copy(self.__wrapped__))

    def __deepcopy__(self, memo: dict[int, Any]) -> Any:
        return self._wrap_copy(deepcopy(self.__wrapped__, memo))

    def _wrap_copy(self, function: Callable[..., Any]) -> Any:
        return self if function is self.__wrapped__ else type(self)(function, self._self_options)
