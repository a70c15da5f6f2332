"""Plot a table's column by candidate, with units and intervals."""

from collections import Counter
from collections.abc import Mapping
from itertools import cycle
from typing import Any

import matplotlib.pyplot as plt
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from matplotlib.ticker import PercentFormatter

from benchbook._report import tables, units

# Distinguishable with the common kinds of colour blindness.
_PALETTE = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#d55e00", "#56b4e9", "#777777", "#332288")
_NEUTRAL = "#5b7c99"
_colours: dict[str, str] = {}


def colours(names: list[str]) -> list[str]:
    """A colour for each name. A name keeps its own, unless another in this plot has it."""
    chosen: dict[str, str] = {}
    for name in sorted(dict.fromkeys(names), key=lambda name: name not in _colours):
        taken, used = Counter(chosen.values()), Counter(_colours.values())
        free = min(_PALETTE, key=lambda colour: (taken[colour], used[colour]))
        own = _colours.setdefault(name, free)
        chosen[name] = free if taken[own] else own
    return [chosen[name] for name in names]


def plot(
    table: tables.Rows,
    y: str = "median_s",
    x: str | None = None,
    *,
    by: str = "candidate",
    group: str | None = None,
    label: str | None = None,
    title: str | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Plot a column: a bar for each row or, against ``x``, a line for each candidate.

    Whiskers come from the columns ``y_low`` and ``y_high`` (``median_low_s`` and
    ``median_high_s`` for ``median_s``). A row with no value shows its status instead.

    :param by: The column that names the bars or lines.
    :param group: A column that tells apart the bars of one candidate.
    :param label: The axis label, if the column's name will not do.
    """
    table = tables.table(table)
    for column in (y, x, group):
        if column is not None and column not in table:
            raise ValueError(f"there is no column {column!r} to plot; choose from {list(table)}")
    table = table.reset_index(drop=True)
    names = table[by].fillna("").astype(str) if by in table else pd.Series("", index=table.index)
    values, unit = table[y].astype(float), ""
    low, high = (table.get(end, values).astype(float) for end in units.interval_columns(y))
    data = pd.DataFrame({"y": values, "below": values - low, "above": high - values})
    if units.is_time(y) and values.notna().any():
        size, unit = units.time_unit(values.max())
        data /= size
    ticks = names + "\n" + table[group].astype(str) if group else names
    data = data.assign(name=names, tick=ticks, status=table.get("status", "missing"))
    better = "lower" if unit else "higher" if y.endswith(("speedup", "_per_s")) else ""
    label = (label or units.heading(y)) + (f", {unit}" if unit else "")
    label += f" ({better} is better)" if better else ""

    if ax is None:
        height = 3.6 if x else 1.6 + (0.5 if group else 0.32) * len(table)
        _, ax = plt.subplots(figsize=(7, height), layout="constrained")
    if x is None:
        write = units.ratio if y.endswith("speedup") else units.quantity
        _bars(ax, data, label, by == "candidate", write)
    else:
        _lines(ax, data.assign(x=table[x]), x, label)
    ax.set_label(_values(table.assign(name=ticks), *filter(None, [x]), y))
    if y.endswith("speedup"):
        (ax.axhline if x else ax.axvline)(1, color="0.4", linewidth=0.8, linestyle="--")
    if title:
        ax.set_title(title, loc="left", parse_math=False)
    ax.spines[["top", "right"]].set_visible(False)
    ax.set_axisbelow(True)
    return ax


def tradeoff(results: Mapping[str, Any], *, ax: Axes | None = None) -> Axes:
    """Plot speed-up against error, for comparisons by name: a colour for each candidate, and a
    shape for each comparison. Candidates that have no time are left out."""
    if ax is None:
        _, ax = plt.subplots(figsize=(7, 4.2), layout="constrained")
    timed = {name: result.table.query("status == 'ok'") for name, result in results.items()}
    names = list(dict.fromkeys(name for table in timed.values() for name in table["candidate"]))
    colour, shape = dict(zip(names, colours(names), strict=True)), dict(zip(timed, cycle("o^sDv")))
    for name, table in timed.items():
        for row in table.itertuples():
            whiskers = [[row.speedup - row.speedup_low], [row.speedup_high - row.speedup]]
            style: Any = {"color": colour[row.candidate], "marker": shape[name], "markersize": 8}
            ax.errorbar(row.error, row.speedup, whiskers, capsize=3, clip_on=False, **style)
    keys: list[Any] = [Patch(color=colour[name], label=name) for name in names]
    keys += [Line2D([], [], color="0.3", marker=shape[n], ls="none", label=n) for n in timed] * (
        len(timed) > 1
    )
    for text in ax.legend(handles=keys, frameon=False, loc=(1.02, 0.1)).get_texts():
        text.set_parse_math(False)
    ax.axhline(1, color="0.4", linewidth=0.8, linestyle="--")
    errors = [error for table in timed.values() for error in table["error"] if error > 0]
    if errors and max(errors) > 100 * min(errors):
        ax.set_xscale("symlog", linthresh=1e-7)  # The baseline's error is zero.
        ax.set_xlim(-3e-8, max(1.0, ax.get_xlim()[1]))
        ax.set_xticks([0, 1e-6, 1e-4, 1e-2, 1])
    ax.set_label(". ".join(_values(t, "error", "speedup", by="candidate") for t in timed.values()))
    ax.set(xlabel="error (lower is better)", ylabel="speed-up (higher is better)", ylim=(0, None))
    ax.spines[["top", "right"]].set_visible(False)
    ax.grid(color="0.9")
    return ax


def rate_against_quality(table: pd.DataFrame, ax: Axes | None) -> Axes:
    if ax is None:
        _, ax = plt.subplots(figsize=(7, 3.8), layout="constrained")
    rows = table.to_dict("records")
    for row, colour, shape in zip(rows, colours(list(table["candidate"])), cycle("os^Dv")):
        x, y = (
            [[row[name] - row[f"{name}_low"]], [row[f"{name}_high"] - row[name]]]
            for name in ("top_token_share", "tokens_per_s")
        )
        look: Any = {"color": colour, "marker": shape, "markersize": 8, "label": row["candidate"]}
        point = row["top_token_share"], row["tokens_per_s"]
        ax.errorbar(*point, y, x if row["lossy"] else None, capsize=3, ls="none", **look)
    if rows:
        ax.legend(frameon=False, loc="upper left", bbox_to_anchor=(1, 1))
    ax.set_label(_values(table, "top_token_share", "tokens_per_s", by="candidate"))
    ax.xaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    ax.set(xlim=(min(ax.get_xlim()[0], 0.88), 1.015), ylim=(0, None))
    ax.set_xlabel("top tokens that agree with float32 (higher is better)")
    ax.set_ylabel("tokens a second (higher is better)")
    ax.spines[["top", "right"]].set_visible(False)
    ax.grid(color="0.92")
    return ax


def _values(table: pd.DataFrame, *columns: str, by: str = "name") -> str:
    """What the plot shows, for those who cannot see it."""
    records: list[Any] = table.head(30).to_dict("records")
    rows = (row for row in records if pd.notna(row[columns[-1]]))
    return "; ".join(f"{row[by]} {', '.join(tables.cell(row, c) for c in columns)}" for row in rows)


def _bars(ax: Axes, data: pd.DataFrame, label: str, coloured: bool, write: Any) -> None:
    whiskers = data[["below", "above"]].fillna(0).to_numpy().T
    names, rows = list(data["name"]), range(len(data))
    colour = colours(names) if coloured else _NEUTRAL
    ax.barh(rows, data["y"].fillna(0), 0.6, xerr=whiskers, color=colour, ecolor="0.2")
    for row, value, above, status in zip(rows, data["y"], whiskers[1], data["status"], strict=True):
        text, end = (status, 0) if pd.isna(value) else (write(value), value + above)
        ax.annotate(text, (end, row), (5, 0), textcoords="offset points", va="center")
    ax.set_yticks(rows, list(data["tick"]), parse_math=False)
    ax.invert_yaxis()
    ax.margins(x=0.12)
    ax.set_xlim(left=min(0, data["y"].fillna(0).min()))
    ax.locator_params(axis="x", integer=bool((data["y"].fillna(0) % 1 == 0).all()))
    ax.set_xlabel(label, parse_math=False)
    ax.grid(axis="x", color="0.9")


def _lines(ax: Axes, data: pd.DataFrame, x: str, label: str) -> None:
    numeric = pd.api.types.is_numeric_dtype(data["x"]) and not pd.api.types.is_bool_dtype(data["x"])
    if not numeric:
        data["x"] = data["x"].map(str, na_action="ignore")
    ticks = list(data["x"].dropna().unique())
    if not numeric:
        data["x"] = data["x"].map({tick: place for place, tick in enumerate(ticks)}.get)
    # A point that failed as a whole has no candidate, and so no line.
    names = [n for n in data["name"].unique() if n or data[data["name"] == n]["y"].notna().any()]
    lines: list[Any] = []
    labels = []
    for name, colour in zip(names, colours(names), strict=True):
        rows = data[data["name"] == name].sort_values("x")
        whiskers = rows[["below", "above"]].fillna(0).to_numpy().T
        style = "none" if rows["x"].duplicated().any() or not numeric else "-"
        lines.append(
            ax.errorbar(
                rows["x"], rows["y"], whiskers, color=colour, marker="o", ls=style, capsize=3
            )
        )
        labels.append(name if rows["y"].notna().any() else f"{name} ({rows['status'].iloc[0]})")
    if not numeric:
        ax.set_xticks(range(len(ticks)), ticks, parse_math=False)
    elif len(ticks) <= 10 and all(tick % 1 == 0 for tick in ticks):
        ax.set_xticks(ticks)
    if any(labels):
        for text in ax.legend(lines, labels, frameon=False).get_texts():
            text.set_parse_math(False)
    top = (data["y"] + data["above"].fillna(0)).max()
    if top > 0 and data["y"].min() >= 0:
        ax.set_ylim(0, 1.1 * top)
    ax.set_xlabel(units.heading(x) if x.endswith("_per_s") else x.replace("_", " "))
    ax.xaxis.label.set_parse_math(False)
    ax.set_ylabel(label, parse_math=False)
    ax.grid(axis="y", color="0.9")
