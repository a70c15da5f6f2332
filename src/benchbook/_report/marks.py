"""What all plots draw alike: how far an axis reaches, and labels beside points."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.legend import Legend
from matplotlib.patheffects import withStroke

#: How a prediction, a limit and the line at a speed-up of 1 look.
PREDICTION: Any = {"color": "0.15", "marker": "D", "markersize": 6, "markerfacecolor": "white"}
LIMIT: Any = {"color": "0.15", "linewidth": 1.2, "linestyle": ":"}
NO_CHANGE: Any = {"color": "0.4", "linewidth": 0.8, "linestyle": "--"}
#: A white edge keeps a text legible over a line.
HALO = [withStroke(linewidth=3, foreground="white")]
# A whisker is drawn up to this many times the largest value.
_LONGEST_WHISKER = 1.3
# These are all shares of the axes.
_LINE_HEIGHT = 0.065
_LABEL_WIDTH = 0.3
_GAP_TO_POINT = 0.04
_MARGIN_X = 1.03


class Label(NamedTuple):
    """A text for a point, in the data's units."""

    x: float
    y: float
    text: str
    colour: str
    #: Whether it stands to the right of the axes, and not beside its point.
    in_margin: bool = False


def highest_shown(marks: pd.DataFrame, limits: Iterable[float]) -> float:
    """The highest value that an axis shows. One wide interval must not flatten the rest."""
    highest_mark = marks[["y", "predicted"]].fillna(0).to_numpy().max(initial=0)
    highest_value = max([highest_mark, *limits])
    highest_whisker = marks["high"].fillna(0).to_numpy().max(initial=0)
    whisker_end = min(highest_whisker, _LONGEST_WHISKER * highest_value)
    return float(max(highest_value, whisker_end))


def keep_literal(legend: Legend) -> None:
    """Keep Matplotlib from reading the dollar signs of a user's names as mathematics."""
    for text in legend.get_texts():
        text.set_parse_math(False)


def label_points(ax: Axes, labels: list[Label]) -> None:
    """Write each label beside its point, or to the right of the axes, so that none overlap.

    The axes' scales must be set first.
    """
    ax.set(xlim=ax.get_xlim(), ylim=ax.get_ylim())  # The labels are placed by these, so fix them.
    to_shares = ax.transScale + ax.transLimits
    bottoms: list[tuple[float, float]] = []
    for label in sorted(labels, key=lambda label: label.y, reverse=True):
        x, y = to_shares.transform((label.x, label.y))
        on_left = not label.in_margin and x > 1 - _LABEL_WIDTH
        if label.in_margin:
            x = _MARGIN_X
        elif on_left:
            x -= _GAP_TO_POINT
        else:
            x += _GAP_TO_POINT
        # Labels are placed from the top down, so each moves below those that are in its way.
        half_height = _LINE_HEIGHT * len(label.text.splitlines()) / 2
        for other_x, other_bottom in bottoms:
            if abs(x - other_x) < _LABEL_WIDTH:
                y = min(y, other_bottom - half_height)
        bottoms.append((x, y - half_height))
        _write(ax, label, (x, y), on_left)


def _write(ax: Axes, label: Label, place: tuple[float, float], on_left: bool) -> None:
    """Write a label at a place in shares of the axes, with a thin line to its point."""
    edge_by_the_point = (1.0, 0.5) if on_left else (0.0, 0.5)
    line = {
        "arrowstyle": "-",
        "color": label.colour,
        "linewidth": 0.6,
        "shrinkB": 5,
        "relpos": edge_by_the_point,
    }
    ax.annotate(
        label.text,
        xy=(label.x, label.y),
        xytext=place,
        textcoords="axes fraction",
        ha="right" if on_left else "left",
        va="center",
        color="0.1",
        fontsize=9,
        parse_math=False,
        annotation_clip=False,
        path_effects=HALO,
        arrowprops=line,
    )
