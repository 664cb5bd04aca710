"""`configure`, `flush` and `stats`."""

import os
from collections.abc import Callable, Sequence
from datetime import timedelta
from functools import partial
from importlib import import_module

from opentelemetry.trace import TracerProvider

from evalr_tracing import _otel
from evalr_tracing._cost.limits import BudgetLimits
from evalr_tracing._model.questions import Judge
from evalr_tracing._model.records import current_span
from evalr_tracing._model.scores import Sink
from evalr_tracing._runtime import state
from evalr_tracing._runtime.runtime import build_runtime
from evalr_tracing._runtime.settings import load_settings
from evalr_tracing._worker.lifecycle import get_running_workers
from evalr_tracing._worker.stats import Stats, counters
from evalr_tracing._worker.worker import wait_for_flush
from evalr_tracing.metrics.collection import MetricCollection
from evalr_tracing.tracing.evaluate import submit_deferred_threads
from evalr_tracing.tracing.processor import install_processor
lazy from evalr_tracing._model.alerts import Alert

# Beside a busy thread, the scheduler would import these for half a second, and store nothing.
_SCHEDULER_MODULES = ("evalr_tracing._worker.scheduler", "phonenumbers", "stdnum.util")


def configure(
    *,
    collections: Sequence[MetricCollection] | None = None,
    judge: Judge | str | None = None,
    sample_rate: float | None = None,
    salt: str | None = None,
    budget: BudgetLimits | None = None,
    sinks: Sequence[Sink | str] | None = None,
    alerts: Sequence[Alert] | None = None,
    store: str | os.PathLike[str] | None = None,
    store_traces: bool | None = None,
    mask: Callable[[str], str] | None = None,
    export_content: bool | None = None,
    tracer_provider: TracerProvider | None = None,
    max_concurrency: int | None = None,
    timeout: float | timedelta | None = None,
    exit_timeout: float | timedelta | None = None,
    environment: str | None = None,
    release: str | None = None,
    enabled: bool | None = None,
    record_only: bool | None = None,
    broker: str | None = None,
    retention: timedelta | str | None = None,
    max_store_size: int | str | None = None,
) -> None:
    """Set what is judged, by which judge, and within which limits. See docs/settings.md.

    What is not given comes from `EVALR_*`, then `evalr.toml`, then the defaults. Each call replaces
    the last, and work already submitted still finishes. An invalid setting raises a `ValueError`.
    """
    runtime = build_runtime(load_settings(**locals()))
    if runtime.enabled:
        runtime.config.location.validate_path()
    state.install_runtime(runtime)
    if not runtime.enabled:
        return
    state.warn_of_unlimited_spending(runtime)
    state.preload_modules()
    for module in _SCHEDULER_MODULES:
        import_module(module)
    if provider := _otel.get_application_provider(tracer_provider):
        install_processor(runtime, provider)
    if runtime.config.location.exists() and not runtime.config.record_only:
        runtime.worker.start()  # an earlier process may have left work there


def flush(timeout: float | timedelta | None = 30.0) -> bool:
    """Wait until everything submitted so far is judged, stored and delivered.

    Returns whether it was, within `timeout` seconds. Where other processes do the judging, it waits
    until the work is stored. Inside an observed call, it waits again when that call's trace ends.
    """
    if isinstance(timeout, timedelta):
        timeout = timeout.total_seconds()
    if (span := current_span.get()) and span.trace.open_spans and not span.trace.is_suppressed:
        submit_deferred_threads(span.trace)
        if not any(isinstance(callback, partial) for callback in span.trace.on_complete):
            span.trace.on_complete += (partial(_flush_workers, timeout, is_reported=False),)
    return _flush_workers(timeout, is_reported=True)


def _flush_workers(timeout: float | None, *, is_reported: bool) -> bool:
    runtime = state.get_runtime()
    if runtime.enabled and runtime.config.location.exists():
        runtime.worker.start()  # for what the children of a pool, or an earlier process, left
    seconds = float("inf") if timeout is None else timeout
    flushes = [
        worker.start_flush("delivered", seconds, is_reported=is_reported)
        for worker in get_running_workers()
    ]
    results = [wait_for_flush(flush) for flush in flushes]  # of each, even after one has failed
    return all(results)


def stats() -> Stats:
    """This process's outcomes, one for each metric on each subject."""
    return counters.get_stats()
