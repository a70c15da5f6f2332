"""``--fail-slower``: which rows are surely slower than their baseline by more than a margin."""

from benchbook._core import stats
from benchbook._core.records import ComparisonRecord


def slower(record: ComparisonRecord, percent: float) -> list[str]:
    """With several interpreters, each engine's baseline is its own row in the first.

    An engine that ran there and is lost in another, as when CUDA stops starting, counts too.
    """
    timed = {c.name: c for c in record.candidates if c.status == "ok"}
    found = []
    for candidate in record.candidates:
        baseline = timed.get(candidate.counterpart or next(iter(timed), ""))
        if baseline is None or baseline is candidate:
            continue
        if candidate.status == "ok":
            ratio = stats.speedup(baseline.rounds(), candidate.rounds())
            least, most = (100 * (1 / end - 1) for end in (ratio.high, ratio.low))
            if least > percent:
                found.append(
                    f"{candidate.name} takes {least:.1f}% to {most:.1f}% longer than "
                    f"{baseline.name}, beyond the {percent:g}% allowed"
                )
        elif candidate.counterpart:
            found.append(f"{candidate.name} no longer runs: {candidate.message}")
    return found
