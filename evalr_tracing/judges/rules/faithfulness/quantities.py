"""Numbers with their units, and an index that finds the same quantity in another notation."""

from bisect import bisect_left, insort
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

# Pseudo-units. The value of a time is minutes after midnight, and of a date `100 * month + day`.
TIME = "time"
DATE = "date"
_DAY_OF_MONTH = "day of month"
MONEY = "money"  # an amount in an unstated currency, such as the value of a `price` key

_DAY = 86_400
_FREEZING_POINT = 32  # degrees Fahrenheit
# For each dimension, the spellings of each unit and its size. The first spelling is canonical.
_UNITS_BY_DIMENSION: dict[str, dict[str, float]] = {
    "duration": {
        "millisecond ms": 0.001,
        "second sec": 1,
        "minute min": 60,
        "hour hr h": 3_600,
        "day": _DAY,
        "week wk": 7 * _DAY,
        "month": 365 * _DAY / 12,
        "year yr": 365 * _DAY,
        "decade": 3_650 * _DAY,
    },
    "mass": {
        "microgram mcg µg": 1e-6,
        "milligram mg": 1e-3,
        "gram g": 1,
        "kilogram kg kilo": 1e3,
        "ounce oz": 28.3495,
        "lb": 453.592,
        "ton tonne": 1e6,
    },
    "length": {
        "millimeter millimetre mm": 1e-3,
        "centimeter centimetre cm": 1e-2,
        "meter metre": 1,
        "kilometer kilometre km": 1e3,
        "inch inches": 0.0254,
        "foot feet ft": 0.3048,
        "yard": 0.9144,
        "mile": 1_609.344,
    },
    "volume": {
        "milliliter millilitre ml": 1,
        "liter litre": 1e3,
        "teaspoon tsp": 4.929,
        "tablespoon tbsp": 14.787,
        "cup": 236.6,
        "gallon": 3_785.4,
    },
    "data": {
        "kilobyte kb": 1e3,
        "megabyte mb": 1e6,
        "gigabyte gb": 1e9,
        "terabyte tb": 1e12,
    },
    "bandwidth": {"kbps": 1e3, "mbps": 1e6, "gbps": 1e9},
    "speed": {"mph": 1.609, "km/h kph": 1},
    "percentage": {"percent %": 1},
    "dollar": {"dollar $ usd": 1, "cent": 0.01},
    "euro": {"euro € eur": 1},
    "pound": {"pound £ gbp": 1},
    "yen": {"yen ¥ jpy": 1},
    "rupee": {"rupee ₹ inr": 1},
    "temperature": {"fahrenheit °f f": 1, "celsius °c": 1.8},
}
UNIT_BY_SPELLING = {
    spelling: spellings.split()[0]
    for units in _UNITS_BY_DIMENSION.values()
    for spellings in units
    for spelling in spellings.split()
}
_DIMENSION_AND_SIZE = {
    spellings.split()[0]: (dimension, size)
    for dimension, units in _UNITS_BY_DIMENSION.items()
    for spellings, size in units.items()
}
_CURRENCIES = frozenset({"dollar", "euro", "pound", "yen", "rupee", MONEY})
_CALENDAR_UNITS = frozenset({TIME, DATE})
_CONVERSION_TOLERANCE = 0.02  # relative; 30 days are one month
_MAX_ROUNDING = 0.1  # relative


class Quantity(NamedTuple):
    """A number and its unit, which is empty if the text states none."""

    value: float
    unit: str = ""
    precision: float = 0.0  # the place value of the last significant digit
    alternate_value: float | None = None  # the other reading of "9:00" or "3/4/2026"

    @property
    def is_money(self) -> bool:
        return self.unit in _CURRENCIES

    def is_comparable(self, other: Quantity) -> bool:
        """Return whether `other` could replace this quantity in a sentence."""
        return (
            self.to_base_unit()[0] == other.to_base_unit()[0]
            or (self.is_money and other.is_money)
            or (not other.unit and self.is_compatible(""))
        )

    def is_compatible(self, unit: str) -> bool:
        """Return whether an equal value in `unit` can be the same quantity."""
        if unit == self.unit or {unit, self.unit} == {"pound", "lb"}:
            return True
        if not self.unit or not unit:
            return _CALENDAR_UNITS.isdisjoint((unit, self.unit))
        return MONEY in (unit, self.unit) and _CURRENCIES.issuperset((unit, self.unit))

    def to_base_unit(self) -> tuple[str, float, float]:
        """Return the dimension, and the value and precision in that dimension's base unit."""
        unit = "dollar" if self.unit == MONEY else self.unit
        dimension, size = _DIMENSION_AND_SIZE.get(unit, (unit, 1))
        offset = _FREEZING_POINT if unit == "celsius" else 0
        return dimension, self.value * size + offset, self.precision * size


class QuantityIndex:
    """The quantities of the evidence, searchable by value and by magnitude."""

    def __init__(self) -> None:
        self._units_by_value: defaultdict[float, set[str]] = defaultdict(set)
        self._by_dimension: defaultdict[str, list[tuple[float, float, str]]] = defaultdict(list)
        self._has_times = False

    def add_quantity(self, quantity: Quantity) -> None:
        if quantity.unit in self._units_by_value[quantity.value]:
            return
        self._units_by_value[quantity.value].add(quantity.unit)
        if quantity.unit == DATE:
            self._units_by_value[quantity.value % 100].add(_DAY_OF_MONTH)
        elif quantity.unit == TIME:
            self._has_times = True
        else:
            dimension, magnitude, _ = quantity.to_base_unit()
            insort(self._by_dimension[dimension], (magnitude, quantity.value, quantity.unit))

    def has_other_unit(self, quantity: Quantity) -> bool:
        """Return whether the value of a quantity that is not found occurs with another unit."""
        units = self._get_units(quantity.value) - {*_CALENDAR_UNITS, _DAY_OF_MONTH}
        return bool(units) and quantity.unit not in _CALENDAR_UNITS

    def _get_units(self, value: float) -> set[str]:
        return self._units_by_value.get(value) or set()

    def find_equal(self, quantity: Quantity, *, is_approximate: bool = False) -> Quantity | None:
        """Return an indexed quantity that `quantity` repeats, converts or rounds."""
        return next(self._iter_equal(quantity, is_approximate), None)

    def _iter_equal(self, quantity: Quantity, is_approximate: bool) -> Iterator[Quantity]:
        for value in (quantity.value, quantity.alternate_value):
            if value is not None and any(map(quantity.is_compatible, self._get_units(value))):
                yield Quantity(value, quantity.unit)
        if quantity.unit == TIME:  # "9 am to 5 pm" for "9 to 5"
            hour = quantity.value / 60 % 12 or 12
            if "" in self._get_units(hour) and not self._has_times:
                yield Quantity(hour)
        elif quantity.unit != DATE:
            yield from self._iter_close(quantity, is_approximate)

    def _iter_close(self, quantity: Quantity, is_approximate: bool) -> Iterator[Quantity]:
        dimension, magnitude, precision = quantity.to_base_unit()
        # "About 300" and "4.2 million" are rounded. "300" and "$4.20" are exact.
        is_rounded = is_approximate or quantity.precision >= 10_000
        rounding = min(precision if is_approximate else precision / 2, _MAX_ROUNDING * magnitude)
        conversion = _CONVERSION_TOLERANCE * abs(magnitude)
        entries = self._by_dimension.get(dimension, [])
        position = bisect_left(entries, (magnitude,))
        for other_magnitude, value, unit in entries[max(0, position - 2) : position + 2]:
            is_converted = not quantity.is_compatible(unit)
            tolerance = max(rounding * is_rounded, conversion * is_converted)
            if abs(other_magnitude - magnitude) < tolerance:
                yield Quantity(value, unit)
