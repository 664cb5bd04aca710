"""The validated, resolved settings of one worker."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from opentelemetry.trace import TracerProvider

from evalr_tracing._cost.limits import BudgetLimits
from evalr_tracing._evaluation.requests import ResolvedCollection
from evalr_tracing._model.alerts import Alert
from evalr_tracing._model.scores import Sink
from evalr_tracing._privacy.masking import Mask
from evalr_tracing._store.location import Location


@dataclass(frozen=True, slots=True, kw_only=True)
class WorkerConfig:
    collections: Mapping[str, ResolvedCollection]
    budget: BudgetLimits
    sinks: Sequence[Sink]
    alerts: Sequence[Alert]
    broker: str | None
    retention: float | None
    location: Location
    store_traces: bool
    max_store_size: int
    record_only: bool
    mask: Mask | None
    salt: str
    tracer_provider: TracerProvider | None
    max_concurrency: int
    timeout: float
    exit_timeout: float
    environment: str | None
    release: str | None
