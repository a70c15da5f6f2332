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
from benchbook._report import outlets, pictures
from benchbook._report.result import _Result
from benchbook._show.sources import origin, tabulated
from benchbook._site import findings


class Collector(outlets.Outlet):
    def __init__(self) -> None:
        self._shown: list[str | Figure] = []
        self._files: dict[str, bytes] = {}
        self._results: list[_Result] = []
        self._tables: list[TableRecord] = []
        self._headline = self._last_sentence = ""
        self._busy = False
        #: Whether the study lacked something, so that its later blocks must not run.
        self.ended = False
        self._chosen: Figure | None = None
        self._plot: tuple[int, str] | None = None

    def block(self, text: str, markup: str) -> None:
        self._shown.append(markup)

    def table(self, shown: _Result | pd.DataFrame) -> None:
        super().table(shown)
        self._tables.append(tabulated(shown))
        self._results += [shown] if isinstance(shown, _Result) else []

    def remark(self, text: str) -> None:
        self._last_sentence = text
        super().remark(text)

    def answer(self, text: str, busy: bool = False) -> None:
        self._headline, self._busy = text, busy
        super().answer(text, busy)

    def figure(self, figure: Figure, headline: bool) -> None:
        self._shown += [] if figure in self._shown else [figure]
        self._chosen = figure if headline else self._chosen

    def file(self, name: str, content: bytes) -> None:
        self._files[name] = content

    def scrape(self, variables: dict[str, Any]) -> str:
        """The block's part of the page, as reStructuredText."""
        script, rst = Path(variables["target_file"]), ""
        for item in self._shown:
            if isinstance(item, str):
                rst += f"\n.. raw:: html\n\n{textwrap.indent(item, '    ')}\n"
            else:
                rst += self._picture(item, variables)
        if not len(variables["image_path_iterator"]):  # So no earlier run's plot is the answer.
            script.with_name("images").joinpath(f"sphx_glr_{script.stem}_001.png").unlink(True)
        links = []
        for name, content in self._files.items():
            path = script.parent / "results" / script.stem / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content)
            links.append(f":download:`{name} <results/{script.stem}/{name}>`")
        self._shown, self._files = [], {}
        machines, measured_at = origin(self._results)
        study = StudyRecord(
            script.stem.removeprefix("plot_"),
            "",
            self._headline or self._last_sentence,
            machines or [machine()],
            measured_at or now(),
            self._tables,
            quick(),
            self._busy or any(result.busy for result in self._results),
        )
        findings.write(script, study, *self._plot or (1, ""))
        return f"{rst}\nDownload the results: {', '.join(links)}\n" if links else rst

    def _picture(self, figure: Figure, variables: dict[str, Any]) -> str:
        path = Path(next(paths := variables["image_path_iterator"]))
        path.write_bytes(pictures.wide(figure))
        path.with_suffix(".phone.png").unlink(missing_ok=True)
        if small := pictures.narrow(figure):
            path.with_suffix(".phone.png").write_bytes(small)
        alt = pictures.description(figure)
        plt.close(figure)
        if figure is self._chosen:
            variables["file_conf"].setdefault("thumbnail_number", len(paths))
        if figure is self._chosen or not self._plot:
            self._plot = (len(paths), alt)
        return f"\n.. benchbook-plot:: {path.name}\n   :alt: {alt}\n"
