"""Evaluate the application's own objects with typed evaluators."""

from evalr_tracing._model.results import OnlineResult
from evalr_tracing._runtime.budget import Budget
from evalr_tracing.online.evaluation import OnlineEvaluation
from evalr_tracing.sinks.otel import EVALUATION_RESULT, OtelEventSink

__all__ = ["EVALUATION_RESULT", "Budget", "OnlineEvaluation", "OnlineResult", "OtelEventSink"]
