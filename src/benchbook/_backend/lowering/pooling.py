"""Max pooling and average pooling, in two dimensions."""

import math
from collections.abc import Sequence
from typing import Any

import torch

from benchbook._backend.lowering.builder import Builder
from benchbook._backend.lowering.convolution import Window, per_axis
from benchbook._backend.lowering.registry import aten, lowers, require
from benchbook._backend.lowering.values import Spec, Value


def _as_planes(g: Builder, x: Value) -> Value:
    """Each image plane as a batch item of its own, whether or not there is a batch axis."""
    *leading, height, width = x.shape
    return g.reshape(x, [math.prod(leading), 1, height, width])


def _pool_attributes(
    kernel_size: Sequence[int], stride: Sequence[int], padding: Sequence[int]
) -> dict[str, Any]:
    window = Window.of(2, stride or kernel_size, padding, dilation=[1])
    return window.attributes() | {"kernel_shape": per_axis(kernel_size, 2)}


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
    result = out[0]
    x = _as_planes(g, g.cast(x, result.compute_dtype))
    shape = [*x.shape[:2], *result.shape[-2:]]

    # The runtime's pool skips NaN and -inf, so it only picks the place to read from.
    lowest = -torch.finfo(x.dtype).max / 2
    comparable = g.map("Where", g.map("IsNaN", x), math.inf, g.map("Max", x, lowest))
    outputs = [(shape, None), (shape, torch.int64)]
    attributes = _pool_attributes(kernel_size, stride, padding)
    _, flat_indices = g.op_with_outputs("MaxPool", [comparable], outputs, **attributes)

    flat_x = g.reshape(x, [math.prod(x.shape)])
    maxima = g.op("Gather", [flat_x, flat_indices], shape)
    # ONNX counts through the whole tensor, and PyTorch within each plane.
    indices = g.map("Mod", flat_indices, math.prod(x.shape[-2:]))
    return [g.reshape(maxima, result.shape), g.reshape(indices, result.shape)]


@lowers(aten.max_pool2d_with_indices_backward.default)
def _max_pool_backward(
    g: Builder,
    out: Spec,
    grad: Value,
    x: Value,
    kernel_size: list[int],
    stride: list[int],
    padding: list[int],
    dilation: list[int],
    ceil_mode: bool,
    indices: Value,
) -> Value:
    """Add each gradient to the place in its plane that the maximum came from."""
    planes = math.prod(x.shape[:-2])
    pooled_shape = [planes, math.prod(grad.shape[-2:])]
    grad = g.cast(grad, out.compute_dtype)
    indices = g.reshape(indices, pooled_shape)
    grad = g.reshape(grad, pooled_shape)
    zeros = g.full([planes, math.prod(x.shape[-2:])], 0, out.compute_dtype)
    result = g.op("ScatterElements", [zeros, indices, grad], zeros.shape, axis=1, reduction="add")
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
    x = _as_planes(g, x)
    attributes = _pool_attributes(kernel_size, stride, padding)
    attributes["count_include_pad"] = int(count_include_pad)
    pooled = g.op("AveragePool", [x], [*x.shape[:2], *out.shape[-2:]], **attributes)
    return g.reshape(pooled, out.shape)
