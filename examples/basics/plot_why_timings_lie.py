"""
Why do timings lie?
===================

The usual way to compare two functions is to time one, and then the other. But a machine's speed
drifts, with its clock, its caches and whatever else it is running. The drift is then credited to
whichever function was being timed.

This study measures that drift, and predicts how often it will fool a stopwatch. Then it has three
stopwatches compare a function with itself, so that every difference they report is a false alarm.
"""

###############################################################################
# The function
# ------------
#
# It is plain Python on one thread, and does exactly the same work in every call.

import itertools
import time
import timeit

import numpy as np

import benchbook as bb
from benchbook import page

# A quick build of this site uses small sizes, only to show that the study runs.
TRIALS = 3 if page.quick() else 30
SECONDS = 0.3  # What a stopwatch may spend on comparing two functions.
THRESHOLD = 1.01  # A difference counts if it is more than 1%.


def make_function(repeats):
    """Return a function whose work is in proportion to ``repeats``."""

    def function():
        for _ in range(repeats):
            total = sum(range(200))
        return total

    return function


usual = make_function(100)

###############################################################################
# What to expect
# --------------
#
# ``timeit``'s manual advises taking the best of many runs. If that removed the noise, the best time
# would be the same whenever we measured it. So, as a pilot run, we measure it again and again.
# Wherever two neighbouring measurements differ by more than 1%, a comparison would have raised a
# false alarm.


def best_time(function):
    """Return the seconds per call in the quickest of many short runs."""
    calls = 10
    timer = timeit.Timer(function)
    deadline = time.perf_counter() + SECONDS / 2
    run_times = []
    while time.perf_counter() < deadline:
        run_times.append(timer.timeit(calls))
    return min(run_times) / calls


def judge(first_time, second_time):
    """Say how the second time compares with the first."""
    if first_time > THRESHOLD * second_time:
        return "faster"
    if second_time > THRESHOLD * first_time:
        return "slower"
    return "same"


best_times = [best_time(usual) for _ in range(TRIALS + 1)]
neighbours = [judge(first, second) for first, second in itertools.pairwise(best_times)]
predicted_alarms = TRIALS - neighbours.count("same")

drift = [
    {"measurement": number, "slowdown_share": seconds / min(best_times) - 1}
    for number, seconds in enumerate(best_times, start=1)
]
page.show(
    page.plot(drift, "slowdown_share", x="measurement", label="slower than the quickest"),
    f"Neighbouring measurements differ by more than 1% in {predicted_alarms} of {TRIALS} pairs, "
    "so expect roughly as many false alarms from timeit.",
)

###############################################################################
# Three stopwatches
# -----------------
#
# The first two time one function and then the other. They give no verdict of their own, so we apply
# the 1% rule to their times. ``torch.utils.benchmark`` also reports the spread of its runs, so
# there the two interquartile ranges must lie apart too.
#
# benchbook differs in two ways. It alternates between the functions in short rounds, and takes the
# ratio of their times within each round. And it reports a difference only if the 95% confidence
# interval of that ratio lies wholly beyond 1%.


def with_timeit(first, second):
    """Compare the best times."""
    return judge(best_time(first), best_time(second))


def torch_quartiles(function):
    """Return the lower and the upper quartile of the seconds per call."""
    from torch.utils.benchmark import Timer

    timer = Timer("function()", globals={"function": function})
    measurement = timer.blocked_autorange(min_run_time=SECONDS / 2)
    return np.percentile(measurement.times, [25, 75])


def with_torch(first, second):
    """Compare the interquartile ranges, which must not overlap."""
    first_low, first_high = torch_quartiles(first)
    second_low, second_high = torch_quartiles(second)
    if first_low <= second_high and second_low <= first_high:
        return "same"
    first_middle = (first_low + first_high) / 2
    second_middle = (second_low + second_high) / 2
    return judge(first_middle, second_middle)


def with_benchbook(first, second):
    """Compare the two in alternating rounds."""
    result = bb.compare({"first": first, "second": second}, budget=SECONDS)
    return result.verdict("second")


STOPWATCHES = {
    "timeit": with_timeit,
    "torch.utils.benchmark": with_torch,
    "benchbook": with_benchbook,
}

###############################################################################
# The measurement
# ---------------
#
# A stopwatch that never reports anything would have no false alarms. So in each trial it must also
# find a real slowdown, in a function that does 3% more work. The stopwatches take turns, and so
# meet the same drift. ``bb.isolate`` calls a function in a fresh process, and returns its value.

slowed = make_function(103)


def run_trials():
    """Count each stopwatch's false alarms, and the real slowdowns that it finds."""
    false_alarms = dict.fromkeys(STOPWATCHES, 0)
    found = dict.fromkeys(STOPWATCHES, 0)
    for _ in range(TRIALS):
        for name, stopwatch in STOPWATCHES.items():
            if stopwatch(usual, usual) in ("faster", "slower"):
                false_alarms[name] += 1
            if stopwatch(usual, slowed) == "slower":
                found[name] += 1
    return false_alarms, found


false_alarms, found = bb.isolate(run_trials)

###############################################################################
# The answer
# ----------
#
# Counts from so few trials are rough, so a gap of one or two false alarms is not taken as a
# difference. ``page.finding`` shows the answer.


def answer(false_alarms, found, trials):
    """Say whether drift fooled the usual stopwatch, and give every stopwatch's false alarms."""
    if false_alarms["timeit"] > false_alarms["benchbook"] + 2:
        lead = "Because the machine's speed drifts between one timing and the next."
    elif any(false_alarms.values()):
        lead = "Because of drift and noise, though this run does not show that alternating helps."
    else:
        lead = "They lie when the machine's speed drifts, and in this run it held steady."
    return (
        f"{lead} Of {trials} trials, timeit called a function different from itself in "
        f"{false_alarms['timeit']}, and torch.utils.benchmark in "
        f"{false_alarms['torch.utils.benchmark']}. benchbook did so in "
        f"{false_alarms['benchbook']}. The three found a real slowdown in {found['timeit']}, "
        f"{found['torch.utils.benchmark']} and {found['benchbook']}."
    )


predictions = {"timeit": predicted_alarms}
scores = [
    {
        "stopwatch": name,
        "trials": TRIALS,
        "false_alarms": false_alarms[name],
        "predicted_false_alarms": predictions.get(name),
        "real_slowdowns_found": found[name],
    }
    for name in STOPWATCHES
]
chart = page.plot(
    scores,
    "false_alarms",
    by="stopwatch",
    predicted="predicted_false_alarms",
    label=f"false alarms in {TRIALS} trials (lower is better)",
)
page.finding(answer(false_alarms, found, TRIALS), chart)
page.show(page.table(scores), f"Measured on {bb.machine()}.")
page.download({"stopwatches": scores, "drift": drift}, "false_alarms.csv")

###############################################################################
# Why, and limits
# ---------------
#
# Drift is slow. Two calls that are a millisecond apart share it, so it cancels in their ratio. Two
# timings that each take hundreds of milliseconds do not share it. The confidence interval guards
# against the noise that is left, and this study does not separate the two effects.
#
# Alternating has a trap of its own. After a call, the threads of PyTorch or ONNX Runtime spin for a
# while in case more work comes, and take cores from whoever is timed next. So a study that compares
# engines wraps each in ``bb.Isolated``. It gives the engine a process that is suspended between its
# turns, while ``bb.isolate`` makes just one call in a fresh process.
#
# Try it yourself
# ---------------
#
# Run this study again while something else keeps the machine busy, such as a compiler. Or change
# ``make_function(103)`` to ``make_function(102)``. The nearer a slowdown is to the 1% threshold,
# the more often an honest stopwatch has to say that it cannot tell.
