"""Plot speed against accuracy, with a labelled point for each candidate."""

from collections.abc import Mapping
from itertools import cycle
from typing import Any

import matplotlib.pyplot as plt
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.ticker import PercentFormatter

from benchbook._report import plots
from benchbook._report.marks import Label, label_points
from benchbook._report.rows import as_dicts


def tradeoff(results: Mapping[str, Any], *, ax: Axes | None = None) -> Axes:
    """Plot speed-up against error, for comparisons by name: a colour for each candidate, and a
    shape for each comparison. Candidates that have no time are left out."""
    if ax is None:
        _, ax = plt.subplots(figsize=(7, 4.2), layout="constrained")
    timed = {name: result.table.query("status == 'ok'") for name, result in results.items()}
    labels, keys = [], []
    for (name, table), shape in zip(timed.items(), cycle("o^sDv")):
        labels += _draw_points(ax, table, "error", "speedup", shape)
        keys.append(Line2D([], [], color="0.3", marker=shape, ls="none", label=name))
    if len(keys) > 1:
        for text in ax.legend(handles=keys, frameon=False, loc="lower right").get_texts():
            text.set_parse_math(False)

    ax.axhline(1, color="0.4", linewidth=0.8, linestyle="--")
    errors = [label.x for label in labels if label.x > 0]
    if errors and max(errors) > 100 * min(errors):
        ax.set_xscale("symlog", linthresh=1e-7)  # The baseline's error is zero.
        ax.set_xlim(-3e-8, max(1.0, ax.get_xlim()[1]))
        ax.set_xticks([0, 1e-6, 1e-4, 1e-2, 1])
    ax.set(xlabel="error (lower is better)", ylabel="speed-up (higher is better)")
    described = [plots.description(t, "error", "speedup", by="candidate") for t in timed.values()]
    ax.set_label(". ".join(described))
    return _finish(ax, labels)


def rate_against_quality(table: pd.DataFrame, ax: Axes | None) -> Axes:
    """Plot a language model's decoding rate against its top-1 agreement."""
    if ax is None:
        _, ax = plt.subplots(figsize=(7, 3.8), layout="constrained")
    # Any text would give an exact engine the same agreement, so that has no interval.
    lossy = table["lossy"].astype(bool)
    table = table.assign(top_token_share_low=table["top_token_share_low"].where(lossy))
    labels = _draw_points(ax, table, "top_token_share", "tokens_per_s", "o")
    ax.set_label(plots.description(table, "top_token_share", "tokens_per_s", by="candidate"))
    ax.xaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    ax.set_xlim(min(ax.get_xlim()[0], 0.88), 1.015)
    ax.set_xlabel("top-1 agreement with float32 (higher is better)")
    ax.set_ylabel("tokens a second (higher is better)")
    return _finish(ax, labels)


def _draw_points(ax: Axes, table: pd.DataFrame, x: str, y: str, shape: str) -> list[Label]:
    labels = []
    colours = plots.colours(list(table["candidate"]))
    for row, colour in zip(as_dicts(table), colours, strict=True):
        style: Any = {"color": colour, "marker": shape, "markersize": 8, "capsize": 3}
        ax.errorbar(row[x], row[y], _whisker(row, y), _whisker(row, x), **style)
        labels.append(Label(row[x], row[y], row["candidate"], colour))
    return labels


def _whisker(row: dict[str, Any], column: str) -> list[list[float]] | None:
    if pd.isna(row.get(f"{column}_low")):
        return None
    return [[row[column] - row[f"{column}_low"]], [row[f"{column}_high"] - row[column]]]


def _finish(ax: Axes, labels: list[Label]) -> Axes:
    highest = max((label.y for label in labels), default=1)
    ax.set_ylim(0, 1.25 * highest)
    label_points(ax, labels)
    ax.spines[["top", "right"]].set_visible(False)
    ax.grid(color="0.92")
    return ax
