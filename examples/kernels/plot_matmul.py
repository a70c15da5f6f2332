"""
How many operations a second does MatMul really get?
====================================================

A data sheet gives a processor's peak rate. A real matrix multiplication (MatMul) also has to move
its operands and share the work among threads, and on a GPU it has to copy them there and back.

This study gives one MatMul to NumPy, PyTorch and ONNX Runtime, on the CPU and on CUDA, and counts
how much of the CPU's peak is left. Then it shrinks the MatMul, to find where the peak stops
mattering.
"""

###############################################################################
# What to expect
# --------------
#
# We multiply six pairs of matrices, shaped like those that give a speech encoder's attention
# scores. Each value of the output takes one multiplication and one addition for each step along the
# inner dimension. A billion of those floating-point operations are a GFLOP.
#
# A call takes at least as long as its operations need at the peak rate, and at least as long as its
# bytes need at the memory's bandwidth. That is the roofline model. ``bb.limits`` measures both on
# this CPU: the peak with a loop of multiply-adds that never leaves the registers, and the bandwidth
# by reading a large array.

import numpy as np
import onnx.parser

import benchbook as bb
from benchbook import page

# A quick build of this site uses small sizes, only to show that the study runs.
BATCH = 6
ROWS = COLUMNS = 200 if page.quick() else 1500
INNER = 256
SHAPE = {"batch": BATCH, "rows": ROWS, "inner": INNER, "columns": COLUMNS}


def make_operands(batch, rows, inner, columns):
    """Return the two operands, which are the same in every process."""
    random = np.random.default_rng(7528840384)
    a = random.uniform(0, 0.2, (1, batch, rows, inner))
    b = random.uniform(0, 0.2, (1, batch, inner, columns))
    return a.astype(np.float32), b.astype(np.float32)


def count_operations(batch, rows, inner, columns):
    """Count the multiplications and additions."""
    return 2 * batch * rows * inner * columns


def count_bytes(batch, rows, inner, columns):
    """Count the bytes of both operands and the output, at four for a float32."""
    return 4 * batch * (rows * inner + inner * columns + rows * columns)


limits = bb.limits()
peak_gflop_per_s = limits.operations / 1e9
gflop = count_operations(**SHAPE) / 1e9
arithmetic_time = count_operations(**SHAPE) / limits.operations
memory_time = count_bytes(**SHAPE) / limits.bandwidth
page.show(
    str(limits),
    f"The MatMul is {gflop:.3f} GFLOP. Its arithmetic needs {page.duration(arithmetic_time)}, and "
    f"its bytes need {page.duration(memory_time)}.",
)

###############################################################################
# The candidates on the CPU
# -------------------------
#
# Each function builds a call to be timed. ``bb.Isolated`` runs it in a process of its own, which is
# suspended while the others are timed. Each library appears twice: once as it is usually called,
# and once writing into a buffer that it was given in advance.


def with_numpy(reuse_output):
    """Build a call of ``np.matmul``."""
    a, b = make_operands(**SHAPE)
    out = a @ b if reuse_output else None
    return lambda: np.matmul(a, b, out=out)


def with_torch(reuse_output):
    """Build a call of ``torch.matmul``."""
    import torch

    a, b = map(torch.from_numpy, make_operands(**SHAPE))
    out = a @ b if reuse_output else None
    return lambda: torch.matmul(a, b, out=out)


def make_session(a, b, device, options=None):
    """Load a model of one MatMul. Unlike a plain session, it never falls back to the CPU."""
    output_shape = [*a.shape[:-1], b.shape[-1]]
    model = onnx.parser.parse_model(f"""
        <ir_version: 10, opset_import: ["" : 21]>
        matmul (float{list(a.shape)} a, float{list(b.shape)} b) => (float{output_shape} c) {{
            c = MatMul(a, b)
        }}""")
    return bb.ort_session(model, device, provider_options=options)


def with_onnxruntime(device, options=None):
    """Build a call of ``session.run``, which takes and returns arrays on the host."""
    a, b = make_operands(**SHAPE)
    session = make_session(a, b, device, options)
    return lambda: session.run(None, {"a": a, "b": b})[0]


def bind_buffers(a, b, device, options):
    """Give a session fixed input and output buffers on its device, which is called IOBinding."""
    session = make_session(a, b, device, options)
    binding = bb.OrtBinding(session, {"a": np.zeros_like(a), "b": np.zeros_like(b)})
    # The warm-up runs on zeros, so an answer that is left over from it fails the output check.
    for _ in range(3):
        binding.compute()
    return binding


def with_io_binding(device, options=None):
    """Build a call that only computes, on operands that were copied to the buffers beforehand."""
    a, b = make_operands(**SHAPE)
    binding = bind_buffers(a, b, device, options)
    binding.load({"a": a, "b": b})
    return lambda: binding.compute()[0]


CPU_CANDIDATES = {
    "NumPy": bb.Isolated(with_numpy, reuse_output=False),
    "NumPy, out=": bb.Isolated(with_numpy, reuse_output=True),
    "PyTorch": bb.Isolated(with_torch, reuse_output=False),
    "PyTorch, out=": bb.Isolated(with_torch, reuse_output=True),
    "ONNX Runtime": bb.Isolated(with_onnxruntime, device="cpu"),
    "ONNX Runtime, IOBinding": bb.Isolated(with_io_binding, device="cpu"),
}

###############################################################################
# The candidates on CUDA
# ----------------------
#
# They are timed with the transfers to and from the GPU, and without them, as when the next operator
# runs on the GPU too. benchbook synchronizes the GPU before it stops the clock. A CUDA graph
# replays recorded launches, which saves their overhead. TF32 would round the operands, so it is
# off.


def with_torch_on_cuda(transfers):
    """Build a call of PyTorch's MatMul on the GPU."""
    import torch

    device = bb.torch_device("cuda")
    torch.backends.cuda.matmul.fp32_precision = "ieee"
    a, b = map(torch.from_numpy, make_operands(**SHAPE))
    if transfers:
        return lambda: (a.to(device) @ b.to(device)).cpu()
    a_on_gpu, b_on_gpu = a.to(device), b.to(device)
    return lambda: a_on_gpu @ b_on_gpu


def with_io_binding_and_transfers(device, options):
    """Build a call that copies the operands to the buffers, computes, and copies the output."""
    a, b = make_operands(**SHAPE)
    binding = bind_buffers(a, b, device, options)
    return lambda: binding({"a": a, "b": b})[0]


def make_cuda_candidates(transfers):
    """Return the candidates on the GPU, after a baseline on the CPU."""
    plain = {"use_tf32": 0}
    graph = {"use_tf32": 0, "enable_cuda_graph": 1}
    bound = with_io_binding_and_transfers if transfers else with_io_binding
    candidates = {
        "NumPy on the CPU": CPU_CANDIDATES["NumPy"],
        "PyTorch, CUDA": bb.Isolated(with_torch_on_cuda, transfers=transfers),
        "ONNX Runtime, CUDA IOBinding": bb.Isolated(bound, device="cuda", options=plain),
        "ONNX Runtime, CUDA graph": bb.Isolated(bound, device="cuda", options=graph),
    }
    if transfers:  # A plain run always copies.
        candidates["ONNX Runtime, CUDA"] = bb.Isolated(
            with_onnxruntime, device="cuda", options=plain
        )
    return candidates


###############################################################################
# The measurement
# ---------------
#
# Every candidate must match the product in float64. ``bb.sweep`` makes one comparison for each
# setting, and turns a setting that raises ``bb.Unavailable`` into a row that says so.


def exact_product(a, b):
    """Multiply in float64."""
    return a.astype(np.float64) @ b.astype(np.float64)


def compare_in(setting):
    """Check and time one setting's candidates, for 20 seconds in all."""
    if setting == "CPU":
        candidates = CPU_CANDIDATES
    elif bb.machine().gpus:
        transfers = setting == "CUDA, with transfers"
        candidates = make_cuda_candidates(transfers)
    else:
        raise bb.Unavailable("no NVIDIA GPU")
    reference = exact_product(*make_operands(**SHAPE))
    return bb.compare(candidates, budget=20, reference=reference, processes=5)


SETTINGS = ["CPU", "CUDA, with transfers", "CUDA, no transfers"]
runs = bb.sweep(compare_in, bb.grid(setting=SETTINGS))
runs = runs.with_rate("gflop_per_s", gflop)

###############################################################################
# The answer
# ----------
#
# ``runs.at`` gives one setting's comparison, and ``leaders`` lists the fastest candidate, and any
# that it is not surely faster than. Each rate prints with its 95% confidence interval.
# ``page.finding`` shows the answer, and ``busy`` adds a warning if other programs disturbed the
# timing.


def describe_gpu(runs):
    """Give the GPU's best rate in each setting in which it ran."""
    sentences = []
    for setting in SETTINGS[1:]:
        timed = runs.rows(setting=setting, status="ok")
        on_gpu = [row["candidate"] for row in timed if "CUDA" in row["candidate"]]
        if on_gpu:
            fastest = runs.at(setting=setting).leaders(among=on_gpu)[0]
            rate = runs.value("gflop_per_s", setting=setting, candidate=fastest)
            sentences.append(f"On {setting}, the best rate is {rate} GFLOP/s.")
    return " ".join(sentences) or "Nothing was timed on CUDA, and the table says why."


def answer(runs, peak_gflop_per_s):
    """Give the CPU's best rate as a share of its peak, and then the GPU's."""
    fastest, *tied = runs.at(setting="CPU").leaders()
    rate = runs.value("gflop_per_s", setting="CPU", candidate=fastest)
    if rate < peak_gflop_per_s:
        lead = f"About {rate / peak_gflop_per_s:.0%} of the CPU's measured peak."
    else:
        lead = "All of the peak that was measured for this CPU."
    best = f'The best rate is {rate} GFLOP/s, by "{fastest}"'
    if tied:
        best += f", which is not clearly ahead of {len(tied)} of the others"
    return f"{lead} {best}. {describe_gpu(runs)}"


chart = page.plot(runs, "gflop_per_s", group="setting", limits={"the CPU's peak": peak_gflop_per_s})
page.finding(answer(runs, peak_gflop_per_s), chart, busy=runs.busy)
page.show(runs.select("speedup", "gflop_per_s", "median_s", "verdict", "error", "placement"))

###############################################################################
# Why the libraries differ
# ------------------------
#
# Every library hands the arithmetic to a tuned kernel. But the output is large, so part of a call
# can go to the operating system, which has to supply fresh memory pages. ONNX Runtime reuses its
# memory and skips that, and so do the others with ``out=``.
#
# Smaller sizes: the roofline
# ---------------------------
#
# A smaller MatMul has fewer operations for each byte, which is called its arithmetic intensity.
# With one row, each value of the second matrix is read to be used only once, so the roofline is set
# by the memory. ``plot_batching.py`` shows what that means for a server.
#
# The roofline is only a model. It assumes main memory, so operands that stay in a cache can beat
# it. And it leaves out the time to rearrange the operands for the kernel, which a few rows cannot
# pay back, and the overhead of a call, which is all that is left in a MatMul of single numbers.


def time_shape(**shape):
    """Check and time ONNX Runtime on one shape."""
    a, b = make_operands(**shape)
    session = make_session(a, b, "cpu")
    candidates = {"ONNX Runtime": lambda: session.run(None, {"a": a, "b": b})[0]}
    result = bb.compare(candidates, budget=1, reference=exact_product(a, b))

    intensity = count_operations(**shape) / count_bytes(**shape)
    memory_rate = intensity * limits.bandwidth
    result = result.with_rate("gflop_per_s", count_operations(**shape) / 1e9)
    return result.with_columns(
        operations_per_byte=intensity,
        roofline=min(memory_rate, limits.operations) / 1e9,
        set_by="memory" if memory_rate < limits.operations else "arithmetic",
    )


single_numbers = {"batch": 1, "rows": 1, "inner": 1, "columns": 1}
fewer_rows = [SHAPE | {"rows": rows} for rows in [1, 4, 16, 64]]
shapes = [single_numbers, *fewer_rows, SHAPE]

sizes = bb.sweep(time_shape, shapes)
matrices = sizes.rows(inner=INNER)  # The single numbers would be far below the rest of the plot.
page.show(
    page.plot(matrices, "gflop_per_s", x="operations_per_byte", predicted="roofline", log="xy"),
    page.table(sizes, "rows", "inner", "operations_per_byte", "gflop_per_s", "roofline", "set_by"),
)
page.download({"libraries": runs, "roofline": sizes}, "matmul.csv")

###############################################################################
# Limits
# ------
#
# The speed-ups and verdicts come from alternating turns, so a slow moment on the machine cancels
# out of them. Such a moment does widen the interval of a rate in GFLOP/s. So two whiskers in the
# plot can overlap even when one candidate is surely faster. The peak is measured at another moment,
# so a share of it is rougher.
#
# Try it yourself
# ---------------
#
# Set ``INNER`` to 16. The output stays as large while the arithmetic shrinks, so the share of the
# peak should fall, and reusing the output's buffer should count for more.
