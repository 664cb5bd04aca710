"""Recognize a number that an answer computes from numbers that it has already stated."""

import re
from collections import deque
from collections.abc import Iterator
from itertools import chain, combinations

from evalr_tracing.judges.rules.faithfulness.quantities import Quantity

_MAX_OPERANDS = 12
_MAX_MULTIPLIER = 6
_RESULT_WORD = re.compile(
    r"total|sum\b|altogether|combined|overall|difference|remain|left\b|balance|refund|sav(?:e|ing)"
    r"|additional|extra|\bmore\b|\bless\b|cheaper|charged|\bdue\b|\bowe|comes? to|="
    r"|for (?:all|both)",
    re.IGNORECASE,
)


def states_result(text: str) -> bool:
    """Return whether `text` presents a number as computed, such as a total or a difference."""
    return bool(_RESULT_WORD.search(text))


class Operands:
    """The latest distinct amounts in a conversation, by dimension."""

    def __init__(self) -> None:
        self._values: dict[str, deque[float]] = {}

    def add_quantity(self, quantity: Quantity) -> None:
        dimension, magnitude, _ = quantity.to_base_unit()
        values = self._values.setdefault(dimension, deque(maxlen=_MAX_OPERANDS))
        if abs(magnitude) in values:
            values.remove(abs(magnitude))
        values.append(abs(magnitude))

    def can_derive(self, quantity: Quantity) -> bool:
        """Return whether `quantity` is a sum, difference or small multiple of the operands."""
        dimension, magnitude, _ = quantity.to_base_unit()
        values = list(self._values.get(dimension, ()))
        results = chain(_iter_sums(values), _iter_multiples(values) if quantity.is_money else ())
        return any(abs(result - abs(magnitude)) < 0.005 for result in results)


def _iter_multiples(values: list[float]) -> Iterator[float]:
    for value in values:
        yield from (value * multiplier for multiplier in range(2, _MAX_MULTIPLIER + 1))


def _iter_sums(values: list[float]) -> Iterator[float]:
    for first, second in combinations(values, 2):
        yield first + second
        yield abs(first - second)
    for start in range(len(values)):
        yield from (sum(values[start:end]) for end in range(start + 3, len(values) + 1))
