"""One model's passage through the funnel: its stages in a worker, and then its timings."""

import hashlib
import re
import shutil
import time
from functools import partial
from pathlib import Path
from typing import Any

from benchbook._core.errors import Failure, as_failure
from benchbook._core.machine import architecture
from benchbook._core.stats import typical
from benchbook._core.threads import default_threads
from benchbook._funnel import stages
from benchbook._funnel.columns import NOT_REACHED, STAGES
from benchbook._measure import imports
from benchbook._measure.candidates import Isolated
from benchbook._measure.rounds import Contest, Entry
from benchbook._models import engines, judge
from benchbook._models.preparer import Prepared, Request
from benchbook._ort.providers import is_real
from benchbook._process.cleanup import scratch, temporary_files_in
from benchbook._process.worker import Worker

_DEVICES = {
    "cpu": "x86" if architecture() == "x86_64" else "arm",
    "cuda": "nvidia",
    "qnn": "qnn",
}


def passage(
    request: Request,
    digest: str,
    target: str,
    tolerance: float,
    budget: float,
    timeout: float,
    artefacts: str,
) -> dict[str, Any]:
    """The model's figures. An ending that a rerun may mend is raised, so it is not stored."""
    row: dict[str, Any] = dict.fromkeys(STAGES, NOT_REACHED) | {"hash": digest[:8]}
    deadline, stage, failure = time.monotonic() + timeout, STAGES[0], None
    made: dict[str, Path] = {}
    with scratch() as folder:
        with Worker(default_threads(), folder, temporary_files_in(folder)) as worker:

            def call(function: Any, *arguments: object) -> Any:
                left = max(deadline - time.monotonic(), 0.01)
                return worker.call(function, *arguments, timeout=left)

            try:
                prepared: Prepared = call(stages.begin, request, target, tolerance, Path(folder))
                imports.from_workers |= call(imports.loaded)
                row["hash"] = hashlib.sha256(f"{digest} {prepared.inputs}".encode()).hexdigest()[:8]
                row |= {"task": prepared.task, "params": prepared.parameters}
                row |= {"inputs": prepared.inputs, "sized": prepared.sized}
                for stage in STAGES:
                    made[stage] = call(stages.attempt, stage)
                    row[stage] = True
            except Failure as error:
                failure = error
                cause = (
                    f"no result after {timeout:g} s" if error.status == "timeout" else error.message
                )
                row |= {stage: False, "failed_stage": stage, "compiler_error": cause}
        troubled = []
        if "params" in row:
            entries = _entries(request, prepared, made, tolerance)
            troubled = _time(entries, prepared, budget, timeout, row)
        if "onnx_optimized" in made:
            row["artefacts"] = _keep(Path(folder, "artefacts"), request, row, artefacts, target)
    for trouble in [*troubled, *([failure] if failure else [])]:
        if trouble.status in ("timeout", "killed") or row[STAGES[0]] is False:
            raise Failure(trouble.status, trouble.message, known={"figures": row})
    return row


def _entries(
    request: Request, prepared: Prepared, made: dict[str, Path], tolerance: float
) -> dict[Entry, str]:
    """What to time, with its precision. An accelerator gets the float16 file if there is one."""
    close = partial(judge.lossy, tolerance=tolerance)
    exact = close if prepared.coarse else judge.exact
    own = "as stored" if prepared.coarse else "fp32"
    entries, feeds = {}, prepared.feeds()
    if plain := made.get("onnx_optimized") or made.get("onnx_exported"):
        for device in filter(is_real, _DEVICES):
            half = made.get("onnx_converted") if device != "cpu" else None
            precision = "fp16" if half or (device == "qnn" and not prepared.coarse) else own
            for column, bound in (("latency", False), ("compute_latency", True)):
                if bound and device == "qnn":  # Its buffers stay on the host, bound or not.
                    continue
                candidate = Isolated(
                    engines.in_runtime,
                    model=str(half or plain),
                    feeds=feeds,
                    names=prepared.names,
                    device=device,
                    bound=bound,
                    cpu_fallback=False,
                )
                rule = close if precision == "fp16" else exact
                entries[Entry(f"{_DEVICES[device]}_{column}", candidate, rule)] = precision
    if request.source.kind != "onnx":
        candidate = Isolated(engines.in_pytorch, source=request.source, feeds=feeds)
        entries[Entry("pytorch_latency", candidate, exact)] = own
    return entries


def _time(
    entries: dict[Entry, str],
    prepared: Prepared,
    budget: float,
    timeout: float,
    row: dict[str, Any],
) -> list[Failure]:
    threads = default_threads()
    Contest(list(entries), prepared.reference, budget, threads, timeout, lenient=True).run(1)
    untimed = []
    for entry, precision in entries.items():
        if entry.failure:
            untimed.append(f"{entry.name}: {entry.failure.message}")
            continue
        times = typical(entry.record().rounds())
        for suffix, seconds in zip(("", "_low", "_high"), times, strict=True):
            row[entry.name + suffix] = float(f"{1000 * seconds:.5g}")
        row[f"{entry.name.partition('_')[0]}_precision"] = precision
    row["timing_error"] = "; ".join(untimed) or None
    return [entry.failure for entry in entries if entry.failure]


def _keep(folder: Path, request: Request, row: dict[str, Any], artefacts: str, target: str) -> str:
    """Move the files of the stages that passed to a folder that no other row shares."""
    source = request.source
    origin = hashlib.sha256(f"{source.location} {source.function} {row['hash']}".encode())
    stem = re.sub(r"[^\w.-]", "_", source.function or Path(source.location).stem)[:60]
    kept = Path(artefacts, f"{stem}-{target}-{origin.hexdigest()[:8]}")
    for stage, name in (("onnx_converted", "fp16"), ("assembles", target)):
        if row[stage] is not True:
            for file in folder.glob(f"{name}*"):
                file.unlink()
    shutil.rmtree(kept, ignore_errors=True)
    try:
        shutil.copytree(folder, kept)
    except OSError as error:  # The row's figures still stand.
        shutil.rmtree(kept, ignore_errors=True)
        return f"not kept: {as_failure(error).message}"
    return str(kept)
