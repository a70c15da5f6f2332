"""Views, copies, joins and tensors made from nothing."""

import itertools
from typing import Any

import torch

from benchbook._backend.lowering.builder import Builder, Operand, Value
from benchbook._backend.lowering.registry import (
    Spec,
    arange,
    aten,
    concatenate,
    lowers,
    narrow,
    require,
)


@lowers(
    aten.alias.default,
    aten.detach.default,
    aten.clone.default,
    aten.lift_fresh_copy.default,
    aten._to_copy.default,
    aten.expand.default,
    torch.ops.prims.convert_element_type.default,
)
def _same(g: Builder, out: Spec, x: Value, *_: Any, **__: Any) -> Value:
    return x


@lowers(aten.copy.default)
def _copy(g: Builder, out: Spec, _: None, source: Value, non_blocking: bool = False) -> Value:
    return g.reshape(source, source.shape[max(0, source.rank - len(out.shape)) :])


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
    swap = {x.axis(dim0): x.axis(dim1), x.axis(dim1): x.axis(dim0)}
    return x.permute([swap.get(axis, axis) for axis in range(x.rank)])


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
    return narrow(g, x, dim, range(x.shape[dim])[start:end].start, out.shape[dim], step)


@lowers(aten.select.int)
def _select(g: Builder, out: Spec, x: Value, dim: int, index: int) -> Value:
    return g.reshape(narrow(g, x, dim, index % x.shape[dim], 1), out.shape)


@lowers(aten.split.Tensor, aten.split_with_sizes.default)
def _split(g: Builder, out: list[Spec], x: Value, _: Any, dim: int = 0) -> list[Value]:
    sizes = [part.shape[dim] for part in out]
    starts = itertools.accumulate(sizes, initial=0)
    return [narrow(g, x, dim, start, size) for size, start in zip(sizes, starts, strict=False)]


@lowers(aten.cat.default)
def _cat(g: Builder, out: Spec, parts: list[Value | None], dim: int = 0) -> Value:
    return concatenate(g, [g.cast(part, out.dtype) for part in parts if part], dim)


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
    places, source = range(x.shape[dim])[start:end:step], g.cast(source, out.dtype)
    if step == 1:
        before = _part(g, x, dim, 0, places.start)
        after = _part(g, x, dim, places.stop, x.shape[dim] - places.stop)
        return concatenate(g, [before, source, after], dim)
    trailing = [1] * (x.rank - x.axis(dim) - 1)
    index = g.expand(g.reshape(g.constant(places), [len(places), *trailing]), source.shape)
    return g.op("ScatterElements", [x, index, source], x.shape, axis=x.axis(dim))


def _part(g: Builder, x: Value, dim: int, start: int, size: int) -> Value:
    """A slice that may be empty, and that costs nothing along a broadcast axis."""
    if size == 0 or x.compact.shape[dim] == 1:
        return g.expand(x, x.resized(dim, size))
    return narrow(g, x, dim, start, size)


@lowers(aten.slice_backward.default)
def _slice_backward(g: Builder, out: Spec, grad: Value, _: list[int], *where: Any) -> Value:
    return _slice_scatter(g, out, g.full(out.shape, 0, out.dtype), grad, *where)


@lowers(aten.select_scatter.default)
def _select_scatter(g: Builder, out: Spec, x: Value, source: Value, dim: int, index: int) -> Value:
    index %= x.shape[dim]
    return _slice_scatter(g, out, x, g.reshape(source, x.resized(dim, 1)), dim, index, index + 1)


@lowers(aten.constant_pad_nd.default)
def _pad(g: Builder, out: Spec, x: Value, pad: list[int], value: float = 0) -> Value:
    for back, (before, after) in enumerate(zip(pad[::2], pad[1::2], strict=True), start=1):
        kept = x.shape[-back] + min(before, 0) + min(after, 0)
        require(kept > 0, "padding that crops everything")
        x = narrow(g, x, -back, max(-before, 0), kept)
        left, right = (g.full(x.resized(-back, max(n, 0)), value, x.dtype) for n in (before, after))
        x = concatenate(g, [left, x, right], -back)
    return x


@lowers(aten.flip.default)
def _flip(g: Builder, out: Spec, x: Value, dims: list[int]) -> Value:
    if not dims or not x.rank:
        return x
    bounds = [[-1] * len(dims), [-(2**62)] * len(dims), dims, [-1] * len(dims)]
    return g.op("Slice", [x, *map(g.constant, bounds)], x.shape)


@lowers(aten.repeat.default)
def _repeat(g: Builder, out: Spec, x: Value, repeats: list[int]) -> Value:
    x = g.reshape(x, (1,) * (len(repeats) - x.rank) + x.shape)
    return g.op("Tile", [x, g.constant(repeats)], out.shape) if repeats else x


@lowers(aten.full.default, aten.full_like.default, aten.fill.Scalar)
def _full(g: Builder, out: Spec, _: Any, fill: Operand, **__: Any) -> Value:
    return g.cast(fill, out.dtype)


@lowers(aten.scalar_tensor.default)
def _scalar_tensor(g: Builder, out: Spec, value: Operand, **_: Any) -> Value:
    return g.cast(value, out.dtype)


@lowers(aten.arange.default, aten.arange.start, aten.arange.start_step)
def _arange(g: Builder, out: Spec, *bounds: float, step: float = 1, **_: Any) -> Value:
    start, step = (bounds[0] if bounds[1:] else 0), (bounds[2] if bounds[2:] else step)
    steps = arange(g, out.shape[0])
    if (start, step) == (0, 1):
        return steps
    steps = g.cast(steps, torch.float64 if out.dtype.is_floating_point else torch.int64)
    return g.map("Add", g.map("Mul", steps, step), start)


@lowers(aten.empty_permuted.default)
def _empty_like(g: Builder, out: Spec, *_: Any, **__: Any) -> Value:
    return g.constant(0, out.dtype)
