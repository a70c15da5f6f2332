"""What all plots draw alike: how far an axis reaches, and labels beside points."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.patheffects import withStroke

#: How a prediction and a limit look.
PREDICTION: Any = {"color": "0.15", "marker": "D", "markersize": 6, "markerfacecolor": "white"}
LIMIT: Any = {"color": "0.15", "linewidth": 1.2, "linestyle": ":"}
#: It keeps a text legible over a line.
HALO = [withStroke(linewidth=3, foreground="white")]
# A whisker is drawn up to this many times the largest value.
_LONGEST_WHISKER = 1.3
# As shares of the axes: the height of a line of text, and the width of a label.
_LINE, _WIDTH = 0.065, 0.3


class Label(NamedTuple):
    """A text for a point, in the data's units."""

    x: float
    y: float
    text: str
    colour: str
    #: Whether it stands to the right of the axes, and not beside its point.
    in_margin: bool = False


def reach(marks: pd.DataFrame, limits: Iterable[float]) -> float:
    """The highest value that an axis shows. One wide interval must not flatten the rest."""
    largest = max([marks[["y", "predicted"]].fillna(0).to_numpy().max(initial=0), *limits])
    highest_whisker = marks["high"].fillna(0).to_numpy().max(initial=0)
    return float(max(largest, min(highest_whisker, _LONGEST_WHISKER * largest)))


def label_points(ax: Axes, labels: list[Label]) -> None:
    """Write each label beside its point, or to the right of the axes, so that none overlap.

    The axes' scales must be set first.
    """
    ax.set(xlim=ax.get_xlim(), ylim=ax.get_ylim())  # The labels are placed by these.
    to_shares = ax.transScale + ax.transLimits
    bottoms: list[tuple[float, float]] = []
    for label in sorted(labels, key=lambda label: -label.y):
        x, y = to_shares.transform((label.x, label.y))
        on_left = x > 0.7 and not label.in_margin
        if label.in_margin:
            x = 1.03
        else:
            x += -0.04 if on_left else 0.04
        half_height = _LINE * len(label.text.splitlines()) / 2
        for other_x, other_bottom in bottoms:
            if abs(x - other_x) < _WIDTH:
                y = min(y, other_bottom - half_height)
        bottoms.append((x, y - half_height))
        _write(ax, label, (x, y), on_left)


def _write(ax: Axes, label: Label, place: tuple[float, float], on_left: bool) -> None:
    """Write a label at a place in shares of the axes, with a thin line to its point."""
    line = {"arrowstyle": "-", "color": label.colour, "linewidth": 0.6, "shrinkB": 5}
    ax.annotate(
        label.text,
        (label.x, label.y),
        place,
        textcoords="axes fraction",
        ha="right" if on_left else "left",
        va="center",
        color="0.1",
        fontsize=9,
        parse_math=False,
        annotation_clip=False,
        path_effects=HALO,
        arrowprops=line | {"relpos": (float(on_left), 0.5)},
    )
