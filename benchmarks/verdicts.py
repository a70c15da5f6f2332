"""How often the default verdict on two isolated engines is right, and how long it takes."""

import itertools
import tempfile
import time

import numpy as np
import onnx.parser
import pandas as pd
from _common import report, target

import benchbook as bb
from benchbook import page

TRIALS, ROWS, WIDTH, LAYERS = 12, 128, 384, 33
CASES = {"identical": LAYERS, "3% slower": 34, "25% slower": 41}
# The drift takes a step about once a round, and a padded call's median is known exactly.
SMALL, PADDED_S, STEP_S, CARRIED, SWING = 6, 0.004, 0.033, 0.9, 0.1
folder = tempfile.TemporaryDirectory()
FOLDER = folder.name


def weights(layers):
    """Layers past the baseline's are dense identities: the same work each, and the same answer."""
    random = np.random.default_rng(0)
    learned = [random.standard_normal((WIDTH, WIDTH), np.float32) / 14 for _ in range(LAYERS)]
    return learned[:layers] + [np.eye(WIDTH, dtype=np.float32) for _ in range(layers - LAYERS)]


def save(layers):
    body = " ".join(f"m{i} = MatMul(h{i}, w{i}) h{i + 1} = Relu(m{i})" for i in range(layers))
    kind = f"float[{ROWS},{WIDTH}]"
    header = '<ir_version: 10, opset_import: ["" : 21]>'
    model = onnx.parser.parse_model(f"{header} g ({kind} h0) => ({kind} h{layers}) {{ {body} }}")
    named = (onnx.numpy_helper.from_array(w, f"w{i}") for i, w in enumerate(weights(layers)))
    model.graph.initializer.extend(named)
    onnx.save(model, f"{FOLDER}/{layers}.onnx")
    np.save(f"{FOLDER}/{layers}.npy", weights(layers))


def batch():
    return np.random.default_rng(1).standard_normal((ROWS, WIDTH), np.float32)


def in_onnxruntime(layers):
    import onnxruntime

    session, x = onnxruntime.InferenceSession(f"{FOLDER}/{layers}.onnx"), batch()
    return lambda: session.run(None, {"h0": x})[0]


def in_pytorch(layers):
    import torch

    matrices, x = [torch.tensor(w) for w in np.load(f"{FOLDER}/{layers}.npy")], batch()

    def forward():
        h = torch.from_numpy(x)
        for w in matrices:
            h = torch.relu(h @ w)
        return h

    return forward


def drifting(network, seconds, drift, since):
    forward = network(SMALL)

    def call():
        start = time.perf_counter()
        end = start + seconds * drift[int((time.time() - since) / STEP_S) % len(drift)]
        output = forward()
        while time.perf_counter() < end:
            pass
        return output

    return call


def trial(first, second, **options):
    start = time.perf_counter()
    result = bb.compare({"first": first, "second": second}, **options)
    waited, (base, other) = time.perf_counter() - start, result.table.to_dict("records")
    row = other | {name: base[name] for name in ("median_s", "median_low_s", "median_high_s")}
    return row | {"wait_s": waited, "timing_s": result._record.budget_s}


def under_drift(network, seed, **options):
    shocks = np.random.default_rng(seed).normal(0, SWING * np.sqrt(1 - CARRIED**2), 4000)
    drift = np.exp(list(itertools.accumulate(shocks, lambda a, b: CARRIED * a + b))[200:])
    shared = {"network": network, "drift": drift.tolist(), "since": time.time()}
    pair = (bb.Isolated(drifting, seconds=k * PADDED_S, **shared) for k in (1, 1.25))
    row = trial(*pair, **options)
    return row["median_low_s"] <= PADDED_S <= row["median_high_s"]


for count in (SMALL, *CASES.values()):
    save(count)
rows, targets, seeds = [], [], itertools.count()
for engine, network in {"PyTorch": in_pytorch, "ONNX Runtime": in_onnxruntime}.items():
    base, ours = bb.Isolated(network, layers=LAYERS), []
    for _, (case, layers) in itertools.product(range(TRIALS), CASES.items()):
        other = bb.Isolated(network, layers=layers)
        ours.append(row := {"engine": engine, "case": case} | trial(base, other))
        print(f"{engine}, {case}: {row['verdict']}, after {row['wait_s']:.0f} s", flush=True)
    table, rows = pd.DataFrame(ours), rows + ours
    said = {case: table["verdict"][table["case"] == case] for case in CASES}
    alarms = 100 * said["identical"].isin(["faster", "slower"]).mean()
    found = 100 * (said["3% slower"] == "slower").mean()
    missed = 100 * (said["25% slower"] != "slower").mean()
    targets += [
        target(f"{engine}: % of identical work called different", alarms, at_most=2),
        target(f"{engine}: % of 3% slowdowns found", found, at_least=90),
        target(f"{engine}: % of 25% slowdowns not found", missed, at_most=0),
    ]
    for how, options in {"by default": {}, "in one process": {"processes": 1}}.items():
        held = np.mean([under_drift(network, next(seeds), **options) for _ in range(TRIALS)])
        targets.append(
            target(f"{engine}: % of times held under drift, {how}", 100 * held, None, 90)
        )
    usual = table["median_s"].median()
    held = ((table["median_low_s"] <= usual) & (usual <= table["median_high_s"])).sum()
    page.show(
        f"{engine}: with the machine's own drift, {held} of {len(table)} intervals hold "
        f"{page.duration(usual)}, the baseline's median over all trials."
    )
cases = pd.DataFrame(rows).groupby(["engine", "case"], sort=False)
medians = cases[["speedup", "wait_s", "timing_s", "processes", "busy_share"]].median()
page.show(medians.join(cases["verdict"].value_counts().unstack(fill_value=0)).reset_index())
report(targets)
