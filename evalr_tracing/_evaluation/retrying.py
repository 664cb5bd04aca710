"""Wait in memory for an unavailable judge. Durable requests are rescheduled in the store."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass, replace
from time import monotonic

from evalr_tracing._evaluation.requests import BudgetAccount, EvaluationRequest
from evalr_tracing._evaluation.runner import evaluate
from evalr_tracing._model.results import EvaluationResult


@dataclass(kw_only=True)
class OutageRetrier:
    """Retries the requests to one judge. They share a timeout, so a long outage costs one wait."""

    max_attempts: int  # of one request, counting those that reached the judge
    timeout: float  # seconds from the start of the outage
    startup_timeout: float  # the same, while no request has reached the judge
    max_delay: float
    on_wait: Callable[[str], object] | None = None
    _started: float | None = None
    _was_attempted = False
    _is_exhausted = False

    async def evaluate(
        self, request: EvaluationRequest, account: BudgetAccount | None
    ) -> EvaluationResult:
        result, attempt_count = await evaluate(request, account), 0
        while True:
            final, outages = result.split_outages()
            if not outages:
                if self._started and not result.failures:
                    self._started, self._was_attempted, self._is_exhausted = None, False, False
                return result
            attempt_count += outages[0].attempted
            if not self._should_retry(attempt_count):
                return result
            if self.on_wait:
                self.on_wait(outages[0].reason)
            await asyncio.sleep(min(outages[0].retry_after, self.max_delay))
            names = tuple(outage.name for outage in outages)
            request = replace(request, metric_names=names, is_admitted=result.is_admitted)
            result = final + await evaluate(request, account)

    def _should_retry(self, attempt_count: int) -> bool:
        self._started = self._started or monotonic()
        self._was_attempted |= attempt_count > 0
        timeout = self.timeout if self._was_attempted else self.startup_timeout
        has_attempts_left = attempt_count < self.max_attempts
        # One failure may be specific to the case. Repeated ones end the wait for all requests.
        self._is_exhausted |= attempt_count > 1 and not has_attempts_left
        return (
            has_attempts_left and not self._is_exhausted and monotonic() < self._started + timeout
        )
