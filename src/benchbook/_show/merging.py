"""Merge the matching tables of several sources into one, with columns for each source."""

from collections.abc import Mapping, Sequence

import pandas as pd

from benchbook._core.records import Row
from benchbook._report import tables, units
from benchbook._show import matching
from benchbook._show.matching import MatchedRow, Point, TableGroup

#: Two runs on one machine can differ by this share, with their intervals apart.
RUN_TO_RUN_SHARE = 0.05
_BESIDE_SPEEDUPS = (
    "median_s",
    "tokens_per_s",
    "samples_per_s",
    "error",
    "top_token_share",
    "score",
    "agreement",
)


def merged_speedups(group: TableGroup, ranked: bool) -> pd.DataFrame:
    """Each source's speed-ups and main figures. If ``ranked``, it says which speed-up is larger."""
    baselines = _baseline_names(group)
    rows = []
    for matched in matching.matched_rows(group):
        row = dict(matched.head)
        for letter, source_row in matched.by_letter.items():
            row[f"speed-up on {letter}"] = _speedup_text(source_row)
        row["larger on"] = _larger_on(matched, baselines) if ranked else None
        row |= _cells(matched.by_letter, _BESIDE_SPEEDUPS)
        rows.append(row)
    return pd.DataFrame(rows)


def merged_columns(group: TableGroup) -> pd.DataFrame:
    """Every column of each source, for tables that have no speed-ups."""
    all_rows = [row for table in group.values() for row in table.rows]
    names = dict.fromkeys(name for row in all_rows for name in row)
    interval_ends = {end for name in names for end in units.interval_columns(name)}
    hidden = {"candidate", *matching.first_table(group).keys, *interval_ends}
    shown = [name for name in names if name not in hidden]
    rows = [row.head | _cells(row.by_letter, shown) for row in matching.matched_rows(group)]
    return pd.DataFrame(rows)


def _baseline_names(group: TableGroup) -> dict[tuple[str, Point], str]:
    """The baseline's name, by a source's letter and a point."""
    names: dict[tuple[str, Point], str] = {}
    for letter, table in group.items():
        for key, row in matching.rows_by_key(table).items():
            if _is_baseline(row):
                names.setdefault((letter, key.point), key.candidate)
    return names


def _larger_on(matched: MatchedRow, baselines: Mapping[tuple[str, Point], str]) -> str | None:
    """The letter of the source whose speed-up is clearly the largest, or why there is none."""
    intervals = {}
    for letter, row in matched.by_letter.items():
        interval = _speedup_interval(row)
        if interval:
            intervals[letter] = interval
    if len(intervals) < 2:
        return None
    baseline_names = {baselines.get((letter, matched.key.point)) for letter in intervals}
    if len(baseline_names) > 1:
        return "the baselines differ"
    leader = max(intervals, key=lambda letter: intervals[letter])
    leader_low, _ = intervals.pop(leader)
    highest_other = max(high for _, high in intervals.values())
    if leader_low > highest_other * (1 + RUN_TO_RUN_SHARE):
        return leader
    return "not clear"


def _cells(by_letter: Mapping[str, Row | None], columns: Sequence[str]) -> Row:
    """A written cell for each column and source, under a heading such as ``error on A``."""
    cells: Row = {}
    for name in columns:
        for letter, row in by_letter.items():
            text = tables.cell(row, name) if row and name in row else ""
            cells[f"{units.heading(name)} on {letter}"] = text or None
    return cells


def _is_baseline(row: Row) -> bool:
    return row.get("speedup") == 1 and row.get("speedup_low") == row.get("speedup_high")


def _speedup_interval(row: Row | None) -> tuple[float, float] | None:
    if not row or _is_baseline(row):
        return None
    low = row.get("speedup_low")
    high = row.get("speedup_high")
    if isinstance(low, int | float) and isinstance(high, int | float):
        return low, high
    return None


def _speedup_text(row: Row | None) -> str:
    if row is None:
        return "not run"
    if _is_baseline(row):
        return "baseline"
    if row.get("speedup") is not None:
        return tables.cell(row, "speedup")
    if row.get("status") in (None, "ok"):
        return "none"
    return tables.words(row["status"])
