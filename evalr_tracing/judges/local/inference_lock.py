"""Serialize model inference across all judges and event loops."""

import asyncio
import atexit
import os
import threading
from collections.abc import Callable
from weakref import WeakValueDictionary, finalize

from evalr_tracing._model.errors import JudgeUnavailableError

type CancellationCheck = Callable[[], None]

_CLOSE_TIMEOUT_SECONDS = 10.0


class _InferenceLock:
    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self._thread_lock = threading.Lock()
        self._loop_locks: WeakValueDictionary[object, asyncio.Lock] = WeakValueDictionary()
        self._closed = False

    def close(self) -> None:
        """Wait for the current batch: a thread inside PyTorch at exit aborts the process."""
        self._closed = True
        if self._thread_lock.acquire(timeout=_CLOSE_TIMEOUT_SECONDS):
            self._thread_lock.release()

    async def run[T](self, function: Callable[[CancellationCheck], T]) -> T:
        """Run `function` in a thread. After cancellation, the check that it receives raises."""
        cancelled = False

        def raise_if_cancelled() -> None:
            if cancelled or self._closed:
                raise JudgeUnavailableError(
                    "The local judge stopped.", retry_after=1, attempted=False
                )

        def run_with_lock() -> T:
            with self._thread_lock:
                raise_if_cancelled()
                return function(raise_if_cancelled)

        def release_loop_lock(finished: asyncio.Future[T]) -> None:
            loop_lock.release()
            if not finished.cancelled():
                finished.exception()  # or asyncio logs it if the caller was cancelled

        # Waiting on an asyncio lock occupies no executor thread, which sinks and metrics need.
        loop = asyncio.get_running_loop()
        loop_lock = self._loop_locks.setdefault(loop, asyncio.Lock())
        await loop_lock.acquire()
        future = loop.run_in_executor(None, run_with_lock)
        future.add_done_callback(release_loop_lock)
        try:
            await asyncio.wait([future])
        finally:
            cancelled = not future.done()
        return future.result()


inference_lock = _InferenceLock()

# The first finalizer installs weakref's exit hook. Without that hook, a PyTorch that is first
# imported during the flush at exit prints tracebacks at exit.
finalize(inference_lock, bool)
atexit.register(inference_lock.close)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=inference_lock.reset)
