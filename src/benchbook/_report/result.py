"""What every result has: rows, a table, a rendering and a file.

pandas and matplotlib load on first use, so that a worker process never pays for them.
"""

from __future__ import annotations

import copy
import html
import os
import textwrap
from abc import ABC, abstractmethod
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

from benchbook._core import files
from benchbook._core.machine import Machine
from benchbook._core.records import COLUMNS, DETAILS, ComparisonRecord, Row, plain
from benchbook._report import estimate, own_columns, units
from benchbook._report.estimate import Estimate

if TYPE_CHECKING:
    import pandas as pd

# In the table, but too much for a page.
HIDDEN = ("median_low_s", "median_high_s", *DETAILS)
_TEXT = ("candidate", "status", "message", "verdict", "placement", "continuation")
_TERMS = {
    "error": "Error is how far an output lies from the reference, as its check measures it.",
    "first_call_s": "The first call includes any warm-up, and is not in the time per call.",
    "placement": "Placement counts the ONNX nodes that each device took, before it fused any.",
}


class _Result(ABC):
    _record: Any
    _kind: str
    #: The columns that a rendering is limited to, if any were selected.
    _selected: tuple[str, ...] = ()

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
        empty = [name for name in table if name not in _TEXT and table[name].isna().all()]
        return table.astype(dict.fromkeys(empty, float))

    def rows(self, **values: object) -> list[Row]:
        """The table's rows that have these values, as dicts. What a row lacks is ``None``.

        Each also has ``measured_at``, and the machine's description as ``measured_on``.
        """
        blank = dict.fromkeys(self._columns())
        if unknown := [name for name in values if name not in blank and name not in COLUMNS]:
            raise ValueError(f"there is no column {unknown[0]!r}; choose from {list(blank)}")
        rows = (
            blank | row | {"measured_at": when, "measured_on": str(machine)}
            for row, (machine, when) in zip(self._rows(), self._origins(), strict=True)
        )
        return [row for row in rows if all(row.get(n) == plain(v) for n, v in values.items())]

    def row(self, **values: object) -> Row:
        """The one row that has these values, such as ``row(candidate="int8")``."""
        if len(found := self.rows(**values)) != 1:
            raise ValueError(f"{len(found)} rows have {values}, where one was expected")
        return found[0]

    def value(self, column: str, **values: object) -> Estimate:
        """A number from the one row that has these values: ``value("error", candidate="int8")``."""
        return estimate.from_row(self.row(**values), column)

    def select(self, *columns: str) -> Self:
        """A copy that shows only these columns, beside each row's name, status and message.

        Its rows, its file and its download stay whole.
        """
        known = self._columns()
        unknown = [name for name in columns if name not in known and name not in COLUMNS]
        if unknown and self.rows(status="ok"):
            raise ValueError(f"there is no column {unknown[0]!r}; choose from {known}")
        selected = copy.copy(self)
        selected._selected = columns
        return selected

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write everything, raw samples included, as JSON that :func:`load` reads."""
        files.write(path, self._kind, self._record)

    @abstractmethod
    def _rows(self) -> list[Row]: ...

    @abstractmethod
    def _columns(self) -> list[str]: ...

    @abstractmethod
    def _comparisons(self) -> list[ComparisonRecord]: ...

    @abstractmethod
    def _shown(self) -> pd.DataFrame: ...

    @abstractmethod
    def _caption(self) -> str: ...

    def _keys(self) -> list[str]:
        """The columns that name a row."""
        return ["candidate"]

    def _rendered(self) -> pd.DataFrame:
        """The selected columns with their intervals, or else the usual ones."""
        if not self._selected:
            return self._shown()
        names = [*self._keys()]
        if (self.table["status"] != "ok").any():
            names.append("status")
        for column in self._selected:
            names += [column, *units.interval_columns(column)]
        names.append("message")
        return self.table[[name for name in dict.fromkeys(names) if name in self.table]]

    def _shared(self) -> pd.DataFrame:
        """The table to set beside another run's, where a candidate's name is its key."""
        return self._rendered()

    def _origins(self) -> list[tuple[Machine, str]]:
        """Where and when each row was measured."""
        record = self._comparisons()[0]
        return [(record.machine, record.measured_at)] * len(self.table)

    def _is_model(self) -> bool:
        return any(record.model for record in self._comparisons())

    def _lacks_p99(self) -> pd.Series[bool]:
        return (self.table["status"] == "ok") & self.table["p99_s"].isna()

    def _for_a_page(self, hidden: set[str], first: list[str]) -> pd.DataFrame:
        table = self.table
        deciding = ["candidate", "status", "median_s", "speedup", "verdict", "error"]
        if self._is_model():  # Whoever deploys it needs its tail latency and its memory too.
            hidden = hidden - {"p99_s", "peak_memory_bytes"}
            deciding += ["p99_s", "slowest_s"]
            if (lacking := self._lacks_p99()).any():
                hidden -= {"slowest_s"}
                table = table.assign(p99_s=table["p99_s"].astype(object).mask(lacking, "too few"))
        if (table["status"] == "ok").all():
            hidden = hidden | {"status"}
        if self._comparisons() and not self._busy():
            hidden = hidden | {"busy_share"}
        order = dict.fromkeys([*first, *deciding, *table.columns.drop("message"), "message"])
        return table[[name for name in order if name in table and name not in hidden]]

    def _busy(self) -> list[str]:
        """The warning of the busiest comparison, if any has one."""
        records = sorted(self._comparisons(), key=lambda record: -(record.busy_share or 0))
        return [text for record in records if (text := record.busy_warning())][:1]

    def _notes(self) -> list[str]:
        notes = list(dict.fromkeys(n for record in self._comparisons() for n in record.notes))
        if self._is_model() and not self._selected and self._lacks_p99().any():
            notes.append("A p99 needs 500 calls, which a long enough --budget gives.")
        return notes

    def __repr__(self) -> str:
        from benchbook._report.tables import as_text

        lines = (
            textwrap.fill(
                text, 100, subsequent_indent="  ", break_on_hyphens=False, break_long_words=False
            )
            for text in [*self._busy(), *self._notes(), self._caption()]
        )
        return "\n".join([as_text(self._rendered()), "", *lines])

    def _repr_html_(self) -> str:
        from benchbook._report.tables import as_html

        notes = "".join(f"<li>{html.escape(note)}</li>" for note in self._notes())
        notes = notes and f'<ul class="bb-notes">{notes}</ul>'
        caption = html.escape(self._caption())
        busy = "".join(f'<p class="bb-busy"><strong>{text}</strong></p>' for text in self._busy())
        table = as_html(shown := self._rendered())
        terms = [text for name, text in _TERMS.items() if name in shown and shown[name].count()]
        caption = " ".join([*terms * bool(self._comparisons()), caption])
        return f'{table}{busy}{notes}<p class="bb-caption"><small>{caption}</small></p>'


class _Extensible(_Result):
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

        ``amount`` is the work in one call, in any form that :meth:`with_columns` takes.
        """
        rows = self.rows()
        amounts = own_columns.values_by_row(column, amount, rows)
        rates = [_rate(work, row) for work, row in zip(amounts, rows, strict=True)]
        return self._with_values({column: rates})

    def _with_values(self, columns: dict[str, list[Any]]) -> Self:
        own = dict(self._record.columns)
        measured = {*self._columns(), *COLUMNS, "measured_at", "measured_on"} - set(own)
        for name, values in columns.items():
            for outdated in units.interval_columns(name):
                own.pop(outdated, None)
            own |= own_columns.as_columns(name, values)
        if taken := sorted(measured & set(own)):
            raise ValueError(f"the result has its own column {taken[0]!r}; choose another name")
        return type(self)(replace(self._record, columns=own))


def _rate(amount: float | None, row: Row) -> Estimate | None:
    if amount is None or row.get("median_s") is None:
        return None
    return estimate.from_row(row, "median_s").map(lambda seconds: amount / seconds)
