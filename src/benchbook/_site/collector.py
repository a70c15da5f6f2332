"""Collect what a study shows, and hand it to sphinx-gallery after each block."""

import textwrap
from pathlib import Path
from typing import Any

import matplotlib.pyplot as plt
import pandas as pd
from matplotlib.figure import Figure

from benchbook._core.arguments import quick
from benchbook._core.machine import machine
from benchbook._core.records import now
from benchbook._core.site_records import StudyRecord, TableRecord
from benchbook._report import displays, pictures
from benchbook._report.result import _Result
from benchbook._show.sources import as_table_record, origin
from benchbook._site import findings


class Collector(displays.Display):
    """The output of one study, on its way to the study's page."""

    def __init__(self) -> None:
        #: Whether the study lacked something, so that its later blocks must not run.
        self.ended = False

        # What the current block has shown: HTML and figures in their order, and downloads.
        self._shown: list[str | Figure] = []
        self._downloads: dict[str, bytes] = {}

        # What the whole study has shown so far.
        self._results: list[_Result] = []
        self._tables: list[TableRecord] = []
        self._answer = ""
        self._last_remark = ""
        self._busy = False
        self._answer_figure: Figure | None = None
        #: The number and the description of the answer's plot, which by default is the first.
        self._answer_plot: tuple[int, str] | None = None

    def block(self, text: str, markup: str) -> None:
        self._shown.append(markup)

    def table(self, shown: _Result | pd.DataFrame) -> None:
        super().table(shown)
        self._tables.append(as_table_record(shown))
        if isinstance(shown, _Result):
            self._results.append(shown)

    def remark(self, text: str) -> None:
        self._last_remark = text
        super().remark(text)

    def answer(self, text: str, busy: bool = False) -> None:
        self._answer = text
        self._busy = busy
        super().answer(text, busy)

    def figure(self, figure: Figure, headline: bool) -> None:
        if figure not in self._shown:
            self._shown.append(figure)
        if headline:
            self._answer_figure = figure

    def file(self, name: str, content: bytes) -> None:
        self._downloads[name] = content

    def scrape(self, block_vars: dict[str, Any]) -> str:
        """Save what the last block showed, and return its part of the page as reStructuredText."""
        script = Path(block_vars["target_file"])
        rst = ""
        for item in self._shown:
            if isinstance(item, str):
                rst += f"\n.. raw:: html\n\n{textwrap.indent(item, '    ')}\n"
            else:
                rst += self._save_figure(item, block_vars)
        rst += self._save_downloads(script)
        self._shown = []
        self._downloads = {}

        if len(block_vars["image_path_iterator"]) == 0:
            # Or an earlier run's plot would stand beside this run's answer.
            first_plot = script.parent / "images" / f"sphx_glr_{script.stem}_001.png"
            first_plot.unlink(missing_ok=True)
        plot_number, description = self._answer_plot or (1, "")
        findings.write(script, self._record(script), plot_number, description)
        return rst

    def _save_figure(self, figure: Figure, block_vars: dict[str, Any]) -> str:
        """Draw a figure for wide screens and for phones, and return the directive that shows it."""
        image_paths = block_vars["image_path_iterator"]
        path = Path(next(image_paths))
        number = len(image_paths)
        path.write_bytes(pictures.wide(figure))

        phone_path = path.with_suffix(".phone.png")
        phone_picture = pictures.narrow(figure)
        if phone_picture:
            phone_path.write_bytes(phone_picture)
        else:
            phone_path.unlink(missing_ok=True)
        description = pictures.description(figure)
        plt.close(figure)

        shows_the_answer = figure is self._answer_figure
        if shows_the_answer:
            block_vars["file_conf"].setdefault("thumbnail_number", number)
        if shows_the_answer or self._answer_plot is None:
            self._answer_plot = (number, description)
        return f"\n.. benchbook-plot:: {path.name}\n   :alt: {description}\n"

    def _save_downloads(self, script: Path) -> str:
        """Write the block's downloads beside the page, and return the line that links to them."""
        if not self._downloads:
            return ""
        folder = script.parent / "results" / script.stem
        folder.mkdir(parents=True, exist_ok=True)
        links = []
        for name, content in self._downloads.items():
            (folder / name).write_bytes(content)
            links.append(f":download:`{name} <results/{script.stem}/{name}>`")
        return f"\nDownload the results: {', '.join(links)}\n"

    def _record(self, script: Path) -> StudyRecord:
        machines, measured_at = origin(self._results)
        return StudyRecord(
            name=findings.study_name(script),
            title="",  # It is known only once Sphinx has read the page.
            finding=self._answer or self._last_remark,
            machines=machines or [machine()],
            measured_at=measured_at or now(),
            tables=self._tables,
            quick=quick(),
            busy=self._busy or any(result.busy for result in self._results),
            script_digest=findings.script_digest(script),
        )
