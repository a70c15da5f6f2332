"""A measured number that knows its interval and its unit."""

import math
from collections.abc import Callable
from typing import Any, Self

from benchbook._report import units


class Estimate(float):
    """A float that prints with its unit and its 95% interval, as ``2.90× (2.81× to 3.02×)``.

    ``low`` and ``high`` are the interval's ends. Arithmetic gives a plain float. What was not
    measured is NaN, and prints as ``not measured``.
    """

    low: float
    high: float
    _column: str

    def __new__(
        cls, value: float, low: float | None = None, high: float | None = None, column: str = ""
    ) -> Self:
        estimate = super().__new__(cls, value)
        estimate.low = float(value if low is None else low)
        estimate.high = float(value if high is None else high)
        estimate._column = column
        return estimate

    def map(self, function: Callable[[float], float]) -> "Estimate":
        """Apply a function that only rises or only falls to the value and to both ends."""
        low, high = sorted([function(self.low), function(self.high)])
        return Estimate(function(float(self)), low, high)

    def __repr__(self) -> str:
        if math.isnan(self):
            return "not measured"
        value, interval = units.write_interval(self._column, float(self), self.low, self.high)
        return f"{value} {interval}".strip()

    def __format__(self, specification: str) -> str:
        return format(float(self), specification) if specification else repr(self)


def from_row(row: dict[str, Any], column: str) -> Estimate:
    """A row's number, with its interval if the row has one."""
    if column not in row:
        raise ValueError(f"there is no column {column!r}; choose from {list(row)}")
    if row[column] is None:
        return Estimate(math.nan)
    low, high = units.interval_columns(column)
    return Estimate(row[column], low=row.get(low), high=row.get(high), column=column)
