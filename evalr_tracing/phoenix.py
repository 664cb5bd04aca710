"""Send scores to Arize Phoenix."""

from evalr_tracing.sinks.phoenix import PhoenixSink

__all__ = ["PhoenixSink"]
