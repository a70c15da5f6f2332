"""The pipeline's first step: from what the user named to a prepared model."""

from collections.abc import Iterable
from dataclasses import replace

from benchbook._core.errors import Failure, refusing
from benchbook._core.log import stage
from benchbook._core.threads import default_threads
from benchbook._models.convert.cache import fetch_or_write
from benchbook._models.loaders.source import Source
from benchbook._models.prepare.input_options import InputOptions
from benchbook._models.prepare.preparer import Preparer
from benchbook._models.prepared import PreparedModel
from benchbook._models.workspace import Workspace
from benchbook._process.worker import Worker


def prepare(
    source: Source, options: InputOptions, formats: Iterable[str], workspace: Workspace
) -> PreparedModel:
    """Load and run a model in a worker, and export it if any of the ``formats`` needs that.

    A model that does not run is refused. An export that fails costs only the engines that need it.
    """
    # The workspace's thread count is for the engines. The reference may use every CPU.
    with workspace.worker(default_threads()) as worker:
        with stage(f"preparing {source.given}"), refusing(f"cannot prepare {source.given}"):
            # The Preparer is made in the worker's process, and ``ask`` calls its methods there.
            worker.keep(Preparer, source, options, workspace.new_folder())
            model: PreparedModel = worker.ask(Preparer.prepared)
            needs_other_files = any(model_format != source.format for model_format in formats)
            if needs_other_files and workspace.cache:
                model = replace(model, fingerprint=worker.ask(Preparer.fingerprint))
        if needs_other_files and source.format != "onnx":
            _export(model, worker, workspace)
    return model


def _export(model: PreparedModel, worker: Worker, workspace: Workspace) -> None:
    """Add the ONNX file to the model's files, or else the reason that there is none."""
    path = workspace.new_folder() / "exported.onnx"
    cache = workspace.cache if model.fingerprint else None
    try:
        with stage("exporting the model to ONNX"):
            model.files["onnx"] = fetch_or_write(
                cache, model.fingerprint, path, lambda: worker.ask(Preparer.export, path)
            )
    except Failure as failure:
        if worker.ended:
            failure.message = f"in writing the onnx format, {failure.message}"
        model.files["onnx"] = failure
