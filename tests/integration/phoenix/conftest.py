"""A real Phoenix on loopback, run by the Python that PHOENIX_PYTHON names."""

import os
import socket
import subprocess
import time
from contextlib import suppress
from pathlib import Path
from uuid import uuid4

import httpx2
import pytest
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor


def wait_until(predicate, timeout=30):
    """Phoenix stores data asynchronously, and has no flush."""
    deadline = time.monotonic() + timeout
    while not (result := predicate()):
        assert time.monotonic() < deadline, "Timed out waiting for Phoenix"
        time.sleep(0.1)
    return result


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    if "PHOENIX_PYTHON" not in os.environ:
        pytest.fail("Set PHOENIX_PYTHON to a Python with arize-phoenix, or run: nox -s phoenix")
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    url, directory = f"http://127.0.0.1:{port}", tmp_path_factory.mktemp("phoenix")
    settings = {
        "HOME": str(directory),
        "PHOENIX_HOST": "127.0.0.1",
        "PHOENIX_PORT": str(port),
        "PHOENIX_WORKING_DIR": str(directory),
        "PHOENIX_TELEMETRY_ENABLED": "false",
        "PHOENIX_ALLOW_EXTERNAL_RESOURCES": "false",
        "PHOENIX_ALLOWED_SANDBOX_PROVIDERS": "NONE",
        "PHOENIX_DISABLE_AGENT_ASSISTANT": "true",
    }
    command = [os.environ["PHOENIX_PYTHON"], Path(__file__).with_name("serve.py"), "serve"]
    log = directory / "server.log"

    def is_ready():
        assert process.poll() is None, log.read_text()
        with suppress(httpx2.TransportError):
            return httpx2.get(f"{url}/healthz").is_success

    with log.open("w") as output:
        process = subprocess.Popen(command, env=settings, stdout=output, stderr=output)
    try:
        wait_until(is_ready, timeout=110)
        process.url = url
        yield process
    finally:
        process.kill()
        process.wait()


class Project:
    """One test's project. Its spans are exported only by `export_spans` or a flush."""

    def __init__(self, url):
        self.url, self.name = url, f"test-{uuid4().hex[:8]}"
        resource = Resource({"openinference.project.name": self.name})
        self.provider = TracerProvider(resource=resource, shutdown_on_exit=False)
        exporter = OTLPSpanExporter(f"{url}/v1/traces")
        self.provider.add_span_processor(BatchSpanProcessor(exporter, schedule_delay_millis=6e5))

    def create_span(self, session=None):
        """End a span, and return the fields that tie a score to it."""
        session = session or f"chat-{uuid4()}"
        span = self.provider.get_tracer("app").start_span("turn")
        span.set_attribute("session.id", session)
        span.end()
        context = span.get_span_context()
        return {
            "trace_id": f"{context.trace_id:032x}",
            "span_id": f"{context.span_id:016x}",
            "session_id": session,
        }

    def export_spans(self, count):
        """Send the spans, and return them once Phoenix has `count`."""
        self.provider.force_flush()
        return wait_until(lambda: len(spans := self._get_resource("spans")) >= count and spans)

    def get_annotations(self, kind, *ids):
        return self._get_resource(f"{kind}_annotations", **{f"{kind}_ids": ids})

    def wait_for_annotations(self, kind, *ids):
        return wait_until(lambda: self.get_annotations(kind, *ids))

    def _get_resource(self, resource, **query):
        url = f"{self.url}/v1/projects/{self.name}/{resource}"
        reply = httpx2.get(url, params={**query, "limit": 1000})
        return [] if reply.status_code == 404 else reply.raise_for_status().json()["data"]


@pytest.fixture
def project(server):
    project = Project(server.url)
    yield project
    project.provider.shutdown()
