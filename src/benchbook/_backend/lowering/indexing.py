"""Gathers, scatters and embeddings."""

import math
from typing import Any

import torch

from benchbook._backend.lowering.builder import Builder
from benchbook._backend.lowering.common import at_least_1d, at_most_rank, crop
from benchbook._backend.lowering.registry import ONE_THREAD, aten, lowers, require
from benchbook._backend.lowering.values import Operand, Spec, Value

# A bad index is replaced with this one, for which the runtime raises an error.
_OUT_OF_RANGE = 2**31 - 1


def _require_checked_indices(g: Builder) -> None:
    # Its kernels write zeros for a bad index, or skip it, or clamp it. PyTorch's raise.
    require(not g.on_cuda, "the CUDA provider does not check indices")


def _refusing_negatives(g: Builder, index: Value) -> Value:
    """Make a negative index an error, as in PyTorch. ONNX would count it from the end."""
    _require_checked_indices(g)
    index = g.cast(index, torch.int64)
    return g.map("Where", g.map("Less", index, 0), _OUT_OF_RANGE, index)


@lowers(aten.embedding.default)
def _embedding(g: Builder, out: Spec, weight: Value, index: Value, *_: Any) -> Value:
    return g.op("Gather", [weight, _refusing_negatives(g, index)], out.shape)


@lowers(aten.index_select.default)
def _index_select(g: Builder, out: Spec, x: Value, dim: int, index: Value) -> Value:
    x = at_least_1d(g, x)
    index = at_least_1d(g, _refusing_negatives(g, index))
    selected = g.op("Gather", [x, index], x.shape_with(dim, index.shape[0]), axis=x.axis(dim))
    return g.reshape(selected, out.shape)


@lowers(aten.gather.default)
def _gather(g: Builder, out: Spec, x: Value, dim: int, index: Value, **_: Any) -> Value:
    x = at_least_1d(g, x)
    index = at_least_1d(g, _refusing_negatives(g, index))
    gathered = g.op("GatherElements", [x, index], index.shape, axis=x.axis(dim))
    return g.reshape(gathered, out.shape)


@lowers(aten.scatter.src, aten.scatter.value)
def _scatter(
    g: Builder,
    out: Spec,
    x: Value,
    dim: int,
    index: Value,
    source: Operand,
    reduction: str = "none",
) -> Value:
    dtype = out.dtype if reduction == "none" else out.compute_dtype
    x = at_least_1d(g, g.cast(x, dtype))
    index = at_least_1d(g, _refusing_negatives(g, index))
    if isinstance(source, Value):
        # PyTorch allows a source that is larger than the index, and ONNX does not.
        source = at_least_1d(g, g.cast(source, dtype))
        source = crop(g, source, index.shape)
    updates = g.full(index.shape, source, dtype)
    result = g.op(
        "ScatterElements", [x, index, updates], x.shape, axis=x.axis(dim), reduction=reduction
    )
    return g.reshape(result, out.shape)


@lowers(aten.scatter_add.default)
def _scatter_add(g: Builder, out: Spec, x: Value, dim: int, index: Value, source: Value) -> Value:
    return _scatter(g, out, x, dim, index, source, reduction="add")


# ScatterND adds whole rows, which is far quicker, but its threads race on a repeated one.
ONE_THREAD.add(aten.embedding_dense_backward.default)


@lowers(aten.embedding_dense_backward.default)
def _embedding_backward(
    g: Builder,
    out: Spec,
    grad: Value,
    index: Value,
    num_weights: int,
    padding_idx: int,
    scale_grad_by_freq: bool,
) -> Value:
    require(not scale_grad_by_freq, "scale_grad_by_freq")
    _require_checked_indices(g)
    grad = g.cast(grad, out.compute_dtype)
    index = g.cast(index, torch.int64)
    if padding_idx >= 0:
        is_padding = g.reshape(g.map("Equal", index, padding_idx), [*index.shape, 1])
        grad = g.map("Where", is_padding, 0, grad)
    zeros = g.full(out.shape, 0, out.compute_dtype)
    rows = g.reshape(index, [*index.shape, 1])
    return g.op("ScatterND", [zeros, rows, grad], out.shape, reduction="add")


class _AdvancedIndex:
    """NumPy's indexing by tensors, as a choice of rows from a matrix.

    The axes that are indexed become the matrix's rows, and the others its columns.
    """

    def __init__(self, g: Builder, x: Value, indices: list[Value | None]) -> None:
        _require_checked_indices(g)
        by_axis = {axis: index for axis, index in enumerate(indices) if index is not None}
        for index in by_axis.values():
            require(index.dtype in (torch.int32, torch.int64), "a mask index")
        other_axes = [axis for axis in range(x.rank) if axis not in by_axis]
        other_sizes = [x.shape[axis] for axis in other_axes]

        #: The axes of ``x``, in the order in which the matrix has them.
        self.matrix_order = [*by_axis, *other_axes]
        row_count = math.prod(x.shape[axis] for axis in by_axis)
        self.width = math.prod(other_sizes)
        self.matrix = g.reshape(x.permute(self.matrix_order), [row_count, self.width])
        #: The numbers of the chosen rows, in the shape that the indices broadcast to.
        self.rows = _row_numbers(g, x, by_axis)
        #: The shape of the chosen elements, with the indices' axes first.
        self.chosen_shape = [*self.rows.shape, *other_sizes]
        #: The permutation from that shape to the shape of ``x[indices]``.
        self.result_order = _result_order(list(by_axis), self.rows.rank, len(other_axes))


def _row_numbers(g: Builder, x: Value, by_axis: dict[int, Value]) -> Value:
    """Combine the indices along several axes of ``x`` into one index along them all."""
    rows = g.constant(0)
    for axis, given_index in by_axis.items():
        size = x.shape[axis]
        index = g.cast(given_index, torch.int64)
        index = g.map("Where", g.map("Less", index, 0), g.map("Add", index, size), index)
        is_outside = g.map("Or", g.map("Less", index, 0), g.map("GreaterOrEqual", index, size))
        rows = g.map("Add", g.map("Mul", rows, size), index)
        # One index out of range must not land in another's row.
        rows = g.map("Where", is_outside, _OUT_OF_RANGE, rows)
        rows = g.map("Min", rows, _OUT_OF_RANGE)
    return rows


def _result_order(indexed_axes: list[int], index_rank: int, other_rank: int) -> list[int]:
    """NumPy's rule: the indices' axes stay in place if they are adjacent, and come first if not."""
    are_adjacent = max(indexed_axes) - min(indexed_axes) == len(indexed_axes) - 1
    position = min(indexed_axes) if are_adjacent else 0
    index_axes = list(range(index_rank))
    other_axes = list(range(index_rank, index_rank + other_rank))
    return other_axes[:position] + index_axes + other_axes[position:]


@lowers(aten.index.Tensor)
def _index(g: Builder, out: Spec, x: Value, indices: list[Value | None]) -> Value:
    index = _AdvancedIndex(g, x, indices)
    chosen = g.op("Gather", [index.matrix, index.rows], [*index.rows.shape, index.width])
    return g.reshape(chosen, index.chosen_shape).permute(index.result_order)


@lowers(aten.index_put.default)
def _index_put(
    g: Builder,
    out: Spec,
    x: Value,
    indices: list[Value | None],
    values: Value,
    accumulate: bool = False,
) -> Value:
    dtype = out.compute_dtype if accumulate else out.dtype
    index = _AdvancedIndex(g, g.cast(x, dtype), indices)

    # Broadcast the values to the shape of x[indices], and lay them out as rows of the matrix.
    target_shape = [index.chosen_shape[axis] for axis in index.result_order]
    values = at_most_rank(g, values, len(target_shape))
    values = g.full(target_shape, values, dtype).unpermute(index.result_order)
    chosen_count = math.prod(index.rows.shape)
    values = g.reshape(values, [chosen_count, index.width])

    rows = g.expand(g.reshape(index.rows, [chosen_count, 1]), values.shape)
    reduction = "add" if accumulate else "none"
    matrix = g.op(
        "ScatterElements", [index.matrix, rows, values], index.matrix.shape, reduction=reduction
    )
    permuted_shape = [x.shape[axis] for axis in index.matrix_order]
    return g.reshape(matrix, permuted_shape).unpermute(index.matrix_order)
