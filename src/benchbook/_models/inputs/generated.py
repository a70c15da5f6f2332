"""Generate values that a model will accept, where the user gives no samples."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from benchbook._core.errors import BadInput
from benchbook._models.signature import (
    LENGTH,
    InputSpec,
    ModelInput,
    Sizes,
    dimension_names,
    require_fit,
)

# Lengths to try for a free size. Models fail past their tables, or short of their windows.
_LENGTHS = (128, 16, 512, 16000, 1)
_MAX_VALUES = 2**30
_WORDS = ("the", "model", "runs", "a", "good", "test", "every", "day")


def guesses(
    inputs: Sequence[InputSpec], sizes: Sizes, usual: Mapping[str, int]
) -> Iterator[ModelInput]:
    """Samples to try in turn: each length with varied values, and then with cautious ones."""
    inputs = [each for each in inputs if each.dtype is not None]
    fixed, tried = {**usual, **_checked(inputs, sizes)}, list[object]()
    for length in _LENGTHS:
        chosen = dict(fixed)
        shapes = [_shape(each, sizes, chosen, length) for each in inputs]
        if shapes in tried or (tried and max(map(_count, shapes)) > 2**22):
            continue
        tried.append(shapes)
        if max(map(_count, shapes), default=0) > _MAX_VALUES:
            raise BadInput(f"an input of over {_MAX_VALUES:,} values is past the limit")
        for cautious in (False, True)[: 2 if any(i.example is None for i in inputs) else 1]:
            random = np.random.default_rng(0)
            feed = {
                each.name: _wrapped(each.containers, _values(each, shape, cautious, random))
                for each, shape in zip(inputs, shapes, strict=True)
            }
            yield feed | _lengths(inputs, feed)


def _count(shape: Sequence[int]) -> float:
    return float(np.prod(shape, dtype=float))


def _checked(inputs: Sequence[InputSpec], sizes: Sizes) -> dict[str, int]:
    """The sizes by name, with those that the given shapes imply."""
    known, by_name = dimension_names(inputs), {each.name: each for each in inputs}
    for name in sizes.dims.keys() - set(known):
        choice = f"choose from {', '.join(known)}" if known else "none has a name, so use --shape"
        raise BadInput(f"the model has no free dimension {name!r}; {choice}")
    fixed = dict(sizes.dims)
    for name, shape in sizes.shapes.items():
        if name not in by_name:
            raise BadInput(f"the model has no input {name!r}; choose from {', '.join(by_name)}")
        require_fit(by_name[name], shape)
        for dim, size in zip(by_name[name].dims or (), shape, strict=False):
            if isinstance(dim, str) and sizes.dims.get(dim, size) != size:
                raise BadInput(f"--shape makes {dim} {size}, but --dim makes it {sizes.dims[dim]}")
            if isinstance(dim, str):
                fixed.setdefault(dim, size)
    return fixed


def _shape(each: InputSpec, sizes: Sizes, fixed: dict[str, int], length: int) -> tuple[int, ...]:
    if each.name in sizes.shapes:
        return tuple(sizes.shapes[each.name])
    dims = (None, None) if each.dims is None else each.dims
    image = len(dims) == 4 and not re.search("past|cache|key|mask", each.name.lower())

    def size(dim: int | str | None, axis: int) -> int:
        name = str(dim or "").strip()
        if isinstance(dim, int) or name.isdigit():
            return int(name or 0)
        if name in fixed:
            return fixed[name]
        if "+" in name:
            return sum(size(term, 1) for term in name.split("+"))
        if dim is None and each.example is not None:
            return int(each.example.shape[axis])
        lower = name.lower()
        if "total" in lower:  # With a cache, attention covers the old tokens and the new.
            old = next((n for key, n in fixed.items() if "past" in key.lower()), length)
            new = (n for key, n in fixed.items() if re.match("seq", key.lower()))
            return old + next(new, length)
        if "batch" in lower or (axis == 0 and not re.search("seq|len|time", lower)):
            return 1
        if "chan" in lower or (image and axis == 1 and dims[3] not in (1, 3)):
            return 3
        if length == _LENGTHS[0] and (image or lower in ("height", "width")):
            return 224
        # The batch axis of a recurrent state, which is [layers, batch, size].
        return 1 if axis == 1 and len(dims) == 3 and "state" in each.name.lower() else length

    for axis, dim in enumerate(dims):  # A name means one size, wherever it appears.
        if isinstance(dim, str) and "total" not in dim.lower() and "+" not in dim:
            fixed.setdefault(dim, size(dim, axis))
    return tuple(size(dim, axis) for axis, dim in enumerate(dims))


def _values(
    each: InputSpec, shape: tuple[int, ...], cautious: bool, random: np.random.Generator
) -> np.ndarray:
    assert each.dtype is not None
    name, kind = each.name.lower(), each.dtype.kind
    values: Any = np.ones(shape)
    if each.example is not None:
        return np.resize(each.example, shape)
    if kind == "O":
        values = random.choice(_WORDS, shape)
    elif kind == "b":
        varied = shape and not re.search("attention|padding", name)
        values = random.random(shape) < 0.5 if varied else np.full(shape, not cautious)
    elif "mask" in name:
        pass
    elif kind in "fc":
        # Cautious values are safe for logarithms, roots and divisions.
        values = random.uniform(0.1, 1, shape) if cautious else random.standard_normal(shape)
    elif re.fullmatch(r"sr|sampl\w*rate", name):
        values = np.full(shape, 16000)
    elif re.search("type|segment", name) or (cautious and (each.rows or "ids" in name)):
        values = np.zeros(shape)
    elif "position" in name and shape:
        values = np.broadcast_to(np.arange(shape[-1]) % (each.rows or 2**31), shape)
    elif each.rows:
        values = random.integers(0, min(each.rows, np.iinfo(each.dtype).max), shape)
    elif each.dtype.itemsize == 1 and not cautious:
        values = random.integers(np.iinfo(each.dtype).min, np.iinfo(each.dtype).max + 1, shape)
    elif re.search("ids|token", name):
        values = random.integers(0, 100, shape)
    values = np.array(values, each.dtype, order="C")
    if each.last is not None:
        values[values == each.last] = 0
        values[..., -1:] = each.last
    return np.asarray(values)


def _lengths(inputs: Sequence[InputSpec], feed: ModelInput) -> ModelInput:
    """Each length input, set to the whole of the input whose name is most like its own."""
    plain = [each for each in inputs if not each.containers]
    lengths = [i for i in plain if LENGTH.search(i.name) and feed[i.name].dtype.kind in "iuf"]
    others, found = [i for i in plain if i not in lengths and feed[i.name].ndim], {}
    for each in lengths if others else []:
        stem = re.sub(r"[_.]?len(gth)?s?$", "", each.name) or "?"
        main = max(others, key=lambda i: (i.name.startswith(stem), feed[i.name].size))
        shape, values = feed[main.name].shape, feed[each.name]
        free = [axis for axis, dim in enumerate(main.dims or ()) if not isinstance(dim, int)]
        axes = [axis for axis in free if shape[axis] != values.size] or range(len(shape))
        axis = max(axes, key=lambda axis: shape[axis])
        if main.example is not None and each.example is not None:
            # An example's lengths stand, unless the axis that they count has been resized.
            counted = (a for a, size in enumerate(main.example.shape) if size >= each.example.max())
            axis = next((a for a in counted if a and shape[a] != main.example.shape[a]), -1)
        if axis >= 0 and values.size in (1, *shape):
            # Lengths that are floats are shares of the whole.
            found[each.name] = np.full_like(values, 1 if values.dtype.kind == "f" else shape[axis])
    return found


def _wrapped(containers: Sequence[str], values: np.ndarray) -> Any:
    if not containers:
        return values
    inner = _wrapped(containers[1:], values)
    if containers[0] == "sequence":
        return [inner, inner]
    item = inner.flat[0] if isinstance(inner, np.ndarray) else inner
    keys = _WORDS[:3] if containers[0] == "string" else range(3)
    return dict.fromkeys(keys, item.item() if isinstance(item, np.generic) else item)
