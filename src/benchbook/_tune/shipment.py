"""The folder to ship: written aside, checked in a fresh process, and only then put in place."""

import os
import pickle
import shutil
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from benchbook._core import files
from benchbook._core.arguments import require_writable
from benchbook._core.errors import BadInput, Failure
from benchbook._core.records import TuningRecord
from benchbook._core.snapshot import snapshot
from benchbook._engines import RECIPES
from benchbook._models import feed_file, judge
from benchbook._models.mix import sizes
from benchbook._models.source import Source, paddle_weights
from benchbook._process.cleanup import scratch
from benchbook._process.worker import call_once
from benchbook._report.tuning import Tuning
from benchbook._tune.script import script
from benchbook._tune.trials import Bench, Trial

_RESULT, _SCRIPT = "result.json", "predict.py"
_CHECK = """
import pickle, runpy, sys
sys.modules.update(dict.fromkeys(sys.argv[3:]))
with open(sys.argv[2], "rb") as file:
    samples = pickle.load(file)
outputs = runpy.run_path(sys.argv[1])["predict"](samples)
with open(sys.argv[2], "wb") as file:
    pickle.dump(outputs, file)
"""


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

    @contextmanager
    def staging(self) -> Iterator[None]:
        self._target.parent.mkdir(parents=True, exist_ok=True)
        with scratch(self._target.parent) as folder:  # A rename cannot cross file systems.
            self._new = Path(folder, "new")
            yield

    def write(self, trial: Trial, bench: Bench) -> list[str]:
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
        if facts.processing and facts.processing.folder.is_dir():
            shutil.copytree(facts.processing.folder, self._new, dirs_exist_ok=True)
        text = script(RECIPES[trial.engine_name], model, trial.threads, facts)
        (self._new / _SCRIPT).write_text(text, encoding="utf-8")
        self._check(trial, bench)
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

    def _check(self, trial: Trial, bench: Bench) -> None:
        """From the user's own samples, it must give what the trial gave."""
        facts, name = bench.facts, bench.facts.names[0]
        size = sizes(facts.shapes)
        numbers = sorted({*bench.spread(8), size.index(max(size)), size.index(min(size))})
        if facts.processing:
            items = (facts.samples.items[number] for number in numbers)
            samples: list[Any] = [item if item[1:] else item[0] for item in items]
        else:
            samples = [
                feed for number, feed in feed_file.read(facts.own.feeds) if number in numbers
            ]
        absent = ["benchbook"] + ["torch"] * (trial.engine.form != "pytorch")
        found = call_once(
            _predict,
            self._new / _SCRIPT,
            samples,
            absent,
            bool(facts.processing),
            timeout=bench.timeout,
        )
        got = {(name, number): value for number, value in zip(numbers, found, strict=True)}
        limit, coarse = judge.strictest(facts.precision or trial.lossy, bench.tolerance)
        judge.judge(got, trial.outputs, limit, coarse, facts.leeway)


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


def _predict(path: Path, samples: list[Any], absent: list[str], rows: bool) -> list[Any]:
    """In a worker, which lends the bare interpreter its time limit and its tidy end."""
    with scratch() as folder:
        (exchange := Path(folder, "samples")).write_bytes(pickle.dumps(samples))
        command = [sys.executable, "-BPc", _CHECK, str(path), str(exchange), *absent]
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True, errors="replace")
        if done.returncode:
            last = done.stderr.strip().rpartition("\n")[2]
            raise Failure("failed", f"{_SCRIPT} ends with status {done.returncode}: {last}")
        outputs = pickle.loads(exchange.read_bytes())
    return [snapshot(np.asarray(output)[None] if rows else output) for output in outputs]
