"""Token prices in dollars. An unknown price is None, never zero."""

import math
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime, timedelta
from typing import Any

lazy import genai_prices
lazy from genai_prices.types import ModelPrice

from evalr_tracing._model.errors import ConfigError

# Providers add a chat template and a preamble to a request, and bill for both.
_OVERHEAD_TOKENS = 512
# Some prices depend on the time of day, and may change while a request is in flight.
_MAX_REQUEST_DURATION = timedelta(minutes=30)
# OpenAI, Anthropic and Vertex AI charge up to this for inference in a chosen region.
# genai-prices lists only the global price.
_REGIONAL_MULTIPLIER = 1.1
# The fields of a request, a response or its usage that select other rates, with any nested key.
_MODIFIER_FIELDS = {
    "cache_control": "ttl",
    "inference_geo": None,
    "performanceConfig": "latency",
    "serviceTier": "type",
    "service_tier": None,
    "speed": None,
}
_STANDARD_VALUES = {"5m", "default", "global", "not_available", "standard", "standard_only"}


@dataclass(frozen=True, slots=True)
class Usage:
    """The tokens of one request. Input includes cached tokens, and output includes reasoning."""

    input_tokens: int
    output_tokens: int
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0


class Price(ABC):
    @abstractmethod
    def compute_cost(self, usage: Usage) -> float: ...

    def apply_modifiers(self, modifiers: Mapping[str, str]) -> Price | None:
        """Return the price for `extract_price_modifiers`' result, or None if it is not listed."""
        return self

    def compute_max_cost(self, input_bytes: int, max_output_tokens: int) -> float:
        """An upper bound for one request, since a token is at least one byte long."""
        return self.compute_cost(Usage(input_bytes + _OVERHEAD_TOKENS, max_output_tokens))


@dataclass(frozen=True)
class _CustomPrice(Price):
    input_rate: float  # dollars per million tokens
    output_rate: float

    def compute_cost(self, usage: Usage) -> float:
        return (usage.input_tokens * self.input_rate + usage.output_tokens * self.output_rate) / 1e6


@dataclass(frozen=True)
class _ListPrice(Price):
    get_rates: Callable[[datetime, Mapping[str, str]], Any]  # returns genai-prices' `ModelPrice`
    variants: list[dict[str, str]]  # the combinations of modifiers that have a list price
    variant: dict[str, str] = field(default_factory=dict)
    multiplier: float = 1.0

    def compute_cost(self, usage: Usage) -> float:
        rates = self.get_rates(datetime.now(UTC), self.variant)
        return self.multiplier * _compute_list_cost(rates, usage)

    def apply_modifiers(self, modifiers: Mapping[str, str]) -> Price | None:
        variant = {key: value for key, value in modifiers.items() if value not in _STANDARD_VALUES}
        multiplier = _REGIONAL_MULTIPLIER if variant.pop("inference_geo", None) else 1.0
        if variant and variant not in self.variants:
            return None
        return replace(self, variant=variant, multiplier=multiplier)

    def compute_max_cost(self, input_bytes: int, max_output_tokens: int) -> float:
        now, input_tokens = datetime.now(UTC), input_bytes + _OVERHEAD_TOKENS
        current, later = (
            self.get_rates(t, self.variant) for t in (now, now + _MAX_REQUEST_DURATION)
        )
        return self.multiplier * max(
            _compute_list_cost(rates, Usage(input_tokens, max_output_tokens, 0, cache_write_tokens))
            for rates in ((current,) if current is later else (current, later))
            for cache_write_tokens in ((0, input_tokens) if rates.cache_write_mtok else (0,))
        )


def extract_price_modifiers(fields: object) -> dict[str, str]:
    """Return the fields of a request, a response or a usage object that select its rates."""
    modifiers = {}
    for name, nested_key in _MODIFIER_FIELDS.items():
        value = fields.get(name) if isinstance(fields, Mapping) else None
        value = value.get(nested_key) if isinstance(value, Mapping) else value
        if isinstance(value, str) and value not in ("", "auto"):
            modifiers[name] = value
    return modifiers


def parse_custom_price(price: object) -> Price:
    """Parse `price=`: dollars per million input and output tokens."""
    match price:
        case [int() | float() as input_rate, int() | float() as output_rate]:
            if 0 <= input_rate < math.inf and 0 <= output_rate < math.inf:
                return _CustomPrice(input_rate, output_rate)
    raise ConfigError(
        "price must be the dollars per million tokens for input and for output, "
        f"such as (0.25, 2.0), not {price!r}."
    )


def find_list_price(model: str) -> Price | None:
    """`model` is "provider/model". The first lookup takes about 0.4 s."""
    *provider, name = re.split("[/:]", model, maxsplit=1)
    provider_id = provider[0].casefold() if provider else None
    try:
        usage = genai_prices.Usage(input_tokens=1)
        result = genai_prices.calc_price(usage, name, provider_id=provider_id)
    except LookupError:
        return None
    # Azure resells other providers' models at their standard prices, but not at their variants.
    is_resold = not any(model is result.model for model in result.provider.models)
    variants = () if is_resold else result.model.price_variants or ()
    return _ListPrice(result.model.get_prices, [variant.when for variant in variants])


def _compute_list_cost(rates: ModelPrice, usage: Usage) -> float:
    counts = genai_prices.Usage(
        input_tokens=max(usage.input_tokens, usage.cache_read_tokens + usage.cache_write_tokens),
        output_tokens=usage.output_tokens,
        cache_read_tokens=usage.cache_read_tokens,
        cache_write_tokens=usage.cache_write_tokens,
    )
    return float(rates.calc_price(counts)["total_price"])
