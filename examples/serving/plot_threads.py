"""
One worker with many threads, or many workers with one each?
============================================================

A server can give all its cores to one request at a time, or give each core a request of its own.
The first layout answers sooner when nothing is waiting. In the second, no thread ever waits for
another, so it should have more throughput. A third layout happens by accident: start a worker for
each core, and let each one take the runtime's default, which is all the cores.

Users feel the slowest answers, and those come from the queue. So this study sends each layout the
same random stream of requests, at several rates. It looks at the p99 latency, which is the time
within which 99% of the requests are answered.
"""

###############################################################################
# The request
# -----------
#
# A request is a short query through all-MiniLM-L6-v2, a sentence encoder by sentence-transformers,
# in Xenova's ONNX export. ``bb.Isolated(make_worker)`` is a recipe: each worker process runs that
# function to build its own session.

import numpy as np

import benchbook as bb
from benchbook import page

# With no network, the study ends here.
model_path = bb.hub_file("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
# A quick build of this site uses small sizes, only to show that the study runs.
TOKENS = 8 if page.quick() else 16


def make_worker():
    """Build a call that answers one request, on the threads that its process was given."""
    session = bb.ort_session(model_path)
    input_ids = np.random.default_rng(0).integers(1000, 10000, (1, TOKENS))
    inputs = {
        "input_ids": input_ids,
        "attention_mask": np.ones_like(input_ids),
        "token_type_ids": np.zeros_like(input_ids),
    }
    return lambda: session.run(None, inputs)[0].mean(axis=1)


worker = bb.Isolated(make_worker)

###############################################################################
# The layouts
# -----------
#
# A layout is a number of workers, and a number of threads for each. We use at most 16 cores,
# because each worker holds its own copy of the weights. A machine with many cores also gets a
# layout between the two extremes.

CORES = min(bb.machine().cores, 16)
if CORES < 2:
    raise bb.Unavailable("there is only one core, and so nothing to share among workers")

layouts = {
    f"1 worker of {CORES} threads": (1, CORES),
    f"{CORES} workers of 1 thread": (CORES, 1),
}
if CORES in (8, 12, 16):
    layouts[f"{CORES // 4} workers of 4 threads"] = (CORES // 4, 4)
if not page.quick():
    layouts[f"{CORES} workers of {CORES} threads"] = (CORES, CORES)  # The accident.

###############################################################################
# What to expect
# --------------
#
# We time one request alone, on each number of threads. That is the least latency that a layout can
# have. Its capacity should be its workers over that time. But more threads than cores cannot add
# capacity, so the prediction stops at what one single-threaded worker on each core could do. It
# assumes that workers stay out of each other's way, which the accidental layout's do not.


def time_alone(threads):
    """Return the seconds that one request takes with nothing else to do."""
    result = bb.compare({"alone": worker}, budget=2, threads=threads, processes=1)
    return result.time("alone")


thread_counts = {threads for _, threads in layouts.values()}
time_by_threads = {threads: time_alone(threads) for threads in thread_counts}
single_threaded_time = time_by_threads[1]
capacity_of_all_cores = CORES / single_threaded_time

least_latencies = {}
predicted_capacities = {}
for name, (workers, threads) in layouts.items():
    least_latencies[name] = time_by_threads[threads]
    capacity_of_workers = workers / time_by_threads[threads]
    predicted_capacities[name] = min(capacity_of_workers, capacity_of_all_cores)

###############################################################################
# The measurement
# ---------------
#
# ``bb.under_load`` runs a layout's workers all at once, on one queue. First it keeps the queue
# full, which gives the capacity. Then it sends requests at random moments, at each of the
# ``loads``, which are shares of the best capacity. A latency includes the wait in the queue.
#
# The limit stands for what you have promised your users. Here it is five times what a request takes
# alone on one thread. A layout meets it if the whole 95% confidence interval of its p99 latency
# does. So a layout whose interval spans the limit does not count, though it may be good enough.

LIMIT_SECONDS = 5 * single_threaded_time

capacity, latency = bb.under_load(
    worker, layouts, loads=[0.3, 0.5, 0.7], limit=LIMIT_SECONDS, requests=1000
)
capacity = capacity.with_columns(
    predicted_requests_per_s=predicted_capacities, one_request_alone_s=least_latencies
)

###############################################################################
# The answer
# ----------
#
# ``latency.leaders`` names the layout that meets the limit at the highest rate, and any that ties
# with it. The plot has a line for each layout: its p99 latency against the rate of requests. A line
# ends where its queue no longer settles, and an arrowhead marks an interval that runs off the plot.
# ``page.finding`` shows the answer, and ``busy`` adds a warning if other programs disturbed the
# timing.


def answer(capacity, latency):
    """Name the layout that serves most within the limit, and the one with the most capacity."""
    best = latency.leaders()
    if not best:
        lead = "None of them, at this latency limit."
    elif len(best) == 1:
        lead = f"Use {best[0]}."
    else:
        lead = f"At this latency limit, {' and '.join(best)} tie."
    most_capacity = " or ".join(capacity.leaders())
    return f"{lead} {latency.summary()} The most capacity comes from {most_capacity}."


chart = latency.plot(label="p99 latency", log="y")
page.finding(answer(capacity, latency), chart, busy=capacity.busy)
page.show(latency.select("p99_s", "p50_s", "within_limit"))

###############################################################################
# Why
# ---
#
# Queueing theory expects this. At a low rate a request rarely waits, so the layout with the
# quickest single request leads. As the rate nears a layout's capacity, bursts take ever longer to
# drain, and its line turns upwards. So if one layout is quicker and another has more capacity,
# their lines cross, and the limit decides.
#
# A real p99 also holds the machine's own stalls, which can hide that pattern. A request on several
# threads waits whenever any of them is stalled. The p50, or median, is much less affected.
#
# Workers fall short of the predicted capacity where they share a cache, the memory's bandwidth or a
# physical core. With more threads than cores, a thread also spins while the thread that it is
# waiting for has no core to run on. The speed-ups come from alternating rounds, so they can be sure
# even where the capacities' intervals overlap.

page.show(
    capacity.plot("requests_per_s", predicted="predicted_requests_per_s", title="Capacity"),
    capacity.select("speedup", "requests_per_s", "predicted_requests_per_s", "one_request_alone_s"),
)
page.download({"latency": latency, "capacity": capacity}, "threads.csv")

###############################################################################
# Limits
# ------
#
# Every request is the same size, and there is no network, tokenizer or batching. Near a layout's
# capacity, its queue may not settle within the requests that we send, and its row then has no
# latency. Another run starts other processes, and can differ by more than the intervals show.
#
# Try it yourself
# ---------------
#
# Set ``LIMIT_SECONDS`` to your own limit. In a notebook, ``latency.summary(limit=0.05)`` answers
# for another limit without measuring again. To serve your own model, give ``make_worker`` its file,
# its inputs and the output that you need.
