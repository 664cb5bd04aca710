"""The HTTP client, URL validation and retry rules that judges, sinks and alerts share."""

import re
import time
from collections.abc import AsyncGenerator, Mapping
from contextlib import suppress
lazy import asyncio
lazy from email.utils import parsedate_to_datetime
lazy from urllib.parse import SplitResult, urlsplit

lazy import httpx2

_CONNECT_TIMEOUT = 5.0

_clients: dict[
    asyncio.AbstractEventLoop, tuple[httpx2.AsyncClient, AsyncGenerator[httpx2.AsyncClient]]
] = {}


def parse_http_url(text: str) -> SplitResult | None:
    """Split an absolute http or https URL. Return None for any other text."""
    with suppress(ValueError):
        url = urlsplit(text := text.strip())
        if url.scheme in ("http", "https") and url.hostname and url.port != 0:
            return None if re.search(r"\s", text) else url
    return None


def is_retryable_status(status: int) -> bool:
    return status in (408, 409, 429) or status >= 500


def parse_retry_after(headers: Mapping[str, str]) -> float | None:
    """Return the delay in seconds from `Retry-After-Ms`, or `Retry-After` as a number or a date."""
    with suppress(KeyError, ValueError):
        return float(headers["retry-after-ms"]) / 1000
    with suppress(KeyError, ValueError):
        return float(headers["retry-after"])
    with suppress(KeyError, ValueError, OverflowError):
        return parsedate_to_datetime(headers["retry-after"]).timestamp() - time.time()
    return None


async def get_http_client() -> httpx2.AsyncClient:
    """Return the running event loop's client. Only connecting has a default timeout."""
    loop = asyncio.get_running_loop()
    if loop not in _clients:
        generator = _open_client(loop)
        _clients[loop] = await anext(generator), generator
    return _clients[loop][0]


async def _open_client(loop: asyncio.AbstractEventLoop) -> AsyncGenerator[httpx2.AsyncClient]:
    """An event loop finalizes its async generators at shutdown, which closes the client."""
    client = httpx2.AsyncClient(
        timeout=httpx2.Timeout(None, connect=_CONNECT_TIMEOUT),
        # The worker limits concurrency. A connection limit would only queue requests.
        limits=httpx2.Limits(max_connections=None, max_keepalive_connections=None),
    )
    try:
        yield client
    finally:
        del _clients[loop]
        await client.aclose()
