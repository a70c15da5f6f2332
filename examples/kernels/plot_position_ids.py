"""
Is caching position_ids worth it in Paddle?
===========================================

A transformer needs the position of every token: 0, 1, 2 and so on, for each row of the
batch. A model can compute them at every step, or keep them in a buffer and take a slice.

The tensors are tiny, so expect the cost to follow the number of Paddle calls rather than
the number of values. That should favour the cache. The harder questions are whether the
slice is the same tensor, and whether the saving matters to a model.
"""

###############################################################################
# The candidates
# --------------
#
# The batch has four rows, each half as long as ``max_position_embeddings``. The buffer has
# one row, so its slice has to be expanded to the batch to be the same answer. Paddle is
# imported inside the functions, which run in fresh processes: it can crash in a process
# that also holds PyTorch.

import timeit

import pandas as pd

import benchbook as bb
from benchbook import page

BATCH, HIDDEN = 4, 768
BUDGET = 0.3 if page.quick() else 2
LOOPS = [100, 500, 900] if page.quick() else [100, 300, 500, 700, 900]
SIZES = [128, 1024] if page.quick() else [128, 256, 512, 768, 1024]


def load_paddle():
    try:
        import paddle
    except ModuleNotFoundError:
        raise bb.Unavailable(
            "Paddle is not installed; benchbook's 'paddle' extra brings it, but only for Python "
            "3.13 or older on x86-64 Linux, x86-64 Windows or Apple silicon"
        ) from None
    return paddle


def ways(max_position_embeddings=512):
    paddle = load_paddle()
    length = max_position_embeddings // 2
    input_ids = paddle.randint(0, 1000, [BATCH, length])
    buffer = paddle.arange(max_position_embeddings, dtype="int64").unsqueeze(0)

    def recompute():
        ones = paddle.ones_like(input_ids)
        return paddle.cumsum(ones, axis=-1) - ones

    return {
        "recompute": recompute,
        "slice, expanded": lambda: buffer[:, :length].expand([BATCH, length]),
        "slice, one row": lambda: buffer[:, :length],
        "slice of the first axis": lambda: buffer[:length],
    }


###############################################################################
# The trap
# --------
#
# ``buffer[:length]`` is an easy slip. It slices the axis that has one row, and so returns
# the whole buffer. A stopwatch alone cannot tell.


def stopwatch_alone():
    calls = ways()
    return {name: min(timeit.repeat(call, number=1000)) / 1000 for name, call in calls.items()}


try:
    naive, READY = bb.isolate(stopwatch_alone), True
except bb.Unavailable as reason:
    lacking, READY = str(reason), False
if READY:
    page.show(
        "Timed with no check, the slice of the first axis looks "
        f"{naive['recompute'] / naive['slice of the first axis']:.0f}× as fast as recomputing."
    )

###############################################################################
# ``compare`` checks each output before it times anything, and refuses this one. ``expect``
# says that the study means to show the refusal.


def checked():
    calls = ways()
    del calls["slice, one row"]
    return bb.compare(calls, BUDGET, expect={"slice of the first axis": "mismatch"})


if READY:
    page.show(trap := bb.isolate(checked))

###############################################################################
# Does the loop count matter?
# ---------------------------
#
# Benchmarks of this kind often time a loop of calls. Neither way has a set-up cost inside
# the loop, so the speed-up should not depend on its length.


def looped(call, loops):
    def run():
        for _ in range(loops):
            position_ids = call()
        return position_ids

    return run


def cost(loops, max_position_embeddings):
    calls = ways(max_position_embeddings)
    names = ["recompute", "slice, expanded"]
    return bb.compare({name: looped(calls[name], loops) for name in names}, BUDGET)


by_loops = bb.sweep(cost, bb.grid(loops=LOOPS, max_position_embeddings=[512]))
if READY:
    cached = by_loops.table.query("candidate == 'slice, expanded'")
    page.show(
        cached[["loops", "median_s", "speedup", "speedup_low", "speedup_high", "verdict"]],
        f"From {LOOPS[0]} to {LOOPS[-1]} loops, the expanded slice runs at "
        f"{cached['speedup'].min():.2f}× to {cached['speedup'].max():.2f}× the speed of "
        "recomputing.",
        by_loops.plot("speedup", "loops", title="Speed-up over recomputing"),
    )

###############################################################################
# Does the length matter?
# -----------------------
#
# A flat line means that the time goes to calling Paddle, not to the arithmetic. Each length
# is measured at its own moment, so the machine's drift can move both lines together.

by_size = bb.sweep(cost, bb.grid(loops=[1], max_position_embeddings=SIZES))
page.show(by_size)
if READY:
    page.show(by_size.plot(title="The cost of one batch of position_ids"))

###############################################################################
# Like with like
# --------------
#
# A model only uses the positions to look up embeddings, which it adds to the tokens'. There
# the one-row slice needs no expanding, because the sum broadcasts it. It is a different
# tensor but gives the same sum, so the sum is what to compare.
#
# For scale, the second point times one encoder layer on the same batch.


def in_a_model(part):
    paddle = load_paddle()
    paddle.set_grad_enabled(False)
    tokens = paddle.randn([BATCH, 256, HIDDEN])
    if part == "encoder layer":
        layer = paddle.nn.TransformerEncoderLayer(HIDDEN, 12, 4 * HIDDEN, activation="gelu")
        layer.eval()
        return bb.compare({"forward": lambda: layer(tokens)}, BUDGET)

    positions, calls = paddle.nn.Embedding(512, HIDDEN), ways()
    del calls["slice of the first axis"]
    sums = {name: lambda ids=ids: tokens + positions(ids()) for name, ids in calls.items()}
    return bb.compare(sums, BUDGET)


model = bb.sweep(in_a_model, bb.grid(part=["embedding sum", "encoder layer"]))
page.show(model)

###############################################################################
# Is it worth it?
# ---------------
#
# The saving comes once in a forward pass, while a model has a dozen such layers or more.

if READY:
    alone, summed = (runs.table.set_index("candidate") for runs in (trap, model))
    savings = pd.concat(
        {"position_ids alone": alone.iloc[:2], "embedding sum": summed.iloc[:3]}, names=["timed"]
    )
    recomputed_s = savings["median_s"].groupby("timed").transform("first")
    savings["saving_s"] = recomputed_s * (1 - 1 / savings["speedup"])
    savings["layer_share"] = savings["saving_s"] / summed.loc["forward", "median_s"]
    savings = savings.reset_index().query("verdict != 'baseline'")
    ids = savings.iloc[0]
    effect = "saves" if ids["saving_s"] > 0 else "loses"

    page.show(
        savings[["timed", "candidate", "verdict", "saving_s", "layer_share"]],
    )
    page.finding(
        f"Caching position_ids {effect} {page.duration(abs(ids['saving_s']))} a step. One encoder "
        f"layer takes {page.duration(summed.loc['forward', 'median_s'])}, so that is "
        f"{100 * abs(ids['layer_share']):.2g}% of it.",
    )
else:
    page.finding(f"Nothing was measured, because {lacking}.")
sections = {"trap": trap} if READY else {}
sections |= {"loops": by_loops, "size": by_size, "model": model}
everything = pd.concat({name: runs.table for name, runs in sections.items()}, names=["section"])
page.download(everything.reset_index("section"), "position_ids.csv", "position_ids.xlsx")

###############################################################################
# How to read it
# --------------
#
# A speed-up belongs to the lines that were timed, and the share says what it means to the
# model. A negative saving is a loss. The layer runs in a process of its own, so its share is
# an estimate from two medians, with no interval.
#
# This is Paddle's dynamic mode, on its default device. On a GPU the layer is much quicker
# while the calls cost about as much, so the share can be larger. To try your own model, put
# its sizes and its layer in ``in_a_model``.
