"""The future that every entry point returns."""

import asyncio
import sys
import threading
import time
from collections.abc import Callable, Coroutine, Generator
from contextlib import suppress
from functools import cached_property, partial
from typing import Any, Self

from evalr_tracing._concurrency.loops import get_evaluation_loop, post_to_loop
from evalr_tracing._concurrency.native import create_lock, is_monkey_patched

_GREENLET_POLL_INTERVAL = 0.002


class EvaluationFuture[T]:
    """A pending result: call `result()`, await it, or ignore it. It never fails or is cancelled.

    It is thread-safe. A waiter is allocated only on demand, since one costs more than the rest of
    a submission. `on_wait` is called before each wait, and makes sure that the wait can end.
    """

    __slots__ = ("__weakref__", "_callbacks", "_result", "on_wait")

    def __init__(
        self, result: T | None = None, on_wait: Callable[[Any], object] | None = None
    ) -> None:
        self.on_wait = on_wait
        self._result = result
        self._callbacks: list[tuple[object, Callable[[], object]]] = []

    @property
    def is_awaited(self) -> bool:
        return bool(self._callbacks)

    def done(self) -> bool:
        return self._result is not None

    def result(self, timeout: float | None = None) -> T:
        """Block for the result, or raise `TimeoutError` after `timeout` seconds."""
        if self._result is None:
            finished = create_lock()
            finished.acquire()
            self._add_callback(finished, finished.release)
            _wait_for_lock(finished, threading.TIMEOUT_MAX if timeout is None else timeout)
            self.remove_done_callback(finished)
        if self._result is None:
            raise TimeoutError(f"The evaluation did not finish within timeout={timeout}.")
        return self._result

    def __await__(self) -> Generator[Any, None, T]:
        if self._result is None:
            finished, set_from_thread = _create_async_event()
            self._add_callback(finished, set_from_thread)
            yield from finished.wait().__await__()
        return self.result()

    def add_done_callback(self, callback: Callable[[Self], object]) -> None:
        """Call `callback` on the caller's event loop, or in a thread if there is none."""
        run: Callable[[], object] = partial(callback, self)
        try:
            loop = asyncio.get_running_loop()
        except RuntimeError:
            loop = get_evaluation_loop()
            run = partial(loop.run_in_executor, None, run)
        self._add_callback(callback, partial(post_to_loop, loop, run))

    def set_result(self, result: T) -> None:
        self._result, self.on_wait = result, None
        self._run_callbacks()

    def _add_callback(self, key: object, callback: Callable[[], object]) -> None:
        self._callbacks.append((key, callback))
        if on_wait := self.on_wait:
            on_wait(self)
        if self._result is not None:
            self._run_callbacks()

    def _run_callbacks(self) -> None:
        while self._callbacks:
            with suppress(IndexError):  # another thread took the last one
                self._callbacks.pop(0)[1]()

    # The rest is what `asyncio.wait` and shutdown code call on a task.

    def remove_done_callback(self, callback: object) -> int:
        entries = [entry for entry in self._callbacks.copy() if entry[0] == callback]
        for entry in entries:
            with suppress(ValueError):  # it has just run
                self._callbacks.remove(entry)
        return len(entries)

    def exception(self) -> None:
        return None

    def cancel(self, msg: object = None) -> bool:
        return False

    def cancelled(self) -> bool:
        return False


class CoroutineFuture[T](EvaluationFuture[T], Coroutine[Any, Any, T]):
    """Adds the coroutine protocol, which `create_task` requires and `asyncio.wait` rejects."""

    @cached_property
    def _generator(self) -> Generator[Any, Any, T]:
        return self.__await__()

    def send(self, value: Any, /) -> Any:
        return self._generator.send(value)

    def throw(self, *error: Any) -> Any:
        return self._generator.throw(*error)

    def close(self) -> None:
        """The evaluation continues, as it does when a waiter is cancelled."""


def _wait_for_lock(lock: threading.Lock, timeout: float) -> None:
    if not is_monkey_patched():
        lock.acquire(timeout=max(0, min(timeout, threading.TIMEOUT_MAX)))
        return
    deadline = time.monotonic() + timeout
    while lock.locked() and time.monotonic() < deadline:
        time.sleep(_GREENLET_POLL_INTERVAL)  # the patched one, which runs the other greenlets


def _create_async_event() -> tuple[Any, Callable[[], object]]:
    """An event of the running async library, and a function that sets it from any thread."""
    trio = sys.modules.get("trio")
    if not (trio and trio.lowlevel.in_trio_task()):
        event = asyncio.Event()
        return event, partial(post_to_loop, asyncio.get_running_loop(), event.set)
    trio_event, token = trio.Event(), trio.lowlevel.current_trio_token()

    def set_trio_event() -> None:
        with suppress(trio.RunFinishedError):
            token.run_sync_soon(trio_event.set)

    return trio_event, set_trio_event
