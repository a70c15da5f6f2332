"""A plot as a page shows it: an image, another for a phone, and words in place of both."""

import base64
import copy
import html
import io
import textwrap
from typing import cast

import matplotlib.pyplot as plt
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.text import Text

DPI = 200
_CSS_PIXELS_PER_INCH = 100
# In inches: a phone's column, and a line of a legend or a label.
_PHONE_WIDTH = 3.7
_LINE_HEIGHT = 0.22
# The letters that fit on a line of each kind of text, on a phone.
_TEXT_LETTERS = 22
_HEADING_LETTERS = 24
_TITLE_LETTERS = 36
_AXIS_LABEL_LETTERS = 26
_X_TICK_LETTERS = 10
_Y_TICK_LETTERS = 17
_DESCRIPTION_LETTERS = 700


def wide(figure: Figure) -> bytes:
    """The figure as a PNG file, at its own size."""
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", dpi=DPI)
    return buffer.getvalue()


def narrow(figure: Figure) -> bytes | None:
    """The figure as a PNG file for a phone, laid out again with text of the same size.

    It is None for a figure that is narrow already, and for a grid of plots, which would not fit.
    """
    if len(figure.axes) != 1 or figure.get_figwidth() <= _PHONE_WIDTH:
        return None
    figure = copy.deepcopy(figure)
    try:
        ax = figure.axes[0]
        added_lines = _rearrange(ax)
        figure.set_size_inches(_PHONE_WIDTH, figure.get_figheight() + _LINE_HEIGHT * added_lines)
        figure.set_layout_engine("constrained")
        figure.draw_without_rendering()  # Texts beside the bars fit only after a second layout.
        return wide(figure)
    finally:
        plt.close(figure)


def description(figure: Figure) -> str:
    """The figure's alternative text: its titles and axes, and then its values."""
    parts = []
    for ax in figure.axes:
        axis_labels = [label for label in (ax.get_ylabel(), ax.get_xlabel()) if label]
        parts += [ax.get_title("left"), ax.get_title(), " against ".join(axis_labels), _values(ax)]
    text = ". ".join(part for part in parts if part) or "untitled"
    return textwrap.shorten(f"Plot: {text}.", _DESCRIPTION_LETTERS)


def picture_start_tags(small: bytes | None, width: int) -> str:
    """The HTML that comes before the ``img`` in a ``picture``.

    ``small`` is the image for a phone, and ``width`` is that of the wide image, in pixels.
    """
    css_width = _CSS_PIXELS_PER_INCH * width // DPI
    markup = f'<picture class="bb-plot" style="max-width: {css_width}px">'
    if small:
        markup += f'<source media="(max-width: 36em)" srcset="{_data_url(small)}">'
    return markup


def image(ax: Axes) -> str:
    """A plot as HTML that holds its own images, for a page that loads nothing else."""
    figure = cast(Figure, ax.figure)
    tag = f'<img alt="{html.escape(description(figure))}" src="{_data_url(wide(figure))}">'
    width = int(figure.get_figwidth() * DPI)
    return f"{picture_start_tags(narrow(figure), width)}{tag}</picture>"


def _data_url(png: bytes) -> str:
    return f"data:image/png;base64,{base64.b64encode(png).decode()}"


def _values(ax: Axes) -> str:
    """The values that ``plot`` keeps in the axes' label, or else the names in the legend."""
    values = str(ax.get_label())
    legend = ax.get_legend()
    if values or legend is None:
        return values
    return ", ".join(text.get_text() for text in legend.get_texts())


def _rearrange(ax: Axes) -> float:
    """Break the long labels, move the legend above, and return the lines that this adds."""
    _wrap_axis_label(ax.xaxis)
    _wrap_axis_label(ax.yaxis)
    added_lines = 1.0 + _wrap_ticks(ax.xaxis, _X_TICK_LETTERS)
    # Every bar's row grows for the name with the most breaks, less the room that a row has spare.
    y_breaks = _wrap_ticks(ax.yaxis, _Y_TICK_LETTERS)
    added_lines += max(0.8 * y_breaks - 0.6, 0) * len(ax.yaxis.get_ticklabels())
    added_lines += _move_legend_above(ax)
    added_lines += _move_title_to_the_top(ax)
    for text in ax.texts:
        is_heading = text.get_fontweight() == "bold"
        if is_heading:  # Its row has room for a second line.
            text.set_text(_wrapped(text.get_text(), _HEADING_LETTERS))
        else:
            added_lines += _wrap_text(text)
    return added_lines


def _wrap_axis_label(axis: Axis) -> None:
    label = axis.label.get_text().replace(" (", "\n(")
    axis.label.set_text(_wrapped(label, _AXIS_LABEL_LETTERS))


def _wrap_ticks(axis: Axis, letters: int) -> int:
    """Break the ticks' names if one is too long, and return the most breaks in any of them."""
    names = [text.get_text() for text in axis.get_ticklabels()]
    # Matplotlib's own labels on a logarithmic axis are long only as markup.
    plain_names = [name for name in names if not name.startswith("$\\math")]
    if all(len(name) <= letters for name in plain_names):
        return 0
    broken = [textwrap.fill(name, letters) for name in names]
    axis.set_ticks(axis.get_ticklocs(), broken, parse_math=False)
    return max(name.count("\n") for name in broken)


def _move_legend_above(ax: Axes) -> int:
    """Put the legend above the axes, and return the lines that this adds."""
    legend = ax.get_legend()
    if legend is None:
        return 0
    legend.set_loc("lower left")
    legend.set_bbox_to_anchor((0, 1))
    texts = legend.get_texts()
    breaks = sum(_wrap_text(text) for text in texts)
    return len(texts) + breaks - 2


def _move_title_to_the_top(ax: Axes) -> int:
    """Make the title the figure's, which the layout keeps above the legend. Return its lines."""
    title = ax.get_title("left") or ax.get_title()
    if not title:
        return 0
    ax.set_title("", loc="left")
    ax.set_title("")
    wrapped = textwrap.fill(title, _TITLE_LETTERS)
    ax.figure.suptitle(wrapped, x=0.02, horizontalalignment="left", parse_math=False)
    return wrapped.count("\n") + 1


def _wrap_text(text: Text) -> int:
    """Break a text that is too long for a phone, and return the lines that this adds."""
    before = text.get_text()
    after = _wrapped(before, _TEXT_LETTERS)
    text.set_text(after)
    return after.count("\n") - before.count("\n")


def _wrapped(text: str, letters: int) -> str:
    """The text in lines of at most so many letters. It keeps the breaks that it has."""
    return "\n".join(textwrap.fill(line, letters) for line in text.split("\n"))
