"""
Does the order of the data matter?
==================================

A CPU never fetches one number from memory. It fetches a cache line, which is 64 neighbouring bytes
on most CPUs, and so 16 float32 values. Code that uses all 16 gets them for the price of one. Code
that jumps over them pays for a whole line each time.

A tensor's strides say how far apart its values lie. Two tensors can have the same shape and the
same values, and differ only in their strides. This study times a sum at several strides, and then a
convolution in the two layouts that PyTorch offers for pictures.
"""

###############################################################################
# The same values, further apart
# ------------------------------
#
# Each tensor is one column of a matrix. A matrix is stored row by row, so its width is the column's
# stride. ``values[::4]`` is like that, and so is the red of a picture that is stored pixel by
# pixel.

import math

import benchbook as bb
from benchbook import page

LINE_BYTES = 64
# A quick build of this site uses small sizes, only to show that the study runs.
COUNT = 2**16 if page.quick() else 2**21
STRIDES = {"contiguous": 1} | {f"stride {stride}": stride for stride in [2, 4, 8, 16, 32]}


def make_column(stride):
    """Return the same values as always, with ``stride`` places from each to the next."""
    import torch

    torch.manual_seed(0)
    matrix = torch.zeros(COUNT, stride)
    matrix[:, 0] = torch.rand(COUNT)
    return matrix[:, 0]


###############################################################################
# What to expect
# --------------
#
# A sum does one addition for each value, which is next to nothing. So its time should follow the
# cache lines that it touches. They grow with the stride until every value has a line of its own,
# and beyond that a wider stride should cost no more. The first step, from contiguous to strided,
# can cost extra, because only a contiguous sum loads a whole vector of values with each
# instruction.


def count_lines(count, stride):
    """Count the cache lines that hold ``count`` float32 values at this stride."""
    bytes_for_each = min(4 * stride, LINE_BYTES)
    return math.ceil(count * bytes_for_each / LINE_BYTES)


lines = {name: count_lines(COUNT, stride) for name, stride in STRIDES.items()}
predicted_slowdowns = {name: count / lines["contiguous"] for name, count in lines.items()}

###############################################################################
# The sums
# --------
#
# ``bb.compare`` checks that all the sums are equal, up to rounding, and then times them in
# alternating rounds, for a ``budget`` in seconds. ``bb.isolate`` calls a function in a fresh
# process, which keeps PyTorch's threads out of this one.


def compare_sums():
    """Check and time the sum of each column."""
    candidates = {name: make_column(stride).sum for name, stride in STRIDES.items()}
    return bb.compare(candidates, budget=4)


sums = bb.isolate(compare_sums)
# The contiguous sum's speed-up over a strided one is that one's slowdown.
slowdowns = {name: sums.speedup("contiguous", over=name) for name in STRIDES}
sums = sums.with_columns(
    slowdown=slowdowns, predicted_slowdown=predicted_slowdowns, cache_lines=lines
)

###############################################################################
# A convolution in two layouts
# ----------------------------
#
# PyTorch stores a batch of pictures as NCHW: picture by picture, then channel by channel, then row
# by row. One pixel's channels are then a whole plane apart. In the channels-last layout they are
# neighbours. A convolution multiplies all the channels of a pixel at once, so it wants them close.
#
# The layer is one of ResNet's, with a 3 × 3 kernel. The third candidate is a channels-last layer in
# a model that is otherwise NCHW, so it has to convert its input and its output.

BATCH, CHANNELS, SIDE = (1, 64, 14) if page.quick() else (8, 64, 56)
KERNEL = 3


def make_convolution(layout):
    """Build a call of the layer. All the layouts have the same weights and the same input."""
    import torch

    torch.manual_seed(0)
    torch.set_grad_enabled(False)
    layer = torch.nn.Conv2d(CHANNELS, CHANNELS, KERNEL, padding="same")
    pictures = torch.rand(BATCH, CHANNELS, SIDE, SIDE)
    if layout == "NCHW":
        return lambda: layer(pictures)

    layer = layer.to(memory_format=torch.channels_last)
    if layout == "channels-last":
        converted = pictures.contiguous(memory_format=torch.channels_last)
        return lambda: layer(converted)

    def convert_and_convolve():
        converted = pictures.contiguous(memory_format=torch.channels_last)
        return layer(converted).contiguous()

    return convert_and_convolve


###############################################################################
# What to expect of the convolution
# ---------------------------------
#
# In NCHW each of a pixel's channels lies in a different cache line, which suggests a large gain.
# But no good library reads NCHW that way. For a layer of this size on x86, PyTorch calls oneDNN,
# which first copies the input into an order that suits it, and at the end copies the output back.
# Each copy reads every cache line of a tensor once, and writes as many. The copies and the
# arithmetic are separate kernels, so their times add. So channels-last should save just those two
# copies, and converting by hand should bring them back.

pixel_lines_nchw = count_lines(CHANNELS, stride=SIDE * SIDE)
pixel_lines_last = count_lines(CHANNELS, stride=1)

limits = bb.limits()
values = BATCH * CHANNELS * SIDE * SIDE
operations = 2 * values * CHANNELS * KERNEL**2
arithmetic_time = operations / limits.operations
copy_time = 2 * count_lines(values, stride=1) * LINE_BYTES / limits.bandwidth

COPIES = {"NCHW": 2, "channels-last": 0, "channels-last, converting": 2}
predicted_times = {name: arithmetic_time + copies * copy_time for name, copies in COPIES.items()}
predicted = {name: predicted_times["NCHW"] / time for name, time in predicted_times.items()}
page.show(
    f"One pixel touches {pixel_lines_nchw} cache lines in NCHW, and {pixel_lines_last} in "
    f"channels-last. But the layer's arithmetic needs {page.duration(arithmetic_time)}, and a copy "
    f"needs {page.duration(copy_time)}, so expect a gain of {predicted['channels-last']:.2f}×."
)

###############################################################################
# The convolutions
# ----------------
#
# We expect these times to be closer, so ``bb.Isolated`` builds each candidate in a process of its
# own, and the comparison is repeated in several fresh ``processes``. The output check ignores the
# layout.

candidates = {layout: bb.Isolated(make_convolution, layout=layout) for layout in COPIES}
convolutions = bb.compare(candidates, budget=6, processes=3)
convolutions = convolutions.with_columns(predicted_speedup=predicted)

###############################################################################
# The answer
# ----------
#
# ``in_words`` gives a speed-up with its 95% confidence interval. ``page.finding`` shows the answer,
# and ``busy`` adds a warning if other programs disturbed the timing.


def answer(sums, convolutions):
    """Say whether the stride matters, and then whether converting a convolution's input pays."""
    leads = {"slower": "Yes.", "inconclusive": "This run cannot tell."}
    lead = leads.get(sums.verdict("stride 16"), "Not in the way that cache lines predict.")
    if convolutions.verdict("channels-last, converting") == "faster":
        advice = "So here it pays to convert even for one layer."
    elif convolutions.verdict("channels-last") == "faster":
        advice = "So try converting a whole model, just once."
    else:
        advice = "So here there is no sure reason to leave NCHW."
    return (
        f"{lead} At a stride of 16, a sum is {sums.in_words('stride 16')}. Against NCHW, a "
        f"convolution in channels-last is {convolutions.in_words('channels-last')}, and with the "
        f"conversions it is {convolutions.in_words('channels-last, converting')}. {advice}"
    )


chart = sums.plot(
    "slowdown", predicted="predicted_slowdown", label="time over the contiguous sum's"
)
page.finding(answer(sums, convolutions), chart, busy=sums.busy or convolutions.busy)
page.show(
    sums.select("slowdown", "predicted_slowdown", "cache_lines", "median_s"),
    convolutions.plot("speedup", predicted="predicted_speedup", label="speed-up over NCHW"),
    convolutions.select("speedup", "predicted_speedup", "median_s"),
)
page.download({"sums": sums, "convolutions": convolutions}, "memory_layout.csv")

###############################################################################
# What the predictions leave out
# ------------------------------
#
# A strided sum loads its values one by one, so the cores can be its limit, and not the cache lines.
# A wide stride can cost more than one line a value, because the CPU fetches the next lines in case
# they are needed. And the smallest tensors may stay in a cache from one call to the next.
#
# For the convolution we took a copy to run at the memory's full bandwidth. A copy that changes the
# layout is a transpose, so one of its two sides is strided, and it needs a new tensor as well.
# ``plot_bottlenecks.py`` shows what new tensors cost. On the other hand, a copy is quicker if the
# tensor stays in a cache.
#
# Limits
# ------
#
# The sums are timed in one process, so their intervals leave out the variance between processes.
# The convolution is one layer on the CPU. A 1 × 1 or a depthwise convolution has much less
# arithmetic for each byte, so its layout counts for more. On Arm, PyTorch uses other kernels, and
# Apple's CPUs have cache lines of 128 bytes.
#
# Try it yourself
# ---------------
#
# Set ``KERNEL`` to 1. For your own model, call ``.to(memory_format=torch.channels_last)`` on the
# model and on its input, and compare that with the original.
