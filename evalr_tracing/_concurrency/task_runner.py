"""The channel between the scheduler thread and the evaluation loop: requests in, results out."""

import asyncio
import time
from collections import deque
from collections.abc import Awaitable, Callable, Iterable, Iterator
from contextvars import copy_context

from evalr_tracing._concurrency.executor import Callback
from evalr_tracing._concurrency.loops import get_evaluation_loop
from evalr_tracing._concurrency.pacing import pacer
from evalr_tracing._logging import log_internal_error

_YIELD_INTERVAL = 0.01  # seconds after which calls that never suspend yield to other tasks
_SLOT_INTERVAL = 0.1  # seconds after which a shared slot is released
_SLOT_TIMEOUT = 1.0


class BoundedTaskRunner[Request, Result]:
    """Awaits `function` on the evaluation loop for each request, `concurrency` at a time.

    The owner's thread calls the public members, and the loop runs the rest. `function` must not
    raise. Each call also takes one of `shared_slots`. The loop calls `on_idle` at the end.
    """

    def __init__(
        self,
        function: Callable[[Request], Awaitable[Result]],
        on_idle: Callback,
        *,
        concurrency: int = 1,
        shared_slots: asyncio.Semaphore | None = None,
    ) -> None:
        self.unfinished_count = 0  # requests whose results have not been taken
        self.calls_on_idle = True
        self._function = function
        self._on_idle = on_idle
        self._concurrency = concurrency
        self._shared_slots = shared_slots
        self._context = copy_context()
        self._loop = get_evaluation_loop()
        self._requests: deque[Request] = deque()
        self._results: deque[tuple[Request, Result]] = deque()
        self._tasks: set[asyncio.Task[None]] = set()
        self._active_count = 0
        self._is_starved = False

    def submit(self, requests: Iterable[Request]) -> None:
        if requests := list(requests):
            self.unfinished_count += len(requests)
            self._requests += requests
            self._loop.post(self._start_tasks)

    def take_results(self) -> Iterator[tuple[Request, Result]]:
        for _ in range(len(self._results)):
            pacer.pause_if_due()
            self.unfinished_count -= 1
            yield self._results.popleft()

    def _start_tasks(self) -> None:
        for _ in range(min(len(self._requests), self._concurrency - len(self._tasks))):
            self._tasks.add(asyncio.create_task(self._run_task(), context=self._context.copy()))

    async def _run_task(self) -> None:
        while self._requests:
            slots = self._shared_slots and await self._acquire_slot(self._shared_slots)
            self._active_count += 1
            await self._run_requests(deadline=time.monotonic() + _SLOT_INTERVAL)
            self._active_count -= 1
            if slots:
                slots.release()
        self._tasks.discard(asyncio.current_task())
        if self.calls_on_idle and not (self._active_count or self._requests):
            self._on_idle()

    async def _acquire_slot(self, slots: asyncio.Semaphore) -> asyncio.Semaphore | None:
        """Return None after `_SLOT_TIMEOUT`: a starved runner makes one call without a slot."""
        self._is_starved &= slots.locked()
        while self._requests and (self._active_count or not self._is_starved):
            try:
                async with asyncio.timeout(_SLOT_TIMEOUT):
                    await slots.acquire()
            except TimeoutError:
                self._is_starved |= not self._active_count
            else:
                return slots
        return None

    async def _run_requests(self, deadline: float) -> None:
        yield_time = time.monotonic() + _YIELD_INTERVAL
        while self._requests and time.monotonic() < deadline:
            pacer.pause_if_due()
            request = self._requests.popleft()
            try:
                self._results.append((request, await self._function(request)))
            except Exception as error:
                log_internal_error("running a background task", error)
            if time.monotonic() > yield_time:
                await asyncio.sleep(0)
                yield_time = time.monotonic() + _YIELD_INTERVAL
