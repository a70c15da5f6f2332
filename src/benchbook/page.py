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
from benchbook._report import ending as _ending
from benchbook._report import outlets as _outlets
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
    outlet = _outlets.current()
    for item in items:
        if isinstance(item, str):
            outlet.remark(item)
        elif isinstance(item, _pd.DataFrame | _Result):
            outlet.table(item)
        elif isinstance(figure := getattr(item, "figure", None), _Figure):
            outlet.figure(figure, headline=False)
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
    if plot is not None and not isinstance(getattr(plot, "figure", None), _Figure):
        raise TypeError(f"a finding's plot is an Axes or a Figure, not a {type(plot).__name__}")
    _outlets.current().answer(text, busy)
    if plot is not None and isinstance(plot.figure, _Figure):
        _outlets.current().figure(plot.figure, headline=True)


def embed(path: str | _os.PathLike[str]) -> None:
    """Show a self-contained HTML file, such as a dashboard, in a frame, and offer it whole."""
    with open(path, "rb") as file:
        content = file.read()
    name, source = _os.path.basename(path), _html.escape(content.decode()).replace("\n", "&#10;")
    frame = f'title="{_html.escape(name)}" width="100%" height="750" sandbox="allow-scripts"'
    markup = f'<iframe class="bb-frame" {frame} srcdoc="{source}"></iframe>'
    _outlets.current().block(f"Open {name} in a browser.", markup)
    _outlets.current().file(name, content)


def download(results: _rows.Rows, *names: str) -> None:
    """Offer the results under each file name, which ends in ``.csv`` or ``.xlsx``.

    A page or a notebook gets a link. A script prints the file's path. A result's rows say when and
    where they were measured, and your own dicts are taken to be from here and now. A DataFrame is
    written as it is. A dict of several by name makes one file, with their names in ``result``.
    """
    if not isinstance(results, _pd.DataFrame):
        here = {"measured_at": _now(), "measured_on": str(_machine())}
        results = table([here | row for row in _rows.as_dicts(results)])
        results = results[sorted(results, key=here.__contains__)]
    writers = {".csv": _spreadsheets.as_csv, ".xlsx": _spreadsheets.as_xlsx}
    if not names:
        raise ValueError("download needs a file name, such as results.csv")
    for name in names:
        suffix = _os.path.splitext(name)[1].lower()
        if suffix not in writers or name != _os.path.basename(name):
            raise ValueError(f"{name!r} must be a file name that ends in .csv or .xlsx")
        _outlets.current().file(name, writers[suffix](results))


@_functools.cache
def folder(name: str) -> _Path:
    """A temporary folder that lasts as long as this process, so that any cell can be run again."""
    made = _tempfile.TemporaryDirectory(prefix="benchbook-", ignore_cleanup_errors=True)
    _atexit.register(made.cleanup)
    return _Path(made.name)
