"""In a worker: choose the samples that a model is to run, and compute their right outputs."""

import hashlib
import pickle
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
from PIL import Image

from benchbook._core.errors import BadInput, require_extra
from benchbook._measure.check.snapshot import Array, leaves, snapshot
from benchbook._models.inputs import arrays, labels, sample_file
from benchbook._models.inputs.arrays import ArraySample
from benchbook._models.inputs.generated import generated_inputs
from benchbook._models.inputs.image_processor import ImageProcessor, takes_pictures
from benchbook._models.inputs.processor import Processor, Samples, StringProcessor
from benchbook._models.inputs.text_processor import STOCK_TEXT, TextProcessor
from benchbook._models.loaders.loaded import LoadedModel
from benchbook._models.loaders.source import Source
from benchbook._models.prepare.edge_cases import prepare_preprocessing
from benchbook._models.prepare.input_options import InputOptions, SharedInput
from benchbook._models.prepare.runner import ModelFails, NamedOutputs, ReferenceRunner
from benchbook._models.prepared import Preprocessing
from benchbook._models.signature import ModelInput, describe, named_sizes

# Several copies of the outputs are held while they are checked.
_MAX_OUTPUT_BYTES = 2**31


@dataclass
class SampleSet:
    """A model's samples: where each came from, the inputs that it makes, and the right outputs."""

    samples: Samples
    inputs: list[ModelInput]
    outputs: list[NamedOutputs]
    #: The mean seconds of a call.
    call_s: float
    notes: list[str] = field(default_factory=list)
    #: The file that the values came from, unless they were generated for this model.
    origin: str | None = None
    generated_note: str | None = None
    #: For each sample, the outputs that came with it. They take the place of the computed ones.
    expected: list[NamedOutputs] = field(default_factory=list)
    calibration: list[ModelInput] = field(default_factory=list)
    preprocessing: Preprocessing | None = None
    export_inputs: list[ModelInput] = field(default_factory=list)
    #: The value that would pad each input, if they are texts with a mask.
    pad_values: dict[str, int] = field(default_factory=dict)


class Sampler:
    """Takes the user's samples, or else another model's input, or else generates one."""

    def __init__(
        self, source: Source, model: LoadedModel, options: InputOptions, folder: Path
    ) -> None:
        self._source = source
        self._model = model
        self._options = options
        self._folder = folder
        self.sizes = options.sizes
        if options.ignore_unknown_sizes:
            self.sizes = options.sizes.known_to(model.inputs)

    def choose(self) -> SampleSet:
        options = self._options
        if options.path:
            chosen = self._read(options.path, options.samples)
            chosen.origin = options.path
            if len(chosen.inputs) == 1:
                shapes = describe(chosen.inputs[0], is_private=True)
                chosen.notes.append(f"Errors and times are on your sample: {shapes}.")
            return chosen
        if options.for_shipping and (stock := self._stock_samples()):
            return stock
        if options.shared and (shared := self._take_shared(options.shared)):
            return shared
        return self._generate()

    def _read(self, location: str, samples: Samples | None) -> SampleSet:
        """Make inputs of texts or images or, where there are none, read arrays from a file.

        ``location`` is that file or, for texts and images, what an error says that they are from.
        """
        processor = None
        if samples:
            samples = self._fitted_to_labels(samples)
            processor = self._processor(samples.kind)
            given = [ArraySample(processor.inputs_for(item), []) for item in samples.items]
        else:
            given, samples = self._read_arrays(location)

        chosen = SampleSet(samples, inputs=[], outputs=[], call_s=0.0)
        if self._options.for_shipping:
            # A text may rightly be in several labelled pairs.
            distinct = list(range(len(given))) if self._scores_pairs else _distinct(given)
            if len(distinct) < len(given):
                repeats = len(given) - len(distinct)
                chosen.notes.append(f"Samples that repeat an earlier one are left out: {repeats}.")
            given = [given[number] for number in distinct]
            chosen.samples = samples.only(distinct)
            if processor:
                chosen.preprocessing, chosen.export_inputs = prepare_preprocessing(
                    processor, self._model, samples, self._folder
                )
        if self._options.calibrate:
            given, chosen.calibration = arrays.split_for_calibration(given, self._model.inputs)
            # The split leaves every second sample to be checked, starting with the first.
            chosen.samples = chosen.samples.only(range(0, chosen.samples.count, 2))

        chosen.inputs = [sample.inputs for sample in given]
        self._compute_outputs(chosen, processor, location)
        chosen.expected = list(map(_read_expected, given, chosen.outputs))
        if processor:
            chosen.pad_values = processor.pad_values(chosen.inputs[0])
            chosen.notes += samples.notes
            chosen.notes += processor.notes(chosen.samples.items)
        return chosen

    def _read_arrays(self, location: str) -> tuple[list[ArraySample], Samples]:
        options = self._options
        given = arrays.read_arrays(location, self._model.inputs, options.labels)
        if options.for_shipping or options.for_batches:
            given = arrays.by_row(given, self._model.inputs)
        samples = _numbered(len(given))
        if options.labels is not None:
            true_labels = arrays.read_labels(location, options.labels, len(given))
            samples = self._fitted_to_labels(replace(samples, labels=true_labels))
        return given, samples

    @property
    def _scores_pairs(self) -> bool:
        """Whether a label is the similarity of two texts, each of which is embedded by itself."""
        task = self._options.task or self._model.purpose.task
        return self._options.labels is not None and task == "embeddings"

    def _fitted_to_labels(self, samples: Samples) -> Samples:
        """The samples that the labels are for. An unknown class is refused before any is run."""
        if self._scores_pairs:
            return labels.as_single_texts(samples)
        purpose = self._model.purpose
        is_classifier = purpose.task == "labels" and self._options.task in (None, "labels")
        if samples.labels and is_classifier and purpose.labels and purpose.background is None:
            labels.as_classes(samples, purpose.labels, count=len(purpose.labels))
        return samples

    def _processor(self, kind: str) -> Processor:
        """What turns a text or an image into this model's inputs."""
        needed = [spec for spec in self._model.inputs if not spec.optional]
        names = [spec.name for spec in needed]
        takes_one_string = len(needed) == 1 and needed[0].dtype == np.dtype(object)
        if kind == "text" and takes_one_string:
            return StringProcessor(self._source, self._model)
        if kind == "text" and "input_ids" in names:
            require_extra("transformers")
            return TextProcessor(self._source, self._model)
        if kind == "image" and any(map(takes_pictures, needed)):
            require_extra("transformers")
            return ImageProcessor(self._source, self._model)
        raise BadInput(
            f"{self._source.given} takes {', '.join(names)}, which are not made from {kind}s; "
            "give its inputs as an .npz file"
        )

    def _compute_outputs(
        self, chosen: SampleSet, processor: Processor | None, location: str
    ) -> None:
        """Run every sample. The largest goes first, to show whether all the outputs will fit."""
        runner = ReferenceRunner(self._model)
        input_bytes = [_bytes_of(model_input) for model_input in chosen.inputs]
        largest = input_bytes.index(max(input_bytes))

        def outputs_of(number: int) -> NamedOutputs:
            try:
                if processor:
                    return runner.answer(processor, chosen.samples.items[number])
                return runner.run(chosen.inputs[number])
            except ModelFails as error:
                place = chosen.samples.places[number]
                raise BadInput(f"the model fails on {place} of {location}: {error}") from None

        largest_outputs = outputs_of(largest)
        _require_room(location, input_bytes, largest_outputs)
        for number in range(len(chosen.inputs)):
            chosen.outputs.append(largest_outputs if number == largest else outputs_of(number))
        chosen.call_s = runner.call_s

    def _stock_samples(self) -> SampleSet | None:
        """With no samples, a model that is shipped must still take texts or images if it can."""
        picture = self._folder / "noise.png"
        noise = np.random.default_rng(0).integers(0, 256, (240, 320, 3), np.uint8)
        Image.fromarray(noise).save(picture)
        texts = [" ".join([STOCK_TEXT] * repeats) for repeats in (1, 2, 4)]
        for kind, values in (("text", texts), ("image", [str(picture)])):
            items: list[tuple[str, ...]] = [(value,) for value in values]
            samples = Samples(kind, items, [f"a stock {kind}"] * len(items))
            with suppress(BadInput):
                chosen = self._read("benchbook's own samples", samples)
                note = f"It was checked on stock {kind}s only; --inputs takes real ones."
                chosen.notes.append(note)
                return chosen
        return None

    def _take_shared(self, shared: SharedInput) -> SampleSet | None:
        """The input that was generated for another model, if this one runs on it too."""
        runner = ReferenceRunner(self._model)
        try:
            model_input = arrays.refitted(sample_file.first(shared.file), self._model.inputs)
            if not self.sizes.are_met_by(model_input, self._model.inputs):
                return None
            outputs = runner.run(model_input)
        except (BadInput, ModelFails):
            return None
        chosen = _generated_sample(model_input, outputs, runner.call_s, shared.note)
        chosen.origin = shared.file
        return chosen

    def _generate(self) -> SampleSet:
        """The first of the generated inputs that the model runs on."""
        runner = ReferenceRunner(self._model)
        failures = []
        for model_input in generated_inputs(
            self._model.inputs, self.sizes, self._model.usual_sizes
        ):
            try:
                outputs = runner.run(model_input)
            except ModelFails as error:
                failures.append(f"the guessed inputs ({describe(model_input)}): {error}")
                continue
            note = self._describe_generated(model_input)
            return _generated_sample(model_input, outputs, runner.call_s, note)
        raise BadInput(
            f"{self._source.given} fails on {failures[0].rstrip('.')}. {self._options.remedy}"
        )

    def _describe_generated(self, model_input: ModelInput) -> str:
        shapes = describe(model_input)
        sizes = named_sizes(model_input, self._model.inputs)
        if sizes:
            listed = ", ".join(f"{name}={size}" for name, size in sizes.items())
            shapes += f" ({listed})"
        has_examples = any(spec.example is not None for spec in self._model.inputs)
        kind = "the function's example" if has_examples else "generated"
        return (
            f"Inputs: {shapes}. Errors were measured on {kind} inputs only; "
            "--inputs takes real ones."
        )


def _generated_sample(
    model_input: ModelInput, outputs: NamedOutputs, call_s: float, note: str
) -> SampleSet:
    return SampleSet(_numbered(1), [model_input], [outputs], call_s, [note], generated_note=note)


def _numbered(count: int) -> Samples:
    """Samples that came as arrays, and so are known only by their numbers."""
    places = [f"sample {number + 1}" for number in range(count)]
    return Samples("arrays", [()] * count, places)


def _distinct(given: list[ArraySample]) -> list[int]:
    """The numbers of the samples that do not repeat an earlier one."""
    first_by_content: dict[bytes, int] = {}
    for number, sample in enumerate(given):
        content = hashlib.sha256(pickle.dumps(sample.inputs)).digest()
        first_by_content.setdefault(content, number)
    return list(first_by_content.values())


def _read_expected(sample: ArraySample, computed: NamedOutputs) -> NamedOutputs:
    """The outputs that a sample's folder holds, which are in the order of the model's."""
    if len(sample.expected) > len(computed):
        raise BadInput(f"{sample.expected[-1]}: the model has only {len(computed)} outputs")
    expected = {}
    for name, path in zip(computed, sample.expected, strict=False):
        holds_strings = isinstance(next(leaves(computed[name]), None), str)
        is_sequence = isinstance(computed[name], list) and not holds_strings
        _, value = arrays.read_value(path, is_sequence)
        expected[name] = snapshot(value)
    return expected


def _bytes_of(model_input: ModelInput) -> int:
    """Roughly its size, and at least 1."""
    return sum(getattr(value, "nbytes", 8) for value in model_input.values()) or 1


def _require_room(location: str, input_bytes: Sequence[int], largest: NamedOutputs) -> None:
    """Refuse too many samples. An output is taken to be in proportion to its input."""
    largest_bytes = sum(leaf.values.nbytes for leaf in leaves(largest) if isinstance(leaf, Array))
    total_bytes = largest_bytes * sum(input_bytes) / max(input_bytes)
    if len(input_bytes) > 1 and total_bytes > _MAX_OUTPUT_BYTES:
        fitting = max(int(0.9 * len(input_bytes) * _MAX_OUTPUT_BYTES / total_bytes), 1)
        raise BadInput(
            f"the outputs for {location} would take {total_bytes / 2**30:.1f} GiB, past the limit "
            f"of 2; keep about {fitting:,} of its samples"
        )
