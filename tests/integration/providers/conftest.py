"""Isolates the cloud libraries from this machine's credentials and from the network."""

import os
import socket

import pytest

from tests.support.model_server import ModelServer


@pytest.fixture(autouse=True)
def isolate_credentials(monkeypatch, tmp_path):
    for name in list(os.environ):
        is_cloud_setting = name.startswith(("AWS_", "AZURE_", "GOOGLE_", "ANTHROPIC_", "OPENAI_"))
        if is_cloud_setting or name.upper().endswith("_PROXY"):
            monkeypatch.delenv(name)
    settings = {
        "HOME": str(tmp_path),
        "CLOUDSDK_CONFIG": str(tmp_path),
        "NO_GCE_CHECK": "true",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AZURE_TOKEN_CREDENTIALS": "AzureCliCredential",
    }
    for name, value in settings.items():
        monkeypatch.setenv(name, value)
    blocked_hosts, getaddrinfo = [], socket.getaddrinfo

    def resolve_loopback_only(host, *args, **kwargs):
        if host not in ("127.0.0.1", b"127.0.0.1"):
            blocked_hosts.append(host)
            raise socket.gaierror(f"{host} is not the loopback address")
        return getaddrinfo(host, *args, **kwargs)

    monkeypatch.setattr(socket, "getaddrinfo", resolve_loopback_only)
    yield
    assert blocked_hosts == []


@pytest.fixture
def server(isolate_credentials, monkeypatch):
    """The endpoint of all three clouds."""
    with ModelServer() as server:
        server.origin = server.url.removesuffix("/v1")
        monkeypatch.setenv("AZURE_OPENAI_ENDPOINT", server.origin)
        monkeypatch.setenv("AWS_ENDPOINT_URL_BEDROCK_RUNTIME", server.origin)
        monkeypatch.setenv("AWS_REGION", "eu-west-1")
        monkeypatch.setenv("GOOGLE_VERTEX_BASE_URL", server.origin)
        monkeypatch.setenv("GOOGLE_CLOUD_PROJECT", "shop")
        yield server
