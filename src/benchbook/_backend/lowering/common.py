"""Steps that many lowerings share: ranges, slices, joins and reductions."""

import math
from collections.abc import Sequence

from benchbook._backend.lowering.builder import Builder
from benchbook._backend.lowering.values import Value

#: The ``dim`` argument of a PyTorch reduction. ``None``, or no dims, means all of them.
Dims = int | Sequence[int] | None

_LONGEST_CONSTANT_RANGE = 4096
# The runtime adds values up one after another, so the error grows with their number.
_LONGEST_SUM = 1024
_SHORTEST_BLOCK = 16


def arange(g: Builder, size: int) -> Value:
    """The integers from 0 up to ``size``."""
    if size <= _LONGEST_CONSTANT_RANGE:
        return g.constant(range(size))
    return g.op("Range", [g.constant(0), g.constant(size), g.constant(1)], [size])


def at_least_1d(g: Builder, x: Value) -> Value:
    return g.reshape(x, x.shape or [1])


def at_most_rank(g: Builder, x: Value, rank: int) -> Value:
    """Drop the leading axes of size 1 that an assignment's source may have beyond its target's."""
    extra_axes = max(0, x.rank - rank)
    return g.reshape(x, x.shape[extra_axes:])


def narrow(g: Builder, x: Value, dim: int, start: int, size: int, step: int = 1) -> Value:
    """A slice of ``size`` elements along ``dim``."""
    if size == x.shape[dim]:
        return x
    starts = g.constant([start])
    ends = g.constant([start + size * step])
    axes = g.constant([x.axis(dim)])
    steps = g.constant([step])
    return g.op("Slice", [x, starts, ends, axes, steps], x.shape_with(dim, size))


def crop(g: Builder, x: Value, shape: Sequence[int]) -> Value:
    """Cut the far end off each axis, down to ``shape``."""
    for axis, size in enumerate(shape):
        x = narrow(g, x, axis, 0, size)
    return x


def concatenate(g: Builder, parts: list[Value], dim: int) -> Value:
    """Join the parts that are not empty along ``dim``."""
    parts = [part for part in parts if part.shape[dim] > 0]
    first = parts[0]
    if len(parts) == 1:
        return first
    size = sum(part.shape[dim] for part in parts)
    return g.op("Concat", parts, first.shape_with(dim, size), axis=first.axis(dim))


def reduced_axes(x: Value, dims: Dims) -> list[int]:
    """The axes that a reduction's ``dim`` argument names, in its order. A scalar has none."""
    if x.rank == 0:
        return []
    if isinstance(dims, int):
        return [x.axis(dims)]
    if not dims:
        return list(range(x.rank))
    return [x.axis(dim) for dim in dims]


def reduce(g: Builder, op: str, x: Value, dims: Dims) -> Value:
    """Reduce over ``dims``, keeping them as axes of size 1."""
    axes = sorted({axis for axis in reduced_axes(x, dims) if x.shape[axis] > 1})
    if not axes:
        return x
    count = math.prod(x.shape[axis] for axis in axes)
    if op == "ReduceSum" and count > _LONGEST_SUM:
        for axis in reversed(axes):
            x = _sum_in_blocks(g, x, axis)
        return x
    shape = [1 if axis in axes else size for axis, size in enumerate(x.shape)]
    return g.op(op, [x, g.constant(axes)], shape)


def _sum_in_blocks(g: Builder, x: Value, axis: int) -> Value:
    """Sum short blocks along an axis, and then the blocks' sums."""
    while x.shape[axis] > _LONGEST_SUM:
        block_size = _block_size(x.shape[axis])
        block_count = math.ceil(x.shape[axis] / block_size)
        padding = block_count * block_size - x.shape[axis]
        zeros = g.full(x.shape_with(axis, padding), 0, x.dtype)
        x = concatenate(g, [x, zeros], axis)
        blocks = g.reshape(x, (*x.shape[:axis], block_count, block_size, *x.shape[axis + 1 :]))
        block_sums = reduce(g, "ReduceSum", blocks, axis + 1)
        x = g.reshape(block_sums, x.shape_with(axis, block_count))
    return reduce(g, "ReduceSum", x, axis)


def _block_size(size: int) -> int:
    """The longest block that needs no padding or, if there is none, the longest that is allowed."""
    for block_size in range(_LONGEST_SUM, _SHORTEST_BLOCK - 1, -1):
        if size % block_size == 0:
            return block_size
    return _LONGEST_SUM
