"""Convolution and pooling, forward and backward."""

import math
from collections.abc import Sequence
from typing import Any

import torch

from benchbook._backend.lowering.builder import Builder, Value
from benchbook._backend.lowering.registry import Spec, aten, lowers, narrow, reduce, require


def _each(values: Sequence[int], count: int) -> list[int]:
    return list(values) * count if len(values) == 1 else list(values)


def _window(count: int, stride: Any, padding: Any, dilation: Any) -> dict[str, Any]:
    return {
        "strides": _each(stride, count),
        "pads": _each(padding, count) * 2,
        "dilations": _each(dilation, count),
    }


def _spread(g: Builder, x: Value, weight: Value, shape: Sequence[int], **window: Any) -> Value:
    """A transposed convolution, padded at the far end to the given shape."""
    sizes = zip(shape[2:], x.shape[2:], weight.shape[2:], strict=True)
    strides, pads, dilations = window["strides"], window["pads"], window["dilations"]
    extra = [
        size + 2 * pads[i] - (n - 1) * strides[i] - dilations[i] * (k - 1) - 1
        for i, (size, n, k) in enumerate(sizes)
    ]
    require(all(map(int.__lt__, extra, strides)), "output padding as large as the stride")
    return g.op("ConvTranspose", [x, weight], shape, output_padding=extra, **window)


@lowers(aten.convolution.default)
def _convolution(g: Builder, out: Spec, x: Value, weight: Value, bias: Any, *rest: Any) -> Value:
    stride, padding, dilation, transposed, _, groups = rest
    window = _window(x.rank - 2, stride, padding, dilation) | {"group": groups}
    if not transposed:
        return g.op("Conv", [x, weight, *([bias] if bias else [])], out.shape, **window)
    result = _spread(g, x, weight, out.shape, **window)
    if not bias:
        return result
    bias = g.reshape(g.cast(bias, out.compute), [*bias.shape, *[1] * (x.rank - 2)])
    return g.map("Add", g.cast(result, out.compute), bias)


@lowers(aten.convolution_backward.default)
def _convolution_backward(
    g: Builder, out: list[Spec | None], grad: Value, x: Value, weight: Value, *rest: Any
) -> list[Value | None]:
    _, stride, padding, dilation, transposed, _, groups, wanted = rest
    window = _window(x.rank - 2, stride, padding, dilation) | {"group": groups}
    results: list[Value | None] = [None] * 3
    if wanted[0] and transposed:
        full = _conv(g, grad, weight, **window)
        results[0] = _cropped(g, full, x.shape)
    elif wanted[0]:
        results[0] = _spread(g, grad, weight, x.shape, **window)
    if wanted[1]:
        image, kernel = (grad, x) if transposed else (x, grad)
        results[1] = _weight_gradient(g, image, kernel, weight.shape, window)
    if wanted[2] and out[2]:
        total = reduce(g, "ReduceSum", g.cast(grad, out[2].compute), [0, *range(2, grad.rank)])
        results[2] = g.reshape(total, out[2].shape)
    return results


def _conv(g: Builder, x: Value, kernel: Value, **window: Any) -> Value:
    strides, pads, dilations = window["strides"], window["pads"], window["dilations"]
    sizes = [
        (n + 2 * pads[i] - dilations[i] * (k - 1) - 1) // strides[i] + 1
        for i, (n, k) in enumerate(zip(x.shape[2:], kernel.shape[2:], strict=True))
    ]
    return g.op("Conv", [x, kernel], [x.shape[0], kernel.shape[0], *sizes], **window)


def _cropped(g: Builder, x: Value, shape: Sequence[int]) -> Value:
    for axis, size in enumerate(shape):
        x = narrow(g, x, axis, 0, size)
    return x


def _weight_gradient(
    g: Builder, x: Value, grad: Value, shape: Sequence[int], window: dict[str, Any]
) -> Value:
    """Convolve the input with the gradient, with batch and channels in each other's roles."""
    batch, channels, *sizes = x.shape
    groups, spatial = window["group"], range(2, x.rank)
    x = g.reshape(x, [batch, groups, channels // groups, *sizes])
    x = x.permute([2, 1, 0, *(axis + 1 for axis in spatial)])
    x = g.reshape(x, [channels // groups, groups * batch, *sizes])
    swapped = window | {"strides": window["dilations"], "dilations": window["strides"]}
    result = _conv(g, x, grad.permute([1, 0, *spatial]), **swapped)
    return _cropped(g, result.permute([1, 0, *spatial]), shape)


def _planes(g: Builder, x: Value) -> Value:
    """Each image plane as an item of its own, whether or not there is a batch axis."""
    return g.reshape(x, [math.prod(x.shape[:-2]), 1, *x.shape[-2:]])


@lowers(aten.max_pool2d_with_indices.default)
def _max_pool(
    g: Builder,
    out: list[Spec],
    x: Value,
    kernel_size: list[int],
    stride: Sequence[int] = (),
    padding: Sequence[int] = (0,),
    dilation: Sequence[int] = (1,),
    ceil_mode: bool = False,
) -> list[Value]:
    require(x.dtype.is_floating_point and not ceil_mode, "integers, or ceil_mode")
    require(set(dilation) == {1}, "dilation")
    require(not g.on_cuda, "the CUDA provider's pool can miss the maximum's place")
    x = _planes(g, g.cast(x, out[0].compute))
    shape = [*x.shape[:2], *out[0].shape[-2:]]
    window = _window(2, stride or kernel_size, padding, dilation)
    window["kernel_shape"] = _each(kernel_size, 2)
    # The runtime's pool skips NaN and -inf, so it only picks the place to read from.
    limit = torch.finfo(x.dtype).max
    ranks = g.map("Where", g.map("IsNaN", x), math.inf, g.map("Max", x, -limit / 2))
    _, places = g.outputs("MaxPool", [ranks], [(shape, None), (shape, torch.int64)], **window)
    values = g.op("Gather", [g.reshape(x, [math.prod(x.shape)]), places], shape)
    within = g.map("Mod", places, math.prod(x.shape[-2:]))
    return [g.reshape(value, out[0].shape) for value in (values, within)]


@lowers(aten.max_pool2d_with_indices_backward.default)
def _max_pool_backward(g: Builder, out: Spec, grad: Value, x: Value, *rest: Any) -> Value:
    planes = math.prod(x.shape[:-2])
    places, grad = (
        g.reshape(value, [planes, math.prod(grad.shape[-2:])])
        for value in (rest[-1], g.cast(grad, out.compute))
    )
    zeros = g.full([planes, math.prod(x.shape[-2:])], 0, out.compute)
    result = g.op("ScatterElements", [zeros, places, grad], zeros.shape, axis=1, reduction="add")
    return g.reshape(result, out.shape)


@lowers(aten.avg_pool2d.default)
def _average_pool(
    g: Builder,
    out: Spec,
    x: Value,
    kernel_size: list[int],
    stride: Sequence[int] = (),
    padding: Sequence[int] = (0,),
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Value:
    require(not ceil_mode and divisor_override is None, "ceil_mode or divisor_override")
    x, window = _planes(g, x), _window(2, stride or kernel_size, padding, [1])
    window |= {"kernel_shape": _each(kernel_size, 2), "count_include_pad": int(count_include_pad)}
    pooled = g.op("AveragePool", [x], [*x.shape[:2], *out.shape[-2:]], **window)
    return g.reshape(pooled, out.shape)
