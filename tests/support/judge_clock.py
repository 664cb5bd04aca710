"""A fake clock for the remote judges' circuit breaker and retry window."""

from itertools import count

import pytest


class FakeClock:
    """Advances one microsecond at each reading, plus the seconds in `offset`."""

    def __init__(self):
        self.offset = 0.0
        self._readings = count(1)

    def monotonic(self):
        return self.offset + next(self._readings) / 1e6


@pytest.fixture(autouse=True)
def clock(monkeypatch):
    """Applies to each test of a module that imports it. The event loop's clock is unchanged."""
    clock = FakeClock()
    for module in ("circuit_breaker", "retries"):
        monkeypatch.setattr(f"evalr_tracing.judges.remote.{module}.time", clock)
    return clock
