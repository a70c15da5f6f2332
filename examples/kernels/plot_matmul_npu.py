"""
What does MatMul gain and lose in 8 bits, and on an NPU?
========================================================

A neural processing unit (NPU) is rated in operations on 8-bit integers. To get any of them, a
matrix multiplication has to be quantized: its values are rounded to 256 steps on the way in, and
scaled back on the way out. And the runtime has to place it on the NPU. Left to itself, ONNX Runtime
gives the CPU whatever the NPU does not take, and says nothing.

This study runs one MatMul in 8 bits, on the CPU and on Qualcomm's NPU, against float32 on the CPU.
It asks where each node ran, what the rounding costs, and where the time goes.
"""

###############################################################################
# What to expect
# --------------
#
# The output is rounded to 256 steps, from zero to its greatest value, so it can be off by half a
# step. The inputs are rounded too, but their errors mostly cancel in the sum. Each value that goes
# in or comes out must also be converted, which takes time that the MatMul has to win back. On
# a CPU it wins much only with an instruction for 8-bit dot products, such as x86's VNNI.

import numpy as np
import onnx.parser

import benchbook as bb
from benchbook import page

# A quick build of this site uses small sizes, only to show that the study runs.
ROWS = 200 if page.quick() else 1500
INNER = 256
SHAPES = {"a": [1, 6, ROWS, INNER], "b": [1, 6, INNER, ROWS], "c": [1, 6, ROWS, ROWS]}
FOLDER = page.folder("matmul_npu")


def make_inputs(seed):
    """Return random operands, by their names in the model."""
    random = np.random.default_rng(seed)
    a = random.uniform(0, 0.2, SHAPES["a"])
    b = random.uniform(0, 0.2, SHAPES["b"])
    return {"a": a.astype(np.float32), "b": b.astype(np.float32)}


inputs = make_inputs(seed=7528840384)
exact = inputs["a"].astype(np.float64) @ inputs["b"].astype(np.float64)

operations = 2 * INNER * exact.size
conversions = inputs["a"].size + inputs["b"].size + exact.size
half_step = exact.max() / 255 / 2
page.show(
    f"The MatMul has {operations / 1e9:.3f} billion operations (GOP), and one value to convert for "
    f"every {operations / conversions:.0f} of them. Half a step is {half_step / exact.min():.2%} "
    "of the smallest output, so expect the worst value to be off by about that."
)
if bb.int8_overflows():  # Only an x86 CPU without VNNI does.
    page.show("This CPU has no VNNI, so expect little gain in speed.")

###############################################################################
# Three models
# ------------
#
# The first model is one float32 MatMul, in ONNX's text format.

HEADER = '<ir_version: 10, opset_import: ["" : 21]>'
float_model = onnx.parser.parse_model(f"""{HEADER}
    matmul (float{SHAPES["a"]} a, float{SHAPES["b"]} b) => (float{SHAPES["c"]} c) {{
        c = MatMul(a, b)
    }}""")

###############################################################################
# ONNX Runtime's static quantization makes the second. It runs the model on calibration inputs to
# find each tensor's range, and wraps the MatMul in Quantize and Dequantize nodes. That format is
# called QDQ. It still takes and returns float32.


def quantize_statically(model):
    """Return the model in QDQ format, calibrated on other inputs than those to be checked."""
    from onnxruntime import quantization

    class Calibration(quantization.CalibrationDataReader):
        def __init__(self):
            self.samples = (make_inputs(seed) for seed in range(4))

        def get_next(self):
            return next(self.samples, None)

    shaped_path = FOLDER / "shaped.onnx"
    path = FOLDER / "qdq.onnx"
    uint8 = quantization.QuantType.QUInt8
    # The quantizer wants the shapes inferred first. One node needs nothing more than that.
    quantization.quant_pre_process(
        model, shaped_path, skip_optimization=True, skip_symbolic_shape=True
    )
    quantization.quantize_static(
        shaped_path, path, Calibration(), activation_type=uint8, weight_type=uint8
    )
    return onnx.load(path)


qdq_model = quantize_statically(float_model)

###############################################################################
# The third takes and returns uint8, and so leaves the conversions to its caller. A uint8 value
# stands for ``(value - zero_point) * scale``. The quantizer stored those two constants for each
# tensor, under names such as ``a_scale``, and this model borrows them. The runtime fuses its four
# nodes into one integer MatMul.

uint8_model = onnx.parser.parse_model(f"""{HEADER}
    matmul (uint8{SHAPES["a"]} a, uint8{SHAPES["b"]} b) => (uint8{SHAPES["c"]} c) {{
        a_float = DequantizeLinear(a, a_scale, a_zero_point)
        b_float = DequantizeLinear(b, b_scale, b_zero_point)
        c_float = MatMul(a_float, b_float)
        c = QuantizeLinear(c_float, c_scale, c_zero_point)
    }}""")
uint8_model.graph.initializer.extend(qdq_model.graph.initializer)
constants = {
    tensor.name: onnx.numpy_helper.to_array(tensor).item() for tensor in qdq_model.graph.initializer
}


def quantize(name, values):
    """Round a float tensor to uint8, with the scale that was calibrated for that name."""
    steps = values / constants[f"{name}_scale"] + constants[f"{name}_zero_point"]
    return np.rint(steps).clip(0, 255).astype(np.uint8)


def dequantize(name, steps):
    """Return the floats that a uint8 tensor stands for."""
    return (steps.astype(np.float32) - constants[f"{name}_zero_point"]) * constants[f"{name}_scale"]


uint8_inputs = {name: quantize(name, values) for name, values in inputs.items()}

###############################################################################
# The measurement
# ---------------
#
# ``bb.ort_session`` refuses to leave a node to the CPU, and each row's placement says where the
# nodes ran. QNN is the name of ONNX Runtime's backend for Qualcomm's NPU. With no NPU it runs a
# simulator, whose rounding error is reported but which is not timed.
#
# ``bb.Isolated`` builds each call in a process of its own. ``bb.compare`` checks each output
# against the exact product, and then times the calls in alternating rounds, for a ``budget`` in
# seconds.


def make_call(model, inputs, device):
    """Build a call of the model on that device."""
    session = bb.ort_session(model, device)
    return lambda: session.run(None, inputs)[0]


def relative_error(output, expected):
    """Return the error of the worst value. A uint8 output is dequantized here, and not timed."""
    if output.dtype == np.uint8:
        output = dequantize("c", output)
    return np.max(np.abs(output - expected) / expected)


candidates = {
    "CPU, float32": bb.Isolated(make_call, model=float_model, inputs=inputs, device="cpu"),
    "CPU, QDQ": bb.Isolated(make_call, model=qdq_model, inputs=inputs, device="cpu"),
    "CPU, uint8 I/O": bb.Isolated(make_call, model=uint8_model, inputs=uint8_inputs, device="cpu"),
    "NPU, QDQ": bb.Isolated(make_call, model=qdq_model, inputs=inputs, device="qnn"),
    "NPU, uint8 I/O": bb.Isolated(make_call, model=uint8_model, inputs=uint8_inputs, device="qnn"),
}
tolerances = dict.fromkeys(candidates, 0.05)
tolerances["CPU, float32"] = 1e-4

result = bb.compare(
    candidates, budget=10, reference=exact, check=relative_error, tolerance=tolerances, processes=5
)
result = result.with_rate("gop_per_s", operations / 1e9)

###############################################################################
# The answer
# ----------
#
# The answer is about the QDQ model, because its time includes the conversions. A verdict is
# ``faster``, ``slower``, ``same`` (within 1%) or ``inconclusive``, and ``in_words`` gives it with
# its figure and 95% confidence interval. ``page.finding`` shows the answer, and ``busy`` adds a
# warning if other programs disturbed the timing.


def describe(result, name):
    """Give an 8-bit candidate's speed against float32 on the CPU, and its error."""
    status = result.row(candidate=name)["status"]
    if status not in ("ok", "simulated"):
        return f"it is {result.in_words(name)}"
    error = result.value("error", candidate=name)
    if status == "simulated":
        return f"only a simulator ran, which gives no time, and a worst error of {error:.2%}"
    return f"it is {result.in_words(name)}, and its worst value is off by {error:.2%}"


def answer(result):
    """Say what 8 bits gain and lose on the CPU, and then what is known of the NPU."""
    leads = {
        "faster": "On this CPU, it gains speed and loses precision.",
        "slower": "On this CPU, it loses both speed and precision.",
        "same": "On this CPU, it loses precision and gains no speed.",
        "inconclusive": "On this CPU, it loses precision and shows no clear gain.",
    }
    lead = leads.get(result.verdict("CPU, QDQ"), "On this CPU, it gives no usable result.")
    return (
        f"{lead} Against float32, {describe(result, 'CPU, QDQ')}. As for the NPU, "
        f"{describe(result, 'NPU, QDQ')}."
    )


chart = result.plot("speedup", note="error", label="speed-up over float32 on the CPU")
page.finding(answer(result), chart, busy=result.busy)
page.show(result.select("speedup", "gop_per_s", "median_s", "error", "placement"))
page.download(result, "matmul_npu.csv")

###############################################################################
# Where the NPU's time goes
# -------------------------
#
# The gap between a device's QDQ and uint8 rows is what float inputs and outputs cost it: the
# conversions, and four times the bytes to move. On a real NPU, QNN's own profile also splits a call
# into its steps.

npu = result.row(candidate="NPU, QDQ")
if npu["status"] == "ok":
    profile_path = FOLDER / "profile.csv"
    profile_path.unlink(missing_ok=True)
    options = {"profiling_level": "detailed", "profiling_file_path": profile_path}
    bb.ort_session(qdq_model, "qnn", provider_options=options).run(None, inputs)
    page.show(bb.qnn_profile(profile_path))
else:
    page.show(f"There is no profile: {npu['message']}.")

###############################################################################
# What others have published
# --------------------------
#
# These figures were not measured here. Useful Sensors published them at
# https://github.com/usefulsensors/qc_npu_benchmark, for this MatMul with 1,500 rows. Their NPU was
# slower than their CPU. They put its best at 573 GOP/s, which is 1.3% of its advertised rate.

published = [
    {"published by Useful Sensors": "Snapdragon CPU", "time_s": 8.42e-3},
    {"published by Useful Sensors": "Snapdragon NPU, float I/O", "time_s": 30.63e-3},
    {"published by Useful Sensors": "Snapdragon NPU, quantized I/O", "time_s": 12.05e-3},
    {"published by Useful Sensors": "RTX 4080 Laptop", "time_s": 3.2e-3},
]
page.show(page.table(published))

###############################################################################
# Limits
# ------
#
# The error can be well above half a step if an output lies beyond the range that the calibration
# saw, and is cut off there. A backend's own arithmetic can add to it too, so the CPU and the NPU
# need not agree. These inputs are uniform, which suits 8 bits. Real activations have outliers, and
# lose more.
#
# Try it yourself
# ---------------
#
# Set ``INNER`` to 1024, which gives each converted value more operations to pay for it. To try your
# own model on an NPU, run ``benchbook run model.onnx --engines ort,ort-qnn``.
