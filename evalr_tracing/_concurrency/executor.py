"""The daemon threads that run all blocking background work.

`ThreadPoolExecutor` rejects work once exit begins, and then joins a hung metric forever.
"""

import os
import sys
import threading
import traceback
from _queue import SimpleQueue
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from contextvars import Context
from functools import cache

from evalr_tracing._concurrency.native import (
    create_lock,
    get_original,
    get_thread_id,
    is_monkey_patched,
)

type Callback = Callable[[], object]

_MAX_THREADS = 512


thread_ids: set[int] = set()  # of the running background threads


def start_daemon_thread(role: str, target: Callback) -> None:
    """Start an operating system thread that inherits no context variable from the caller."""

    def run() -> None:
        thread_ids.add(thread_id := get_thread_id())
        try:
            target()
        finally:
            thread_ids.discard(thread_id)

    if is_monkey_patched():
        get_original("_thread", "start_new_thread")(run, ())
    else:
        threading.Thread(target=run, name=f"evalr-{role}", daemon=True, context=Context()).start()


def is_importing(thread_id: int | None) -> bool:
    innermost = sys._current_frames().get(thread_id or 0)
    frames = traceback.walk_stack(innermost) if innermost else ()
    return any(frame.f_code.co_filename.startswith("<frozen importlib") for frame, _ in frames)


class DaemonExecutor:
    """A thread-safe pool. While jobs are queued, exactly one thread is being woken for them.

    A wake-up costs more than a quick job, so quick jobs share a thread and slow ones spread out.
    """

    def __init__(self) -> None:
        self._lock = create_lock()
        self._jobs: deque[Callback] = deque()
        self._idle_threads: list[SimpleQueue[None]] = []
        self._thread_count = 0
        self._is_waking = False

    def submit(self, job: Callback) -> None:
        with self._lock:
            self._jobs.append(job)
            self._wake_thread()

    def _wake_thread(self) -> None:
        if self._is_waking:
            return
        if self._idle_threads:
            self._idle_threads.pop().put(None)
            self._is_waking = True
        elif self._thread_count < _MAX_THREADS:
            with suppress(RuntimeError):  # the system is out of threads
                start_daemon_thread(f"executor-{self._thread_count}", self._run_jobs)
                self._thread_count += 1
                self._is_waking = True

    def _run_jobs(self) -> None:
        wake_up: SimpleQueue[None] = SimpleQueue()
        while True:
            with self._lock:
                self._is_waking = False
            while job := self._take_job(wake_up):
                job()
            wake_up.get()

    def _take_job(self, wake_up: SimpleQueue[None]) -> Callback | None:
        with self._lock:
            if not self._jobs:
                self._idle_threads.append(wake_up)
                return None
            if len(self._jobs) > 1:
                self._wake_thread()
            return self._jobs.popleft()


get_executor = cache(DaemonExecutor)

if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=get_executor.cache_clear)
    os.register_at_fork(after_in_child=thread_ids.clear)
