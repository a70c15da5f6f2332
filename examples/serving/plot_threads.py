"""
One worker with many threads, or many workers with one each?
============================================================

A server can give all its cores to one request at a time, or give each core a request of its own.
The first answers sooner when nothing is waiting. The second never has threads waiting for each
other, and so should get through more. A third way happens by accident: start a worker for each
core, and let every one take the runtime's default, which is all the cores.

Users feel the slowest answers, and those come from the queue. So this study sends each layout the
same random stream of requests, at several rates, and looks at the 99th percentile of latency.
"""

###############################################################################
# The request
# -----------
#
# A request is a short query through all-MiniLM-L6-v2, a sentence encoder, in ONNX Runtime. The
# weights are those of sentence-transformers, in Xenova's export from the Hugging Face hub.

import numpy as np

import benchbook as bb
from benchbook import page

CORES = min(bb.machine().cores, 16)  # Each worker holds its own copy of the weights.
TOKENS = 8 if page.quick() else 16


def fetch():
    from huggingface_hub import hf_hub_download

    try:
        return hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    except Exception as error:
        raise bb.Unavailable(f"the hub cannot be reached ({type(error).__name__})") from None


def worker(path):
    session, ids = bb.ort_session(path), np.random.default_rng(0).integers(999, 9999, (1, TOKENS))
    feed = {"input_ids": ids, "attention_mask": 0 * ids + 1, "token_type_ids": 0 * ids}
    return lambda: session.run(None, feed)[0].mean(axis=1)


try:
    WORKER, lacking = bb.Isolated(worker, path=bb.isolate(fetch)), None
except bb.Unavailable as reason:
    lacking = reason
    page.finding(f"Nothing was measured, because {lacking}.")

###############################################################################
# What to expect
# --------------
#
# Time one request alone, on each count of threads. That is the least latency that a layout can
# have. Its capacity is its workers over that time, if they do not get in each other's way, and no
# more than the cores could do with one request each.

COUNTS = [(CORES // n, n) for n in (CORES, 4, 1) if n <= CORES]
if not page.quick():  # The accidental layout is the slowest to reach a steady state.
    COUNTS.append((max(CORES, 2), CORES))
LAYOUTS = {f"{w} worker{'s' * (w > 1)} of {t} thread{'s' * (t > 1)}": (w, t) for w, t in COUNTS}


def alone(threads):
    budget = 0.3 if page.quick() else 2
    result = bb.compare({"alone": WORKER}, budget, threads=threads, processes=1)
    return page.rounded(result.row()["median_s"])


if not lacking:
    alone_s = {threads: alone(threads) for threads in {threads for _, threads in COUNTS}}
    predicted = {
        name: {
            "candidate": name,
            "one_request_s": alone_s[threads],
            "predicted_requests_per_s": min(workers / alone_s[threads], CORES / alone_s[1]),
        }
        for name, (workers, threads) in LAYOUTS.items()
    }
    page.show(page.table(predicted.values()))

###############################################################################
# The measurement
# ---------------
#
# A layout's workers all run at once, and take requests from one queue. First the queue is kept
# full, which gives the capacity. Then requests arrive at random, at shares of the best capacity,
# whether or not a worker is free. Latency runs from the arrival, so it includes the wait.
#
# A layout meets the limit at a rate if its 99th percentile's whole interval does. Put your own
# limit here. This one is five times what a request takes alone on one thread.


def best_within(limit_s):
    met = [row for row in latency.rows() if row.get("p99_s") and row["p99_high_s"] <= limit_s]
    return max(met, key=lambda row: (row["requests_per_s"], -row["p99_s"]), default=None)


if not lacking:
    LIMIT_S = page.rounded(5 * alone_s[1], 2)
    loads, requests = ([0.3, 0.5], 500) if page.quick() else ([0.3, 0.5, 0.7], 1000)
    capacity, latency = bb.under_load(WORKER, LAYOUTS, loads, requests=requests)

    most, choice = max(capacity.rows(status="ok"), key=lambda r: r["speedup"]), best_within(LIMIT_S)
    within = "no layout meets it at any rate that was tried"
    if choice:
        within = f"the best choice is {choice['candidate']}, at {choice['requests_per_s']:,.0f}"
        within += f" requests a second and {page.cell(choice, 'p99_s')}"
    first = capacity.rows()[0]["candidate"]
    gain = f", {page.cell(most, 'speedup')} that of {first}" * (most["candidate"] != first)
    ax = latency.plot("p99_s", "requests_per_s", label="p99 latency")
    page.finding(
        f"With the 99th percentile held to {page.duration(LIMIT_S)}, {within}. The most capacity "
        f"comes from {most['candidate']}{gain}.",
        ax,
    )
    page.show(latency, capacity)
    rows = [row | {"limit_s": LIMIT_S} for row in latency.rows()]
    page.download([*rows, *capacity.rows()], "threads.csv")

###############################################################################
# Why, and under other limits
# ---------------------------
#
# At a low rate a request rarely waits, so the layout with the quickest single request leads. As the
# rate nears a layout's capacity, bursts take ever longer to drain, and its line turns upwards. So
# the lines cross if one layout is quicker and another has more capacity, and the limit decides.
#
# Workers fall short of the predicted capacity where they share a cache, the memory's bandwidth or
# a physical core. With more threads than cores, a thread also spins while the one that it waits for
# has no core to run on.

if not lacking:
    rates = [
        predicted[row["candidate"]] | {"requests_per_s": 1 / page.rounded(row["median_s"])}
        for row in capacity.rows(status="ok")
    ]
    choices = [
        {"limit_s": limit, "best choice": row.get("candidate", "none")} | row
        for limit in (0.4 * LIMIT_S, LIMIT_S, 2 * LIMIT_S, 5 * LIMIT_S)
        for row in [best_within(limit) or {"requests_per_s": None, "p99_s": None}]
    ]
    page.show(
        page.table(rates, "candidate", "predicted_requests_per_s", "requests_per_s"),
        page.table(choices, "limit_s", "best choice", "requests_per_s", "p99_s"),
    )

###############################################################################
# Limits
# ------
#
# Every request is the same size, and there is no network, tokenizer or batching. Near its capacity,
# a layout's queue takes too many requests to reach a steady state, and its row then has no latency.
# The intervals are for one set of processes. To try your own model, build its call in ``worker``.
