"""
What does MatMul gain and lose in 8 bits, and on an NPU?
========================================================

An NPU's data sheet counts operations on 8-bit integers. To get any of them, a product has to be
quantized, and its values converted on the way in and out. And the runtime has to place it there:
left to itself, it gives the CPU whatever the NPU does not take, and says nothing.

This study gives one matrix product to the CPU and to Qualcomm's NPU, in float and in 8 bits.
It asks where each node ran, what the rounding costs, and where the time goes.
"""

###############################################################################
# What to expect
# --------------
#
# The output is rounded to 256 steps, from zero to its greatest value, so it can be off by half a
# step. The inputs are rounded too, but their errors mostly cancel in the sum. And each value that
# goes in or comes out is converted once, at a far lower rate than the product's own operations.

import tempfile
from pathlib import Path

import numpy as np
import onnx.parser

import benchbook as bb
from benchbook import page

ROWS, BUDGET = (200, 0.5) if page.quick() else (1500, 15)
SHAPES = {"a": (1, 6, ROWS, 256), "b": (1, 6, 256, ROWS), "c": (1, 6, ROWS, ROWS)}


def operands(seed):
    random = np.random.default_rng(seed)
    return {name: random.uniform(0, 0.2, SHAPES[name]).astype(np.float32) for name in "ab"}


FLOATS = operands(7528840384)
EXACT = FLOATS["a"].astype(np.float64) @ FLOATS["b"].astype(np.float64)
GOP, CONVERTED = 2 * 256 * EXACT.size / 1e9, EXACT.size + 2 * FLOATS["a"].size
page.show(
    f"The product is {GOP:.3f} GOP, with {CONVERTED / 1e6:.1f} million values to convert: one for "
    f"every {1e9 * GOP / CONVERTED:.0f} operations. Half a step is {EXACT.max() / 510:.2g}, which "
    f"is an error of {EXACT.max() / 510 / EXACT.mean():.1e} in a typical value."
)

###############################################################################
# Three models
# ------------
#
# The first is one float MatMul. ONNX Runtime's quantizer makes the second, QDQ: it calibrates on
# other inputs than those to be checked, and wraps the product in uint8 conversions. The third has
# the same scales, but takes and returns uint8, which leaves the conversions to the host.


def model(kind="float", constants="", body="c = MatMul(a, b)"):
    a, b, c = (f"{kind}{list(shape)} {name}" for name, shape in SHAPES.items())
    text = f"product ({a}, {b}) => ({c}) {constants} {{ {body} }}"
    return onnx.parser.parse_model('<ir_version: 10, opset_import: ["" : 21]>' + text)


def calibrated():
    from onnxruntime import quantization as q

    class Samples(q.CalibrationDataReader):
        feeds = map(operands, range(4))

        def get_next(self):
            return next(self.feeds, None)

    path, uint8 = page.folder("matmul") / "model.onnx", q.QuantType.QUInt8
    q.quant_pre_process(model(), path, skip_optimization=True, skip_symbolic_shape=True)
    q.quantize_static(path, path, Samples(), activation_type=uint8, weight_type=uint8)
    return onnx.load(path)


MODELS = {"float": model(), "QDQ": calibrated()}
GRID = {t.name: onnx.numpy_helper.to_array(t).item() for t in MODELS["QDQ"].graph.initializer}
declared = (f"{'float' if 'scale' in n else 'uint8'} {n} = {{{x}}}" for n, x in GRID.items())
MODELS["uint8 I/O"] = model(
    "uint8",
    f"<{', '.join(declared)}>",
    """x = DequantizeLinear(a, a_scale, a_zero_point)
       y = DequantizeLinear(b, b_scale, b_zero_point)
       z = MatMul(x, y)
       c = QuantizeLinear(z, c_scale, c_zero_point)""",
)

###############################################################################
# The measurement
# ---------------
#
# ``ort_session`` refuses to leave a node to the CPU, and each row's placement says where they ran.
# With no NPU, QNN runs Qualcomm's simulator, which gives an error and no time.


class Steps:
    """A uint8 output, which is dequantized when the check reads it and not while it is timed."""

    def __init__(self, steps):
        scale, zero = GRID["c_scale"], GRID["c_zero_point"]
        self.__array__ = lambda *_, **__: (steps.astype(np.float32) - zero) * scale


def product(name, device):
    session = bb.ort_session(MODELS[name], device)
    if name != "uint8 I/O":
        return lambda: session.run(None, FLOATS)[0]
    steps = {n: x / GRID[f"{n}_scale"] + GRID[f"{n}_zero_point"] for n, x in FLOATS.items()}
    steps = {name: np.rint(x).clip(0, 255).astype(np.uint8) for name, x in steps.items()}
    return lambda: Steps(session.run(None, steps)[0])


WAYS = {f"CPU, {name}": {"name": name, "device": "cpu"} for name in MODELS}
WAYS |= {f"NPU, {name}": {"name": name, "device": "qnn"} for name in ("QDQ", "uint8 I/O")}
candidates = {name: bb.Isolated(product, **way) for name, way in WAYS.items()}
lossy = dict.fromkeys([*WAYS][1:], 0.05)
result = bb.compare(candidates, BUDGET, reference=EXACT, tolerance=lossy)

rates = [row | page.rate(row, GOP, "GOP/s") for row in result.rows()]
best, npu = max(rates[1:], key=lambda row: row["GOP/s"] or 0), result.row(candidate="NPU, QDQ")
said = {"ok": f"QDQ on the NPU runs at {page.cell(npu, 'speedup')} that speed."}
said["simulated"] = f"There is no NPU here. Its simulator's error is {page.cell(npu, 'error')}."
page.finding(
    f"The best 8-bit product ({best['candidate']}) runs at {page.cell(best, 'speedup')} the CPU's "
    f"float32 speed, with an error of {page.cell(best, 'error')} against float32's "
    f"{page.cell(rates[0], 'error')}. {said.get(npu['status'], 'The NPU is unavailable.')}",
    page.plot(rates, "GOP/s", label="GOP/s (higher is better)"),
)
page.show(result)
page.download([row | {"GOP": GOP} for row in rates], "matmul_npu.csv")

###############################################################################
# Where the NPU's time goes
# -------------------------
#
# The gap between a device's QDQ and uint8 rows is what its conversions cost. On a real NPU, QNN's
# own profile also splits a call into its steps.


def npu_steps():
    with tempfile.TemporaryDirectory() as folder:
        options = {"profiling_level": "detailed", "profiling_file_path": Path(folder, "qnn.csv")}
        bb.ort_session(MODELS["QDQ"], "qnn", provider_options=options).run(None, FLOATS)
        return bb.qnn_profile(Path(folder, "qnn.csv"))


page.show(npu_steps() if npu["status"] == "ok" else f"There is no profile: {npu['message']}.")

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
COLUMNS = ("published by Useful Sensors", "time", "their note")
page.show(page.table(dict(zip(COLUMNS, row, strict=True)) for row in PUBLISHED))

###############################################################################
# Limits
# ------
#
# The error is the largest relative one against float64. It is above half a step if an output lies
# beyond the range that the calibration saw, and is cut off. These inputs are uniform, which suits
# 8 bits: real activations have outliers, and lose more. The uint8 rows leave out the host's
# conversions. To see what an NPU takes of your own model, run
# ``benchbook run model.onnx --engines ort,ort-qnn``.
