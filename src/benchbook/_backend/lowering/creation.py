"""Tensors that are made from numbers: constants and ranges."""

from typing import Any

import torch

from benchbook._backend.lowering.builder import Builder
from benchbook._backend.lowering.common import arange
from benchbook._backend.lowering.registry import aten, lowers
from benchbook._backend.lowering.values import Operand, Spec, Value


@lowers(aten.full.default, aten.full_like.default, aten.fill.Scalar)
def _full(g: Builder, out: Spec, size_or_tensor: Any, fill: Operand, **_: Any) -> Value:
    return g.cast(fill, out.dtype)


@lowers(aten.scalar_tensor.default)
def _scalar_tensor(g: Builder, out: Spec, value: Operand, **_: Any) -> Value:
    return g.cast(value, out.dtype)


@lowers(aten.empty_permuted.default)
def _empty(g: Builder, out: Spec, *_: Any, **__: Any) -> Value:
    return g.constant(0, out.dtype)


@lowers(aten.arange.default)
def _arange_from_zero(g: Builder, out: Spec, end: float, **_: Any) -> Value:
    return arange(g, out.shape[0])


@lowers(aten.arange.start, aten.arange.start_step)
def _arange(g: Builder, out: Spec, start: float, end: float, step: float = 1, **_: Any) -> Value:
    counts = arange(g, out.shape[0])
    if start == 0 and step == 1:
        return counts
    widest = torch.float64 if out.dtype.is_floating_point else torch.int64
    offsets = g.map("Mul", g.cast(counts, widest), step)
    return g.map("Add", offsets, start)
