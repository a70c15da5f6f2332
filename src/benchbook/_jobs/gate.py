"""``--fail-slower``: which rows are surely slower than their baseline by more than a margin."""

from benchbook._core import stats
from benchbook._core.records import ComparisonRecord


def slower(record: ComparisonRecord, percent: float, interpreters: int) -> list[str]:
    """With several interpreters, each engine's baseline is its own row in the first.

    An engine that ran there and is lost in another, as when CUDA stops starting, counts too.
    """
    step = interpreters if interpreters > 1 else len(record.candidates)
    found = []
    for start in range(0, len(record.candidates), step):
        group = record.candidates[start : start + step]
        timed = [c for c in group if c.status == "ok"]
        if interpreters > 1 and group[0].status == "ok":
            found += [f"{c.name} no longer runs: {c.message}" for c in group if c.status != "ok"]
        for candidate in timed[1:]:
            ratio = stats.speedup(timed[0].rounds(), candidate.rounds())
            least, most = (100 * (1 / end - 1) for end in (ratio.high, ratio.low))
            if least > percent:
                found.append(
                    f"{candidate.name} takes {least:.1f}% to {most:.1f}% longer than "
                    f"{timed[0].name}, beyond the {percent:g}% allowed"
                )
    return found
