"""Comparisons, logical and bitwise operators, and ``where``."""

from typing import Any

import torch

from benchbook._backend.lowering.builder import Builder
from benchbook._backend.lowering.registry import aten, lowers, require
from benchbook._backend.lowering.values import HALF_TYPES, Operand, Spec, Value


@lowers(aten.where.self)
def _where(g: Builder, out: Spec, condition: Value, x: Value, y: Value) -> Value:
    condition = g.cast(condition, torch.bool)
    return g.map("Where", condition, g.cast(x, out.dtype), g.cast(y, out.dtype))


def _compare(g: Builder, op: str, x: Value, y: Operand) -> Value:
    """Compare in the type that PyTorch would promote both operands to."""
    dtype = torch.result_type(_for_promotion(x), _for_promotion(y))
    require(not dtype.is_complex, "complex numbers")
    x = g.cast(x, dtype)
    y = g.cast(y, dtype)
    orders_booleans = dtype == torch.bool and op != "Equal"
    if dtype in HALF_TYPES or orders_booleans:
        x = g.cast(x, torch.float32)
        y = g.cast(y, torch.float32)
    return g.map(op, x, y)


def _for_promotion(operand: Operand) -> Any:
    """A stand-in for ``torch.result_type``, which looks at a tensor's type and rank."""
    if isinstance(operand, Value):
        return torch.empty([1] * operand.rank, dtype=operand.dtype, device="meta")
    return operand


def _lower_comparison(operator: Any, op: str) -> None:
    @lowers(operator.Tensor, operator.Scalar)
    def comparison(g: Builder, out: Spec, x: Value, y: Operand) -> Value:
        return _compare(g, op, x, y)


_lower_comparison(aten.eq, "Equal")
_lower_comparison(aten.lt, "Less")
_lower_comparison(aten.le, "LessOrEqual")
_lower_comparison(aten.gt, "Greater")
_lower_comparison(aten.ge, "GreaterOrEqual")


@lowers(aten.ne.Tensor, aten.ne.Scalar)
def _not_equal(g: Builder, out: Spec, x: Value, y: Operand) -> Value:
    return g.map("Not", _compare(g, "Equal", x, y))


def _lower_logic(op: str, *operators: Any) -> None:
    """Lower operators to ``op`` for booleans, and to its bitwise version for integers."""

    @lowers(*operators)
    def logic(g: Builder, out: Spec, *operands: Operand) -> Value:
        typed_op = op if out.dtype == torch.bool else f"Bitwise{op}"
        inputs = [g.cast(operand, out.dtype) for operand in operands]
        return g.map(typed_op, *inputs)


_lower_logic("Not", aten.logical_not.default, aten.bitwise_not.default)
_lower_logic("And", aten.logical_and.default, aten.bitwise_and.Tensor, aten.bitwise_and.Scalar)
_lower_logic("Or", aten.logical_or.default, aten.bitwise_or.Tensor, aten.bitwise_or.Scalar)
_lower_logic("Xor", aten.logical_xor.default, aten.bitwise_xor.Tensor, aten.bitwise_xor.Scalar)


@lowers(aten.isnan.default)
def _isnan(g: Builder, out: Spec, x: Value) -> Value:
    if not x.dtype.is_floating_point:
        return g.constant(False, torch.bool)
    return g.map("IsNaN", x)


@lowers(aten.isinf.default)
def _isinf(g: Builder, out: Spec, x: Value) -> Value:
    if not x.dtype.is_floating_point:
        return g.constant(False, torch.bool)
    return g.map("IsInf", x)
