"""``--fail-slower``: find the rows that are surely slower than their baseline by over a margin."""

from collections.abc import Iterator
from dataclasses import dataclass

from benchbook._core import stats
from benchbook._core.records import CandidateRecord, ComparisonRecord


@dataclass(frozen=True)
class _Slowdown:
    """The interval of how much longer a candidate takes than its baseline."""

    candidate: str
    baseline: str
    least_percent: float
    most_percent: float

    def __str__(self) -> str:
        interval = f"{self.least_percent:.1f}% to {self.most_percent:.1f}%"
        return f"{self.candidate} takes {interval} longer than {self.baseline}"


def slower(record: ComparisonRecord, percent: float) -> list[str]:
    """The reasons that the gate fails, if it does.

    An engine that ran in the first interpreter and is lost in another, as when CUDA stops
    starting, is such a reason too.
    """
    reasons = []
    compared_any = False
    for candidate, baseline in _with_baselines(record):
        if baseline is None:
            continue
        if candidate.status == "ok":
            compared_any = True
            slowdown = _slowdown(candidate, baseline, record.risk)
            if slowdown.least_percent > percent:
                reasons.append(f"{slowdown}, beyond the {percent:g}% allowed")
        elif candidate.counterpart:
            reasons.append(f"{candidate.name} no longer runs: {candidate.message}")
    if not compared_any and not reasons:
        reasons.append("--fail-slower compared nothing; name engines that run on this machine")
    return reasons


def doubts(record: ComparisonRecord, percent: float) -> list[str]:
    """Warnings of what the gate's answer does not prove."""
    warnings = []
    for candidate, baseline in _with_baselines(record):
        if baseline and candidate.status == "ok":
            slowdown = _slowdown(candidate, baseline, record.risk)
            if slowdown.least_percent <= percent < slowdown.most_percent:
                warnings.append(f"{slowdown}, which may be beyond the {percent:g}% allowed")
        elif baseline and candidate.counterpart:
            continue  # It no longer runs, which fails the gate and leaves no doubt.
        else:
            cause = candidate.message or f"{candidate.counterpart} has no result"
            warnings.append(f"{candidate.name} was not compared: {cause}")
    busy_warning = record.busy_warning()
    if busy_warning:
        warnings.append(busy_warning)
    return warnings


def _with_baselines(
    record: ComparisonRecord,
) -> Iterator[tuple[CandidateRecord, CandidateRecord | None]]:
    """Each candidate that is not its own baseline, with its baseline if that has times.

    With several interpreters, an engine's baseline is its own row in the first interpreter.
    """
    timed = {
        candidate.name: candidate for candidate in record.candidates if candidate.status == "ok"
    }
    first_timed = next(iter(timed), "")
    for candidate in record.candidates:
        baseline = timed.get(candidate.counterpart or first_timed)
        if baseline is not candidate:
            yield candidate, baseline


def _slowdown(candidate: CandidateRecord, baseline: CandidateRecord, risk: float) -> _Slowdown:
    speedup = stats.speedup(baseline.rounds(), candidate.rounds(), risk)
    return _Slowdown(
        candidate=candidate.name,
        baseline=baseline.name,
        least_percent=100 * (1 / speedup.high - 1),
        most_percent=100 * (1 / speedup.low - 1),
    )
