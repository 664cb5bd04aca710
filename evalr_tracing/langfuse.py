"""Send scores to Langfuse. Needs the `langfuse` extra."""

from evalr_tracing.sinks.langfuse import LangfuseScoreSink

__all__ = ["LangfuseScoreSink"]
