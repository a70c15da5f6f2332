"""Operators that stand for several of ATen's: each one's meaning in PyTorch, and its lowering.

They are for float32 on the CPU. A weight is a vector along the last axis. A name with ``by``
is a part of the backward pass: ``rms_norm_by_weight`` is the gradient with respect to the weight.
"""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from benchbook._backend.lowering.builder import Builder
from benchbook._backend.lowering.common import arange, narrow
from benchbook._backend.lowering.registry import lowers
from benchbook._backend.lowering.values import Spec, Value

#: The lowering of each fused operator.
FUSED: dict[Any, Callable[..., Any]] = {}

# Swaps the axes of heads and positions, and so is its own inverse.
_HEADS_WITHIN_POSITIONS = (0, 2, 1, 3)


def rms_norm(x: Tensor, weight: Tensor, eps: float, factor_only: bool = False) -> Tensor:
    """The normalized values or, with ``factor_only``, the factor that normalizes each row."""
    factor = torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + eps)
    return factor if factor_only else x * factor * weight


@lowers(rms_norm, table=FUSED)
def _rms_norm(
    g: Builder, out: Spec, x: Value, weight: Value, eps: float, factor_only: bool = False
) -> Value:
    outputs = [(x.shape, x.dtype), (x.shape_with(-1, 1), x.dtype)]
    normalized, factor = g.op_with_outputs(
        "SimplifiedLayerNormalization", [x, weight], outputs, axis=-1, epsilon=float(eps)
    )
    return factor if factor_only else normalized


def rms_norm_by_weight(grad: Tensor, x: Tensor, factor: Tensor) -> Tensor:
    """The gradient of the weight."""
    all_but_last = list(range(x.ndim - 1))
    return (grad * x * factor).sum(all_but_last, keepdim=True)


def rms_norm_by_factor(grad: Tensor, x: Tensor, weight: Tensor) -> Tensor:
    """The gradient of each row's factor."""
    return (grad * x * weight).sum(-1, keepdim=True)


@lowers(rms_norm_by_weight, rms_norm_by_factor, table=FUSED)
def _weighted_sum(g: Builder, out: Spec, grad: Value, x: Value, coefficients: Value) -> Value:
    """Both gradients are weighted sums of ``grad * x``, which the builder then makes only once."""
    *leading, width = x.shape
    terms = g.reshape(g.map("Mul", grad, x), (math.prod(leading), width))
    # The weight, a vector, sums along each row. The factors sum down each column.
    sums_along_rows = coefficients.rank == 1
    coefficients = g.reshape(coefficients, (1, math.prod(coefficients.shape)))
    shape = (1, math.prod(out.shape))
    sums = g.op("Gemm", [coefficients, terms], shape, transB=int(sums_along_rows))
    return g.reshape(sums, out.shape)


def rms_norm_by_square(grad_mean: Tensor, x: Tensor, count: int) -> Tensor:
    """The gradient that reaches ``x`` through the mean of its ``count`` squares."""
    return grad_mean / count * (x * 2)


@lowers(rms_norm_by_square, table=FUSED)
def _rms_norm_by_square(g: Builder, out: Spec, grad_mean: Value, x: Value, count: int) -> Value:
    row_scale = g.map("Mul", grad_mean, 2 / count)
    return g.map("Mul", x, row_scale)


def rotary_embedding(x: Tensor, cos: Tensor, sin: Tensor, backward: bool) -> Tensor:
    """Rotate ``x``, which is by batch, head and position. ``backward`` rotates the other way.

    The two halves of the last axis of ``cos`` are the same, and so are those of ``sin``.
    """
    first, second = x.chunk(2, -1)
    if backward:
        sin = -sin
    return x * cos + torch.cat([-second, first], -1) * sin


@lowers(rotary_embedding, table=FUSED)
def _rotary_embedding(
    g: Builder, out: Spec, x: Value, cos: Value, sin: Value, backward: bool
) -> Value:
    batch, heads, length, head_size = x.shape
    half = head_size // 2
    # The kernel looks each position's angles up in a table, which has only their first half.
    angle_batch = cos.shape[0]
    rows = angle_batch * length
    cos = g.reshape(narrow(g, cos, -1, 0, half), (rows, half))
    sin = g.reshape(narrow(g, sin, -1, 0, half), (rows, half))
    positions = g.reshape(arange(g, rows), (angle_batch, length))
    positions = g.expand(positions, (batch, length))
    if backward:
        sin = g.map("Neg", sin)
    if x.order != _HEADS_WITHIN_POSITIONS:
        return g.op("RotaryEmbedding", [x, positions, cos, sin], x.shape)

    # The kernel takes the heads within the positions too, which saves moving them.
    flat = g.reshape(x.permute(_HEADS_WITHIN_POSITIONS), (batch, length, heads * head_size))
    rotated = g.op("RotaryEmbedding", [flat, positions, cos, sin], flat.shape)
    return g.reshape(rotated, (batch, length, heads, head_size)).permute(_HEADS_WITHIN_POSITIONS)
