"""The counters, the backlog and the cost as OpenTelemetry metrics."""

from collections.abc import Iterator
from contextlib import closing, suppress
from functools import cache
from weakref import WeakKeyDictionary

from opentelemetry.metrics import CallbackOptions, Observation, get_meter

from evalr_tracing._otel import SCOPE
from evalr_tracing._store import work
from evalr_tracing._store.batch import get_collection_queue_name
from evalr_tracing._store.database import Store, StoreError
from evalr_tracing._worker.command_queue import CommandQueue
from evalr_tracing._worker.config import WorkerConfig
from evalr_tracing._worker.stats import counters

_OUTCOMES = ("scored", "unsampled", "skipped", "errors", "dropped", "transferred")
_configs: WeakKeyDictionary[CommandQueue, WorkerConfig] = WeakKeyDictionary()


def register_instruments(config: WorkerConfig, commands: CommandQueue) -> None:
    _configs[commands] = config
    _create_instruments()


@cache
def _create_instruments() -> None:
    """They reach the global meter provider, even one that is set later."""
    meter = get_meter(SCOPE)
    meter.create_observable_counter(
        "evalr.evaluations", [_observe_outcomes], "{metric}", "Metrics on subjects, by outcome"
    )
    meter.create_observable_gauge(
        "evalr.backlog", [_observe_backlog], "{metric}", "Pending metrics in this process"
    )
    meter.create_observable_gauge(
        "evalr.store.backlog", [_observe_store_backlog], "{job}", "Jobs of all processes, by queue"
    )
    meter.create_observable_counter("evalr.cost", [_observe_cost], "USD", "The cost of judges")


def _observe_outcomes(_: CallbackOptions) -> Iterator[Observation]:
    stats = counters.get_stats()
    return (Observation(getattr(stats, name), {"outcome": name}) for name in _OUTCOMES)


def _observe_backlog(_: CallbackOptions) -> Iterator[Observation]:
    yield Observation(counters.get_stats().pending)


def _observe_store_backlog(_: CallbackOptions) -> list[Observation]:
    """A worker holds only a second of work, so only the store shows that a fleet is behind."""
    lengths: dict[str, int] = {}
    for config in [config for commands, config in list(_configs.items()) if commands.adopts_work]:
        with (
            suppress(StoreError),
            closing(Store(config.location)) as store,
            store.begin_read() as db,
        ):
            names = map(get_collection_queue_name, config.collections)
            lengths = dict.fromkeys(names, 0) | work.count_queue_lengths(db)
    return [Observation(job_count, {"queue": name}) for name, job_count in lengths.items()]


def _observe_cost(_: CallbackOptions) -> Iterator[Observation]:
    yield Observation(counters.get_stats().cost)
