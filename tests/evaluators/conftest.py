import pytest

from tests.support.model_server import ModelServer


@pytest.fixture
def jev(monkeypatch):
    """A Jev server that the environment names. It favours yes, and the last option."""
    with ModelServer() as server:
        monkeypatch.setenv("TYPESAFE_BASE_URL", server.url.removesuffix("/v1"))
        monkeypatch.setenv("TYPESAFE_API_KEY", "test-key")
        yield server
