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
# What to expect
# --------------
#
# Time one function again and again, and see how far its best time scatters. If the scatter is
# normal, that gives the chance that two such timings differ by more than 1%, for no reason at all.

import math
import time
import timeit

import numpy as np

import benchbook as bb
from benchbook import page

TRIALS, BUDGET = (6, 0.15) if page.quick() else (30, 0.5)


def work(times):
    def run():
        for _ in range(times):
            total = sum(range(200))
        return total

    return run


def best(function):
    timer, times, end = timeit.Timer(function), [], time.perf_counter() + BUDGET / 2
    while time.perf_counter() < end:
        times.append(timer.timeit(10))
    return min(times)


scatter = np.log([best(work(100)) for _ in range(TRIALS)]).std(ddof=1)
page.show(
    f"The best time scatters by {scatter:.2%}, so expect about "
    f"{TRIALS * math.erfc(0.005 / scatter):.0f} false alarms in {TRIALS} trials from timeit."
)

###############################################################################
# Three stopwatches
# -----------------
#
# Each gets the same time for a pair of functions, and is used as its manual advises. The other two
# give no verdict, so they get benchbook's rule, that a difference must exceed 1%. For
# ``torch.utils.benchmark``, which reports the spread, the quartiles must also lie apart.


def by_timeit(first, second):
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
    return bb.compare({"first": first, "second": second}, BUDGET).rows()[1]["verdict"]


STOPWATCHES = {"timeit": by_timeit, "torch.utils.benchmark": by_torch, "benchbook": by_benchbook}

###############################################################################
# False alarms
# ------------
#
# Each trial compares a function with itself. A stopwatch that never speaks would win that
# game, so each also has to find a real slowdown: the same work, done 103 times for 100.


def trials():
    usual, slowed = work(100), work(103)
    verdicts = {name: [] for name in STOPWATCHES}
    for _ in range(TRIALS):
        for name, judge in STOPWATCHES.items():
            verdicts[name].append((judge(usual, usual), judge(usual, slowed)))
    return verdicts


verdicts = bb.isolate(trials)
scores = [
    {
        "stopwatch": name,
        "false alarms": sum(same in ("faster", "slower") for same, _ in verdicts[name]),
        "slowdowns found": sum(slowed == "slower" for _, slowed in verdicts[name]),
        "slowdowns called faster": sum(slowed == "faster" for _, slowed in verdicts[name]),
    }
    for name in STOPWATCHES
]
alarms, found = (
    ", ".join(f"{row['stopwatch']} {row[count]}" for row in scores)
    for count in ("false alarms", "slowdowns found")
)
label = f"false alarms in {TRIALS} trials (lower is better)"
page.finding(
    f"In {TRIALS} trials on identical code, the false alarms were: {alarms}. In as many with a "
    f"real slowdown, it was found by: {found}.",
    page.plot(scores, "false alarms", by="stopwatch", label=label),
)
page.show(page.table(scores))
page.download([row | {"trials": TRIALS} for row in scores], "false_alarms.csv")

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

alone = {engine: pools.row(how="alone", candidate=engine) for engine in ENGINES}
rows = [row | page.speedup(alone[row["candidate"]], row) for row in pools.rows()[len(alone) :]]
page.show(
    pools.plot(x="how", title="One matrix product, timed three ways"),
    "These speed-ups are over the same engine's time alone, so a fair stopwatch gives 1×.",
    page.table(rows, "how", "candidate", "speedup", "median_s"),
    "As measured, each speed-up is over the first engine of its own group.",
    pools,
)
page.download(pools, "thread_pools.csv")

###############################################################################
# Why, and limits
# ---------------
#
# Drift is slow, so two turns that are milliseconds apart share it, and it drops out of their ratio.
# On a quiet machine every stopwatch can do well, so run this study again while something
# else is busy. The three ways of timing the product are themselves measured one after the
# other, so a small gap between them can be drift.
#
# For your own code, pass plain functions to ``compare`` when they use one thread or share
# one engine, and wrap each in ``Isolated`` when they bring thread pools of their own.
