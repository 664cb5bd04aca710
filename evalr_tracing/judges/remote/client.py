"""The HTTP client of a remote model: cost metering, retries and a circuit breaker."""

import asyncio
import json
import math
from collections.abc import Mapping
from functools import partial
from typing import Any

lazy import httpx2

from evalr_tracing._cost.meter import Reservation
from evalr_tracing._cost.policy import CostPolicy, build_model_policy
from evalr_tracing._http import get_http_client
from evalr_tracing._model.errors import ConfigError, EvaluationError
from evalr_tracing.judges.remote.billing import Billing
from evalr_tracing.judges.remote.circuit_breaker import CircuitBreaker
from evalr_tracing.judges.remote.endpoint import Endpoint
from evalr_tracing.judges.remote.errors import (
    ContextLengthError,
    TransientError,
    classify_error,
    extract_error,
    is_unbilled_status,
)
from evalr_tracing.judges.remote.retries import MAX_RETRY_DELAY, send_with_retries

type JsonObject = dict[str, Any]

DEFAULT_TIMEOUT = 50.0  # below the worker's default of 60 s
_MAX_RETRIES = 2
_MAX_BODY_BYTES = 8_000_000


class ModelClient:
    def __init__(self, name: str, endpoint: Endpoint, billing: Billing, timeout: float) -> None:
        if not isinstance(timeout, int | float) or not 0 < timeout < math.inf:
            raise ConfigError(f"{name}: timeout must be a number of seconds, not {timeout!r}.")
        self._name = name
        self._endpoint = endpoint
        self._billing = billing
        self._timeout = timeout
        self._circuit_breaker = CircuitBreaker(name, probe_timeout=timeout + MAX_RETRY_DELAY)

    @property
    def cost_policy(self) -> CostPolicy:
        return build_model_policy(self._name, self._billing.price)

    async def send_request(self, request: JsonObject, max_output_tokens: int) -> JsonObject:
        """Return the response body. Raises `JudgeUnavailableError` if a later call may succeed."""
        json_text = json.dumps(request, ensure_ascii=False, separators=(",", ":"))
        content = json_text.encode(errors="backslashreplace")  # escapes lone surrogates
        if len(content) > _MAX_BODY_BYTES:
            raise ContextLengthError(self._name, f"over {_MAX_BODY_BYTES // 10**6} MB")
        with self._circuit_breaker.guard_request(hash(content)):
            return await send_with_retries(
                partial(self._send_attempt, content),
                self._billing.compute_max_cost(len(content), max_output_tokens),
                max_retries=_MAX_RETRIES,
                retry_window=min(MAX_RETRY_DELAY, self._timeout),
            )

    async def _send_attempt(self, content: bytes, reservation: Reservation) -> JsonObject:
        status, headers, body = await self._post_json(content, reservation)
        error_body = extract_error(body)
        if status == 200 and error_body:  # OpenRouter reports the real status in the body
            code = error_body.get("code")
            status = code if isinstance(code, int) and 400 <= code < 600 else 502
        cost = self._billing.compute_cost(body, headers) if isinstance(body, dict) else None
        if cost is not None:
            reservation.cost = cost
        elif is_unbilled_status(status):
            reservation.cost = 0.0
        if status >= 300:
            setting = self._endpoint.credential_setting
            # Bedrock's error is a bare {"message": ...}.
            error_body = error_body or (body if isinstance(body, dict) else {})
            error = classify_error(self._name, setting, status, headers, error_body)
            if not isinstance(error, TransientError):
                self._circuit_breaker.record_response()
            raise error
        self._circuit_breaker.record_response()
        if status != 200 or not isinstance(body, dict):
            raise EvaluationError(
                f"The response of {self._name} is not a JSON object. Check base_url."
            )
        return body

    async def _build_headers(self, content: bytes) -> Mapping[str, str]:
        if (credential := self._endpoint.credential) is None:
            return self._endpoint.headers
        try:
            async with asyncio.timeout(self._timeout):
                auth_headers = await credential.get_headers(self._endpoint.url, content)
        except TimeoutError:
            message = f"{credential.description} did not return within timeout={self._timeout:g} s"
            raise TransientError(message, is_server_wide=True) from None
        return {**self._endpoint.headers, **auth_headers}

    async def _post_json(
        self, content: bytes, reservation: Reservation
    ) -> tuple[int, Mapping[str, str], object]:
        max_cost, reservation.cost = reservation.cost, 0.0  # nothing is billed before sending
        headers = await self._build_headers(content)
        client, url = await get_http_client(), self._endpoint.url
        reservation.cost = max_cost
        body = bytearray()
        try:
            async with (
                asyncio.timeout(self._timeout),
                client.stream("POST", url, content=content, headers=headers) as response,
            ):
                async for chunk in response.aiter_bytes():
                    body += chunk
                    if len(body) > _MAX_BODY_BYTES:
                        raise EvaluationError(
                            f"The response of {self._name} is too large. Check base_url."
                        )
        except (httpx2.ConnectError, httpx2.ConnectTimeout, httpx2.ProxyError) as error:
            reservation.cost = 0.0
            message = f"connection failed: {str(error) or 'timed out'}"
            raise TransientError(message, is_server_wide=True) from None
        except httpx2.RequestError as error:  # its message may quote the response
            raise TransientError(f"connection lost: {type(error).__name__}") from None
        except TimeoutError:
            raise TransientError(f"no response within timeout={self._timeout:g} s") from None
        try:
            return response.status_code, response.headers, json.loads(body)
        except ValueError, RecursionError:
            return response.status_code, response.headers, None


def get_token_count(value: object, *path: str) -> int:
    """Return the count at `path` in nested JSON objects, or 0 if it is missing or invalid."""
    for key in path:
        value = value.get(key) if isinstance(value, dict) else None
    return value if isinstance(value, int) and 0 < value < 10**9 else 0
