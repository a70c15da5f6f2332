"""
Is caching position_ids worth it in Paddle?
===========================================

A transformer needs the position of every token: 0, 1, 2 and so on, for each row of the batch. A
model can compute these ``position_ids`` at every step, or cache them in a buffer and take a slice.

This study checks that the slice is the same tensor, times both ways, and then sets the saving
beside the cost of one encoder layer, to see whether a model would notice it.
"""

###############################################################################
# The candidates
# --------------
#
# Recomputing takes a cumulative sum over a tensor of ones, an idiom that gives the positions the
# shape of the batch. The buffer has one row, so its slice has to be expanded to be the same tensor.
#
# Paddle can crash in a process that also holds PyTorch, as your notebook's might. So each function
# here imports it for itself, and ``bb.isolate`` or ``bb.sweep`` calls that function in a fresh
# process.

import importlib.util
import timeit

import benchbook as bb
from benchbook import page

if importlib.util.find_spec("paddle") is None:
    raise bb.Unavailable(
        "Paddle is not installed; benchbook's 'paddle' extra brings it, but only for Python 3.13 "
        "or older on x86-64 Linux, x86-64 Windows or Apple silicon"
    )

BATCH_SIZE = 4
HIDDEN_SIZE = 768
MODEL_LAYERS = 12
MAX_POSITIONS = 512
BUDGET = 2  # The seconds of timing for each comparison.


def make_candidates(max_position_embeddings=MAX_POSITIONS):
    """Return four ways to get the positions, for a batch that is half the greatest length."""
    import paddle

    length = max_position_embeddings // 2
    input_ids = paddle.randint(0, 1000, [BATCH_SIZE, length])
    buffer = paddle.arange(max_position_embeddings, dtype="int64").unsqueeze(0)  # It has one row.

    def recompute():
        ones = paddle.ones_like(input_ids)
        return paddle.cumsum(ones, axis=-1) - ones

    return {
        "recompute": recompute,
        "cached": lambda: buffer[:, :length].expand([BATCH_SIZE, length]),
        "cached, one row": lambda: buffer[:, :length],
        # An easy slip: this slices the axis that has one row, and so returns the whole buffer.
        "cached, wrong axis": lambda: buffer[:length],
    }


###############################################################################
# What to expect
# --------------
#
# The tensors are tiny, so the cost should be the overhead of Paddle's calls, not the arithmetic.
# Recomputing takes three calls and the cache takes two. If all calls cost the same, the cache would
# be 3 / 2 times as fast. That is rough, because some calls have more arguments to parse than
# others. ``plot_bottlenecks.py`` shows up to what size overhead rules.
#
# A plain stopwatch shows the scale of that overhead, on a subtraction of single values. It will
# time the wrong-axis slice too, without complaint.

PREDICTED_SPEEDUP = 3 / 2


def time_without_a_check():
    """Return the seconds per call of each candidate, and of a call on a single value."""
    import paddle

    one = paddle.ones([1], "int64")
    calls = make_candidates()
    calls["subtraction"] = lambda: one - one
    times = {}
    for name, call in calls.items():
        run_times = timeit.repeat(call, number=1000)
        times[name] = min(run_times) / 1000
    return times


unchecked = bb.isolate(time_without_a_check)
page.show(
    f"A subtraction of single values takes {page.duration(unchecked['subtraction'])}.",
    f"With no output check, recomputing takes {page.duration(unchecked['recompute'])}, and the "
    f"wrong-axis slice seems to do the job in {page.duration(unchecked['cached, wrong axis'])}.",
)

###############################################################################
# The measurement
# ---------------
#
# ``bb.compare`` checks each candidate's output against the first's, and times only those that
# match. ``expect`` says that the wrong-axis slice is meant to fail that check.


def compare_positions():
    """Compare the ways that should give the whole ``[batch, length]`` tensor."""
    candidates = make_candidates()
    del candidates["cached, one row"]
    return bb.compare(candidates, BUDGET, expect={"cached, wrong axis": "mismatch"})


def time_encoder_layer():
    """Time one layer of the size of BERT's, on the same batch."""
    import paddle

    paddle.set_grad_enabled(False)
    hidden_states = paddle.randn([BATCH_SIZE, MAX_POSITIONS // 2, HIDDEN_SIZE])
    layer = paddle.nn.TransformerEncoderLayer(
        HIDDEN_SIZE, nhead=12, dim_feedforward=4 * HIDDEN_SIZE, activation="gelu"
    )
    layer.eval()
    return bb.compare({"encoder layer": lambda: layer(hidden_states)}, BUDGET)


positions = bb.isolate(compare_positions)
layer_timing = bb.isolate(time_encoder_layer)

###############################################################################
# The answer
# ----------
#
# A model needs its positions once in a forward pass. We call the cache worth having if it saves 1%
# of the time of the model's layers. A verdict is ``faster``, ``slower``, ``same`` (within 1%) or
# ``inconclusive``, and ``in_words`` gives it with its figure and 95% confidence interval.
# ``page.finding`` shows the answer, and ``busy`` adds a warning if other programs disturbed the
# timing.


def answer(positions, layer_timing):
    """Say whether the saving matters beside the model's layers."""
    model_time = MODEL_LAYERS * layer_timing.time("encoder layer")
    worthwhile_saving = 0.01 * model_time
    caching = f"Against recomputing, caching is {positions.in_words('cached')}."
    verdict = positions.verdict("cached")
    if verdict == "faster":
        saving = positions.time("recompute") - positions.time("cached")
        lead = "Yes." if saving > worthwhile_saving else "No."
        return (
            f"{lead} {caching} It saves {page.duration(saving)} of a forward pass whose "
            f"layers would take about {page.duration(model_time)}."
        )
    # At best, the cache could save all the time that recomputing takes.
    could_matter = positions.time("recompute") > worthwhile_saving
    if could_matter and verdict not in ("slower", "same"):
        return f"This run cannot tell. {caching}"
    return f"No. {caching} A model's layers would take about {page.duration(model_time)}."


positions = positions.with_columns(predicted_speedup={"cached": PREDICTED_SPEEDUP})
chart = positions.plot("speedup", predicted="predicted_speedup", label="speed-up over recomputing")
page.finding(answer(positions, layer_timing), chart, busy=positions.busy or layer_timing.busy)
page.show(positions.select("median_s", "speedup", "verdict"), layer_timing.select("median_s"))

###############################################################################
# Inside a model
# --------------
#
# A model uses the positions only to look up embeddings, which it adds to those of the tokens. That
# sum broadcasts, so one row of positions is enough there, and the lookup is not repeated for each
# row of the batch. But a sum that broadcasts takes another kernel, which can be slower. Whatever
# that row gains or loses belongs to the broadcasting, and not to the cache.


def compare_embedding_sums():
    """Compare the sums of token and position embeddings that each way leads to."""
    import paddle

    paddle.set_grad_enabled(False)
    token_embeddings = paddle.randn([BATCH_SIZE, MAX_POSITIONS // 2, HIDDEN_SIZE])
    position_table = paddle.nn.Embedding(MAX_POSITIONS, HIDDEN_SIZE)

    def summed(get_positions):
        return lambda: token_embeddings + position_table(get_positions())

    candidates = make_candidates()
    del candidates["cached, wrong axis"]
    sums = {name: summed(get_positions) for name, get_positions in candidates.items()}
    return bb.compare(sums, BUDGET)


sums = bb.isolate(compare_embedding_sums)
page.show(
    f"Against recomputing, the sum with one cached row is {sums.in_words('cached, one row')}.",
    sums.select("median_s", "speedup", "verdict"),
)

###############################################################################
# Was it the calls?
# -----------------
#
# If the cost is overhead, a longer row should cost little more. And since neither way has anything
# to set up, repeating it in a loop, as benchmarks often do, should not change the speed-up.
# ``bb.sweep`` calls a function with each combination of arguments that ``bb.grid`` lists.

# A quick build of this site uses small sizes, only to show that the study runs.
SIZES = [128, 1024] if page.quick() else [128, 256, 512, 768, 1024]
LOOPS = [100, 900] if page.quick() else [100, 300, 500, 700, 900]


def compare_at(max_position_embeddings=MAX_POSITIONS, loops=1):
    """Compare recomputing with caching, at one size and one length of loop."""
    candidates = make_candidates(max_position_embeddings)

    def looped(get_positions):
        def loop():
            for _ in range(loops):
                position_ids = get_positions()
            return position_ids

        return loop

    recompute = looped(candidates["recompute"])
    cached = looped(candidates["cached"])
    return bb.compare({"recompute": recompute, "cached": cached}, BUDGET)


by_size = bb.sweep(compare_at, bb.grid(max_position_embeddings=SIZES))
by_loops = bb.sweep(compare_at, bb.grid(loops=LOOPS))

shortest = by_size.at(max_position_embeddings=min(SIZES)).time("recompute")
longest = by_size.at(max_position_embeddings=max(SIZES)).time("recompute")
page.show(
    f"With {max(SIZES) / min(SIZES):.0f} times the values, recomputing takes about "
    f"{longest / shortest:.1f} times as long.",
    by_size.plot(title="The time for one batch, by the buffer's length"),
    by_loops.plot("speedup", title="The speed-up, by the calls in a loop"),
)

results = {
    "position_ids": positions,
    "encoder layer": layer_timing,
    "embedding sum": sums,
    "by size": by_size,
    "by loops": by_loops,
}
page.download(results, "position_ids.csv", "position_ids.xlsx")

###############################################################################
# Limits
# ------
#
# The layer and each point of the sweeps are timed at their own moments, so the machine's drift can
# move them against each other. Each comparison is timed in one process, so its interval leaves out
# the spread between processes, which the sweeps show.
#
# This is Paddle's dynamic mode, on its default device. On a GPU the layer is much quicker while a
# call costs about as much, so the saving can count for more.
#
# Try it yourself
# ---------------
#
# Make the model tiny: set ``HIDDEN_SIZE`` to 48, ``MAX_POSITIONS`` to 16 and ``MODEL_LAYERS`` to 1,
# and see whether the answer changes.
