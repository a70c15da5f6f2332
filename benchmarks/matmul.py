"""ONNX Runtime's best path against the faster of NumPy and PyTorch, on the MatMul study."""

import contextlib
import io
import runpy
from pathlib import Path

from _common import report, target

from benchbook import page
from benchbook._core.stats import speedup

with contextlib.redirect_stdout(io.StringIO()):
    study = runpy.run_path(str(Path(__file__).parents[1] / "examples/kernels/plot_matmul.py"))
page.show(study["host"], str(study["limits"]))

times = study["host"].table.set_index("candidate")["median_s"]
rounds = {candidate.name: candidate.rounds() for candidate in study["host"]._record.candidates}
rows = []
for paths, peers in (
    (["ONNX Runtime"], ["NumPy", "PyTorch"]),
    (["ONNX Runtime", "ONNX Runtime, IOBinding"], ["NumPy, out=", "PyTorch, out="]),
):
    ours, theirs = times[paths].idxmin(), times[peers].idxmin()
    ratio, low, high = speedup(rounds[ours], rounds[theirs])
    rows.append(target(f"{ours}, over {theirs}", ratio, 1.05, detail=f"{low:.3f} to {high:.3f}"))
report(rows)
