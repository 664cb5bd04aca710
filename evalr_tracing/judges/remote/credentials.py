"""Credentials that expire: a user's token function, or a cloud's credential library.

Both may block, so `call_user_function` runs them off the evaluation loop.
"""

import os
import re
import threading
from collections.abc import Awaitable, Callable, Mapping
from typing import Any

from evalr_tracing._concurrency.user_code import call_user_function
from evalr_tracing._model.errors import EvaluationError
from evalr_tracing.judges.remote.errors import TransientError

type GetToken = Callable[[], str | Awaitable[str]]
type SignRequest = Callable[[str, bytes], Mapping[str, str]]
"""Returns the authentication headers for a URL and a request body."""


def is_valid_token(token: object) -> bool:
    return isinstance(token, str) and re.fullmatch(r"\s*[!-~]+\s*", token) is not None


class TokenCredential:
    description = "the api_key= function"

    def __init__(self, get_token: GetToken) -> None:
        self._get_token = get_token

    async def get_headers(self, url: str, content: bytes) -> Mapping[str, str]:
        token = await _call_credential_source(self.description, self._get_token)
        if not is_valid_token(token):
            raise EvaluationError(
                f"The api_key= function returned an invalid {type(token).__name__}. "
                "It must return a str of ASCII characters with no spaces."
            )
        return {"authorization": f"Bearer {token.strip()}"}


class CloudCredential:
    """`create_signer` runs at set-up, so that a missing extra raises there. It must not block."""

    def __init__(self, description: str, create_signer: Callable[[], SignRequest]) -> None:
        self.description = description
        self._create_signer = create_signer
        self._signers = {os.getpid(): (threading.Lock(), create_signer())}

    async def get_headers(self, url: str, content: bytes) -> Mapping[str, str]:
        headers = await _call_credential_source(self.description, self._sign_request, url, content)
        return {name.lower(): value for name, value in headers.items()}

    def _sign_request(self, url: str, content: bytes) -> Mapping[str, str]:
        # A forked process must share neither the lock nor the library's connections.
        if (pid := os.getpid()) not in self._signers:
            self._signers.setdefault(pid, (threading.Lock(), self._create_signer()))
        lock, sign_request = self._signers[pid]
        with lock:  # concurrent requests share one token refresh
            return sign_request(url, content)


async def _call_credential_source(
    description: str, function: Callable[..., object], *args: object
) -> Any:
    try:
        return await call_user_function(function, *args)
    except Exception as error:  # its message may contain a secret
        message = f"{description} raised {type(error).__name__}"
        raise TransientError(message, is_server_wide=True) from None
