"""
Is it compute, memory or overhead, and what does fusion save?
=============================================================

The time of any call goes to three things. Overhead is the cost of asking for the work: Python, the
dispatcher, and starting each kernel. Compute is the work of the cores themselves. Memory is the
wait for data that the CPU's caches do not hold. One of the three usually dwarfs the others, and an
optimization helps only if it attacks that one.

This study runs one chain of elementwise operators on tensors from tiny to huge, and so passes
through all three regimes. It also shows the main trick of a compiler, which is fusion: doing the
whole chain in one pass over the data.
"""

###############################################################################
# The chain
# ---------
#
# It evaluates a polynomial by Horner's rule, with one multiplication and one addition for each
# coefficient. Eager PyTorch runs those as separate operators, and each writes a whole tensor.

import os

import numpy as np
import onnx.parser

import benchbook as bb
from benchbook import page

COEFFICIENTS = [0.5, 0.25, 0.75, 1.0]
# A quick build of this site uses small sizes, only to show that the study runs.
QUICK = page.quick()
SIZES = [64, 2**20] if QUICK else [64, 2**12, 2**15, 2**18, 2**21, 2**24]


def chain(x):
    """Evaluate the polynomial at every value of a tensor."""
    y = x
    for coefficient in COEFFICIENTS:
        y = y * x
        y = y + coefficient
    return y


def make_input(size):
    """Return the values, which are the same in every process."""
    return np.random.default_rng(0).random(size, np.float32)


###############################################################################
# What to expect
# --------------
#
# A float32 has four bytes. Each multiplication reads two tensors and writes one, and each addition
# reads one and writes one. A fused kernel does the same arithmetic, but it reads ``x`` once, keeps
# every step in a register, and writes ``y`` once.
#
# ``bb.limits`` measures this CPU's peak rate of arithmetic and its memory's bandwidth, on all the
# cores, which the candidates use too. A kernel computes while it reads, so the slower of the two
# gives the least time for a tensor that is too large for the caches. We call that time the floor.

operations_per_value = 2 * len(COEFFICIENTS)
eager_bytes_per_value = 4 * (3 + 2) * len(COEFFICIENTS)
fused_bytes_per_value = 4 * 2

limits = bb.limits()
arithmetic_time = operations_per_value / limits.operations
eager_floor = max(arithmetic_time, eager_bytes_per_value / limits.bandwidth)
fused_floor = max(arithmetic_time, fused_bytes_per_value / limits.bandwidth)
predicted_speedup = eager_floor / fused_floor
page.show(
    str(limits),
    f"The arithmetic for one value needs {page.duration(arithmetic_time)}. With its bytes, it "
    f"needs {page.duration(eager_floor)} in eager mode and {page.duration(fused_floor)} when "
    f"fused. So on a large tensor, expect fusion to be {predicted_speedup:.0f}× faster.",
)

###############################################################################
# The candidates
# --------------
#
# Inductor, the compiler behind ``torch.compile``, generates one loop for the whole chain. ONNX
# Runtime gets the same chain as a graph. It needs no Python between the operators, but it has only
# ready-made kernels, and none of them fits this chain. So it should save overhead, and no bytes.
# ``bb.OrtBinding`` gives it fixed buffers for its input and output, while PyTorch makes a new
# tensor for every result.

INDUCTOR_CACHE = page.folder("bottlenecks")


def with_eager(size, device):
    """Build a call that runs the chain one operator at a time."""
    import torch

    x = torch.from_numpy(make_input(size)).to(bb.torch_device(device))
    return lambda: chain(x)


def with_inductor(size, device):
    """Build a call that runs the chain as one generated kernel."""
    if QUICK:
        raise bb.Unavailable("a quick build does not wait for the compiler")
    # With one cache for all the sizes, Inductor tests the compiler and the CPU only once.
    os.environ["TORCHINDUCTOR_CACHE_DIR"] = str(INDUCTOR_CACHE)
    import torch

    x = torch.from_numpy(make_input(size)).to(bb.torch_device(device))
    options = {"cpp_cache_precompile_headers": False}  # For one kernel, that would only cost time.
    compiled = torch.compile(chain, fullgraph=True, options=options)
    return lambda: compiled(x)


def with_onnxruntime(size, device):
    """Build a call that runs the chain as an ONNX graph, on buffers that stay on the device."""
    nodes = []
    previous = "x"
    for step, coefficient in enumerate(COEFFICIENTS):
        nodes.append(f"c{step} = Constant<value_float = {float(coefficient)}>()")
        nodes.append(f"product{step} = Mul({previous}, x)")
        nodes.append(f"y{step} = Add(product{step}, c{step})")
        previous = f"y{step}"
    model = onnx.parser.parse_model(f"""
        <ir_version: 10, opset_import: ["" : 21]>
        chain (float[{size}] x) => (float[{size}] {previous}) {{ {" ".join(nodes)} }}""")
    binding = bb.OrtBinding(bb.ort_session(model, device), {"x": make_input(size)})
    return lambda: binding.compute()[0]


BUILDERS = {"eager": with_eager, "Inductor": with_inductor, "ONNX Runtime": with_onnxruntime}

###############################################################################
# The measurement
# ---------------
#
# ``bb.Isolated`` builds each candidate in a process of its own. ``bb.compare`` checks their outputs
# against NumPy's in float64, and then times them in alternating rounds, for a ``budget`` in
# seconds. Speed-ups are over the first candidate. ``bb.sweep`` repeats that at each size. A GPU
# gets the smallest size and the largest, and is synchronized before the clock stops.


def compare_at(device, size):
    """Check and time the candidates on one size of tensor."""
    if device == "cuda" and not bb.machine().gpus:
        raise bb.Unavailable("no NVIDIA GPU")
    candidates = {
        name: bb.Isolated(build, size=size, device=device) for name, build in BUILDERS.items()
    }
    exact = chain(make_input(size).astype(np.float64))
    return bb.compare(candidates, budget=2, reference=exact, processes=1)


points = bb.grid(device=["cpu"], size=SIZES)
points += bb.grid(device=["cuda"], size=[min(SIZES), max(SIZES)])
runs = bb.sweep(compare_at, points)


def time_per_value(row):
    """Return a row's time for one value of the tensor."""
    time = runs.at(device=row["device"], size=row["size"]).time(row["candidate"])
    # A time is a float that also has an interval, and map carries the interval along.
    return time.map(lambda seconds: seconds / row["size"])


runs = runs.with_columns(time_per_value_s=time_per_value)

###############################################################################
# The three regimes
# -----------------
#
# We read eager mode's regime from its own times, by a rule of thumb. The smallest tensor has next
# to no work in it, so its time is the overhead, and a call that takes under twice that is mostly
# overhead. A call that beats the floor must be running from the caches. Its limit is how fast the
# cores load, compute and store, and we count all that as compute. We put any other call down to
# memory.


def find_regimes(times, memory_floor):
    """Name the regime of each size, given the seconds for a call at each, smallest first."""
    overhead = times[min(times)]
    regimes = {}
    for size, time in times.items():
        larger_sizes = [other for other in times if other >= size]
        # A size also fits in the caches if a larger size does.
        fits_in_cache = any(times[other] < other * memory_floor for other in larger_sizes)
        if time < 2 * overhead:
            regimes[size] = "overhead"
        elif fits_in_cache:
            regimes[size] = "compute"
        else:
            regimes[size] = "memory"
    return regimes


eager_times = {size: runs.at(device="cpu", size=size).time("eager") for size in SIZES}
regimes = find_regimes(eager_times, eager_floor)

###############################################################################
# The answer
# ----------
#
# ``in_words`` gives a speed-up with its 95% confidence interval. ``page.finding`` shows the answer,
# and ``busy`` adds a warning if other programs disturbed the timing. In the plot, a line that falls
# is spreading a fixed overhead over more values.


def answer(runs, regimes, predicted_speedup):
    """Say where each regime starts, and what fusion saves at both ends."""
    first_sizes = {}
    for size, regime in regimes.items():
        first_sizes.setdefault(regime, size)
    changes = [f"{regime} from {size:,} values" for regime, size in first_sizes.items()]
    story = ", then ".join(["overhead at first", *changes[1:]])
    smallest = runs.at(device="cpu", size=min(regimes))
    largest = runs.at(device="cpu", size=max(regimes))
    return (
        f"The size decides: in eager mode it is {story}. Fused by Inductor, the chain is "
        f"{largest.in_words('Inductor')} on the largest tensor, where the bytes predict "
        f"{predicted_speedup:.0f}×. On the smallest it is {smallest.in_words('Inductor')}, and "
        f"ONNX Runtime is {smallest.in_words('ONNX Runtime')}."
    )


def mark_regimes(chart, regimes):
    """Shade the sizes of each regime, and write its name there."""
    half_step = (SIZES[-1] / SIZES[-2]) ** 0.5
    left_edge, right_edge = chart.get_xlim()
    for regime, shade in {"overhead": "0.93", "compute": "1.0", "memory": "0.93"}.items():
        sizes = [size for size in regimes if regimes[size] == regime]
        if sizes:
            left = max(min(sizes) / half_step, left_edge)
            right = min(max(sizes) * half_step, right_edge)
            chart.axvspan(left, right, color=shade, zorder=0)
            middle = (left * right) ** 0.5
            top = (middle, chart.get_ylim()[1])
            chart.annotate(f"{regime} ", top, rotation=90, ha="center", va="top", color="0.35")


chart = page.plot(
    runs.rows(device="cpu"),
    "time_per_value_s",
    x="size",
    log="xy",
    limits={"floor, eager": eager_floor, "floor, fused": fused_floor},
)
chart.set_xlabel("values in the tensor")
mark_regimes(chart, regimes)
page.finding(answer(runs, regimes, predicted_speedup), chart, busy=runs.busy)
page.show(runs.select("speedup", "median_s", "time_per_value_s"))
page.download(runs, "bottlenecks.csv")

###############################################################################
# What the prediction leaves out
# ------------------------------
#
# The floors count only the bytes that the operators ask for. A large new tensor also needs fresh
# pages from the operating system, which clears each page first. Eager mode pays that for every
# operator and Inductor pays it once, so both can lie well above their floors. A bump in the middle
# of eager's line has the same cause: at some sizes, the allocator hands a freed tensor back to the
# system only to ask for it again. ONNX Runtime reuses its buffers, so whatever it gains on a large
# tensor comes from that, and not from fusion.
#
# On a tiny tensor there are no bytes to save, and a compiled function has an overhead of its own:
# before each call it checks that its inputs are like those that it was compiled for.
#
# Do not expect the CPU's peak in the compute regime, because these operators spend most of their
# instructions on loading and storing, which fusion saves as well. ``plot_matmul.py`` shows an
# operator that gets near it, and ``plot_attention.py`` shows what fusion does for a real layer.
#
# What to do, and limits
# ----------------------
#
# Against overhead, make fewer and larger calls, or leave Python. Against memory, fuse, or use
# narrower numbers. Against compute, run fewer instructions, with a better kernel or less
# arithmetic.
#
# Each size is timed in one process for each candidate, so the intervals leave out the variance
# between processes. The regimes are the CPU's. A GPU has far more bandwidth and no less overhead,
# so its overhead regime reaches to much larger tensors.
#
# Try it yourself
# ---------------
#
# Double the length of ``COEFFICIENTS``. Eager mode's time on a large tensor should double, and
# Inductor's should hardly change. To find your own model's regime, time it on a tiny input: that is
# its overhead.
