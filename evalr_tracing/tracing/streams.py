"""Keep a span open over a generator, and current only while its body runs."""

import sys
from collections.abc import AsyncGenerator, Callable, Coroutine, Generator
from contextlib import suppress
from time import time_ns
from types import GeneratorType
from typing import Any

from evalr_tracing._logging import log_internal_error
from evalr_tracing.tracing.capture.chunks import ChunkBuffer
from evalr_tracing.tracing.capture.snapshot import MAX_TEXT
from evalr_tracing.tracing.current import (
    get_context,
    get_span,
    reset_context,
    reset_span,
    set_context,
    set_span,
)
from evalr_tracing.tracing.spans import ActiveSpan


class StreamSpan:
    """A span that outlives its call. The wrapper generator's frame holds the only reference."""

    def __init__(self, span: ActiveSpan) -> None:
        self.span = span
        self.chunks = ChunkBuffer(span.trace.secrets, joins_text=span.record.kind != "retriever")
        self.has_started = False
        self.owns_span = True
        self.consumer_task: Any = None

    def __del__(self) -> None:
        if self.owns_span:
            self.end(GeneratorExit())

    def release_span(self) -> ActiveSpan:
        """Return the span, which the caller must now end."""
        self.owns_span = False
        return self.span

    def add_chunk(self, chunk: object, remaining_size: int) -> int | None:
        """Capture `chunk`, and return the new remaining size, or None to ignore later chunks.

        The wrappers append short strings inline, because this call would double their overhead.
        """
        span = self.span
        if not self.has_started:
            self.has_started = True
            span.update_details(time_to_first_chunk=(time_ns() - span.record.started) / 1e9)
            if span.captures_output:
                remaining_size = MAX_TEXT
            elif not span.trace.tracer:  # not even usage is recorded
                return None
        return None if span.record.ended else self.chunks.add_chunk(chunk, remaining_size)

    def watch_consumer(self, task: Any) -> None:
        """End the span if `task` is cancelled between chunks, which the generator never sees."""
        if self.consumer_task is not None:
            self.consumer_task.remove_done_callback(self._on_consumer_done)
        self.consumer_task = None if self.span.record.ended else task
        if self.consumer_task is not None:
            self.consumer_task.add_done_callback(self._on_consumer_done)

    def _on_consumer_done(self, task: Any) -> None:
        if task.cancelled():
            self.end(sys.modules["asyncio"].CancelledError())

    def end(self, error: BaseException | None = None) -> None:
        span, output = self.span, None
        if span.record.ended:
            return
        try:
            self.watch_consumer(None)
            span.record_usage(self.chunks.get_usages())
            if span.captures_output:
                output, reasoning = self.chunks.build_output()
                if reasoning:
                    span.update_details(reasoning=reasoning)
        except Exception as internal_error:
            log_internal_error("ending a stream", internal_error)
        span.end(output, error)


def wrap_generator(stream: StreamSpan, inner: Generator[Any, Any, Any]) -> Generator[Any, Any, Any]:
    context, span, append = stream.span.context, stream.span, stream.chunks.items.append
    send = inner.send
    step: Callable[[Any], Any] = send
    remaining_size: int | None = 0
    sent = close_error = None
    while True:
        outer_context, outer_span = set_context(context), set_span(span)
        try:
            try:
                chunk = step(sent)
            finally:
                # The body may be inside spans of its own, which must resume with it.
                context, span, sent = get_context(), get_span(), None
                reset_context(outer_context)
                reset_span(outer_span)
        except StopIteration as stop:
            stream.end(close_error)
            return stop.value
        except BaseException as error:
            stream.end(error)
            raise
        if remaining_size is not None:
            if type(chunk) is str and (new_size := remaining_size - len(chunk) - 1) > 0:
                remaining_size = new_size
                append(chunk)
            else:
                remaining_size = stream.add_chunk(chunk, remaining_size)
        try:
            sent, step = (yield chunk), send
        except BaseException as thrown:
            sent, step = thrown, inner.throw
            close_error = GeneratorExit() if isinstance(thrown, GeneratorExit) else None


async def wrap_async_generator(
    stream: StreamSpan, inner: AsyncGenerator[Any, Any]
) -> AsyncGenerator[Any, Any]:
    context, span, append = stream.span.context, stream.span, stream.chunks.items.append
    current_task, loop = _get_task_lookup()
    step, asend = _create_first_step(inner), inner.asend
    remaining_size: int | None = 0
    close_error = None
    while True:
        if current_task(loop) is not stream.consumer_task:
            stream.watch_consumer(current_task(loop))
        outer_context, outer_span = set_context(context), set_span(span)
        try:
            try:
                chunk = await step
            finally:
                context, span, step = get_context(), get_span(), None
                try:
                    reset_context(outer_context)
                    reset_span(outer_span)
                except ValueError:  # the garbage collector is closing this step from elsewhere
                    pass
        except StopAsyncIteration:
            stream.end(close_error)
            return
        except BaseException as error:
            stream.end(error)
            raise
        if remaining_size is not None:
            if type(chunk) is str and (new_size := remaining_size - len(chunk) - 1) > 0:
                remaining_size = new_size
                append(chunk)
            else:
                remaining_size = stream.add_chunk(chunk, remaining_size)
        try:
            step = asend((yield chunk))
        except BaseException as thrown:
            step = inner.athrow(thrown)
            close_error = GeneratorExit() if isinstance(thrown, GeneratorExit) else None


def _create_first_step(inner: AsyncGenerator[Any, Any]) -> Any:
    """Hide `inner` from the event loop, which would close it while its wrapper does too."""
    hooks = sys.get_asyncgen_hooks()
    sys.set_asyncgen_hooks(firstiter=None, finalizer=lambda _: None)
    try:
        return inner.asend(None)
    finally:
        sys.set_asyncgen_hooks(*hooks)


def _get_task_lookup() -> tuple[Callable[[Any], object], object]:
    with suppress(KeyError, RuntimeError):  # not under asyncio
        asyncio = sys.modules["asyncio"]
        return asyncio.current_task, asyncio.get_running_loop()
    return lambda _: None, None


def wrap_any_generator(stream: StreamSpan, generator: Any) -> Any:
    """Return a generator of the same type and name that records `generator` in `stream`."""
    wrap: Any = wrap_generator if type(generator) is GeneratorType else wrap_async_generator
    return copy_names(generator, wrap(stream, generator))


def copy_names(original: Any, wrapper: Any) -> Any:
    wrapper.__name__, wrapper.__qualname__ = original.__name__, original.__qualname__
    return wrapper


class UnstartedCoroutine:
    """Closes `coroutine` if its wrapper is never awaited, so that only the wrapper warns."""

    def __init__(self, coroutine: Coroutine[Any, Any, Any]) -> None:
        self.coroutine = coroutine

    def __del__(self) -> None:
        self.coroutine.close()
