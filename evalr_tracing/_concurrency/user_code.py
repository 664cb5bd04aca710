"""Call a user's function so that it can time out and cannot block the evaluation loop."""

import asyncio
import inspect
import os
from collections import defaultdict
from collections.abc import Awaitable, Callable
from contextvars import ContextVar, copy_context
from functools import cache, partial
from typing import Any

from evalr_tracing._concurrency.executor import is_importing
from evalr_tracing._concurrency.loops import (
    BackgroundLoop,
    get_evaluation_loop,
    get_user_loop,
    resolve_future,
    run_in_thread,
)
from evalr_tracing._logging import log_once
from evalr_tracing._model.errors import EvaluationError

MAX_HUNG_CALLS = 64  # of one function, so that it cannot occupy every thread
_BLOCK_WARNING_SECONDS = 1.0
_SAMPLE_INTERVAL = 0.05
_CANCELLATION_TIMEOUT = 1.0

# Tasks inherit it, so the tasks that a call starts are attributed to it.
_current_function: ContextVar[object] = ContextVar("evalr_tracing.function")


class _Call:
    """One call of `function`, in a copy of the caller's context."""

    is_running = False
    _task: asyncio.Task[None]

    def __init__(self, function: object, start: Callable[[], Any]) -> None:
        self.function = function
        self.future = asyncio.get_running_loop().create_future()
        self._start = start
        self._context = copy_context()

    def run_sync(self) -> Any:
        self.is_running = True
        try:
            return self._context.run(self._start)
        finally:
            self.is_running = False

    def start_task(self, loop: BackgroundLoop) -> None:
        self._task = asyncio.Task(self._run(), loop=loop, context=self._context, eager_start=True)

    def cancel_task(self, cancelled: asyncio.Future[None]) -> None:
        self._task.add_done_callback(lambda _: resolve_future(cancelled))
        self._task.cancel()

    async def _run(self) -> None:
        _current_function.set(self.function)
        try:
            resolve_future(self.future, None if self.future.done() else await self._start())
        except BaseException as error:
            resolve_future(self.future, error=error)
        self.is_running = False


class _Watchdog:
    """Runs on the evaluation loop while calls are open, and names one that blocks `user_loop`."""

    def __init__(self, user_loop: BackgroundLoop) -> None:
        self.call_count = 0
        self._user_loop = user_loop
        self._task: asyncio.Task[None] | None = None

    def add_call(self) -> None:
        self.call_count += 1
        if self._task is None or self._task.done():
            self._task = asyncio.create_task(self._watch_loop())

    async def _watch_loop(self) -> None:
        loop = self._user_loop
        while self.call_count:
            # A function is blocking if its tasks hold the loop for successive samples.
            held_seconds: defaultdict[str, float] = defaultdict(float)
            probe, previous = asyncio.run_coroutine_threadsafe(asyncio.sleep(0), loop), None
            await asyncio.sleep(_SAMPLE_INTERVAL)
            while not probe.done():
                task = asyncio.current_task(loop)
                if task and task is previous and not is_importing(loop.thread_id):  # a one-off
                    function = task.get_context().get(_current_function)
                    name = getattr(function, "__qualname__", type(function).__name__)
                    held_seconds[name] += _SAMPLE_INTERVAL
                    if held_seconds[name] >= _BLOCK_WARNING_SECONDS:
                        log_once(
                            f"{name} is async but blocks the event loop, which delays your other "
                            "async code. Define it with def, or await the blocking call."
                        )
                previous = task
                await asyncio.sleep(_SAMPLE_INTERVAL)


_get_watchdog = cache(_Watchdog)
_abandoned_calls: list[_Call] = []


async def call_user_function(function: Callable[..., Any], *args: object) -> Any:
    """Run a sync function in a thread, and an async one on the user loop."""
    if _abandoned_calls:
        _reject_if_hung(function)
    start = partial(function, *args)
    if inspect.iscoroutinefunction(function):
        is_built_in = str(getattr(function, "__module__", "")).startswith("evalr_tracing.")
        return await (start() if is_built_in else _run_on_user_loop(function, start))
    call = _Call(function, start)
    try:
        result = await run_in_thread(asyncio.get_running_loop(), call.run_sync)
    except asyncio.CancelledError:
        _abandoned_calls.append(call)
        raise
    if hasattr(result, "__await__"):
        return await _run_on_user_loop(function, lambda: result)
    return result


async def _run_on_user_loop(function: object, start: Callable[[], Awaitable[Any]]) -> Any:
    loop = asyncio.get_running_loop()
    if not isinstance(loop, BackgroundLoop) or loop is not get_evaluation_loop():
        return await start()
    user_loop, call = get_user_loop(), _Call(function, start)
    call.is_running = True  # a call that is queued on a blocked loop counts as hung too
    user_loop.post(partial(call.start_task, user_loop))
    watchdog = _get_watchdog(user_loop)
    watchdog.add_call()
    try:
        return await call.future
    except asyncio.CancelledError:
        _abandoned_calls.append(call)
        cancelled = loop.create_future()
        user_loop.post(partial(call.cancel_task, cancelled))
        await asyncio.wait([cancelled], timeout=_CANCELLATION_TIMEOUT)  # so its cost is known
        raise
    finally:
        watchdog.call_count -= 1


def _reject_if_hung(function: object) -> None:
    _abandoned_calls[:] = [call for call in _abandoned_calls if call.is_running]
    if sum(call.function == function for call in _abandoned_calls) >= MAX_HUNG_CALLS:
        raise EvaluationError(f"It was not called: {MAX_HUNG_CALLS} earlier calls still hang.")


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_abandoned_calls.clear)
