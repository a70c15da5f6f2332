"""In a worker: the funnel's stages, each of which raises unless its check passes."""

from pathlib import Path
from typing import Any

import onnx
import onnxruntime

from benchbook._core.errors import Failure
from benchbook._measure.check.snapshot import snapshot
from benchbook._models.convert import float16, rewrite
from benchbook._models.inputs import sample_file
from benchbook._models.loaders import onnx_file, onnx_graph
from benchbook._models.loaders.source import Source
from benchbook._models.prepare.input_options import InputOptions
from benchbook._models.prepare.preparer import Preparer
from benchbook._models.prepared import PreparedModel
from benchbook._models.quality import output_check
from benchbook._ort.providers import is_real_device, qnn_options_without_compiling
from benchbook._ort.session import QnnCompileError, inputs_taken_by, user_model_session


class Stages:
    """A method for each stage. They run in order, and each builds on the last one's file."""

    def __init__(
        self, source: Source, options: InputOptions, target: str, tolerance: float, folder: Path
    ) -> None:
        self._preparer = Preparer(source, options, folder)
        self._model = self._preparer.prepared()
        self._input = sample_file.first(self._model.samples_file)
        self._target = target
        self._float16_tolerance = tolerance
        self._folder = folder
        self._fixed_file = folder / "fixed.onnx"
        self._artefacts = folder / "artefacts"
        self._artefacts.mkdir()

    def model(self) -> PreparedModel:
        return self._model

    def onnx_exported(self) -> Path:
        if self._model.source.format == "onnx":
            self._file = Path(self._model.file("onnx").path)
        else:
            self._file = self._folder / "exported.onnx"
            self._preparer.export(self._file)
        self._check(user_model_session(self._file), is_float16=False)
        return self._file

    def onnx_optimized(self) -> Path:
        fixed = self._fixed_file
        rewrite.write_fixed_sizes(self._file, fixed, self._input)
        self._file = self._artefacts / "optimized.onnx"
        rewrite.write_portable(fixed, self._file)
        added = sorted(_custom_operators(self._file) - _custom_operators(fixed))
        if added:
            raise Failure("failed", f"it is no longer portable: it gained {', '.join(added)}")
        self._check(user_model_session(self._file), is_float16=False)
        return self._file

    def all_ops_supported(self) -> None:
        try:
            session = user_model_session(self._file, self._target, cpu_fallback=True)
        except QnnCompileError:
            # QNN compiles as it places the nodes, but whether it can is a later stage's question.
            options = qnn_options_without_compiling(self._folder)
            session = user_model_session(
                self._file, self._target, cpu_fallback=True, provider_options=options
            )
        if session.placement.left:
            message = f"the {self._target} provider does not take {session.placement.leftovers()}"
            raise Failure("failed", message)

    def onnx_converted(self) -> Path:
        original = self._file
        self._file = self._artefacts / "fp16.onnx"
        if onnx_graph.is_mostly_half(onnx_file.read(self._fixed_file)):
            # There is nothing to convert, and optimizing has added this CPU's casts to float32.
            onnx_file.save(onnx_file.load(self._fixed_file), self._file, self._fixed_file)
        else:
            float16.write(original, self._file, [self._input])
        self._check(user_model_session(self._file), is_float16=True)
        return self._file

    def compiles(self) -> None:
        user_model_session(self._file, self._target)

    def assembles(self) -> None:
        artefact = self._artefacts / f"{self._target}.onnx"
        if self._target == "qnn":
            options = onnxruntime.SessionOptions()
            options.add_session_config_entry("ep.context_enable", "1")
            options.add_session_config_entry("ep.context_file_path", str(artefact))
        else:
            level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
            options = rewrite.options_that_save(self._file, artefact, level)
        user_model_session(self._file, self._target, options=options)
        if self._target == "qnn" and not any(self._artefacts.glob("*.bin")):
            raise Failure("failed", "the provider wrote no context binary")
        session = user_model_session(artefact, self._target)
        if is_real_device(self._target):
            self._check(session, is_float16=True)

    def _check(self, session: Any, is_float16: bool) -> None:
        """Raise a mismatch unless the session gives the reference's outputs."""
        reference = self._model.reference
        values = session.run(None, inputs_taken_by(session, self._input))
        named = zip(reference.names, values, strict=True)
        got = snapshot({(name, 0): value for name, value in named})
        if self._model.precision:  # As in ``run``, the user's tolerance can only loosen this.
            limit, is_lossy = output_check.exact_engine_tolerance(
                self._model.precision, self._float16_tolerance
            )
        elif is_float16:
            limit, is_lossy = self._float16_tolerance, True
        else:
            limit, is_lossy = output_check.EXACT, False
        output_check.check_outputs(got, reference.outputs, limit, is_lossy, reference.allowed)


def _custom_operators(path: Path) -> set[str]:
    """The model's operators that are not in the ONNX standard."""
    nodes = onnx_graph.nodes(onnx_file.read(path))
    return {node.op_type for node in nodes if not onnx.defs.has(node.op_type, node.domain)}
