"""Read-only queries over the store, which the commands and the dashboard also use."""

lazy from evalr_tracing._store.filters import Filter
lazy from evalr_tracing.queries.history import History, NotFound
lazy from evalr_tracing.queries.parsing import parse_datetime, parse_filter
lazy from evalr_tracing.queries.results import (
    Agreement,
    BudgetUsage,
    Comparison,
    FailureSummary,
    Message,
    Page,
    QueueStatus,
    Report,
    ScoreWithCase,
    Span,
    Summary,
    Thread,
    Trace,
    Worker,
)

__all__ = [
    "Agreement",
    "BudgetUsage",
    "Comparison",
    "FailureSummary",
    "Filter",
    "History",
    "Message",
    "NotFound",
    "Page",
    "QueueStatus",
    "Report",
    "ScoreWithCase",
    "Span",
    "Summary",
    "Thread",
    "Trace",
    "Worker",
    "parse_datetime",
    "parse_filter",
]
