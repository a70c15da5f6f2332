"""What a measurement leaves behind: plain records, and the table rows that follow from them."""

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from typing import Any, Self

from benchbook._core import stats
from benchbook._core.machine import Machine

Row = dict[str, Any]

_TAIL = ("p50_s", "p90_s", "p99_s", "slowest_s")
#: The columns that a table has, but a page usually leaves out.
DETAILS = (*_TAIL, "rounds", "processes", "threads", "peak_memory_bytes")
_FIGURES = (
    "median_s",
    "median_low_s",
    "median_high_s",
    "first_call_s",
    "speedup",
    "speedup_low",
    "speedup_high",
    "verdict",
    "error",
    *DETAILS,
    "size_bytes",
    "placement",
    "busy_share",
)
#: A comparison's columns. A sweep lacks these if none of its points was measured.
COLUMNS = ("candidate", *_FIGURES)
# Every row of a sweep has these beside its parameters.
POINT_COLUMNS = ("status", "message", "machine", "measured_at", "reused")


class MethodNote(str):
    """A note that only tells how a result was made. A command prints it only with ``--verbose``."""


@dataclass(frozen=True)
class CandidateRecord:
    """One candidate's outcome. Only one that is ``ok`` has samples."""

    name: str
    status: str
    message: str | None = None
    expected: str = "ok"
    first_call_s: float | None = None
    error: float | None = None
    #: Calls in each sample.
    loops: int = 1
    #: Seconds per call, by process, then round, then sample.
    samples: list[list[list[float]]] = field(default_factory=list)
    isolated: bool = False
    threads: int | None = None
    peak_memory_bytes: int | None = None
    #: The size of the model file that it ran.
    size_bytes: int | None = None
    #: Where the nodes of its ONNX Runtime sessions ran.
    placement: str | None = None
    #: Seconds per call by operator, from a profiled run after the timing.
    operators: dict[str, float] = field(default_factory=dict)
    #: In a comparison of interpreters, the row of the same work in the first one.
    counterpart: str | None = None
    #: The samples of a turn are passes over this many different calls.
    mix: int = 1
    #: The count of a model's inputs in each call. A speed-up is for the same number of them.
    batch: int = 1

    @property
    def round_count(self) -> int:
        return sum(len(process) for process in self.samples)

    def rounds(self) -> list[list[float]]:
        """Each round's median, by process."""
        return [[stats.turn_time(turn, self.mix) for turn in process] for process in self.samples]

    def validate(self) -> None:
        """Raise ValueError if the samples of a record that was read are not whole rounds."""
        if self.status != "ok":
            return
        if self.round_count < stats.MIN_ROUNDS or not self._has_whole_rounds():
            raise ValueError(f"samples must hold {stats.MIN_ROUNDS} or more rounds of times")

    def _has_whole_rounds(self) -> bool:
        """Whether every process has rounds, and every round has whole passes of positive times."""
        if self.mix < 1 or self.batch < 1 or not all(self.samples):
            return False
        turns = [turn for process in self.samples for turn in process]
        return all(turn and min(turn) > 0 and len(turn) % self.mix == 0 for turn in turns)

    def part(self, calls: slice) -> Self:
        """A copy of the record, as if each pass had held only these calls."""
        kept_calls = range(self.mix)[calls]

        def kept_samples(turn: list[float]) -> list[float]:
            return [time for index, time in enumerate(turn) if index % self.mix in kept_calls]

        samples = [[kept_samples(turn) for turn in process] for process in self.samples]
        return replace(self, samples=samples, mix=len(kept_calls))

    def surprise(self) -> str | None:
        """What to warn of, if this is not the status that the study expected."""
        if self.status in (self.expected, "unavailable", "simulated"):
            return None
        if self.expected == "ok":
            return f"candidate {self.name!r}: {self.status}: {self.message}"
        return f"candidate {self.name!r}: {self.status}, but {self.expected} was expected"


@dataclass(frozen=True)
class ComparisonRecord:
    """Candidates that were timed in the same rounds."""

    candidates: list[CandidateRecord]
    budget_s: float
    machine: Machine
    measured_at: str
    notes: list[str] = field(default_factory=list)
    #: The model, where the candidates are engines that ran one.
    model: str | None = None
    #: With no budget given, the seconds that it could take. ``budget_s`` is then those timed.
    cap_s: float | None = None
    #: The chance that a speed-up's interval misses, less what earlier looks at it had spent.
    risk: float = stats.RISK
    #: The share of the CPUs' time that went to other work, and whether that was enough to matter.
    busy_share: float | None = None
    busy: bool = False
    #: A hash of the model's content and of its inputs. Runs are ranked only if theirs are equal.
    digest: str | None = None
    #: A study's own columns, each with a value for every row.
    columns: dict[str, list[Any]] = field(default_factory=dict)
    #: The shapes of the model's inputs that were timed, for people to read.
    inputs: str | None = None
    #: Whether some of its models had no common reference, and so were checked only by themselves.
    checked_apart: bool = False
    #: Two candidates that are surely within this share of each other count as the same.
    same_within: float = stats.BAND

    @property
    def timed(self) -> list[CandidateRecord]:
        """The candidates that have samples. The first of them is the baseline."""
        return [candidate for candidate in self.candidates if candidate.status == "ok"]

    def validate(self) -> None:
        """Raise ValueError if the parts of a record that was read do not fit together."""
        if not self.candidates:
            raise ValueError("candidates has no baseline")
        rounds_by_process = {tuple(map(len, candidate.samples)) for candidate in self.timed}
        if len(rounds_by_process) > 1:
            raise ValueError("candidates do not share the same rounds")
        if not self._has_possible_risk():
            raise ValueError(f"risk cannot be {self.risk}")
        validate_columns(self.columns, len(self.candidates))

    def _has_possible_risk(self) -> bool:
        """Whether the risk is in range, and the rounds are enough for an interval at that risk."""
        if not 0 < self.risk <= stats.RISK:
            return False
        rounds_needed = stats.rounds_needed(self.risk)
        return all(candidate.round_count >= rounds_needed for candidate in self.timed)

    def rows(self) -> list[Row]:
        """A row for each candidate. The baseline is the first candidate that was timed."""
        rows = [_untimed_row(candidate) for candidate in self.candidates]
        timed_rows = [row for row in rows if row["status"] == "ok"]
        for row, figures in zip(timed_rows, self._timed_figures(), strict=True):
            row.update(figures)
        return with_own_columns(rows, self.columns)

    def _timed_figures(self) -> list[Row]:
        """For each candidate that was timed, the cells that follow from the timing."""
        if not self.timed:
            return []
        rounds = [candidate.rounds() for candidate in self.timed]
        times = stats.times(rounds)
        all_figures = []
        for index, candidate in enumerate(self.timed):
            figures = _time_figures(candidate, times[index])
            figures["busy_share"] = self.busy_share
            if index == 0:
                figures.update(speedup=1.0, speedup_low=1.0, speedup_high=1.0, verdict="baseline")
            else:
                by_call = stats.speedup(rounds[0], rounds[index], self.risk)
                more_work = candidate.batch / self.timed[0].batch
                speedup = stats.Interval(*(ratio * more_work for ratio in by_call))
                figures |= self._speedup_figures(candidate, speedup)
            all_figures.append(figures)
        return all_figures

    def _speedup_figures(self, candidate: CandidateRecord, speedup: stats.Interval) -> Row:
        verdict = stats.verdict(speedup, self.same_within)
        figures: Row = {
            "speedup": speedup.value,
            "speedup_low": speedup.low,
            "speedup_high": speedup.high,
            "verdict": verdict,
        }
        remark = self._remark_on(verdict, speedup)
        if remark:
            figures["message"] = f"{remark}; {candidate.message}" if candidate.message else remark
        return figures

    def _remark_on(self, verdict: str, speedup: stats.Interval) -> str | None:
        """What a row's message says of a verdict that hit the cap, or that has a wider band."""
        if verdict == "inconclusive" and self.cap_s:
            slowest = _as_change(speedup.low)
            fastest = _as_change(speedup.high)
            known = "not settled"
            side = stats.safe_side(speedup, self.same_within)
            if side and self.same_within > stats.BAND:
                known = f"surely {side} or within {self.same_within:.0%}"
            return f"{known}: the truth lies between {slowest} and {fastest}"
        if verdict == "same" and self.same_within > stats.BAND:
            return f"surely within {self.same_within:.0%}"
        return None

    def busy_warning(self) -> str | None:
        if not self.busy or self.busy_share is None:
            return None
        return (
            f"The machine was busy: other work took {self.busy_share:.0%} of its CPU time, "
            "which can change these results. Measure again when it is quiet."
        )


@dataclass(frozen=True)
class PointRecord:
    """One point of a sweep. An ``ok`` one holds a comparison or figures."""

    point: dict[str, Any]
    status: str
    machine: Machine
    measured_at: str
    message: str | None = None
    trace: str = ""
    comparison: ComparisonRecord | None = None
    figures: dict[str, Any] = field(default_factory=dict)
    reused: bool = False

    def validate(self) -> None:
        """Raise ValueError if a parameter of a record that was read has the name of a column."""
        taken = [name for name in self.point if name in POINT_COLUMNS]
        if taken:
            raise ValueError(f"point cannot have a parameter named {taken[0]!r}")

    def surprises(self) -> list[str]:
        """What to warn of: the point's failure, or its candidates' unexpected statuses."""
        if self.status not in ("ok", "unavailable"):
            return [f"{self.status}: {self.message}"]
        if self.comparison is None:
            return []
        warnings = [candidate.surprise() for candidate in self.comparison.candidates]
        return [warning for warning in warnings if warning]

    def rows(self) -> list[Row]:
        """A row for each candidate of the point's comparison, or else one row of its figures."""
        if self.comparison is None:
            return [self._row(self.status, self.message, self.figures)]
        rows = []
        for figures in self.comparison.rows():
            status = figures.pop("status")
            message = figures.pop("message")
            rows.append(self._row(status, message, figures))
        return rows

    def _row(self, status: str, message: str | None, figures: Row) -> Row:
        origin = {
            "machine": self.machine.name,
            "measured_at": self.measured_at,
            "reused": self.reused,
        }
        row = self.point | {"status": status, "message": message}
        for name, value in figures.items():
            # A name that is taken keeps both values, unless they say the same.
            disagrees = name in row and value is not None and row[name] != value
            if disagrees or name in origin:
                row[f"{name}_result"] = value
            else:
                row.setdefault(name, value)
        return row | origin


@dataclass(frozen=True)
class SweepRecord:
    """A sweep's points, in the order that they were asked for."""

    points: list[PointRecord]
    #: A study's own columns, each with a value for every row.
    columns: dict[str, list[Any]] = field(default_factory=dict)

    def validate(self) -> None:
        """Raise ValueError if a study's own columns do not fit the rows."""
        if self.columns:
            row_count = sum(len(point.rows()) for point in self.points)
            validate_columns(self.columns, row_count)

    def rows(self) -> list[Row]:
        rows = [row for point in self.points for row in point.rows()]
        return with_own_columns(rows, self.columns)


def validate_columns(columns: dict[str, list[Any]], rows: int) -> None:
    """Raise ValueError unless each of a study's own columns has a value for every row."""
    for name, values in columns.items():
        if len(values) != rows:
            raise ValueError(f"columns.{name} must have a value for each row")


def with_own_columns(rows: list[Row], columns: dict[str, list[Any]]) -> list[Row]:
    """The rows, with their values from a study's own columns."""
    for name, values in columns.items():
        rows = [row | {name: value} for row, value in zip(rows, values, strict=True)]
    return rows


def throughput(row: Row, batch: int) -> Row:
    """The columns of the samples a second, for a row whose every call takes ``batch`` of them."""
    times = {"": row["median_s"], "_low": row["median_high_s"], "_high": row["median_low_s"]}
    columns: Row = {"batch": batch}
    for ending, seconds in times.items():
        columns[f"samples_per_s{ending}"] = batch / seconds if seconds else None
    return columns


def joint_digest(parts: Iterable[str | None]) -> str | None:
    """One short hash for several. It is None if any of them is unknown."""
    listed = list(parts)
    if not listed or None in listed:
        return None
    return hashlib.sha256(repr(listed).encode()).hexdigest()[:16]


def now() -> str:
    """The present time, as a record's ``measured_at`` holds it."""
    return datetime.now(UTC).isoformat(timespec="seconds")


def _as_change(speedup: float) -> str:
    if speedup >= 1:
        return f"{speedup - 1:.1%} faster"
    return f"{1 / speedup - 1:.1%} slower"


def _untimed_row(candidate: CandidateRecord) -> Row:
    """A candidate's row with every column in order, and None for all that the timing gives."""
    row: Row = {"candidate": candidate.name, "status": candidate.status}
    row |= dict.fromkeys(_FIGURES)
    row["error"] = candidate.error
    row["size_bytes"] = candidate.size_bytes
    row["placement"] = candidate.placement
    row["message"] = candidate.message
    return row


def _time_figures(candidate: CandidateRecord, median: stats.Interval) -> Row:
    # The mean of a loop hides its slow calls, so only single calls give percentiles.
    samples = candidate.samples if candidate.loops == 1 else []
    calls = sorted(call for process in samples for turn in process for call in turn)
    return {
        "median_s": median.value,
        "median_low_s": median.low,
        "median_high_s": median.high,
        "first_call_s": candidate.first_call_s,
        "p50_s": stats.percentile(calls, 50),
        "p90_s": stats.percentile(calls, 90),
        "p99_s": stats.percentile(calls, 99),
        "slowest_s": calls[-1] if calls else None,
        "rounds": candidate.round_count,
        "processes": len(candidate.samples) if candidate.isolated else 1,
        "threads": candidate.threads,
        "peak_memory_bytes": candidate.peak_memory_bytes,
    }
