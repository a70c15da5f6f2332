"""Sums, extremes, softmax and normalization.

A reduction can ignore ``keepdim`` and ``dtype``, since the spec of its result shows both.
"""

import math
from typing import Any

import torch

from benchbook._backend.lowering.builder import Builder
from benchbook._backend.lowering.common import Dims, at_least_1d, narrow, reduce, reduced_axes
from benchbook._backend.lowering.registry import aten, lowers, require
from benchbook._backend.lowering.values import Spec, Value


def _ready_to_sum(g: Builder, out: Spec, x: Value) -> Value:
    """PyTorch rounds the terms to the result's type first, and then sums in the type to work in."""
    return g.cast(g.cast(x, out.dtype), out.compute_dtype)


@lowers(aten.sum.default, aten.sum.dim_IntList)
def _sum(g: Builder, out: Spec, x: Value, dim: Dims = None, *_: Any, **__: Any) -> Value:
    x = _ready_to_sum(g, out, x)
    if out.dtype.is_floating_point:
        return g.reshape(reduce(g, "ReduceSum", x, dim), out.shape)
    # The runtime sums integers as doubles, which would round large ones.
    x = g.cast(x, torch.int64)
    for axis in reduced_axes(x, dim):
        running_sum = g.op("CumSum", [x, g.constant(axis)], x.shape)
        x = narrow(g, running_sum, axis, start=x.shape[axis] - 1, size=1)
    return g.reshape(x, out.shape)


@lowers(aten.cumsum.default)
def _cumsum(g: Builder, out: Spec, x: Value, dim: int, **_: Any) -> Value:
    x = _ready_to_sum(g, out, x)
    if x.rank == 0:
        return x
    if x.dtype.is_floating_point:
        # PyTorch's running sum of floats is a double, so rounding does not build up.
        x = g.cast(x, torch.float64)
    return g.op("CumSum", [x, g.constant(x.axis(dim))], x.shape)


@lowers(aten.prod.default, aten.prod.dim_int)
def _prod(g: Builder, out: Spec, x: Value, dim: Dims = None, *_: Any, **__: Any) -> Value:
    require(out.dtype.is_floating_point, "a product of integers")
    product = reduce(g, "ReduceProd", g.cast(x, out.compute_dtype), dim)
    return g.reshape(product, out.shape)


def _reduced_count(x: Value, reduced: Value) -> int:
    """How many elements of ``x`` went into each element of ``reduced``."""
    return math.prod(x.shape) // math.prod(reduced.shape)


def _reduce_mean(g: Builder, x: Value, dims: Dims) -> Value:
    total = reduce(g, "ReduceSum", x, dims)
    return g.map("Div", total, _reduced_count(x, total))


@lowers(aten.mean.default, aten.mean.dim)
def _mean(g: Builder, out: Spec, x: Value, dim: Dims = None, *_: Any, **__: Any) -> Value:
    mean = _reduce_mean(g, g.cast(x, out.compute_dtype), dim)
    return g.reshape(mean, out.shape)


@lowers(aten.var_mean.correction)
def _var_mean(
    g: Builder,
    out: list[Spec],
    x: Value,
    dim: Dims = None,
    correction: float | None = None,
    **_: Any,
) -> list[Value]:
    if correction is None:
        correction = 1
    x = g.cast(x, out[0].compute_dtype)
    mean = _reduce_mean(g, x, dim)
    centred = g.map("Sub", x, mean)
    sum_of_squares = reduce(g, "ReduceSum", g.map("Mul", centred, centred), dim)
    degrees_of_freedom = max(0, _reduced_count(x, mean) - correction)
    variance = g.map("Div", sum_of_squares, degrees_of_freedom)
    return [g.reshape(variance, out[0].shape), g.reshape(mean, out[0].shape)]


@lowers(aten.var.correction)
def _var(g: Builder, out: Spec, *arguments: Any, **options: Any) -> Value:
    variance, _ = _var_mean(g, [out], *arguments, **options)
    return variance


def _reduce_any(g: Builder, x: Value, dims: Dims) -> Value:
    flags = g.cast(g.cast(x, torch.bool), torch.int32)
    return g.cast(reduce(g, "ReduceMax", flags, dims), torch.bool)


@lowers(aten.any.default, aten.any.dim, aten.any.dims)
def _any(g: Builder, out: Spec, x: Value, dim: Dims = None, *_: Any) -> Value:
    if dim == []:  # For this operator alone, no dims means none and not all.
        return g.cast(x, torch.bool)
    return g.reshape(_reduce_any(g, x, dim), out.shape)


def _orderable(g: Builder, x: Value) -> Value:
    """Booleans as integers, which the runtime can order."""
    return g.cast(x, torch.int32) if x.dtype == torch.bool else x


def _require_exact_order(g: Builder, x: Value) -> None:
    would_round = g.on_cuda and x.dtype in (torch.int32, torch.int64)
    require(not would_round, "the CUDA provider reduces integers as floats")


def _extreme(g: Builder, op: str, out: Spec, x: Value, dims: Dims) -> Value:
    """The maximum or the minimum, where ``op`` is ReduceMax or ReduceMin."""
    _require_exact_order(g, x)
    x = _orderable(g, g.cast(x, out.compute_dtype))
    result = reduce(g, op, x, dims)
    if x.dtype.is_floating_point:  # The runtime may skip a NaN, which PyTorch spreads.
        has_nan = _reduce_any(g, g.map("IsNaN", x), dims)
        result = g.map("Where", has_nan, math.nan, result)
    return g.reshape(result, out.shape)


def _index_of_extreme(g: Builder, op: str, out: Spec, x: Value, dim: int | None) -> Value:
    """The index of the maximum or the minimum, where ``op`` is ArgMax or ArgMin."""
    _require_exact_order(g, x)
    x = _orderable(g, x)
    if dim is None or x.rank == 0:
        x = g.reshape(x, [math.prod(x.shape)])
        dim = 0
    shape = x.shape_with(dim, 1)
    index = g.op(op, [x], shape, torch.int64, axis=x.axis(dim))
    if x.dtype.is_floating_point:  # In PyTorch, the first NaN is the extreme.
        is_nan = g.cast(g.map("IsNaN", x), torch.int32)
        first_nan = g.op("ArgMax", [is_nan], shape, torch.int64, axis=x.axis(dim))
        index = g.map("Where", _reduce_any(g, is_nan, dim), first_nan, index)
    return g.reshape(index, out.shape)


@lowers(aten.amax.default, aten.max.default)
def _max(g: Builder, out: Spec, x: Value, dim: Dims = None, *_: Any) -> Value:
    return _extreme(g, "ReduceMax", out, x, dim)


@lowers(aten.amin.default, aten.min.default)
def _min(g: Builder, out: Spec, x: Value, dim: Dims = None, *_: Any) -> Value:
    return _extreme(g, "ReduceMin", out, x, dim)


@lowers(aten.argmax.default)
def _argmax(g: Builder, out: Spec, x: Value, dim: int | None = None, *_: Any) -> Value:
    return _index_of_extreme(g, "ArgMax", out, x, dim)


@lowers(aten.argmin.default)
def _argmin(g: Builder, out: Spec, x: Value, dim: int | None = None, *_: Any) -> Value:
    return _index_of_extreme(g, "ArgMin", out, x, dim)


@lowers(aten.max.dim)
def _max_and_index(g: Builder, out: list[Spec], x: Value, dim: int, *_: Any) -> list[Value]:
    return [_max(g, out[0], x, dim), _argmax(g, out[1], x, dim)]


@lowers(aten.min.dim)
def _min_and_index(g: Builder, out: list[Spec], x: Value, dim: int, *_: Any) -> list[Value]:
    return [_min(g, out[0], x, dim), _argmin(g, out[1], x, dim)]


def _along_axis(g: Builder, op: str, out: Spec, x: Value, dim: int) -> Value:
    """A node that works along one axis, and keeps its input's shape."""
    x = at_least_1d(g, g.cast(x, out.compute_dtype))
    result = g.op(op, [x], x.shape, axis=x.axis(dim))
    return g.reshape(result, out.shape)


@lowers(aten._softmax.default)
def _softmax(g: Builder, out: Spec, x: Value, dim: int, half_to_float: bool) -> Value:
    return _along_axis(g, "Softmax", out, x, dim)


@lowers(aten._log_softmax.default)
def _log_softmax(g: Builder, out: Spec, x: Value, dim: int, half_to_float: bool) -> Value:
    return _along_axis(g, "LogSoftmax", out, x, dim)


@lowers(aten.native_layer_norm.default)
def _layer_norm(
    g: Builder,
    out: list[Spec],
    x: Value,
    normalized_shape: list[int],
    weight: Value | None,
    bias: Value | None,
    eps: float,
) -> list[Value]:
    dtype = out[0].compute_dtype
    require(dtype == torch.float32, "layer normalization in float64")
    x = g.cast(x, dtype)
    scale = g.full(normalized_shape, 1 if weight is None else weight, dtype)
    inputs = [x, scale]
    if bias is not None:
        inputs.append(g.cast(bias, dtype))
    outputs = [(spec.shape, dtype) for spec in out]
    return g.op_with_outputs(
        "LayerNormalization", inputs, outputs, axis=-len(normalized_shape), epsilon=float(eps)
    )
