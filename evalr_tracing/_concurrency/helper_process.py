"""Run built-in CPU-bound functions in a child process, which does not share the GIL.

The child imports only this package, holds no state, and exits when its standard input closes.
Until it is ready, and wherever it cannot be started, the functions run in a thread.
"""

import asyncio
import os
import pickle
import signal
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from typing import Any

from evalr_tracing._backoff import compute_backoff
from evalr_tracing._concurrency.executor import get_executor
from evalr_tracing._concurrency.loops import BackgroundLoop, run_in_thread
from evalr_tracing._concurrency.native import create_lock, get_original

_START_AFTER_CALLS = 10  # a short script is done sooner than the child would be ready
_NICENESS = 10
_BOOTSTRAP = (
    "import sys; sys.path[:] = sys.argv[1:]; "
    "from evalr_tracing._concurrency.helper_process import serve_calls; serve_calls()"
)


class HelperProcess:
    """Thread-safe. One call is sent while the previous one runs, so the child is never idle."""

    def __init__(self) -> None:
        self._process: subprocess.Popen[bytes] | None = None
        self._send_lock, self._receive_lock = create_lock(), create_lock()
        self._call_count = self._start_count = 0
        self._next_start_time = 0.0

    def call[T](self, function: Callable[[], T]) -> T:
        """`function` must be pure: after any failure of the child, it runs in this thread."""
        self._call_count += 1
        if process := self._process:
            with suppress(Exception):
                [result] = self._call_in_child(process, pickle.dumps(function))
                return result  # type: ignore[no-any-return]
        elif self._call_count > _START_AFTER_CALLS and time.monotonic() > self._next_start_time:
            self._next_start_time = float("inf")
            get_executor().submit(partial(self._start_child, function))
        return function()

    def close_pipes(self) -> None:
        """In a forked process, where they would keep the child alive after its parent exits."""
        if process := self._process:
            for pipe in filter(None, (process.stdin, process.stdout)):
                # Closing the buffer would flush the parent's data, under a lock that may be held.
                pipe.raw.close()  # type: ignore[attr-defined]
            process.returncode = 0  # it is not this process's child to wait for

    def _call_in_child(self, process: subprocess.Popen[bytes], call: bytes) -> Any:
        assert process.stdin
        assert process.stdout
        if hasattr(signal, "pthread_sigmask"):  # the application may have restored SIG_DFL
            signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGPIPE])
        try:
            with self._send_lock:
                pickle.dump(call, process.stdin)
                process.stdin.flush()
                self._receive_lock.acquire()
            try:
                reply = pickle.load(process.stdout)
            finally:
                self._receive_lock.release()
        except OSError, EOFError, pickle.UnpicklingError:
            self._discard_child(process)
            raise
        return pickle.loads(reply)

    def _start_child(self, warm_up: Callable[[], object]) -> None:
        # In a frozen application or under uWSGI, the executable is not an interpreter.
        if getattr(sys, "frozen", False) or not Path(sys.executable).name.startswith("python"):
            return
        self._start_count += 1
        process = None
        try:
            process = get_original("subprocess", "Popen")(
                [sys.executable, "-P", "-c", _BOOTSTRAP, *map(str, sys.path)],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
                start_new_session=True,  # a signal to the process group must not end it first
            )
            self._call_in_child(process, pickle.dumps(warm_up))
        except Exception:
            self._discard_child(process)
        else:
            self._process = process

    def _discard_child(self, process: subprocess.Popen[bytes] | None) -> None:
        delay = compute_backoff(self._start_count - 1, initial=1, maximum=3600)
        self._process, self._next_start_time = None, time.monotonic() + delay
        if process:
            process.kill()
            process.wait()


_get_helper = cache(HelperProcess)


async def run_in_helper[T](function: Callable[[], T]) -> T:
    """Outside the worker, as in `judge FILE`, no request waits, so a thread is enough."""
    loop = asyncio.get_running_loop()
    if not isinstance(loop, BackgroundLoop):
        return await asyncio.to_thread(function)
    return await run_in_thread(loop, partial(_get_helper().call, function))


def serve_calls() -> None:
    """The child's main loop. A reply is a list of the result, or empty after an exception."""
    requests, replies, sys.stdout = sys.stdin.buffer, sys.stdout.buffer, sys.stderr
    if hasattr(os, "nice"):
        os.nice(_NICENESS)
    with suppress(EOFError, BrokenPipeError):
        while True:
            call = pickle.load(requests)
            try:
                reply = pickle.dumps([pickle.loads(call)()])
            except Exception:
                reply = pickle.dumps([])
            pickle.dump(reply, replies)
            replies.flush()


def _reset_after_fork() -> None:
    _get_helper().close_pipes()
    _get_helper.cache_clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_reset_after_fork)
