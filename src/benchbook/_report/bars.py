"""Draw a horizontal bar for each row, under the headings of their groups."""

from collections.abc import Mapping
from typing import Any

import pandas as pd
from matplotlib.axes import Axes

from benchbook._report.marks import HALO, LIMIT, PREDICTION, reach

# In rows. A bar's value stands in its upper half, and its whisker and prediction in its lower.
_THICKNESS, _VALUE, _WHISKER = 0.74, -0.13, 0.24
# A letter's width, as a share of the axes' on a phone.
_LETTER = 0.018


def height(marks: pd.DataFrame) -> float:
    """The inches that a figure of these bars needs."""
    headings = len(set(marks["heading"]) - {""})
    return 1.3 + 0.36 * (len(marks) + headings)


def draw(ax: Axes, marks: pd.DataFrame, limits: Mapping[str, float], prediction: str) -> None:
    """``marks`` has each bar's name, heading, colour, text, y, low, high and predicted."""
    marks = marks.assign(place=_write_headings(ax, marks))
    end = reach(marks, limits.values())
    widths = marks["y"].fillna(0)
    ax.barh(marks["place"], widths, _THICKNESS, color=list(marks["colour"]))
    for bar in marks.itertuples():
        _draw_whisker(ax, bar, end)
    for text, width, place in zip(marks["text"], widths, marks["place"], strict=True):
        _write(ax, text, (max(width, 0), place + _VALUE), "data")

    if marks["predicted"].notna().any():
        places = marks["place"] + _WHISKER
        ax.plot(marks["predicted"], places, linestyle="none", label=prediction, **PREDICTION)
    for name, value in limits.items():
        ax.axvline(value, label=name, **LIMIT)
    if ax.get_legend_handles_labels()[0]:
        legend = ax.legend(frameon=False, loc="lower right", bbox_to_anchor=(1, 1), borderpad=0)
        for text in legend.get_texts():
            text.set_parse_math(False)

    ax.set_yticks(marks["place"], list(marks["name"]), parse_math=False)
    ax.tick_params(axis="y", length=0)
    ax.set_ylim(max(marks["place"], default=0) + 0.6, -0.6)
    ax.set_xlim(min([0, *widths]), _with_room_for_texts(marks, end))
    ax.locator_params(axis="x", integer=bool((widths % 1 == 0).all()))
    ax.grid(axis="x", color="0.9")


def _write_headings(ax: Axes, marks: pd.DataFrame) -> "pd.Series[int]":
    """Give each heading a row of its own, and return the rows that are left for the bars."""
    places, place = {}, 0
    for heading, members in marks.groupby("heading", sort=False):
        if heading:
            _write(ax, str(heading), (0, place + 0.1), ("axes fraction", "data"), weight="bold")
            place += 1
        for index in members.index:
            places[index] = place
            place += 1
    return pd.Series(places, dtype=int)


def _write(ax: Axes, text: str, point: tuple[float, float], units: Any, **style: Any) -> None:
    ax.annotate(
        text,
        point,
        (4, 0),
        xycoords=units,
        textcoords="offset points",
        va="center",
        fontsize=9,
        parse_math=False,
        path_effects=HALO,
        **style,
    )


def _draw_whisker(ax: Axes, bar: Any, end: float) -> None:
    if not bar.low < bar.high:
        return
    place, high = bar.place + _WHISKER, min(bar.high, end)
    style: Any = {"color": "0.1", "linewidth": 1.2, "markersize": 5}
    ax.plot([bar.low, high], [place, place], marker="|", **style)
    if high < bar.high:
        ax.plot(high, place, marker=">", **style)


def _with_room_for_texts(marks: pd.DataFrame, end: float) -> float:
    """The right end of an axis on which every bar's text fits."""
    ends = [1.04 * end]
    for width, text in zip(marks["y"].fillna(0), marks["text"], strict=True):
        ends.append(width / max(1 - _LETTER * (len(text) + 1), 0.55))
    return max(ends) or 1
