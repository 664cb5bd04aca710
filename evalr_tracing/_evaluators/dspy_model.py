"""Wraps the user's DSPy model with cost metering and a circuit breaker, and disables its cache."""

import os
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import dspy
from opentelemetry.trace import TracerProvider

from evalr_tracing._cost.meter import Reservation
from evalr_tracing._cost.pricing import Price, Usage, find_list_price
from evalr_tracing._model.errors import EvaluationError
from evalr_tracing._otel import start_evaluation_span
from evalr_tracing.judges.remote.billing import extract_requested_modifiers
from evalr_tracing.judges.remote.circuit_breaker import CircuitBreaker
from evalr_tracing.judges.remote.client import DEFAULT_TIMEOUT
from evalr_tracing.judges.remote.errors import TransientError, classify_error, is_unbilled_status
from evalr_tracing.judges.remote.retries import send_with_retries

# A maximum cost requires an output limit. This one is within every large provider's.
_DEFAULT_MAX_TOKENS = 4096
_MAX_REASONING_TOKENS = 32_768  # DSPy's budget for Claude at the highest effort
_CONFIG_ERRORS = ImportError, dspy.LMConfigurationError, dspy.LMUnsupportedFeatureError


class MeteredModel:
    """Programs run on `lm`, a copy of `source` whose calls go through this class."""

    def __init__(
        self, source: Any, price: Price | None, tracer_provider: TracerProvider | None
    ) -> None:
        self.source = source
        self.name: str = source.model
        # DSPy's own retries would bypass the budget.
        self.lm = source.copy(cache=False, num_retries=0, n=None)
        self._call_unmetered, self.lm.acall = self.lm.acall, self._send_request
        self._custom_price = price
        self._tracer_provider = tracer_provider
        self._circuit_breaker = CircuitBreaker(self.name, probe_timeout=DEFAULT_TIMEOUT)

    @cached_property
    def price(self) -> Price | None:
        price, options = self._custom_price or find_list_price(self.name), self.source.kwargs
        default_url = os.getenv("OPENAI_BASE_URL") if self.name.startswith("openai/") else None
        url = options.get("api_base") or options.get("base_url") or default_url
        return price and price.apply_modifiers(extract_requested_modifiers(str(url), options))

    async def _send_request(self, request: Any, **_: object) -> Any:
        """A DSPy adapter calls this, and calls it again if it cannot parse the response."""
        max_cost = None
        if self.price:
            max_tokens = request.config.max_tokens or _DEFAULT_MAX_TOKENS
            request = replace(request, config=replace(request.config, max_tokens=max_tokens))
            output_tokens = max_tokens + _get_reasoning_budget(request)
            max_cost = self.price.compute_max_cost(_count_input_bytes(request), output_tokens)
        with self._circuit_breaker.guard_request(hash(repr(request))):
            response = await send_with_retries(
                partial(self._send_attempt, request), max_cost, max_retries=self.source.num_retries
            )
        if response.finish_reason == "length":
            raise EvaluationError(
                f"The response of {self.name} was truncated. Raise max_tokens= on its LM."
            )
        return response

    async def _send_attempt(self, request: Any, reservation: Reservation) -> Any:
        attributes = {"gen_ai.request.model": self.name, "langfuse.observation.type": "generation"}
        with start_evaluation_span(f"chat {self.name}", attributes, self._tracer_provider) as span:
            try:
                response = await self._call_unmetered(request)
            except (dspy.LMError, ImportError) as error:
                if _is_unbilled_error(error):
                    reservation.cost = 0.0
                raise self._convert_error(error) from None
            self._circuit_breaker.record_response()
            if usage := _convert_usage(response.usage):
                reservation.cost = self.price.compute_cost(usage) if self.price else None
                span.set_attribute("gen_ai.usage.input_tokens", usage.input_tokens)
                span.set_attribute("gen_ai.usage.output_tokens", usage.output_tokens)
            return response

    def _convert_error(self, error: Any) -> EvaluationError | TransientError:
        """A server's message may quote the input, so only DSPy's own messages are copied."""
        if status := getattr(error, "status", None):
            headers = {"retry-after": str(error.retry_after)} if error.retry_after else {}
            body = {"code": error.provider_code, "message": error.message}
            return classify_error(self.name, "the key of its dspy.LM", status, headers, body)
        if dspy.is_retryable_lm_error(error):
            return TransientError(type(error).__name__, error.retry_after)
        if isinstance(error, _CONFIG_ERRORS):
            return EvaluationError(str(error))
        return EvaluationError(f"{self.name} failed ({type(error.__cause__ or error).__name__}).")


def _count_input_bytes(request: Any) -> int:
    texts = [request.system or "", *(part.text for m in request.messages for part in m.parts)]
    return sum(len(text.encode()) for text in texts)


def _get_reasoning_budget(request: Any) -> int:
    """DSPy adds Claude's reasoning budget to `max_tokens`."""
    reasoning = request.config.reasoning
    if reasoning and not reasoning.is_off and "claude" in request.model:
        return int(reasoning.thinking_budget or _MAX_REASONING_TOKENS)
    return 0


def _convert_usage(usage: Any) -> Usage | None:
    if usage.input_tokens is None or usage.output_tokens is None:
        return None
    cache_tokens = usage.cache_read_tokens or 0, usage.cache_write_tokens or 0
    return Usage(usage.input_tokens, usage.output_tokens, *cache_tokens)


def _is_unbilled_error(error: BaseException) -> bool:
    """Whether the provider rejected the request, or never received it."""
    if status := getattr(error, "status", None):
        return is_unbilled_status(status)
    # Each of DSPy's engines defines its own ConnectError class.
    if type(error).__name__ == "ConnectError" or isinstance(error, _CONFIG_ERRORS):
        return True
    return error.__cause__ is not None and _is_unbilled_error(error.__cause__)
