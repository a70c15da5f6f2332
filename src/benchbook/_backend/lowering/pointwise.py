"""Elementwise arithmetic, comparisons, logic and activations."""

import math
from collections.abc import Callable
from typing import Any

import torch

from benchbook._backend.lowering.builder import HALVES, Builder, Operand, Value
from benchbook._backend.lowering.registry import Spec, aten, lowers, require

_Formula = Callable[..., Value]


def _formula(*operators: Any) -> Callable[[_Formula], _Formula]:
    """Register ``formula(g, *arguments)``, with its tensors in the type to work in."""

    def register(formula: _Formula) -> _Formula:
        @lowers(*operators)
        def lowering(g: Builder, out: Spec, *arguments: Any, **options: Any) -> Value:
            require(out.dtype != torch.bool, "arithmetic on booleans")
            first, *rest = arguments
            rest = [g.cast(a, out.compute) if isinstance(a, Value) else a for a in rest]
            return formula(g, g.cast(first, out.compute), *rest, **options)

        return formula

    return register


def _node(op: str) -> _Formula:
    return lambda g, *operands: g.map(op, *operands)


for _name in "Abs Acos Acosh Asin Asinh Atan Atanh Cos Cosh Erf Exp Log Neg".split():  # noqa: SIM905
    _formula(getattr(aten, _name.lower()).default)(_node(_name))
for _name in ("Reciprocal", "Sin", "Sinh", "Sqrt", "Tan", "Tanh"):
    _formula(getattr(aten, _name.lower()).default)(_node(_name))
_formula(aten.div.Tensor, aten.div.Scalar)(_node("Div"))
_formula(aten.maximum.default, aten.clamp_min.default, aten.clamp_min.Tensor)(_node("Max"))
_formula(aten.minimum.default, aten.clamp_max.default, aten.clamp_max.Tensor)(_node("Min"))
_formula(aten.relu.default)(lambda g, x: g.map("Max", x, 0))
_formula(aten.rsqrt.default)(lambda g, x: g.map("Reciprocal", g.map("Sqrt", x)))
_formula(aten.log2.default)(lambda g, x: g.map("Div", g.map("Log", x), math.log(2)))
_formula(aten.log10.default)(lambda g, x: g.map("Div", g.map("Log", x), math.log(10)))
_formula(aten.silu.default)(lambda g, x: g.map("QuickGelu", x, alpha=1.0))


def _rounding(op: str) -> _Formula:
    return lambda g, x: g.map(op, x) if x.dtype.is_floating_point else x


_formula(aten.floor.default)(_rounding("Floor"))
_formula(aten.ceil.default)(_rounding("Ceil"))
_formula(aten.round.default)(_rounding("Round"))


@_formula(aten.trunc.default)
def _trunc(g: Builder, x: Value) -> Value:
    if not x.dtype.is_floating_point:
        return x
    return g.map("Where", g.map("Less", x, 0), g.map("Ceil", x), g.map("Floor", x))


@_formula(aten.sign.default)
def _sign(g: Builder, x: Value) -> Value:
    return g.map("Sub", *(g.cast(g.map(op, x, 0), x.dtype) for op in ("Greater", "Less")))


def scaled(g: Builder, x: Operand, factor: Operand) -> Any:
    if not isinstance(x, Value) and not isinstance(factor, Value):
        return x * factor
    return x if factor == 1 else g.map("Mul", x, factor)


@lowers(aten.mul.Tensor, aten.mul.Scalar)
def _mul(g: Builder, out: Spec, x: Operand, y: Operand) -> Any:
    if out.dtype == torch.bool:
        return g.map("And", g.cast(x, out.dtype), g.cast(y, out.dtype))
    return scaled(g, g.cast(x, out.compute), g.cast(y, out.compute) if isinstance(y, Value) else y)


@_formula(aten.add.Tensor, aten.add.Scalar)
def _add(g: Builder, x: Value, y: Operand, alpha: float = 1) -> Value:
    return g.map("Add", x, scaled(g, y, alpha))


@_formula(aten.sub.Tensor, aten.sub.Scalar)
def _sub(g: Builder, x: Value, y: Operand, alpha: float = 1) -> Value:
    return g.map("Sub", x, scaled(g, y, alpha))


def _require_safe_divisor(y: Operand) -> None:
    # PyTorch raises on an integer division by zero, where the runtime could crash.
    require(isinstance(y, int) and y > 0, "integer division by a tensor or a negative number")


@_formula(aten.remainder.Tensor, aten.remainder.Scalar)
def _remainder(g: Builder, x: Value, y: Operand) -> Value:
    if not x.dtype.is_floating_point:
        _require_safe_divisor(y)
        return g.map("Mod", x, y)
    y, rest = g.cast(y, x.dtype), g.map("Mod", x, y, fmod=1)
    opposed = g.map("Less", g.map("Mul", _sign(g, rest), _sign(g, y)), 0)
    return g.map("Where", opposed, g.map("Add", rest, y), rest)


@_formula(aten.fmod.Tensor, aten.fmod.Scalar)
def _fmod(g: Builder, x: Value, y: Operand) -> Value:
    if x.dtype.is_floating_point:
        return g.map("Mod", x, y, fmod=1)
    return g.map("Sub", x, g.map("Mul", _divide(g, x, y, "trunc"), y))


@_formula(aten.div.Tensor_mode, aten.div.Scalar_mode)
def _divide(g: Builder, x: Value, y: Operand, rounding_mode: str | None = None) -> Value:
    if x.dtype.is_floating_point:
        require(rounding_mode != "floor", "floor division of floats")
        return _trunc(g, g.map("Div", x, y)) if rounding_mode else g.map("Div", x, y)
    _require_safe_divisor(y)
    quotient = g.map("Div", x, y)
    if rounding_mode == "trunc":
        return quotient
    return g.map("Sub", quotient, g.cast(g.map("Greater", g.map("Mul", quotient, y), x), x.dtype))


@_formula(aten.pow.Tensor_Scalar, aten.pow.Tensor_Tensor, aten.pow.Scalar)
def _pow(g: Builder, x: Value, y: Operand) -> Value:
    if y in (1, 2, 3):
        return x if y == 1 else g.map("Mul", x, x if y == 2 else g.map("Mul", x, x))
    require(x.dtype.is_floating_point, "integer powers")
    if y in (-0.5, -1, -2):
        assert not isinstance(y, Value)
        return g.map("Reciprocal", _pow(g, x, -y))
    return g.map("Sqrt", x) if y == 0.5 else g.map("Pow", x, y)


@_formula(aten.log1p.default)
def _log1p(g: Builder, x: Value) -> Value:
    # The ratio corrects for what rounding took from 1 + x.
    u = g.map("Add", x, 1)
    near_zero = g.map("Mul", g.map("Log", u), g.map("Div", x, g.map("Sub", u, 1)))
    result = g.map("Where", g.map("Less", x, 1), near_zero, g.map("Log", u))
    return g.map("Where", g.map("Equal", u, 1), x, result)


@_formula(aten.expm1.default)
def _expm1(g: Builder, x: Value) -> Value:
    return g.map("Mul", g.map("Tanh", g.map("Mul", x, 0.5)), g.map("Add", g.map("Exp", x), 1))


@_formula(aten.sigmoid.default)
def _sigmoid(g: Builder, x: Value) -> Value:
    # The runtime's own Sigmoid is flat below -18, where a logarithm would tell.
    return g.map("Reciprocal", g.map("Add", g.map("Exp", g.map("Neg", x)), 1))


@_formula(aten.silu_backward.default)
def _silu_backward(g: Builder, grad: Value, x: Value) -> Value:
    s = g.map("Sigmoid", x)
    y = g.map("Mul", x, s)
    return g.map("Mul", grad, g.map("Add", s, g.map("Sub", y, g.map("Mul", y, s))))


@_formula(aten.gelu.default)
def _gelu(g: Builder, x: Value, approximate: str = "none") -> Value:
    return g.map("Gelu", x, approximate=approximate)


@_formula(aten.leaky_relu.default)
def _leaky_relu(g: Builder, x: Value, negative_slope: float = 0.01) -> Value:
    return g.map("Where", g.map("Greater", x, 0), x, g.map("Mul", x, negative_slope))


@_formula(aten.elu.default)
def _elu(g: Builder, x: Value, alpha: float = 1, scale: float = 1, input_scale: float = 1) -> Value:
    below = scaled(g, _expm1(g, scaled(g, x, input_scale)), alpha * scale)
    return g.map("Where", g.map("Greater", x, 0), scaled(g, x, scale), below)


@_formula(aten.clamp.default, aten.clamp.Tensor)
def _clamp(g: Builder, x: Value, min: Operand | None = None, max: Operand | None = None) -> Value:
    x = x if min is None else g.map("Max", x, min)
    return x if max is None else g.map("Min", x, max)


@_formula(aten.hardtanh.default)
def _hardtanh(g: Builder, x: Value, min_val: float = -1, max_val: float = 1) -> Value:
    return _clamp(g, x, min_val, max_val)


@lowers(aten.where.self)
def _where(g: Builder, out: Spec, condition: Value, x: Value, y: Value) -> Value:
    return g.map("Where", g.cast(condition, torch.bool), g.cast(x, out.dtype), g.cast(y, out.dtype))


def _comparison(op: str, negated: bool) -> _Formula:
    def lowering(g: Builder, out: Spec, x: Value, y: Operand) -> Value:
        like: list[Any] = [
            torch.empty([1] * v.rank, dtype=v.dtype, device="meta") if isinstance(v, Value) else v
            for v in (x, y)
        ]
        dtype = torch.result_type(*like)
        require(not dtype.is_complex, "complex numbers")
        operands = [g.cast(x, dtype), g.cast(y, dtype)]
        if dtype in HALVES or (dtype == torch.bool and op != "Equal"):
            operands = [g.cast(operand, torch.float32) for operand in operands]
        result = g.map(op, *operands)
        return g.map("Not", result) if negated else result

    return lowering


for _name, _op in {
    "eq": "Equal",
    "ne": "Equal",
    "lt": "Less",
    "le": "LessOrEqual",
    "gt": "Greater",
    "ge": "GreaterOrEqual",
}.items():
    lowers(getattr(aten, _name).Tensor, getattr(aten, _name).Scalar)(
        _comparison(_op, _name == "ne")
    )


def _logic(op: str) -> _Formula:
    def lowering(g: Builder, out: Spec, *operands: Operand) -> Value:
        name = op if out.dtype == torch.bool else f"Bitwise{op}"
        return g.map(name, *(g.cast(operand, out.dtype) for operand in operands))

    return lowering


lowers(aten.logical_not.default, aten.bitwise_not.default)(_logic("Not"))
for _op in ("And", "Or", "Xor"):
    _logical, _bitwise = (getattr(aten, f"{kind}_{_op.lower()}") for kind in ("logical", "bitwise"))
    lowers(_logical.default, _bitwise.Tensor, _bitwise.Scalar)(_logic(_op))


def _test(op: str) -> _Formula:
    return lambda g, out, x: (
        g.map(op, x) if x.dtype.is_floating_point else g.constant(False, torch.bool)
    )


lowers(aten.isnan.default)(_test("IsNaN"))
lowers(aten.isinf.default)(_test("IsInf"))
