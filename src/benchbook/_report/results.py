"""The results of ``compare`` and ``sweep``, and ``load``, which reads any saved result."""

from __future__ import annotations

import math
import os
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, cast

from benchbook._core import files, stats
from benchbook._core.errors import Unavailable
from benchbook._core.machine import Machine
from benchbook._core.records import CandidateRecord, ComparisonRecord, Row, SweepRecord, plain
from benchbook._models.generate.record import GenerationRecord
from benchbook._models.tune.record import TuningRecord
from benchbook._report import units
from benchbook._report.estimate import Estimate
from benchbook._report.result import HIDDEN, _Extensible

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes

    from benchbook._models.generate.result import Generation
    from benchbook._models.tune.result import Tuning


class Comparison(_Extensible):
    """What :func:`compare` returns. It renders itself in a notebook and on a terminal."""

    _record: ComparisonRecord
    _kind = "comparison"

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

    def time(self, name: str) -> Estimate:
        """A candidate's seconds per call."""
        return self.value("median_s", candidate=self._candidate(name).name)

    def speedup(self, name: str, over: str | None = None) -> Estimate:
        """How many times as fast a candidate is as the baseline, or as ``over``."""
        candidate, other = self._candidate(name), self._candidate(over)
        if candidate.status != "ok" or other.status != "ok":
            return Estimate(math.nan)
        ratio = stats.speedup(other.rounds(), candidate.rounds(), self._record.risk)
        return Estimate(*ratio, column="speedup")

    def verdict(self, name: str, over: str | None = None) -> str:
        """``faster``, ``slower``, ``same`` or ``inconclusive``, against the baseline or ``over``.

        A candidate against itself is the ``baseline``. If either has no time, this is its status.
        """
        candidate, other = self._candidate(name), self._candidate(over)
        for each in (candidate, other):
            if each.status != "ok":
                return each.status
        if candidate is other:
            return "baseline"
        speedup = self.speedup(name, over)
        ratio = stats.Interval(speedup, speedup.low, speedup.high)
        return stats.verdict(ratio, self._record.same_within)

    def in_words(self, name: str, over: str | None = None) -> str:
        """The verdict and its figure, to follow "it is": ``2.90× faster (2.81× to 3.02×)``."""
        verdict, speedup = self.verdict(name, over), self.speedup(name, over)
        if verdict in ("faster", "slower"):
            factor = speedup if verdict == "faster" else speedup.map(lambda ratio: 1 / ratio)
            figure, interval = units.write_interval("speedup", factor, factor.low, factor.high)
            return f"{figure} {verdict} {interval}".strip()
        phrases = {
            "baseline": "the baseline",
            "same": f"as fast, within {self._record.same_within:.0%}",
            "inconclusive": f"not clearly faster or slower, at {speedup} the speed",
            "unavailable": "unavailable here",
            "mismatch": "not timed, because the output check failed",
        }
        return phrases.get(verdict, f"not timed ({verdict})")

    def leaders(self, among: Iterable[str] | None = None) -> list[str]:
        """The fastest candidate, and then any that it is not surely faster than.

        ``among`` limits the choice. The list is empty if none of them has a time.
        """
        candidates = self._record.candidates if among is None else map(self._candidate, among)
        timed = [candidate.name for candidate in candidates if candidate.status == "ok"]
        timed.sort(key=self.speedup, reverse=True)
        return [name for name in timed if self.verdict(timed[0], over=name) != "faster"]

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

    def _candidate(self, name: str | None) -> CandidateRecord:
        """The candidate of that name. None stands for the baseline, the first that was timed."""
        by_name = {candidate.name: candidate for candidate in self._record.candidates}
        if name is None:
            timed = [candidate for candidate in by_name.values() if candidate.status == "ok"]
            return (timed or self._record.candidates)[0]
        if name not in by_name:
            raise ValueError(f"there is no candidate {name!r}; choose from {list(by_name)}")
        return by_name[name]

    def _rows(self) -> list[Row]:
        return self._record.rows()

    def _columns(self) -> list[str]:
        return list(self._rows()[0])

    def _comparisons(self) -> list[ComparisonRecord]:
        return [self._record]

    def _shown(self) -> pd.DataFrame:
        return self._for_a_page(set(HIDDEN), [])

    def _caption(self) -> str:
        origin = _origin(self._record.measured_at, self.machine)
        return f"{_method([self._record])} {origin}".strip()


class Sweep(_Extensible):
    """What :func:`sweep` returns. It renders itself in a notebook and on a terminal."""

    _record: SweepRecord
    _kind = "sweep"

    @property
    def comparisons(self) -> list[Comparison | None]:
        """Each point's comparison, in order, or ``None`` where it has none."""
        return [Comparison(p.comparison) if p.comparison else None for p in self._record.points]

    def at(self, **parameters: object) -> Comparison:
        """The comparison at the one point that has these parameters, such as ``at(batch=8)``.

        If that point was unavailable, this raises :class:`Unavailable`.
        """
        wanted = plain(parameters).items()
        found = [point for point in self._record.points if wanted <= point.point.items()]
        if len(found) != 1:
            raise ValueError(f"{len(found)} points have {parameters}, where one was expected")
        (point,) = found
        if point.status == "unavailable":
            raise Unavailable(point.message)
        if point.comparison is None:
            cause = point.message or "it returned figures"
            raise ValueError(f"the point {parameters} has no comparison: {cause}")
        return Comparison(point.comparison)

    def plot(self, y: str = "median_s", x: str | None = None, **options: Any) -> Axes:
        """Draw ``y`` against ``x``, with the options of :func:`benchbook.page.plot`.

        The default ``x`` is the last parameter that varies.
        """
        from benchbook._report.plots import plot

        varied = [n for n in self._parameters() if self.table[n].astype(str).nunique() > 1]
        return plot(
            self.table, y, x or next(reversed(varied or self._parameters()), None), **options
        )

    def _keys(self) -> list[str]:
        return [*self._parameters(), "candidate"]

    def _parameters(self) -> list[str]:
        return list({name: 0 for point in self._record.points for name in point.point})

    def _rows(self) -> list[Row]:
        return self._record.rows()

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
            hidden |= set(HIDDEN) - set(self._parameters())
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
    from benchbook._models.generate.result import Generation
    from benchbook._models.tune.result import Tuning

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
