"""The pipeline's second step: the variants of a model that are to be compared."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Generic, TypeVar

from benchbook._core.errors import Failure
from benchbook._core.log import stage
from benchbook._models.batches import Batches
from benchbook._models.convert import formats
from benchbook._models.convert.cache import ModelFile, fetch_or_write
from benchbook._models.convert.formats import Conversion
from benchbook._models.engines.engine import Engine
from benchbook._models.engines.plugins import BrokenPlugin
from benchbook._models.prepared import PreparedModel
from benchbook._models.workspace import Workspace

ModelT = TypeVar("ModelT")


@dataclass(frozen=True)
class Variant(Generic[ModelT]):
    """One way to run a model: an engine, a file for it, and a thread count. It becomes one row."""

    name: str
    model: ModelT
    engine: Engine
    #: The file that the engine loads, or the reason that it cannot run.
    file: ModelFile | Failure
    threads: int
    #: The numbers of the samples that it is checked on, if not all.
    checked: Sequence[int] | None = None
    #: The samples in batches, unless they run one at a time.
    batches: Batches | None = None
    #: The interpreter to run in, if not this one.
    python: str | None = None
    #: In a comparison of interpreters, the name of the same variant in the first one.
    counterpart: str | None = None


def variant_for(
    name: str, model: PreparedModel, engine: Engine, workspace: Workspace
) -> Variant[PreparedModel]:
    """The model on an engine, converted to that engine's format if it is not in it."""
    if isinstance(engine, BrokenPlugin) and engine.failure:
        return Variant(name, model, engine, engine.failure, workspace.threads)
    conversion = Conversion(engine.form, model.samples_file, model.calibration_file)
    try:
        file = model_file(model, conversion, workspace)
    except Failure as failure:
        return Variant(name, model, engine, failure, workspace.threads)

    notes = list(file.notes)
    checked = None
    if engine.form in formats.CALIBRATED and model.calibration_file:
        notes.append("The check leaves out the samples that calibrate.")
    if engine.form == "onnx-fixed":
        checked = [n for n, shapes in enumerate(model.shapes) if shapes == model.shapes[0]]
        if len(checked) < len(model.shapes):
            notes.append(f"The NPU's fixed sizes fit {len(checked)} of the samples.")
    return Variant(name, model, engine, replace(file, notes=notes), workspace.threads, checked)


def model_file(model: PreparedModel, conversion: Conversion, workspace: Workspace) -> ModelFile:
    """The model in a format: as it is, from the cache, or newly converted from its ONNX file."""
    if conversion.format in model.files:
        return model.file(conversion.format)
    original = Path(model.file("onnx").path)
    target = workspace.new_folder() / conversion.file_name

    def convert() -> list[str]:
        with workspace.worker() as worker:
            try:
                notes: list[str] = worker.call(formats.write, conversion, original, target)
            except Failure as failure:
                if worker.ended:
                    failure.message = (
                        f"in writing the {conversion.format} format, {failure.message}"
                    )
                raise
        return notes

    # Fixing a model's sizes is no slower than copying it from the cache.
    is_cacheable = model.fingerprint and conversion.format != "onnx-fixed"
    cache = workspace.cache if is_cacheable else None
    with stage(f"converting the model to {target.stem}"):
        return fetch_or_write(cache, (model.fingerprint, conversion.fingerprint()), target, convert)
