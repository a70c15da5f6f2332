"""Figures that follow from rows, with their intervals."""

from collections.abc import Mapping
from typing import Any

from benchbook._report import units


def rate(row: Mapping[str, Any], amount: float, name: str) -> dict[str, float | None]:
    """The columns for ``amount`` over a row's time, such as its operations a second."""
    time, low, high = _with_ends(row, "median_s")
    values = (amount / each if each else None for each in (time, high, low))
    return dict(zip((name, *units.interval_columns(name)), values, strict=True))


def speedup(
    baseline: Mapping[str, Any],
    row: Mapping[str, Any],
    columns: tuple[str, str] = ("median_s", "median_s"),
) -> dict[str, float | None]:
    """The speed-up columns, for two rows that have times but no shared rounds.

    Its interval sets the ends of one time's against the other's, and so is wide on purpose.
    """
    (time, low, high), theirs = _with_ends(row, columns[1]), _with_ends(baseline, columns[0])
    values = (a / b if a and b else None for a, b in zip(theirs, (time, high, low), strict=True))
    return dict(zip(("speedup", "speedup_low", "speedup_high"), values, strict=True))


def _with_ends(row: Mapping[str, Any], column: str) -> list[float | None]:
    values = (row.get(name) for name in (column, *units.interval_columns(column)))
    return [value if value is not None and value > 0 else None for value in values]
