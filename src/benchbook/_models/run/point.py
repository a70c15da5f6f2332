"""One comparison of a run: its models at one size, on one thread count."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from benchbook._core.records import ComparisonRecord
from benchbook._measure.timing import Timing
from benchbook._models.benchmark import benchmark
from benchbook._models.engines.engine import Engine
from benchbook._models.inference import Inference
from benchbook._models.prepared import PreparedModel
from benchbook._models.quality import output_check
from benchbook._models.quality.allowed import Outputs
from benchbook._models.quality.tally import Tally
from benchbook._models.quality.task import MIN_SAMPLES, TaskOptions, task_of
from benchbook._models.run.notes import notes_on
from benchbook._models.variants import Variant, variant_for
from benchbook._models.workspace import Workspace


def make_variants(
    models: Mapping[str, PreparedModel], engines: Mapping[str, Engine], workspace: Workspace
) -> list[Variant[PreparedModel]]:
    """Each model on each engine that takes it."""
    variants = []
    for model_name, model in models.items():
        for engine_name, engine in engines.items():
            if engine.takes(model.source.format):
                name = f"{model_name}: {engine_name}" if len(models) > 1 else engine_name
                variants.append(variant_for(name, model, engine, workspace))
    return variants


def compare_variants(
    models: Mapping[str, PreparedModel],
    variants: Sequence[Variant[PreparedModel]],
    pythons: Mapping[str, str | None],
    tolerance: float | None,
    timing: Timing,
) -> ComparisonRecord:
    """Benchmark the variants in each of the ``pythons``, which are keyed by their rows' suffix."""
    agreements: dict[str, Tally] = {}
    names_without_suffix = {
        variant.name + suffix: variant.name for variant in variants for suffix in pythons
    }

    def count_agreement(variant: Variant[PreparedModel], outputs: Outputs) -> None:
        """The scenario calls this with each variant's outputs, which are too large to keep."""
        name = names_without_suffix[variant.name]
        if name not in agreements and (tally := _agreement(scenario, variant, outputs)):
            agreements[name] = tally

    # All rows must do the same work, and an NPU takes only the first sample's sizes.
    has_fixed_sizes = any(variant.engine.form == "onnx-fixed" for variant in variants)
    scenario = Inference(
        list(models.values()),
        tolerance,
        timed=[0] if has_fixed_sizes else None,
        on_outputs=count_agreement,
    )
    record = benchmark(scenario, _in_each_python(variants, pythons), timing).record
    notes = notes_on(scenario, models, variants, agreements)
    return replace(record, notes=[*notes, *record.notes])


def _in_each_python(
    variants: Sequence[Variant[PreparedModel]], pythons: Mapping[str, str | None]
) -> list[Variant[PreparedModel]]:
    first_suffix = next(iter(pythons))
    placed = []
    for variant in variants:
        counterpart = variant.name + first_suffix if len(pythons) > 1 else None
        for suffix, python in pythons.items():
            name = variant.name + suffix
            placed.append(replace(variant, name=name, python=python, counterpart=counterpart))
    return placed


def _agreement(
    scenario: Inference, variant: Variant[PreparedModel], outputs: Outputs
) -> Tally | None:
    """How many of the first model's answers a lossy variant keeps, where that can be counted."""
    first = scenario.models[0]
    if not scenario.tolerance_of(variant).is_lossy:
        return None
    if scenario.reference_model(variant.model) is not first:
        return None
    numbers = sorted({number for _, number in outputs})
    same_shapes = output_check.output_shapes(outputs) == output_check.output_shapes(
        first.reference.outputs
    )
    if len(numbers) < MIN_SAMPLES or not same_shapes:
        return None
    task = task_of(first.reference, TaskOptions())
    if task.kind == "other":
        return None
    return task.tally(outputs, numbers)
