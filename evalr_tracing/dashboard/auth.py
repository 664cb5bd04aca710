"""Access control: every request needs the token, because the store is private to its owner."""

import re
import secrets

from starlette.middleware.base import BaseHTTPMiddleware, RequestResponseEndpoint
from starlette.requests import Request
from starlette.responses import RedirectResponse, Response
from starlette.types import ASGIApp

from evalr_tracing._model.errors import ConfigError
from evalr_tracing._model.scores import compute_version
from evalr_tracing.dashboard.rendering import render_error, render_template
from evalr_tracing.dashboard.urls import build_current_url

_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; style-src 'self'; img-src 'self'; form-action 'self'; "
        "base-uri 'none'; frame-ancestors 'none'"
    ),
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",  # with no-referrer, our own forms would send Origin: null
    "X-Content-Type-Options": "nosniff",
}


def resolve_token(token: str | None) -> str:
    """Validate `token`, or generate one if it is None."""
    if token is None:
        return secrets.token_urlsafe(24)
    if not re.fullmatch(r"[!-~]{16,}", token):
        raise ConfigError("The token needs 16 or more ASCII characters, and no spaces.")
    return token


class AuthMiddleware(BaseHTTPMiddleware):
    def __init__(self, app: ASGIApp, token: str) -> None:
        super().__init__(app)
        self._token = token

    async def dispatch(self, request: Request, call_next: RequestResponseEndpoint) -> Response:
        response = self._check_access(request) or await call_next(request)
        response.headers.update(_HEADERS)
        response.headers.setdefault("Cache-Control", "no-store")
        return response

    def _check_access(self, request: Request) -> Response | None:
        if not _is_same_origin(request):
            return render_error(
                403, "Forbidden", "The Origin header does not match this dashboard."
            )
        if request.scope["path"].startswith("/static/"):  # the sign-in page needs its stylesheets
            return None
        # Cookies ignore ports, so two dashboards on one machine need distinct cookie names.
        cookie_name = f"evalr_{compute_version(request.headers.get('host'))[:6]}"
        token, candidate = self._token, request.query_params.get("token")
        if candidate is not None and _is_equal(candidate.strip(), token):
            redirect = RedirectResponse(build_current_url(request, token=None), 303)
            redirect.set_cookie(
                cookie_name, token, httponly=True, secure=request.scope["scheme"] == "https"
            )
            return redirect
        bearer = request.headers.get("authorization", "").removeprefix("Bearer ")
        if _is_equal(bearer, token) or _is_equal(request.cookies.get(cookie_name, ""), token):
            return None
        hidden_fields = [pair for pair in request.query_params.multi_items() if pair[0] != "token"]
        response = render_template(
            "sign_in.html", 401, is_token_invalid=candidate is not None, hidden_fields=hidden_fields
        )
        response.headers["WWW-Authenticate"] = "Bearer"
        return response


def _is_same_origin(request: Request) -> bool:
    origin = request.headers.get("origin")
    if origin is None:
        return request.method in ("GET", "HEAD")
    # A proxy may rewrite Host. Sec-Fetch-Site is unaffected, and scripts cannot set it.
    is_same_origin = request.headers.get("sec-fetch-site") == "same-origin"
    return is_same_origin or origin.partition("://")[2] == request.headers.get("host")


def _is_equal(candidate: str, token: str) -> bool:
    return secrets.compare_digest(candidate.encode(), token.encode())
