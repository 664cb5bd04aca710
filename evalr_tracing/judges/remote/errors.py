"""Classifies a provider's error response as permanent or transient.

A provider's message may quote the request, so it is matched but never copied into an error.
"""

import re
from collections.abc import Mapping
from typing import Any

from evalr_tracing._http import is_retryable_status, parse_retry_after
from evalr_tracing._model.errors import EvaluationError

_MAX_RETRY_AFTER = 3600.0
_GATEWAY_STATUSES = (502, 504, 524)  # the upstream model may still have billed the request
_BILLING_CODES = {
    "billing_error",
    "billing_hard_limit_reached",
    "budget_exceeded",
    "contract_spend_limit_reached",
    "credit_balance_exhausted",
    "enforced_spend_limit_reached",
    "insufficient_quota",
    "organization_spend_limit_exceeded",
    "organization_usage_limit_exceeded",
    "project_spend_limit_exceeded",
    "usage_limit_reached",
}
_LENGTH_CODES = {"context_length_exceeded", "exceed_context_size_error", "max_tokens_exceeded"}
_BILLING_MESSAGE = re.compile(r"(?i)credit balance|API usage limits")
_LENGTH_MESSAGE = re.compile(
    r"(?i)(prompt|input) is too long|maximum context length|input token count"
    r"|maximum tokens you requested"
)
# Anthropic and Gemini compile the schema, and neither documents the size limit.
_SCHEMA_MESSAGE = re.compile(r"(?i)grammar is too large|schema is too complex|too many states")
_FORMAT_PARAMETER = re.compile(r"(?i)response_format|json_schema|output_?config|structured.output")
_UNSUPPORTED = re.compile(r"(?i)unavailable|unsupported|(not|n't) (be )?support|json_object")
_PARAMETER = re.compile(r"response_format|output_config|max_(?:completion_)?tokens|temperature")
_ERROR_CODE = re.compile(r"[a-z_.]{1,48}|[A-Z_]{1,48}")


class ContextLengthError(EvaluationError):
    """The request exceeds a size limit of the model. A smaller request may succeed."""

    def __init__(self, judge_name: str, detail: str) -> None:
        super().__init__(
            f"The case is too long for {judge_name} ({detail}), and cases are never truncated. "
            "Judge less text, or use a model with a larger context window."
        )


class SchemaSizeError(ContextLengthError):
    """The response schema is too large. A request with fewer questions may succeed."""


class UnsupportedSchemaError(EvaluationError):
    """The model does not accept a response schema. A request without one may succeed."""


class TransientError(Exception):
    """A retry may succeed. `is_server_wide` means that any request would have failed."""

    def __init__(
        self, message: str, retry_after: float | None = None, *, is_server_wide: bool = False
    ) -> None:
        super().__init__(message)
        self.retry_after = retry_after
        self.is_server_wide = is_server_wide


def is_unbilled_status(status: int) -> bool:
    return status >= 300 and status not in _GATEWAY_STATUSES


def extract_error(body: Any) -> Mapping[str, Any] | None:
    match body:
        case [first]:  # Gemini
            return extract_error(first)
        case {"error": dict(error)} | {"detail": dict(error)}:
            return error
        case {"error": str(message)} | {"detail": str(message)}:
            return {"message": message}
        case {"object": "error"}:  # older releases of vLLM
            return dict(body)
        case {"choices": [{"error": dict(error)}, *_]}:  # OpenRouter, when its provider fails
            return error
        case {"choices": [{"finish_reason": "insufficient_system_resource"}, *_]}:  # DeepSeek
            return {"code": 503}
    return None


def classify_error(
    judge_name: str,
    credential_setting: str,
    status: int,
    headers: Mapping[str, str],
    error: Mapping[str, Any],
) -> EvaluationError | TransientError:
    codes = _extract_error_codes(error)
    message = str(error.get("message")) if status in (400, 422) else ""
    detail = ", ".join([f"HTTP {status}", *codes])
    # OpenRouter returns 402 while concurrent requests have reserved the remaining credit.
    is_credit_reserved = status == 402 and (
        "retry-after" in headers or "in_flight_budget_exhausted" in str(error.get("metadata"))
    )
    if is_credit_reserved:
        return TransientError(detail, _parse_retry_delay(headers, error), is_server_wide=True)
    if status == 402 or _BILLING_CODES.intersection(codes) or _BILLING_MESSAGE.search(message):
        return EvaluationError(
            f"{judge_name} is out of credit ({detail}). Add credit or raise the spending limit."
        )
    if status == 413 or _LENGTH_CODES.intersection(codes) or _LENGTH_MESSAGE.search(message):
        return ContextLengthError(judge_name, detail)
    if _SCHEMA_MESSAGE.search(message):
        return SchemaSizeError(judge_name, f"{detail}: the response schema is too large")
    if status == 429 and str(error.get("message")).startswith("Request too large"):
        return ContextLengthError(judge_name, f"{detail}: over the account's tokens per minute")
    is_flagged = status == 403 and "flagged_input" in str(error.get("metadata"))  # OpenRouter
    if "content_filter" in codes or is_flagged:
        return EvaluationError(
            f"The content filter of {judge_name} blocked the case ({detail}). "
            "To judge harmful text, use a deployment whose filter only annotates."
        )
    if status in (401, 403) or "api key" in message.casefold():
        return EvaluationError(
            f"{judge_name} denied access ({detail}). Check {credential_setting}."
        )
    if headers.get("x-should-retry", str(is_retryable_status(status)).lower()) == "true":
        retry_after = _parse_retry_delay(headers, error)
        return TransientError(detail, retry_after, is_server_wide=status in (429, 503, 529))
    is_unroutable = status == 404 and "requested parameters" in str(error.get("message"))
    if is_unroutable or (_FORMAT_PARAMETER.search(message) and _UNSUPPORTED.search(message)):
        return UnsupportedSchemaError(
            f"{judge_name} does not support JSON output, or a value in options= ({detail})."
        )
    if status < 400 or status in (404, 405):
        return EvaluationError(
            f"{judge_name} was not found ({detail}). Check the model name and base_url."
        )
    parameter = _PARAMETER.search(message)
    return EvaluationError(
        f"{judge_name} rejected the request ({detail}). Check the model name, and that the model "
        f"supports {f'this {parameter[0]}' if parameter else 'the values in options='}."
    )


def _extract_error_codes(error: Mapping[str, Any]) -> list[str]:
    values = [error.get(key) for key in ("code", "type", "error_type", "status", "param")]
    if isinstance(details := error.get("details"), dict):
        values.append(details.get("error_code"))
    return list(dict.fromkeys(v for v in values if isinstance(v, str) and _ERROR_CODE.fullmatch(v)))


def _parse_retry_delay(headers: Mapping[str, str], error: Mapping[str, Any]) -> float | None:
    delay = parse_retry_after(headers)
    details = str(error.get("details"))  # Gemini reports the delay here
    if delay is None and "PerDay" in details:
        delay = _MAX_RETRY_AFTER
    elif delay is None and (match := re.search(r"retryDelay\W+(\d+(?:\.\d+)?)s", details)):
        delay = float(match[1])
    return min(delay, _MAX_RETRY_AFTER) if delay and delay > 0 else None
