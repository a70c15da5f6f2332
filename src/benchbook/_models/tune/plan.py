"""Choose the configurations that the search starts with, and the batch sizes that it may try."""

import statistics
from dataclasses import replace

from benchbook._core.errors import Failure
from benchbook._core.log import stage
from benchbook._models.engines import BUILT_IN, FLOAT_ENGINE, RECIPES
from benchbook._models.engines.availability import absences
from benchbook._models.engines.engine import Engine
from benchbook._models.engines.plugins import BrokenPlugin
from benchbook._models.inputs.mix import value_counts
from benchbook._models.loaders.source import Source
from benchbook._models.prepared import PreparedModel
from benchbook._models.tune.trials import Trial, TrialRunner

_BATCH_SIZES = (8, 32, 128)
# Engines are screened at this size or, for a convolutional model, at the smallest.
_FIRST_BATCH = 32
# Batches that take the reference longer than this have gained all that they can, and are slow to
# time. The batch of the longest samples has a limit of its own, which also bounds its memory.
_MEAN_BATCH_S = 2.0
_LONGEST_BATCH_S = 10.0
# Samples that cannot be padded share a batch only with those of their own shape.
_LEAST_FILLED_SHARE = 0.75
_LARGE_CALL_S = 0.05
# A CPU runs these more slowly than int8, so they are of use only where that changes too much.
_RESERVE_FORMATS = ("onnx-int4", "onnx-fp16")


def shippable_engines(source: Source, lossy_too: bool = True) -> dict[str, Engine]:
    """The engines that take the model, and that ``predict.py`` can run."""
    engines = {name: BUILT_IN[name] for name in RECIPES if BUILT_IN[name].takes(source.format)}
    if lossy_too:
        return engines
    return {name: engine for name, engine in engines.items() if engine.tolerance is None}


def batch_sizes(runner: TrialRunner) -> list[int]:
    """The sizes that the samples can fill, and that do not take too long."""
    model = runner.model
    sizes = [1]
    if not model.batching:
        return sizes
    for size in _BATCH_SIZES:
        if size > model.reference.count or not _is_affordable(model, size):
            break
        if model.batching.pad_values or runner.batches(size).filled_share >= _LEAST_FILLED_SHARE:
            sizes.append(size)
    return sizes


def _is_affordable(model: PreparedModel, size: int) -> bool:
    """The smallest size is always tried, so that there is something to compare."""
    if size == _BATCH_SIZES[0]:
        return True
    value_count = value_counts(model.shapes)
    mean_s = size * model.call_s
    longest_s = mean_s * max(value_count) / statistics.fmean(value_count)
    return mean_s <= _MEAN_BATCH_S and longest_s <= _LONGEST_BATCH_S


def float_trial(runner: TrialRunner, sizes: list[int]) -> Trial:
    """The float model on all the threads, at the batch size that the engines are screened at."""
    batch = None
    if sizes:
        wanted = _BATCH_SIZES[0] if runner.is_convolutional else _FIRST_BATCH
        batch = max(size for size in sizes if size <= wanted)
    engine = BUILT_IN[FLOAT_ENGINE]
    file = runner.model.file("onnx")
    return Trial(FLOAT_ENGINE, FLOAT_ENGINE, engine, runner.workspace.threads, batch, file=file)


def first_trials(
    engines: dict[str, Engine],
    baseline: Trial,
    runner: TrialRunner,
    may_calibrate: bool,
    are_named: bool,
) -> list[Trial]:
    """The trials of each engine but the float model's. One that cannot run here has failed."""
    others = {name: engine for name, engine in engines.items() if name != FLOAT_ENGINE}
    with stage("finding the engines that can run here"):
        absent = absences(others)
    trials = []
    for name, engine in others.items():
        trial = Trial(name, name, engine, baseline.threads, baseline.batch)
        trials.append(trial)
        if isinstance(engine, BrokenPlugin) and engine.failure:
            trial.fail(engine.failure)
        elif name in absent:
            trial.fail(Failure("unavailable", absent[name]))
        elif engine.form == "openvino-ir-int8" and may_calibrate:
            trial.is_static = True
            trial.is_reserve = not (are_named or _has_large_calls(runner, baseline))
            if not runner.is_convolutional:
                # It changes fewer answers than static int8, but leaves convolutions in float.
                label = f"{name}, dynamic"
                trials.append(
                    replace(trial, label=label, is_static=False, is_reserve=not are_named)
                )
        elif engine.form == "onnx-int8" and may_calibrate:
            # ONNX Runtime's dynamic convolutions are slow, and so are its static transformers.
            trial.is_static = runner.is_convolutional
        else:
            trial.is_reserve = engine.form in _RESERVE_FORMATS and not are_named
    return trials


def _has_large_calls(runner: TrialRunner, baseline: Trial) -> bool:
    """OpenVINO's int8 has beaten ONNX Runtime's on pictures and batches, not on one short text."""
    return runner.is_convolutional or baseline.is_batched or runner.model.call_s >= _LARGE_CALL_S
