"""Draw a horizontal bar for each row, under the headings of their groups."""

import textwrap
from collections.abc import Mapping
from typing import Any

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.patheffects import withStroke

from benchbook._report.marks import HALO, LIMIT, PREDICTION, highest_shown, keep_literal

# In rows. A bar's value stands in its upper half, and its whisker and prediction in its lower.
_THICKNESS = 0.74
_VALUE_OFFSET = -0.13
_WHISKER_OFFSET = 0.24
# As shares of the axes' width on a phone: a letter, and the least that is left for a bar.
_LETTER_WIDTH = 0.018
_LEAST_ROOM_FOR_A_BAR = 0.55
# A thin white edge keeps a whisker visible on a dark bar.
_WHISKER_EDGE = [withStroke(linewidth=2.2, foreground="white")]
_WHISKER_STYLE: Any = {"color": "0.1", "lw": 1.2, "markersize": 5, "path_effects": _WHISKER_EDGE}
_NAME_LETTERS = 30


def height(marks: pd.DataFrame) -> float:
    """The inches that a figure of these bars needs."""
    heading_count = len(set(marks["heading"]) - {""})
    return 1.3 + 0.36 * (len(marks) + heading_count)


def draw(ax: Axes, marks: pd.DataFrame, limits: Mapping[str, float], prediction_label: str) -> None:
    """Draw the bars. ``marks`` has their name, heading, colour, text, y, low, high, predicted."""
    marks = marks.assign(place=_write_headings(ax, marks), width=marks["y"].fillna(0))
    axis_end = highest_shown(marks, limits.values())
    ax.barh(marks["place"], marks["width"], _THICKNESS, color=list(marks["colour"]))
    for bar in marks.to_dict("records"):
        _draw_whisker(ax, bar["low"], bar["high"], bar["place"] + _WHISKER_OFFSET, axis_end)
        bar_end = (max(bar["width"], 0), bar["place"] + _VALUE_OFFSET)
        _write(ax, bar["text"], bar_end, coordinates="data")

    if marks["predicted"].notna().any():
        places = marks["place"] + _WHISKER_OFFSET
        ax.plot(marks["predicted"], places, linestyle="none", label=prediction_label, **PREDICTION)
    for name, value in limits.items():
        ax.axvline(value, label=name, **LIMIT)
    legend_handles, _ = ax.get_legend_handles_labels()
    if legend_handles:
        legend = ax.legend(frameon=False, loc="lower right", bbox_to_anchor=(1, 1), borderpad=0)
        keep_literal(legend)
    _set_axes(ax, marks, axis_end)


def _write_headings(ax: Axes, marks: pd.DataFrame) -> "pd.Series[int]":
    """Give each heading a row of its own, and return the rows that are left for the bars."""
    places = {}
    place = 0
    for heading, members in marks.groupby("heading", sort=False):
        if heading:
            left_edge = (0, place + 0.1)
            _write(ax, str(heading), left_edge, ("axes fraction", "data"), weight="bold")
            place += 1
        for index in members.index:
            places[index] = place
            place += 1
    return pd.Series(places, dtype=int)


def _write(ax: Axes, text: str, point: tuple[float, float], coordinates: Any, **style: Any) -> None:
    """Write a text just to the right of a point."""
    ax.annotate(
        text,
        xy=point,
        xycoords=coordinates,
        xytext=(4, 0),
        textcoords="offset points",
        va="center",
        fontsize=9,
        parse_math=False,
        path_effects=HALO,
        **style,
    )


def _draw_whisker(ax: Axes, low: float, high: float, place: float, axis_end: float) -> None:
    """Draw an interval. One that runs past the axis ends there, in an arrowhead."""
    has_interval = low < high  # This is false for NaN too.
    if not has_interval:
        return
    ax.plot([low, min(high, axis_end)], [place, place], marker="|", **_WHISKER_STYLE)
    if high > axis_end:
        ax.plot(axis_end, place, marker=">", **_WHISKER_STYLE)


def _set_axes(ax: Axes, marks: pd.DataFrame, axis_end: float) -> None:
    names = [textwrap.fill(name, _NAME_LETTERS) for name in marks["name"]]
    ax.set_yticks(marks["place"], names, parse_math=False)
    ax.tick_params(axis="y", length=0)
    last_place = max(marks["place"], default=0)
    ax.set_ylim(last_place + 0.6, -0.6)  # The first row is at the top.
    ax.set_xlim(min([0, *marks["width"]]), _with_room_for_texts(marks, axis_end))
    are_whole_numbers = bool((marks["width"] % 1 == 0).all())
    ax.locator_params(axis="x", integer=are_whole_numbers)
    ax.grid(axis="x", color="0.9")


def _with_room_for_texts(marks: pd.DataFrame, axis_end: float) -> float:
    """The right end of an axis on which every bar's text fits."""
    ends = [1.04 * axis_end]
    for width, text in zip(marks["width"], marks["text"], strict=True):
        text_share = _LETTER_WIDTH * (len(text) + 1)
        bar_share = max(1 - text_share, _LEAST_ROOM_FOR_A_BAR)
        ends.append(width / bar_share)
    return max(ends) or 1
