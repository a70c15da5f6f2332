"""What `benchbook tune` ships for a real classifier: its speed, its labels, and the wait."""

import os
import runpy
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from _common import report, target
from _reviews import reviews

import benchbook as bb
from benchbook import page

MODEL = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
GIVEN, FURTHER = reviews(1200)[:200], reviews(1200)[200:]


def original():
    import torch
    import transformers

    tokenizer = transformers.AutoTokenizer.from_pretrained(MODEL)
    model = transformers.AutoModelForSequenceClassification.from_pretrained(MODEL)
    with torch.no_grad():
        return [int(model(**tokenizer(s, return_tensors="pt")).logits.argmax()) for s in FURTHER]


def shipped(folder):
    return np.argmax(runpy.run_path(f"{folder}/predict.py")["predict"](FURTHER), axis=1)


expected, targets = bb.isolate(original), []  # This downloads the model, before any timing.
# The second is what a CPU without bfloat16 is left with.
for how, flags in {"by default": [], "int8 alone": ["--engines", "ort,ort-int8"]}.items():
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "reviews.txt").write_text("\n".join(GIVEN))
        command = [sys.executable, "-m", "benchbook", "tune", MODEL, "--inputs", "reviews.txt"]
        start, cold = time.perf_counter(), os.environ | {"BENCHBOOK_CACHE": f"{folder}/cache"}
        subprocess.run([*command, "-o", "fast", *flags], cwd=folder, env=cold, check=True)
        minutes = (time.perf_counter() - start) / 60
        (row,) = bb.load(f"{folder}/fast/result.json").table.query("chosen").itertuples()
        kept = 100 * np.mean(bb.isolate(shipped, folder=f"{folder}/fast") == expected)
    detail = f"{row.candidate}: {row.speedup_low:.2f}× to {row.speedup_high:.2f}×"
    targets += [
        target(f"{how}: speed over float ONNX Runtime", row.speedup, None, 1.7, detail),
        target(f"{how}: % of {len(FURTHER):,} further labels that stay", kept, None, 98),
        target(f"{how}: minutes for the whole command", minutes, 5),
    ]
if not any("vnni" in feature for feature in bb.machine().features):
    page.show("This CPU lacks VNNI, which the target for speed assumes.")
report(targets)
