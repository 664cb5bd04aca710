"""Access tokens from Google's Application Default Credentials."""
# mypy: disable-error-code="import-not-found, import-untyped, no-untyped-call"

from functools import cache
from typing import Any

from evalr_tracing._model.errors import require_extra
from evalr_tracing.judges.remote.credentials import SignRequest

with require_extra("vertex"):
    import google.auth
    from google.auth.transport.requests import Request

_SCOPE = "https://www.googleapis.com/auth/cloud-platform"


def create_signer() -> SignRequest:
    transport = Request()

    @cache
    def find_credentials() -> Any:
        return google.auth.default(scopes=[_SCOPE], request=transport)[0]

    def sign_request(url: str, content: bytes) -> dict[str, str]:
        headers: dict[str, str] = {}
        find_credentials().before_request(transport, "POST", url, headers)
        return headers

    return sign_request
