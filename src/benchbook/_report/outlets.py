"""Where a study's output goes: a terminal, a notebook or a gallery page."""

import base64
import html
import sys
import tempfile
import textwrap
from abc import ABC, abstractmethod
from functools import cached_property
from pathlib import Path

import matplotlib.pyplot as plt
import pandas as pd
from matplotlib.figure import Figure

from benchbook._report import tables
from benchbook._report.result import _Result


class Outlet(ABC):
    #: Whether the study has given its answer.
    answered = False

    @abstractmethod
    def block(self, text: str, markup: str) -> None: ...

    @abstractmethod
    def figure(self, figure: Figure, headline: bool) -> None: ...

    @abstractmethod
    def file(self, name: str, content: bytes) -> None: ...

    def table(self, shown: _Result | pd.DataFrame) -> None:
        if isinstance(shown, _Result):
            self.block(repr(shown), shown._repr_html_())
        else:
            self.block(tables.as_text(shown), tables.as_html(shown))

    def remark(self, text: str) -> None:
        markup = f'<p class="bb-aside tex2jax_ignore">{html.escape(text)}</p>'
        self.block(textwrap.fill(text, 100), markup)

    def answer(self, text: str, busy: bool = False) -> None:
        self.answered = True
        text = warn_if_busy(text, busy)
        self.block(textwrap.fill(text, 100), answer_markup(text))


def warn_if_busy(answer: str, busy: bool) -> str:
    """The answer as readers see it. It is stored without the warning, with ``busy`` beside it."""
    if not busy:
        return answer
    return f"{answer} The machine was busy, so measure again before you rely on this."


def answer_markup(text: str) -> str:
    """A paragraph whose first sentence is bold."""
    first, stop, rest = html.escape(text).partition(". ")
    return f'<p class="bb-finding tex2jax_ignore"><strong>{first}{stop}</strong>{rest}</p>'


class Terminal(Outlet):
    """Prints, and keeps files in a new temporary folder, away from the study's source."""

    _figures = 0

    @cached_property
    def _folder(self) -> Path:
        return Path(tempfile.mkdtemp(prefix="benchbook-"))

    def block(self, text: str, markup: str) -> None:
        print(text, end="\n\n", flush=True)

    def figure(self, figure: Figure, headline: bool) -> None:
        self._figures += 1
        path = self._folder / f"plot-{self._figures}.png"
        figure.savefig(path, dpi=150)
        plt.close(figure)
        print(f"Plot: {path}", end="\n\n", flush=True)

    def file(self, name: str, content: bytes) -> None:
        (self._folder / name).write_bytes(content)
        print(f"Results: {self._folder / name}", flush=True)


class Notebook(Outlet):
    """Displays in the cell's output, where a link holds each file's content."""

    def block(self, text: str, markup: str) -> None:
        bundle = {"text/plain": text, "text/html": markup}
        sys.modules["IPython.display"].display(bundle, raw=True)

    def figure(self, figure: Figure, headline: bool) -> None:
        sys.modules["IPython.display"].display(figure)
        plt.close(figure)

    def file(self, name: str, content: bytes) -> None:
        address = f"data:application/octet-stream;base64,{base64.b64encode(content).decode()}"
        label = html.escape(name)
        self.block(name, f'<a download="{label}" href="{address}">Download {label}</a>')


_terminal = Terminal()
#: Set by the Sphinx extension while it runs a study.
gallery: Outlet | None = None


def current() -> Outlet:
    shell = getattr(sys.modules.get("IPython"), "get_ipython", lambda: None)()
    return gallery or (Notebook() if hasattr(shell, "kernel") else _terminal)
