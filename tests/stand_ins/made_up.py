"""Imported by a copy of a study, it makes up every time, as if there were a GPU and an NPU.

That shows how a page looks with such rows. Nothing is built, checked or measured.
"""

import dataclasses
import types

import numpy as np
import pandas as pd

import benchbook as bb
from benchbook._core.records import CandidateRecord, ComparisonRecord, PointRecord, SweepRecord, now
from benchbook._measure.limits import Limits

MACHINE = dataclasses.replace(bb.machine(), cpu="Made-up CPU", gpus=("Made-up GPU",))
random = np.random.default_rng(0)


def device_of(name):
    if "CUDA" in name:
        return "cuda"
    return "qnn" if "NPU" in name else "cpu"


def compare(candidates, *_, **__):
    records = []
    for number, name in enumerate(candidates):
        device = device_of(name)
        seconds = 0.04 * {"cpu": 1, "cuda": 0.002, "qnn": 0.3}[device] * 0.93**number
        samples = (seconds * random.lognormal(0, 0.01, (3, 8, 1))).tolist()
        known = {"first_call_s": 1 + 9.87 * number, "error": 1e-6, "placement": f"4 on {device}"}
        records.append(CandidateRecord(name, "ok", samples=samples, **known))
    return bb.Comparison(ComparisonRecord(records, 1, MACHINE, now()))


def sweep(study, points, **_):
    records = [
        PointRecord(point, "ok", MACHINE, now(), comparison=study(**point)._record)
        for point in points
    ]
    return bb.Sweep(SweepRecord(records))


def isolate(_):
    return pd.DataFrame({"operator": ["mm"], "engine": "ONNX Runtime", "count": 1, "share": 1.0})


bb.compare = compare
bb.sweep = sweep
bb.isolate = isolate
bb.machine = lambda: MACHINE
bb.limits = lambda: Limits(4e11, 4e10, "They are made up.")
bb.ort_session = lambda *_, **__: types.SimpleNamespace(run=lambda *_: None)
bb.qnn_profile = lambda _: pd.DataFrame({"step": ["Input", "MatMul"], "time_s": [0.004, 0.008]})
