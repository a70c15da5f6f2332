"""In a worker: save a model's preprocessing, and find the right outputs for unusual samples."""

from contextlib import suppress
from pathlib import Path

from benchbook._core.errors import BadInput
from benchbook._models.inputs.processor import Processor, Samples
from benchbook._models.inputs.text_processor import STOCK_TEXT, TextProcessor
from benchbook._models.loaders.loaded import LoadedModel
from benchbook._models.prepare.runner import ModelFails, ReferenceRunner
from benchbook._models.prepared import Preprocessing
from benchbook._models.quality.allowed import AllowedDifferences, keyed
from benchbook._models.quality.probes import probe
from benchbook._models.quality.reference import Reference
from benchbook._models.signature import ModelInput


def prepare_preprocessing(
    processor: Processor, model: LoadedModel, samples: Samples, folder: Path
) -> tuple[Preprocessing, list[ModelInput]]:
    """Return what ``predict.py`` needs and must pass, and the further inputs to export for.

    Call this before the model has run. Some models change for good on a short text, as BigBird
    turns its sparse attention off, so the longest edge case must be their first call.
    """
    saved = folder / "processor"
    processor.save(saved)
    edge_cases, edge_inputs = _run_edge_cases(processor, model, samples, folder)
    preprocessing = Preprocessing(
        processor.part, processor.settings, processor.packages, saved, edge_cases
    )
    if not isinstance(processor, TextProcessor):
        return preprocessing, edge_inputs
    # An export traces its largest input, which must not be far longer than the user's own. Two
    # short texts are enough to leave the length free.
    return preprocessing, [processor.inputs_for((text,)) for text in ("a b", STOCK_TEXT)]


def _run_edge_cases(
    processor: Processor, model: LoadedModel, samples: Samples, folder: Path
) -> tuple[Reference, list[ModelInput]]:
    """The edge cases that the model can run, with their inputs."""
    runner = ReferenceRunner(model)
    names, items, inputs, outputs = [], [], [], []
    for name, item in processor.edge_cases(samples.items, folder).items():
        with suppress(BadInput, ModelFails):  # The model may take pictures of one size only.
            answer = runner.answer(processor, item)
            inputs.append(processor.inputs_for(item))
            outputs.append(answer)
            items.append(item)
            names.append(name)

    # The probes run the first input again, so that should be the smallest.
    names, items, inputs, outputs = names[::-1], items[::-1], inputs[::-1], outputs[::-1]
    allowed = probe(model, inputs, outputs) if inputs else AllowedDifferences()
    return Reference(Samples(samples.kind, items, names), keyed(outputs), allowed), inputs
