"""Turn whatever a study passes as rows into a DataFrame, or into dicts."""

from collections.abc import Iterable, Mapping
from typing import Any, cast

import pandas as pd

from benchbook._core.records import Row
from benchbook._report import own_columns, units
from benchbook._report.estimate import Estimate
from benchbook._report.result import _Result

_Table = _Result | pd.DataFrame | Iterable[Mapping[str, Any]]
#: A result, a table, your own dicts, or several of those by name.
Rows = _Table | Mapping[str, _Table]
#: The column that tells several results apart.
RESULT_COLUMN = "result"


def table(rows: Rows, *columns: str) -> pd.DataFrame:
    """A table of a result's rows, or of your own dicts. Each named column brings its interval."""
    whole = as_frame(rows)
    if not columns:
        return whole
    unknown = [name for name in columns if name not in whole]
    if unknown and len(whole) > 0:
        raise ValueError(f"there is no column {unknown[0]!r}; choose from {list(whole)}")
    chosen = list(columns)
    for name in columns:
        chosen += [end for end in units.interval_columns(name) if end in whole]
    return whole.reindex(columns=list(dict.fromkeys(chosen)))


def as_frame(rows: Rows) -> pd.DataFrame:
    if isinstance(rows, pd.DataFrame):
        return rows
    if isinstance(rows, _Result):
        return rows.table
    return pd.DataFrame(as_dicts(rows))


def as_dicts(rows: Rows) -> list[Row]:
    """Each row as a dict. The rows of several results begin with their result's name."""
    if isinstance(rows, _Result):
        return rows.rows()
    if isinstance(rows, Mapping):
        named_rows = []
        for name, result in rows.items():
            named_rows += [{RESULT_COLUMN: name} | row for row in as_dicts(result)]
        return named_rows
    if isinstance(rows, pd.DataFrame):
        return cast(list[Row], rows.to_dict("records"))
    return [_with_intervals(row) for row in rows]


def _with_intervals(row: Mapping[str, Any]) -> Row:
    """A copy of the row, in which each Estimate has become a value and its interval's ends."""
    cells: Row = {}
    for name, value in row.items():
        if isinstance(value, Estimate):
            columns = own_columns.as_columns(name, [value])
            cells |= {column: values[0] for column, values in columns.items()}
        else:
            cells[name] = value
    return cells
