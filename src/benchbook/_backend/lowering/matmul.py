"""Matrix multiplications, with delayed transposes folded into them."""

from typing import Any

from benchbook._backend.lowering.builder import Builder
from benchbook._backend.lowering.pointwise import scaled
from benchbook._backend.lowering.registry import aten, lowers
from benchbook._backend.lowering.values import Spec, Value


def _as_stored(g: Builder, out: Spec, a: Value, b: Value) -> tuple[list[Value], dict[str, Any]]:
    """Both matrices as they lie in memory, and the attributes that have a kernel transpose them."""
    a = g.cast(a, out.dtype)
    b = g.cast(b, out.dtype)
    # The CPU kernel would transpose a again for every 128 columns of b.
    if a.is_column_major and a.rank == 2 and b.shape[1] > 256 and not g.on_cuda:
        a = g.materialize(a)
    transposes = {"transA": int(a.is_column_major), "transB": int(b.is_column_major)}
    matrices = [matrix.mT if matrix.is_column_major else matrix for matrix in (a, b)]
    return matrices, transposes


@lowers(aten.mm.default, aten.bmm.default)
def _matmul(g: Builder, out: Spec, a: Value, b: Value) -> Value:
    if not out.dtype.is_floating_point:
        return g.op("MatMul", [a, b], out.shape)
    matrices, transposes = _as_stored(g, out, a, b)
    op = "Gemm" if a.rank == 2 else "FusedMatMul"
    return g.op(op, matrices, out.shape, **transposes)


@lowers(aten.addmm.default)
def _addmm(
    g: Builder, out: Spec, bias: Value, a: Value, b: Value, beta: float = 1, alpha: float = 1
) -> Value:
    """``beta * bias + alpha * (a @ b)``."""
    bias = g.cast(bias, out.dtype)
    if out.dtype.is_floating_point and alpha == 1 and beta == 1:
        matrices, transposes = _as_stored(g, out, a, b)
        return g.op("Gemm", [*matrices, bias.unbroadcast], out.shape, **transposes)

    result = g.cast(_matmul(g, out, a, b), out.compute_dtype)
    result = scaled(g, result, alpha)
    if beta == 0:
        return result
    bias = g.cast(bias, out.compute_dtype)
    return g.map("Add", result, scaled(g, bias, beta))
