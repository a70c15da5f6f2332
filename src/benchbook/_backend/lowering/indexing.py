"""Gathers, scatters and embeddings."""

import math
from typing import Any

import numpy as np
import torch

from benchbook._backend.lowering.builder import Builder, Operand, Value
from benchbook._backend.lowering.registry import ONE_THREAD, Spec, aten, lowers, narrow, require


def _require_checked_indices(g: Builder) -> None:
    # Its kernels write zeros for a bad index, or skip it, or clamp it. PyTorch's raise.
    require(not g.on_cuda, "the CUDA provider does not check indices")


def _unsigned(g: Builder, index: Value) -> Value:
    """Make a negative index an error, as in PyTorch. ONNX would count it from the end."""
    _require_checked_indices(g)
    index = g.cast(index, torch.int64)
    return g.map("Where", g.map("Less", index, 0), 2**31 - 1, index)


def _at_least_1d(g: Builder, x: Value) -> Value:
    return g.reshape(x, x.shape or [1])


@lowers(aten.embedding.default)
def _embedding(g: Builder, out: Spec, weight: Value, index: Value, *_: Any) -> Value:
    return g.op("Gather", [weight, _unsigned(g, index)], out.shape)


@lowers(aten.index_select.default)
def _index_select(g: Builder, out: Spec, x: Value, dim: int, index: Value) -> Value:
    x, index = _at_least_1d(g, x), _at_least_1d(g, _unsigned(g, index))
    chosen = g.op("Gather", [x, index], x.resized(dim, index.shape[0]), axis=x.axis(dim))
    return g.reshape(chosen, out.shape)


@lowers(aten.gather.default)
def _gather(g: Builder, out: Spec, x: Value, dim: int, index: Value, **_: Any) -> Value:
    x, index = _at_least_1d(g, x), _at_least_1d(g, _unsigned(g, index))
    return g.reshape(g.op("GatherElements", [x, index], index.shape, axis=x.axis(dim)), out.shape)


@lowers(aten.scatter.src, aten.scatter.value)
def _scatter(
    g: Builder, out: Spec, x: Value, dim: int, index: Value, source: Operand, how: str = "none"
) -> Value:
    dtype = out.dtype if how == "none" else out.compute
    x, index = _at_least_1d(g, g.cast(x, dtype)), _at_least_1d(g, _unsigned(g, index))
    if isinstance(source, Value):
        source = _at_least_1d(g, g.cast(source, dtype))
        for axis, size in enumerate(index.shape):
            source = narrow(g, source, axis, 0, size)
    inputs = [x, index, g.full(index.shape, source, dtype)]
    result = g.op("ScatterElements", inputs, x.shape, axis=x.axis(dim), reduction=how)
    return g.reshape(result, out.shape)


@lowers(aten.scatter_add.default)
def _scatter_add(g: Builder, out: Spec, x: Value, dim: int, index: Value, source: Value) -> Value:
    return _scatter(g, out, x, dim, index, source, "add")


# ScatterND adds whole rows, which is far quicker, but its threads race on a repeated one.
ONE_THREAD.add(aten.embedding_dense_backward.default)


@lowers(aten.embedding_dense_backward.default)
def _embedding_backward(
    g: Builder, out: Spec, grad: Value, index: Value, count: int, padding: int, by_frequency: bool
) -> Value:
    require(not by_frequency, "scale_grad_by_freq")
    _require_checked_indices(g)
    grad, index = g.cast(grad, out.compute), g.cast(index, torch.int64)
    if padding >= 0:
        padded = g.reshape(g.map("Equal", index, padding), [*index.shape, 1])
        grad = g.map("Where", padded, 0, grad)
    inputs = [g.full(out.shape, 0, out.compute), g.reshape(index, [*index.shape, 1]), grad]
    return g.op("ScatterND", inputs, out.shape, reduction="add")


class _Advanced:
    """NumPy-style indexing, as a choice of rows from a matrix."""

    def __init__(self, g: Builder, x: Value, indices: list[Value | None]) -> None:
        _require_checked_indices(g)
        given = {axis: index for axis, index in enumerate(indices) if index is not None}
        require(all(i.dtype in (torch.int32, torch.int64) for i in given.values()), "a mask index")
        others = [axis for axis in range(x.rank) if axis not in given]
        self.axes = [*given, *others]
        self.rest = [x.shape[axis] for axis in others]
        self.table = g.reshape(
            x.permute(self.axes), [math.prod(x.shape) // math.prod(self.rest), math.prod(self.rest)]
        )
        chosen = np.broadcast_shapes(*(index.shape for index in given.values()))
        self.rows = g.constant(0)
        for axis, index in given.items():
            index, size = g.cast(index, torch.int64), x.shape[axis]
            index = g.map("Where", g.map("Less", index, 0), g.map("Add", index, size), index)
            outside = g.map("Or", g.map("Less", index, 0), g.map("GreaterOrEqual", index, size))
            # One index out of range must not land in another's row.
            row = g.map("Add", g.map("Mul", self.rows, size), index)
            self.rows = g.map("Min", g.map("Where", outside, 2**31 - 1, row), 2**31 - 1)
        # The indexed axes stay in place if they are adjacent, and come first if not.
        first = min(given) if max(given) - min(given) == len(given) - 1 else 0
        places = list(range(len(chosen) + len(others)))
        lead = places[len(chosen) : len(chosen) + first]
        self.result_order = [*lead, *places[: len(chosen)], *places[len(chosen) + first :]]


@lowers(aten.index.Tensor)
def _index(g: Builder, out: Spec, x: Value, indices: list[Value | None]) -> Value:
    at = _Advanced(g, x, indices)
    rows = g.op("Gather", [at.table, at.rows], [*at.rows.shape, at.table.shape[1]])
    return g.reshape(rows, [*at.rows.shape, *at.rest]).permute(at.result_order)


@lowers(aten.index_put.default)
def _index_put(
    g: Builder,
    out: Spec,
    x: Value,
    indices: list[Value | None],
    values: Value,
    accumulate: bool = False,
) -> Value:
    dtype = out.compute if accumulate else out.dtype
    at = _Advanced(g, g.cast(x, dtype), indices)
    shape = [[*at.rows.shape, *at.rest][axis] for axis in at.result_order]
    values = g.reshape(values, values.shape[max(0, values.rank - len(shape)) :])
    values = g.full(shape, values, dtype).permute(np.argsort(at.result_order).tolist())
    values = g.reshape(values, [math.prod(at.rows.shape), at.table.shape[1]])
    index = g.expand(g.reshape(at.rows, [values.shape[0], 1]), values.shape)
    how = "add" if accumulate else "none"
    table = g.op("ScatterElements", [at.table, index, values], at.table.shape, reduction=how)
    return g.reshape(table, [x.shape[axis] for axis in at.axes]).permute(
        np.argsort(at.axes).tolist()
    )
