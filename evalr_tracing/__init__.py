"""Judge the live answers of LLM agents from OpenTelemetry spans, within a budget."""

lazy from evalr_tracing import judges as judges
lazy from evalr_tracing import metrics as metrics
lazy from evalr_tracing import online as online
lazy from evalr_tracing import testing as testing
lazy from evalr_tracing import tracing as tracing
lazy from evalr_tracing._api import configure, flush, stats
lazy from evalr_tracing._evaluators.fallback import Fallback
lazy from evalr_tracing._evaluators.formatter import InputFormatter
lazy from evalr_tracing._evaluators.function import FunctionEvaluator
lazy from evalr_tracing._model.alerts import Alert
lazy from evalr_tracing._model.cases import ConversationalTestCase, LLMTestCase, ToolCall, Turn
lazy from evalr_tracing._model.errors import HandOff
lazy from evalr_tracing._model.sampling import split_bucket
lazy from evalr_tracing._model.scores import Score
lazy from evalr_tracing._model.scores import Sink as ScoreSink
lazy from evalr_tracing._model.verdicts import Evaluator, Verdict
lazy from evalr_tracing._runtime.budget import Budget
lazy from evalr_tracing.metrics.collection import MetricCollection
lazy from evalr_tracing.metrics.custom import metric
lazy from evalr_tracing.tracing import (
    a_evaluate_thread,
    carry_context,
    current_trace_id,
    evaluate_span,
    evaluate_thread,
    evaluate_trace,
    observe,
    span,
    update_current_span,
    update_current_trace,
    update_llm_span,
    update_retriever_span,
)
lazy from evalr_tracing.tracing.feedback import record_feedback
lazy from evalr_tracing.tracing.processor import EvaluationSpanProcessor

__all__ = [
    "Alert",
    "Budget",
    "ConversationalTestCase",
    "EvaluationSpanProcessor",
    "Evaluator",
    "Fallback",
    "FunctionEvaluator",
    "HandOff",
    "InputFormatter",
    "LLMTestCase",
    "MetricCollection",
    "Score",
    "ScoreSink",
    "ToolCall",
    "Turn",
    "Verdict",
    "a_evaluate_thread",
    "carry_context",
    "configure",
    "current_trace_id",
    "evaluate_span",
    "evaluate_thread",
    "evaluate_trace",
    "flush",
    "metric",
    "observe",
    "record_feedback",
    "span",
    "split_bucket",
    "stats",
    "update_current_span",
    "update_current_trace",
    "update_llm_span",
    "update_retriever_span",
]
