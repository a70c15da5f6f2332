"""A prepared model's samples in batches of one size, as engines are to run them."""

import itertools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from benchbook._core.errors import Failure
from benchbook._measure.check.snapshot import Array
from benchbook._models.inputs import sample_file
from benchbook._models.inputs.batching import Batching, in_batches, one_row, stacked, token_count
from benchbook._models.inputs.mix import (
    MOST_TIMED,
    SampleShapes,
    samples_to_time,
    size_range,
    value_counts,
)
from benchbook._models.prepared import PreparedModel
from benchbook._models.quality.allowed import Outputs
from benchbook._models.signature import ModelInput

# Large batches take long, so only as many are timed as hold this many samples, or else two.
_TIMED_SAMPLES = 32

#: A batch's samples, each as its number and its inputs.
_Rows = list[tuple[int, ModelInput]]


@dataclass(frozen=True)
class Batches:
    """The batches that ``predict.py`` would make, and after them some more that are only timed.

    A few real batches would not stand for all, so the timed ones are made to fit: they are full,
    and their mean width is that to which a sample is padded on average.
    """

    size: int
    batching: Batching
    #: The file from which workers read the inputs of each batch, under the batch's number.
    file: str
    #: For each batch, the number and the length of the sample in each row.
    members: list[list[tuple[int, int]]]
    shapes: list[SampleShapes]
    #: The numbers of the batches that are timed.
    timed: list[int]

    @property
    def filled_share(self) -> float:
        """How full the real batches are."""
        real = self.members[: self.timed[0]]
        return sum(map(len, real)) / (self.size * len(real))

    def describe_timed(self) -> str:
        """The shapes of the batches that are timed."""
        return size_range(self.shapes, self.timed)

    def holding(self, samples: Iterable[int]) -> list[int]:
        """The numbers of the real batches that hold any of these samples."""
        wanted = set(samples)
        real = enumerate(self.members[: self.timed[0]])
        return [batch for batch, rows in real if any(sample in wanted for sample, _ in rows)]

    def by_sample(self, outputs: Outputs, timed: bool) -> Outputs:
        """From outputs by batch to outputs by sample, of the timed batches or the real ones."""
        by_sample = {}
        for (name, batch), output in outputs.items():
            if (batch in self.timed) != timed:
                continue
            rows = self.members[batch]
            if not isinstance(output, Array) or output.values.shape[:1] != (len(rows),):
                raise Failure("mismatch", f"output {name!r} does not have a row for each sample")
            token_axes = self.batching.token_axes.get(name, [])
            for row, (sample, length) in enumerate(rows):
                part = one_row(output.values, row, token_axes, length)
                by_sample[name, sample] = output._replace(values=part)
        return by_sample


def make_batches(model: PreparedModel, size: int) -> Batches:
    """Write a model's samples in batches, beside the file that has them one by one."""
    batching = model.batching
    assert batching
    members: list[list[tuple[int, int]]] = []
    shapes: list[SampleShapes] = []
    timed: list[int] = []

    def add(rows: _Rows) -> ModelInput:
        arrays = stacked([inputs for _, inputs in rows], batching.pad_values)
        members.append([(number, token_count(inputs)) for number, inputs in rows])
        shapes.append({name: array.shape for name, array in arrays.items()})
        return arrays

    def all_inputs() -> Iterator[ModelInput]:
        samples = sample_file.read(model.samples_file)
        for rows in in_batches(samples, size, pads=bool(batching.pad_values)):
            yield add(rows)
        for widest in _widest_samples_to_time(model, size, members, shapes):
            timed.append(len(members))
            yield add(_full_batch(model, size, widest))

    path = Path(f"{model.samples_file}-batches-of-{size}")
    file = sample_file.write(enumerate(all_inputs()), path)
    return Batches(size, batching, file, members, shapes, timed)


def _widest_samples_to_time(
    model: PreparedModel,
    size: int,
    members: list[list[tuple[int, int]]],
    shapes: list[SampleShapes],
) -> list[int]:
    """For each batch to time, the sample that sets its width."""
    padded_sizes = [0] * len(model.shapes)
    for rows, value_count in zip(members, value_counts(shapes), strict=True):
        for sample, _ in rows:
            padded_sizes[sample] = value_count // len(rows)
    most = min(max(_TIMED_SAMPLES // size, 2), MOST_TIMED)
    return samples_to_time(model.shapes, most=most, padded_sizes=padded_sizes)


def _full_batch(model: PreparedModel, size: int, widest: int) -> _Rows:
    """That sample and the next smaller ones that can share its batch, repeated if too few."""
    assert model.batching
    sizes = value_counts(model.shapes)
    if model.batching.pad_values:
        fitting = [number for number, count in enumerate(sizes) if count <= sizes[widest]]
    else:
        fitting = [n for n, shapes in enumerate(model.shapes) if shapes == model.shapes[widest]]
    chosen = set(sorted(fitting, key=lambda number: -sizes[number])[:size])
    rows = [row for row in sample_file.read(model.samples_file) if row[0] in chosen]
    return list(itertools.islice(itertools.cycle(rows), size))
