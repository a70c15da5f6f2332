"""Verdicts on a Python loop within a budget, on a quiet and a bursty machine, beside peers'."""

import contextlib
import subprocess
import sys
import tempfile
import time
import timeit

import numpy as np
import pandas as pd
import pyperf
from _common import report, target
from pyperf._compare import is_significant_benchs
from torch.utils.benchmark import Timer

import benchbook as bb
from benchbook import page

TRIALS, PEER_TRIALS, BUDGET = 100, 25, 0.5
# Busy and idle in turn, for 10 to 200 ms at a time, until its parent goes.
BURSTS = """
import os, random, time
parent = os.getppid()
while os.getppid() == parent:
    end = time.perf_counter() + random.uniform(0.01, 0.2)
    while time.perf_counter() < end:
        pass
    time.sleep(random.uniform(0.01, 0.2))
"""
LOOP = "for _ in range({}): total = sum(range(200))"


def work(times):
    def run():
        for _ in range(times):
            total = sum(range(200))
        return total

    return run


def by_ratio(ratio, significant=True):
    if not significant or 1 / 1.01 <= ratio <= 1.01:
        return "neither"
    return "faster" if ratio > 1 else "slower"


def by_timeit(*counts):
    def best(function):
        timer, times, end = timeit.Timer(function), [], time.perf_counter() + BUDGET / 2
        while time.perf_counter() < end:
            times.append(timer.timeit(10))
        return min(times)

    first, second = (best(work(count)) for count in counts)
    return by_ratio(first / second)


def by_torch(*counts):
    timers = [Timer("run()", globals={"run": work(count)}) for count in counts]
    first, second = (timer.blocked_autorange(min_run_time=BUDGET / 2) for timer in timers)
    lows, highs = np.transpose([np.percentile(m.times, [25, 75]) for m in (first, second)])
    return by_ratio(first.median / second.median, max(lows) > min(highs))


def by_pyperf(*counts):
    """Five workers of five values each fill the budget. Starting them is not charged to it."""
    loops = round(BUDGET / 2 / 25 / min(timeit.repeat(work(100), number=1, repeat=50)))

    def measured(count):
        command = [sys.executable, "-m", "pyperf", "timeit", "-q", "-p5", "-n5", f"-l{loops}"]
        with tempfile.TemporaryDirectory() as folder:
            arguments = ["-o", f"{folder}/run.json", LOOP.format(count)]
            subprocess.run([*command, *arguments], check=True, capture_output=True)
            return pyperf.Benchmark.load(f"{folder}/run.json")

    first, second = map(measured, counts)
    return by_ratio(first.mean() / second.mean(), is_significant_benchs(first, second)[0])


def ours(count):
    candidates = {"first": work(100), "second": work(count)}
    return pd.DataFrame(bb.compare(candidates, BUDGET).table.iloc[1] for _ in range(TRIALS))


def score(condition, tool, same, slowed):
    return {
        "condition": condition,
        "tool": tool,
        "trials": len(same),
        "false alarms": sum(verdict in ("faster", "slower") for verdict in same),
        "slowdowns found": list(slowed).count("slower"),
        "slowdowns called faster": list(slowed).count("faster"),
    }


@contextlib.contextmanager
def bursts():
    with subprocess.Popen([sys.executable, "-c", BURSTS]) as process:
        try:
            yield
        finally:
            process.kill()


scores, targets = [], []
for condition, neighbour in {"quiet": contextlib.nullcontext, "bursty": bursts}.items():
    with neighbour():
        same, slowed = ours(100), ours(103)
        scores.append(row := score(condition, "benchbook", same["verdict"], slowed["verdict"]))
        for tool, judge in {"timeit": by_timeit, "torch": by_torch, "pyperf": by_pyperf}.items():
            pairs = [(judge(100, 100), judge(100, 103)) for _ in range(PEER_TRIALS)]
            scores.append(score(condition, tool, *zip(*pairs, strict=True)))
    targets.append(target(f"{condition}: false alarms", row["false alarms"], at_most=2))
    targets.append(target(f"{condition}: slowdowns found", row["slowdowns found"], at_least=95))
    for what, rows, true in (("identical code", same, 1), ("the slowdown", slowed, 100 / 103)):
        held = ((rows["speedup_low"] <= true) & (true <= rows["speedup_high"])).sum()
        detail = f"median speed-up {rows['speedup'].median():.4f}, true {true:.4f}"
        targets.append(target(f"{condition}: intervals that hold, {what}", held, None, 93, detail))
page.show(pd.DataFrame(scores))
report(targets)
