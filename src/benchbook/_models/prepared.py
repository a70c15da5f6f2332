"""A model that is ready to be benchmarked."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from benchbook._core.errors import Failure
from benchbook._models.convert.cache import ModelFile
from benchbook._models.inputs.batching import Batching
from benchbook._models.loaders.source import Source
from benchbook._models.quality.reference import Reference
from benchbook._models.signature import ModelInput


@dataclass(frozen=True)
class Preprocessing:
    """How ``predict.py`` is to turn a text or an image into the model's inputs."""

    #: The branch of the script's template that does it, and the constants that it needs.
    method: str
    settings: dict[str, Any]
    packages: str
    #: Holds the files of the tokenizer or the image processor.
    folder: Path
    #: Samples unlike the user's, with what the model's own library gives for each.
    edge_cases: Reference


@dataclass(frozen=True)
class PreparedModel:
    """A model that has been loaded and run, with its samples and their right outputs."""

    source: Source
    #: The model in its own format and, once that was tried, in ONNX or why it failed.
    files: dict[str, ModelFile | Failure]
    reference: Reference
    #: A hash of the model's content and of its inputs' values, which ``show`` compares runs by.
    digest: str | None
    parameters: int
    #: The kind of data that it works on, such as ``text``, if it says.
    modality: str | None
    #: The precision that it already has, if that is less than float32.
    precision: str | None
    #: The seconds that its own framework takes for a sample.
    call_s: float
    notes: list[str]

    #: The file from which workers read each sample's inputs.
    samples_file: str
    #: For each sample, the shape of each input.
    shapes: list[dict[str, object]]
    #: The first sample's shapes and types, for people to read.
    inputs_text: str
    #: The file that the values came from. Models with the same one get the same inputs.
    inputs_origin: str
    #: For generated inputs, the one of the notes that describes them.
    generated_note: str | None
    #: The names, among the sizes that were asked for, that this model has.
    sizes_taken: list[str]
    #: The samples that were set aside to calibrate int8.
    calibration_file: str | None = None
    #: A hash of the model and of its inputs' shapes, which keys the cache. None keeps it out.
    fingerprint: str | None = None
    #: How several samples can share a call. It is None if they cannot, or if nobody asked.
    batching: Batching | None = None

    # The rest is found only for a model that is to be shipped.

    preprocessing: Preprocessing | None = None
    #: The files of its checkpoint that go with it, such as its config.
    checkpoint_files: list[Path] = field(default_factory=list)
    #: Inputs of further sizes, which an export must take too. None of them is a batch.
    export_inputs: list[ModelInput] = field(default_factory=list)
    #: Whether the rows of a batch are samples that can run one at a time.
    independent_rows: bool = False

    def file(self, model_format: str) -> ModelFile:
        """The model in its own format or in ONNX. It raises the failure of an export."""
        file = self.files[model_format]
        if isinstance(file, Failure):
            raise file
        return file
