"""Choose the shapes of generated inputs, where a model leaves sizes free."""

import re
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from benchbook._core.errors import BadInput
from benchbook._models.signature import Dimension, InputSpec, Sizes, dimension_names, require_fit

Shape = tuple[int, ...]

# Lengths to try for a free size. A model fails on an input that is longer than its table of
# positions, or shorter than its windows.
_LENGTHS = (128, 16, 512, 16000, 1)
_IMAGE_SIDE = 224
_MAX_VALUES = 2**30
# After the first try has failed, an input of more values than this is not worth its time.
_MAX_VALUES_ON_RETRY = 2**22


def shapes_to_try(
    specs: Sequence[InputSpec], sizes: Sizes, usual: Mapping[str, int]
) -> Iterator[list[Shape]]:
    """Yield a shape for each input, for one length after another.

    The user's ``sizes`` come first, then the model's ``usual`` ones, and then a guess.
    """
    known_sizes = {**usual, **_requested_sizes(specs, sizes)}
    tried: list[list[Shape]] = []
    for length in _LENGTHS:
        guesser = _ShapeGuesser(known_sizes, length)
        shapes = []
        for spec in specs:
            if spec.name in sizes.shapes:
                shapes.append(tuple(sizes.shapes[spec.name]))
            else:
                shapes.append(guesser.shape_of(spec))

        # A product in floats cannot overflow.
        most_values = max((np.prod(shape, dtype=float) for shape in shapes), default=0)
        if shapes in tried or (tried and most_values > _MAX_VALUES_ON_RETRY):
            continue
        if most_values > _MAX_VALUES:
            raise BadInput(f"an input of over {_MAX_VALUES:,} values is past the limit")
        tried.append(shapes)
        yield shapes


def _requested_sizes(specs: Sequence[InputSpec], sizes: Sizes) -> dict[str, int]:
    """The sizes of named dimensions that ``--dim`` sets, and those that ``--shape`` implies."""
    _require_known_dimensions(specs, sizes)
    specs_by_name = {spec.name: spec for spec in specs}
    requested = dict(sizes.dims)
    for name, shape in sizes.shapes.items():
        if name not in specs_by_name:
            choices = ", ".join(specs_by_name)
            raise BadInput(f"the model has no input {name!r}; choose from {choices}")
        spec = specs_by_name[name]
        require_fit(spec, shape)
        for dim, size in zip(spec.dims or (), shape, strict=False):
            if not isinstance(dim, str):
                continue
            if dim in sizes.dims and sizes.dims[dim] != size:
                raise BadInput(f"--shape makes {dim} {size}, but --dim makes it {sizes.dims[dim]}")
            requested.setdefault(dim, size)
    return requested


def _require_known_dimensions(specs: Sequence[InputSpec], sizes: Sizes) -> None:
    known = dimension_names(specs)
    unknown = [name for name in sizes.dims if name not in known]
    if unknown:
        advice = f"choose from {', '.join(known)}" if known else "none has a name, so use --shape"
        raise BadInput(f"the model has no free dimension {unknown[0]!r}; {advice}")


class _ShapeGuesser:
    """Guesses free sizes from their names and places, and gives a name one size in all inputs."""

    def __init__(self, known_sizes: Mapping[str, int], length: int) -> None:
        self._sizes = dict(known_sizes)
        #: The size of any axis that nothing else explains.
        self._length = length

    def shape_of(self, spec: InputSpec) -> Shape:
        dims = _dims_of(spec)
        for axis, dim in enumerate(dims):
            if isinstance(dim, str) and not _follows_from_others(dim):
                self._sizes.setdefault(dim, self._size(spec, dim, axis))
        return tuple(self._size(spec, dim, axis) for axis, dim in enumerate(dims))

    def _size(self, spec: InputSpec, dim: Dimension, axis: int) -> int:
        if isinstance(dim, int):
            return dim
        name = (dim or "").strip()
        if name.isdecimal():
            return int(name)
        if name in self._sizes:
            return self._sizes[name]
        if "+" in name:
            # On axis 0, a term would be taken for the batch.
            return sum(self._size(spec, term, axis=1) for term in name.split("+"))
        if dim is None and spec.example is not None:
            return int(spec.example.shape[axis])
        if "total" in name.lower():
            # With a cache, attention covers the old tokens and the new.
            return self._size_named_like("past") + self._size_named_like("^seq")
        return self._guess(spec, name.lower(), axis)

    def _size_named_like(self, pattern: str) -> int:
        for name, size in self._sizes.items():
            if re.search(pattern, name.lower()):
                return size
        return self._length

    def _guess(self, spec: InputSpec, dim_name: str, axis: int) -> int:
        dims = _dims_of(spec)
        input_name = spec.name.lower()
        names_a_length = re.search("seq|len|time", dim_name)
        if "batch" in dim_name or (axis == 0 and not names_a_length):
            return 1

        is_image = len(dims) == 4 and not re.search("past|cache|key|mask", input_name)
        has_channels_first = is_image and dims[3] not in (1, 3)
        if "chan" in dim_name or (has_channels_first and axis == 1):
            return 3
        is_first_try = self._length == _LENGTHS[0]
        if is_first_try and (is_image or dim_name in ("height", "width")):
            return _IMAGE_SIDE

        # A recurrent state is [layers, batch, size].
        is_recurrent_state = len(dims) == 3 and "state" in input_name
        if is_recurrent_state and axis == 1:
            return 1
        return self._length


def _dims_of(spec: InputSpec) -> tuple[Dimension, ...]:
    """An input of any rank is taken for [batch, length]."""
    return (None, None) if spec.dims is None else spec.dims


def _follows_from_others(dim_name: str) -> bool:
    return "+" in dim_name or "total" in dim_name.lower()
