"""What `benchbook tune` ships for three real models on labelled data, against work done by hand."""

import csv
import os
import runpy
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import _by_hand
import numpy as np
from _by_hand import LABELLED, MODELS
from _common import report, target

import benchbook as bb
from benchbook import page

# 334 photographs cannot resolve 1%.
KEEP = {"DistilBERT": 99, "MiniLM": 99, "ResNet-50": 97}
TIMED_SAMPLES = {"DistilBERT": 16, "MiniLM": 32, "ResNet-50": 4}
THREADS = bb.machine().cores
HAS_VNNI = any("vnni" in feature for feature in bb.machine().features)


def seconds_for(*arguments, **variables):
    start = time.perf_counter()
    command = [sys.executable, *map(str, arguments)]
    subprocess.run(command, env=os.environ | variables, capture_output=True, check=True)
    return time.perf_counter() - start


def download(model):
    import transformers

    transformers.AutoModel.from_pretrained(model)
    transformers.AutoTokenizer.from_pretrained(model)


def tune(name, folder, *flags):
    """Run the command with an empty cache. Return its seconds, and print what it says."""
    inputs = LABELLED / "photos"
    if name != "ResNet-50":
        inputs = folder / "samples.csv"
        header = ["text", "label"] if name == "DistilBERT" else ["text1", "text2", "label"]
        with open(inputs, "w", newline="", encoding="utf-8") as file:
            csv.writer(file).writerows([header, *_by_hand.read_rows(name)])
    options = ["--inputs", inputs, "--labels", "label", "--keep", KEEP[name], *flags]
    with tempfile.TemporaryDirectory() as cache:
        command = ["-m", "benchbook", "tune", MODELS[name], *options, "-o", folder / "fast"]
        seconds = seconds_for(*command, BENCHBOOK_CACHE=cache)
    print(bb.load(folder / "fast/result.json").summary(), f"That took {seconds:.0f} s.\n")
    return seconds


def by_hand(path, samples):
    run = _by_hand.load(path, THREADS)
    return lambda: np.concatenate([run(inputs) for inputs in samples])


def shipped(folder, samples):
    run = runpy.run_path(str(folder / "fast/predict.py"))["run"]
    return lambda: np.concatenate([run(inputs)[0] for inputs in samples])


def score_of_shipped(name, folder):
    predict = runpy.run_path(str(folder / "fast/predict.py"))["predict"]
    items = [item for row in _by_hand.read_rows(name) for item in row[:-1]]
    return _by_hand.score(name, np.array(predict(items)))


def distance(got, expected):
    """Scores judge these files. This only catches one that computes something else."""
    return float(np.linalg.norm(got - expected) / np.linalg.norm(expected))


def latency_targets(name, folder):
    """Time the shipped file beside every hand-made one, on the same samples in the same rounds."""
    samples = bb.isolate(_by_hand.export, name=name, folder=folder)
    files = bb.isolate(_by_hand.quantize, name=name, folder=folder, samples=samples)
    scores = {"tune": bb.isolate(score_of_shipped, name=name, folder=folder)}
    for recipe, path in files.items():
        given = {"name": name, "path": path, "samples": samples, "threads": THREADS}
        scores[recipe] = bb.isolate(_by_hand.score_file, **given)

    timed = samples[:: len(samples) // TIMED_SAMPLES[name]]
    candidates = {
        recipe: bb.Isolated(by_hand, path=path, samples=timed) for recipe, path in files.items()
    }
    candidates["tune"] = bb.Isolated(shipped, folder=folder, samples=timed)
    result = bb.compare(candidates, 60, check=distance, tolerance=0.5, processes=4)
    page.show(result.with_columns(score=scores).select("median_s", "speedup", "score"))

    least_score = KEEP[name] / 100 * scores["float"]
    good = [recipe for recipe in files if scores[recipe] >= least_score]
    best = max(good, key=lambda recipe: result.speedup(recipe))
    over_best = result.speedup("tune", over=best)
    over_float = result.speedup("tune")
    kept = 100 * scores["tune"] / scores["float"]
    return [
        target(f"{name}: over {best}", float(over_best), None, 0.95, str(over_best)),
        target(
            f"{name}: over float",
            float(over_float),
            None,
            1.5 if HAS_VNNI else 1.1,
            str(over_float),
        ),
        target(f"{name}: % of the score on all samples", kept, None, KEEP[name]),
    ]


def encode(sentences):
    from sentence_transformers import SentenceTransformer

    model = SentenceTransformer(MODELS["MiniLM"], device="cpu")
    return lambda: model.encode(sentences)


def predict(folder, sentences):
    function = runpy.run_path(str(folder / "fast/predict.py"))["predict"]
    return lambda: np.array(function(sentences))


def throughput_targets(folder):
    """Embed 1,000 sentences from pairs that ``tune`` has not seen, with the tokenizer."""
    tune("MiniLM", folder, "--throughput")
    sentences = [text for row in _by_hand.read_csv("stsb_dev.csv")[1::3] for text in row[:2]]
    candidates = {
        "encode": bb.Isolated(encode, sentences=sentences),
        "predict": bb.Isolated(predict, folder=folder, sentences=sentences),
    }
    result = bb.compare(candidates, 45, check=distance, tolerance=0.5, processes=3)
    page.show(result.select("median_s", "speedup", "first_call_s", "error"))
    gain = result.speedup("predict")
    return [target("predict over encode", float(gain), None, 2 if HAS_VNNI else 1.5, str(gain))]


if not LABELLED.is_dir():
    sys.exit(
        "BENCHBOOK_CORPUS must name a folder that has the labelled data; see docs/benchmarks.md"
    )
targets = []
for name in MODELS:
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        if name == "DistilBERT":
            bb.isolate(download, model=MODELS[name])
            script_s = seconds_for(_by_hand.__file__, name, folder, THREADS)
            tune_s = tune(name, folder)
            detail = f"{tune_s:.0f} s against {script_s:.0f} s"
            targets.append(target("The command over a script", tune_s / script_s, 3, None, detail))
        else:
            tune(name, folder)
        targets += latency_targets(name, folder)
        if name == "MiniLM":
            targets += throughput_targets(folder)
report(targets)
