"""Draw a line for each candidate, with its name at its end."""

import textwrap
from collections.abc import Mapping

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter

from benchbook._report.marks import LIMIT, PREDICTION, Label, label_points, reach

_LABEL_LETTERS = 16


def draw(
    ax: Axes, marks: pd.DataFrame, limits: Mapping[str, float], prediction: str, log: str
) -> None:
    """``marks`` has each point's name, colour, text, x, y, low, high and predicted."""
    marks, continuous = _place_on_x_axis(ax, marks, log)
    top = reach(marks, limits.values())
    labels, missing = [], []
    for name, points in marks.groupby("name", sort=False):
        points = points.sort_values("x")
        measured = points.dropna(subset="y")
        if measured.empty:
            missing.append((str(name), points["text"].iloc[0]))
            continue
        joined = continuous and not points["x"].duplicated().any()
        _draw_line(ax, points, top, joined)
        last = measured.iloc[-1]
        labels.append(Label(last["x"], last["y"], str(name), last["colour"]))
        if not (predicted := points.dropna(subset="predicted")).empty:
            ax.plot(predicted["x"], predicted["predicted"], ls="--", lw=1, **PREDICTION)
            last = predicted.iloc[-1]
            labels.append(Label(last["x"], last["predicted"], prediction, "0.15"))

    for value in limits.values():
        ax.axhline(value, **LIMIT)
    _set_scales(ax, marks, limits, top, log)
    bottom, right = ax.get_ylim()[0], ax.get_xlim()[1]
    labels += [Label(right, value, name, "none") for name, value in limits.items()]
    # A point that failed as a whole has no candidate, and so no name.
    labels += [Label(right, bottom, f"{name}: {why}", "none") for name, why in missing if name]
    last_x = marks.dropna(subset="y")["x"].max()
    label_points(ax, [_placed(label, last_x) for label in labels if label.text])
    ax.grid(axis="y", color="0.9")


def _placed(label: Label, last_x: float) -> Label:
    """A line that ends early is labelled there, since a leader would look like more of it."""
    ends_early = label.x < last_x
    return label._replace(text=textwrap.fill(label.text, _LABEL_LETTERS), in_margin=not ends_early)


def _place_on_x_axis(ax: Axes, marks: pd.DataFrame, log: str) -> tuple[pd.DataFrame, bool]:
    """Numbers keep their places, and anything else gets a tick each. Says if they are numbers."""
    x = marks["x"]
    if pd.api.types.is_numeric_dtype(x) and not pd.api.types.is_bool_dtype(x):
        ticks = x.dropna().unique()
        if "x" not in log and len(ticks) <= 10 and all(ticks % 1 == 0):
            ax.set_xticks(ticks)
        return marks, True
    names = x.map(str, na_action="ignore")
    places = {name: place for place, name in enumerate(names.dropna().unique())}
    ax.set_xticks(list(places.values()), list(places), parse_math=False)
    return marks.assign(x=names.map(places.get)), False


def _draw_line(ax: Axes, points: pd.DataFrame, top: float, joined: bool) -> None:
    colour = points["colour"].iloc[0]
    below = points["y"] - points["low"]
    above = points["high"].clip(upper=top) - points["y"]
    whiskers = np.nan_to_num([below, above]).clip(min=0)
    style = "-" if joined else "none"
    ax.errorbar(points["x"], points["y"], whiskers, color=colour, marker="o", ls=style, capsize=3)
    cut = points[points["high"] > top]
    ax.plot(cut["x"], [top] * len(cut), color=colour, marker="^", ls="none")


def _set_scales(
    ax: Axes, marks: pd.DataFrame, limits: Mapping[str, float], top: float, log: str
) -> None:
    if "x" in log:
        ax.set_xscale("log")
        _set_log_ticks(ax.xaxis)
    if "y" in log and top > 0:
        drawn = [*marks["y"], *marks["low"], *marks["predicted"], *limits.values()]
        bottom = min(value for value in drawn if value > 0)
        ax.set_yscale("log")
        ax.set_ylim(bottom / 1.2, 1.2 * top)
        _set_log_ticks(ax.yaxis)
    elif top > 0 and marks["y"].min() >= 0:
        ax.set_ylim(0, 1.1 * top)


def _set_log_ticks(axis: Axis) -> None:
    """Write plain numbers, and more of them in each decade if the axis is short."""
    low, high = axis.get_view_interval()
    if high / low < 15:
        axis.set_major_locator(LogLocator(subs=(1, 1.5, 2, 3, 4, 6, 8)))
    elif high / low < 100:
        axis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    axis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:,g}"))
    axis.set_minor_formatter(NullFormatter())
