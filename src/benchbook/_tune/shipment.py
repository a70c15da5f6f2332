"""The folder to ship: written aside, checked in a fresh process, and only then put in place."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from benchbook._core import files
from benchbook._core.arguments import require_writable
from benchbook._core.errors import BadInput
from benchbook._core.privacy import redacted
from benchbook._core.records import TuningRecord
from benchbook._engines import RECIPES
from benchbook._models import feed_file
from benchbook._models.source import Source, paddle_weights
from benchbook._models.task import Task
from benchbook._process.cleanup import scratch
from benchbook._process.worker import call_once
from benchbook._report.tuning import Tuning
from benchbook._tune import folder_check
from benchbook._tune.script import script
from benchbook._tune.trials import Bench, Trial

_RESULT, _SCRIPT = "result.json", "predict.py"


def rehearse(trial: Trial, task: Task, bench: Bench) -> None:
    """Check a script for the float model before the search, so that a refusal comes early."""
    assert trial.form
    folder = Path(tempfile.mkdtemp(dir=bench.folder))
    path = _write_script(folder, trial.form.path, trial, task, bench)
    folder_check.check(path, trial, task, bench, every_sample=False)


def _write_script(folder: Path, model: str, trial: Trial, task: Task, bench: Bench) -> Path:
    """Write ``predict.py``, and the files with which it prepares samples."""
    processing = task.facts.processing
    if processing and processing.folder.is_dir():
        shutil.copytree(processing.folder, folder, dirs_exist_ok=True)
        for config in folder.glob("*config.json"):  # It may name the folder that it came from.
            config.write_text(redacted(config.read_text("utf-8")), "utf-8")
    recipe = RECIPES[trial.engine_name]
    guards_int8 = recipe.can_guard_int8 and bench.could_overflow_elsewhere(trial)
    text = script(recipe, model, trial.threads, task, guards_int8)
    (folder / _SCRIPT).write_text(text, encoding="utf-8")
    return folder / _SCRIPT


class Shipment:
    def __init__(self, output: str | os.PathLike[str], source: Source) -> None:
        """It refuses at once a place that it could not take."""
        if not os.fspath(output):
            raise BadInput("the output folder's name is empty")
        self._given, self._source = os.fspath(output), source
        self._target = Path(output).expanduser().resolve()
        if self._target.exists() and not self._target.is_dir():
            raise BadInput(f"{self._given} is a file; give the name of a folder to write")
        if self._target == Path.cwd().resolve() or os.path.ismount(self._target):
            raise BadInput(f"{self._given} cannot be replaced whole; name a folder within it")
        if any(file.resolve().is_relative_to(self._target) for file in source.files()):
            raise BadInput(f"{self._given} holds the model itself; write to another folder")
        try:
            require_writable(self._target.with_name(f".{self._target.name}.partial"))
        except BadInput as error:
            raise BadInput(f"cannot write {self._given}:{str(error).rpartition(':')[2]}") from None
        self._earlier()

    def reserved(self) -> list[Path]:
        return [self._target / name for name in (_RESULT, _SCRIPT, "model.onnx")]

    def holds(self, path: str | os.PathLike[str]) -> bool:
        return Path(path).resolve().is_relative_to(self._target)

    @contextmanager
    def staging(self) -> Iterator[None]:
        self._target.parent.mkdir(parents=True, exist_ok=True)
        with scratch(self._target.parent) as folder:  # A rename cannot cross file systems.
            self._new = Path(folder, "new")
            yield

    def write(self, trial: Trial, task: Task, bench: Bench) -> list[str]:
        """Return the names of its files."""
        assert trial.form
        shutil.rmtree(self._new, ignore_errors=True)
        self._new.mkdir()
        facts, path = bench.facts, Path(trial.form.path)
        if trial.engine.form == "pytorch":
            model = "model.pt2"
            where = (facts.own.feeds, facts.others, self._new / model)
            call_once(_save_program, self._source, *where, timeout=bench.timeout)
        else:
            model = "model.onnx" if trial.engine.form != "paddle" else f"model{path.suffix}"
            for name, file in _files(trial.engine.form, path, model).items():
                (self._new / name).parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(file, self._new / name)
            if trial.engine.form != "paddle":
                _remove_local_paths(self._new / model)
        script_path = _write_script(self._new, model, trial, task, bench)
        folder_check.check(script_path, trial, task, bench, every_sample=True)
        return [*sorted(os.listdir(self._new)), _RESULT]

    def deliver(self, result: Tuning) -> None:
        """Whatever the user has added to an earlier folder stays."""
        result.save(self._new / _RESULT)
        ours = {*self._earlier(), "__pycache__"}
        for path in self._target.iterdir() if self._target.exists() else ():
            if path.name in ours:
                continue
            kept = self._new / path.name
            kept = kept.with_name(f"earlier-{path.name}") if os.path.lexists(kept) else kept
            if path.is_dir() and not path.is_symlink():
                shutil.copytree(path, kept, symlinks=True)
            else:
                shutil.copy2(path, kept, follow_symlinks=False)
        # Outside the staging folder, which would take it along if this process were killed now.
        earlier = self._target.with_name(f"{self._target.name}.earlier-{os.urandom(4).hex()}")
        try:
            if self._target.exists():
                self._target.rename(earlier)
            self._new.rename(self._target)
        finally:
            if earlier.exists() and not self._target.exists():
                earlier.rename(self._target)
            elif earlier.exists():
                earlier.rename(self._new)

    def _earlier(self) -> list[str]:
        """The files that an earlier run wrote there."""
        if not self._target.exists() or not any(self._target.iterdir()):
            return []
        try:
            return files.read(self._target / _RESULT, {"tuning": TuningRecord}).files
        except (OSError, ValueError):
            raise BadInput(
                f"{self._given} is not empty, and tune did not write it; name a new folder"
            ) from None


def _files(form: str, path: Path, model: str) -> dict[str, Path]:
    if form == "paddle":
        weights = paddle_weights(path)
        return {model: path} | ({"model.pdiparams": weights} if weights.is_file() else {})
    from benchbook._models.onnx_file import external_files

    return {model: path} | {
        str(file.relative_to(path.parent)): file for file in external_files(path)
    }


def _save_program(source: Source, feeds: str, others: list[Any], path: Path) -> None:
    from benchbook._models import pytorch, torch_model

    given = [feed for _, feed in feed_file.read(feeds)]
    torch_model.save_program(pytorch.load(source), given + others, path)


def _remove_local_paths(path: Path) -> None:
    """PyTorch's exporter notes on every node the files and lines of code that it came from."""
    from benchbook._models import onnx_file

    model, changed = onnx_file.read(path), False
    within_functions = [node for function in model.functions for node in function.node]
    parts: list[Any] = [model, *model.functions, *onnx_file.nodes(model), *within_functions]
    for part in [*parts, *onnx_file.graphs(model.graph)]:
        texts = [(part, "doc_string"), *((entry, "value") for entry in part.metadata_props)]
        for holder, field in texts:
            text = getattr(holder, field)
            is_trace = getattr(holder, "key", "") == "pkg.torch.onnx.stack_trace"
            if is_trace or redacted(text) != text:
                setattr(holder, field, "")
                changed = True
    if changed:
        path.write_bytes(model.SerializeToString())
