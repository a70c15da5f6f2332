"""Plot a table's column by candidate, with units and intervals."""

from collections import Counter
from collections.abc import Mapping, Sequence

import matplotlib.pyplot as plt
import pandas as pd
from matplotlib.axes import Axes

from benchbook._core.records import Row
from benchbook._report import bars, lines, tables, units
from benchbook._report.marks import NO_CHANGE
from benchbook._report.result import PICK_MARK
from benchbook._report.rows import RESULT_COLUMN, Rows, as_dicts, as_frame

# Distinguishable with the common kinds of colour blindness.
_PALETTE = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#d55e00", "#56b4e9", "#777777", "#332288")
_NEUTRAL = "#5b7c99"
_MOST_ROWS_DESCRIBED = 30
# The colour that each name was first given, so that it is the same in all of a site's plots.
_colour_by_name: dict[str, str] = {}


def colours(names: list[str]) -> list[str]:
    """A colour for each name. A name keeps its own, unless another in this plot has it."""
    names = [name.removesuffix(PICK_MARK) for name in names]
    distinct = dict.fromkeys(names)
    known = [name for name in distinct if name in _colour_by_name]
    new = [name for name in distinct if name not in _colour_by_name]
    chosen: dict[str, str] = {}
    for name in known + new:
        free = _least_used_colour(chosen)
        own = _colour_by_name.setdefault(name, free)
        chosen[name] = free if own in chosen.values() else own
    return [chosen[name] for name in names]


def _least_used_colour(chosen: dict[str, str]) -> str:
    """The colour that is rarest in this plot, and among those the rarest in all plots."""
    uses_here = Counter(chosen.values())
    uses_anywhere = Counter(_colour_by_name.values())
    return min(_PALETTE, key=lambda colour: (uses_here[colour], uses_anywhere[colour]))


def plot(
    table: Rows,
    y: str = "median_s",
    x: str | None = None,
    *,
    by: str = "candidate",
    group: str | Sequence[str] | None = None,
    predicted: str | None = None,
    limits: Mapping[str, float] | None = None,
    note: str | None = None,
    log: str = "",
    label: str | None = None,
    title: str | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Plot a column: a bar for each row or, against ``x``, a line for each candidate.

    Whiskers come from the columns ``y_low`` and ``y_high`` (``median_low_s`` and
    ``median_high_s`` for ``median_s``). One that would flatten the rest ends in an arrowhead.
    A row with no value shows its status instead.

    :param table: A result, a table, your own dicts, or a dict of results by name.
    :param by: The column that names the bars or lines.
    :param group: The column or columns whose values are headings over groups of bars.
    :param predicted: A column to draw beside the measurements.
    :param limits: Values to draw as lines across the plot, by their labels.
    :param note: A column to write after each bar's value.
    :param log: For lines, the axes that are logarithmic: ``"x"``, ``"y"`` or ``"xy"``.
    :param label: The axis label, if the column's name will not do.
    """
    groups = _group_columns(table, group)
    table = as_frame(table).reset_index(drop=True)
    for column in (y, x, predicted, note, *groups):
        if column is not None and column not in table:
            raise ValueError(f"there is no column {column!r} to plot; choose from {list(table)}")

    unit_size, unit_name = _unit(table, y)
    rows = as_dicts(table)
    marks = _marks(table, y, predicted) / unit_size
    marks["name"] = table[by].fillna("").astype(str) if by in table else ""
    marks["colour"] = colours(list(marks["name"])) if by == "candidate" or x else _NEUTRAL
    marks["heading"] = [_heading(row, groups) for row in rows]
    marks["text"] = [_text(row, y, note) for row in rows]
    scaled_limits = {name: value / unit_size for name, value in (limits or {}).items()}
    value_label = _axis_label(label or units.heading(y), y, unit_name)
    prediction_label = units.heading(predicted or "")

    if ax is None:
        height = 3.6 if x else bars.height(marks)
        _, ax = plt.subplots(figsize=(7, height), layout="constrained")
    if x is None:
        bars.draw(ax, marks, scaled_limits, prediction_label)
        ax.set_xlabel(value_label, parse_math=False)
    else:
        lines.draw(ax, marks.assign(x=table[x]), scaled_limits, prediction_label, log)
        ax.set_xlabel(_x_label(x), parse_math=False)
        ax.set_ylabel(value_label, parse_math=False)
    if y.endswith("speedup"):
        draw_line_across = ax.axhline if x else ax.axvline
        draw_line_across(1, zorder=0.9, **NO_CHANGE)
    if title:
        ax.set_title(title, loc="left", parse_math=False)
    ax.spines[["top", "right"]].set_visible(False)
    ax.set_axisbelow(True)

    # A page takes the plot's alternative text from the axes' label.
    full_names = (marks["heading"] + " " + marks["name"]).str.strip()
    described_columns = [x, y] if x else [y]
    ax.set_label(description(table.assign(name=full_names), *described_columns))
    return ax


def description(table: pd.DataFrame, *columns: str, by: str = "name") -> str:
    """What a plot shows, for those who cannot see it. A row needs a value in the last column."""
    descriptions: list[str] = []
    for row in as_dicts(table.head(_MOST_ROWS_DESCRIBED)):
        if pd.notna(row[columns[-1]]):
            cells = ", ".join(tables.cell(row, column) for column in columns)
            descriptions.append(f"{row[by]} {cells}")
    return "; ".join(descriptions)


def _group_columns(table: Rows, group: str | Sequence[str] | None) -> list[str]:
    """The columns that group the bars. Several results are grouped by their names by default."""
    if isinstance(group, str):
        return [group]
    if group is not None:
        return list(group)
    return [RESULT_COLUMN] if isinstance(table, Mapping) else []


def _unit(table: pd.DataFrame, y: str) -> tuple[float, str]:
    """The size of the axis's unit, and its name."""
    if units.is_time(y) and table[y].notna().any():
        return units.time_unit(table[y].astype(float).max())
    if y.endswith("_bytes") and table[y].notna().any():
        return units.memory_unit(table[y].astype(float).max())
    if y.endswith("share"):
        return 0.01, "%"
    return 1, ""


def _marks(table: pd.DataFrame, y: str, predicted: str | None) -> pd.DataFrame:
    """Each row's value, the ends of its whisker, and its prediction."""
    values = table[y].astype(float)
    marks = pd.DataFrame({"y": values})
    for end, column in zip(("low", "high"), units.interval_columns(y), strict=True):
        marks[end] = table.get(column, values).astype(float).fillna(values)
    marks["predicted"] = table[predicted].astype(float) if predicted else float("nan")
    return marks


def _heading(row: Row, groups: list[str]) -> str:
    """The heading of a row's group. A single text speaks for itself, with no column's name."""
    if len(groups) == 1 and isinstance(row[groups[0]], str):
        return tables.words(row[groups[0]])
    return ", ".join(f"{units.heading(name)}: {tables.words(row[name], name)}" for name in groups)


def _text(row: Row, y: str, note: str | None) -> str:
    """A row's value, or why it has none, and then its note."""
    text = tables.words(row[y], y)
    if not text:
        status = tables.words(row.get("status"))
        text = "no figure" if status in ("", "ok") else status
    if note:
        note_text = tables.words(row[note], note)
        if note_text:
            text += f", {units.heading(note)} {note_text}"
    return text


def _axis_label(name: str, y: str, unit: str) -> str:
    label = f"{name}, {unit}" if unit else name
    if units.is_time(y):
        return f"{label} (lower is better)"
    if y.endswith(("speedup", "_per_s")):
        return f"{label} (higher is better)"
    return label


def _x_label(x: str) -> str:
    """The x axis is not scaled, so its label keeps the unit that ends the column's name."""
    return units.heading(x) if x.endswith("_per_s") else x.replace("_", " ")
