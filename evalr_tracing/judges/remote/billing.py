"""Computes the maximum cost of a request to a remote model, and the actual cost of a response."""

import math
import re
from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any

from evalr_tracing._cost.pricing import (
    Price,
    Usage,
    extract_price_modifiers,
    find_list_price,
    parse_custom_price,
)

_OPENAI_REGIONAL_URL = re.compile(r"https://(?P<region>[a-z]{2})\.api\.openai\.com[:/]", re.I)


class Billing:
    """`options` are the request fields that the user set, some of which change the rates."""

    def __init__(
        self,
        model: str,
        url: str,
        custom_price: tuple[float, float] | None,
        parse_usage: Callable[[dict[str, Any]], Usage | None],
        options: Mapping[str, object] = frozendict(),
    ) -> None:
        self._model = model
        self._custom_price = None if custom_price is None else parse_custom_price(custom_price)
        self._parse_usage = parse_usage
        self._requested_modifiers = extract_requested_modifiers(url, options)
        # An account can have a default region or service tier, which only responses reveal.
        self._reported_modifiers: dict[str, str] = {}

    @cached_property
    def price(self) -> Price | None:
        price = self._custom_price or find_list_price(self._model)
        return price and price.apply_modifiers(self._requested_modifiers)

    def compute_max_cost(self, input_bytes: int, max_output_tokens: int) -> float | None:
        price = self._get_price(self._reported_modifiers | self._requested_modifiers)
        return price.compute_max_cost(input_bytes, max_output_tokens) if price else None

    def compute_cost(self, body: dict[str, Any], headers: Mapping[str, str]) -> float | None:
        """Use the custom price, else the cost that the server reports, else the list price."""
        if self._custom_price is None and (cost := _parse_reported_cost(body, headers)):
            return cost
        if (usage := self._parse_usage(body)) is None:
            return None
        reported = extract_price_modifiers(body) | extract_price_modifiers(body.get("usage"))
        self._reported_modifiers = reported
        price = self._get_price(self._requested_modifiers | reported)
        return price.compute_cost(usage) if price else None

    def _get_price(self, modifiers: Mapping[str, str]) -> Price | None:
        """A reported tier that the price list lacks is charged as the requested one."""
        return self.price and (self.price.apply_modifiers(modifiers) or self.price)


def extract_requested_modifiers(url: str, options: Mapping[str, object]) -> dict[str, str]:
    match = _OPENAI_REGIONAL_URL.match(url)
    return extract_price_modifiers(options) | ({"inference_geo": match["region"]} if match else {})


def _parse_reported_cost(body: dict[str, Any], headers: Mapping[str, str]) -> float | None:
    """OpenRouter and LiteLLM report the cost, and report 0 when it is unknown."""
    try:
        if header := headers.get("x-litellm-response-cost"):
            cost = float(header)
        else:
            cost = float(body["usage"]["cost"])
            if body["usage"].get("is_byok"):  # `cost` is then only OpenRouter's fee
                cost += body["usage"]["cost_details"]["upstream_inference_cost"]
    except KeyError, TypeError, ValueError:
        return None
    return cost if 0 < cost < math.inf else None
