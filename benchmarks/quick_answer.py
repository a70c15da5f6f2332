"""The whole of ``benchbook run`` on a real model, against a script that does the least by hand."""

import os
import statistics
import subprocess
import sys
import tempfile
import time

from _common import report, target
from huggingface_hub import snapshot_download

MODEL, BLOCKS = "cross-encoder/ms-marco-MiniLM-L6-v2", 3
SCRIPT = """
import sys, tempfile, time, onnxruntime, torch, transformers
model = transformers.AutoModelForSequenceClassification.from_pretrained(sys.argv[1]).eval()
ids = torch.randint(30000, (1, 128))
inputs = {"input_ids": ids, "attention_mask": torch.ones_like(ids)}
arrays = {name: tensor.numpy() for name, tensor in inputs.items()}
with tempfile.TemporaryDirectory() as folder, torch.no_grad():
    torch.onnx.export(model, kwargs=inputs, f=f"{folder}/model.onnx", verbose=False)
    session = onnxruntime.InferenceSession(f"{folder}/model.onnx")
    for call in (lambda: model(**inputs), lambda: session.run(None, arrays)):
        times = []
        while sum(times) < 5:
            start = time.perf_counter()
            call()
            times.append(time.perf_counter() - start)
        print(sorted(times)[len(times) // 2])
"""


def seconds(*arguments, **variables):
    start = time.perf_counter()
    command = [sys.executable, *arguments, MODEL]
    subprocess.run(command, env=os.environ | variables, capture_output=True, check=True)
    return time.perf_counter() - start


def row(what, times, at_most):
    ratios = [ours / theirs for ours, theirs in zip(times, script, strict=True)]
    detail = f"{min(ratios):.2f} to {max(ratios):.2f}; {statistics.median(times):.1f} s"
    detail += f", against {statistics.median(script):.1f}"
    return target(what, statistics.median(ratios), at_most, None, detail)


snapshot_download(MODEL, allow_patterns=["*.json", "*.txt", "model.safetensors"])
RUN = ("-m", "benchbook", "run")
first, script, later = [], [], []
for _ in range(BLOCKS):  # The machine drifts, so the script runs between the others.
    with tempfile.TemporaryDirectory() as cache:
        first.append(seconds(*RUN, BENCHBOOK_CACHE=cache))
        script.append(seconds("-c", SCRIPT))
        later.append(seconds(*RUN, BENCHBOOK_CACHE=cache))
report([row("the first run", first, 2.0), row("a later run, from the cache", later, 1.5)])
