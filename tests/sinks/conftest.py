import pytest
from opentelemetry.exporter.otlp.proto.http.log_exporter import OTLPLogExporter
from opentelemetry.sdk.logs import LoggerProvider
from opentelemetry.sdk.logs.export import BatchLogRecordProcessor

from evalr_tracing.online import OtelEventSink
from tests.support.langfuse_server import LangfuseServer
from tests.support.otlp_server import OtlpServer


@pytest.fixture
def collector():
    with OtlpServer() as server:
        yield server


@pytest.fixture
def otel_sink(collector):
    provider = LoggerProvider(shutdown_on_exit=False)
    exporter = OTLPLogExporter(f"{collector.url}/v1/logs")
    provider.add_log_record_processor(BatchLogRecordProcessor(exporter))
    yield OtelEventSink(provider)
    provider.shutdown()


@pytest.fixture
def langfuse():
    with LangfuseServer() as server:
        yield server
