"""Run ``predict.py`` in a fresh process, and hold it to the model's own library."""

import math
import pickle
import subprocess
import sys
from pathlib import Path
from typing import Any

import numpy as np

from benchbook._core.errors import Failure
from benchbook._core.snapshot import snapshot
from benchbook._engines import RECIPES
from benchbook._models import feed_file, judge
from benchbook._models.leeway import Outputs
from benchbook._models.processor import Samples
from benchbook._models.task import Task
from benchbook._process.cleanup import scratch
from benchbook._process.worker import call_once
from benchbook._tune.script import has_batch_axis, packages
from benchbook._tune.trials import Bench, Trial

_PREDICT = """
import pickle, runpy, sys
sys.modules.update(dict.fromkeys(sys.argv[3:]))
with open(sys.argv[2], "rb") as file:
    samples = pickle.load(file)
predict = runpy.run_path(sys.argv[1])["predict"]
with open(sys.argv[2], "wb") as file:
    for sample in samples:
        pickle.dump(predict([sample])[0], file)
"""


def check(script: Path, trial: Trial, task: Task, bench: Bench, every_sample: bool) -> None:
    """Raise a failure unless the script gives the right answers for the samples and edge cases."""
    facts = task.facts
    numbers = range(len(facts.shapes)) if every_sample else range(1)
    edge_cases = facts.processing.edge_cases if facts.processing else None
    if edge_cases:
        samples = [*_raw(facts.samples.only(numbers)), *_raw(edge_cases.samples)]
        # The cause is saved in the folder, which must not name the user's pictures.
        places = [*(f"sample {number + 1}" for number in numbers), *edge_cases.samples.places]
    else:
        samples = [feed for number, feed in feed_file.read(facts.own.feeds) if number in numbers]
        places = facts.samples.places
    needed = packages(RECIPES[trial.engine_name], facts)
    absent = ["benchbook"] if "torch" in needed else ["benchbook", "torch"]
    answers = call_once(_predict, script, samples, places, absent, timeout=bench.timeout)

    # A lossy file's agreement was measured on its trial's outputs, so the script must give those.
    limit, coarse = judge.strictest(facts.precision or trial.lossy, bench.tolerance)
    got = _as_outputs(answers[: len(numbers)], task)
    judge.judge(got, trial.outputs if trial.lossy else facts.reference, limit, coarse, facts.leeway)
    if not edge_cases:
        return

    if trial.lossy:  # It may be off on an edge case, but not by far more than on the samples.
        worst = judge.judge(got, facts.reference, math.inf, True, facts.leeway) or 0.0
        limit = max(limit, trial.engine.tolerance or 0.0, 2 * worst)
    got = _as_outputs(answers[len(numbers) :], task)
    for number, name in enumerate(edge_cases.samples.places):
        case = {key: value for key, value in got.items() if key[1] == number}
        try:
            judge.judge(case, edge_cases.reference, limit, coarse, edge_cases.leeway)
        except Failure as failure:
            error = failure.known.get("error")
            how = f" by {error:.2g}" if error else ""
            message = f"for {name}, its answer differs{how} from that of the model's own library"
            raise Failure("mismatch", message) from None


def _raw(samples: Samples) -> list[Any]:
    return [item if len(item) > 1 else item[0] for item in samples.items]


def _as_outputs(answers: list[Any], task: Task) -> Outputs:
    """What ``predict`` gave, with the names and the batch axes that the model's outputs have."""
    outputs: Outputs = {}
    for name in task.answers:
        lost_its_axis = bool(task.facts.processing) and has_batch_axis(task.facts, name)
        is_list = isinstance(task.facts.reference[name, 0], list)
        for number, answer in enumerate(answers):
            value = answer[name] if len(task.answers) > 1 else answer
            if lost_its_axis:
                value = [value] if is_list else np.asarray(value)[None]
            outputs[name, number] = snapshot(value)
    return outputs


def _predict(script: Path, samples: list[Any], places: list[str], absent: list[str]) -> list[Any]:
    """In a worker, which lends the bare interpreter its time limit and its tidy end."""
    with scratch() as folder:
        exchange = Path(folder, "samples")
        exchange.write_bytes(request := pickle.dumps(samples))
        command = [sys.executable, "-BPc", _PREDICT, str(script), str(exchange), *absent]
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True, errors="replace")
        # A script that has loaded overwrites the samples with its answers, one by one.
        has_loaded, answers = exchange.read_bytes() != request, []
        with open(exchange, "rb") as file:
            while has_loaded and done.returncode in (0, 1) and file.peek(1):
                answers.append(pickle.load(file))
    if done.returncode:
        where = f"on {places[len(answers)]}" if has_loaded and done.returncode == 1 else "to run"
        last_line = done.stderr.strip().rpartition("\n")[2][:400]
        raise Failure("failed", f"it fails {where}: {last_line or f'status {done.returncode}'}")
    return answers
