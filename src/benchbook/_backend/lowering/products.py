"""Matrix products, with delayed transposes folded into them."""

from benchbook._backend.lowering.builder import Builder, Value
from benchbook._backend.lowering.pointwise import scaled
from benchbook._backend.lowering.registry import Spec, aten, lowers


def _operands(g: Builder, out: Spec, *matrices: Value) -> tuple[list[Value], dict[str, int]]:
    a, b = (g.cast(matrix, out.dtype) for matrix in matrices)
    # The CPU kernel would transpose a again for every 128 columns of b.
    if a.flipped and a.rank == 2 and b.shape[1] > 256 and not g.on_cuda:
        a = g.dense(a)
    flags = {"transA": int(a.flipped), "transB": int(b.flipped)}
    return [a.mT if a.flipped else a, b.mT if b.flipped else b], flags


@lowers(aten.mm.default, aten.bmm.default)
def _product(g: Builder, out: Spec, a: Value, b: Value) -> Value:
    if not out.dtype.is_floating_point:
        return g.op("MatMul", [a, b], out.shape)
    inputs, flags = _operands(g, out, a, b)
    return g.op("Gemm" if a.rank == 2 else "FusedMatMul", inputs, out.shape, None, **flags)


@lowers(aten.addmm.default)
def _addmm(
    g: Builder, out: Spec, bias: Value, a: Value, b: Value, beta: float = 1, alpha: float = 1
) -> Value:
    bias = g.cast(bias, out.dtype)
    if out.dtype.is_floating_point and alpha == beta == 1:
        inputs, flags = _operands(g, out, a, b)
        return g.op("Gemm", [*inputs, bias.compact], out.shape, None, **flags)
    result: Value = scaled(g, g.cast(_product(g, out, a, b), out.compute), alpha)
    return g.map("Add", result, scaled(g, g.cast(bias, out.compute), beta)) if beta else result
