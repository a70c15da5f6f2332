"""
How many operations a second does MatMul really get?
====================================================

A data sheet gives a processor's peak rate. A real matrix product also has to move its operands
and share the work among threads, and on a GPU it has to copy them there and back. This study gives
one product to NumPy, PyTorch and ONNX Runtime, on the CPU and on CUDA, and counts what is left.
"""

###############################################################################
# What to expect
# --------------
#
# Six pairs of matrices, shaped like the attention scores of a speech encoder. Each value of the
# output takes a multiplication and an addition for each step of the inner dimension. A call takes
# at least as long as its operations need at the peak rate, and its bytes at the memory's.

import importlib
import math

import numpy as np
import onnx.parser

import benchbook as bb
from benchbook import page

ROWS, BUDGET = (200, 0.5) if page.quick() else (1500, 30)
SHAPE, limits = (6, ROWS, 256, ROWS), bb.limits()


def operands(batch, rows, inner, columns):
    random = np.random.default_rng(7528840384)
    shapes = {"a": (1, batch, rows, inner), "b": (1, batch, inner, columns)}
    return {n: random.uniform(0, 0.2, shape).astype(np.float32) for n, shape in shapes.items()}


def floors(batch, rows, inner, columns):
    work, moved = 2 * rows * inner * columns, 4 * (rows * inner + inner * columns + rows * columns)
    return {
        "product": f"{batch} of {rows}×{inner} by {inner}×{columns}",
        "operations_for_each_byte": work / moved,
        "arithmetic_s": batch * work / limits.operations,
        "memory_s": batch * moved / limits.bandwidth,
    }


FLOATS, GOP = operands(*SHAPE), 2 * math.prod(SHAPE) / 1e9
page.show(f"The product is {GOP:.3f} GOP. {limits}", page.table([floors(*SHAPE)]))

###############################################################################
# The candidates
# --------------
#
# IOBinding gives ONNX Runtime its buffers in advance, as ``out=`` does for the others, and a CUDA
# graph replays the recorded launches. Both are set up on zeros and only then given the real inputs,
# so a stale answer fails the check. ``ort_session`` never falls back to the CPU, and TF32 is off.


def session_for(a, b, device="cpu", **options):
    shapes = [list(a.shape), list(b.shape), [*a.shape[:-1], b.shape[-1]]]
    text = "product (float{} a, float{} b) => (float{} c) {{ c = MatMul(a, b) }}".format(*shapes)
    model = onnx.parser.parse_model('<ir_version: 10, opset_import: ["" : 21]>' + text)
    return bb.ort_session(model, device, provider_options=options)


def with_onnxruntime(device="cpu", bound=False, graph=False, transfers=False):
    options = {"use_tf32": 0, "enable_cuda_graph": int(graph)} if device == "cuda" else {}
    session = session_for(**FLOATS, device=device, **options)
    if not bound:
        return lambda: session.run(None, FLOATS)[0]
    binding = bb.OrtBinding(session, {n: np.zeros_like(values) for n, values in FLOATS.items()})
    for _ in range(3):
        binding.compute()
    binding.load(FLOATS)
    return (lambda: binding(FLOATS)[0]) if transfers else (lambda: binding.compute()[0])


def with_library(name, buffer=False):
    module = importlib.import_module(name)
    a, b = map(module.asarray, FLOATS.values())
    out = a @ b if buffer else None
    return lambda: module.matmul(a, b, out=out)


def with_torch_on_cuda(transfers):
    import torch

    device, torch.backends.cuda.matmul.fp32_precision = bb.torch_device("cuda"), "ieee"
    a, b = (torch.from_numpy(x).to("cpu" if transfers else device) for x in FLOATS.values())
    return (lambda: (a.to(device) @ b.to(device)).cpu()) if transfers else (lambda: a @ b)


CPU = {
    "NumPy": bb.Isolated(with_library, name="numpy"),
    "NumPy, out=": bb.Isolated(with_library, name="numpy", buffer=True),
    "PyTorch": bb.Isolated(with_library, name="torch"),
    "PyTorch, out=": bb.Isolated(with_library, name="torch", buffer=True),
    "ONNX Runtime": bb.Isolated(with_onnxruntime),
    "ONNX Runtime, IOBinding": bb.Isolated(with_onnxruntime, bound=True),
}

###############################################################################
# The measurement
# ---------------
#
# Every engine must match the product in float64. On CUDA a plain ``run`` always copies. With bound
# buffers the copies can be left out, as they are when the next operator runs on the GPU too.


def exact(a, b):
    return a.astype(np.float64) @ b.astype(np.float64)


def on_cuda(transfers):
    if not bb.machine().gpus:
        raise bb.Unavailable("no NVIDIA GPU")
    ours = {"torch.matmul, CUDA": bb.Isolated(with_torch_on_cuda, transfers=transfers)}
    if transfers:
        ours["ONNX Runtime, CUDA"] = bb.Isolated(with_onnxruntime, device="cuda")
    for name, graph in (("IOBinding", False), ("graph", True)):
        how = {"device": "cuda", "bound": True, "graph": graph, "transfers": transfers}
        ours[f"ONNX Runtime, CUDA {name}"] = bb.Isolated(with_onnxruntime, **how)
    return bb.compare({"NumPy": CPU["NumPy"]} | ours, BUDGET, reference=exact(**FLOATS))


host = bb.compare(CPU, BUDGET, reference=exact(**FLOATS))
cuda = bb.sweep(on_cuda, bb.grid(transfers=[True, False]))
rates = [row | page.rate(row, GOP, "GOP/s") for row in host.rows()]
rates = [r | {"peak_share": r["GOP/s"] and 1e9 * r["GOP/s"] / limits.operations} for r in rates]
best = max(rates, key=lambda row: row["GOP/s"] or 0)
answer = (
    f"The best float32 rate on the CPU is {page.cell(best, 'GOP/s')} GOP/s, by "
    f"{best['candidate']}: {best['peak_share']:.0%} of the measured limit."
)
for transfers, how in ((True, "with transfers"), (False, "computing alone")):
    rows = [row for row in cuda.rows(transfers=transfers) if row.get("candidate") != "NumPy"]
    for row in rows:
        name = f"{row.get('candidate') or 'CUDA'}, {how}"
        rates.append(row | page.rate(row, GOP, "GOP/s") | {"candidate": name})
    if timed := [row for row in rates[-len(rows) :] if row["GOP/s"]]:
        top = max(timed, key=lambda row: row["GOP/s"])
        answer += f" The GPU's best, {how}, is {page.cell(top, 'GOP/s')}."
page.finding(answer, page.plot(rates, "GOP/s", label="GOP/s (higher is better)"))
page.show(page.table(rates, "candidate", "status", "GOP/s", "peak_share"), host, cuda)
page.download([row | {"GOP": GOP, "limit": limits.operations} for row in rates], "matmul.csv")

###############################################################################
# Why: the roofline
# -----------------
#
# Every engine hands the arithmetic to a tuned kernel. But the output is large, so part of a call
# can go to the operating system, which has to supply fresh pages. ONNX Runtime reuses its memory
# and skips that, and so do the others with ``out=``.
#
# A smaller product meets another floor. With one row, each value of the second matrix is read to be
# used only once. Smaller still, nothing is left but the cost of a call.


def at_size(shape):
    session = session_for(**(inputs := operands(*shape)))
    call = {"ONNX Runtime": lambda: session.run(None, inputs)[0]}
    return bb.compare(call, 0.05 if page.quick() else 1, reference=exact(**inputs))


shapes = [(1, 1, 1, 1), (1, 1, 64, 64), *((6, rows, 256, ROWS) for rows in (1, 4, 16, 64, ROWS))]
sizes = [row | floors(*row["shape"]) for row in bb.sweep(at_size, bb.grid(shape=shapes)).rows()]
for row in sizes:
    bounds = {"arithmetic": row["arithmetic_s"], "memory": row["memory_s"]}
    bounds["call overhead"] = min(each["median_s"] for each in sizes)
    row |= {"bound by": max(bounds, key=bounds.get), "floor_s": max(bounds.values())}
    row |= page.rate(row, 2 * math.prod(row["shape"]) / 1e9, "GOP/s")
ax = page.plot(sizes, "GOP/s", "operations_for_each_byte", by="bound by", title="The roofline")
x = np.geomspace(0.1, 200, 200)
ax.set(xscale="log", yscale="log", ylim=(sizes[0]["GOP/s"] / 3, 3 * limits.operations / 1e9))
ax.plot(x, np.minimum(x * limits.bandwidth, limits.operations) / 1e9, "0.4")
page.show(ax, page.table(sizes, "product", "median_s", "floor_s", "GOP/s", "bound by"))

###############################################################################
# Limits
# ------
#
# To rank two engines, use the speed-up and its verdict: they come from pairs of turns, so a slow
# moment on the machine cancels out. The limits, which are the grey line, are measured at another
# moment, so shares of them are rougher. Operands that stay in a cache can beat the memory's.
#
# To try your own sizes, change ``SHAPE``. The next study takes this product to 8 bits and an NPU.
