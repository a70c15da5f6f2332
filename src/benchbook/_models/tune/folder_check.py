"""Run ``predict.py`` in a fresh process, and hold it to the model's own library."""

import itertools
import math
import pickle
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from benchbook._core.errors import Failure
from benchbook._measure.check.snapshot import snapshot
from benchbook._models.engines import RECIPES
from benchbook._models.inputs import sample_file
from benchbook._models.inputs.processor import Item
from benchbook._models.prepared import PreparedModel
from benchbook._models.quality.allowed import Outputs
from benchbook._models.quality.output_check import check_outputs, exact_engine_tolerance
from benchbook._models.quality.reference import Reference
from benchbook._models.tune.script import has_batch_axis, packages
from benchbook._models.tune.trials import Trial
from benchbook._models.workspace import Workspace
from benchbook._process.cleanup import scratch

# The file of answers appears only once the script has loaded, and then grows with each call.
_PREDICT = """
import pickle, runpy, sys

script, samples_path, answers_path, *absent_modules = sys.argv[1:]
sys.modules.update(dict.fromkeys(absent_modules))
with open(samples_path, "rb") as file:
    calls = pickle.load(file)
predict = runpy.run_path(script)["predict"]
with open(answers_path, "wb") as file:
    for samples in calls:
        for answer in predict(samples):
            pickle.dump(answer, file)
"""


@dataclass(frozen=True)
class FolderCheck:
    """The check of one trial's script."""

    script: Path
    trial: Trial
    model: PreparedModel
    #: The outputs that ``predict`` returns.
    answer_names: list[str]
    tolerance: float | None
    workspace: Workspace

    def run(self, sample_count: int) -> None:
        """Raise a failure unless the script is right on the first samples and on the edge cases."""
        reference = self.model.reference
        answers = self._answers(sample_count)
        got = self._as_outputs(answers[:sample_count])
        # A lossy file's agreement was measured on its trial's outputs, so those are what is right.
        right = self.trial.outputs if self.trial.lossy else reference.outputs
        limit, is_lossy = exact_engine_tolerance(
            self.model.precision or self.trial.lossy, self.tolerance
        )
        check_outputs(got, right, limit, is_lossy, reference.allowed)
        if not self.model.preprocessing:
            return

        if self.trial.lossy:  # It may be off on an edge case, but not far more than on the samples.
            worst = check_outputs(got, reference.outputs, math.inf, True, reference.allowed) or 0.0
            limit = max(limit, self.trial.engine.tolerance or 0.0, 2 * worst)
        got = self._as_outputs(answers[sample_count:])
        _check_edge_cases(got, self.model.preprocessing.edge_cases, limit, is_lossy)

    def _answers(self, sample_count: int) -> list[Any]:
        """What the script gives for the first samples, and then for the edge cases."""
        own_samples = self.model.reference.samples
        if self.model.preprocessing:
            edge_cases = self.model.preprocessing.edge_cases.samples
            items = [*own_samples.items[:sample_count], *edge_cases.items]
            samples = [_as_users_give_it(item) for item in items]
            # A failure's cause is saved in the folder, which must not name the user's pictures.
            places = [f"sample {number + 1}" for number in range(sample_count)] + edge_cases.places
        else:
            inputs = sample_file.inputs(self.model.samples_file)
            samples = list(itertools.islice(inputs, sample_count))
            places = own_samples.places

        calls = [[sample] for sample in samples]
        if self.trial.is_batched:
            # The samples then make the same batches as in the search. The edge cases share one,
            # in which the shortest text gets all the padding that it can.
            calls = [samples[:sample_count], samples[sample_count:]]
            places = ["the samples"] * sample_count + ["a batch of unusual samples"]
        absent_modules = ["benchbook"]
        if "torch" not in packages(RECIPES[self.trial.engine_name], self.model):
            absent_modules.append("torch")
        return self.workspace.call(_predict, self.script, calls, places, absent_modules)

    def _as_outputs(self, answers: list[Any]) -> Outputs:
        """What ``predict`` gave, with the names and batch axes that the model's outputs have."""
        reference = self.model.reference
        outputs: Outputs = {}
        for name in self.answer_names:
            lost_its_axis = bool(self.model.preprocessing) and has_batch_axis(reference, name)
            is_list = isinstance(reference.outputs[name, 0], list)
            for number, answer in enumerate(answers):
                value = answer[name] if len(self.answer_names) > 1 else answer
                if lost_its_axis:
                    value = [value] if is_list else np.asarray(value)[None]
                outputs[name, number] = snapshot(value)
        return outputs


def _check_edge_cases(got: Outputs, edge_cases: Reference, limit: float, is_lossy: bool) -> None:
    for number, description in enumerate(edge_cases.samples.places):
        case = {key: value for key, value in got.items() if key[1] == number}
        try:
            check_outputs(case, edge_cases.outputs, limit, is_lossy, edge_cases.allowed)
        except Failure as failure:
            error = failure.known.get("error")
            differs = f"differs by {error:.2g}" if error else "differs"
            message = (
                f"for {description}, its answer {differs} from that of the model's own library"
            )
            raise Failure("mismatch", message) from None


def _as_users_give_it(item: Item) -> Any:
    """A text or a path by itself, and a pair of texts as a tuple."""
    return item if len(item) > 1 else item[0]


def _predict(
    script: Path, calls: list[list[Any]], places: list[str], absent_modules: list[str]
) -> list[Any]:
    """In a worker, which lends the bare interpreter its time limit and its tidy end."""
    with scratch() as folder:
        samples_path = Path(folder, "samples")
        answers_path = Path(folder, "answers")
        samples_path.write_bytes(pickle.dumps(calls))
        arguments = [str(script), str(samples_path), str(answers_path), *absent_modules]
        command = [sys.executable, "-BPc", _PREDICT, *arguments]
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True, errors="replace")
        if done.returncode == 0:
            return _read_answers(answers_path)

        where = "to run"
        if done.returncode == 1 and answers_path.exists():  # It raised on one of the samples.
            where = f"on {places[len(_read_answers(answers_path))]}"
    last_line = done.stderr.strip().rpartition("\n")[2][:400]
    raise Failure("failed", f"it fails {where}: {last_line or f'status {done.returncode}'}")


def _read_answers(path: Path) -> list[Any]:
    answers = []
    with open(path, "rb") as file:
        while file.peek(1):
            answers.append(pickle.load(file))
    return answers
