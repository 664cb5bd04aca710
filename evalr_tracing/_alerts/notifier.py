"""Sends an alert message to a function or a webhook. A webhook's URL is a secret."""

import asyncio
import logging
import re
from collections.abc import Callable
from contextvars import ContextVar
from typing import NamedTuple

from opentelemetry import context

from evalr_tracing._alerts.webhooks import build_webhook_request
from evalr_tracing._concurrency.user_code import call_user_function
from evalr_tracing._http import get_http_client, is_retryable_status, parse_retry_after
from evalr_tracing._model.alerts import AlertMessage
from evalr_tracing._model.errors import describe_error
from evalr_tracing._privacy.sanitizing import sanitize_text

_WEBHOOK_TIMEOUT = 10.0

_is_notifying: ContextVar[bool] = ContextVar("evalr_tracing.notifying", default=False)
# httpx2 logs the URL of each request.
logging.getLogger("httpx2").addFilter(lambda _: not _is_notifying.get())


class SendFailure(NamedTuple):
    cause: str
    is_final: bool = False
    retry_after: float = 0


async def send_alert(
    notify: Callable[[AlertMessage], object] | str, message: AlertMessage, timeout: float
) -> SendFailure | None:
    """Make one attempt. Any error is returned as a `SendFailure`."""
    is_webhook = isinstance(notify, str)
    timeout = min(timeout, _WEBHOOK_TIMEOUT) if is_webhook else timeout

    async def send_message() -> SendFailure | None:
        _is_notifying.set(True)
        # An instrumented HTTP client would record the URL on a span.
        context.attach(context.set_value(context._SUPPRESS_INSTRUMENTATION_KEY, True))
        try:
            if isinstance(notify, str):
                return await _post_to_webhook(notify, message.text)
            await call_user_function(notify, message)
        except BaseException as error:  # even SystemExit fails only this attempt
            # A function may post to a webhook too, and an HTTP client's errors quote the URL.
            cause = re.sub(r"\S*/\S+", "[URL]", describe_error(error))
            return SendFailure(type(error).__name__ if is_webhook else sanitize_text(cause))
        return None

    # A separate task isolates the context variables, and is abandoned if it ignores cancellation.
    task = asyncio.create_task(send_message())
    await asyncio.wait([task], timeout=timeout)
    return SendFailure(f"timed out after {timeout:g} s") if task.cancel() else task.result()


async def _post_to_webhook(url: str, text: str) -> SendFailure | None:
    url, payload = build_webhook_request(url, text)
    async with (await get_http_client()).stream("POST", url, json=payload) as response:
        if response.is_success:
            return None
        status, retry_after = response.status_code, parse_retry_after(response.headers) or 0
    return SendFailure(f"HTTP {status}", not is_retryable_status(status), max(0, retry_after))
