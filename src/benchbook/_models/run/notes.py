"""The notes under the table of a run: what was checked against what, and how closely."""

from collections.abc import Iterator, Mapping, Sequence

from benchbook._core.records import MethodNote
from benchbook._models.batches import Batches
from benchbook._models.convert.cache import ModelFile
from benchbook._models.inference import Inference
from benchbook._models.inputs.mix import describe_mix
from benchbook._models.prepared import PreparedModel
from benchbook._models.quality.tally import Tally
from benchbook._models.variants import Variant

_Models = Mapping[str, PreparedModel]
_Variants = Sequence[Variant[PreparedModel]]


def notes_on(
    scenario: Inference, models: _Models, variants: _Variants, agreements: Mapping[str, Tally]
) -> list[str]:
    notes = [
        *_on_files(models, variants),
        *_on_samples(scenario, variants),
        *_on_references(scenario, models),
        *map(MethodNote, _on_tolerances(scenario, variants)),
        *_on_agreements(agreements, variants[0].batches),
    ]
    return list(dict.fromkeys(notes))


def _on_files(models: _Models, variants: _Variants) -> Iterator[str]:
    """Each model's notes, under its name unless they hold for all the models."""
    notes_by_model = {name: _on_one_model(model, variants) for name, model in models.items()}
    for name, notes in notes_by_model.items():
        for note in notes:
            holds_for_all = all(note in others for others in notes_by_model.values())
            yield note if holds_for_all else f"{name}: {note}"


def _on_one_model(model: PreparedModel, variants: _Variants) -> list[str]:
    files = dict(model.files)
    for variant in variants:
        if variant.model is model and isinstance(variant.file, ModelFile):
            files[variant.engine.form] = variant.file

    notes = list(model.notes)
    cached = []
    for model_format, file in files.items():
        if isinstance(file, ModelFile):
            notes += file.notes
            if file.from_cache:
                cached.append(model_format)
    if cached:
        notes.append(MethodNote(f"Files from the cache, checked afresh: {', '.join(cached)}."))
    return notes


def _on_samples(scenario: Inference, variants: _Variants) -> Iterator[str]:
    for variant in variants:
        model = variant.model
        if len(model.shapes) == 1 and not variant.batches:
            continue
        yield f"Errors are on {len(model.shapes):,} of your samples."
        timed = scenario.timed_samples(model)
        if variant.batches:
            yield MethodNote(
                "The samples are sorted by size and cut into batches, and a time is for a typical "
                "batch that is full."
            )
        elif len(timed) > 1:
            yield MethodNote(describe_mix(model.shapes, timed))
        else:
            yield MethodNote(f"The first sample is timed: {model.inputs_text}.")


def _on_references(scenario: Inference, models: _Models) -> Iterator[str]:
    first_name, *other_names = models
    first = models[first_name]
    if not other_names:
        yield MethodNote(f"Outputs are checked against {first.reference.whose}.")
        return

    differences = {name: scenario.difference_from_first(models[name]) for name in other_names}
    agreeing = [name for name in other_names if not differences[name]]
    if agreeing:
        yield (
            f"{first_name} is the reference for {', '.join(agreeing)}, on the same inputs "
            f"({first.inputs_text}). Outputs are checked against {first.reference.whose}; "
            "a larger --tolerance times models that rightly differ."
        )
    for name, difference in differences.items():
        if not difference:
            continue
        inputs = "the same inputs"
        if difference == "inputs":
            inputs = f"different inputs ({first.inputs_text}, and {models[name].inputs_text})"
        yield (
            f"The {difference} of {first_name} and {name} differ in name, shape or kind. So "
            f"each was checked only against itself, and they were timed on {inputs}."
        )


def _on_tolerances(scenario: Inference, variants: _Variants) -> Iterator[str]:
    limits = []
    for variant in variants:
        tolerance = scenario.tolerance_of(variant)
        if tolerance.is_lossy:
            limits.append(f"{variant.name} {tolerance.limit:g}")
    if limits:
        yield (
            "A lossy engine's error is a share of the output's norm, or of its labels. "
            f"Tolerances: {', '.join(limits)}; --tolerance sets them."
        )


def _on_agreements(agreements: Mapping[str, Tally], batches: Batches | None) -> Iterator[str]:
    where = f" in batches of {batches.size}" if batches else ""
    for name, tally in agreements.items():
        share, low, high = tally.interval()
        yield f"{name} keeps {share:.1%} of the {tally.unit} ({low:.1%} to {high:.1%}){where}."
    if agreements:
        yield "benchbook tune finds the fastest file that keeps them."
