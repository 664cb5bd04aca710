"""Run the dashboard's HTTP server until it is interrupted."""

import html
import socket
import webbrowser
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from ipaddress import ip_address
from pathlib import Path
from tempfile import TemporaryDirectory
from threading import Thread

import uvicorn

from evalr_tracing._model.errors import ConfigError
from evalr_tracing.dashboard.app import create_app
from evalr_tracing.dashboard.auth import resolve_token
from evalr_tracing.dashboard.urls import build_url
from evalr_tracing.queries import History


def serve_dashboard(
    history: History, host: str, port: int, configured_token: str | None, *, open_browser: bool
) -> None:
    token = resolve_token(configured_token)
    history.extent()  # fail at start-up if the store is unreadable
    with _create_listener(host, port) as listener:
        address, bound_port, *_ = listener.getsockname()
        base_url = _build_base_url(host, bound_port)
        url = build_url(base_url, token=token)
        # A configured token is a long-lived secret, so it is not printed.
        printed_url = base_url if configured_token else url
        print(f"The dashboard for {history.location} is at {printed_url}", flush=True)
        if not ip_address(address).is_loopback:
            print("This is plain HTTP. On a network that you do not trust, add a TLS proxy.")
        app = create_app(history, token, (lambda _: _open_browser(url)) if open_browser else None)
        # No access log: a URL may contain the token or a search term.
        uvicorn.Server(uvicorn.Config(app, log_level="warning", access_log=False)).run([listener])


@asynccontextmanager
async def _open_browser(url: str) -> AsyncIterator[None]:
    """Redirect through a private file, because every account can read a process's arguments."""
    with TemporaryDirectory(prefix="evalr-") as directory:
        page = Path(directory, "dashboard.html")
        page.write_text(f'<meta http-equiv="refresh" content="0; url={html.escape(url)}">')
        # In a thread, because `open` waits for some browsers to exit.
        Thread(target=webbrowser.open, args=(page.as_uri(),), daemon=True).start()
        yield


def _create_listener(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return socket.create_server((host.strip("[]"), port), family=family)
    except OSError as error:
        raise ConfigError(
            f"The dashboard cannot listen on {host}, port {port}: {error.strerror}. "
            "Choose another --host or --port."
        ) from None


def _build_base_url(host: str, port: int) -> str:
    name = host.strip("[]")
    if name in ("", "0.0.0.0", "::"):
        name = socket.gethostname()
    return f"http://[{name}]:{port}/" if ":" in name else f"http://{name}:{port}/"
