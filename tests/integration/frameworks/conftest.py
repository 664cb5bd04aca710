"""The real frameworks connect to a scripted model on loopback, and to nothing else."""

import os
import re

import pytest
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider

from tests.conftest import ROOT
from tests.support.external_spans import configure_recorder
from tests.support.shop_model import ShopModel

# Set before the test modules import the frameworks, some of which read these only once.
os.environ.update(
    ANONYMIZED_TELEMETRY="False",
    AWS_EC2_METADATA_DISABLED="true",
    CREWAI_DISABLE_TELEMETRY="true",
    CREWAI_DISABLE_TRACKING="true",
    CREWAI_DISABLE_VERSION_CHECK="true",
    CREWAI_TESTING="true",
    CREWAI_TRACING_ENABLED="false",
    DO_NOT_TRACK="1",
    HF_HUB_OFFLINE="1",
    LANGCHAIN_TRACING_V2="false",
    LANGSMITH_TRACING="false",
    NO_GCE_CHECK="true",
)


@pytest.fixture(autouse=True)
def model(log, monkeypatch):
    with ShopModel() as server:
        monkeypatch.setenv("OPENAI_BASE_URL", server.url)
        monkeypatch.setenv("OPENAI_API_BASE", server.url)
        monkeypatch.setenv("OPENAI_API_KEY", "not-a-key")
        monkeypatch.setenv("ANTHROPIC_BASE_URL", server.url.removesuffix("/v1"))
        monkeypatch.setenv("ANTHROPIC_API_KEY", "not-a-key")
        yield server


@pytest.fixture(scope="session", autouse=True)
def provider():
    """The global provider, which is the only one that some frameworks use."""
    provider = TracerProvider(shutdown_on_exit=False)
    trace.set_tracer_provider(provider)
    return provider


@pytest.fixture
def instrumentors():
    """The instrumentors to remove when the test ends."""
    active = []
    yield active
    for instrumentor in active:
        instrumentor.uninstrument()


@pytest.fixture
def instrument(instrumentors):
    def instrument(instrumentor, **options):
        instrumentor.instrument(**options)
        instrumentors.append(instrumentor)

    return instrument


@pytest.fixture
def run_setup_snippet(instrumentors, monkeypatch):
    """Runs the code under a heading of docs/frameworks.md, and records the cases of its `rule`."""

    def run_setup_snippet(heading):
        page = (ROOT / "docs/frameworks.md").read_text()
        [source] = re.findall(rf"^### {heading}\n[^#]*?^```py\n(.*?)^```", page, re.M | re.S)
        for name in re.findall(r'os.environ\["(\w+)"\]', source):
            monkeypatch.setenv(name, "")  # so that it is unset after the test
        namespace = {"os": os}
        exec(source, namespace)
        instrumentors.extend(item() for name, item in namespace.items() if "Instrumentor" in name)
        return configure_recorder(namespace["rule"])

    return run_setup_snippet
