"""What every result has: rows, a table, a rendering and a file.

pandas and matplotlib load on first use, so that a worker process never pays for them.
"""

from __future__ import annotations

import copy
import html
import os
import textwrap
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

from benchbook._core import files
from benchbook._core.machine import Machine
from benchbook._core.plain_values import plain
from benchbook._core.records import COLUMNS, DETAILS, ComparisonRecord, MethodNote, Row
from benchbook._report import estimate, own_columns, units
from benchbook._report.estimate import Estimate

if TYPE_CHECKING:
    import pandas as pd

#: The columns that are in the table, but too much for a page.
HIDDEN = ("median_low_s", "median_high_s", *DETAILS)
_TEXT_COLUMNS = ("candidate", "status", "message", "verdict", "placement", "continuation")
# A page's caption explains each of these columns that it shows.
_TERMS = {
    "error": "Error is how far an output lies from the reference, as its check measures it.",
    "first_call_s": "The first call includes any warm-up, and is not in the time per call.",
    "placement": "ONNX nodes are the model's operators, counted by the device that took them.",
    "p99_s": "p99 is the time within which 99% of the calls end.",
    "top_token_share": "Top-1 agreement is how often an engine's most likely token is float32's.",
    "kl": "KL, the Kullback-Leibler divergence, is how far its probabilities lie from float32's.",
    "perplexity": "Perplexity is how surprised it is by the text, and lower is better.",
    "agreement": "Agreement is the share of the float model's answers that stay the same.",
    "score_change": "The score change is a file's score minus the float model's.",
}
_INTERVALS = "Ranges in brackets, and a plot's whiskers, are 95% confidence intervals."
_PRECISIONS = (
    "A built-in engine with int8, int4, fp16 or bf16 in its name converts the weights to that "
    "type, and ort-qnn to float16. The other built-in engines keep the model's own type, which is "
    "float32 unless a note says otherwise."
)
_BRIEF_CAPTION = "Ranges are 95% confidence intervals. --verbose adds the method and the machine."
PICK_MARK = " (pick)"


class _Result(ABC):
    """A view of a saved record, which a subclass turns into rows."""

    _record: Any
    #: The result's key in ``kinds.KINDS``, which is also the format of its file.
    _kind: str
    #: The columns that a rendering is limited to, if any were selected.
    _selected: tuple[str, ...] = ()
    #: For each row, whether a command advises it. A study's results have no picks.
    _is_picked: Sequence[bool] = ()

    def __init__(self, record: Any) -> None:
        self._record = record

    @property
    def busy(self) -> bool:
        """Whether other work took enough of the CPUs to change the results."""
        return bool(self._busy())

    @cached_property
    def table(self) -> pd.DataFrame:
        """The results, as a DataFrame with times in seconds."""
        import pandas as pd

        table = pd.DataFrame(self._rows(), columns=self._columns())
        # pandas would give a column of figures that are all missing the type object.
        figures = [name for name in table if name not in _TEXT_COLUMNS]
        empty = [name for name in figures if table[name].isna().all()]
        return table.astype(dict.fromkeys(empty, float))

    def rows(self, **values: object) -> list[Row]:
        """The table's rows that have these values, as dicts. What a row lacks is ``None``.

        Each also has ``measured_at``, and the machine's description as ``measured_on``.
        """
        self._require_columns(values)
        wanted = {name: plain(value) for name, value in values.items()}
        blank = dict.fromkeys(self._columns())
        matches = []
        for cells, (machine, measured_at) in zip(self._rows(), self._origins(), strict=True):
            row = blank | cells | {"measured_at": measured_at, "measured_on": str(machine)}
            if all(row.get(name) == value for name, value in wanted.items()):
                matches.append(row)
        return matches

    def row(self, **values: object) -> Row:
        """The one row that has these values, such as ``row(candidate="int8")``."""
        matches = self.rows(**values)
        if len(matches) != 1:
            raise ValueError(f"{len(matches)} rows have {values}, where one was expected")
        return matches[0]

    def value(self, column: str, **values: object) -> Estimate:
        """A number from the one row that has these values: ``value("error", candidate="int8")``."""
        return estimate.from_row(self.row(**values), column)

    def select(self, *columns: str) -> Self:
        """A copy that shows only these columns, beside each row's name, status and message.

        Its rows, its file and its download stay whole.
        """
        if self.rows(status="ok"):  # A sweep that measured nothing lacks its study's columns.
            self._require_columns(columns)
        selected = copy.copy(self)
        selected._selected = columns
        return selected

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write everything, raw samples included, as JSON that :func:`load` reads."""
        files.write(path, self._kind, self._record)

    @abstractmethod
    def _rows(self) -> list[Row]:
        """The table's rows. A row may lack some of the columns."""

    @abstractmethod
    def _columns(self) -> list[str]:
        """The names of the table's columns, in order."""

    @abstractmethod
    def _comparisons(self) -> list[ComparisonRecord]:
        """The comparisons that the result's notes and warnings come from."""

    @abstractmethod
    def _shown(self) -> pd.DataFrame:
        """The part of the table that a rendering shows, unless columns were selected."""

    @abstractmethod
    def _caption(self) -> str:
        """The sentences on how, when and where the result was measured."""

    def _require_columns(self, names: Iterable[str]) -> None:
        known = self._columns()
        unknown = [name for name in names if name not in known and name not in COLUMNS]
        if unknown:
            raise ValueError(f"there is no column {unknown[0]!r}; choose from {known}")

    def _keys(self) -> list[str]:
        """The columns that name a row."""
        return ["candidate"]

    def _rendered(self) -> pd.DataFrame:
        """The selected columns with their intervals, or else the usual ones."""
        if not self._selected:
            return self._shown()
        names = list(self._keys())
        if (self.table["status"] != "ok").any():
            names.append("status")
        for column in self._selected:
            names += [column, *units.interval_columns(column)]
        names.append("message")
        return self.table[[name for name in dict.fromkeys(names) if name in self.table]]

    def _with_picks(self, is_picked: Sequence[bool]) -> Self:
        marked = copy.copy(self)
        marked._is_picked = is_picked
        return marked

    def _with_marks(self, table: pd.DataFrame) -> pd.DataFrame:
        """Some rows of the table, with a mark after the name of each that is picked."""
        if not any(self._is_picked):
            return table
        marks = [PICK_MARK if self._is_picked[row] else "" for row in table.index]
        return table.assign(candidate=table["candidate"] + marks)

    def _shared(self) -> pd.DataFrame:
        """The table to set beside another run's, where a candidate's name is its key."""
        return self._rendered()

    def _origins(self) -> list[tuple[Machine, str]]:
        """Where and when each row was measured."""
        record = self._comparisons()[0]
        return [(record.machine, record.measured_at)] * len(self.table)

    def _is_model(self) -> bool:
        """Whether the candidates are engines that ran a model."""
        return any(record.model for record in self._comparisons())

    def _lacks_p99(self) -> pd.Series[bool]:
        """Which rows were timed, but in too few calls for a 99th percentile."""
        return (self.table["status"] == "ok") & self.table["p99_s"].isna()

    def _for_a_page(self, hidden: set[str], first: list[str]) -> pd.DataFrame:
        """The table without the ``hidden`` columns, and with those that matter most in front."""
        table = self.table
        hidden = set(hidden)
        leading = [*first, "candidate", "status", "median_s", "samples_per_s"]
        leading += ["speedup", "verdict", "error"]
        if self._is_model():  # Whoever deploys it needs its tail latency and its memory too.
            hidden -= {"p99_s", "peak_memory_bytes"}
            leading += ["p99_s", "slowest_s"]
            lacks_p99 = self._lacks_p99()
            if lacks_p99.any():
                hidden.discard("slowest_s")
                p99_or_reason = table["p99_s"].astype(object).mask(lacks_p99, "too few")
                table = table.assign(p99_s=p99_or_reason)
        if (table["status"] == "ok").all():
            hidden.add("status")
        if self._comparisons() and not self.busy:
            hidden.add("busy_share")
        order = dict.fromkeys([*leading, *table.columns.drop("message"), "message"])
        return table[[name for name in order if name in table and name not in hidden]]

    def _busy(self) -> list[str]:
        """A list with the warning of the busiest comparison, or an empty one if none was busy."""
        busy = [record for record in self._comparisons() if record.busy]
        if not busy:
            return []
        busiest = max(busy, key=lambda record: record.busy_share or 0)
        warning = busiest.busy_warning()
        return [warning] if warning else []

    def _notes(self) -> list[str]:
        """The notes of all comparisons, each of them once."""
        all_notes = [note for record in self._comparisons() for note in record.notes]
        notes = list(dict.fromkeys(all_notes))
        if self._is_model() and not self._selected and self._lacks_p99().any():
            notes.append(MethodNote("A p99 needs 500 calls, which a long enough --budget gives."))
        return notes

    def _terms(self, shown: pd.DataFrame) -> list[str]:
        """The sentences that explain the columns that are shown."""
        if not self._comparisons():  # Then the columns are a study's own, whatever their names.
            return []
        filled = [name for name in _TERMS if name in shown and shown[name].notna().any()]
        terms = [_TERMS[name] for name in filled]
        if self._is_model():
            terms.append(_PRECISIONS)
        return [*terms, _INTERVALS]

    def _as_text(self, verbose: bool = True) -> str:
        """The table and its notes. Only a verbose text has the method and the machine."""
        from benchbook._report.tables import as_text

        wrapper = textwrap.TextWrapper(
            width=100, subsequent_indent="  ", break_on_hyphens=False, break_long_words=False
        )
        notes = [note for note in self._notes() if verbose or not isinstance(note, MethodNote)]
        remarks = [*self._busy(), *notes, self._caption() if verbose else _BRIEF_CAPTION]
        paragraphs = [wrapper.fill(remark) for remark in remarks]
        return "\n".join([as_text(self._with_marks(self._rendered())), "", *paragraphs])

    def _framed(self, headline: str, decisions: list[str], verbose: bool) -> str:
        """A command's output: its decision in a few words, the table, and the decision in full."""
        closing = [textwrap.fill(text, 100, break_on_hyphens=False) for text in decisions]
        parts = [headline, self._as_text(verbose), *closing]
        return "\n\n".join(part for part in parts if part)

    def __repr__(self) -> str:
        return self._as_text()

    def _repr_html_(self) -> str:
        from benchbook._report.tables import as_html

        shown = self._with_marks(self._rendered())
        markup = as_html(shown)
        for warning in self._busy():
            markup += f'<p class="bb-busy"><strong>{warning}</strong></p>'
        notes = self._notes()
        if notes:
            items = "".join(f"<li>{html.escape(note)}</li>" for note in notes)
            markup += f'<ul class="bb-notes">{items}</ul>'
        terms = "<br>".join(html.escape(term) for term in self._terms(shown))
        for caption in filter(None, [terms, html.escape(self._caption())]):
            markup += f'<p class="bb-caption"><small>{caption}</small></p>'
        return markup


class _ResultWithOwnColumns(_Result):
    """A result that takes a study's own columns."""

    def with_columns(self, **columns: Any) -> Self:
        """A copy with columns of your own, such as a prediction. They are saved with it.

        Each is a dict by candidate, a function of a row, or one value for all rows. A function is
        called only for rows that are ``ok``. A column's name gives its unit, as in
        :func:`benchbook.page.show`, and an :class:`Estimate` brings its interval.
        """
        rows = self.rows()
        values = {
            name: own_columns.values_by_row(name, source, rows) for name, source in columns.items()
        }
        return self._with_values(values)

    def with_rate(self, column: str, amount: Any) -> Self:
        """A copy with a column for ``amount`` over the time per call, with its interval.

        ``amount`` is the work in one call, given in any way that :meth:`with_columns` takes.
        """
        rows = self.rows()
        amounts = own_columns.values_by_row(column, amount, rows)
        rates = [_rate(work, row) for work, row in zip(amounts, rows, strict=True)]
        return self._with_values({column: rates})

    def _with_values(self, columns: dict[str, list[Any]]) -> Self:
        """A copy with these columns, each of which replaces a study's own column of its name."""
        own = dict(self._record.columns)
        measured = {*self._columns(), *COLUMNS, "measured_at", "measured_on"} - set(own)
        for name, values in columns.items():
            for outdated in units.interval_columns(name):
                own.pop(outdated, None)
            own |= own_columns.as_columns(name, values)
        taken = sorted(measured & set(own))
        if taken:
            raise ValueError(f"the result has its own column {taken[0]!r}; choose another name")
        return type(self)(replace(self._record, columns=own))


def _rate(amount: float | None, row: Row) -> Estimate | None:
    if amount is None or row.get("median_s") is None:
        return None
    time_per_call = estimate.from_row(row, "median_s")
    return time_per_call.map(lambda seconds: amount / seconds)
