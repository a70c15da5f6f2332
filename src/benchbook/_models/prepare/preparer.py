"""In a worker: load a model, run it on its samples, and export it."""

import hashlib
import importlib
import sys
from importlib.util import find_spec
from pathlib import Path

from benchbook._core.errors import BadInput, require_extra
from benchbook._core.log import stage
from benchbook._core.records import joint_digest
from benchbook._models.convert.cache import ModelFile
from benchbook._models.inputs import sample_file
from benchbook._models.inputs.batching import Batching, with_a_batch
from benchbook._models.loaders.checkpoint import VOCABULARY_FILES, checkpoint_beside
from benchbook._models.loaders.loaded import LoadedModel
from benchbook._models.loaders.source import Source
from benchbook._models.prepare.input_options import InputOptions
from benchbook._models.prepare.sampling import Sampler
from benchbook._models.prepared import PreparedModel
from benchbook._models.quality.allowed import keyed
from benchbook._models.quality.batch_probes import BatchProber
from benchbook._models.quality.probes import probe
from benchbook._models.quality.reference import Reference
from benchbook._models.signature import ModelInput, describe, outline

#: For each format that a model can come in, the module of ``loaders`` that opens it.
_LOADERS = {"onnx": "onnx_model", "pytorch": "pytorch", "paddle": "paddle_model"}


class Preparer:
    """Holds a loaded model and its samples, for as long as an export may be needed."""

    def __init__(self, source: Source, options: InputOptions, folder: Path) -> None:
        self._source = source
        self._options = options
        self._folder = folder
        with stage("loading the model"):
            self._model = _load(source, options, folder)
        with stage("computing the reference outputs"):
            sampler = Sampler(source, self._model, options, folder)
            self._chosen = sampler.choose()
        self._sizes = sampler.sizes
        self._batching: Batching | None = None

    def prepared(self) -> PreparedModel:
        """Write the samples for other workers, and tell all that is known of the model."""
        model = self._model
        chosen = self._chosen
        reference = self._reference()
        samples_file = sample_file.write(enumerate(chosen.inputs), self._folder / "samples")
        calibration_file = None
        if chosen.calibration:
            path = self._folder / "calibration"
            calibration_file = sample_file.write(enumerate(chosen.calibration), path)
        prober = BatchProber(model, chosen.inputs, chosen.outputs, reference.allowed)
        if self._options.for_shipping or self._options.for_batches:
            self._batching = prober.batching(chosen.pad_values)

        return PreparedModel(
            source=self._source,
            files={self._source.format: ModelFile(model.path, model.size)},
            reference=reference,
            digest=joint_digest([self._content_digest(), sample_file.digest(chosen.inputs)]),
            parameters=model.parameters,
            modality=model.modality,
            precision=model.precision,
            call_s=chosen.call_s,
            notes=[*model.notes, *chosen.notes, *reference.allowed.notes],
            samples_file=samples_file,
            shapes=[_shapes_of(model_input) for model_input in chosen.inputs],
            inputs_text=describe(chosen.inputs[0], is_private=bool(self._options.path)),
            inputs_origin=chosen.origin or samples_file,
            generated_note=chosen.generated_note,
            sizes_taken=[*self._sizes.dims, *self._sizes.shapes],
            calibration_file=calibration_file,
            batching=self._batching,
            preprocessing=chosen.preprocessing,
            checkpoint_files=self._checkpoint_files(),
            export_inputs=chosen.export_inputs,
            independent_rows=self._options.for_shipping and prober.has_independent_rows(),
        )

    def fingerprint(self) -> str | None:
        """What stands for the model in the cache, or None if a part of it cannot be seen."""
        inputs = with_a_batch(self._inputs_to_export_for(), self._batching)
        computation = self._model.digest(inputs)
        if not computation:
            return None
        shapes = sorted({repr(outline(model_input)) for model_input in inputs})
        return hashlib.sha256(repr((computation, shapes)).encode()).hexdigest()

    def export(self, path: Path) -> list[str]:
        """Write the model as ONNX, with a free batch axis if it takes batches. Return notes."""
        assert self._model.export
        inputs = self._inputs_to_export_for()
        try:
            self._model.export(with_a_batch(inputs, self._batching), path)
        except BadInput as error:
            if not self._batching:
                raise
            self._model.export(inputs, path)
            return [f"The export takes one sample at a time. With a free batch axis, {error}."]
        return []

    def _inputs_to_export_for(self) -> list[ModelInput]:
        return self._chosen.inputs + self._chosen.calibration + self._chosen.export_inputs

    def _checkpoint_files(self) -> list[Path]:
        """The config of a Hugging Face model and, if it takes texts, its vocabulary."""
        folder = self._model.settings_folder
        if folder is None:
            beside = checkpoint_beside(self._source.location, self._source.given)
            if not beside.architecture:  # Another program's config.json may hold anything.
                return []
            folder = beside.location
        names = ["config.json"]
        if self._chosen.samples.kind == "text":
            names += VOCABULARY_FILES
        paths = [Path(folder, name) for name in names]
        return [path for path in paths if path.is_file()]

    def _reference(self) -> Reference:
        chosen = self._chosen
        whose = self._model.whose
        allowed = probe(self._model, chosen.inputs, chosen.outputs)
        outputs = chosen.outputs
        if any(chosen.expected):
            whose = "the expected ones that came with the samples"
            pairs = zip(chosen.outputs, chosen.expected, strict=True)
            outputs = [computed | expected for computed, expected in pairs]
        return Reference(
            chosen.samples,
            keyed(outputs),
            allowed,
            whose,
            self._model.purpose,
            self._model.free_axes,
        )

    def _content_digest(self) -> str | None:
        """A hash of the model that is the same wherever its files lie."""
        if self._source.kind == "function":  # It may read its weights from anywhere.
            return self._model.digest(self._chosen.inputs)
        if self._source.kind == "hub":
            return Source("folder", self._model.path, self._source.given).digest()
        return self._source.digest()


def _load(source: Source, options: InputOptions, folder: Path) -> LoadedModel:
    kind = options.samples.kind if options.samples else None
    gets_stock_samples = options.for_shipping and not options.path
    may_get_texts = kind == "text" or (gets_stock_samples and find_spec("sentence_transformers"))
    checkpoint = checkpoint_beside(source.location, source.given)
    is_sentence_export = source.format == "onnx" and may_get_texts and checkpoint.sentence_class
    has_image_processor = source.format == "onnx" and kind == "image"
    if not (source.format == "pytorch" or is_sentence_export or has_image_processor):
        # transformers would spend seconds importing PyTorch. This makes that import fail at once.
        sys.modules.setdefault("torch", None)  # type: ignore[arg-type]

    loader = importlib.import_module(f"benchbook._models.loaders.{_LOADERS[source.format]}")
    model: LoadedModel = loader.open_model(source, folder)
    takes_tokens = any(spec.name == "input_ids" for spec in model.inputs)
    # A cross-encoder that tune has shipped has its config beside it, and its activation within it.
    is_whole_already = list(model.free_axes) == ["scores"]
    if is_sentence_export and takes_tokens and not is_whole_already:
        require_extra("sentence_transformers", "onnxscript")
        from benchbook._models.loaders.sentence_export import with_sentence_transformers

        return with_sentence_transformers(
            model, source, checkpoint, folder, whole=options.for_shipping
        )
    return model


def _shapes_of(model_input: ModelInput) -> dict[str, object]:
    return {name: getattr(value, "shape", None) for name, value in model_input.items()}
