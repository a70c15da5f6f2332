"""Put samples into batches, and take each one's outputs out again.

``predict.py`` gets a copy of the source of the functions that do it, so that it makes the batches
that were checked. They may therefore use no global name but ``np`` and each other's.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from benchbook._models.signature import ModelInput, largest


@dataclass(frozen=True)
class Batching:
    """How a model takes several samples in one call, each as a row of its inputs."""

    #: The value that pads each input. Without any, only samples of one shape share a batch.
    pad_values: dict[str, int] = field(default_factory=dict)
    #: By output, the axes that have an entry for each token, and so are padded too.
    token_axes: dict[str, list[int]] = field(default_factory=dict)


def with_a_batch(inputs: list[ModelInput], batching: Batching | None) -> list[ModelInput]:
    """The inputs, and a batch of the largest. An export leaves free the sizes that differ."""
    if not batching:
        return inputs
    return [*inputs, stacked([largest(inputs)] * 2, batching.pad_values)]


# The functions below are those that predict.py gets.


def in_batches(rows: Iterable[Any], size: int, pads: bool) -> Iterator[list[Any]]:
    """Group pairs of a key and a sample's inputs, so that samples of like length share a batch."""
    waiting = []
    waiting_bytes = 0
    for key, inputs in rows:
        waiting.append((key, inputs))
        waiting_bytes += sum(array.nbytes for array in inputs.values())
        # Sorting a part at a time keeps a long list of pictures out of memory.
        if waiting_bytes > 2**26 and len(waiting) % size == 0:
            yield from sorted_batches(waiting, size, pads)
            waiting = []
            waiting_bytes = 0
    yield from sorted_batches(waiting, size, pads)


def sorted_batches(rows: list[Any], size: int, pads: bool) -> Iterator[list[Any]]:
    """The longest come first. Without padding, each batch has samples of one shape."""

    def shapes(row: Any) -> list[tuple[int, ...]]:
        _, inputs = row
        return [array.shape for array in inputs.values()]

    batch: list[Any] = []
    for row in sorted(rows, key=shapes, reverse=True):
        fits = not batch or pads or shapes(row) == shapes(batch[0])
        if len(batch) == size or not fits:
            yield batch
            batch = []
        batch.append(row)
    if batch:
        yield batch


def stacked(samples: list[dict[str, Any]], pad_values: dict[str, int]) -> dict[str, Any]:
    """The inputs for one call. Shorter texts are padded at their end."""
    batch = {}
    for name in samples[0]:
        arrays = [sample[name] for sample in samples]
        if name in pad_values:
            width = max(array.shape[1] for array in arrays)
            batch[name] = np.full((len(arrays), width), pad_values[name], arrays[0].dtype)
            for row, array in enumerate(arrays):
                batch[name][row, : array.shape[1]] = array[0]
        else:
            batch[name] = np.concatenate(arrays)
    return batch


def one_row(output: Any, row: int, token_axes: list[int], length: int) -> Any:
    """A sample's part of a batch's output, as a batch of one with no padding."""
    part = output[row : row + 1]
    for axis in token_axes:
        part = part.take(range(length), axis)
    return part


def token_count(inputs: dict[str, Any]) -> int:
    """The length of a text, or 0 for any other sample."""
    return int(inputs["input_ids"].shape[-1]) if "input_ids" in inputs else 0
