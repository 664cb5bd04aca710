"""The two background event loops. Each lasts as long as the process, as its clients must."""

import asyncio
import os
from collections import deque
from collections.abc import Callable
from concurrent.futures import Executor
from contextlib import suppress
from functools import cache, partial
from typing import Any

from evalr_tracing._concurrency.executor import Callback, get_executor, start_daemon_thread
from evalr_tracing._concurrency.native import (
    create_lock,
    create_selector,
    get_thread_id,
)


class BackgroundLoop(asyncio.SelectorEventLoop):
    """An event loop on a daemon thread, whose default executor is the daemon executor."""

    thread_id: int | None = None

    def __init__(self, role: str) -> None:
        super().__init__(create_selector())
        self._posted: deque[Callback] = deque()
        self._is_waking = False
        start_daemon_thread(role, self._run_until_exit)

    def post(self, callback: Callback) -> None:
        """As `call_soon_threadsafe`, with one system call for all callbacks that are pending."""
        self._posted.append(callback)
        if not self._is_waking:
            self._is_waking = True
            self.call_soon_threadsafe(self._run_posted)

    def run_in_executor[*Args, T](
        self, executor: Executor | None, func: Callable[[*Args], T], *args: *Args
    ) -> asyncio.Future[T]:
        if executor is None:
            return run_in_thread(self, partial(func, *args))
        return super().run_in_executor(executor, func, *args)

    def _run_posted(self) -> None:
        self._is_waking = False
        for _ in range(len(self._posted)):
            self._posted.popleft()()

    def _run_until_exit(self) -> None:
        self.thread_id = get_thread_id()
        while True:
            with suppress(SystemExit, KeyboardInterrupt):  # raised by a user's coroutine
                self.run_forever()


_lock = create_lock()
_create_loop = cache(BackgroundLoop)


def get_evaluation_loop() -> BackgroundLoop:
    """The loop that runs timeouts and built-in judges. It never runs a user's coroutine."""
    with _lock:
        return _create_loop("evaluation")


def get_user_loop() -> BackgroundLoop:
    """The one loop for all users' coroutines, so that they can share a client."""
    with _lock:
        return _create_loop("user-loop")


def post_to_loop(loop: asyncio.AbstractEventLoop, callback: Callback) -> None:
    """Schedule `callback` from any thread. A closed loop ignores it."""
    with suppress(RuntimeError):
        (loop.post if isinstance(loop, BackgroundLoop) else loop.call_soon_threadsafe)(callback)


def run_in_thread[T](
    loop: asyncio.AbstractEventLoop, function: Callable[[], T]
) -> asyncio.Future[T]:
    future: asyncio.Future[T] = loop.create_future()

    def run() -> None:
        try:
            resolve_future(future, None if future.done() else function())
        except BaseException as error:
            resolve_future(future, error=error)

    get_executor().submit(run)
    return future


def resolve_future(
    future: asyncio.Future[Any], result: object = None, error: BaseException | None = None
) -> None:
    """Resolve `future` from any thread, unless it is done by then."""
    post_to_loop(future.get_loop(), partial(_set_outcome, future, result, error))


def _set_outcome(future: asyncio.Future[Any], result: object, error: BaseException | None) -> None:
    if future.done():
        return
    if error is None:
        future.set_result(result)
    elif isinstance(error, StopIteration) or not isinstance(error, Exception):
        # A future rejects StopIteration, and a BaseException would stop its waiter or its loop.
        future.set_exception(RuntimeError(f"it raised {error!r}"))
    else:
        future.set_exception(error)


def _reset_after_fork() -> None:
    global _lock
    _lock = create_lock()
    _create_loop.cache_clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_reset_after_fork)
