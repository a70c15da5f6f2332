"""Activation functions."""

from benchbook._backend.lowering.builder import Builder
from benchbook._backend.lowering.pointwise import clamp, expm1, formula, scaled
from benchbook._backend.lowering.registry import aten
from benchbook._backend.lowering.values import Value


@formula(aten.relu.default)
def _relu(g: Builder, x: Value) -> Value:
    return g.map("Max", x, 0)


@formula(aten.leaky_relu.default)
def _leaky_relu(g: Builder, x: Value, negative_slope: float = 0.01) -> Value:
    return g.map("Where", g.map("Greater", x, 0), x, g.map("Mul", x, negative_slope))


@formula(aten.elu.default)
def _elu(g: Builder, x: Value, alpha: float = 1, scale: float = 1, input_scale: float = 1) -> Value:
    curve = expm1(g, scaled(g, x, input_scale))
    below_zero = scaled(g, curve, alpha * scale)
    return g.map("Where", g.map("Greater", x, 0), scaled(g, x, scale), below_zero)


@formula(aten.hardtanh.default)
def _hardtanh(g: Builder, x: Value, min_val: float = -1, max_val: float = 1) -> Value:
    return clamp(g, x, min_val, max_val)


@formula(aten.gelu.default)
def _gelu(g: Builder, x: Value, approximate: str = "none") -> Value:
    return g.map("Gelu", x, approximate=approximate)


@formula(aten.sigmoid.default)
def _sigmoid(g: Builder, x: Value) -> Value:
    # The runtime's own Sigmoid is flat below -18, where a logarithm would tell.
    exp_of_negative = g.map("Exp", g.map("Neg", x))
    return g.map("Reciprocal", g.map("Add", exp_of_negative, 1))


@formula(aten.silu.default)
def _silu(g: Builder, x: Value) -> Value:
    # QuickGelu is x * sigmoid(alpha * x).
    return g.map("QuickGelu", x, alpha=1.0)


@formula(aten.silu_backward.default)
def _silu_backward(g: Builder, grad: Value, x: Value) -> Value:
    """The slope of SiLU is ``sigmoid + silu * (1 - sigmoid)``."""
    sigmoid = g.map("Sigmoid", x)
    silu = g.map("Mul", x, sigmoid)
    second_term = g.map("Sub", silu, g.map("Mul", silu, sigmoid))
    slope = g.map("Add", sigmoid, second_term)
    return g.map("Mul", grad, slope)
