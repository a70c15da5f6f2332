"""Sums, extremes, softmax and normalization."""

import math
from collections.abc import Callable
from typing import Any

import torch

from benchbook._backend.lowering.builder import Builder, Value
from benchbook._backend.lowering.registry import Spec, aten, lowers, narrow, reduce, require


def _count(x: Value, reduced: Value) -> int:
    return math.prod(x.shape) // math.prod(reduced.shape)


def _mean(g: Builder, x: Value, dims: Any) -> Value:
    total = reduce(g, "ReduceSum", x, dims)
    return g.map("Div", total, _count(x, total))


@lowers(aten.sum.default, aten.sum.dim_IntList)
def _sum(g: Builder, out: Spec, x: Value, dim: Any = None, *_: Any, **__: Any) -> Value:
    x = g.cast(g.cast(x, out.dtype), out.compute)
    if out.dtype.is_floating_point:
        return g.reshape(reduce(g, "ReduceSum", x, dim), out.shape)
    # The runtime sums integers as doubles, which would round large ones.
    x = g.cast(x, torch.int64)
    for axis in [x.axis(d) for d in dim or range(x.rank) if x.rank]:
        running = g.op("CumSum", [x, g.constant(axis)], x.shape)
        x = narrow(g, running, axis, x.shape[axis] - 1, 1)
    return g.reshape(x, out.shape)


@lowers(aten.mean.default, aten.mean.dim)
def _average(g: Builder, out: Spec, x: Value, dim: Any = None, *_: Any, **__: Any) -> Value:
    return g.reshape(_mean(g, g.cast(x, out.compute), dim), out.shape)


@lowers(aten.prod.default, aten.prod.dim_int)
def _prod(g: Builder, out: Spec, x: Value, dim: Any = None, *_: Any, **__: Any) -> Value:
    require(out.dtype.is_floating_point, "a product of integers")
    return g.reshape(reduce(g, "ReduceProd", g.cast(x, out.compute), dim), out.shape)


@lowers(aten.var_mean.correction)
def _var_mean(
    g: Builder, out: list[Spec], x: Value, dim: Any = None, correction: Any = None, **_: Any
) -> list[Value]:
    x = g.cast(x, out[0].compute)
    mean = _mean(g, x, dim)
    centred = g.map("Sub", x, mean)
    squares = reduce(g, "ReduceSum", g.map("Mul", centred, centred), dim)
    freedom = max(0, _count(x, mean) - (1 if correction is None else correction))
    return [g.reshape(value, out[0].shape) for value in (g.map("Div", squares, freedom), mean)]


@lowers(aten.var.correction)
def _var(g: Builder, out: Spec, *arguments: Any, **options: Any) -> Value:
    return _var_mean(g, [out], *arguments, **options)[0]


def _any(g: Builder, x: Value, dim: Any) -> Value:
    flags = g.cast(g.cast(x, torch.bool), torch.int32)
    return g.cast(reduce(g, "ReduceMax", flags, dim), torch.bool)


@lowers(aten.any.default, aten.any.dim, aten.any.dims)
def _any_of(g: Builder, out: Spec, x: Value, dim: Any = None, *_: Any) -> Value:
    return g.cast(x, torch.bool) if dim == [] else g.reshape(_any(g, x, dim), out.shape)


def _ordered(g: Builder, x: Value) -> Value:
    return g.cast(x, torch.int32) if x.dtype == torch.bool else x


def _require_exact_order(g: Builder, x: Value) -> None:
    rounded = g.on_cuda and x.dtype in (torch.int32, torch.int64)
    require(not rounded, "the CUDA provider reduces integers as floats")


def _extreme(which: str) -> Callable[..., Value]:
    def lowering(g: Builder, out: Spec, x: Value, dim: Any = None, *_: Any) -> Value:
        _require_exact_order(g, x)
        x = _ordered(g, g.cast(x, out.compute))
        result = reduce(g, f"Reduce{which}", x, dim)
        if x.dtype.is_floating_point:  # The runtime may skip a NaN, which PyTorch spreads.
            result = g.map("Where", _any(g, g.map("IsNaN", x), dim), math.nan, result)
        return g.reshape(result, out.shape)

    return lowering


def _position(which: str) -> Callable[..., Value]:
    def lowering(g: Builder, out: Spec, x: Value, dim: int | None = None, *_: Any) -> Value:
        _require_exact_order(g, x)
        if dim is None or not x.rank:
            x, dim = g.reshape(_ordered(g, x), [math.prod(x.shape)]), 0
        shape, axis = x.resized(dim, 1), x.axis(dim)
        result = g.op(f"Arg{which}", [_ordered(g, x)], shape, torch.int64, axis=axis)
        if x.dtype.is_floating_point:
            nans = g.cast(g.map("IsNaN", x), torch.int32)
            first = g.op("ArgMax", [nans], shape, torch.int64, axis=axis)
            result = g.map("Where", _any(g, nans, dim), first, result)
        return g.reshape(result, out.shape)

    return lowering


def _both(which: str) -> Callable[..., list[Value]]:
    return lambda g, out, *arguments: [
        _extreme(which)(g, out[0], *arguments),
        _position(which)(g, out[1], *arguments),
    ]


lowers(aten.amax.default, aten.max.default)(_extreme("Max"))
lowers(aten.amin.default, aten.min.default)(_extreme("Min"))
lowers(aten.argmax.default)(_position("Max"))
lowers(aten.argmin.default)(_position("Min"))
lowers(aten.max.dim)(_both("Max"))
lowers(aten.min.dim)(_both("Min"))


@lowers(aten.cumsum.default)
def _cumsum(g: Builder, out: Spec, x: Value, dim: int, **_: Any) -> Value:
    x = g.cast(g.cast(x, out.dtype), out.compute)
    if not x.rank:
        return x
    # PyTorch's running sum of floats is a double, so rounding does not build up.
    x = g.cast(x, torch.float64) if x.dtype.is_floating_point else x
    return g.op("CumSum", [x, g.constant(x.axis(dim))], x.shape)


def _softmax(op: str) -> Callable[..., Value]:
    def lowering(g: Builder, out: Spec, x: Value, dim: int, half_to_float: bool) -> Value:
        x = g.reshape(g.cast(x, out.compute), x.shape or [1])
        return g.reshape(g.op(op, [x], x.shape, axis=x.axis(dim)), out.shape)

    return lowering


lowers(aten._softmax.default)(_softmax("Softmax"))
lowers(aten._log_softmax.default)(_softmax("LogSoftmax"))


@lowers(aten.native_layer_norm.default)
def _layer_norm(
    g: Builder,
    out: list[Spec],
    x: Value,
    shape: list[int],
    weight: Value | None,
    bias: Value | None,
    eps: float,
) -> list[Value]:
    dtype = out[0].compute
    require(dtype == torch.float32, "layer normalization in float64")
    inputs = [g.cast(x, dtype), g.full(shape, weight or 1, dtype)]
    inputs += [g.cast(bias, dtype)] if bias else []
    results = [(spec.shape, dtype) for spec in out]
    return g.outputs("LayerNormalization", inputs, results, axis=-len(shape), epsilon=float(eps))
