"""Speed-ups, their intervals and verdicts, from paired rounds."""

import math
import statistics
from collections.abc import Sequence
from typing import NamedTuple

BAND = 0.01
# With fewer rounds, even their whole range holds the median less than 95% of the time.
MIN_ROUNDS = 6
# Student's t at 97.5%, by degrees of freedom. In between, the larger value applies.
_T = {1: 12.707, 2: 4.303, 3: 3.183, 4: 2.777, 5: 2.571, 6: 2.447, 7: 2.365, 9: 2.263, 19: 2.094}


class Interval(NamedTuple):
    """An estimate with its 95% interval."""

    value: float
    low: float
    high: float


def median_interval(values: Sequence[float]) -> Interval:
    """The median, between the order statistics that the sign test cannot reject."""
    n = len(values)
    if n < MIN_ROUNDS:
        raise ValueError(f"a 95% interval needs {MIN_ROUNDS} rounds, not {n}")
    ordered = sorted(values)
    tail, rank = 0.0, -1
    while tail <= 0.025:
        rank += 1
        ways = math.lgamma(n + 1) - math.lgamma(rank + 1) - math.lgamma(n - rank + 1)
        tail += math.exp(ways - n * math.log(2))
    return Interval(statistics.median(ordered), ordered[rank - 1], ordered[-rank])


def typical(by_process: Sequence[Sequence[float]]) -> Interval:
    """The median of positive per-round values, grouped by the process that gave them.

    Rounds in one process share its memory layout and so its luck. With several processes
    the interval widens to cover a t interval on their medians too.
    """
    logs = [[math.log(value) for value in rounds] for rounds in by_process]
    value, low, high = median_interval([value for rounds in logs for value in rounds])
    if len(logs) > 1:
        medians = [statistics.median(rounds) for rounds in logs]
        t = _T[max(df for df in _T if df < len(medians))]
        margin = t * statistics.stdev(medians) / math.sqrt(len(medians))
        centre = statistics.fmean(medians)
        low, high = min(low, centre - margin), max(high, centre + margin)
    return Interval(math.exp(value), math.exp(low), math.exp(high))


def speedup(baseline: Sequence[Sequence[float]], other: Sequence[Sequence[float]]) -> Interval:
    """Baseline time over the other's, from their ratios within each round."""
    return typical(
        [
            [a / b for a, b in zip(ours, theirs, strict=True)]
            for ours, theirs in zip(baseline, other, strict=True)
        ]
    )


def verdict(ratio: Interval) -> str:
    """Name a speed-up by where its interval lies against the band of indifference."""
    upper, lower = 1 + BAND, 1 / (1 + BAND)
    if ratio.low > upper:
        return "faster"
    if ratio.high < lower:
        return "slower"
    return "same" if lower <= ratio.low and ratio.high <= upper else "inconclusive"


def percentile(ordered: Sequence[float], percent: int) -> float | None:
    """The nearest-rank percentile of sorted samples, if at least five lie beyond it."""
    rank = -(-len(ordered) * percent // 100)
    return ordered[rank - 1] if len(ordered) - rank >= 5 else None
