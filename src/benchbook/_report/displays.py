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

_LINE_WIDTH = 100


class Display(ABC):
    """A place that shows what a study gives to ``page``."""

    #: Whether the study has given its answer.
    answered = False

    @abstractmethod
    def block(self, text: str, markup: str) -> None:
        """Show one block, which is given both as plain text and as HTML."""

    @abstractmethod
    def figure(self, figure: Figure, headline: bool) -> None:
        """Show a plot. The ``headline`` is the one that shows the study's answer."""

    @abstractmethod
    def file(self, name: str, content: bytes) -> None:
        """Offer a file to the reader."""

    def table(self, shown: _Result | pd.DataFrame) -> None:
        if isinstance(shown, _Result):
            self.block(repr(shown), shown._repr_html_())
        else:
            self.block(tables.as_text(shown), tables.as_html(shown))

    def remark(self, text: str) -> None:
        markup = f'<p class="bb-aside tex2jax_ignore">{html.escape(text)}</p>'
        self.block(textwrap.fill(text, _LINE_WIDTH), markup)

    def answer(self, text: str, busy: bool = False) -> None:
        self.answered = True
        text = warn_if_busy(text, busy)
        self.block(textwrap.fill(text, _LINE_WIDTH), answer_markup(text))


def warn_if_busy(answer: str, busy: bool) -> str:
    """The answer as readers see it. It is stored without the warning, with ``busy`` beside it."""
    if not busy:
        return answer
    return f"{answer} The machine was busy, so measure again before you rely on this."


def answer_markup(text: str) -> str:
    """A paragraph whose first sentence is bold."""
    first_sentence, stop, rest = html.escape(text).partition(". ")
    return f'<p class="bb-finding tex2jax_ignore"><strong>{first_sentence}{stop}</strong>{rest}</p>'


class Terminal(Display):
    """Prints, and keeps files in a new temporary folder, away from the study's source."""

    _figure_count = 0

    @cached_property
    def _folder(self) -> Path:
        return Path(tempfile.mkdtemp(prefix="benchbook-"))

    def block(self, text: str, markup: str) -> None:
        print(text, end="\n\n", flush=True)

    def figure(self, figure: Figure, headline: bool) -> None:
        self._figure_count += 1
        path = self._folder / f"plot-{self._figure_count}.png"
        figure.savefig(path, dpi=150)
        plt.close(figure)
        print(f"Plot: {path}", end="\n\n", flush=True)

    def file(self, name: str, content: bytes) -> None:
        path = self._folder / name
        path.write_bytes(content)
        print(f"Results: {path}", flush=True)


class Notebook(Display):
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
gallery: Display | None = None


def current() -> Display:
    """The gallery's page while a site is built, a notebook's cell in one, or else the terminal."""
    if gallery is not None:
        return gallery
    return Notebook() if _is_in_a_notebook() else _terminal


def _is_in_a_notebook() -> bool:
    # A notebook has imported IPython already. IPython's shell in a terminal has no kernel.
    get_ipython = getattr(sys.modules.get("IPython"), "get_ipython", None)
    return get_ipython is not None and hasattr(get_ipython(), "kernel")
