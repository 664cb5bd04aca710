"""Store finished spans on SIGTERM, without changing what the signal does to the application."""

import os
import signal
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from types import FrameType
lazy import multiprocessing
lazy from multiprocessing.util import register_after_fork

from evalr_tracing._concurrency.executor import get_executor
from evalr_tracing._concurrency.native import sleep
from evalr_tracing._logging import capture_internal_errors
lazy from evalr_tracing._worker import lifecycle

STORE_TIMEOUT = 0.9

# Set once the application's own handler has run. It may end the process without an exit hook,
# as uvicorn does, so from then on each span is stored as it ends.
is_terminating = False
_fork_state = threading.local()


def install_sigterm_handler() -> None:
    """Chain to the current handler. Only the main thread may call `signal.signal`."""
    previous = signal.getsignal(signal.SIGTERM)
    is_installed = isinstance(previous, _SigtermHandler)
    if is_installed or previous in (None, signal.SIG_IGN):  # None is a handler in C
        return
    handler = _SigtermHandler(previous if callable(previous) else None)
    if previous == signal.SIG_DFL:
        if _needs_default_action():
            return
        register_after_fork(handler, _restore_default_action)
    with suppress(ValueError):
        signal.signal(signal.SIGTERM, handler)


def _needs_default_action() -> bool:
    """A Python handler cannot run during a long C call, so `terminate()` would not end a child.

    A pool's child stores each trace as it ends. Any other gets the handler when it first records.
    """
    process = multiprocessing.current_process()
    return lifecycle.is_pool_process() or getattr(process, "_inheriting", False)


def _restore_default_action(handler: _SigtermHandler) -> None:
    if signal.getsignal(signal.SIGTERM) is handler:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)


class _SigtermHandler:
    def __init__(self, previous: Callable[[int, FrameType | None], object] | None) -> None:
        self._previous = previous

    def __call__(self, signal_number: int, frame: FrameType | None) -> None:
        global is_terminating
        is_current = signal.getsignal(signal_number) is self
        if frame and str(frame.f_globals.get("__name__")).startswith("evalr_tracing._worker."):
            if is_current:  # the interrupted code may hold a lock that the scheduler needs
                get_executor().submit(partial(_resend_signal, signal_number))
                return
        elif self._previous or not is_current:
            is_terminating = True
            _store_submitted_work(is_final=False)
        else:
            _store_submitted_work(is_final=True)
            signal.signal(signal_number, signal.SIG_DFL)
            signal.raise_signal(signal_number)
        if self._previous:
            self._previous(signal_number, frame)


def _store_submitted_work(*, is_final: bool) -> None:
    with capture_internal_errors("handling SIGTERM"):
        lifecycle.store_submitted_work(STORE_TIMEOUT, is_final=is_final)


def _resend_signal(signal_number: int) -> None:
    sleep(0.001)
    os.kill(os.getpid(), signal_number)


def _block_sigterm() -> None:
    """CPython discards a signal that a child with a Python handler receives during the fork."""
    _fork_state.mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])


def _unblock_sigterm() -> None:
    if signal.SIGTERM not in getattr(_fork_state, "mask", ()):
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGTERM])


def _reset_after_fork() -> None:
    global is_terminating
    is_terminating = False
    _unblock_sigterm()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_block_sigterm, after_in_parent=_unblock_sigterm, after_in_child=_reset_after_fork
    )
