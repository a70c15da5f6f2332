"""
How many operations a second does MatMul really get?
====================================================

A data sheet gives a processor's peak rate. A real matrix product also has to allocate
its output, move its operands through the caches and share the work among threads. This
study gives the same product to ONNX Runtime, NumPy and PyTorch, and counts what is left.

All three hand the arithmetic to a tuned kernel, so expect them to be close. What can set
them apart is how well that kernel knows this CPU, and what each does around it.
"""

###############################################################################
# The product
# -----------
#
# Six pairs of matrices, shaped like the attention scores of a speech encoder. Each value
# of the output takes one multiplication and one addition for each step of the inner
# dimension. The same product in float64 is the reference that every engine must match.

import numpy as np

import benchbook as bb
from benchbook import page

BATCH, INNER = 6, 256
ROWS = 300 if page.quick() else 1500
OPERATIONS = 2 * BATCH * ROWS * INNER * ROWS

random = np.random.default_rng(7528840384)
a = random.uniform(0, 0.2, (1, BATCH, ROWS, INNER)).astype(np.float32)
b = random.uniform(0, 0.2, (1, BATCH, INNER, ROWS)).astype(np.float32)
exact = a.astype(np.float64) @ b.astype(np.float64)

page.show(f"{list(a.shape)} × {list(b.shape)} is {OPERATIONS / 1e9:.3f} GOP.")

###############################################################################
# The candidates
# --------------
#
# Each function prepares one engine and returns the call to time. It imports the engine
# itself, because it runs in a process of its own. IOBinding gives ONNX Runtime its input
# and output buffers once, in advance, where a plain ``run`` returns a new array each time.


def with_numpy():
    return lambda: a @ b


def with_torch():
    import torch

    left, right = torch.from_numpy(a), torch.from_numpy(b)
    return lambda: torch.matmul(left, right)


def with_onnxruntime(bound):
    import onnx.parser
    from onnxruntime import OrtValue

    model = onnx.parser.parse_model(f"""
        <ir_version: 10, opset_import: ["" : 21]>
        product (float{list(a.shape)} a, float{list(b.shape)} b) => (float[1, ?, ?, ?] c) {{
            c = MatMul(a, b)
        }}""")
    session = bb.ort_session(model)
    if not bound:
        return lambda: session.run(None, {"a": a, "b": b})[0]

    output = np.empty((1, BATCH, ROWS, ROWS), np.float32)
    binding = session.io_binding()
    binding.bind_cpu_input("a", a)
    binding.bind_cpu_input("b", b)
    binding.bind_ortvalue_output("c", OrtValue.ortvalue_from_numpy(output))

    def run():
        session.run_with_iobinding(binding)
        return output

    return run


###############################################################################
# The measurement
# ---------------
#
# Every engine keeps a pool of threads that spin for a while after each call, which would
# slow the next engine down. ``Isolated`` suspends each one between its turns, and gives
# all of them the same number of threads.

result = bb.compare(
    {
        "NumPy": bb.Isolated(with_numpy),
        "PyTorch": bb.Isolated(with_torch),
        "ONNX Runtime": bb.Isolated(with_onnxruntime, bound=False),
        "ONNX Runtime, IOBinding": bb.Isolated(with_onnxruntime, bound=True),
    },
    budget=1 if page.quick() else 20,
    reference=exact,
)
page.show(result, result.summary())

###############################################################################
# From time to rate
# -----------------
#
# The operation count over the time gives the rate, in billions of operations a second.
# The longest time in the interval gives the lowest rate.

rates = result.table.copy()
rates["GOP/s"] = OPERATIONS / 1e9 / rates["median_s"]
rates["GOP/s_low"] = OPERATIONS / 1e9 / rates["median_high_s"]
rates["GOP/s_high"] = OPERATIONS / 1e9 / rates["median_low_s"]

page.show(
    rates[["candidate", "median_s", "GOP/s", "GOP/s_low", "GOP/s_high", "peak_memory_bytes"]],
    f"The rates run from {rates['GOP/s'].min():.0f} to {rates['GOP/s'].max():.0f} GOP/s, "
    f"and the largest relative error against float64 is {rates['error'].max():.1e}.",
    page.plot(rates, "GOP/s", label="GOP/s (higher is better)", title="One float32 MatMul"),
)
page.download(rates, "matmul.csv")

###############################################################################
# How to read it
# --------------
#
# The whiskers show how well each rate is known. To rank two engines, use the speed-up and
# its verdict instead: they come from pairs of turns, so a slow moment on the machine
# cancels out.
#
# The output is large, so part of each call can go to the operating system, which has to
# supply fresh pages. An engine that reuses its memory skips that, and so would NumPy and
# PyTorch with an ``out=`` argument. Peak memory is for the whole process, libraries included.
#
# This is one shape, in float32, on the CPU. Thin or small matrices are bound by memory or
# by the cost of the call, and get a far lower rate. To try your own, change ``BATCH``,
# ``ROWS`` and ``INNER``.
