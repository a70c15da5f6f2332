"""What ``benchbook run`` adds to its budget, and its latency against a bare loop's."""

import json
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import onnx.parser
from _common import report, target

from benchbook._core.stats import median_interval
from benchbook._core.threads import default_threads

BUDGET, BLOCKS = 1, 20
MODEL = """<ir_version: 10, opset_import: ["" : 21]>
g (float[512, 512] x) => (float[512, 512] y) { h = MatMul(x, w) r = Relu(h) y = MatMul(r, w) }"""
BARE = """
import statistics, sys, time, numpy, onnxruntime
options = onnxruntime.SessionOptions()
options.intra_op_num_threads = int(sys.argv[2])
session = onnxruntime.InferenceSession(sys.argv[1], options)
inputs, times = {"x": numpy.random.standard_normal((512, 512)).astype("float32")}, []
while sum(times) < float(sys.argv[3]):
    start = time.perf_counter()
    session.run(None, inputs)
    times.append(time.perf_counter() - start)
print(statistics.median(times))
"""

with tempfile.TemporaryDirectory() as folder:
    model, path = onnx.parser.parse_model(MODEL), f"{folder}/model.onnx"
    weights = np.random.default_rng(0).standard_normal((512, 512), np.float32)
    model.graph.initializer.append(onnx.numpy_helper.from_array(weights, "w"))
    onnx.save(model, path)
    # Any process that imports torch from this folder, which comes first, leaves a mark.
    Path(folder, "torch.py").write_text(f"open({folder + '/imported'!r}, 'w')")
    command = [sys.executable, "-m", "benchbook", "run", path, "--budget", str(BUDGET)]
    bare = [sys.executable, "-c", BARE, path, str(default_threads()), str(BUDGET)]

    extras, ratios, latencies = [], [], []
    for _ in range(BLOCKS):  # The machine drifts by more than the target, so the two alternate.
        start = time.perf_counter()
        subprocess.check_output(command, cwd=folder)
        extras.append(time.perf_counter() - start - BUDGET)
        (row,) = json.loads(subprocess.check_output([*command, "--json"], cwd=folder))
        latencies.append(float(subprocess.check_output(bare)))
        ratios.append(row["median_s"] / latencies[-1])
    imported = Path(folder, "imported").exists()

ratio, low, high = median_interval(ratios)
detail = f"{ratio:.3f} ({low:.3f} to {high:.3f}) at {1000 * statistics.median(latencies):.1f} ms"
report(
    [
        target(f"seconds beyond the budget, the most of {BLOCKS}", max(extras), 4),
        target("imports of torch", int(imported), 0),
        target("% away from a bare loop's latency", 100 * abs(ratio - 1), 5, None, detail),
    ]
)
