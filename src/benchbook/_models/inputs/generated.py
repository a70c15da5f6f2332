"""Generate values that a model will accept, where the user gives no samples.

Saved results hold a digest of these values, so a change to them makes old results incomparable.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from benchbook._models.inputs.generated_shapes import Shape, shapes_to_try
from benchbook._models.signature import LENGTH_INPUT_NAME, InputSpec, ModelInput, Sizes

_WORDS = ("the", "model", "runs", "a", "good", "test", "every", "day")
_SAMPLING_RATE_HZ = 16000
# Any vocabulary has this many tokens.
_SMALL_VOCABULARY = 100
_MAP_KEYS = 3


def generated_inputs(
    specs: Sequence[InputSpec], sizes: Sizes, usual: Mapping[str, int]
) -> Iterator[ModelInput]:
    """Yield inputs to try in turn: each length with varied values, and then with cautious ones."""
    specs = [spec for spec in specs if spec.dtype is not None]
    all_have_examples = all(spec.example is not None for spec in specs)
    for shapes in shapes_to_try(specs, sizes, usual):
        yield _generate(specs, shapes, cautious=False)
        if not all_have_examples:
            yield _generate(specs, shapes, cautious=True)


def _generate(specs: Sequence[InputSpec], shapes: Sequence[Shape], cautious: bool) -> ModelInput:
    random = np.random.default_rng(0)
    model_input = {}
    for spec, shape in zip(specs, shapes, strict=True):
        tensor = _tensor(spec, shape, cautious, random)
        model_input[spec.name] = _wrap(tensor, spec.containers)
    return model_input | _full_lengths(specs, model_input)


def _tensor(
    spec: InputSpec, shape: Shape, cautious: bool, random: np.random.Generator
) -> np.ndarray:
    """Values that suit the input's type, and the meaning that its name suggests."""
    if spec.example is not None:
        return np.resize(spec.example, shape)

    assert spec.dtype is not None
    name = spec.name.lower()
    values: Any
    if spec.dtype.kind == "O":
        values = random.choice(_WORDS, shape)
    elif spec.dtype.kind == "b":
        values = _booleans(name, shape, cautious, random)
    elif "mask" in name:
        values = np.ones(shape)
    elif spec.dtype.kind in "fc" and cautious:
        values = random.uniform(0.1, 1, shape)  # Safe for logarithms, roots and divisions.
    elif spec.dtype.kind in "fc":
        values = random.standard_normal(shape)
    else:
        values = _integers(spec, shape, cautious, random)

    tensor = np.array(values, spec.dtype, order="C")
    if spec.end_token is not None:  # The token that ends a text comes once, at the end.
        tensor[tensor == spec.end_token] = 0
        tensor[..., -1:] = spec.end_token
    return tensor


def _booleans(name: str, shape: Shape, cautious: bool, random: np.random.Generator) -> np.ndarray:
    """Random values, except that a flag or a padding mask is all true, and then all false."""
    is_flag = len(shape) == 0
    if is_flag or re.search("attention|padding", name):
        return np.full(shape, not cautious)
    return random.random(shape) < 0.5


def _integers(
    spec: InputSpec, shape: Shape, cautious: bool, random: np.random.Generator
) -> np.ndarray:
    assert spec.dtype is not None
    name = spec.name.lower()
    is_index = bool(spec.embedding_rows) or "ids" in name
    if re.fullmatch(r"sr|sampl\w*rate", name):
        return np.full(shape, _SAMPLING_RATE_HZ)
    if re.search("type|segment", name) or (cautious and is_index):
        return np.zeros(shape)
    if "position" in name and len(shape) > 0:
        positions = np.arange(shape[-1])
        if spec.embedding_rows:
            positions %= spec.embedding_rows
        return np.broadcast_to(positions, shape)
    if spec.embedding_rows:
        return random.integers(0, min(spec.embedding_rows, np.iinfo(spec.dtype).max), shape)
    if spec.dtype.itemsize == 1 and not cautious:  # Bytes are pixels or quantized values.
        limits = np.iinfo(spec.dtype)
        return random.integers(limits.min, limits.max + 1, shape)
    if re.search("ids|token", name):
        return random.integers(0, _SMALL_VOCABULARY, shape)
    return np.ones(shape)


def _wrap(tensor: np.ndarray, containers: Sequence[str]) -> Any:
    """Put a tensor into sequences and maps. A map holds only the tensor's first value."""
    value: Any = tensor
    for container in reversed(containers):
        if container == "sequence":
            value = [value, value]
        else:
            keys = _WORDS[:_MAP_KEYS] if container == "string" else range(_MAP_KEYS)
            item = value.item(0) if isinstance(value, np.ndarray) else value
            value = dict.fromkeys(keys, item)
    return value


def _full_lengths(specs: Sequence[InputSpec], model_input: ModelInput) -> ModelInput:
    """New values for inputs such as ``audio_lengths``, which say that nothing is padding."""
    length_specs = []
    data_specs = []
    for spec in specs:
        if spec.containers:
            continue
        tensor = model_input[spec.name]
        if LENGTH_INPUT_NAME.search(spec.name) and tensor.dtype.kind in "iuf":
            length_specs.append(spec)
        elif tensor.ndim > 0:
            data_specs.append(spec)
    if not data_specs:
        return {}

    full_lengths = {}
    for spec in length_specs:
        lengths = model_input[spec.name]
        data_spec = _measured_input(spec, data_specs, model_input)
        data_shape = model_input[data_spec.name].shape
        if data_spec.example is not None and spec.example is not None:
            axis = _resized_axis(data_spec.example.shape, data_shape, spec.example.max())
        else:
            axis = _longest_free_axis(data_spec, data_shape, batch_size=lengths.size)
        is_one_for_each_row = lengths.size in (1, *data_shape)
        if axis is not None and is_one_for_each_row:
            full_lengths[spec.name] = _filled_with_length(lengths, data_shape[axis])
    return full_lengths


def _filled_with_length(lengths: np.ndarray, length: int) -> np.ndarray:
    if lengths.dtype.kind == "f":  # Lengths that are floats are shares of the whole.
        return np.ones_like(lengths)
    return np.full_like(lengths, min(length, np.iinfo(lengths.dtype).max))


def _measured_input(
    length_spec: InputSpec, data_specs: Sequence[InputSpec], model_input: ModelInput
) -> InputSpec:
    """The input whose length is meant: the largest one with a matching name, or else of all."""
    stem = re.sub(r"[_.]?len(gth)?s?$", "", length_spec.name)
    namesakes = [spec for spec in data_specs if stem and spec.name.startswith(stem)]
    return max(namesakes or data_specs, key=lambda spec: model_input[spec.name].size)


def _longest_free_axis(spec: InputSpec, shape: Shape, batch_size: int) -> int:
    """The longest free axis that is not the batch or, if there is none, the longest of all."""
    free_axes = [axis for axis, dim in enumerate(spec.dims or ()) if not isinstance(dim, int)]
    axes = [axis for axis in free_axes if shape[axis] != batch_size]
    return max(axes or range(len(shape)), key=lambda axis: shape[axis])


def _resized_axis(example_shape: Shape, shape: Shape, longest_length: float) -> int | None:
    """The axis that an example's lengths count, if it was resized. Otherwise they still hold."""
    for axis in range(1, len(example_shape)):
        could_be_counted = example_shape[axis] >= longest_length
        if could_be_counted and shape[axis] != example_shape[axis]:
            return axis
    return None
