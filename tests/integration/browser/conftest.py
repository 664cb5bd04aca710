"""Real Chromium, found on PATH, on pages served from loopback."""

import re
import shutil

import pytest
from playwright.sync_api import sync_playwright

from tests.support import history
from tests.support.dashboard import AUTHORIZATION, serve_dashboard


@pytest.fixture(scope="session")
def browser():
    path = shutil.which("chromium") or shutil.which("chromium-browser")
    assert path, "These tests need chromium on PATH."
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path)


@pytest.fixture
def page(browser):
    """A browser tab. A CSP violation, a missing asset or a dialog fails the test."""
    page, errors = browser.new_page(extra_http_headers=AUTHORIZATION), []
    page.set_default_timeout(10_000)
    page.on("console", lambda message: message.type == "error" and errors.append(message.text))
    page.on("dialog", lambda dialog: errors.append(dialog.message))
    yield page
    page.close()
    # A page may ask for its icon after the test's server has stopped. A missing asset is a 404.
    expected = "status of 40[01]|ERR_CONNECTION_(REFUSED|RESET)|ERR_EMPTY_RESPONSE"
    assert [text for text in errors if not re.search(expected, text)] == []


@pytest.fixture
def base_url():
    """The URL of a dashboard on the test's own store."""
    with serve_dashboard() as base_url:
        yield base_url


@pytest.fixture(scope="session")
def view_urls(tmp_path_factory):
    """The address of each view of a week's traffic."""
    store = tmp_path_factory.mktemp("shop") / "evalr.db"
    traffic = history.fill_store(store)
    with serve_dashboard(store) as base_url:
        yield {
            "overview": f"{base_url}/",
            "failures": f"{base_url}/failures",
            "trace": f"{base_url}/trace?id={traffic.unfaithful_traces[-1]}",
            "thread": f"{base_url}/thread?id={traffic.threads[-1]}",
            "invalid_filter": f"{base_url}/?since=soon",
        }
