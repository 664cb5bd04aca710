"""The options of `observe` and `span`, resolved once instead of on every call."""

from collections.abc import Callable
from contextlib import suppress
from decimal import Decimal
from typing import Any

from evalr_tracing._logging import log_once
from evalr_tracing._model.errors import ConfigError, suggest_name
from evalr_tracing._model.signatures import get_signature
from evalr_tracing._privacy.labels import normalize_label, normalize_name
from evalr_tracing._privacy.secrets import is_secret_name
from evalr_tracing.tracing.attributes import build_start_attributes

# deepeval's keywords that describe a span. They are stored with it.
_PRICES = ("cost_per_input_token", "cost_per_output_token")
_AGENT_DETAILS = ("agent_handoffs", "available_tools", "description")
_DETAILS = ("model", "provider", "prompt", "embedder", "metadata", *_PRICES, *_AGENT_DETAILS)
_OPTIONS = ("name", "type", "metric_collection", "capture_input", "capture_output", *_DETAILS)


class SpanOptions:
    may_receive_secret = False  # whether an argument may have a secret name
    is_method = False

    def __init__(
        self,
        name: str,
        *,
        type: str | None = None,
        metric_collection: str | None = None,
        metricCollection: str | None = None,
        capture_input: bool = True,
        capture_output: bool = True,
        metrics: object = None,
        **details: object,
    ) -> None:
        if unknown := [option for option in details if option not in _DETAILS]:
            raise ConfigError(
                f"observe has no option {unknown[0]!r}. {suggest_name(unknown[0], _OPTIONS)}"
            )
        if metrics is not None:
            warn_of_inline_metrics()
        self.name = normalize_name(name)
        self.kind = normalize_label(getattr(type, "value", type) or "span").lower()
        self.collections = to_collection_names(metric_collection or metricCollection)
        # Turns are stored even when unsampled, so steps are always captured.
        self.is_tool, self.is_step = self.kind == "tool", self.kind in ("tool", "retriever")
        self.capture_input = capture_input
        self.capture_output = capture_output
        self.details = convert_decimals({k: v for k, v in details.items() if v is not None})
        self.attributes = build_start_attributes(self.name, self.kind)


class ArgumentBinder:
    """Maps a call's arguments to parameter names, much faster than `Signature.bind`."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._names: list[str] = []
        self._variadic_name = "args"
        self.may_receive_secret = False
        with suppress(TypeError, ValueError):  # some built-ins have no signature
            for name, parameter in get_signature(function).parameters.items():
                self.may_receive_secret |= (
                    is_secret_name(name) or parameter.kind is parameter.VAR_KEYWORD
                )
                if parameter.kind in (parameter.POSITIONAL_ONLY, parameter.POSITIONAL_OR_KEYWORD):
                    self._names.append(name)
                elif parameter.kind is parameter.VAR_POSITIONAL:
                    self._variadic_name = name
        self.is_method = self._names[:1] in (["self"], ["cls"])

    def bind_arguments(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
        names = self._names
        arguments = dict(zip(names, args))  # noqa: B905 (a keyword makes the call far slower)
        if len(args) > len(names):
            arguments[self._variadic_name] = args[len(names) :]
        if self.is_method and args:
            del arguments[names[0]]
        return arguments | kwargs if kwargs else arguments


def to_collection_names(collection: object) -> tuple[str, ...]:
    """Accept a collection's name, a `MetricCollection` or None."""
    return () if collection is None else (normalize_label(getattr(collection, "name", collection)),)


def convert_decimals(details: dict[str, object]) -> dict[str, object]:
    """Convert `Decimal` prices to floats, because capture would store them as strings."""
    return {k: float(v) if type(v) is Decimal and v.is_finite() else v for k, v in details.items()}


def warn_of_inline_metrics() -> None:
    log_once(
        "metrics= is not judged. Put the metrics in a MetricCollection, pass that to configure(), "
        "and name it with metric_collection=."
    )
