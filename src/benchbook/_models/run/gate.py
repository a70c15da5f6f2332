"""``--fail-slower``: which rows are surely slower than their baseline by more than a margin."""

from collections.abc import Iterator

from benchbook._core import stats
from benchbook._core.records import CandidateRecord, ComparisonRecord


def slower(record: ComparisonRecord, percent: float) -> list[str]:
    """Why the gate fails. An engine that ran in the first interpreter and is lost in another,
    as when CUDA stops starting, counts too."""
    found, compared = [], False
    for candidate, baseline in _pairs(record):
        if baseline and candidate.status == "ok":
            least, _, text = _longer(candidate, baseline, record.risk)
            found += [f"{text}, beyond the {percent:g}% allowed"] if least > percent else []
            compared = True
        elif baseline and candidate.counterpart:
            found.append(f"{candidate.name} no longer runs: {candidate.message}")
    if not compared and not found:
        found.append("--fail-slower compared nothing; name engines that run on this machine")
    return found


def doubts(record: ComparisonRecord, percent: float) -> list[str]:
    """What the gate's answer does not prove."""
    found = []
    for candidate, baseline in _pairs(record):
        if baseline and candidate.status == "ok":
            least, most, text = _longer(candidate, baseline, record.risk)
            if least <= percent < most:
                found.append(f"{text}, which may be beyond the {percent:g}% allowed")
        elif not (baseline and candidate.counterpart):
            cause = candidate.message or f"{candidate.counterpart} has no result"
            found.append(f"{candidate.name} was not compared: {cause}")
    return [*found, *filter(None, [record.busy_warning()])]


def _pairs(record: ComparisonRecord) -> Iterator[tuple[CandidateRecord, CandidateRecord | None]]:
    """With several interpreters, each engine's baseline is its own row in the first."""
    timed = {c.name: c for c in record.candidates if c.status == "ok"}
    for candidate in record.candidates:
        baseline = timed.get(candidate.counterpart or next(iter(timed), ""))
        if baseline is not candidate:
            yield candidate, baseline


def _longer(
    candidate: CandidateRecord, baseline: CandidateRecord, risk: float
) -> tuple[float, float, str]:
    ratio = stats.speedup(baseline.rounds(), candidate.rounds(), risk)
    least, most = (100 * (1 / end - 1) for end in (ratio.high, ratio.low))
    text = f"{candidate.name} takes {least:.1f}% to {most:.1f}% longer than {baseline.name}"
    return least, most, text
