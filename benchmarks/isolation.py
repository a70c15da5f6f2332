"""An isolated engine's time in a comparison, against its time in a bare loop, alone."""

import statistics
import time

import numpy as np
from _common import report, target

import benchbook as bb
from benchbook._core.stats import median_interval

ENGINES, BLOCKS, SECONDS = ["NumPy", "PyTorch", "ONNX Runtime"], 20, 0.6


def product(engine):
    random = np.random.default_rng(0)
    a, b = (random.random(shape, np.float32) for shape in [(6, 1500, 256), (6, 256, 1500)])
    if engine == "NumPy":
        return lambda: a @ b
    if engine == "PyTorch":
        import torch

        return lambda: torch.from_numpy(a) @ torch.from_numpy(b)
    import onnx.parser

    header = '<ir_version: 10, opset_import: ["" : 21]>'
    graph = "g (float[?,?,?] a, float[?,?,?] b) => (float[?,?,?] c) { c = MatMul(a, b) }"
    session = bb.ort_session(onnx.parser.parse_model(header + graph))
    return lambda: session.run(None, {"a": a, "b": b})[0]


def alone(engine):
    call, times = product(engine), []
    call()
    while sum(times) < SECONDS:
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return {"median_s": statistics.median(times)}


# The machine drifts by more than the target, so the two ways alternate, in many short blocks.
ratios = {engine: [] for engine in ENGINES}
for _ in range(BLOCKS):
    bare = bb.sweep(alone, bb.grid(engine=ENGINES)).table
    candidates = {engine: bb.Isolated(product, engine=engine) for engine in ENGINES}
    compared = bb.compare(candidates, SECONDS * len(ENGINES), processes=1).table
    for engine, ratio in zip(ENGINES, compared["median_s"] / bare["median_s"], strict=True):
        ratios[engine].append(ratio)

rows = []
for engine, values in ratios.items():
    ratio, low, high = median_interval(values)
    detail = f"{ratio:.3f} ({low:.3f} to {high:.3f})"
    rows.append(
        target(f"{engine}: % away from its time alone", 100 * abs(ratio - 1), 5, None, detail)
    )
report(rows)
