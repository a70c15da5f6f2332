"""Plot speed against accuracy, with a labelled point for each candidate."""

from collections.abc import Mapping
from itertools import cycle
from typing import Any

import matplotlib.pyplot as plt
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.ticker import PercentFormatter

from benchbook._core.records import Row
from benchbook._report import plots
from benchbook._report.marks import NO_CHANGE, Label, keep_literal, label_points
from benchbook._report.rows import as_dicts


def tradeoff(results: Mapping[str, Any], *, ax: Axes | None = None) -> Axes:
    """Plot speed-up against error, for comparisons by name.

    Each candidate has a colour, and each comparison a shape. Candidates that have no time are left
    out.
    """
    if ax is None:
        _, ax = plt.subplots(figsize=(7, 4.2), layout="constrained")
    labels = []
    legend_handles = []
    descriptions = []
    for (name, result), shape in zip(results.items(), cycle("o^sDv")):
        timed = result.table.query("status == 'ok'")
        labels += _draw_points(ax, timed, "error", "speedup", shape)
        legend_handles.append(Line2D([], [], color="0.3", marker=shape, ls="none", label=name))
        descriptions.append(plots.description(timed, "error", "speedup", by="candidate"))
    if len(legend_handles) > 1:
        keep_literal(ax.legend(handles=legend_handles, frameon=False, loc="lower right"))

    ax.axhline(1, **NO_CHANGE)
    errors = [label.x for label in labels if label.x > 0]
    if errors and max(errors) > 100 * min(errors):
        _use_log_scale_for_errors(ax)
    ax.set(xlabel="error (lower is better)", ylabel="speed-up (higher is better)")
    ax.set_label(". ".join(descriptions))
    _finish(ax, labels)
    return ax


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
    left, _ = ax.get_xlim()
    ax.set_xlim(min(left, 0.88), 1.015)
    ax.set_xlabel("top-1 agreement with float32 (higher is better)")
    ax.set_ylabel("tokens a second (higher is better)")
    _finish(ax, labels)
    return ax


def _use_log_scale_for_errors(ax: Axes) -> None:
    ax.set_xscale("symlog", linthresh=1e-7)  # The baseline's error is zero.
    _, right = ax.get_xlim()
    ax.set_xlim(-3e-8, max(1.0, right))
    ax.set_xticks([0, 1e-6, 1e-4, 1e-2, 1])


def _draw_points(ax: Axes, table: pd.DataFrame, x: str, y: str, shape: str) -> list[Label]:
    """Draw a point for each row, with its whiskers, and return the labels for the points."""
    labels = []
    colours = plots.colours(list(table["candidate"]))
    for row, colour in zip(as_dicts(table), colours, strict=True):
        style: Any = {"color": colour, "marker": shape, "markersize": 8, "capsize": 3}
        ax.errorbar(row[x], row[y], xerr=_whisker(row, x), yerr=_whisker(row, y), **style)
        labels.append(Label(row[x], row[y], row["candidate"], colour))
    return labels


def _whisker(row: Row, column: str) -> list[list[float]] | None:
    """How far the interval reaches below and above the value, as ``errorbar`` takes that."""
    if pd.isna(row.get(f"{column}_low")):
        return None
    below = row[column] - row[f"{column}_low"]
    above = row[f"{column}_high"] - row[column]
    return [[below], [above]]


def _finish(ax: Axes, labels: list[Label]) -> None:
    """Start the y axis at zero, label the points, and lighten the frame."""
    highest = max((label.y for label in labels), default=1)
    ax.set_ylim(0, 1.25 * highest)
    label_points(ax, labels)
    ax.spines[["top", "right"]].set_visible(False)
    ax.grid(color="0.92")
