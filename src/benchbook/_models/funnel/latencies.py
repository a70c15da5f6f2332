"""The funnel's last step: time a model on every real device, and fill in those columns."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from benchbook._core import stats
from benchbook._core.errors import Failure
from benchbook._core.records import ComparisonRecord
from benchbook._core.threads import default_threads
from benchbook._measure.timing import Timing
from benchbook._models.benchmark import benchmark
from benchbook._models.convert.cache import ModelFile
from benchbook._models.engines import defaults
from benchbook._models.engines.engine import DefaultEngine
from benchbook._models.inference import Inference
from benchbook._models.prepared import PreparedModel
from benchbook._models.quality.output_check import exact_engine_tolerance
from benchbook._models.variants import Variant


def time_on_devices(
    model: PreparedModel, stage_files: Mapping[str, Path], tolerance: float, timing: Timing
) -> tuple[dict[str, Any], list[Failure]]:
    """Return the report's columns of times, and the failure of each device that has none."""
    if model.precision:  # As in the stages, the user's tolerance can only loosen this check.
        tolerance, _ = exact_engine_tolerance(model.precision, tolerance)
    engines = defaults(model.source.format).values()
    onnx_first = sorted(engines, key=lambda engine: not engine.form.startswith("onnx"))
    variants = []
    precision_columns = {}
    for engine in onnx_first:
        for variant in _variants(model, engine, stage_files, tolerance):
            variants.append(variant)
            precision = _precision(model, engine, stage_files)
            precision_columns[variant.name] = {f"{engine.column}_precision": precision}

    # The tolerance is for float16, so it must not loosen the check of a float32 model.
    scenario = Inference([model], tolerance if model.precision else None)
    record, failures = benchmark(scenario, variants, timing)

    columns: dict[str, Any] = {}
    for row in record.rows():
        if row["status"] == "ok":
            name = row["candidate"]
            for end in ("", "_low", "_high"):
                milliseconds = 1000 * row[f"median{end}_s"]
                columns[name + end] = float(f"{milliseconds:.5g}")
            columns |= precision_columns[name]
    columns["timing_error"] = _whole_text(failures)
    columns["busy_share"] = record.busy_share and round(record.busy_share, 3)
    columns["busy"] = record.busy
    return columns | _speedup_over_framework(record), list(failures.values())


def _variants(
    model: PreparedModel, engine: DefaultEngine, stage_files: Mapping[str, Path], tolerance: float
) -> Iterator[Variant[PreparedModel]]:
    """What an engine times, each named as its column of the report."""
    threads = default_threads()
    if not engine.form.startswith("onnx"):
        yield Variant(f"{engine.column}_latency", model, engine, model.file(engine.form), threads)
        return

    path = stage_files.get("onnx_optimized") or stage_files.get("onnx_exported")
    if not path:
        return
    if engine.device != "cpu":  # An accelerator gets the float16 file, if there is one.
        path = stage_files.get("onnx_converted", path)
    is_float16 = _precision(model, engine, stage_files) == "fp16"
    engine = replace(engine, tolerance=tolerance if is_float16 else None)

    load: Any = engine.load
    loads = {"latency": partial(load, cpu_fallback=False)}
    if engine.device != "qnn":  # QNN's buffers stay on the host, bound or not.
        loads["compute_latency"] = partial(load, cpu_fallback=False, bound=True)
    for column, own_load in loads.items():
        name = f"{engine.column}_{column}"
        yield Variant(name, model, replace(engine, load=own_load), ModelFile(str(path)), threads)


def _precision(model: PreparedModel, engine: DefaultEngine, stage_files: Mapping[str, Path]) -> str:
    """The precision that an engine computes in, as the report names it."""
    if engine.device != "cpu" and "onnx_converted" in stage_files:
        return "fp16"
    if model.precision:
        return "as stored"
    return "fp16" if engine.tolerance else "fp32"  # An NPU rounds a float32 file to float16.


def _whole_text(failures: Mapping[str, Failure]) -> str | None:
    """All the failures' messages on one line, and the full errors below it."""
    messages = [f"{name}: {failure.message}" for name, failure in failures.items()]
    joined = Failure("failed", "; ".join(messages))
    for failure in failures.values():
        joined.causes += failure.causes
    return joined.whole() or None


def _speedup_over_framework(record: ComparisonRecord) -> dict[str, Any]:
    """ONNX Runtime on the CPU against the model's own framework, from their paired rounds."""
    timed = {candidate.name: candidate for candidate in record.candidates if candidate.samples}
    runtime = timed.get("x86_latency") or timed.get("arm_latency")
    framework = timed.get("pytorch_latency") or timed.get("paddle_latency")
    if not runtime or not framework:
        return {}
    ratio = stats.speedup(framework.rounds(), runtime.rounds())
    return {
        "speedup": round(ratio.value, 4),
        "speedup_low": round(ratio.low, 4),
        "speedup_high": round(ratio.high, 4),
        "verdict": stats.verdict(ratio),
    }
