"""Tell from an output's type and shapes which tasks it could serve."""

import numpy as np

from benchbook._measure.check.snapshot import Array
from benchbook._models.quality.agreement import values_of
from benchbook._models.quality.reference import Reference

_MEANINGS = {
    "labels": "class scores or labels",
    "tags": "a yes or no for each value",
    "embeddings": "vectors to search",
    "score": "a score to rank by",
}


def fits(kind: str, reference: Reference, name: str) -> bool:
    """Whether the output has the type and the shape that the task needs."""
    if reference.allowed.noise or reference.allowed.detection_axes:
        return False
    first = reference.outputs[name, 0]
    if not isinstance(first, Array | list):
        return False
    values = values_of(first)
    if not values.size or isinstance(values.flat[0], dict | list | Array):
        return False

    if kind == "tags":
        return values.dtype.kind in "biuf"
    if values.dtype.kind != "f":
        return kind == "labels"
    if kind == "labels":
        has_declared_classes = name in reference.purpose.outputs and values.size > 1
        return has_declared_classes or bool(class_axes(reference, name))
    if kind == "embeddings":
        widths = {_vector_width(output) for output in arrays_of(reference, name)}
        return len(widths) == 1 and min(widths) > 1
    if kind == "score":
        has_one_score_a_row = values.size == len(values)
        return has_one_score_a_row
    raise NotImplementedError(f"nothing says which outputs fit the task {kind}")


def task_advice(reference: Reference) -> str:
    """A sentence on the tasks that would fit a model that declares none. It is empty if none do."""
    choices = []
    for kind, meaning in _MEANINGS.items():
        if any(fits(kind, reference, name) for name in reference.names):
            choices.append(f"--task {kind} for {meaning}")
    if not choices:
        return ""
    return f"Naming its task may allow more: {'; '.join(choices)}."


def arrays_of(reference: Reference, name: str) -> list[np.ndarray]:
    """One of the reference's outputs, as an array for each sample."""
    return [values_of(reference.outputs[name, number]) for number in range(reference.count)]


def class_axes(reference: Reference, name: str) -> list[int]:
    """The axes after the batch's that have one size, of two or more, in every sample."""
    shapes = [output.shape for output in arrays_of(reference, name)]
    rank = min(len(shape) for shape in shapes)
    first_axis = 1 if rank > 1 else 0
    steady = []
    for axis in range(first_axis, rank):
        sizes = {shape[axis] for shape in shapes}
        if len(sizes) == 1 and min(sizes) > 1:
            steady.append(axis)
    declared_free = reference.free_axes.get(name, ())
    fixed = [axis for axis in steady if axis not in declared_free]
    return fixed or steady


def _vector_width(output: np.ndarray) -> int:
    """The length of a row's vector. An output with three axes has a vector for each token."""
    if output.ndim in (1, 3):
        return int(output.shape[-1])
    return int(np.prod(output.shape[1:]))
