"""Exceptions for custom sinks. After any other exception, delivery is retried with backoff."""

from evalr_tracing._model.errors import SinkRefused
from evalr_tracing.sinks.errors import TryLater

__all__ = ["SinkRefused", "TryLater"]
