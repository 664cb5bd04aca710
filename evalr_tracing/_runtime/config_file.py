"""Parse collections, budgets, sinks and alerts from `evalr.toml` or the environment."""

import inspect
import re
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from pydantic import TypeAdapter, ValidationError

from evalr_tracing._cost.limits import BudgetLimits
from evalr_tracing._model.alerts import Alert
from evalr_tracing._model.errors import ConfigError, suggest_name
from evalr_tracing._model.scores import Sink
from evalr_tracing._model.text import to_snake_case
from evalr_tracing._runtime.durations import parse_duration, parse_period
from evalr_tracing.metrics.collection import MetricCollection
from evalr_tracing.metrics.registry import build_metric

# The environment gives every value as text.
_BUDGET_TYPES = {"max_evaluations": int, "max_cost": float, "pace": bool}


class UnknownOptionError(ConfigError):
    def __init__(self, owner: str, option: str, known: Iterable[str]) -> None:
        super().__init__(f"{owner} has no option {option!r}. {suggest_name(option, known)}")
        self.option = option


def normalize_keys(table: Mapping[str, Any]) -> dict[str, Any]:
    """`Sample-Rate` and `sampleRate` are `sample_rate`."""
    return {to_snake_case(key): value for key, value in table.items()}


def parse_collections(given: object) -> list[object]:
    """Parse a list of collections, or a mapping from names to their options."""
    if isinstance(given, Mapping):
        if not all(isinstance(table, Mapping) for table in given.values()):
            raise ConfigError(
                "give each collection a table of its own, such as [collections.Answers]."
            )
        given = [{"name": name, **table} for name, table in given.items()]
    if not isinstance(given, list | tuple):
        raise ConfigError(f"it takes a list of MetricCollection, not {given!r}.")
    built = [_parse_collection(item) if isinstance(item, Mapping) else item for item in given]
    if invalid := [item for item in built if not isinstance(item, MetricCollection)]:
        raise ConfigError(
            f'{invalid[0]!r} is not a collection, such as MetricCollection("Answers", '
            "[Faithfulness()]). The built-in ones need no listing."
        )
    names = Counter(item.name for item in built)
    if repeated := [name for name, count in names.items() if count > 1]:
        raise ConfigError(f"two are named {repeated[0]!r}. Give each a name of its own.")
    return built


def parse_budget(given: object) -> object:
    if not isinstance(given, Mapping):
        if given is not None and not isinstance(given, BudgetLimits):
            raise ConfigError(
                f"it takes a Budget, such as Budget(max_cost=5.0), not {given!r}. As text, that is "
                "max_cost under [budget], or EVALR_BUDGET__MAX_COST."
            )
        return given
    options = normalize_keys(given)
    for name in options.keys() & _BUDGET_TYPES:
        try:
            options[name] = TypeAdapter(_BUDGET_TYPES[name]).validate_python(options[name])
        except ValidationError as error:
            raise ConfigError(
                f"{name}: {error.errors()[0]['msg']}, not {options[name]!r}."
            ) from None
    if "period" in options:
        try:
            options["period"] = parse_period(options["period"])
        except ConfigError as error:
            raise ConfigError(f"period: {error}") from None
    return _call_with_options(BudgetLimits, options, "A budget")


def parse_sinks(given: object) -> list[object]:
    """Return sinks and names of built-in sinks. Only an enabled runtime builds the latter."""
    if isinstance(given, str):
        return re.findall(r"\w+", given)
    if isinstance(given, Sink) or not isinstance(given, list | tuple):
        raise ConfigError(f'it takes a list, such as [my_sink, "otel"], not {given!r}.')
    return list(given)


def parse_alerts(given: object) -> list[object]:
    if not isinstance(given, list | tuple):
        raise ConfigError(f"it takes a list of Alert, or [[alerts]] tables, not {given!r}.")
    built = [
        _call_with_options(Alert, normalize_keys(a), "An alert") if isinstance(a, Mapping) else a
        for a in given
    ]
    if invalid := [alert for alert in built if not isinstance(alert, Alert)]:
        raise ConfigError(f"it takes a list of Alert, not of {type(invalid[0]).__name__}.")
    return built


def _parse_collection(table: Mapping[str, Any]) -> MetricCollection:
    options = normalize_keys(table)
    if isinstance(metrics := options.get("metrics"), str):
        metrics = metrics.split(",")
    if isinstance(metrics, list):
        options["metrics"] = [_parse_metric(metric) for metric in metrics]
    if "budget" in options:
        options["budget"] = parse_budget(options["budget"])
    if "after_idle" in options:
        options["after_idle"] = parse_duration(options["after_idle"])
    return _call_with_options(MetricCollection, options, f"Collection {options.get('name', '')!r}")


def _parse_metric(given: object) -> object:
    """Parse a metric's name, or a table with that name under `metric` or else `name`."""
    if not isinstance(given, Mapping):
        return build_metric(given) if isinstance(given, str) else given
    options = normalize_keys(given)
    key = next((key for key in ("metric", "name") if key in options), None)
    if key is None:
        raise ConfigError(f'{dict(given)} names no metric. Add one, as in metric = "faithfulness".')
    return build_metric(options.pop(key), **options)


def _call_with_options[T](factory: Callable[..., T], options: dict[str, Any], owner: str) -> T:
    known = inspect.signature(factory).parameters
    if unknown := [name for name in options if name not in known]:
        raise UnknownOptionError(owner, unknown[0], known)
    if missing := [
        n
        for n, parameter in known.items()
        if parameter.default is parameter.empty and n not in options
    ]:
        raise ConfigError(f"{owner} needs {missing[0]}.")
    return factory(**options)
