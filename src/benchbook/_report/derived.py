"""Figures that follow from rows, with their intervals."""

from collections.abc import Mapping
from typing import Any

from benchbook._report import units


def rate(row: Mapping[str, Any], amount: float, name: str) -> dict[str, float | None]:
    """The columns for ``amount`` over a row's time, such as its operations a second."""
    time, shortest, longest = _time_and_interval(row, "median_s")
    low_column, high_column = units.interval_columns(name)
    return {
        name: _quotient(amount, time),
        low_column: _quotient(amount, longest),
        high_column: _quotient(amount, shortest),
    }


def speedup(
    baseline: Mapping[str, Any],
    row: Mapping[str, Any],
    columns: tuple[str, str] = ("median_s", "median_s"),
) -> dict[str, float | None]:
    """The speed-up columns, for two rows that have times but no shared rounds.

    Its interval sets the ends of one time's against the other's, and so is wide on purpose.
    """
    baseline_column, row_column = columns
    baseline_time, baseline_low, baseline_high = _time_and_interval(baseline, baseline_column)
    time, low, high = _time_and_interval(row, row_column)
    return {
        "speedup": _quotient(baseline_time, time),
        "speedup_low": _quotient(baseline_low, high),
        "speedup_high": _quotient(baseline_high, low),
    }


def _time_and_interval(row: Mapping[str, Any], column: str) -> list[float | None]:
    """A row's time and its interval's ends, with None for each that is not a positive number."""
    values = [row.get(name) for name in (column, *units.interval_columns(column))]
    return [value if value is not None and value > 0 else None for value in values]


def _quotient(amount: float | None, time: float | None) -> float | None:
    if amount is None or time is None:
        return None
    return amount / time
