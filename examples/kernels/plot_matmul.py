"""
How many operations a second does MatMul really get?
====================================================

A data sheet gives a processor's peak rate, often for 8-bit integers. A real matrix product
also has to move its operands, share the work among threads and, if it is quantized, convert
its values on the way in and out. This study gives one product to the CPU, to CUDA and to
Qualcomm's NPU, counts what is left of the peak, and shows what quantization costs in error.

On the CPU every engine hands the arithmetic to a tuned kernel, so expect them to be close.
On an accelerator, expect the transfers and conversions to cost more than the product.
"""

###############################################################################
# The product
# -----------
#
# Six pairs of matrices, shaped like the attention scores of a speech encoder. Each value
# of the output takes one multiplication and one addition for each step of the inner
# dimension. The same product in float64 is the reference that every engine must match.

import importlib
import tempfile
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import onnx.parser
import pandas as pd

import benchbook as bb
from benchbook import page

ROWS, BUDGET = (200, 1) if page.quick() else (1500, None)


def operands(batch, rows, inner, columns):
    random = np.random.default_rng(7528840384)
    shapes = {"a": (1, batch, rows, inner), "b": (1, batch, inner, columns)}
    return {n: random.uniform(0, 0.2, shape).astype(np.float32) for n, shape in shapes.items()}


def exact(a, b):
    return a.astype(np.float64) @ b.astype(np.float64)


FLOATS = operands(6, ROWS, 256, ROWS)
OPERATIONS = 2 * FLOATS["a"].size * ROWS
page.show(f"{list(FLOATS['a'].shape)} × {list(FLOATS['b'].shape)} is {OPERATIONS / 1e9:.3f} GOP.")

###############################################################################
# Three models
# ------------
#
# The first is one float MatMul. ONNX Runtime's quantizer makes the second: it calibrates on
# other inputs than those to be checked, and wraps the product in uint8 conversions. The third
# has the same scales, but takes and returns uint8, which leaves the conversions to the host.


def model(a, b, kind="float", constants="", body="c = MatMul(a, b)"):
    shapes = [list(a.shape), list(b.shape), [*a.shape[:-1], b.shape[-1]]]
    a, b, c = (f"{kind}{shape}" for shape in shapes)
    text = f"product ({a} a, {b} b) => ({c} c) {constants} {{ {body} }}"
    return onnx.parser.parse_model('<ir_version: 10, opset_import: ["" : 21]>' + text)


def calibrated(float_model):
    from onnxruntime import quantization

    class Samples(quantization.CalibrationDataReader):
        seeds = iter(range(4))

        def get_next(self):
            if (seed := next(self.seeds, None)) is not None:
                random = np.random.default_rng(seed)
                return {n: 0.2 * random.random(x.shape, np.float32) for n, x in FLOATS.items()}

    with tempfile.TemporaryDirectory() as folder:
        path, uint8 = Path(folder, "model.onnx"), quantization.QuantType.QUInt8
        quantization.quant_pre_process(
            float_model, path, skip_optimization=True, skip_symbolic_shape=True
        )
        quantization.quantize_static(
            path, path, Samples(), activation_type=uint8, weight_type=uint8
        )
        return onnx.load(path)


MODELS = {"float": model(**FLOATS)}
MODELS["QDQ"] = calibrated(MODELS["float"])
GRID = {t.name: onnx.numpy_helper.to_array(t).item() for t in MODELS["QDQ"].graph.initializer}
declared = (
    f"{'float' if 'scale' in name else 'uint8'} {name} = {{{x}}}" for name, x in GRID.items()
)
MODELS["uint8"] = model(
    **FLOATS,
    kind="uint8",
    constants=f"<{', '.join(declared)}>",
    body="""x = DequantizeLinear(a, a_scale, a_zero_point)
            y = DequantizeLinear(b, b_scale, b_zero_point)
            z = MatMul(x, y)
            c = QuantizeLinear(z, c_scale, c_zero_point)""",
)


def quantize(name, values):
    steps = np.rint(values / GRID[f"{name}_scale"]) + GRID[f"{name}_zero_point"]
    return steps.clip(0, 255).astype(np.uint8)


def dequantize(name, steps):
    return (steps.astype(np.float32) - GRID[f"{name}_zero_point"]) * GRID[f"{name}_scale"]


class Steps:
    """A uint8 output, which is dequantized when the check reads it and not while it is timed."""

    def __init__(self, steps):
        self.__array__ = lambda *_, **__: dequantize("c", steps)


###############################################################################
# The candidates
# --------------
#
# Each function prepares one engine and returns the call to time. IOBinding gives ONNX
# Runtime its buffers once, in advance, and a CUDA graph replays the recorded launches. Both
# are set up on zeros and only then given the real inputs, so a stale answer fails the check.
# ``ort_session`` refuses to fall back to the CPU. TF32 is off, so float32 means float32.


def with_onnxruntime(name, device="cpu", bound=False, graph=False, transfers=True):
    options = {"use_tf32": 0, "enable_cuda_graph": int(graph)} if device == "cuda" else {}
    session = bb.ort_session(MODELS[name], device, provider_options=options)
    if name == "uint8":
        steps = {n: quantize(n, values) for n, values in FLOATS.items()}
        return lambda: Steps(session.run(None, steps)[0])
    if not bound:
        return lambda: session.run(None, FLOATS)[0]
    binding = bb.OrtBinding(session, {n: np.zeros_like(values) for n, values in FLOATS.items()})
    for _ in range(3):
        binding.compute()
    binding.load(FLOATS)
    return (lambda: binding(FLOATS)[0]) if transfers else (lambda: binding.compute()[0])


def with_torch(device="cpu", transfers=True):
    import torch

    device = bb.torch_device(device)
    torch.backends.cuda.matmul.fp32_precision = "ieee"
    a, b = map(torch.from_numpy, FLOATS.values())
    if transfers:
        return lambda: torch.matmul(a.to(device), b.to(device)).cpu()
    a, b = a.to(device), b.to(device)
    return lambda: torch.matmul(a, b)


def ort(name, device="cpu", **how):
    return bb.Isolated(with_onnxruntime, name=name, device=device, **how)


def into_buffer(library):
    module = importlib.import_module(library)
    a, b = map(module.asarray, FLOATS.values())
    out = a @ b
    return lambda: module.matmul(a, b, out=out)


NUMPY = bb.Isolated(lambda: lambda: FLOATS["a"] @ FLOATS["b"])

###############################################################################
# The CPU and the NPU
# -------------------
#
# The error is the largest relative one against float64. Where there is no NPU, QNN runs
# Qualcomm's simulator, which gives an error and no time.

candidates = {
    "NumPy": NUMPY,
    "NumPy, out=": bb.Isolated(into_buffer, library="numpy"),
    "PyTorch": bb.Isolated(with_torch),
    "PyTorch, out=": bb.Isolated(into_buffer, library="torch"),
    "ONNX Runtime": ort("float"),
    "ONNX Runtime, IOBinding": ort("float", bound=True, transfers=False),
    "ONNX Runtime, QDQ": ort("QDQ"),
    "ONNX Runtime, uint8 I/O": ort("uint8"),
    "NPU, QDQ": ort("QDQ", "qnn"),
    "NPU, uint8 I/O": ort("uint8", "qnn"),
}
lossy = {name: 0.05 for name in candidates if "QDQ" in name or "uint8" in name}
host = bb.compare(candidates, BUDGET, reference=exact(**FLOATS), tolerance=lossy)
page.show(host)

###############################################################################
# CUDA
# ----
#
# A plain ``run`` always copies its inputs in and its output back. With bound buffers, the
# copies can be left out, as they are when the next operator runs on the GPU too.


def on_cuda(transfers):
    if not bb.machine().gpus:
        raise bb.Unavailable("no NVIDIA GPU")
    candidates = {"torch.matmul, CUDA": bb.Isolated(with_torch, device="cuda", transfers=transfers)}
    if transfers:
        candidates["ONNX Runtime, CUDA"] = ort("float", "cuda")
    for name, graph in (
        ("ONNX Runtime, CUDA IOBinding", False),
        ("ONNX Runtime, CUDA graph", True),
    ):
        candidates[name] = ort("float", "cuda", bound=True, graph=graph, transfers=transfers)
    return bb.compare({"NumPy": NUMPY} | candidates, BUDGET, reference=exact(**FLOATS))


cuda = bb.sweep(on_cuda, bb.grid(transfers=[True, False]))
page.show(cuda)

###############################################################################
# The share of the peak
# ---------------------
#
# The operation count over the time gives the rate. The limit is measured too, on this CPU
# and for float32, so only those rows get a share of it.

limits = bb.limits()
on_gpu = cuda.table.reindex(columns=["transfers", *host.table]).query("candidate != 'NumPy'")
suffixes = on_gpu.pop("transfers").map({True: " with transfers", False: ", compute alone"})
on_gpu["candidate"] = on_gpu["candidate"].astype(object).fillna("CUDA") + suffixes
rates = pd.concat([host.table, on_gpu], ignore_index=True)
for rate, time in (("", "median_s"), ("_low", "median_high_s"), ("_high", "median_low_s")):
    rates[f"GOP/s{rate}"] = OPERATIONS / 1e9 / rates[time].astype(float)
plain = rates["candidate"].isin(candidates.keys() - lossy.keys())
rates["peak_share"] = (1e9 * rates["GOP/s"] / limits.operations).where(plain)
best, quantized = (
    rates.loc[rates["GOP/s"].where(rows).idxmax()]
    for rows in (plain, rates["candidate"].isin(lossy))
)

page.show(
    str(limits),
    rates[["candidate", "status", "GOP/s", "GOP/s_low", "GOP/s_high", "peak_share", "error"]],
    page.plot(rates, "GOP/s", label="GOP/s (higher is better)", title="One MatMul"),
)
page.finding(
    f"The best float32 rate on the CPU is {best['GOP/s']:,.0f} GOP/s ({best['candidate']}), "
    f"{best['peak_share']:.0%} of the measured limit. The best quantized one is "
    f"{quantized['GOP/s']:,.0f} GOP/s ({quantized['candidate']}), with a relative error of "
    f"{quantized['error']:.1e} against float32's {best['error']:.1e}."
)
page.download(rates, "matmul.csv")

###############################################################################
# Where the NPU's time goes
# -------------------------
#
# QNN's own profile splits a call into its steps, which shows what the conversions cost.


def npu_steps():
    with tempfile.TemporaryDirectory() as folder:
        options = {"profiling_level": "detailed", "profiling_file_path": f"{folder}/qnn.csv"}
        bb.ort_session(MODELS["QDQ"], "qnn", provider_options=options).run(None, FLOATS)
        return bb.qnn_profile(f"{folder}/qnn.csv")


npu = host.table.set_index("candidate").loc["NPU, QDQ"]
page.show(npu_steps() if npu["status"] == "ok" else f"There is no profile: {npu['message']}.")

###############################################################################
# The roofline
# ------------
#
# A call takes at least as long as its operations need at the peak rate, its bytes need at
# the memory's bandwidth, and the smallest possible call takes. The longest of the three
# bounds it. With one row, each value of the second matrix is read to be used only once.


def at_size(shape):
    inputs = operands(*shape)
    session = bb.ort_session(model(**inputs))
    call = {"ONNX Runtime": lambda: session.run(None, inputs)[0]}
    return bb.compare(call, 0.05 if page.quick() else 1, reference=exact(**inputs))


shapes = [(1, 1, 1, 1), (1, 1, 64, 64), *((6, rows, 256, ROWS) for rows in (1, 4, 16, 64, ROWS))]
sizes = bb.sweep(at_size, bb.grid(shape=shapes)).table
batch, rows, inner, columns = np.array(shapes).T
work = 2 * batch * rows * inner * columns
moved = 4 * batch * (rows * inner + inner * columns + rows * columns)
floors = pd.DataFrame({"arithmetic": work / limits.operations, "memory": moved / limits.bandwidth})
floors["call overhead"] = sizes["median_s"].min()
sizes["product"] = [f"{n} of {r}×{k} by {k}×{c}" for n, r, k, c in shapes]
sizes["floor_s"], sizes["bound by"] = floors.max(axis=1), floors.idxmax(axis=1)
sizes["GOP/s"] = work / 1e9 / sizes["median_s"]

_, ax = plt.subplots(figsize=(7, 4), layout="constrained")
x = np.geomspace(0.1, 200, 200)
ax.loglog(x, np.minimum(x * limits.bandwidth, limits.operations) / 1e9, "0.4", label="limit")
for bound, part in sizes.groupby("bound by"):
    low, high = (work[part.index] / 1e9 / part[end] for end in ("median_high_s", "median_low_s"))
    whiskers = [part["GOP/s"] - low, high - part["GOP/s"]]
    ax.errorbar(
        (work / moved)[part.index], part["GOP/s"], whiskers, fmt="o", label=f"bound by {bound}"
    )
ax.set(xlabel="operations for each byte moved", ylabel="GOP/s (higher is better)")
ax.legend(frameon=False)
page.show(sizes[["product", "median_s", "floor_s", "GOP/s", "bound by"]], ax)

###############################################################################
# What others have published
# --------------------------
#
# These figures were not measured here. They are for the full-size product, and come from
# https://github.com/usefulsensors/qc_npu_benchmark

PUBLISHED = [
    ("Snapdragon CPU", "8.42 ms", ""),
    ("Snapdragon NPU, float I/O", "30.63 ms", ""),
    ("Snapdragon NPU, quantized I/O", "12.05 ms", "573 GOP/s, 1.3% of the advertised 45 TOPS"),
    ("RTX 4080 Laptop", "3.2 ms", ""),
]
page.show(pd.DataFrame(PUBLISHED, columns=["published by Useful Sensors", "time", "their note"]))

###############################################################################
# How to read it
# --------------
#
# To rank two engines, use the speed-up and its verdict: they come from pairs of turns, so a
# slow moment on the machine cancels out. The limit is measured at another moment, so shares
# of it are rougher. Operands that stay in a cache can beat the memory's bound.
#
# The output is large, so part of each call can go to the operating system, which has to
# supply fresh pages. ONNX Runtime reuses its memory and skips that, and so do NumPy and
# PyTorch with ``out=``. The uint8 rows leave out the host's conversions.
#
# These inputs are uniform, which suits 8 bits. Real activations have outliers, and lose
# more. To try your own sizes, change ``FLOATS``. For a whole model, use ``benchbook run``.
