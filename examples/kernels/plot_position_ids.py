"""
Is caching position_ids worth it in Paddle?
===========================================

A transformer needs the position of every token: 0, 1, 2 and so on, for each row of the batch. A
model can compute them at every step, or keep them in a buffer and take a slice.

The tensors are tiny, so the cost should follow the number of Paddle calls rather than the number
of values: three to recompute, and two to slice and expand. The harder questions are whether the
slice is the same tensor, and whether the saving matters to a model.
"""

###############################################################################
# The candidates, and what to expect
# ----------------------------------
#
# The batch has four rows, each half as long as ``max_position_embeddings``. The buffer has one row,
# so its slice has to be expanded to be the same answer. Paddle is imported in fresh processes: it
# can crash in one that also holds PyTorch. The smallest possible call gives the prediction.

import importlib.util
import timeit

import benchbook as bb
from benchbook import page

BATCH, HIDDEN, BUDGET = 4, 768, 0.3 if page.quick() else 2
LOOPS = [100, 900] if page.quick() else [100, 300, 500, 700, 900]
SIZES = [128, 1024] if page.quick() else [128, 256, 512, 768, 1024]
LACKING = (
    "Paddle is not installed; benchbook's 'paddle' extra brings it, but only for Python 3.13 or "
    "older on x86-64 Linux, x86-64 Windows or Apple silicon"
)
READY = bool(importlib.util.find_spec("paddle"))


def ways(max_position_embeddings=512):
    if not READY:
        raise bb.Unavailable(LACKING)
    import paddle

    length = max_position_embeddings // 2
    input_ids = paddle.randint(0, 1000, [BATCH, length])
    buffer = paddle.arange(max_position_embeddings, dtype="int64").unsqueeze(0)
    return {
        "recompute": lambda: paddle.cumsum(ones := paddle.ones_like(input_ids), axis=-1) - ones,
        "slice, expanded": lambda: buffer[:, :length].expand([BATCH, length]),
        "slice of the first axis": lambda: buffer[:length],
        "slice, one row": lambda: buffer[:, :length],
    }


def stopwatch_alone():
    import paddle

    one = paddle.ones([1], "int64")
    calls = ways() | {"smallest": lambda: one - one}
    return {name: min(timeit.repeat(call, number=1000)) / 1000 for name, call in calls.items()}


if READY:
    naive = {name: page.duration(time) for name, time in bb.isolate(stopwatch_alone).items()}
    page.show(f"The smallest call takes {naive['smallest']}. The cache should save one such call.")

###############################################################################
# The measurement
# ---------------
#
# ``buffer[:length]`` is an easy slip. It slices the axis that has one row, and so returns the whole
# buffer. A stopwatch cannot tell, but ``compare`` checks each output first, and refuses it.
#
# A model only uses the positions to look up embeddings, which it adds to the tokens'. There the
# one-row slice needs no expanding, because the sum broadcasts it, so the second part compares the
# sums. For scale, the third times one encoder layer on the same batch.


def measure(part):
    calls = ways()
    if part == "position_ids alone":
        del calls["slice, one row"]
        return bb.compare(calls, BUDGET, expect={"slice of the first axis": "mismatch"})
    import paddle

    paddle.set_grad_enabled(False)
    tokens, positions = paddle.randn([BATCH, 256, HIDDEN]), paddle.nn.Embedding(512, HIDDEN)
    if part == "encoder layer":
        layer = paddle.nn.TransformerEncoderLayer(HIDDEN, 12, 4 * HIDDEN, activation="gelu")
        layer.eval()
        return bb.compare({"forward": lambda: layer(tokens)}, BUDGET)
    del calls["slice of the first axis"]
    sums = {name: lambda ids=ids: tokens + positions(ids()) for name, ids in calls.items()}
    return bb.compare(sums, BUDGET)


parts = bb.sweep(measure, bb.grid(part=["position_ids alone", "embedding sum", "encoder layer"]))
timed = parts.rows(status="ok")
if READY:
    layer_s = page.rounded(parts.row(candidate="forward")["median_s"])
    for row in (row for row in timed if row["verdict"] != "baseline"):
        recomputed = parts.row(part=row["part"], candidate="recompute")
        row["saving_s"] = page.rounded(recomputed["median_s"]) - page.rounded(row["median_s"])
        row["layer_share"] = row["saving_s"] / layer_s
    ids = timed[1]
    page.finding(
        f"Caching position_ids runs at {page.cell(ids, 'speedup')} the speed of recomputing them, "
        f"and {'saves' if ids['saving_s'] > 0 else 'loses'} {page.duration(abs(ids['saving_s']))} "
        f"a step. That is {100 * abs(ids['layer_share']):.2g}% of one encoder layer, which takes "
        f"{page.duration(layer_s)}.",
        page.plot(parts.rows(part="position_ids alone"), title="One batch of position_ids"),
    )
    savings = [row for row in timed if "saving_s" in row]
    page.show(
        page.table(savings, "part", "candidate", "saving_s", "layer_share", "verdict"),
        f"With no check, the slip seems to take {naive['slice of the first axis']}, against "
        f"{naive['recompute']} for recomputing.",
    )
else:
    page.finding(f"Nothing was measured, because {LACKING}.")
page.show(parts)

###############################################################################
# Was it the calls?
# -----------------
#
# If so, a longer row should cost little more. Benchmarks of this kind often time a loop of calls,
# and since neither way has a set-up cost, the speed-up should not depend on its length either.


def cost(loops, max_position_embeddings):
    def looped(call):
        for _ in range(loops):
            position_ids = call()
        return position_ids

    calls = [*ways(max_position_embeddings).items()][:2]
    return bb.compare({name: lambda call=call: looped(call) for name, call in calls}, BUDGET)


by_size = bb.sweep(cost, bb.grid(loops=[1], max_position_embeddings=SIZES))
by_loops = bb.sweep(cost, bb.grid(loops=LOOPS, max_position_embeddings=[512]))
if READY:
    page.show(by_size.plot(title="The cost of one batch"), by_loops.plot("speedup", "loops"))
    cached = [row for runs in (by_size, by_loops) for row in runs.rows(candidate="slice, expanded")]
    page.show(page.table(cached, "max_position_embeddings", "loops", "candidate", "speedup"))
everything = [*(timed or parts.rows()), *by_size.rows(), *by_loops.rows()]
page.download(everything, "position_ids.csv", "position_ids.xlsx")

###############################################################################
# Limits
# ------
#
# The saving comes once in a forward pass, while a model has a dozen layers or more. The layer runs
# in another process, so its share is an estimate from two medians, with no interval. Each length is
# measured at its own moment too, so the machine's drift can move both lines together.
#
# This is Paddle's dynamic mode, on its default device. On a GPU the layer is much quicker while the
# calls cost about as much, so the share can be larger. Put your own layer in ``measure``.
