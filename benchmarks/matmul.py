"""ONNX Runtime's best path against the faster of NumPy and PyTorch, on the MatMul study."""

import contextlib
import io
import runpy
from pathlib import Path

from _common import report, target

from benchbook import page

with contextlib.redirect_stdout(io.StringIO()):
    study = runpy.run_path(str(Path(__file__).parents[1] / "examples/kernels/plot_matmul.py"))
result = study["runs"].at(setting="CPU")
page.show(result, str(study["limits"]))

rows = []
for paths, peers in (
    (["ONNX Runtime"], ["NumPy", "PyTorch"]),
    (["ONNX Runtime", "ONNX Runtime, IOBinding"], ["NumPy, out=", "PyTorch, out="]),
):
    ours, theirs = result.leaders(paths)[0], result.leaders(peers)[0]
    ratio = result.speedup(ours, over=theirs)
    interval = f"{ratio.low:.3f} to {ratio.high:.3f}"
    rows.append(target(f"{ours}, over {theirs}", float(ratio), 1.05, detail=interval))
report(rows)
