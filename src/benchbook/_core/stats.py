"""Times, speed-ups, their intervals and verdicts, from paired rounds."""

import functools
import itertools
import math
import statistics
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

BAND = 0.01
#: The chance that an interval misses the truth.
RISK = 0.05
# With fewer rounds, even their whole range holds the median less than 95% of the time.
MIN_ROUNDS = 6
# Few enough that each outlasts a spell of the machine's drift.
_BLOCKS = 4

#: A positive value for each round, grouped by the process that gave it.
Rounds = Sequence[Sequence[float]]


class Interval(NamedTuple):
    """An estimate with its interval."""

    value: float
    low: float
    high: float


def rounds_needed(risk: float) -> int:
    return math.ceil(math.log2(2 / risk))


def median_interval(values: Sequence[float], risk: float = RISK) -> Interval:
    """The median, between the order statistics that the sign test cannot reject."""
    n = len(values)
    if n < rounds_needed(risk):
        raise ValueError(f"a {1 - risk:.0%} interval needs {rounds_needed(risk)} rounds, not {n}")
    ordered = sorted(values)
    tail, rank = 0.0, -1
    while tail <= risk / 2:
        rank += 1
        ways = math.lgamma(n + 1) - math.lgamma(rank + 1) - math.lgamma(n - rank + 1)
        tail += math.exp(ways - n * math.log(2))
    rank = max(rank, 1)
    return Interval(statistics.median(ordered), ordered[rank - 1], ordered[-rank])


def typical(by_process: Rounds, risk: float = RISK) -> Interval:
    """The median of values that are independent from round to round, as ratios are.

    Rounds in one process share its memory layout and so its luck. With several processes
    the interval widens to cover a t interval on their medians too.
    """
    logs = [np.log(rounds) for rounds in by_process]
    value, low, high = median_interval(np.concatenate(logs).tolist(), risk)
    if len(logs) > 1:
        ends = _t_interval(logs, risk)
        low, high = min(low, ends[0]), max(high, ends[1])
    return Interval(math.exp(value), math.exp(low), math.exp(high))


def of_turn(samples: Sequence[float], mix: int) -> float:
    """A turn's typical time. Where each pass holds a mix of calls, a pass counts by its mean."""
    return statistics.median(
        samples if mix == 1 else np.reshape(samples, (-1, mix)).mean(1).tolist()
    )


def ratios(baseline: Rounds, other: Rounds) -> list[list[float]]:
    return [
        [a / b for a, b in zip(ours, theirs, strict=True)]
        for ours, theirs in zip(baseline, other, strict=True)
    ]


def speedup(baseline: Rounds, other: Rounds, risk: float = RISK) -> Interval:
    """Baseline time over the other's, from their ratios within each round."""
    return typical(ratios(baseline, other), risk)


def times(candidates: Sequence[Rounds]) -> list[Interval]:
    """Each candidate's time in a typical round, so that two times divide to their speed-up.

    A log time is fitted, by medians, as a candidate's effect plus a round's.
    """
    logs = np.log([[*itertools.chain(*rounds)] for rounds in candidates])
    effects = np.median(logs - logs[0], axis=1)
    level = np.median(np.median(logs - effects[:, None], axis=0))
    fitted = []
    for rounds, own, value in zip(candidates, logs, np.exp(effects + level).tolist(), strict=True):
        ends = [value, *typical(rounds), *map(math.exp, _under_drift(own))]
        fitted.append(Interval(value, min(ends), max(ends)))
    return fitted


def share_interval(share: float, count: float, risk: float = RISK) -> Interval:
    """Clopper and Pearson's, for a share of ``count`` independent trials, whole or not."""

    def least(hits: float) -> float:
        if hits <= 0:
            return 0.0
        # A beta distribution's quantile, on a grid that is finest near 0 and 1.
        edges = np.sin(np.linspace(0, math.pi / 2, 20_001)) ** 2
        middles = (edges[1:] + edges[:-1]) / 2
        logs = (hits - 1) * np.log(middles) + (count - hits) * np.log1p(-middles)
        mass = np.cumsum(np.exp(logs - logs.max()) * np.diff(edges))
        return float(np.interp(risk / 2 * mass[-1], mass, edges[1:]))

    return Interval(share, least(share * count), 1 - least((1 - share) * count))


def medians(groups: Sequence[np.ndarray]) -> list[float]:
    """Each group's median. On groups this small, NumPy's own takes ten times as long."""
    return [statistics.median(group.tolist()) for group in groups]


def scatter(deviations: np.ndarray) -> float:
    """A standard deviation that bursts do not sway, times what a median loses to a mean."""
    return 1.2533 * 1.4826 * float(np.median(np.abs(deviations)))


def trimmed(values: Sequence[float]) -> tuple[float, float, int]:
    """The mean without the outer tenths, its standard error times the root of the whole count,
    and the count that is kept. The error is Yuen's.

    A burst can fill one process's short stay, and would otherwise widen every later interval.
    """
    n = len(values)
    kept = sorted(values)[n // 10 : n - n // 10]
    squares = n * np.clip(values, kept[0], kept[-1]).var()
    spread = math.sqrt(n * squares / (len(kept) * max(len(kept) - 1, 1)))
    return statistics.fmean(kept), spread, len(kept)


def verdict(ratio: Interval, same_within: float = BAND) -> str:
    """Name a speed-up by where its interval lies against the band of indifference."""
    if ratio.low > 1 + BAND:
        return "faster"
    if ratio.high < 1 / (1 + BAND):
        return "slower"
    if 1 / (1 + same_within) <= ratio.low and ratio.high <= 1 + same_within:
        return "same"
    return "inconclusive"


def percentile(ordered: Sequence[float], percent: int) -> float | None:
    """The nearest-rank percentile of sorted samples, if at least five lie beyond it."""
    rank = -(-len(ordered) * percent // 100)
    return ordered[rank - 1] if len(ordered) - rank >= 5 else None


def requests_to_settle(load: float) -> float:
    """How many requests a round needs, from an empty queue, to show its steady-state waits.

    A queue forgets its start in a time that grows as 1 / (1 - load)². The factor is from simulated
    queues, in which the 99th percentile's interval then holds at least nine times in ten.
    """
    return 10 / (1 - load) ** 2 if load < 1 else math.inf


def quantile(rounds: Rounds, share: float) -> Interval:
    """Of all the values, where those of one round resemble each other, as waits in a queue do.

    The share of each round that lies below it varies, and that says how far its rank may be off.
    A long queue may come in none of the rounds, so it also widens with their own quantiles' spread.
    """
    values = np.concatenate(rounds)
    value = float(np.quantile(values, share))
    below = [np.mean(np.less_equal(each, value)) for each in rounds]
    error = max(
        float(np.std(below, ddof=1)) / math.sqrt(len(rounds)),
        math.sqrt(share * (1 - share) / len(values)),
    )
    margin = _student(len(rounds) - 1, RISK) * error
    low, high = np.quantile(values, np.clip([share - margin, share + margin], 0, 1)).tolist()
    own = np.log([np.quantile(each, share) for each in rounds])
    # One round's quantile is a rough guide to that of all. The powers come from simulated queues.
    reach = math.exp(_student(len(own) - 1, RISK) * own.std(ddof=1) / math.sqrt(len(own)))
    return Interval(value, min(low, value / reach**1.2), max(high, value * reach**3))


def _under_drift(logs: np.ndarray) -> list[float]:
    """The ends of two intervals for a median, where each round resembles the one before.

    Medians of consecutive blocks see slow drift under quick noise. A run that is short beside
    its drift needs the other, which counts the rounds for what their autocorrelation leaves.
    """
    n, centre = len(logs), float(np.median(logs))
    spread = scatter(logs - centre)
    tamed = np.clip(logs - centre, -2 * spread, 2 * spread)
    tamed -= tamed.mean()
    seen = float(tamed[1:] @ tamed[:-1] / (tamed @ tamed or 1))
    carried = max(seen + (2 + 6 * seen) / n, 0)  # A short series understates it.
    worth = max(n * (1 - carried) / (1 + carried), 1)
    margin = _student(max(round(worth), 3), RISK) * spread / math.sqrt(worth)
    return [centre - margin, centre + margin, *_t_interval(np.array_split(logs, _BLOCKS), RISK)]


def _t_interval(groups: Sequence[np.ndarray], risk: float) -> tuple[float, float]:
    centre, spread, kept = trimmed(medians(groups))
    margin = _student(kept - 1, risk) * spread / math.sqrt(len(groups))
    return centre - margin, centre + margin


@functools.cache
def _student(freedom: int, risk: float) -> float:
    """The size that Student's t exceeds with this chance, without the cost of importing SciPy.

    The angle whose tangent is t over the root of ``freedom`` has a power of its cosine as density.
    """
    angles = np.linspace(0, math.pi / 2, 20_001)
    mass = np.cumsum(np.cos((angles[1:] + angles[:-1]) / 2) ** (freedom - 1))
    return math.sqrt(freedom) * math.tan(np.interp((1 - risk) * mass[-1], mass, angles[1:]))
