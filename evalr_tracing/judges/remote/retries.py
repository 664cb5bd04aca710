"""Retries a paid request, with a budget reservation for each attempt."""

import asyncio
import math
import random
import time
from collections.abc import Awaitable, Callable
from itertools import count

from evalr_tracing._backoff import compute_backoff
from evalr_tracing._cost.meter import Reservation, reserve_cost
from evalr_tracing.judges.remote.errors import TransientError

# Beyond this, the case waits in the store and frees its concurrency slot.
MAX_RETRY_DELAY = 5.0
_random = random.SystemRandom()  # the application may have seeded the global generator


async def send_with_retries[T](
    send: Callable[[Reservation], Awaitable[T]],
    max_cost: float | None,
    *,
    max_retries: int,
    retry_window: float = math.inf,
) -> T:
    """Retry after a `TransientError`, unless the retry would start after `retry_window` s."""
    deadline, retry_counts = time.monotonic() + retry_window, count()
    while True:
        try:
            async with reserve_cost(max_cost) as reservation:
                return await send(reservation)
        except TransientError as error:
            retry_count = next(retry_counts)
            backoff = compute_backoff(retry_count, initial=0.25, maximum=MAX_RETRY_DELAY)
            delay = error.retry_after or backoff * _random.uniform(0.5, 1)
            max_delay = min(MAX_RETRY_DELAY, deadline - time.monotonic())
            if retry_count >= max_retries or delay > max_delay:
                raise
        await asyncio.sleep(delay)
