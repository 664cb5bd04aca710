"""Validate the settings against each other, and build the runtime that they describe."""

from collections.abc import Iterable

from evalr_tracing._cost.limits import BudgetLimits, combine_budgets
from evalr_tracing._cost.policy import require_prices
from evalr_tracing._evaluation.requests import ResolvedCollection
from evalr_tracing._model.errors import ConfigError, EvaluationError, require_extra
from evalr_tracing._model.questions import Judge
from evalr_tracing._model.scores import Sink
from evalr_tracing._runtime.judge_registry import resolve_judge
from evalr_tracing._runtime.routing import Router
from evalr_tracing._runtime.settings import Settings
from evalr_tracing._runtime.termination import install_sigterm_handler
from evalr_tracing._store.location import DEFAULT_STORE, Location
from evalr_tracing._worker.config import WorkerConfig
from evalr_tracing._worker.lifecycle import register_worker
from evalr_tracing._worker.worker import Worker
from evalr_tracing.metrics.base import JudgedMetric
from evalr_tracing.metrics.collection import MetricCollection, require_judge
from evalr_tracing.metrics.registry import build_builtin_collections
lazy from evalr_tracing._alerts.keys import validate_score_names
lazy from evalr_tracing._worker.broker import BrokerClient
lazy from evalr_tracing.sinks.langfuse import LangfuseScoreSink
lazy from evalr_tracing.sinks.otel import OtelEventSink
lazy from evalr_tracing.sinks.phoenix import PhoenixSink

DEFAULT_BUDGET_NAME = "application"  # of the application's budget


class Runtime:
    """What one `configure` call set up. Every observed call reads these attributes."""

    is_inherited = False  # from the parent process, which ends its own traces
    instrumented_provider: object = None  # the last one that was given the span processor
    is_pool_process: bool | None = None  # a pool names its child only after the fork
    write_through_time = 0.0  # before which no observed call waits for the store

    def __init__(self, settings: Settings, config: WorkerConfig) -> None:
        self.settings = settings
        self.config = config
        self.worker = Worker(config, _prepare_for_exit)
        self.router = Router(config.collections, settings.sample_rate)
        self.enabled = settings.enabled
        self.salt = settings.salt
        self.sample_rate = settings.sample_rate
        self.export_content = settings.export_content
        single_turn = [t for t in config.collections.values() if not t.collection.multi_turn]
        rates = [self.sample_rate, *(target.sample_rate for target in single_turn)]
        self.capture_rate = max(rates)  # a trace is captured if any collection may sample it
        self.lowest_rate = min(rates)


def _prepare_for_exit(worker: Worker) -> None:
    register_worker(worker)
    install_sigterm_handler()  # a server may have replaced the handler since the import


def build_runtime(settings: Settings) -> Runtime:
    if settings.enabled:
        config = _build_config(settings)
        # The resolved store, so that these settings mean the same in another working directory.
        return Runtime(settings.model_copy(update={"store": config.location.url}), config)
    # A disabled runtime must not require a key or an extra that only production has.
    unused = {"collections": (), "sinks": (), "alerts": (), "broker": None, "retention": None}
    return Runtime(settings, _build_config(settings.model_copy(update=unused)))


def _build_config(settings: Settings) -> WorkerConfig:
    budget = (settings.budget or BudgetLimits()).set_default_name(DEFAULT_BUDGET_NAME)
    judge = resolve_judge(settings.judge if settings.enabled else "rules")
    builtin_collections = build_builtin_collections(judge) if settings.enabled else []
    collections = [*builtin_collections, *settings.collections]
    if settings.broker:
        BrokerClient(settings.broker)  # validates the URL
    if settings.alerts:
        validate_score_names(settings.alerts, collections)
    return WorkerConfig(
        collections={c.name: _resolve_collection(c, settings, judge, budget) for c in collections},
        budget=budget,
        sinks=resolve_sinks(settings.sinks),
        alerts=settings.alerts,
        broker=settings.broker,
        retention=settings.retention,
        location=_resolve_location(settings),
        store_traces=settings.store_traces,
        max_store_size=settings.max_store_size,
        record_only=settings.record_only or settings.broker is not None,
        mask=settings.mask,
        salt=settings.salt,
        tracer_provider=settings.tracer_provider,
        max_concurrency=settings.max_concurrency,
        timeout=settings.timeout,
        exit_timeout=settings.exit_timeout,
        environment=settings.environment,
        release=settings.release,
    )


def resolve_sinks(sinks: Iterable[object]) -> list[Sink]:
    return [_create_sink(sink) if isinstance(sink, str) else _validate_sink(sink) for sink in sinks]


def _validate_sink(sink: object) -> Sink:
    if isinstance(sink, Sink) and not isinstance(sink, type):
        return sink
    message = f"sinks: {sink!r} is not a sink, which is an object with record(scores)."
    if isinstance(sink, type):
        message += f" Pass an instance: {sink.__name__}()."
    elif callable(sink):
        message += " To make one of a function, pass types.SimpleNamespace(record=function)."
    raise ConfigError(message)


def _create_sink(name: str) -> Sink:
    """Each sink uses its backend's default client or environment variables."""
    match name.strip().lower():
        case "otel":
            return OtelEventSink()
        case "phoenix":
            return PhoenixSink()
        case "langfuse":
            with require_extra("langfuse"):
                from langfuse import get_client
            return LangfuseScoreSink(get_client())
    raise ConfigError(f'sinks: unknown name {name!r}. Use "otel", "langfuse" or "phoenix".')


def _resolve_location(settings: Settings) -> Location:
    try:
        return settings.location
    except ConfigError:
        if settings.enabled:
            raise
        return Location.parse(DEFAULT_STORE)


def _resolve_collection(
    collection: MetricCollection, settings: Settings, judge: Judge, budget: BudgetLimits
) -> ResolvedCollection:
    judge = resolve_judge(collection.judge or judge)
    judged_metrics = [metric for metric in collection.metrics if isinstance(metric, JudgedMetric)]
    try:
        for metric in judged_metrics:
            require_judge(metric, judge)
    except EvaluationError as error:
        raise ConfigError(f"Collection {collection.name!r}: {error}") from None
    own_budget = collection.budget and collection.budget.set_default_name(collection.name)
    budgets = combine_budgets(budget, own_budget)
    require_prices(budgets, [*collection.metrics, *([judge] if judged_metrics else [])])
    # Only its collection's rate samples a conversation, or none would be judged at low rates.
    default_rate = 1.0 if collection.multi_turn else settings.sample_rate
    rate = default_rate if collection.sample_rate is None else collection.sample_rate
    return ResolvedCollection(collection, judge, budgets, rate)
