import pytest

from tests.support.model_server import ModelServer


@pytest.fixture
def jev(monkeypatch):
    """A Jev server, set in the environment. It answers yes, or the last option."""
    with ModelServer() as server:
        monkeypatch.setenv("TYPESAFE_BASE_URL", server.url.removesuffix("/v1"))
        monkeypatch.setenv("TYPESAFE_API_KEY", "test-key")
        yield server
