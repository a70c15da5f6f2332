"""Show a study's results, the same way in a script, a notebook and a gallery page.

A study that lacks a library, a device or the network ends with ``raise bb.Unavailable(why)``.
"""

import atexit as _atexit
import functools as _functools
import html as _html
import os as _os
import tempfile as _tempfile
from pathlib import Path as _Path

import pandas as _pd
from matplotlib.axes import Axes as _Axes
from matplotlib.figure import Figure as _Figure

from benchbook._core.arguments import quick
from benchbook._core.machine import machine as _machine
from benchbook._core.records import now as _now
from benchbook._report import displays as _outlets
from benchbook._report import ending as _ending
from benchbook._report import rows as _rows
from benchbook._report import spreadsheets as _spreadsheets
from benchbook._report.derived import rate, speedup
from benchbook._report.plots import plot
from benchbook._report.result import _Result
from benchbook._report.rows import table
from benchbook._report.tables import cell
from benchbook._report.tradeoffs import tradeoff
from benchbook._report.units import duration, rounded

__all__ = [
    "cell",
    "download",
    "duration",
    "embed",
    "finding",
    "folder",
    "plot",
    "quick",
    "rate",
    "rounded",
    "show",
    "speedup",
    "table",
    "tradeoff",
]

_ending.handle_in_scripts()


def show(*items: _Result | _pd.DataFrame | _Axes | _Figure | str) -> None:
    """Show results, tables, plots and remarks (strings).

    A table's columns get their units from their names: ``_s`` for seconds, ``_bytes``,
    ``share`` and ``speedup``. In a script, plots are saved in a temporary folder.
    """
    display = _outlets.current()
    for item in items:
        figure = _figure_of(item)
        if isinstance(item, str):
            display.remark(item)
        elif isinstance(item, _pd.DataFrame | _Result):
            display.table(item)
        elif figure is not None:
            display.figure(figure, headline=False)
        else:
            raise TypeError(
                f"cannot show a {type(item).__name__}; pass a result, a table, a plot or a string"
            )


def finding(text: str, plot: _Axes | _Figure | None = None, *, busy: bool = False) -> None:
    """Show the study's answer to its question, and the one plot that shows it.

    A site repeats both under the study's title and on its landing page. Without them, it takes the
    last string that the study shows, and its first plot.

    :param busy: Pass the result's ``busy``, and the answer says if the machine was.
    """
    figure = _figure_of(plot)
    if plot is not None and figure is None:
        raise TypeError(f"a finding's plot is an Axes or a Figure, not a {type(plot).__name__}")
    display = _outlets.current()
    display.answer(text, busy)
    if figure is not None:
        display.figure(figure, headline=True)


def embed(path: str | _os.PathLike[str]) -> None:
    """Show a self-contained HTML file, such as a dashboard, in a frame, and offer it whole."""
    content = _Path(path).read_bytes()
    name = _Path(path).name
    # The source stays on one line, since a gallery's page indents every line of a block.
    source = _html.escape(content.decode()).replace("\n", "&#10;")
    attributes = f'title="{_html.escape(name)}" width="100%" height="750" sandbox="allow-scripts"'
    markup = f'<iframe class="bb-frame" {attributes} srcdoc="{source}"></iframe>'
    display = _outlets.current()
    display.block(f"Open {name} in a browser.", markup)
    display.file(name, content)


def download(results: _rows.Rows, *names: str) -> None:
    """Offer the results under each file name, which ends in ``.csv`` or ``.xlsx``.

    A page or a notebook gets a link. A script prints the file's path. A result's rows say when and
    where they were measured, and your own dicts are taken to be from here and now. A DataFrame is
    written as it is. A dict of several by name makes one file, with their names in ``result``.
    """
    if not names:
        raise ValueError("download needs a file name, such as results.csv")
    if not isinstance(results, _pd.DataFrame):
        results = _with_origin(results)
    formats = {".csv": _spreadsheets.as_csv, ".xlsx": _spreadsheets.as_xlsx}
    for name in names:
        suffix = _os.path.splitext(name)[1].lower()
        if suffix not in formats or name != _os.path.basename(name):
            raise ValueError(f"{name!r} must be a file name that ends in .csv or .xlsx")
        as_bytes = formats[suffix]
        _outlets.current().file(name, as_bytes(results))


@_functools.cache
def folder(name: str) -> _Path:
    """A temporary folder that lasts as long as this process, so that any cell can be run again."""
    directory = _tempfile.TemporaryDirectory(prefix="benchbook-", ignore_cleanup_errors=True)
    _atexit.register(directory.cleanup)
    return _Path(directory.name)


def _figure_of(plot: object) -> _Figure | None:
    """The figure that an Axes is in, a Figure itself, or None for anything else."""
    figure = getattr(plot, "figure", None)
    return figure if isinstance(figure, _Figure) else None


def _with_origin(results: _rows.Rows) -> _pd.DataFrame:
    """A table whose last columns say when and where each row was measured, or else here and now."""
    origin = {"measured_at": _now(), "measured_on": str(_machine())}
    whole = table([origin | row for row in _rows.as_dicts(results)])
    first = [name for name in whole if name not in origin]
    last = [name for name in whole if name in origin]
    return whole[first + last]
