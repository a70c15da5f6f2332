"""
Why do timings lie?
===================

The usual way to compare two functions is to time one, and then the other. But a machine's
speed drifts, with its clock, its caches and whatever else it is running, and the drift is
credited to whichever function was being timed.

This study sets two traps for the usual way, and for benchbook. In the first, a function is
compared with itself, so every difference is a false alarm. In the second, two engines are
timed in one process, where each one's idle threads get in the other's way.
"""

###############################################################################
# Three stopwatches
# -----------------
#
# Each gets the same time for a pair of functions, and is used as its manual advises:
# ``timeit`` with the best of many repeats, ``torch.utils.benchmark`` with the median of
# ``blocked_autorange``. Neither gives a verdict, so they get benchbook's rule, that a
# difference must exceed 1%. For ``torch.utils.benchmark``, which reports the spread, the two
# interquartile ranges must also lie apart.

import time
import timeit

import numpy as np
import pandas as pd

import benchbook as bb
from benchbook import page

TRIALS, BUDGET = (6, 0.15) if page.quick() else (30, 0.5)


def by_timeit(first, second):
    def best(function):
        timer, times, end = timeit.Timer(function), [], time.perf_counter() + BUDGET / 2
        while time.perf_counter() < end:
            times.append(timer.timeit(10))
        return min(times)

    ratio = best(first) / best(second)
    return "faster" if ratio > 1.01 else "slower" if ratio < 1 / 1.01 else "neither"


def by_torch(first, second):
    from torch.utils.benchmark import Timer

    timers = [Timer("function()", globals={"function": f}) for f in (first, second)]
    a, b = (timer.blocked_autorange(min_run_time=BUDGET / 2) for timer in timers)
    (a_low, a_high), (b_low, b_high) = (np.percentile(m.times, [25, 75]) for m in (a, b))
    if a.median > 1.01 * b.median and a_low > b_high:
        return "faster"
    return "slower" if b.median > 1.01 * a.median and b_low > a_high else "neither"


def by_benchbook(first, second):
    return bb.compare({"first": first, "second": second}, BUDGET).table["verdict"].iloc[1]


STOPWATCHES = {"timeit": by_timeit, "torch.utils.benchmark": by_torch, "benchbook": by_benchbook}

###############################################################################
# False alarms
# ------------
#
# Each trial compares a function with itself. A stopwatch that never speaks would win that
# game, so each also has to find a real slowdown: the same work, done 103 times for 100.


def work(times):
    def run():
        for _ in range(times):
            total = sum(range(200))
        return total

    return run


def trials():
    usual, slowed = work(100), work(103)
    verdicts = {name: [] for name in STOPWATCHES}
    for _ in range(TRIALS):
        for name, judge in STOPWATCHES.items():
            verdicts[name].append((judge(usual, usual), judge(usual, slowed)))
    return verdicts


verdicts = bb.isolate(trials)
scores = pd.DataFrame(
    {
        "stopwatch": name,
        "trials": TRIALS,
        "false alarms": sum(same in ("faster", "slower") for same, _ in verdicts[name]),
        "slowdowns found": sum(slowed == "slower" for _, slowed in verdicts[name]),
        "slowdowns called faster": sum(slowed == "faster" for _, slowed in verdicts[name]),
    }
    for name in STOPWATCHES
)
page.show(scores)
page.finding(
    f"In {TRIALS} trials on identical code, the false alarms were: "
    + ", ".join(f"{row['stopwatch']} {row['false alarms']}" for _, row in scores.iterrows())
    + "."
)
page.show(
    page.plot(
        scores,
        "false alarms",
        by="stopwatch",
        label=f"false alarms in {TRIALS} trials (lower is better)",
        title="A function against itself",
    ),
)
page.download(scores, "false_alarms.csv")

###############################################################################
# Spinning threads
# ----------------
#
# Short, shuffled rounds cancel drift, but bring a trap of their own. After a call, an
# engine's threads spin for a while in case more work comes, and so take cores from the
# engine whose turn is next. Here the same matrix product is timed three ways: each engine
# alone, both in one process, and each in a process that is suspended between its turns.

SIZE = 400 if page.quick() else 1000
ENGINES = ["NumPy", "PyTorch"]


def product(engine):
    matrix = np.random.default_rng(0).random((SIZE, SIZE), np.float32)
    if engine == "PyTorch":
        import torch

        matrix = torch.from_numpy(matrix)
    return lambda: matrix @ matrix


def timed(how, engines):
    if how == "suspended":
        return bb.compare({e: bb.Isolated(product, engine=e) for e in engines}, 8 * BUDGET)
    return bb.compare({e: product(e) for e in engines}, 8 * BUDGET)


points = bb.grid(how=["alone"], engines=[[engine] for engine in ENGINES])
points += bb.grid(how=["in one process", "suspended"], engines=[ENGINES])
pools = bb.sweep(timed, points)

times = pools.table.pivot(index="candidate", columns="how", values="median_s")
page.show(
    pools,
    " ".join(
        f"{engine} takes {row['in one process'] / row['alone']:.2f}× its time alone when it "
        f"shares a process, and {row['suspended'] / row['alone']:.2f}× when the other is suspended."
        for engine, row in times.iterrows()
    ),
    pools.plot(x="how", title="One matrix product, timed three ways"),
)
page.download(pools, "thread_pools.csv")

###############################################################################
# How to read it
# --------------
#
# On a quiet machine every stopwatch can do well, so run this study again while something
# else is busy. The three ways of timing the product are themselves measured one after the
# other, so a small gap between them can be drift.
#
# For your own code, pass plain functions to ``compare`` when they use one thread or share
# one engine, and wrap each in ``Isolated`` when they bring thread pools of their own.
