"""Elementwise arithmetic."""

import math
from collections.abc import Callable
from typing import Any

import torch

from benchbook._backend.lowering.builder import Builder
from benchbook._backend.lowering.registry import aten, lowers, require
from benchbook._backend.lowering.values import Operand, Spec, Value

_Formula = Callable[..., Value]

# The operators that are one ONNX node each.
_ONE_NODE = {
    aten.abs.default: "Abs",
    aten.acos.default: "Acos",
    aten.acosh.default: "Acosh",
    aten.asin.default: "Asin",
    aten.asinh.default: "Asinh",
    aten.atan.default: "Atan",
    aten.atanh.default: "Atanh",
    aten.clamp_max.default: "Min",
    aten.clamp_max.Tensor: "Min",
    aten.clamp_min.default: "Max",
    aten.clamp_min.Tensor: "Max",
    aten.cos.default: "Cos",
    aten.cosh.default: "Cosh",
    aten.div.Scalar: "Div",
    aten.div.Tensor: "Div",
    aten.erf.default: "Erf",
    aten.exp.default: "Exp",
    aten.log.default: "Log",
    aten.maximum.default: "Max",
    aten.minimum.default: "Min",
    aten.neg.default: "Neg",
    aten.reciprocal.default: "Reciprocal",
    aten.sin.default: "Sin",
    aten.sinh.default: "Sinh",
    aten.sqrt.default: "Sqrt",
    aten.tan.default: "Tan",
    aten.tanh.default: "Tanh",
}


def formula(*operators: Any) -> Callable[[_Formula], _Formula]:
    """Lower these operators with ``function(g, *arguments)``, with tensors in the type to work in.

    The first argument becomes a tensor even if it is a number.
    """

    def register(function: _Formula) -> _Formula:
        @lowers(*operators)
        def lowering(g: Builder, out: Spec, first: Operand, *others: Any, **options: Any) -> Value:
            require(out.dtype != torch.bool, "arithmetic on booleans")
            dtype = out.compute_dtype
            cast_others = [_cast_if_tensor(g, other, dtype) for other in others]
            return function(g, g.cast(first, dtype), *cast_others, **options)

        return function

    return register


def _cast_if_tensor(g: Builder, argument: Any, dtype: torch.dtype) -> Any:
    return g.cast(argument, dtype) if isinstance(argument, Value) else argument


def _lower_to_one_node(operator: Any, op: str) -> None:
    @formula(operator)
    def one_node(g: Builder, *operands: Operand) -> Value:
        return g.map(op, *operands)


for _operator, _op in _ONE_NODE.items():
    _lower_to_one_node(_operator, _op)


def scaled(g: Builder, x: Value, factor: Operand) -> Value:
    """``x * factor``, with no node for a factor of 1."""
    if factor == 1:
        return x
    return g.map("Mul", x, factor)


def _times_alpha(g: Builder, y: Operand, alpha: float) -> Operand:
    if isinstance(y, Value):
        return scaled(g, y, alpha)
    return y * alpha


@formula(aten.add.Tensor, aten.add.Scalar)
def _add(g: Builder, x: Value, y: Operand, alpha: float = 1) -> Value:
    return g.map("Add", x, _times_alpha(g, y, alpha))


@formula(aten.sub.Tensor, aten.sub.Scalar)
def _sub(g: Builder, x: Value, y: Operand, alpha: float = 1) -> Value:
    return g.map("Sub", x, _times_alpha(g, y, alpha))


@lowers(aten.mul.Tensor, aten.mul.Scalar)
def _mul(g: Builder, out: Spec, x: Operand, y: Operand) -> Value:
    if out.dtype == torch.bool:
        return g.map("And", g.cast(x, torch.bool), g.cast(y, torch.bool))
    x = g.cast(x, out.compute_dtype)
    y = _cast_if_tensor(g, y, out.compute_dtype)
    return scaled(g, x, y)


@formula(aten.div.Tensor_mode, aten.div.Scalar_mode)
def _divide(g: Builder, x: Value, y: Operand, rounding_mode: str | None = None) -> Value:
    if x.dtype.is_floating_point:
        require(rounding_mode != "floor", "floor division of floats")
        quotient = g.map("Div", x, y)
        return _trunc(g, quotient) if rounding_mode == "trunc" else quotient

    _require_safe_divisor(y)
    quotient = g.map("Div", x, y)
    if rounding_mode == "trunc":
        return quotient
    # Div rounds towards zero, which is upwards for a negative quotient.
    was_rounded_up = g.map("Greater", g.map("Mul", quotient, y), x)
    return g.map("Sub", quotient, g.cast(was_rounded_up, x.dtype))


@formula(aten.remainder.Tensor, aten.remainder.Scalar)
def _remainder(g: Builder, x: Value, y: Operand) -> Value:
    """The remainder that has the divisor's sign, as Python's ``%`` gives."""
    if not x.dtype.is_floating_point:
        _require_safe_divisor(y)
        return g.map("Mod", x, y)
    divisor = g.cast(y, x.dtype)
    remainder = g.map("Mod", x, y, fmod=1)
    signs_differ = g.map("Less", g.map("Mul", _sign(g, remainder), _sign(g, divisor)), 0)
    return g.map("Where", signs_differ, g.map("Add", remainder, divisor), remainder)


@formula(aten.fmod.Tensor, aten.fmod.Scalar)
def _fmod(g: Builder, x: Value, y: Operand) -> Value:
    """The remainder that has the dividend's sign, as C's ``fmod`` gives."""
    if x.dtype.is_floating_point:
        return g.map("Mod", x, y, fmod=1)
    quotient = _divide(g, x, y, rounding_mode="trunc")
    return g.map("Sub", x, g.map("Mul", quotient, y))


def _require_safe_divisor(y: Operand) -> None:
    # PyTorch raises on an integer division by zero, where the runtime could crash.
    require(isinstance(y, int) and y > 0, "integer division by a tensor or a negative number")


@formula(aten.pow.Tensor_Scalar, aten.pow.Tensor_Tensor, aten.pow.Scalar)
def _pow(g: Builder, x: Value, y: Operand) -> Value:
    if y == 1:
        return x
    if y == 2:
        return g.map("Mul", x, x)
    if y == 3:
        return g.map("Mul", x, g.map("Mul", x, x))
    require(x.dtype.is_floating_point, "integer powers")
    if y == 0.5:
        return g.map("Sqrt", x)
    if not isinstance(y, Value) and y in (-0.5, -1, -2):
        return g.map("Reciprocal", _pow(g, x, -y))
    return g.map("Pow", x, y)


@formula(aten.rsqrt.default)
def _rsqrt(g: Builder, x: Value) -> Value:
    return g.map("Reciprocal", g.map("Sqrt", x))


@formula(aten.log2.default)
def _log2(g: Builder, x: Value) -> Value:
    return g.map("Div", g.map("Log", x), math.log(2))


@formula(aten.log10.default)
def _log10(g: Builder, x: Value) -> Value:
    return g.map("Div", g.map("Log", x), math.log(10))


@formula(aten.log1p.default)
def _log1p(g: Builder, x: Value) -> Value:
    one_plus_x = g.map("Add", x, 1)
    logarithm = g.map("Log", one_plus_x)
    # This ratio corrects for what rounding took from 1 + x.
    correction = g.map("Div", x, g.map("Sub", one_plus_x, 1))
    corrected = g.map("Mul", logarithm, correction)
    result = g.map("Where", g.map("Less", x, 1), corrected, logarithm)
    return g.map("Where", g.map("Equal", one_plus_x, 1), x, result)


@formula(aten.expm1.default)
def expm1(g: Builder, x: Value) -> Value:
    """``exp(x) - 1``, as ``tanh(x / 2) * (exp(x) + 1)``, which keeps its digits near zero."""
    tanh_of_half = g.map("Tanh", g.map("Mul", x, 0.5))
    exp_plus_one = g.map("Add", g.map("Exp", x), 1)
    return g.map("Mul", tanh_of_half, exp_plus_one)


@formula(aten.floor.default)
def _floor(g: Builder, x: Value) -> Value:
    return g.map("Floor", x) if x.dtype.is_floating_point else x


@formula(aten.ceil.default)
def _ceil(g: Builder, x: Value) -> Value:
    return g.map("Ceil", x) if x.dtype.is_floating_point else x


@formula(aten.round.default)
def _round(g: Builder, x: Value) -> Value:
    return g.map("Round", x) if x.dtype.is_floating_point else x


@formula(aten.trunc.default)
def _trunc(g: Builder, x: Value) -> Value:
    if not x.dtype.is_floating_point:
        return x
    return g.map("Where", g.map("Less", x, 0), g.map("Ceil", x), g.map("Floor", x))


@formula(aten.sign.default)
def _sign(g: Builder, x: Value) -> Value:
    is_positive = g.cast(g.map("Greater", x, 0), x.dtype)
    is_negative = g.cast(g.map("Less", x, 0), x.dtype)
    return g.map("Sub", is_positive, is_negative)


@formula(aten.clamp.default, aten.clamp.Tensor)
def clamp(g: Builder, x: Value, min: Operand | None = None, max: Operand | None = None) -> Value:
    if min is not None:
        x = g.map("Max", x, min)
    if max is not None:
        x = g.map("Min", x, max)
    return x
