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

    def rounds(self) -> list[list[float]]:
        """Each round's median, by process."""
        return [[stats.of_turn(turn, self.mix) for turn in process] for process in self.samples]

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
                row |= _figures(candidate, times[id(candidate)], ratio)
                row["busy_share"], baseline = self.busy_share, baseline or rounds
                if ratio and self.cap_s and row["verdict"] == "inconclusive":
                    said = (f"not settled: {_range(ratio)}", candidate.message)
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

    def rows(self) -> list[Row]:
        return joined([row for point in self.points for row in point.rows()], self.columns)


@dataclass(frozen=True)
class Change:
    """A sample whose answer changes: where it is, how it starts, and what becomes of it."""

    place: str
    text: str
    change: str
    held_out: bool


@dataclass(frozen=True)
class TrialRecord:
    """A configuration that was tried. A finalist has its times in the final, and so no heat."""

    name: str
    heat: ComparisonRecord | None
    lossy: bool
    spared: list[str]
    dropped: str | None
    #: The share of the answers that stay, and the ends of its interval.
    agreement: list[float] = field(default_factory=list)
    #: How many change, and of how many, in so many samples.
    answers: list[int] = field(default_factory=list)
    samples: int = 0
    held_out: bool = False
    #: In either part. Only the first are kept.
    changes: list[Change] = field(default_factory=list)
    changed_samples: int = 0


@dataclass(frozen=True)
class TuningRecord:
    """A search. The float model comes first, in the final and among the trials."""

    final: ComparisonRecord
    trials: list[TrialRecord]
    chosen: str
    folder: str
    files: list[str]
    #: The share of the answers that must stay, and what those are.
    goal: float
    unit: str
    #: The squared error of the outputs with each layer alone in int8, the largest first.
    harm: dict[str, float]
    #: What it would take to prove the goal, at the rate that was seen or else with no changes.
    samples_needed: int | None = None
    if_none_change: bool = False


@dataclass(frozen=True)
class QualityRecord:
    """An engine's predictions of a text, against the reference's."""

    same_tops: int
    positions: int
    kl: float
    perplexity: float


@dataclass(frozen=True)
class DecoderRecord:
    """What an engine's check showed."""

    lossy: bool
    quality: QualityRecord
    continuation: str
    #: What one token reads, after each length of prompt.
    read_bytes: list[int]
    on_cpu: bool


@dataclass(frozen=True)
class GenerationRecord:
    """A language model's engines. A pass of ``timing`` is laid out as :func:`phases` says."""

    timing: ComparisonRecord
    prompt_tokens: list[int]
    new_tokens: int
    decoders: dict[str, DecoderRecord]
    #: What they continue.
    opening: str
    #: The reference's.
    perplexity: float | None
    #: Bytes a second, from main memory.
    bandwidth: float
    parameters: int
    #: A study's own columns, each with a value for every row.
    columns: dict[str, list[Any]] = field(default_factory=dict)


def joined(rows: list[Row], columns: dict[str, list[Any]]) -> list[Row]:
    """The rows, with their values from a study's own columns."""
    for name, values in columns.items():
        rows = [row | {name: value} for row, value in zip(rows, values, strict=True)]
    return rows


def phases(prompts: int, new_tokens: int) -> list[tuple[slice, slice]]:
    """For each prompt, the call that reads it, and then the calls that decode."""
    starts = range(0, prompts * (1 + new_tokens), 1 + new_tokens)
    return [(slice(n, n + 1), slice(n + 1, n + 1 + new_tokens)) for n in starts]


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
    candidate: CandidateRecord, median: stats.Interval, speedup: stats.Interval | None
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
        "verdict": stats.verdict(ratio) if speedup else "baseline",
        **{f"p{percent}_s": stats.percentile(calls, percent) for percent in (50, 90, 99)},
        "slowest_s": calls[-1] if calls else None,
        "rounds": sum(map(len, candidate.samples)),
        "processes": len(candidate.samples) if candidate.isolated else 1,
        "threads": candidate.threads,
        "peak_memory_bytes": candidate.peak_memory_bytes,
    }
