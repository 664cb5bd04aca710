import html
import re
from contextlib import contextmanager

import httpx2
import pytest

from tests.support import history
from tests.support.dashboard import AUTHORIZATION, get_page_text, serve_dashboard


class Client(httpx2.Client):
    def text(self, path, status=200, **parameters):
        response = self.get(path, params=parameters or None, follow_redirects=True)
        assert response.status_code == status, response.text
        return get_page_text(response)

    def find_all(self, pattern, path, **parameters):
        """Return the matches of `pattern` in a page's HTML."""
        response = self.get(path, params=parameters or None, follow_redirects=True)
        assert response.status_code == 200, response.text
        return [html.unescape(matches) for matches in re.findall(pattern, response.text, re.DOTALL)]

    def highlights(self, path, **parameters):
        return self.find_all(r"<mark[^>]*>(.*?)</mark>", path, **parameters)

    def post_form(self, action):
        return self.post(action, headers={"Origin": str(self.base_url).rstrip("/")})


@contextmanager
def open_client(store=None, headers=AUTHORIZATION):
    with (
        serve_dashboard(store) as address,
        Client(base_url=address, headers=headers, trust_env=False, verify=False) as client,
    ):
        yield client


@pytest.fixture
def client():
    """A client of a dashboard on the test's own store."""
    with open_client() as client:
        yield client


@pytest.fixture
def anonymous_client():
    """A client that sends no token."""
    with open_client(headers=None) as client:
        yield client


@pytest.fixture(scope="session")
def populated_client(tmp_path_factory):
    """A client of a dashboard on a week of `traffic`. Tests only read it."""
    store = tmp_path_factory.mktemp("shop") / "evalr.db"
    traffic = history.fill_store(store)
    with open_client(store) as client:
        client.traffic = traffic
        yield client
