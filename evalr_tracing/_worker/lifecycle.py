"""The workers of this process, and what happens to them at exit and at a fork."""

import atexit
import concurrent.futures.thread  # noqa: F401 - its first import fails once exit has begun
import os
import sys
import threading
import time
from collections.abc import Callable
from weakref import WeakSet
lazy from multiprocessing.util import Finalize

from evalr_tracing._concurrency.executor import is_importing, thread_ids
from evalr_tracing._concurrency.futures import EvaluationFuture
from evalr_tracing._concurrency.native import (
    create_reentrant_lock,
    get_thread_id,
    sleep,
)
from evalr_tracing._worker.stats import counters
from evalr_tracing._worker.worker import Worker, wait_for_flush

_MIN_STORE_TIMEOUT = 1.0  # seconds of the exit timeout that are reserved for the last commit
_FORK_TIMEOUT = 5.0
_IMPORT_TIMEOUT = 4.0

before_exit: list[Callable[[Worker], None]] = []  # called on each worker before its last flush
_workers: WeakSet[Worker] = WeakSet()
_lock = create_reentrant_lock()
_finalizer_pid = 0
_fork_locks: list[threading.Lock] = []
_parent_workers: list[Worker] = []


def register_worker(worker: Worker) -> None:
    global _finalizer_pid
    with _lock:
        _workers.add(worker)
        # Registered anew, so that it runs before the exit hooks of the judges and sinks in use.
        atexit.unregister(shut_down)
        atexit.register(shut_down)
        if _finalizer_pid != os.getpid():
            _finalizer_pid = os.getpid()
            if _get_child_process_name():  # children of multiprocessing skip atexit
                Finalize(None, shut_down, exitpriority=100)


def get_running_workers() -> list[Worker]:
    with _lock:
        return [worker for worker in _workers if worker.is_running]


def is_pool_process() -> bool:
    """`multiprocessing.Pool` and Celery kill their children without running any exit hook."""
    return "PoolWorker" in _get_child_process_name()


def _get_child_process_name() -> str:
    multiprocessing = sys.modules.get("multiprocessing")
    name = multiprocessing.current_process().name if multiprocessing else "MainProcess"
    return "" if name == "MainProcess" else name


def shut_down() -> None:
    workers = get_running_workers()
    if not workers:
        return
    # The newest settings apply: a worker that was replaced no longer adopts work.
    timeout = max(workers, key=lambda worker: worker.commands.adopts_work).config.exit_timeout
    deadline = time.monotonic() + max(timeout, _MIN_STORE_TIMEOUT)
    evaluation_timeout = timeout - min(_MIN_STORE_TIMEOUT, timeout / 4)
    for worker in workers:
        worker.stop_when_idle()
        for callback in before_exit:
            callback(worker)
    for flush in [worker.start_flush("idle", evaluation_timeout) for worker in workers]:
        wait_for_flush(flush)
    for worker in workers:
        worker.stop(max(0.0, deadline - time.monotonic()))


def store_submitted_work(timeout: float, *, is_final: bool = False) -> None:
    """Store without waiting for evaluations. With `is_final`, the process is about to end."""
    deadline, workers = time.monotonic() + timeout, get_running_workers()
    for worker in workers:
        for callback in before_exit:
            callback(worker)
    flushes = [worker.start_flush("stored", timeout + _IMPORT_TIMEOUT) for worker in workers]
    futures, import_deadline = [flush.future for flush in flushes], deadline + _IMPORT_TIMEOUT
    # A scheduler that has only just started is still importing, which `timeout` does not cover.
    while not all(future.done() for future in futures) and time.monotonic() < deadline:
        sleep(0.005)
        if _is_background_import_running():
            deadline = min(time.monotonic() + timeout, import_deadline)
    if is_final:  # stopping releases the unfinished work to other processes
        _block_until_done([worker.request_stop() for worker in workers], deadline)


def _block_until_done(futures: list[EvaluationFuture[bool]], deadline: float) -> None:
    """A signal handler may run inside gevent's hub, where `result()` cannot switch greenlets."""
    while not all(future.done() for future in futures) and time.monotonic() < deadline:
        sleep(0.001)


def _prepare_fork() -> None:
    """A child inherits locks but not the threads that hold them, and must share no connection."""
    deadline = time.monotonic() + _FORK_TIMEOUT
    for worker in get_running_workers():
        if worker.thread_id != get_thread_id() and _acquire_for_fork(worker.cycle_lock, deadline):
            worker.close_connections()
    while _is_background_import_running() and time.monotonic() < deadline:
        sleep(0.01)
    # pydantic builds a model on first use, under a lock that it does not renew in a child.
    if rebuild_lock := getattr(sys.modules.get("pydantic.main"), "_rebuild_lock", None):
        _acquire_for_fork(rebuild_lock, deadline)


def _acquire_for_fork(lock: threading.Lock, deadline: float) -> bool:
    if is_acquired := lock.acquire(timeout=max(0.0, deadline - time.monotonic())):
        _fork_locks.append(lock)
    return is_acquired


def _is_background_import_running() -> bool:
    """A module that is partly imported at the fork stays locked in the child forever."""
    return any(map(is_importing, thread_ids - {get_thread_id()}))


def _release_fork_locks() -> None:
    while _fork_locks:
        _fork_locks.pop().release()


def _reset_after_fork() -> None:
    global _lock
    _lock = create_reentrant_lock()
    # Collecting these would close sockets and end tasks that belong to the parent.
    _parent_workers.extend(_workers)
    _workers.clear()
    _release_fork_locks()
    counters.reset()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_prepare_fork, after_in_parent=_release_fork_locks, after_in_child=_reset_after_fork
    )
