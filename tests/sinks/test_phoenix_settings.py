"""PhoenixSink's settings and failures. tests/integration/phoenix tests a real Phoenix."""

import pytest

from evalr_tracing._model.errors import ConfigError
from evalr_tracing.phoenix import PhoenixSink
from evalr_tracing.sinks import SinkRefused
from tests.sinks.samples import build_score, record_scores
from tests.support.otlp_server import OtlpServer


class ScriptedServer(OtlpServer):
    def __init__(self, *reply):
        super().__init__()
        self.reply = reply or (200, {"data": []}, {})
        self.requests = []

    def answer(self, path, headers, body):
        self.requests.append((path, headers["Authorization"]))
        return self.reply


@pytest.fixture(autouse=True)
def clear_phoenix_variables(monkeypatch):
    for name in "ENDPOINT", "COLLECTOR_ENDPOINT", "API_KEY":
        monkeypatch.delenv(f"PHOENIX_{name}", raising=False)


@pytest.mark.parametrize("variable", ["PHOENIX_ENDPOINT", "PHOENIX_COLLECTOR_ENDPOINT"])
@pytest.mark.parametrize("path", ["/s/team", "/s/team/ ", "/s/team/v1/traces"])
def test_endpoint_and_key_come_from_environment_variables(monkeypatch, variable, path):
    with ScriptedServer() as server:
        monkeypatch.setenv(variable, server.url + path)
        monkeypatch.setenv("PHOENIX_API_KEY", "key\n")
        record_scores(PhoenixSink(), build_score())

    assert server.requests == [("/s/team/v1/span_annotations?sync=true", "Bearer key")]


def test_arguments_override_environment_variables(monkeypatch):
    with ScriptedServer() as server:
        monkeypatch.setenv("PHOENIX_ENDPOINT", f"{server.url}/other")
        monkeypatch.setenv("PHOENIX_API_KEY", "other")
        record_scores(PhoenixSink(server.url, "key"), build_score())

    assert server.requests == [("/v1/span_annotations?sync=true", "Bearer key")]


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"endpoint": "localhost:6006"}, "must be a URL"),
        ({"endpoint": "http://localhost:port"}, "must be a URL"),
        ({"endpoint": "http://localhost:4317"}, "gRPC port"),
        ({"api_key": "two\nlines"}, "API key"),
    ],
)
def test_invalid_setting_raises_config_error(settings, cause):
    with pytest.raises(ConfigError, match=cause):
        PhoenixSink(**settings)


@pytest.mark.parametrize(
    ("reply", "is_permanent"),
    [
        ((401, "Invalid token", {}), True),
        ((404, {"detail": "Not Found"}, {}), True),
        ((200, "A sign-in page", {"Content-Type": "text/html"}), True),
        ((429, "Slow down", {}), False),
        ((507, "Storage is full", {}), False),
    ],
)
def test_only_permanent_errors_raise_sink_refused(reply, is_permanent):
    with (
        ScriptedServer(*reply) as server,
        pytest.raises(Exception, match=f"HTTP {reply[0]}") as failure,
    ):
        record_scores(PhoenixSink(server.url), build_score())

    assert isinstance(failure.value, SinkRefused) == is_permanent
