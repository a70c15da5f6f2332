"""Show a study's results, the same way in a script, a notebook and a gallery page."""

import html as _html
import os as _os

import pandas as _pd
from matplotlib.axes import Axes as _Axes
from matplotlib.figure import Figure as _Figure

from benchbook._core.arguments import quick
from benchbook._report import outlets as _outlets
from benchbook._report import results as _results
from benchbook._report import spreadsheets as _spreadsheets
from benchbook._report import tables as _tables
from benchbook._report.plots import plot, tradeoff
from benchbook._report.tables import cell, table
from benchbook._report.units import duration

__all__ = ["cell", "download", "duration", "embed", "finding", "plot", "quick", "show", "table", "tradeoff"]

_Result = _results._Result


def show(*items: _Result | _pd.DataFrame | _Axes | _Figure | str) -> None:
    """Show results, tables, plots and findings (strings).

    A table's columns get their units from their names: ``_s`` for seconds, ``_bytes``,
    ``share`` and ``speedup``. In a script, plots are saved in a temporary folder.
    """
    outlet = _outlets.current()
    for item in items:
        if isinstance(item, str):
            outlet.sentence(item, headline=False)
        elif isinstance(item, _pd.DataFrame):
            outlet.block(_tables.as_text(item), _tables.as_html(item))
        elif isinstance(item, _Result):
            outlet.block(repr(item), item._repr_html_())
        elif isinstance(figure := getattr(item, "figure", None), _Figure):
            outlet.figure(figure)
        else:
            raise TypeError(
                f"cannot show a {type(item).__name__}; pass a result, a table, a plot or a string"
            )


def finding(text: str) -> None:
    """Show the study's answer to its question, which the site's landing page repeats.

    Without one, the landing page takes the last string that the study shows.
    """
    _outlets.current().sentence(text, headline=True)


def embed(path: str | _os.PathLike[str]) -> None:
    """Show a self-contained HTML file, such as a dashboard, in a frame, and offer it whole."""
    with open(path, "rb") as file:
        content = file.read()
    name, source = _os.path.basename(path), _html.escape(content.decode()).replace("\n", "&#10;")
    frame = f'title="{_html.escape(name)}" width="100%" height="750" sandbox="allow-scripts"'
    markup = f'<iframe class="bb-frame" {frame} srcdoc="{source}"></iframe>'
    _outlets.current().block(f"Open {name} in a browser.", markup)
    _outlets.current().file(name, content)


def download(results: _Result | _pd.DataFrame, *names: str) -> None:
    """Offer the results under each file name, which ends in ``.csv`` or ``.xlsx``.

    A page or a notebook gets a link. A script prints the file's path.
    """
    table = results if isinstance(results, _pd.DataFrame) else results.table
    writers = {".csv": _spreadsheets.as_csv, ".xlsx": _spreadsheets.as_xlsx}
    if not names:
        raise ValueError("download needs a file name, such as results.csv")
    for name in names:
        suffix = _os.path.splitext(name)[1].lower()
        if suffix not in writers or name != _os.path.basename(name):
            raise ValueError(f"{name!r} must be a file name that ends in .csv or .xlsx")
        _outlets.current().file(name, writers[suffix](table))
