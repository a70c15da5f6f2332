import io
import itertools

import matplotlib.pyplot as plt
import numpy as np
import pytest
from matplotlib.text import Text
from PIL import Image

from benchbook import page
from benchbook._report import pictures


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


def row(name, speedup, low=None, high=None, **more):
    ends = {"speedup_low": low or speedup, "speedup_high": high or speedup}
    return {"candidate": name, "status": "ok", "speedup": speedup, **ends, **more}


def boxes(ax):
    """Where each label's letters stand, without its leader line."""
    ax.figure.draw_without_rendering()
    return {text.get_text(): Text.get_window_extent(text) for text in ax.texts}


def test_a_value_stands_at_its_bar_and_a_wide_interval_does_not_flatten_the_rest():
    ax = page.plot([row("a", 1), row("b", 2, 1.5, 90)], "speedup")
    assert [(text.get_text(), text.xy[0]) for text in ax.texts] == [("1.00×", 1), ("2.00×", 2)]
    assert ax.get_xlim()[1] < 3
    assert ">" in [line.get_marker() for line in ax.lines]


def test_an_axis_of_bytes_has_a_unit_that_suits_them():
    ax = page.plot([{"candidate": "a", "peak_bytes": 3 * 2**20}], "peak_bytes")
    assert (ax.get_xlabel(), ax.patches[0].get_width()) == ("peak, MiB", 3)


def test_bars_have_their_predictions_limits_notes_and_headings():
    first = [row("a", 1, guess=3, error=0.02)]
    second = [row("a", 2, guess=None), {"candidate": "gpu", "status": "unavailable"}]
    options = {"predicted": "guess", "limits": {"peak": 5}, "note": "error"}
    ax = page.plot({"first": first, "second": second}, "speedup", **options)
    drawn = {line.get_label(): line.get_xdata() for line in ax.lines}
    assert (next(iter(drawn["guess"])), drawn["peak"][0]) == (3, 5)
    assert ax.get_xlim()[1] > 5
    texts = boxes(ax)
    downwards = sorted(texts, key=lambda text: -texts[text].y0)
    assert downwards == ["first", "1.00×, error 0.0200", "second", "2.00×", "unavailable"]


@pytest.mark.parametrize("log", ["", "xy"])
def test_lines_that_end_together_get_labels_that_do_not_overlap(log):
    rows = [row(name, 2, size=size) for name in ("a", "a long name for b", "c") for size in (1, 2)]
    rows.append(row("overloaded", None, size=1))
    ax = page.plot(rows, "speedup", "size", log=log, limits={"goal": 2})
    texts = boxes(ax)
    assert ax.get_legend() is None
    names = {" ".join(text.split()) for text in texts}
    assert names == {"a", "a long name for b", "c", "goal", "overloaded: no figure"}
    assert not any(a.overlaps(b) for a, b in itertools.combinations(texts.values(), 2))


def test_on_a_phone_a_long_note_and_a_long_legend_stay_inside_the_picture():
    rows = [row(name, 1, same_neighbour_share=0.542) for name in ("int8 per tensor", "float32")]
    limits = {"predicted for the matrix multiplications": 1.3}
    ax = page.plot(rows, "speedup", note="same_neighbour_share", limits=limits)
    pixels = np.array(Image.open(io.BytesIO(pictures.narrow(ax.figure))).convert("L"))
    assert pixels[:, -2:].min() == 255
    assert pixels[:, :2].min() == 255


def test_on_a_phone_a_title_stands_clear_of_the_legend(monkeypatch):
    title = "A title that is far too long for one line of a phone's screen"
    ax = page.plot([row("a", 1, guess=2)], "speedup", predicted="guess", title=title)

    def gap_above_the_legend(figure):
        figure.draw_without_rendering()
        (shown_title,) = figure.texts
        legend = figure.axes[0].get_legend()
        return shown_title.get_window_extent().y0 - legend.get_window_extent().y1

    monkeypatch.setattr(pictures, "wide", gap_above_the_legend)
    assert pictures.narrow(ax.figure) > 0


def test_a_line_that_ends_early_is_labelled_where_it_ends():
    rows = [row("whole", 1, size=size) for size in (1, 2, 3)] + [row("short", 2, size=1)]
    ax = page.plot(rows, "speedup", "size")
    texts = boxes(ax)
    middle = ax.transData.transform((2, 1))[0]
    assert texts["short"].x1 < middle < ax.bbox.x1 < texts["whole"].x0
