"""The results that users hold: a table, a plot, a rendering and a file.

pandas and matplotlib load on first use, so that a worker process never pays for them.
"""

from __future__ import annotations

import html
import os
import textwrap
from abc import ABC, abstractmethod
from functools import cached_property
from typing import TYPE_CHECKING, Any, cast

from benchbook._core import files
from benchbook._core.machine import Machine
from benchbook._core.records import (
    COLUMNS,
    DETAILS,
    ComparisonRecord,
    GenerationRecord,
    Row,
    SweepRecord,
    TuningRecord,
    plain,
)
from benchbook._report import units

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes

    from benchbook._report.generation import Generation
    from benchbook._report.tuning import Tuning

# In the table, but too much for a page.
_DETAILS = ("median_low_s", "median_high_s", *DETAILS)
_TEXT = ("candidate", "status", "message", "verdict", "placement", "continuation")
_TERMS = {
    "error": "Error is how far an output lies from the reference, as its check measures it.",
    "first_call_s": "The first call includes any warm-up, and is not in the time per call.",
    "placement": "Placement counts the ONNX graph's nodes that ran on each device.",
}


class _Result(ABC):
    _record: Any
    _kind: str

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

    def _shared(self) -> pd.DataFrame:
        """The table to set beside another run's, where a candidate's name is its key."""
        return self._shown()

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
        if self._is_model() and self._lacks_p99().any():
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
        return "\n".join([as_text(self._shown()), "", *lines])

    def _repr_html_(self) -> str:
        from benchbook._report.tables import as_html

        notes = "".join(f"<li>{html.escape(note)}</li>" for note in self._notes())
        notes = notes and f'<ul class="bb-notes">{notes}</ul>'
        caption = html.escape(self._caption())
        busy = "".join(f'<p class="bb-busy"><strong>{text}</strong></p>' for text in self._busy())
        table = as_html(shown := self._shown())
        terms = [text for name, text in _TERMS.items() if name in shown and shown[name].count()]
        caption = " ".join([*terms * bool(self._comparisons()), caption])
        return f'{table}{busy}{notes}<p class="bb-caption"><small>{caption}</small></p>'


class Comparison(_Result):
    """What :func:`compare` returns. It renders itself in a notebook and on a terminal."""

    _record: ComparisonRecord
    _kind = "comparison"

    def __init__(self, record: ComparisonRecord) -> None:
        self._record = record

    @property
    def machine(self) -> Machine:
        """The machine that it was measured on."""
        return self._record.machine

    @property
    def samples(self) -> pd.DataFrame:
        """Every raw sample: ``candidate``, ``process``, ``round``, ``loops`` and ``time_s``."""
        import pandas as pd

        rows = []
        for c in self._record.candidates:
            turns = ((number, turn) for number, turns in enumerate(c.samples) for turn in turns)
            for index, (process, turn) in enumerate(turns):
                rows += [(c.name, process * c.isolated, index, c.loops, time) for time in turn]
        return pd.DataFrame(rows, columns=["candidate", "process", "round", "loops", "time_s"])

    def summary(self) -> str:
        """The finding in words."""
        rows = self._rows()
        others = [row for row in rows if row["verdict"] != "baseline"]
        sentences = [
            f"{row['candidate']} takes {units.duration(row['median_s'])} per call."
            for row in rows
            if row["verdict"] == "baseline"
        ]
        if timed := [_verdict(row) for row in others if row["status"] == "ok"]:
            sentences.append(f"Against it, {'; '.join(timed)}.")
        for row in others:
            if row["status"] != "ok":
                cause = f"{row['status']}: {row['message']}"
                sentences.append(f"{row['candidate']} has no result ({cause}).")
        return " ".join([*sentences, *self._busy()])

    def plot(self, y: str = "median_s", **options: Any) -> Axes:
        """Draw a bar for each candidate, with the options of :func:`benchbook.page.plot`."""
        from benchbook._report.plots import plot

        return plot(self.table, y, **options)

    def _rows(self) -> list[Row]:
        return self._record.rows()

    def _columns(self) -> list[str]:
        return list(self._rows()[0])

    def _comparisons(self) -> list[ComparisonRecord]:
        return [self._record]

    def _shown(self) -> pd.DataFrame:
        return self._for_a_page(set(_DETAILS), [])

    def _caption(self) -> str:
        origin = _origin(self._record.measured_at, self.machine)
        return f"{_method([self._record])} {origin}".strip()


class Sweep(_Result):
    """What :func:`sweep` returns. It renders itself in a notebook and on a terminal."""

    _record: SweepRecord
    _kind = "sweep"

    def __init__(self, record: SweepRecord) -> None:
        self._record = record

    @property
    def comparisons(self) -> list[Comparison | None]:
        """Each point's comparison, in order, or ``None`` where it has none."""
        return [Comparison(p.comparison) if p.comparison else None for p in self._record.points]

    def plot(self, y: str = "median_s", x: str | None = None, **options: Any) -> Axes:
        """Draw ``y`` against ``x``, with the options of :func:`benchbook.page.plot`.

        The default ``x`` is the last parameter that varies.
        """
        from benchbook._report.plots import plot

        varied = [n for n in self._parameters() if self.table[n].astype(str).nunique() > 1]
        return plot(
            self.table, y, x or next(reversed(varied or self._parameters()), None), **options
        )

    def _parameters(self) -> list[str]:
        return list({name: 0 for point in self._record.points for name in point.point})

    def _rows(self) -> list[Row]:
        return [row for point in self._record.points for row in point.rows()]

    def _columns(self) -> list[str]:
        first, last = (
            [*self._parameters(), "status", "message"],
            ["machine", "measured_at", "reused"],
        )
        names = dict.fromkeys(name for row in self._rows() for name in row)
        return [*first, *(name for name in names if name not in first + last), *last]

    def _comparisons(self) -> list[ComparisonRecord]:
        return [point.comparison for point in self._record.points if point.comparison]

    def _origins(self) -> list[tuple[Machine, str]]:
        return [(p.machine, p.measured_at) for p in self._record.points for _ in p.rows()]

    def _shown(self) -> pd.DataFrame:
        points = self._record.points
        hidden = {"reused"}
        if any(point.comparison for point in points):
            hidden |= set(_DETAILS) - set(self._parameters())
        if len({point.machine.name for point in points}) < 2:
            hidden.add("machine")
        if not any(point.reused for point in points):
            hidden.add("measured_at")
        return self._for_a_page(hidden, self._parameters())

    def _caption(self) -> str:
        points = self._record.points
        parts = [_method(self._comparisons())]
        if reused := sum(point.reused for point in points):
            parts.append(f"{reused} of {len(points)} points come from the store.")
        latest = {str(p.machine): p for p in sorted(points, key=lambda p: p.measured_at)}
        parts += [_origin(point.measured_at, point.machine) for point in latest.values()]
        return " ".join(parts).strip()


def load(path: str | os.PathLike[str]) -> Comparison | Sweep | Tuning | Generation:
    """Read a saved result. A damaged file, or one from a newer release, raises ValueError."""
    return wrapped(files.read(path, kinds()))


def kinds() -> dict[str, type[Any]]:
    """The record of each format."""
    return {result._kind: record for record, result in _results().items()}


def wrapped(record: object) -> Comparison | Sweep | Tuning | Generation:
    return cast("Comparison | Sweep | Tuning | Generation", _results()[type(record)](record))


def _results() -> dict[type[Any], Any]:
    from benchbook._report.generation import Generation
    from benchbook._report.tuning import Tuning

    return {
        ComparisonRecord: Comparison,
        SweepRecord: Sweep,
        TuningRecord: Tuning,
        GenerationRecord: Generation,
    }


def _verdict(row: Row) -> str:
    said = {"same": "the same within 1%", "inconclusive": "not clearly different"}
    pace = units.pace(*(row[f"speedup{end}"] for end in ("", "_low", "_high")))
    verdict = said.get(row["verdict"], row["verdict"])
    doubt = f", and {row['message']}" if row["message"] else ""
    return f"{row['candidate']} is {verdict}, {pace}{doubt}"


def _method(comparisons: list[ComparisonRecord]) -> str:
    timed = [c for record in comparisons for c in record.candidates if c.status == "ok"]
    if not timed:
        return ""
    rounds = _span([sum(map(len, c.samples)) for c in timed])
    text = f"Medians of {rounds} paired rounds, with 95% intervals."
    if caps := [record.cap_s for record in comparisons if record.cap_s]:
        text += f" Timing stops when the verdicts are settled, or at a cap of {max(caps):g} s."
    if processes := [len(c.samples) for c in timed if c.isolated]:
        threads = _span([c.threads for c in timed if c.threads]) or "not known"
        text += f" Processes for each isolated candidate: {_span(processes)}; threads: {threads}."
        if min(processes) == 1:
            text += " With one process, an interval leaves out the spread between processes."
    return text


def _span(values: list[int]) -> str:
    ends = {min(values), max(values)} if values else set()
    return " to ".join(f"{value:,}" for value in sorted(ends))


def _origin(measured_at: str, machine: Machine) -> str:
    return f"Measured {units.moment(measured_at)} on {machine}."
