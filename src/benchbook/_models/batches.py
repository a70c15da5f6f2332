"""A prepared model's samples in batches of one size, as engines are to run them."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from benchbook._core.errors import Failure
from benchbook._measure.check.snapshot import Array
from benchbook._models.inputs import sample_file
from benchbook._models.inputs.batching import Batching, in_batches, one_row, stacked, token_count
from benchbook._models.inputs.mix import MOST_TIMED, SampleShapes, samples_to_time, size_range
from benchbook._models.prepared import PreparedModel
from benchbook._models.quality.allowed import Outputs
from benchbook._models.signature import ModelInput

# Large batches take long, so only as many are timed as hold this many samples, or else two.
_TIMED_SAMPLES = 32


@dataclass(frozen=True)
class Batches:
    """To an engine, each batch is one sample. ``split`` gives the real samples' outputs."""

    size: int
    batching: Batching
    #: The file from which workers read each batch's inputs.
    samples_file: str
    #: For each batch, the length of each of its samples, by number and in the order of its rows.
    members: list[dict[int, int]]
    shapes: list[SampleShapes]

    @property
    def timed(self) -> list[int]:
        """The numbers of the batches to time, whose mean size is that of all."""
        once_for_each_sample = [n for n, members in enumerate(self.members) for _ in members]
        most = min(max(_TIMED_SAMPLES // self.size, 2), MOST_TIMED)
        return samples_to_time(self.shapes, once_for_each_sample, most)

    @property
    def filled_share(self) -> float:
        """The share of the rows that hold a sample, and not a repeat."""
        return sum(map(len, self.members)) / (self.size * len(self.members))

    def describe_timed(self) -> str:
        """The shapes of the batches that are timed."""
        return size_range(self.shapes, self.timed)

    def holding(self, samples: Iterable[int]) -> list[int]:
        """The numbers of the batches that hold any of these samples."""
        wanted = set(samples)
        return [n for n, members in enumerate(self.members) if not wanted.isdisjoint(members)]

    def split(self, outputs: Outputs) -> Outputs:
        """From outputs by the batch's number to outputs by the sample's."""
        by_sample = {}
        for (name, batch), output in outputs.items():
            if not isinstance(output, Array) or output.values.shape[:1] != (self.size,):
                raise Failure("mismatch", f"output {name!r} does not have a row for each sample")
            token_axes = self.batching.token_axes.get(name, [])
            for row, (sample, length) in enumerate(self.members[batch].items()):
                part = one_row(output.values, row, token_axes, length)
                by_sample[name, sample] = output._replace(values=part)
        return by_sample


def make_batches(model: PreparedModel, size: int) -> Batches:
    """Write the batches that ``predict.py`` would make of the samples.

    A batch that is not full repeats its first row. That changes no other row's output, even in
    dynamic int8, and it makes every timed call one of the full size.
    """
    batching = model.batching
    assert batching
    members: list[dict[int, int]] = []
    shapes: list[SampleShapes] = []

    def batch_inputs() -> Iterator[ModelInput]:
        rows = sample_file.read(model.samples_file)
        for batch in in_batches(rows, size, pads=bool(batching.pad_values)):
            samples = [inputs for _, inputs in batch]
            repeats = [samples[0]] * (size - len(samples))
            arrays = stacked(samples + repeats, batching.pad_values)
            members.append({number: token_count(inputs) for number, inputs in batch})
            shapes.append({name: array.shape for name, array in arrays.items()})
            yield arrays

    path = Path(f"{model.samples_file}-batches-of-{size}")
    samples_file = sample_file.write(enumerate(batch_inputs()), path)
    return Batches(size, batching, samples_file, members, shapes)
