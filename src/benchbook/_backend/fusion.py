"""Find RMS normalization and rotary embedding in a traced graph, and put fused operators there.

Each rule is a pattern, in the notation of ``patterns``, and a function. The function checks what
the pattern cannot say, rewrites the pattern's last node, and returns whether it did.
"""

from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import torch
from torch.fx import Graph, Node
from torch.fx.experimental.symbolic_shapes import statically_known_true, sym_eq

from benchbook._backend.lowering import fused
from benchbook._backend.lowering.registry import aten
from benchbook._backend.patterns import matches, operator_of

#: It has an attribute for each name in the pattern.
_Match = SimpleNamespace
_Rewrite = Callable[[Node, _Match], bool]

# weight * (x * factor), where factor = rsqrt(mean(x ** 2) + eps)
_MEAN_SQUARE = (aten.mean, (aten.pow, "x", 2), "axes", True)
_NORM_FACTOR = (aten.rsqrt, (aten.add, _MEAN_SQUARE, "eps"))
_NORMALIZED = (aten.mul, "x", "factor")
_NORM = (aten.mul, "weight", _NORMALIZED)

# Its gradients, as autograd writes them: of the weight, of the factor, and through the squares.
_GRAD_WEIGHT = (aten.sum, (aten.mul, "grad", _NORMALIZED), "axes", True)
_GRAD_FACTOR = (aten.sum, (aten.mul, (aten.mul, "grad", "weight"), "x"), "axes", True)
_GRAD_SQUARES = (aten.div, (aten.expand, "grad_mean", "_"), "count")
_GRAD_THROUGH_SQUARES = (aten.mul, _GRAD_SQUARES, (aten.mul, (aten.pow, "x", 1), 2))

# x * cos + cat([-x[..., half:], x[..., :half]]) * sin
_END = 2**63 - 1  # How a traced slice says "to the end".
_FIRST_HALF = (aten.slice, "x", 3, 0, "half")
_SECOND_HALF = (aten.slice, "x", 3, "half", _END)
_ROTATED_HALVES = (aten.cat, [(aten.neg, _SECOND_HALF), _FIRST_HALF], -1)
_TIMES_COS = (aten.mul, "x", "cos")
_ROTARY = (aten.add, _TIMES_COS, (aten.mul, _ROTATED_HALVES, "sin"))

# Its gradient, where x is the incoming gradient: each half of x * sin returns to the other half.
_TIMES_SIN = (aten.mul, "x", "sin")
_GRAD_SECOND_HALF = (aten.neg, (aten.slice, _TIMES_SIN, 3, 0, "half"))
_GRAD_FIRST_HALF = (aten.slice, _TIMES_SIN, 3, "half", "size")
_GRAD_HALVES = (
    aten.add,
    (aten.slice_backward, _GRAD_SECOND_HALF, "_", 3, "half", _END, 1),
    (aten.slice_backward, _GRAD_FIRST_HALF, "_", 3, 0, "half", 1),
)
_GRAD_ROTARY = (aten.add, _GRAD_HALVES, _TIMES_COS)

_DOUBLED = (aten.cat, ["half", "half"], -1)
_ELEMENTWISE = (aten.cos, aten.sin, aten._to_copy, aten.clone, aten.detach, aten.mul, aten.div)


def fuse(graph: Graph) -> None:
    """Rewrite the graph in place. A pattern's last node is reused, and so keeps its metadata."""
    was_used = {node for node in graph.nodes if node.users}
    for node in graph.nodes:
        for pattern, rewrite in _RULES:
            _apply(pattern, rewrite, node)

    def must_stay(node: Node) -> bool:
        # Only what fusion left unused is removed.
        return node not in was_used or node.is_impure()

    graph.eliminate_dead_code(must_stay)


def _apply(pattern: Any, rewrite: _Rewrite, node: Node) -> None:
    """Rewrite the node by the first match that the rule accepts, if there is one."""
    for bindings in matches(pattern, node, {}):
        tensors = [value for value in bindings.values() if isinstance(value, Node)]
        if not all(_is_cpu_float32(tensor) for tensor in tensors):
            continue
        if rewrite(node, _Match(**bindings)):
            return


def _fuse_norm(node: Node, match: _Match) -> bool:
    eps = _norm_epsilon(match.factor, match.x)
    if eps is None or not _is_weight_for(match.weight, match.x):
        return False
    # One kernel gives both results, so they need one pass, and the weight before the factor.
    if node.meta.get("partitioner_tag") != match.factor.meta.get("partitioner_tag"):
        return False
    _move_offset_up(match.weight, match.factor)
    if not match.weight < match.factor:
        return False
    _replace_call(match.factor, fused.rms_norm, match.x, match.weight, eps, True)
    _replace_call(node, fused.rms_norm, match.x, match.weight, eps)
    return True


def _norm_epsilon(factor: Any, x: Any) -> float | None:
    """The epsilon, if ``factor`` is the one that normalizes the last axis of ``x``."""
    for bindings in matches(_NORM_FACTOR, factor, {"x": x}):
        is_last_axis = bindings["axes"] in ([-1], [_rank(x) - 1])
        eps = bindings["eps"]
        if is_last_axis and isinstance(eps, float):
            return eps
    return None


def _move_offset_up(weight: Node, factor: Node) -> None:
    """Compute a weight such as ``1 + weight`` before the factor, where its inputs allow that."""
    # Nodes compare by their position in the graph.
    is_late_offset = weight.target is aten.add.Tensor and weight > factor
    if is_late_offset and max(weight.all_input_nodes) < factor:
        factor.prepend(weight)


def _fuse_weight_gradient(node: Node, match: _Match) -> bool:
    all_but_last = list(range(_rank(match.x) - 1))
    if not all_but_last or match.axes != all_but_last:
        return False
    if not _is_fused_factor_of(match.factor, match.x) or not _same_shape(match.grad, match.x):
        return False
    _replace_call(node, fused.rms_norm_by_weight, match.grad, match.x, match.factor)
    return True


def _is_fused_factor_of(factor: Any, x: Any) -> bool:
    if getattr(factor, "target", None) is not fused.rms_norm:
        return False
    source, _weight, _eps, *factor_only = factor.args
    return source is x and factor_only == [True]


def _fuse_factor_gradient(node: Node, match: _Match) -> bool:
    if not _is_weight_for(match.weight, match.x):
        return False
    if not any(norm.args[0] is match.x for norm in _fused_norms_using(match.weight)):
        return False
    if match.axes != [_rank(match.x) - 1] or not _same_shape(match.grad, match.x):
        return False
    _replace_call(node, fused.rms_norm_by_factor, match.grad, match.x, match.weight)
    return True


def _fuse_square_gradient(node: Node, match: _Match) -> bool:
    if not _fused_norms_using(match.x) or not isinstance(match.count, int):
        return False
    one_for_each_row = (*_shape(match.x)[:-1], 1)
    if not _same_shape(node, match.x) or not _equal(_shape(match.grad_mean), one_for_each_row):
        return False
    _replace_call(node, fused.rms_norm_by_square, match.grad_mean, match.x, match.count)
    return True


def _fused_norms_using(node: Node) -> list[Node]:
    return [user for user in node.users if user.target is fused.rms_norm]


def _fuse_rotary(node: Node, match: _Match) -> bool:
    if not _suits_rotary_kernel(match):
        return False
    _replace_call(node, fused.rotary_embedding, match.x, match.cos, match.sin, False)
    return True


def _fuse_rotary_gradient(node: Node, match: _Match) -> bool:
    if not _suits_rotary_kernel(match) or not _equal((match.size,), (2 * match.half,)):
        return False
    _replace_call(node, fused.rotary_embedding, match.x, match.cos, match.sin, True)
    return True


def _suits_rotary_kernel(match: _Match) -> bool:
    if _rank(match.x) != 4 or not isinstance(match.half, int):
        return False
    batch, _heads, length, head_size = _shape(match.x)
    if not _equal((head_size,), (2 * match.half,)):
        return False
    # All heads have the same angles, and the whole batch may.
    angle_shapes = [(1, 1, length, head_size), (batch, 1, length, head_size)]
    if not any(_equal(_shape(match.cos), shape) for shape in angle_shapes):
        return False
    if not _same_shape(match.cos, match.sin):
        return False
    return _has_equal_halves(match.cos) and _has_equal_halves(match.sin)


def _has_equal_halves(node: Node) -> bool:
    """Whether the node's last axis is one thing twice, which the kernel takes for granted."""
    if any(matches(_DOUBLED, node, {})):
        return True
    operator = operator_of(node)
    if operator is aten.unsqueeze:
        keeps_last_axis = node.args[1] not in (-1, _rank(node) - 1)
    else:
        keeps_last_axis = operator in _ELEMENTWISE
    return keeps_last_axis and all(_has_equal_halves(source) for source in node.all_input_nodes)


_RULES: list[tuple[Any, _Rewrite]] = [
    (_NORM, _fuse_norm),
    (_GRAD_WEIGHT, _fuse_weight_gradient),
    (_GRAD_FACTOR, _fuse_factor_gradient),
    (_GRAD_THROUGH_SQUARES, _fuse_square_gradient),
    (_ROTARY, _fuse_rotary),
    (_GRAD_ROTARY, _fuse_rotary_gradient),
]


def _replace_call(node: Node, operator: Callable[..., Any], *arguments: Any) -> None:
    node.target = operator
    node.args = arguments


def _is_cpu_float32(node: Node) -> bool:
    value = node.meta.get("val")
    return isinstance(value, torch.Tensor) and value.is_cpu and value.dtype == torch.float32


def _is_weight_for(weight: Any, x: Any) -> bool:
    """Whether ``weight`` is a vector as long as the last axis of ``x``."""
    return _rank(weight) == 1 and _equal(_shape(weight), _shape(x)[-1:])


def _shape(value: Any) -> tuple[Any, ...]:
    """The traced shape of a node. A number has the shape of a scalar."""
    return tuple(value.meta["val"].shape) if isinstance(value, Node) else ()


def _rank(value: Any) -> int:
    return len(_shape(value))


def _same_shape(first: Any, second: Any) -> bool:
    return _equal(_shape(first), _shape(second))


def _equal(first: tuple[Any, ...], second: tuple[Any, ...]) -> bool:
    """Whether the sizes are equal for any inputs that the graph may get. It adds no guard."""
    return len(first) == len(second) and statically_known_true(sym_eq(first, second))
