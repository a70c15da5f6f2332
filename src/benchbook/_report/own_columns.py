"""A study's own columns in a result, such as a prediction beside each measurement."""

import math
from collections.abc import Mapping
from typing import Any

from benchbook._core.plain_values import plain
from benchbook._core.records import Row
from benchbook._report import units
from benchbook._report.estimate import Estimate


def values_by_row(column: str, source: Any, rows: list[Row]) -> list[Any]:
    """Spread a dict by candidate, a function of a row, or a single value over the rows."""
    if callable(source):
        return [source(row) if row["status"] == "ok" else None for row in rows]
    if not isinstance(source, Mapping):
        return [source] * len(rows)
    candidates = [row.get("candidate") for row in rows]
    unknown = [name for name in source if name not in candidates]
    # A point that failed as a whole does not list its candidates.
    lists_all_candidates = None not in candidates
    if unknown and lists_all_candidates:
        raise ValueError(f"{column} names {unknown[0]!r}, which is not a candidate")
    return [source.get(name) for name in candidates]


def as_columns(column: str, values: list[Any]) -> dict[str, list[Any]]:
    """The column with plain values. Estimates bring two more columns, for their intervals."""
    columns = {column: values}
    if any(isinstance(value, Estimate) and value.low < value.high for value in values):
        low, high = units.interval_columns(column)
        columns[low] = [getattr(value, "low", None) for value in values]
        columns[high] = [getattr(value, "high", None) for value in values]
    for name, cells in columns.items():
        columns[name] = [_cell(name, value) for value in cells]
    return columns


def _cell(column: str, value: Any) -> Any:
    """The value as a number, a text or None, which a file can keep."""
    value = plain(value)
    if isinstance(value, tuple | dict):
        raise TypeError(f"{column} must hold one number or text for each row, not {value!r:.60}")
    if isinstance(value, float) and math.isnan(value):
        return None
    return value
