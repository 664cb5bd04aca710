"""Stops requests to an unavailable model, and then probes it with one request at a time."""

import asyncio
import time
from collections.abc import Iterator
from contextlib import contextmanager

from evalr_tracing._backoff import compute_backoff
from evalr_tracing._concurrency.timeout import set_timeout_error
from evalr_tracing._model.errors import JudgeUnavailableError
from evalr_tracing.judges.remote.errors import TransientError

_MIN_OPEN_SECONDS = 1.0
_MAX_OPEN_SECONDS = 30.0
# After this, failed probes count as attempts again, so that no case is billed indefinitely.
_MAX_OUTAGE_SECONDS = 6 * 3600.0


class CircuitBreaker:
    def __init__(self, model_name: str, probe_timeout: float) -> None:
        self._model_name = model_name
        self._probe_timeout = probe_timeout
        self._open_count = 0  # consecutive open intervals; 0 while the circuit is closed
        self._open_until = 0.0
        # A deadline and not a flag, so that a probe lost in a fork cannot block later ones.
        self._probe_deadline = 0.0
        self._last_response_at = 0.0
        self._last_error = ""
        self._outage_started_at = 0.0
        self._only_failed_hash: int | None = None  # None once several requests have failed

    @contextmanager
    def guard_request(self, request_hash: int) -> Iterator[None]:
        """Raise `JudgeUnavailableError` while open. Open on `TransientError` or cancellation."""
        started_at = time.monotonic()
        if is_probe := self._open_count > 0:
            if started_at < max(self._open_until, self._probe_deadline):
                remaining = self._open_until - started_at
                delay = remaining if remaining > 0 else _MIN_OPEN_SECONDS
                raise JudgeUnavailableError(self._last_error, retry_after=delay, attempted=False)
            self._probe_deadline = started_at + self._probe_timeout
        message = f"{self._model_name} is unavailable (timed out). To wait longer, raise timeout=."
        attempted = not self._is_outage_probe(request_hash, started_at)
        set_timeout_error(
            JudgeUnavailableError(message, retry_after=_MIN_OPEN_SECONDS, attempted=attempted)
        )
        try:
            yield
        except asyncio.CancelledError:
            self._record_failure(message, request_hash, started_at)
            raise
        except TransientError as error:
            message = f"{self._model_name} is unavailable ({error})."
            attempted = not self._is_outage_probe(request_hash, started_at, error.is_server_wide)
            delay = self._record_failure(message, request_hash, started_at, error.retry_after)
            raise JudgeUnavailableError(message, retry_after=delay, attempted=attempted) from None
        finally:
            if is_probe:
                self._probe_deadline = 0.0

    def record_response(self) -> None:
        self._last_response_at = time.monotonic()
        # A late response to an older request does not shorten the open interval.
        if self._last_response_at >= self._open_until:
            self._open_count = 0

    def _is_outage_probe(
        self, request_hash: int, started_at: float, is_server_wide: bool = False
    ) -> bool:
        """One request that fails repeatedly is no outage, unless its error is server-wide."""
        outage_seconds = started_at - self._outage_started_at
        is_probe = self._open_count > 0 and 0 < outage_seconds < _MAX_OUTAGE_SECONDS
        return is_probe and (is_server_wide or request_hash != self._only_failed_hash)

    def _record_failure(
        self, message: str, request_hash: int, started_at: float, retry_after: float | None = None
    ) -> float:
        """Return the delay in seconds before the request's case is retried."""
        now = time.monotonic()
        if self._last_response_at > started_at and retry_after is None:
            return _MIN_OPEN_SECONDS  # a concurrent request succeeded, so there is no outage
        if not self._open_count:
            self._outage_started_at, self._only_failed_hash = now, request_hash
        elif request_hash != self._only_failed_hash or started_at < self._outage_started_at:
            self._only_failed_hash = None
        if not self._open_count or started_at >= self._open_until:  # concurrent failures count once
            self._open_count += 1
        backoff = compute_backoff(
            self._open_count - 1, initial=_MIN_OPEN_SECONDS, maximum=_MAX_OPEN_SECONDS
        )
        self._open_until = max(self._open_until, now + max(backoff, retry_after or 0))
        self._last_error = message
        return self._open_until - now
