"""Views, copies, joins and padding."""

from typing import Any

import torch

from benchbook._backend.lowering.builder import Builder
from benchbook._backend.lowering.common import at_most_rank, concatenate, narrow
from benchbook._backend.lowering.registry import aten, lowers, require
from benchbook._backend.lowering.values import Spec, Value

# The end of a backward slice that takes in the first element, since -1 would mean the last.
_BEFORE_THE_START = -(2**62)


@lowers(
    aten.alias.default,
    aten.detach.default,
    aten.clone.default,
    aten.lift_fresh_copy.default,
    aten._to_copy.default,
    aten.expand.default,
    torch.ops.prims.convert_element_type.default,
)
def _identity(g: Builder, out: Spec, x: Value, *_: Any, **__: Any) -> Value:
    """Every result is cast and broadcast to its spec afterwards, which is all that these do."""
    return x


@lowers(aten.copy.default)
def _copy(g: Builder, out: Spec, target: None, source: Value, non_blocking: bool = False) -> Value:
    return at_most_rank(g, source, len(out.shape))


@lowers(
    aten.view.default,
    aten._unsafe_view.default,
    aten.unsqueeze.default,
    aten.squeeze.default,
    aten.squeeze.dim,
    aten.squeeze.dims,
)
def _reshape(g: Builder, out: Spec, x: Value, *_: Any) -> Value:
    return g.reshape(x, out.shape)


@lowers(aten.permute.default)
def _permute(g: Builder, out: Spec, x: Value, dims: list[int]) -> Value:
    return x.permute(dims)


@lowers(aten.t.default, aten.transpose.int)
def _transpose(g: Builder, out: Spec, x: Value, dim0: int = 0, dim1: int = -1) -> Value:
    swapped = {x.axis(dim0): x.axis(dim1), x.axis(dim1): x.axis(dim0)}
    return x.permute([swapped.get(axis, axis) for axis in range(x.rank)])


@lowers(aten.slice.Tensor)
def _slice(
    g: Builder,
    out: Spec,
    x: Value,
    dim: int = 0,
    start: int | None = None,
    end: int | None = None,
    step: int = 1,
) -> Value:
    positions = range(x.shape[dim])[start:end]
    return narrow(g, x, dim, positions.start, out.shape[dim], step)


@lowers(aten.select.int)
def _select(g: Builder, out: Spec, x: Value, dim: int, index: int) -> Value:
    selected = narrow(g, x, dim, start=index % x.shape[dim], size=1)
    return g.reshape(selected, out.shape)


@lowers(aten.split.Tensor, aten.split_with_sizes.default)
def _split(g: Builder, out: list[Spec], x: Value, sizes: Any, dim: int = 0) -> list[Value]:
    parts = []
    start = 0
    for spec in out:
        size = spec.shape[dim]
        parts.append(narrow(g, x, dim, start, size))
        start += size
    return parts


@lowers(aten.cat.default)
def _cat(g: Builder, out: Spec, parts: list[Value | None], dim: int = 0) -> Value:
    """An empty tensor arrives as ``None``."""
    return concatenate(g, [g.cast(part, out.dtype) for part in parts if part is not None], dim)


@lowers(aten.slice_scatter.default)
def _slice_scatter(
    g: Builder,
    out: Spec,
    x: Value,
    source: Value,
    dim: int = 0,
    start: int | None = None,
    end: int | None = None,
    step: int = 1,
) -> Value:
    positions = range(x.shape[dim])[start:end:step]
    source = g.cast(source, out.dtype)
    if step == 1:
        before = _cheap_slice(g, x, dim, 0, positions.start)
        after = _cheap_slice(g, x, dim, positions.stop, x.shape[dim] - positions.stop)
        return concatenate(g, [before, source, after], dim)

    later_axes = x.rank - x.axis(dim) - 1
    index = g.reshape(g.constant(positions), (len(positions),) + (1,) * later_axes)
    index = g.expand(index, source.shape)
    return g.op("ScatterElements", [x, index, source], x.shape, axis=x.axis(dim))


def _cheap_slice(g: Builder, x: Value, dim: int, start: int, size: int) -> Value:
    """A slice that may be empty, and that costs nothing along a broadcast axis."""
    if size == 0 or x.unbroadcast.shape[dim] == 1:
        return g.expand(x, x.shape_with(dim, size))
    return narrow(g, x, dim, start, size)


@lowers(aten.slice_backward.default)
def _slice_backward(
    g: Builder,
    out: Spec,
    grad: Value,
    input_sizes: list[int],
    dim: int,
    start: int,
    end: int,
    step: int,
) -> Value:
    zeros = g.full(out.shape, 0, out.dtype)
    return _slice_scatter(g, out, zeros, grad, dim=dim, start=start, end=end, step=step)


@lowers(aten.select_scatter.default)
def _select_scatter(g: Builder, out: Spec, x: Value, source: Value, dim: int, index: int) -> Value:
    index %= x.shape[dim]
    source = g.reshape(source, x.shape_with(dim, 1))
    return _slice_scatter(g, out, x, source, dim=dim, start=index, end=index + 1)


@lowers(aten.constant_pad_nd.default)
def _pad(g: Builder, out: Spec, x: Value, pad: list[int], value: float = 0) -> Value:
    """``pad`` has two numbers for each axis, from the last axis back. A negative one crops."""
    for pair in range(len(pad) // 2):
        dim = -1 - pair
        before = pad[2 * pair]
        after = pad[2 * pair + 1]

        kept = x.shape[dim] + min(before, 0) + min(after, 0)
        require(kept > 0, "padding that crops everything")
        x = narrow(g, x, dim, start=max(-before, 0), size=kept)

        left = g.full(x.shape_with(dim, max(before, 0)), value, x.dtype)
        right = g.full(x.shape_with(dim, max(after, 0)), value, x.dtype)
        x = concatenate(g, [left, x, right], dim)
    return x


@lowers(aten.flip.default)
def _flip(g: Builder, out: Spec, x: Value, dims: list[int]) -> Value:
    if not dims or x.rank == 0:
        return x
    starts = g.constant([-1] * len(dims))
    ends = g.constant([_BEFORE_THE_START] * len(dims))
    axes = g.constant(dims)
    steps = g.constant([-1] * len(dims))
    return g.op("Slice", [x, starts, ends, axes, steps], x.shape)


@lowers(aten.repeat.default)
def _repeat(g: Builder, out: Spec, x: Value, repeats: list[int]) -> Value:
    if not repeats:
        return x
    new_axes = len(repeats) - x.rank
    x = g.reshape(x, (1,) * new_axes + x.shape)
    return g.op("Tile", [x, g.constant(repeats)], out.shape)
