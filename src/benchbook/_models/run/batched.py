"""``run --batch``: give the variants their samples in batches, and count samples a second."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from benchbook._core.errors import BadInput, Failure
from benchbook._core.records import ComparisonRecord, joint_digest, throughput
from benchbook._models.batches import Batches, make_batches
from benchbook._models.prepared import PreparedModel
from benchbook._models.variants import Variant

_Variants = Sequence[Variant[PreparedModel]]


def require_batching(models: Iterable[PreparedModel], sizes: Sequence[int | None]) -> None:
    if all(size in (None, 1) for size in sizes):
        return
    for model in models:
        if not model.batching:
            raise BadInput(
                f"{model.source.given} cannot run these samples in batches; for that, each must "
                "be one row, and give the same outputs beside another row as it does alone"
            )


def in_batches_of(size: int | None, variants: _Variants) -> _Variants:
    """The same variants, each with its model's samples in batches."""
    if size is None or size == 1:
        return variants
    by_samples_file: dict[str, Batches] = {}
    batched = []
    for variant in variants:
        model = variant.model
        if model.samples_file not in by_samples_file:
            by_samples_file[model.samples_file] = make_batches(model, size)
        file = variant.file
        if variant.engine.form == "onnx-fixed":
            file = Failure("unavailable", "its sizes are fixed at those of a single sample")
        batched.append(replace(variant, file=file, batches=by_samples_file[model.samples_file]))
    return batched


def with_throughput(
    record: ComparisonRecord, size: int | None, variants: _Variants
) -> ComparisonRecord:
    """The record, with the columns of the batch size and the samples a second."""
    if size is None:
        return record
    rates = [throughput(row, size) for row in record.rows()]
    record = replace(record, columns={name: [row[name] for row in rates] for name in rates[0]})
    batches = variants[0].batches
    if not batches:
        return record
    # Runs in batches of different sizes must not be ranked by their times.
    digest = joint_digest([record.digest, f"batch {size}"])
    return replace(record, inputs=batches.describe_timed(), digest=digest)
