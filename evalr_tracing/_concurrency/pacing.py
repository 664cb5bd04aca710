"""Split background work into short slices, so that a request never waits long for the GIL.

Python takes the GIL from a running thread only after 5 ms, and a request that does I/O loses it
again at each system call. A real pause after each slice lets such a request finish.
"""

import time
from collections.abc import Iterable, Iterator

from evalr_tracing._concurrency.native import sleep

_SLICE_SECONDS = 0.0003
_PAUSE_SECONDS = 0.0005


class Pacer:
    """Shared by the background threads, so that one does not fill another's pause."""

    is_enabled = False  # the scheduler sets it, unless it is behind or a caller waits for it
    _slice_end = 0.0
    _pause_end = 0.0

    def pause_if_due(self) -> None:
        """Call between two small units of work."""
        if not self.is_enabled or (now := time.monotonic()) < self._slice_end:
            if self.is_enabled and now < self._pause_end:
                sleep(self._pause_end - now)
            return
        # After a longer gap, this thread was idle or has already waited for the GIL.
        is_continuous = now < self._slice_end + 4 * _SLICE_SECONDS
        self._pause_end = now + _PAUSE_SECONDS * is_continuous
        self._slice_end = self._pause_end + _SLICE_SECONDS
        if is_continuous:
            sleep(_PAUSE_SECONDS)

    def iterate[T](self, items: Iterable[T]) -> Iterator[T]:
        for item in items:
            self.pause_if_due()
            yield item


pacer = Pacer()
