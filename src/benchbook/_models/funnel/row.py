"""One model's row of the funnel's report: its stages in a worker, and then its timings."""

import hashlib
import re
import shutil
import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from benchbook._core.errors import Failure, as_failure
from benchbook._core.log import stage
from benchbook._core.threads import default_threads
from benchbook._measure import imports
from benchbook._measure.sweep.point import Unfinished
from benchbook._measure.timing import Timing
from benchbook._models.funnel.columns import NOT_REACHED, STAGES
from benchbook._models.funnel.latencies import time_on_devices
from benchbook._models.funnel.stages import Stages
from benchbook._models.loaders.source import Source
from benchbook._models.prepare.input_options import InputOptions
from benchbook._models.prepared import PreparedModel
from benchbook._models.signature import Sizes
from benchbook._process.cleanup import scratch
from benchbook._process.worker import Worker


@dataclass
class _Progress:
    """How far a model has come."""

    model: PreparedModel | None = None
    #: The stages that it has passed, each with the file that it wrote, if any.
    passed: dict[str, Any] = field(default_factory=dict)
    failure: Failure | None = None


def model_stages(
    source: Source,
    sizes: Sizes,
    digest: str,
    target: str,
    tolerance: float,
    budget: float,
    timeout: float,
    artefacts: str,
) -> dict[str, Any] | Unfinished:
    """The row's columns. It is a sweep's study, so a change in any argument runs it again."""
    with scratch() as folder:
        progress = _run_stages(source, sizes, target, tolerance, timeout, Path(folder))
        row = _stage_columns(progress, timeout) | _model_columns(progress.model, digest)
        failures: list[Failure] = []
        if progress.model:
            timing = Timing(budget, timeout, processes=1)
            columns, failures = time_on_devices(progress.model, progress.passed, tolerance, timing)
            row |= columns
        if "onnx_optimized" in progress.passed:
            row["artefacts"] = _keep(Path(folder, "artefacts"), source, row, artefacts, target)

    # A rerun may mend a timeout, a kill or a model that did not load, so a store must not keep it.
    if progress.failure:
        failures.append(progress.failure)
    for failure in failures:
        if failure.status in ("timeout", "killed") or not progress.passed:
            return Unfinished(failure.status, failure.message, row)
    return row


def _run_stages(
    source: Source, sizes: Sizes, target: str, tolerance: float, timeout: float, folder: Path
) -> _Progress:
    """Run the stages in order, until one fails or the ``timeout`` for them all has passed."""
    progress = _Progress()
    deadline = time.monotonic() + timeout
    options = InputOptions(
        sizes, ignore_unknown_sizes=True, remedy="Set sizes with --dim or --shape"
    )
    with Worker(default_threads(), str(folder), timeout) as worker:
        try:
            with stage(f"preparing {source.given}"):
                worker.keep(Stages, source, options, target, tolerance, folder)
                progress.model = worker.ask(Stages.model)
                imports.from_workers |= worker.call(imports.loaded)
            for name in STAGES:
                worker.timeout = max(deadline - time.monotonic(), 0.01)
                with stage(f"running the stage {name}"):
                    progress.passed[name] = worker.ask(getattr(Stages, name))
        except Failure as failure:
            progress.failure = failure
    return progress


def _stage_columns(progress: _Progress, timeout: float) -> dict[str, Any]:
    columns: dict[str, Any] = dict.fromkeys(STAGES, NOT_REACHED)
    columns |= dict.fromkeys(progress.passed, True)
    if progress.failure:
        failed_stage = STAGES[len(progress.passed)]
        columns[failed_stage] = False
        columns["failed_stage"] = failed_stage
        columns["compiler_error"] = progress.failure.whole()
        if progress.failure.status == "timeout":  # Its own message has only the time that was left.
            columns["compiler_error"] = f"no result after {timeout:g} s"
    return columns


def _model_columns(model: PreparedModel | None, digest: str) -> dict[str, Any]:
    if not model:
        return {"hash": digest[:8]}
    return {
        "hash": hashlib.sha256(f"{digest} {model.inputs_text}".encode()).hexdigest()[:8],
        "task": model.modality,
        "params": model.parameters,
        "inputs": "; ".join(filter(None, [model.inputs_text, model.reference.allowed.caveat])),
        "sized": model.sizes_taken,
    }


def _keep(folder: Path, source: Source, row: dict[str, Any], artefacts: str, target: str) -> str:
    """Copy the files of the stages that passed to a folder that no other row shares."""
    origin = hashlib.sha256(f"{source.location} {source.function} {row['hash']}".encode())
    stem = re.sub(r"[^\w.-]", "_", source.function or Path(source.location).stem)[:60]
    kept = Path(artefacts, f"{stem}-{target}-{origin.hexdigest()[:8]}")
    for stage_name, file_prefix in (("onnx_converted", "fp16"), ("assembles", target)):
        if row[stage_name] is not True:
            for file in folder.glob(f"{file_prefix}*"):
                file.unlink()
    shutil.rmtree(kept, ignore_errors=True)
    try:
        shutil.copytree(folder, kept)
    except OSError as error:  # The row's figures still stand.
        shutil.rmtree(kept, ignore_errors=True)
        return f"not kept: {as_failure(error).message}"
    return str(kept)
