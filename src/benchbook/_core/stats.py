"""Times, speed-ups, their intervals and verdicts, from paired rounds."""

import functools
import math
import statistics
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from benchbook._core import threads

#: The band of indifference: a speed-up within this share of 1 is not a difference.
BAND = 0.01
#: The chance that an interval misses the truth.
RISK = 0.05
# With fewer rounds, even their whole range holds the median less than 95% of the time.
MIN_ROUNDS = 6
# A run is cut into few enough blocks that each outlasts a spell of the machine's drift.
_BLOCKS = 4
_MIN_SAMPLES_BEYOND_PERCENTILE = 5
# For normal data: the standard deviation over the median absolute deviation, and the standard
# error of a median over that of a mean.
_SD_PER_MAD = 1.4826
_MEDIAN_ERROR_FACTOR = 1.2533

#: A positive value for each round, grouped by the process that gave it.
Rounds = Sequence[Sequence[float]]


class Interval(NamedTuple):
    """An estimate with its interval."""

    value: float
    low: float
    high: float


def rounds_needed(risk: float) -> int:
    """The fewest rounds whose range holds the true median, but for this risk."""
    return math.ceil(math.log2(2 / risk))


def median_interval(values: Sequence[float] | np.ndarray, risk: float = RISK) -> Interval:
    """The median, between the order statistics that the sign test cannot reject."""
    count = len(values)
    needed = rounds_needed(risk)
    if count < needed:
        raise ValueError(f"a {1 - risk:.0%} interval needs {needed} rounds, not {count}")
    ordered = np.sort(values)
    median = (ordered[(count - 1) // 2] + ordered[count // 2]) / 2
    # The number of values below the true median is binomial. This is its lower quantile.
    left_out = int(_scipy_special().bdtrik(risk / 2, count, 0.5))
    low = ordered[left_out]
    high = ordered[count - 1 - left_out]
    return Interval(float(median), float(low), float(high))


def typical(by_process: Rounds, risk: float = RISK) -> Interval:
    """The median of values that are independent from round to round, as ratios are.

    Rounds in one process share its memory layout, so there is variance between processes too. With
    several processes, the interval widens to cover a t interval on their medians.
    """
    logs = [np.log(rounds) for rounds in by_process]
    value, low, high = median_interval(np.concatenate(logs), risk)
    if len(logs) > 1:
        between_processes = _t_interval(logs, risk)
        low = min(low, between_processes.low)
        high = max(high, between_processes.high)
    return Interval(math.exp(value), math.exp(low), math.exp(high))


def turn_time(samples: Sequence[float], mix: int) -> float:
    """A turn's typical time. Where each pass holds a mix of calls, a pass counts by its mean."""
    if mix == 1:
        return statistics.median(samples)
    passes = np.reshape(samples, (-1, mix))
    pass_means: list[float] = passes.mean(axis=1).tolist()
    return statistics.median(pass_means)


def ratios(baseline: Rounds, other: Rounds) -> list[list[float]]:
    """The baseline's time over the other's in each round, grouped by process."""
    by_process = []
    for baseline_times, other_times in zip(baseline, other, strict=True):
        pairs = zip(baseline_times, other_times, strict=True)
        by_process.append([baseline_s / other_s for baseline_s, other_s in pairs])
    return by_process


def speedup(baseline: Rounds, other: Rounds, risk: float = RISK) -> Interval:
    """The baseline's time over the other's, from their ratios within each round."""
    return typical(ratios(baseline, other), risk)


def times(candidates: Sequence[Rounds]) -> list[Interval]:
    """Each candidate's time in a typical round, so that two times divide to their speed-up.

    A log time is fitted, by medians, as a candidate's effect plus a round's.
    """
    logs = np.log([np.concatenate(rounds) for rounds in candidates])  # Candidates × rounds.
    candidate_effects = np.median(logs - logs[0], axis=1)
    round_effects = np.median(logs - candidate_effects[:, None], axis=0)
    fitted_times = np.exp(candidate_effects + np.median(round_effects)).tolist()

    intervals = []
    for rounds, log_times, fitted in zip(candidates, logs, fitted_times, strict=True):
        if_independent = typical(rounds)
        under_drift = _median_under_drift(log_times)
        low = min(fitted, if_independent.low, math.exp(under_drift.low))
        high = max(fitted, if_independent.high, math.exp(under_drift.high))
        intervals.append(Interval(fitted, low, high))
    return intervals


def share_interval(share: float, count: float, risk: float = RISK) -> Interval:
    """The Clopper-Pearson interval for a share of ``count`` independent trials, whole or not."""

    def lower_bound(hits: float) -> float:
        if hits <= 0:
            return 0.0
        return float(_scipy_special().betaincinv(hits, count - hits + 1, risk / 2))

    hits = share * count
    misses = (1 - share) * count
    return Interval(share, lower_bound(hits), 1 - lower_bound(misses))


def medians(groups: Sequence[np.ndarray]) -> list[float]:
    """Each group's median. On groups this small, NumPy's own takes ten times as long."""
    return [statistics.median(group.tolist()) for group in groups]


def scatter(deviations: np.ndarray) -> float:
    """A standard deviation that bursts do not sway, scaled for the standard error of a median."""
    median_absolute_deviation = float(np.median(np.abs(deviations)))
    return _MEDIAN_ERROR_FACTOR * _SD_PER_MAD * median_absolute_deviation


def trimmed(values: Sequence[float]) -> tuple[float, float, int]:
    """The mean without the outer tenths, its spread, and the number of values that it keeps.

    The spread is Yuen's standard error, times the root of the whole count. The trimming is needed
    because a burst can fill one process's short stay, and would widen every later interval.
    """
    count = len(values)
    cut = count // 10
    kept = sorted(values)[cut : count - cut]
    winsorized = np.clip(values, kept[0], kept[-1])
    sum_of_squares = count * winsorized.var()
    degrees_of_freedom = max(len(kept) - 1, 1)
    squared_error = sum_of_squares / (len(kept) * degrees_of_freedom)
    return statistics.fmean(kept), math.sqrt(count * squared_error), len(kept)


def verdict(ratio: Interval, same_within: float = BAND) -> str:
    """Name a speed-up by where its interval lies against the band of indifference."""
    if ratio.low > 1 + BAND:
        return "faster"
    if ratio.high < 1 / (1 + BAND):
        return "slower"
    if 1 / (1 + same_within) <= ratio.low and ratio.high <= 1 + same_within:
        return "same"
    return "inconclusive"


def safe_side(ratio: Interval, same_within: float) -> str | None:
    """What an inconclusive speed-up still rules out: a large loss, or else a large gain.

    It is ``faster`` if the candidate is surely faster or the same, ``slower`` if it is surely
    slower or the same, and otherwise None.
    """
    if ratio.low >= 1 / (1 + same_within):
        return "faster"
    if ratio.high <= 1 + same_within:
        return "slower"
    return None


def percentile(ordered: Sequence[float], percent: int) -> float | None:
    """The nearest-rank percentile of sorted samples, if at least five lie beyond it."""
    rank = math.ceil(len(ordered) * percent / 100)
    if len(ordered) - rank < _MIN_SAMPLES_BEYOND_PERCENTILE:
        return None
    return ordered[rank - 1]


def requests_to_settle(load: float) -> float:
    """How many requests a round needs, from an empty queue, to show its steady-state waits.

    A queue forgets its start in a time that grows as 1 / (1 - load)². The factor is from simulated
    queues, in which the 99th percentile's interval then holds at least nine times in ten.
    """
    if load >= 1:
        return math.inf
    return 10 / (1 - load) ** 2


def quantile(rounds: Rounds, share: float) -> Interval:
    """A quantile of all the values, where those of one round are alike, as waits in a queue are.

    The share of each round that lies below it varies, and that says how far its rank may be off.
    A long queue may come in none of the rounds, so it also widens with their own quantiles' spread.
    """
    values = np.concatenate(rounds)
    value = float(np.quantile(values, share))
    t = t_critical(len(rounds) - 1, RISK)

    shares_below = [np.mean(np.less_equal(one_round, value)) for one_round in rounds]
    binomial_error = math.sqrt(share * (1 - share) / len(values))
    margin = t * max(_standard_error(np.array(shares_below)), binomial_error)
    share_bounds = np.clip([share - margin, share + margin], 0, 1)
    low, high = np.quantile(values, share_bounds).tolist()

    round_quantiles = [np.quantile(one_round, share) for one_round in rounds]
    factor = math.exp(t * _standard_error(np.log(round_quantiles)))
    # One round's quantile is a rough guide to that of all. The powers come from simulated queues.
    low = min(low, value / factor**1.2)
    high = max(high, value * factor**3)
    return Interval(value, low, high)


def _median_under_drift(logs: np.ndarray) -> Interval:
    """The median of a series in which each round resembles the one before.

    The interval covers two others. One is from the medians of consecutive blocks, which see slow
    drift under quick noise. A run that is short beside its drift needs the other, which is from
    the effective sample size.
    """
    by_blocks = _t_interval(np.array_split(logs, _BLOCKS), RISK)

    median = float(np.median(logs))
    deviations = logs - median
    spread = scatter(deviations)
    without_bursts = np.clip(deviations, -2 * spread, 2 * spread)
    effective_rounds = _effective_sample_size(without_bursts)
    degrees_of_freedom = max(round(effective_rounds), 3)
    margin = t_critical(degrees_of_freedom, RISK) * spread / math.sqrt(effective_rounds)

    low = min(median - margin, by_blocks.low)
    high = max(median + margin, by_blocks.high)
    return Interval(median, low, high)


def _effective_sample_size(series: np.ndarray) -> float:
    """How many independent values a series is worth, given its autocorrelation at lag 1."""
    count = len(series)
    centred = series - series.mean()
    sum_of_squares = float(centred @ centred)
    observed = 0.0
    if sum_of_squares:
        observed = float(centred[1:] @ centred[:-1]) / sum_of_squares
    bias = (2 + 6 * observed) / count  # A short series understates its autocorrelation.
    autocorrelation = max(observed + bias, 0)
    return max(count * (1 - autocorrelation) / (1 + autocorrelation), 1)


def _t_interval(groups: Sequence[np.ndarray], risk: float) -> Interval:
    """The trimmed mean of the groups' medians, with Yuen's t interval."""
    mean, spread, kept = trimmed(medians(groups))
    margin = t_critical(kept - 1, risk) * spread / math.sqrt(len(groups))
    return Interval(mean, mean - margin, mean + margin)


def _standard_error(values: np.ndarray) -> float:
    return float(values.std(ddof=1)) / math.sqrt(len(values))


def t_critical(degrees_of_freedom: int, risk: float) -> float:
    """The size that Student's t exceeds, in either direction, with this chance."""
    return float(_scipy_special().stdtrit(degrees_of_freedom, 1 - risk / 2))


@functools.cache
def _scipy_special() -> Any:
    """The module ``scipy.special``, loaded on first use so that candidates' workers go without."""
    # SciPy brings an OpenBLAS of its own, whose thread count is no candidate's.
    with threads.ignoring_new_pools():
        import scipy.special

    return scipy.special
