"""A plot as a page shows it: an image, another for a phone, and words in place of both."""

import base64
import copy
import html
import io
import textwrap
from typing import Any

import matplotlib.pyplot as plt
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.text import Text

DPI = 200
# In inches: a phone's column, a character, and a line of a legend or a label.
_NARROW, _LETTER, _LINE = 3.7, 0.09, 0.22
_LETTERS_IN_A_LINE = 22


def wide(figure: Figure) -> bytes:
    figure.savefig(buffer := io.BytesIO(), format="png", dpi=DPI)
    return buffer.getvalue()


def narrow(figure: Figure) -> bytes | None:
    """Laid out again with text of the same size. A grid of plots would not fit."""
    if len(figure.axes) != 1 or figure.get_figwidth() <= _NARROW:
        return None
    figure = copy.deepcopy(figure)
    try:
        (ax,) = figure.axes
        figure.set_size_inches(_NARROW, figure.get_figheight() + _LINE * _rearrange(ax))
        figure.set_layout_engine("constrained")
        figure.draw_without_rendering()
        room = int(_NARROW * (1 - ax.get_position().x0) / _LETTER)
        for place in ("left", "center"):
            if title := ax.get_title(place):
                ax.set_title(textwrap.fill(title, max(room - 2, 10)), loc=place, parse_math=False)
        return wide(figure)
    finally:
        plt.close(figure)


def description(figure: Figure) -> str:
    """Its titles and axes, and then its values, which ``plot`` keeps in the axes' label."""
    parts = []
    for ax in figure.axes:
        axes = " against ".join(filter(None, [ax.get_ylabel(), ax.get_xlabel()]))
        keys = [text.get_text() for text in legend.get_texts()] if (legend := ax.legend_) else []
        parts += [
            ax.get_title("left"),
            ax.get_title(),
            axes,
            str(ax.get_label()) or ", ".join(keys),
        ]
    return textwrap.shorten(f"Plot: {'. '.join(filter(None, parts)) or 'untitled'}.", 700)


def opening(small: bytes | None, width: int) -> str:
    """What comes before the ``img`` in a ``picture``. The width is the wide image's, in pixels."""
    phone = f'<source media="(max-width: 36em)" srcset="{_address(small)}">' if small else ""
    return f'<picture class="bb-plot" style="max-width: {100 * width // DPI}px">{phone}'


def image(ax: Axes) -> str:
    """For a page that loads nothing else."""
    figure: Any = ax.figure
    tag = f'<img alt="{html.escape(description(figure))}" src="{_address(wide(figure))}">'
    return f"{opening(narrow(figure), int(figure.get_figwidth() * DPI))}{tag}</picture>"


def _address(png: bytes) -> str:
    return f"data:image/png;base64,{base64.b64encode(png).decode()}"


def _rearrange(ax: Axes) -> float:
    """Break the long labels, and move the legend above. Returns the lines that this takes."""
    lines = 1.0
    for axis, letters in ((ax.xaxis, 10), (ax.yaxis, 17)):
        parts = axis.label.get_text().replace(" (", "\n(").split("\n")
        axis.label.set_text("\n".join(textwrap.fill(part, 26) for part in parts))
        names = [text.get_text() for text in axis.get_ticklabels()]
        if any(len(name) > letters and not name.startswith("$\\math") for name in names):
            broken = [
                "\n".join(textwrap.fill(part, letters) for part in name.split("\n"))
                for name in names
            ]
            axis.set_ticks(axis.get_ticklocs(), broken, parse_math=False)
            most = max(name.count("\n") for name in broken)
            lines += max(0.8 * most - 0.6, 0) * len(names) if axis is ax.yaxis else most
    if legend := ax.get_legend():
        legend.set_loc("lower left")
        legend.set_bbox_to_anchor((0, 1.0 + 0.1 * bool(ax.get_title("left") or ax.get_title())))
        lines += len(legend.get_texts()) - 2
        lines += sum(_wrap(text) for text in legend.get_texts())
    beside_marks = [text for text in ax.texts if text.get_fontweight() != "bold"]
    return lines + sum(_wrap(text) for text in beside_marks)


def _wrap(text: Text) -> int:
    """Break a text that is too long for a phone, and return the lines that this adds."""
    before = text.get_text().split("\n")
    text.set_text("\n".join(textwrap.fill(line, _LETTERS_IN_A_LINE) for line in before))
    return len(text.get_text().split("\n")) - len(before)
