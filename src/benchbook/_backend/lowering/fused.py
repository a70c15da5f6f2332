"""Operators that stand for several of ATen's: each one's meaning in PyTorch, and its lowering.

They are for float32 on the CPU. A weight is a vector along the last axis.
"""

import math
from collections.abc import Callable
from typing import Any, TypeVar

import torch
from torch import Tensor

from benchbook._backend.lowering.builder import Builder, Value
from benchbook._backend.lowering.registry import Spec, arange, narrow

_F = TypeVar("_F", bound=Callable[..., Any])

FUSED: dict[Any, Callable[..., Any]] = {}


def _lowers(operator: Callable[..., Tensor]) -> Callable[[_F], _F]:
    def register(lowering: _F) -> _F:
        FUSED[operator] = lowering
        return lowering

    return register


def rms_norm(x: Tensor, weight: Tensor, eps: float, inverse: bool = False) -> Tensor:
    """The normalized values or, with ``inverse``, the factor that normalizes each row."""
    factor = torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + eps)
    return factor if inverse else x * factor * weight


@_lowers(rms_norm)
def _rms_norm(
    g: Builder, out: Spec, x: Value, weight: Value, eps: float, inverse: bool = False
) -> Value:
    results = [(x.shape, x.dtype), (x.resized(-1, 1), x.dtype)]
    op = "SimplifiedLayerNormalization"
    return g.outputs(op, [x, weight], results, axis=-1, epsilon=float(eps))[inverse]


def rms_norm_by_weight(grad: Tensor, x: Tensor, factor: Tensor) -> Tensor:
    return (grad * x * factor).sum(list(range(x.ndim - 1)), keepdim=True)


def rms_norm_by_factor(grad: Tensor, x: Tensor, weight: Tensor) -> Tensor:
    return (grad * x * weight).sum(-1, keepdim=True)


@_lowers(rms_norm_by_weight)
@_lowers(rms_norm_by_factor)
def _weighted_sum(g: Builder, out: Spec, grad: Value, x: Value, weights: Value) -> Value:
    """Both gradients are sums of one product, which the builder then makes only once."""
    product = g.reshape(g.map("Mul", grad, x), (math.prod(x.shape[:-1]), x.shape[-1]))
    inputs = [g.reshape(weights, (1, math.prod(weights.shape))), product]
    sums = g.op("Gemm", inputs, (1, math.prod(out.shape)), transB=int(weights.rank == 1))
    return g.reshape(sums, out.shape)


def rms_norm_by_square(by_mean: Tensor, x: Tensor, count: int) -> Tensor:
    return by_mean / count * (x * 2)


@_lowers(rms_norm_by_square)
def _by_square(g: Builder, out: Spec, by_mean: Value, x: Value, count: int) -> Value:
    return g.map("Mul", x, g.map("Mul", by_mean, 2 / count))


def rotary_embedding(x: Tensor, cos: Tensor, sin: Tensor, back: bool) -> Tensor:
    """``x`` is by batch, head and position. Each half of an angle's last axis is the same."""
    first, second = x.chunk(2, -1)
    return x * cos + torch.cat([-second, first], -1) * (-sin if back else sin)


@_lowers(rotary_embedding)
def _rotary(g: Builder, out: Spec, x: Value, cos: Value, sin: Value, back: bool) -> Value:
    batch, heads, length, size = x.shape
    rows = cos.shape[0] * length
    cos, sin = (g.reshape(narrow(g, t, -1, 0, size // 2), (rows, size // 2)) for t in (cos, sin))
    places = g.expand(g.reshape(arange(g, rows), (rows // length, length)), (batch, length))
    tables = [places, cos, g.map("Neg", sin) if back else sin]
    if x.order != (0, 2, 1, 3):
        return g.op("RotaryEmbedding", [x, *tables], x.shape)
    # The kernel takes the heads within the positions too, which saves moving them.
    flat = g.reshape(x.permute(x.order), (batch, length, heads * size))
    turned = g.op("RotaryEmbedding", [flat, *tables], flat.shape)
    return g.reshape(turned, (batch, length, heads, size)).permute(x.order)
