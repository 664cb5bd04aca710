"""deepeval's names for waiting on traces and evaluations."""

import asyncio
from typing import Any

from evalr_tracing._model.results import EvaluationResult
from evalr_tracing._worker.lifecycle import get_running_workers
from evalr_tracing._worker.worker import wait_for_flush
from evalr_tracing.tracing.evaluate import evaluate_span, evaluate_trace


async def a_evaluate_trace(*args: Any, **kwargs: Any) -> EvaluationResult:
    """Await `evaluate_trace`, with the same parameters."""
    return await evaluate_trace(*args, **kwargs)


async def a_evaluate_span(*args: Any, **kwargs: Any) -> EvaluationResult:
    """Await `evaluate_span`, with the same parameters."""
    return await evaluate_span(*args, **kwargs)


def flush_traces(timeout: float = 30.0) -> bool:
    """Return whether every ended trace was judged, stored and delivered within `timeout`."""
    flushes = [w.start_flush("delivered", timeout, is_reported=True) for w in get_running_workers()]
    return all(map(wait_for_flush, flushes))


async def a_flush_traces(timeout: float = 30.0) -> bool:
    """`flush_traces`, without blocking the event loop."""
    return await asyncio.to_thread(flush_traces, timeout)
