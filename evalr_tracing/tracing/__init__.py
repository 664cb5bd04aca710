"""The decorator, and the calls that describe and evaluate what it observes."""

from evalr_tracing.tracing.context import carry_context, current_trace_id, span
from evalr_tracing.tracing.decorator import observe
from evalr_tracing.tracing.updates import (
    update_agent_span,
    update_current_span,
    update_current_trace,
    update_llm_span,
    update_retriever_span,
    update_tool_span,
)
lazy from evalr_tracing.tracing.deepeval_names import (
    a_evaluate_span,
    a_evaluate_trace,
    a_flush_traces,
    flush_traces,
)
lazy from evalr_tracing.tracing.evaluate import (
    a_evaluate_thread,
    evaluate_span,
    evaluate_thread,
    evaluate_trace,
)

__all__ = [
    "a_evaluate_span",
    "a_evaluate_thread",
    "a_evaluate_trace",
    "a_flush_traces",
    "carry_context",
    "current_trace_id",
    "evaluate_span",
    "evaluate_thread",
    "evaluate_trace",
    "flush_traces",
    "observe",
    "span",
    "update_agent_span",
    "update_current_span",
    "update_current_trace",
    "update_llm_span",
    "update_retriever_span",
    "update_tool_span",
]
