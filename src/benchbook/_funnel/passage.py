"""One model's passage through the funnel: its stages in a worker, and then its timings."""

import hashlib
import re
import shutil
import time
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from benchbook._core import stats
from benchbook._core.errors import Failure, as_failure
from benchbook._core.threads import default_threads
from benchbook._engines import defaults
from benchbook._engines.engine import workload
from benchbook._funnel.columns import NOT_REACHED, STAGES
from benchbook._funnel.stages import Stages
from benchbook._measure import imports
from benchbook._measure.candidates import Isolated
from benchbook._measure.entry import Entry
from benchbook._measure.referee import Referee
from benchbook._measure.rounds import Contest
from benchbook._models import judge
from benchbook._models.facts import Facts, Request
from benchbook._process.cleanup import scratch
from benchbook._process.worker import Worker
from benchbook._sweep.point import Unfinished


def passage(
    request: Request,
    digest: str,
    target: str,
    tolerance: float,
    budget: float,
    timeout: float,
    artefacts: str,
) -> dict[str, Any] | Unfinished:
    row: dict[str, Any] = dict.fromkeys(STAGES, NOT_REACHED) | {"hash": digest[:8]}
    deadline, stage, failure = time.monotonic() + timeout, STAGES[0], None
    made: dict[str, Path] = {}
    with scratch() as folder:
        with Worker(default_threads(), folder, timeout) as worker:
            try:
                worker.keep(Stages, request, target, tolerance, Path(folder))
                facts: Facts = worker.ask(Stages.facts)
                imports.from_workers |= worker.call(imports.loaded)
                row["hash"] = hashlib.sha256(f"{digest} {facts.inputs}".encode()).hexdigest()[:8]
                row |= {"task": facts.task, "params": facts.parameters}
                inputs = "; ".join(filter(None, [facts.inputs, facts.leeway.caveat]))
                row |= {"inputs": inputs, "sized": facts.sized}
                for stage in STAGES:
                    worker.timeout = max(deadline - time.monotonic(), 0.01)
                    made[stage] = worker.ask(getattr(Stages, stage))
                    row[stage] = True
            except Failure as error:
                failure = error
                late = error.status == "timeout"
                cause = f"no result after {timeout:g} s" if late else error.whole()
                row |= {stage: False, "failed_stage": stage, "compiler_error": cause}
        troubled = []
        if "params" in row:
            entries = _entries(request.source.form, facts, made, tolerance)
            troubled = _time(entries, facts, budget, timeout, row)
        if "onnx_optimized" in made:
            row["artefacts"] = _keep(Path(folder, "artefacts"), request, row, artefacts, target)
    for trouble in [*troubled, *([failure] if failure else [])]:
        if trouble.status in ("timeout", "killed") or row[STAGES[0]] is False:
            return Unfinished(trouble.status, trouble.message, row)
    return row


def _entries(
    own_form: str, facts: Facts, made: dict[str, Path], tolerance: float
) -> dict[Entry, str]:
    """What to time, with its precision. An accelerator gets the float16 file if there is one."""
    entries, plain = {}, made.get("onnx_optimized") or made.get("onnx_exported")
    for engine in sorted(defaults(own_form).values(), key=lambda e: not e.form.startswith("onnx")):
        half = made.get("onnx_converted") if engine.device != "cpu" else None
        precision = "as stored" if facts.precision else "fp32"
        precision = "fp16" if half or (engine.tolerance and not facts.precision) else precision
        allowed, loses = (judge.EXACT, False) if precision == "fp32" else (tolerance, True)
        rule = partial(judge.judge, tolerance=allowed, loses=loses, leeway=facts.leeway)
        path, loads = facts.own.path, {"latency": engine.load}
        if engine.form.startswith("onnx"):
            if not plain:
                continue
            load: Any = engine.load
            path, loads = str(half or plain), {"latency": partial(load, cpu_fallback=False)}
            if engine.device != "qnn":  # Its buffers stay on the host, bound or not.
                loads["compute_latency"] = partial(load, cpu_fallback=False, bound=True)
        for column, load in loads.items():
            where = {"path": path, "feeds": facts.own.feeds, "names": facts.names}
            candidate = Isolated(workload, engine=replace(engine, load=load), **where)
            entries[Entry(f"{engine.column}_{column}", candidate, rule)] = precision
    return entries


def _time(
    entries: dict[Entry, str], facts: Facts, budget: float, timeout: float, row: dict[str, Any]
) -> list[Failure]:
    threads = default_threads()
    referee = Referee(list(entries), facts.reference, baseline_may_fail=True)
    (contest := Contest(referee, budget, threads, timeout)).run(1)
    fitted = iter(stats.times([entry.rounds for entry in referee.live]) if referee.live else [])
    untimed = []
    for entry, precision in entries.items():
        if entry.failure:
            untimed.append((entry.name, entry.failure))
            continue
        for suffix, seconds in zip(("", "_low", "_high"), next(fitted), strict=True):
            row[entry.name + suffix] = float(f"{1000 * seconds:.5g}")
        row[f"{entry.name.partition('_')[0]}_precision"] = precision
    record = contest.record()
    said = Failure("failed", "; ".join(f"{name}: {failure.message}" for name, failure in untimed))
    said.causes = [cause for _, failure in untimed for cause in failure.causes]
    row["timing_error"] = said.whole() or None
    row["busy_share"] = record.busy_share and round(record.busy_share, 3)
    row["busy"] = record.busy
    row |= _speedup_over_framework({entry.name: entry for entry in referee.live})
    return [entry.failure for entry in entries if entry.failure]


def _speedup_over_framework(timed: dict[str, Entry]) -> dict[str, Any]:
    """ONNX Runtime on the CPU against the model's own framework, from their paired rounds."""
    runtime = timed.get("x86_latency") or timed.get("arm_latency")
    framework = timed.get("pytorch_latency") or timed.get("paddle_latency")
    if not runtime or not framework:
        return {}
    ratio = stats.speedup(framework.rounds, runtime.rounds)
    return {
        "speedup": round(ratio.value, 4),
        "speedup_low": round(ratio.low, 4),
        "speedup_high": round(ratio.high, 4),
        "verdict": stats.verdict(ratio),
    }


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
