"""What a model takes: the name, type and shape of each input."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from benchbook._core.errors import BadInput

#: What one call of a model takes: a value for each of its inputs, by name.
ModelInput = dict[str, Any]
#: The size of an axis: a fixed number, the name of a free size, or None if free and unnamed.
Dimension = int | str | None

#: The name of an input that holds another input's length without padding, as ``seq_lens`` does.
LENGTH_INPUT_NAME = re.compile(
    r"^(?!.*(max|min|past|total|new|cache))(|.*[_.]|seq)len(gth)?s?$", re.IGNORECASE
)
_MAX_NAMES_LISTED = 3


@dataclass(frozen=True)
class InputSpec:
    """One of a model's inputs, with what is known about the values that it accepts."""

    name: str
    #: None for an input that is passed only if the user's samples have it.
    dtype: np.dtype | None
    #: None if even the rank is free.
    dims: tuple[Dimension, ...] | None
    #: What wraps the tensor, from the outside in: "sequence", or the type of a map's keys.
    containers: tuple[str, ...] = ()
    optional: bool = False
    #: The number of rows in the embedding table that this input indexes.
    embedding_rows: int | None = None
    #: The token that must end a text.
    end_token: int | None = None
    #: The value that came with a PyTorch function.
    example: np.ndarray | None = None


@dataclass(frozen=True)
class Sizes:
    """The sizes that the user asked for, by the name of a dimension and by the name of an input."""

    dims: Mapping[str, int] = field(default_factory=dict)
    shapes: Mapping[str, Sequence[int]] = field(default_factory=dict)

    def known_to(self, specs: Sequence[InputSpec]) -> "Sizes":
        """The sizes that apply to a model with these inputs."""
        known_names = dimension_names(specs)
        dims = {name: size for name, size in self.dims.items() if name in known_names}
        shapes = {}
        for spec in specs:
            shape = self.shapes.get(spec.name)
            if shape is not None and spec.dtype is not None and fits(spec, shape):
                shapes[spec.name] = shape
        return Sizes(dims, shapes)

    def are_met_by(self, model_input: ModelInput, specs: Sequence[InputSpec]) -> bool:
        """Whether an input has all of these sizes."""
        for name, shape in self.shapes.items():
            if np.shape(model_input.get(name, ())) != tuple(shape):
                return False
        actual = named_sizes(model_input, specs)
        return all(actual[name] == size for name, size in self.dims.items() if name in actual)


def named_sizes(model_input: ModelInput, specs: Sequence[InputSpec]) -> dict[str, int]:
    """The size that each named dimension has in this input."""
    sizes = {}
    for spec in specs:
        if spec.name not in model_input or spec.containers:
            continue
        for dim, size in zip(spec.dims or (), model_input[spec.name].shape, strict=False):
            if isinstance(dim, str):
                sizes[dim] = size
    return sizes


def outline(model_input: ModelInput) -> dict[str, object]:
    """Each value's shape and type. A sequence or a map has neither."""
    return {
        name: (getattr(value, "shape", None), getattr(value, "dtype", None))
        for name, value in model_input.items()
    }


def largest(inputs: Sequence[ModelInput]) -> ModelInput:
    """The sample with the most values."""
    return max(inputs, key=lambda sample: sum(array.size for array in sample.values()))


def describe(model_input: ModelInput, is_private: bool = False) -> str:
    """An input's shapes and types for people to read: ``input_ids, attention_mask 1×128 int64``.

    A scalar is given by its value, unless the input ``is_private``, as a user's sample is.
    """
    names_by_description: dict[str, list[str]] = {}
    for name, value in model_input.items():
        names_by_description.setdefault(_describe_value(value, is_private), []).append(name)
    groups = [
        f"{_list_names(names)} {description}" for description, names in names_by_description.items()
    ]
    return "; ".join(groups) or "none"


def _describe_value(value: Any, is_private: bool) -> str:
    if isinstance(value, dict):
        return f"(map of {len(value)})"
    if not isinstance(value, np.ndarray):
        return f"(sequence of {len(value)})"
    if value.ndim == 0 and not is_private:
        return f"= {value}"
    shape = "×".join(map(str, value.shape)) or "scalar"
    type_name = "string" if value.dtype.kind == "O" else value.dtype.name
    return f"{shape} {type_name}"


def _list_names(names: Sequence[str]) -> str:
    if len(names) > _MAX_NAMES_LISTED:
        return f"{names[0]} and {len(names) - 1} more"
    return ", ".join(names)


def dimension_names(specs: Sequence[InputSpec]) -> list[str]:
    """The names of the free sizes, and of the terms in a size such as ``past + sequence``."""
    names = [dim for spec in specs for dim in spec.dims or () if isinstance(dim, str)]
    terms = [term.strip() for name in names if "+" in name for term in name.split("+")]
    distinct = dict.fromkeys(names + terms)
    return [name for name in distinct if not name.isdigit()]


def fits(spec: InputSpec, shape: Sequence[int]) -> bool:
    """Whether a shape has the input's rank and its fixed sizes."""
    if spec.dims is None:
        return True
    if len(shape) != len(spec.dims):
        return False
    pairs = zip(spec.dims, shape, strict=True)
    return all(dim == size for dim, size in pairs if isinstance(dim, int))


def require_fit(spec: InputSpec, shape: Sequence[int]) -> None:
    if not fits(spec, shape):
        wanted = ", ".join("?" if dim is None else str(dim) for dim in spec.dims or ())
        raise BadInput(f"input {spec.name!r} has the shape [{wanted}], not {list(shape)}")
