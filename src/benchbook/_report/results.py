"""The results of ``compare`` and ``sweep``, and ``load``, which reads any saved result."""

from __future__ import annotations

import math
import os
import warnings
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from benchbook._core import files, stats
from benchbook._core.arguments import require_amount
from benchbook._core.errors import ResultWarning, Unavailable
from benchbook._core.machine import Machine
from benchbook._core.plain_values import plain
from benchbook._core.records import CandidateRecord, ComparisonRecord, Row, SweepRecord
from benchbook._report import captions, kinds, units
from benchbook._report.estimate import Estimate
from benchbook._report.result import HIDDEN, _ResultWithOwnColumns

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes


class Comparison(_ResultWithOwnColumns):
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
        for candidate in self._record.candidates:
            rows += _sample_rows(candidate)
        return pd.DataFrame(rows, columns=["candidate", "process", "round", "loops", "time_s"])

    def time(self, name: str) -> Estimate:
        """A candidate's seconds per call."""
        candidate = self._candidate(name)
        return self.value("median_s", candidate=candidate.name)

    def speedup(self, name: str, over: str | None = None) -> Estimate:
        """How many times as fast a candidate is as the baseline, or as ``over``."""
        candidate = self._candidate(name)
        other = self._candidate(over)
        if candidate.status != "ok" or other.status != "ok":
            return Estimate(math.nan)
        ratio = stats.speedup(other.rounds(), candidate.rounds(), self._record.risk)
        return Estimate(ratio.value, ratio.low, ratio.high, column="speedup")

    def verdict(self, name: str, over: str | None = None) -> str:
        """``faster``, ``slower``, ``same`` or ``inconclusive``, against the baseline or ``over``.

        A candidate against itself is the ``baseline``. If either has no time, this is its status.
        """
        candidate = self._candidate(name)
        other = self._candidate(over)
        if candidate.status != "ok":
            return candidate.status
        if other.status != "ok":
            return other.status
        if candidate is other:
            return "baseline"
        ratio = stats.speedup(other.rounds(), candidate.rounds(), self._record.risk)
        return stats.verdict(ratio, self._record.same_within)

    def in_words(self, name: str, over: str | None = None) -> str:
        """The verdict and its figure, to follow "it is": ``2.90× faster (2.81× to 3.02×)``."""
        verdict = self.verdict(name, over)
        speedup = self.speedup(name, over)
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
        candidates = self._record.candidates
        if among is not None:
            candidates = [self._candidate(name) for name in among]
        timed = [candidate.name for candidate in candidates if candidate.status == "ok"]
        ranked = sorted(timed, key=self.speedup, reverse=True)
        return [name for name in ranked if self.verdict(ranked[0], over=name) != "faster"]

    def assert_not_slower(self, name: str, percent: float) -> None:
        """Fail a test if a candidate surely takes over ``percent`` longer than the baseline.

        It also fails if either has no time, as after a mismatch. If the interval spans the limit,
        or the machine was busy, it passes with a :class:`ResultWarning`.
        """
        __tracebackhide__ = True  # pytest then shows the caller's line.
        require_amount("percent", percent)
        baseline = self._record.candidates[0].name
        if name == baseline:
            raise ValueError(f"{name!r} is the baseline; name the candidate to hold against it")
        speedup = self.speedup(name, over=baseline)
        least_speedup = 100 / (100 + percent)
        outcome = f"Against {baseline}, {name} is {self.in_words(name, over=baseline)}"
        if math.isnan(speedup):
            raise AssertionError(f"{outcome}. {self.summary()}")
        if speedup.high < least_speedup:
            raise AssertionError(f"{outcome}, which is beyond the {percent:g}% allowed.")
        doubts = self._busy()
        if speedup.low < least_speedup:
            doubts.append(f"{outcome}, so it may be over {percent:g}% slower; time it for longer.")
        if doubts:
            warnings.warn(" ".join(doubts), ResultWarning, stacklevel=2)

    def to_markdown(self) -> str:
        """The summary, the table and the method as Markdown, as for a pull request."""
        from benchbook._report.tables import as_markdown, markdown

        method = " ".join([*self._notes(), self._caption()])
        parts = [markdown(self.summary()), as_markdown(self._rendered()), markdown(method)]
        return "\n\n".join(parts) + "\n\n"

    def summary(self) -> str:
        """The finding in words."""
        sentences = []
        verdicts = []
        failures = []
        for candidate, row in zip(self._record.candidates, self._rows(), strict=True):
            if candidate.status != "ok":
                cause = f"{candidate.status}: {candidate.message}"
                failures.append(f"{candidate.name} has no result ({cause}).")
            elif row["verdict"] == "baseline":
                time_per_call = units.duration(row["median_s"])
                sentences.append(f"{candidate.name} takes {time_per_call} per call.")
            else:
                verdicts.append(self._verdict_clause(candidate, row))
        if verdicts:
            sentences.append(f"Against it, {'; '.join(verdicts)}.")
        return " ".join([*sentences, *failures, *self._busy()])

    def plot(self, y: str = "median_s", **options: Any) -> Axes:
        """Draw a bar for each candidate, with the options of :func:`benchbook.page.plot`."""
        from benchbook._report.plots import plot

        return plot(self.table, y, **options)

    def _verdict_clause(self, candidate: CandidateRecord, row: Row) -> str:
        """A timed candidate's part of the summary: ``b is faster, at 2.00× the speed (…)``."""
        verdict = row["verdict"]
        message = row["message"]
        if verdict == "same":
            verdict = f"the same within {self._record.same_within:.0%}"
            message = candidate.message  # The row's message would give the band again.
        elif verdict == "inconclusive":
            verdict = "not clearly different"
        pace = units.pace(row["speedup"], row["speedup_low"], row["speedup_high"])
        clause = f"{candidate.name} is {verdict}, {pace}"
        if message:
            clause += f", and {message}"
        return clause

    def _candidate(self, name: str | None) -> CandidateRecord:
        """The candidate of that name. None stands for the baseline, the first that was timed."""
        if name is None:
            candidates = self._record.timed or self._record.candidates
            return candidates[0]
        by_name = {candidate.name: candidate for candidate in self._record.candidates}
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
        return self._for_a_page(hidden=set(HIDDEN), first=[])

    def _caption(self) -> str:
        sentences = captions.method([self._record])
        sentences.append(captions.origin(self._record.measured_at, self.machine))
        return " ".join(sentences)


class Sweep(_ResultWithOwnColumns):
    """What :func:`sweep` returns. It renders itself in a notebook and on a terminal."""

    _record: SweepRecord
    _kind = "sweep"

    @property
    def comparisons(self) -> list[Comparison | None]:
        """Each point's comparison, in order, or ``None`` where it has none."""
        records = [point.comparison for point in self._record.points]
        return [Comparison(record) if record else None for record in records]

    def at(self, **parameters: object) -> Comparison:
        """The comparison at the one point that has these parameters, such as ``at(batch=8)``.

        If that point was unavailable, this raises :class:`Unavailable`.
        """
        wanted = plain(parameters).items()
        matches = [point for point in self._record.points if wanted <= point.point.items()]
        if len(matches) != 1:
            raise ValueError(f"{len(matches)} points have {parameters}, where one was expected")
        point = matches[0]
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

        return plot(self.table, y, x or self._default_x(), **options)

    def _default_x(self) -> str | None:
        parameters = self._parameters()
        varied = [name for name in parameters if self.table[name].astype(str).nunique() > 1]
        choices = varied or parameters
        return choices[-1] if choices else None

    def _keys(self) -> list[str]:
        return [*self._parameters(), "candidate"]

    def _parameters(self) -> list[str]:
        """The names of all points' parameters, in the order that they first appear."""
        names = [name for point in self._record.points for name in point.point]
        return list(dict.fromkeys(names))

    def _rows(self) -> list[Row]:
        return self._record.rows()

    def _columns(self) -> list[str]:
        first = [*self._parameters(), "status", "message"]
        last = ["machine", "measured_at", "reused"]
        names = dict.fromkeys(name for row in self._rows() for name in row)
        between = [name for name in names if name not in first and name not in last]
        return [*first, *between, *last]

    def _comparisons(self) -> list[ComparisonRecord]:
        return [point.comparison for point in self._record.points if point.comparison]

    def _origins(self) -> list[tuple[Machine, str]]:
        origins = []
        for point in self._record.points:
            origins += [(point.machine, point.measured_at) for _ in point.rows()]
        return origins

    def _shown(self) -> pd.DataFrame:
        points = self._record.points
        hidden = {"reused"}
        if self._comparisons():
            hidden |= set(HIDDEN) - set(self._parameters())
        if len({point.machine.name for point in points}) < 2:
            hidden.add("machine")
        if not any(point.reused for point in points):
            hidden.add("measured_at")
        return self._for_a_page(hidden, first=self._parameters())

    def _caption(self) -> str:
        points = self._record.points
        sentences = captions.method(self._comparisons())
        reused_count = sum(point.reused for point in points)
        if reused_count:
            sentences.append(f"{reused_count} of {len(points)} points come from the store.")
        oldest_first = sorted(points, key=lambda point: point.measured_at)
        latest_by_machine = {str(point.machine): point for point in oldest_first}
        for point in latest_by_machine.values():
            sentences.append(captions.origin(point.measured_at, point.machine))
        return " ".join(sentences)


def load(path: str | os.PathLike[str]) -> Any:
    """Read a saved :class:`Comparison`, :class:`Sweep`, :class:`Tuning` or :class:`Generation`.

    A damaged file, or one from a newer release, raises ValueError.
    """
    record = files.read(path, kinds.record_types())
    return kinds.as_result(record)


def _sample_rows(candidate: CandidateRecord) -> list[tuple[str, int, int, int, float]]:
    """A candidate's rows of ``Comparison.samples``. Its rounds are numbered across processes."""
    rows = []
    round_number = 0
    for process_number, turns in enumerate(candidate.samples):
        # A candidate that is not isolated stays in one process while the others get new ones.
        process = process_number if candidate.isolated else 0
        for turn in turns:
            for seconds in turn:
                rows.append((candidate.name, process, round_number, candidate.loops, seconds))
            round_number += 1
    return rows
