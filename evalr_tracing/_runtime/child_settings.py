"""Carry the settings of `configure` to children that multiprocessing starts without a fork.

Judges, metrics and sinks often cannot be pickled. So a child only records, with the parent's
store, mask, sampling and collection names, and the parent evaluates what it stores.
"""

import pickle
from contextlib import suppress
from typing import Any

from evalr_tracing._logging import log_once
from evalr_tracing._model.cases import Case
from evalr_tracing._model.errors import EvaluationError
from evalr_tracing._model.scores import MetricResult
from evalr_tracing._privacy.masking import MASK_FAILURE_MARKER
from evalr_tracing._runtime.runtime import Runtime
from evalr_tracing._runtime.settings import Settings
from evalr_tracing.metrics.base import ComputedMetric
from evalr_tracing.metrics.collection import MetricCollection

_PLAIN_SETTINGS = (
    *("enabled", "sample_rate", "salt", "store_traces", "max_store_size", "export_content"),
    *("max_concurrency", "timeout", "exit_timeout", "environment", "release"),
)


class _ParentMetric(ComputedMetric):
    """The name of a metric that the parent process runs."""

    async def measure(self, case: Case) -> list[MetricResult]:
        raise EvaluationError(f"{self.name} is defined only in the parent process.")


def dump_settings(runtime: Runtime) -> dict[str, Any]:
    """Only built-in types, so that the child can always unpickle the result."""
    config = runtime.config
    return {
        "plain": {name: getattr(runtime.settings, name) for name in _PLAIN_SETTINGS}
        | {"store": config.location.url, "record_only": True},
        "mask": _dump_value(config.mask),
        "budget": _dump_value(config.budget),
        "collections": [
            (c.name, c.metric_names, c.multi_turn, t.sample_rate, c.after_idle, _dump_value(c.rule))
            for t in config.collections.values()
            for c in [t.collection]
        ],
    }


def has_same_store_and_mask(runtime: Runtime, dumped: dict[str, Any]) -> bool:
    own = runtime.config.location.url, _dump_value(runtime.config.mask)
    return own == (dumped["plain"]["store"], dumped["mask"])


def load_settings(dumped: dict[str, Any]) -> Settings:
    collections = []
    for name, metric_names, multi_turn, sample_rate, after_idle, rule in dumped["collections"]:
        metrics = [_ParentMetric(name=metric_name) for metric_name in metric_names]
        for metric in metrics:
            metric.multi_turn = multi_turn
        collection = MetricCollection(name, metrics, sample_rate=sample_rate, after_idle=after_idle)
        collection.rule = _load_value(rule, f"when= of {name!r}", "it matches no span", None)
        collections.append(collection)
    mask = _load_value(
        dumped["mask"], "mask=", "no content is recorded", lambda _: MASK_FAILURE_MARKER
    )
    budget = _load_value(dumped["budget"], "budget=", "it does not limit OnlineEvaluation", None)
    return Settings.model_construct(
        **dumped["plain"], collections=collections, mask=mask, budget=budget
    )


def _dump_value(value: object) -> bytes:
    with suppress(Exception):
        return pickle.dumps(value)
    return b""


def _load_value(pickled: bytes, setting: str, consequence: str, default: object) -> Any:
    with suppress(Exception):
        return pickle.loads(pickled)
    log_once(
        f"{setting} cannot be pickled for this child process, so {consequence} here. "
        "Define it at the top level of a module, or call configure() in the child."
    )
    return default
