"""What a measurement leaves behind: plain records, and the table rows that follow from them."""

import enum
import hashlib
import numbers
import os
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from typing import Any, Self

from benchbook._core import stats
from benchbook._core.machine import Machine

Row = dict[str, Any]

_TAIL = ("p50_s", "p90_s", "p99_s", "slowest_s")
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
#: A sweep lacks these if none of its points was measured.
COLUMNS = ("candidate", *_FIGURES)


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

    @property
    def round_count(self) -> int:
        return sum(len(process) for process in self.samples)

    def rounds(self) -> list[list[float]]:
        """Each round's median, by process."""
        return [[stats.of_turn(turn, self.mix) for turn in process] for process in self.samples]

    def validate(self) -> None:
        """Raise ValueError if the samples of a record that was read are not whole rounds."""
        if self.status != "ok":
            return
        turns = [turn for process in self.samples for turn in process]
        whole = all(self.samples) and all(turn and min(turn) > 0 for turn in turns)
        whole = whole and self.mix > 0 and not any(len(turn) % self.mix for turn in turns)
        if len(turns) < stats.MIN_ROUNDS or not whole:
            raise ValueError(f"samples must hold {stats.MIN_ROUNDS} or more rounds of times")

    def part(self, calls: slice) -> Self:
        """As if each pass had held only these calls."""
        kept = range(self.mix)[calls]
        samples = [
            [[time for n, time in enumerate(turn) if n % self.mix in kept] for turn in process]
            for process in self.samples
        ]
        return replace(self, samples=samples, mix=len(kept))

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
        if len({tuple(map(len, c.samples)) for c in self.candidates if c.status == "ok"}) > 1:
            raise ValueError("candidates do not share the same rounds")
        rounds = [sum(map(len, c.samples)) for c in self.candidates if c.status == "ok"]
        if not 0 < self.risk <= stats.RISK or (
            rounds and rounds[0] < stats.rounds_needed(self.risk)
        ):
            raise ValueError(f"risk cannot be {self.risk}")
        validate_columns(self.columns, len(self.candidates))

    def rows(self) -> list[Row]:
        """The baseline is the first candidate that was timed."""
        timed = {id(c): c.rounds() for c in self.candidates if c.status == "ok"}
        times = dict(zip(timed, stats.times([*timed.values()]) if timed else [], strict=True))
        rows, baseline = [], list[list[float]]()
        for candidate in self.candidates:
            row: Row = {"candidate": candidate.name, "status": candidate.status}
            row |= dict.fromkeys(_FIGURES) | {"message": candidate.message}
            row |= {name: getattr(candidate, name) for name in ("error", "size_bytes", "placement")}
            if rounds := timed.get(id(candidate)):
                ratio = stats.speedup(baseline, rounds, self.risk) if baseline else None
                row |= _figures(candidate, times[id(candidate)], ratio, self.same_within)
                row["busy_share"], baseline = self.busy_share, baseline or rounds
                if ratio and self.cap_s and row["verdict"] == "inconclusive":
                    said = (f"not settled: {_range(ratio)}", candidate.message)
                    row["message"] = "; ".join(filter(None, said))
                if row["verdict"] == "same" and self.same_within > stats.BAND:
                    said = (f"surely within {self.same_within:.0%}", candidate.message)
                    row["message"] = "; ".join(filter(None, said))
            rows.append(row)
        return joined(rows, self.columns)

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

    def surprises(self) -> list[str]:
        if self.status not in ("ok", "unavailable"):
            return [f"{self.status}: {self.message}"]
        candidates = self.comparison.candidates if self.comparison else []
        return [text for candidate in candidates if (text := candidate.surprise())]

    def rows(self) -> list[Row]:
        origin = {
            "machine": self.machine.name,
            "measured_at": self.measured_at,
            "reused": self.reused,
        }
        rows = []
        for result in self.comparison.rows() if self.comparison else [self.figures]:
            row = self.point | {"status": self.status, "message": self.message}
            if self.comparison:
                row |= {name: result.pop(name) for name in ("status", "message")}
            for name, value in result.items():
                # A name that is taken keeps both values, unless they say the same.
                if name in origin or (name in row and value is not None and row[name] != value):
                    row[f"{name}_result"] = value
                else:
                    row.setdefault(name, value)
            rows.append(row | origin)
        return rows


@dataclass(frozen=True)
class SweepRecord:
    """A sweep's points, in the order that they were asked for."""

    points: list[PointRecord]
    #: A study's own columns, each with a value for every row.
    columns: dict[str, list[Any]] = field(default_factory=dict)

    def validate(self) -> None:
        """Raise ValueError if a study's own columns do not fit the rows."""
        if self.columns:
            validate_columns(self.columns, sum(len(point.rows()) for point in self.points))

    def rows(self) -> list[Row]:
        return joined([row for point in self.points for row in point.rows()], self.columns)


def validate_columns(columns: dict[str, list[Any]], rows: int) -> None:
    """Raise ValueError unless each of a study's own columns has a value for every row."""
    for name, values in columns.items():
        if len(values) != rows:
            raise ValueError(f"columns.{name} must have a value for each row")


def joined(rows: list[Row], columns: dict[str, list[Any]]) -> list[Row]:
    """The rows, with their values from a study's own columns."""
    for name, values in columns.items():
        rows = [row | {name: value} for row, value in zip(rows, values, strict=True)]
    return rows


def joint_digest(parts: Iterable[str | None]) -> str | None:
    """One short hash for several. It is None if any of them is unknown."""
    listed = list(parts)
    if not listed or None in listed:
        return None
    return hashlib.sha256(repr(listed).encode()).hexdigest()[:16]


def now() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds")


def plain(value: Any) -> Any:
    """The form of a parameter or figure that a table holds and a file keeps."""
    if value is None or type(value) in (bool, int, float, str):
        return value
    if isinstance(value, float) and not isinstance(value, enum.Enum):
        return float(value)
    if isinstance(value, list | tuple | range):
        return tuple(plain(item) for item in value)
    if isinstance(value, dict):
        return {str(key): plain(item) for key, item in value.items()}
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if not isinstance(value, type) and hasattr(value, "tolist"):
        listed = value.tolist()
        return float(listed) if type(listed) is type(value) else plain(listed)  # A long double.
    if isinstance(value, numbers.Real) and type(value).__str__ is object.__str__:
        return float(value)
    if getattr(value, "__name__", None) == "<lambda>":
        return f"lambda at line {value.__code__.co_firstlineno}"
    return getattr(value, "__name__", None) or str(value)


def _range(ratio: stats.Interval) -> str:
    slowest, fastest = (
        f"{end - 1:.1%} faster" if end >= 1 else f"{1 / end - 1:.1%} slower"
        for end in (ratio.low, ratio.high)
    )
    return f"the truth lies between {slowest} and {fastest}"


def _figures(
    candidate: CandidateRecord,
    median: stats.Interval,
    speedup: stats.Interval | None,
    same_within: float,
) -> Row:
    ratio = speedup or stats.Interval(1.0, 1.0, 1.0)
    # The mean of a loop hides its slow calls, so only single calls give percentiles.
    samples = candidate.samples if candidate.loops == 1 else []
    calls = sorted(call for process in samples for turn in process for call in turn)
    return {
        "median_s": median.value,
        "median_low_s": median.low,
        "median_high_s": median.high,
        "first_call_s": candidate.first_call_s,
        "speedup": ratio.value,
        "speedup_low": ratio.low,
        "speedup_high": ratio.high,
        "verdict": stats.verdict(ratio, same_within) if speedup else "baseline",
        **{f"p{percent}_s": stats.percentile(calls, percent) for percent in (50, 90, 99)},
        "slowest_s": calls[-1] if calls else None,
        "rounds": sum(map(len, candidate.samples)),
        "processes": len(candidate.samples) if candidate.isolated else 1,
        "threads": candidate.threads,
        "peak_memory_bytes": candidate.peak_memory_bytes,
    }
