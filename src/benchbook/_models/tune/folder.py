"""Write the folder that ``tune`` ships: the model, ``predict.py``, and the files that it needs."""

import json
import os
import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from benchbook._core import files
from benchbook._core.errors import BadInput, Failure
from benchbook._core.log import stage
from benchbook._core.privacy import redacted
from benchbook._models.engines import RECIPES
from benchbook._models.inputs import sample_file
from benchbook._models.inputs.batching import Batching, with_a_batch
from benchbook._models.loaders.paddle_files import paddle_weights
from benchbook._models.loaders.source import Source
from benchbook._models.signature import ModelInput
from benchbook._models.tune.folder_check import FolderCheck
from benchbook._models.tune.goal import Goal
from benchbook._models.tune.record import TuningRecord
from benchbook._models.tune.script import LABELS, Script, class_names
from benchbook._models.tune.trials import Trial, TrialRunner

RESULT = "result.json"
SCRIPT = "predict.py"
#: The files that no other output may be written to.
RESERVED = (RESULT, SCRIPT, LABELS, "config.json", "model.onnx", "model.xml", "model.bin")


def files_in(folder: Path) -> list[str]:
    """The names of the files that ``tune`` wrote in a folder."""
    return files.read(folder / RESULT, {"tuning": TuningRecord}).files


@dataclass(frozen=True)
class FolderWriter:
    """Every folder that it writes is checked in a fresh process, and raises a failure if wrong."""

    runner: TrialRunner
    goal: Goal
    tolerance: float | None

    def rehearse(self, trial: Trial) -> None:
        """Check a script for a trial's file where that lies, on one sample and the edge cases."""
        assert trial.file
        path = self._write_script(trial, self.runner.workspace.new_folder(), trial.file.path)
        self._check(path, trial).run(sample_count=1)

    def write_first_that_passes(
        self, ranked: Sequence[Trial], folder: Path
    ) -> tuple[Trial, list[str]]:
        """Return the best trial whose folder passes its check, and the names of its files."""
        for trial in ranked:
            try:
                with stage(f"writing and checking the folder for {trial.name}"):
                    return trial, self.write(trial, folder)
            except Failure as failure:
                trial.dropped = f"its folder fails its check: {failure.message}"
        last = ranked[-1]
        raise BadInput(f"nothing was written, as for {last.name}, {last.dropped}")

    def write(self, trial: Trial, folder: Path) -> list[str]:
        """Write and check a trial's folder, and return the names of the files that it will have."""
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir()
        model_name = self._write_model(trial, folder)
        path = self._write_script(trial, folder, model_name)
        self._check(path, trial).run(sample_count=self.runner.model.reference.count)
        return [*sorted(os.listdir(folder)), RESULT]

    def _write_model(self, trial: Trial, folder: Path) -> str:
        """Write the model in its engine's format, and return the name of its file."""
        assert trial.file
        original = Path(trial.file.path)
        if trial.engine.form == "pytorch":
            model = self.runner.model
            batching = model.batching if trial.is_batched else None
            request = (model.source, model.samples_file, model.export_inputs, batching, folder)
            self.runner.workspace.call(_save_program, *request)
            return "model.pt2"
        if trial.engine.form == "paddle":
            name = f"model{original.suffix}"
            shutil.copyfile(original, folder / name)
            if paddle_weights(original).is_file():
                shutil.copyfile(paddle_weights(original), paddle_weights(folder / name))
            return name
        if trial.engine.form == "openvino-ir-int8":
            # It keeps the ONNX file's metadata, which may name a folder of the user's.
            (folder / "model.xml").write_text(redacted(original.read_text("utf-8")), "utf-8")
            shutil.copyfile(original.with_suffix(".bin"), folder / "model.bin")
            return "model.xml"
        _copy_onnx(original, folder / "model.onnx")
        return "model.onnx"

    def _write_script(self, trial: Trial, folder: Path, model_name: str) -> Path:
        """Write ``predict.py``, and the files that go with it."""
        self._write_settings(folder)
        recipe = RECIPES[trial.engine_name]
        script = Script(
            self.runner.model,
            self.goal.task.answers,
            recipe,
            model_name,
            trial.threads,
            batch=trial.batch or 1,
            answer=self.goal.answer,
            guards_int8=bool(recipe.int8_overflows) and self.runner.could_overflow_elsewhere(trial),
        )
        (folder / SCRIPT).write_text(script.text(), encoding="utf-8")
        return folder / SCRIPT

    def _write_settings(self, folder: Path) -> None:
        """Write the checkpoint's config, what prepares samples, and the names of the classes."""
        model = self.runner.model
        for path in model.checkpoint_files:
            shutil.copyfile(path, folder / path.name)
        if model.preprocessing and model.preprocessing.folder.is_dir():
            shutil.copytree(model.preprocessing.folder, folder, dirs_exist_ok=True)
        for config in folder.glob("*config.json"):  # It may name the folder that it came from.
            config.write_text(redacted(config.read_text("utf-8")), "utf-8")
        names = class_names(self.goal.answer)
        if names:
            (folder / LABELS).write_text(json.dumps(names, indent=0), "utf-8")

    def _check(self, path: Path, trial: Trial) -> FolderCheck:
        runner = self.runner
        return FolderCheck(
            path, trial, runner.model, self.goal.task.answers, self.tolerance, runner.workspace
        )


def _save_program(
    source: Source,
    samples_file: str,
    export_inputs: list[ModelInput],
    batching: Batching | None,
    folder: Path,
) -> None:
    """In a worker: save a PyTorch model as a program that runs without the model's code."""
    from benchbook._models.loaders import pytorch, torch_model

    inputs = [*sample_file.inputs(samples_file), *export_inputs]
    torch_model.save_program(
        pytorch.load(source), with_a_batch(inputs, batching), folder / "model.pt2"
    )


def _copy_onnx(original: Path, target: Path) -> None:
    """Copy an ONNX file, with any weights that lie beside it, but with no local paths in it."""
    from benchbook._models.loaders.onnx_file import external_files

    shutil.copyfile(original, target)
    for weights in external_files(original):
        copy = target.parent / weights.relative_to(original.parent)
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(weights, copy)
    _remove_local_paths(target)


def _remove_local_paths(path: Path) -> None:
    """PyTorch's exporter notes on every node the files and lines of code that it came from."""
    from benchbook._models.loaders import onnx_file, onnx_graph

    model = onnx_file.read(path)
    parts: list[Any] = [model, *onnx_graph.graphs(model.graph), *onnx_graph.nodes(model)]
    for function in model.functions:
        parts += [function, *function.node]

    changed = False
    for part in parts:
        if _is_private(part.doc_string):
            part.doc_string = ""
            changed = True
        for entry in part.metadata_props:
            if entry.key == "pkg.torch.onnx.stack_trace" or _is_private(entry.value):
                entry.value = ""
                changed = True
    if changed:
        path.write_bytes(model.SerializeToString())


def _is_private(text: str) -> bool:
    return redacted(text) != text
