"""Timeouts that share one timer. A timer for each would cost more than a quick evaluation."""

import asyncio
import time
from collections.abc import Iterable, Iterator, MutableMapping
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, Self

from evalr_tracing._model.errors import EvaluationError

_TICK_SECONDS = 0.05

_active_timeouts: dict[asyncio.AbstractEventLoop, set[Timeout]] = {}


class EvaluationTimeoutError(EvaluationError):
    pass


class Timeout:
    """Cancels its block after `seconds`, and raises `EvaluationTimeoutError`.

    Time during which the process is frozen, as a serverless one can be, does not count.
    """

    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self._remaining = seconds + _TICK_SECONDS  # the first tick may come at once
        self._pause_count = 0

    def __enter__(self) -> Self:
        task = asyncio.current_task()
        assert task
        self._task, self._loop = task, task.get_loop()
        if self._loop not in _active_timeouts:
            _active_timeouts[self._loop] = set()
            _schedule_tick(self._loop)
        _active_timeouts[self._loop].add(self)
        return self

    def __exit__(self, *_: object) -> None:
        _active_timeouts[self._loop].discard(self)
        if self._remaining <= 0:
            self._task.uncancel()
            advice = "If it needs longer, raise timeout=."
            raise EvaluationTimeoutError(f"Timed out after {self._seconds:g} s. {advice}")

    @contextmanager
    def pause(self) -> Iterator[None]:
        self._pause_count += 1
        try:
            yield
        finally:
            self._pause_count -= 1

    def advance(self, seconds: float) -> None:
        if self._remaining > 0 and not self._pause_count:
            self._remaining -= seconds
            if self._remaining <= 0:
                self._task.cancel()


def _schedule_tick(loop: asyncio.AbstractEventLoop) -> None:
    loop.call_later(_TICK_SECONDS, _run_tick, loop, time.monotonic())


def _run_tick(loop: asyncio.AbstractEventLoop, last_tick: float) -> None:
    elapsed = min(time.monotonic() - last_tick, 2 * _TICK_SECONDS)
    for timeout in _active_timeouts[loop]:
        timeout.advance(elapsed)
    if _active_timeouts[loop]:
        _schedule_tick(loop)
    else:
        del _active_timeouts[loop]


_timeout_target: ContextVar[tuple[MutableMapping[str, Any], Iterable[str]]] = ContextVar(
    "evalr_tracing.timeout_target"
)


@contextmanager
def collect_timeout_errors(outcomes: MutableMapping[str, Any], names: list[str]) -> Iterator[None]:
    """Let `set_timeout_error`, called in this block, write to `outcomes` under each of `names`."""
    token = _timeout_target.set((outcomes, names))
    try:
        yield
    finally:
        _timeout_target.reset(token)


def set_timeout_error(error: EvaluationError) -> None:
    """Set the outcome that applies if the evaluation times out before the judge replies.

    Only the judge knows whether it was waiting for a server, and so whether a retry can succeed.
    """
    outcomes, names = _timeout_target.get(({}, ()))
    outcomes.update(dict.fromkeys(names, error))
