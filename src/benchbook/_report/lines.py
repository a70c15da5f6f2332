"""Draw a line for each candidate, with its name at its end."""

import textwrap
from collections.abc import Mapping

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.ticker import EngFormatter, FuncFormatter, LogLocator, NullFormatter

from benchbook._report.marks import LIMIT, PREDICTION, Label, highest_shown, label_points

_LABEL_LETTERS = 16
# Up to this many whole numbers on the x axis get a tick each.
_MOST_OWN_TICKS = 10
# Ticks that are closer than this share of the axis would overlap on a phone.
_LEAST_TICK_GAP = 0.15
# From here on, a logarithmic axis writes its numbers as 10k or 1M.
_SHORTENED_FROM = 10_000


def draw(
    ax: Axes, marks: pd.DataFrame, limits: Mapping[str, float], prediction_label: str, log: str
) -> None:
    """Draw the lines. ``marks`` has each point's name, colour, text, x, y, low, high, predicted."""
    x_is_numeric = _is_numeric(marks["x"])
    if not x_is_numeric:
        marks = marks.assign(x=_place_categories(ax, marks["x"]))
    top = highest_shown(marks, limits.values())

    has_several_predictions = marks.dropna(subset="predicted")["name"].nunique() > 1

    labels = []
    unmeasured = []
    for name, unordered in marks.groupby("name", sort=False):
        points = unordered.sort_values("x")
        if points["y"].notna().any():
            is_joined = x_is_numeric and points["x"].is_unique
            labels.append(_draw_line(ax, points, top, is_joined))
            if points["predicted"].notna().any():
                text = f"{name!s}, predicted" if has_several_predictions else prediction_label
                labels.append(_draw_prediction(ax, points, text))
        elif name:  # A point that failed as a whole has no candidate, and so no name.
            unmeasured.append(f"{name!s}: {points['text'].iloc[0]}")

    for value in limits.values():
        ax.axhline(value, **LIMIT)
    _set_scales(ax, marks, limits, top, log)
    if x_is_numeric:
        _tick_few_whole_numbers(ax, marks["x"], is_log="x" in log)
    bottom, _ = ax.get_ylim()
    _, right = ax.get_xlim()
    labels += [Label(right, value, name, colour="none") for name, value in limits.items()]
    labels += [Label(right, bottom, text, colour="none") for text in unmeasured]
    last_x = marks.dropna(subset="y")["x"].max()
    label_points(ax, [_placed(label, last_x) for label in labels if label.text])
    ax.grid(axis="y", color="0.9")


def _placed(label: Label, last_x: float) -> Label:
    """The label, wrapped and sent to the margin.

    A line that ends early is labelled there, since a line to the margin would look like more of it.
    """
    ends_early = label.x < last_x
    return label._replace(text=textwrap.fill(label.text, _LABEL_LETTERS), in_margin=not ends_early)


def _is_numeric(x: pd.Series) -> bool:
    return pd.api.types.is_numeric_dtype(x) and not pd.api.types.is_bool_dtype(x)


def _tick_few_whole_numbers(ax: Axes, x: pd.Series, is_log: bool) -> None:
    values = x.dropna().unique()
    if is_log and max(values, default=0) >= _SHORTENED_FROM:
        return
    places = np.sort(values)
    are_crowded = len(places) > 1 and np.diff(places).min() < _LEAST_TICK_GAP * np.ptp(places)
    if are_crowded and not is_log:
        ax.locator_params(axis="x", integer=bool(all(values % 1 == 0)))
        return
    if len(values) <= _MOST_OWN_TICKS and all(values % 1 == 0):
        ax.set_xticks(values)


def _place_categories(ax: Axes, x: pd.Series) -> pd.Series:
    """Give each value a tick of its own, and return every point's place on the axis."""
    names = x.map(str, na_action="ignore")
    places = {name: place for place, name in enumerate(names.dropna().unique())}
    ax.set_xticks(list(places.values()), list(places), parse_math=False)
    return names.map(places.get)


def _draw_line(ax: Axes, points: pd.DataFrame, top: float, is_joined: bool) -> Label:
    """Draw a candidate's points with their whiskers, and return the label for the last one."""
    colour = points["colour"].iloc[0]
    below = points["y"] - points["low"]
    above = points["high"].clip(upper=top) - points["y"]
    whiskers = np.nan_to_num([below, above]).clip(min=0)
    style = "-" if is_joined else "none"
    ax.errorbar(points["x"], points["y"], whiskers, color=colour, marker="o", ls=style, capsize=3)
    cut_off = points[points["high"] > top]
    ax.plot(cut_off["x"], [top] * len(cut_off), color=colour, marker="^", ls="none")
    last = points.dropna(subset="y").iloc[-1]
    return Label(last["x"], last["y"], last["name"], colour)


def _draw_prediction(ax: Axes, points: pd.DataFrame, text: str) -> Label:
    """Draw a candidate's predictions as a dashed line, and return the label for its end."""
    predicted = points.dropna(subset="predicted")
    ax.plot(predicted["x"], predicted["predicted"], ls="--", lw=1, **PREDICTION)
    last = predicted.iloc[-1]
    return Label(last["x"], last["predicted"], text, PREDICTION["color"])


def _set_scales(
    ax: Axes, marks: pd.DataFrame, limits: Mapping[str, float], top: float, log: str
) -> None:
    if "x" in log:
        ax.set_xscale("log")
        _set_log_ticks(ax.xaxis)
    if top <= 0:
        return
    if "y" in log:
        drawn = [*marks["y"], *marks["low"], *marks["predicted"], *limits.values()]
        bottom = min(value for value in drawn if value > 0)
        ax.set_yscale("log")
        ax.set_ylim(bottom / 1.2, 1.2 * top)
        _set_log_ticks(ax.yaxis)
    elif marks["y"].min() >= 0:
        ax.set_ylim(0, 1.1 * top)


def _set_log_ticks(axis: Axis) -> None:
    """Write plain numbers, and more of them in each decade if the axis is short."""
    low, high = axis.get_view_interval()
    if high / low < 15:
        axis.set_major_locator(LogLocator(subs=(1, 1.5, 2, 3, 4, 6, 8)))
    elif high / low < 100:
        axis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    axis.set_major_formatter(FuncFormatter(_tick_text))
    axis.set_minor_formatter(NullFormatter())


def _tick_text(value: float, _position: int | None) -> str:
    if value >= _SHORTENED_FROM:
        return EngFormatter(sep="").format_eng(value)
    return f"{value:,g}"
