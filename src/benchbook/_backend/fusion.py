"""Find RMS normalization and rotary embedding in a traced graph, and put fused operators there.

A pattern is an operator and its arguments, in a tuple. A string in it names what stands there.
"""

from collections.abc import Callable, Iterator
from types import SimpleNamespace
from typing import Any

import torch
from torch.fx import Graph, Node
from torch.fx.experimental.symbolic_shapes import statically_known_true, sym_eq

from benchbook._backend.lowering import fused
from benchbook._backend.lowering.registry import aten

add, mul, part = aten.add, aten.mul, aten.slice
_END = 2**63 - 1
_ROW_BY_ROW = (aten.cos, aten.sin, aten._to_copy, aten.clone, aten.detach, aten.mul, aten.div)

_FACTOR = (aten.rsqrt, (add, (aten.mean, (aten.pow, "x", 2), "axes", True), "eps"))
_NORM = (mul, "weight", (mul, "x", "factor"))
_BY_WEIGHT = (aten.sum, (mul, "grad", (mul, "x", "factor")), "axes", True)
_BY_FACTOR = (aten.sum, (mul, (mul, "grad", "weight"), "x"), "axes", True)
_BY_SQUARE = (mul, (aten.div, (aten.expand, "by", "_"), "count"), (mul, (aten.pow, "x", 1), 2))
_TURNED = [(aten.neg, (part, "x", 3, "half", _END)), (part, "x", 3, 0, "half")]
_ROTARY = (add, (mul, "x", "cos"), (mul, (aten.cat, _TURNED, -1), "sin"))
_BY_SIN = (mul, "x", "sin")
_TURNED_BACK = (
    (aten.slice_backward, (aten.neg, (part, _BY_SIN, 3, 0, "half")), "_", 3, "half", _END, 1),
    (aten.slice_backward, (part, _BY_SIN, 3, "half", "size"), "_", 3, 0, "half", 1),
)
_ROTARY_BACK = (add, (add, *_TURNED_BACK), (mul, "x", "cos"))


def fuse(graph: Graph) -> None:
    """A node that ends a pattern takes the fused operator in place, and so keeps its metadata."""
    before = {node for node in graph.nodes if node.users}  # What was unused stays as it was.
    for node in graph.nodes:
        for pattern, rewrite in _RULES:
            for found in _matches(pattern, node, {}):
                tensors = [value for value in found.values() if isinstance(value, Node)]
                if all(map(_is_plain, tensors)) and rewrite(node, SimpleNamespace(**found)):
                    break
    graph.eliminate_dead_code(lambda node: node not in before or node.is_impure())


def _norm(node: Node, at: Any) -> bool:
    for inner in _matches(_FACTOR, at.factor, {"x": at.x}):
        eps, last = inner["eps"], inner["axes"] in ([-1], [len(_shape(at.x)) - 1])
        if last and isinstance(eps, float) and _is_weight(at) and _joins(node, at):
            _become(at.factor, fused.rms_norm, at.x, at.weight, eps, True)
            return _become(node, fused.rms_norm, at.x, at.weight, eps)
    return False


def _joins(node: Node, at: Any) -> bool:
    """One kernel gives both results, so they need one pass, and the weight before the factor."""
    if node.meta.get("partitioner_tag") != at.factor.meta.get("partitioner_tag"):
        return False
    offset = at.weight.target is aten.add.Tensor  # As in 1 + weight.
    if offset and at.weight > at.factor and max(at.weight.all_input_nodes) < at.factor:
        at.factor.prepend(at.weight)
    return bool(at.weight < at.factor)


def _by_weight(node: Node, at: Any) -> bool:
    return (
        getattr(at.factor, "target", None) is fused.rms_norm
        and (at.factor.args[0], at.factor.args[3:]) == (at.x, (True,))
        and at.axes == list(range(len(_shape(at.x)) - 1)) != []
        and _same(_shape(at.grad), _shape(at.x))
        and _become(node, fused.rms_norm_by_weight, at.grad, at.x, at.factor)
    )


def _by_factor(node: Node, at: Any) -> bool:
    return (
        _is_weight(at)
        and any(user.target is fused.rms_norm and user.args[0] is at.x for user in at.weight.users)
        and at.axes == [len(_shape(at.x)) - 1]
        and _same(_shape(at.grad), _shape(at.x))
        and _become(node, fused.rms_norm_by_factor, at.grad, at.x, at.weight)
    )


def _by_square(node: Node, at: Any) -> bool:
    return (
        any(user.target is fused.rms_norm for user in at.x.users)
        and _same(_shape(node), _shape(at.x))
        and _same(_shape(at.by), (*_shape(at.x)[:-1], 1))
        and isinstance(at.count, int)
        and _become(node, fused.rms_norm_by_square, at.by, at.x, at.count)
    )


def _rotary(node: Node, at: Any) -> bool:
    if len(_shape(at.x)) != 4 or not isinstance(at.half, int):
        return False
    batch, _, length, size = _shape(at.x)
    back = hasattr(at, "size")
    return (
        _same((size, at.size if back else size), (2 * at.half,) * 2)
        and any(_same(_shape(at.cos), (rows, 1, length, size)) for rows in (1, batch))
        and _same(_shape(at.cos), _shape(at.sin))
        and all(map(_has_equal_halves, (at.cos, at.sin)))
        and _become(node, fused.rotary_embedding, at.x, at.cos, at.sin, back)
    )


_RULES: list[tuple[Any, Callable[[Node, Any], bool]]] = [
    (_NORM, _norm),
    (_BY_WEIGHT, _by_weight),
    (_BY_FACTOR, _by_factor),
    (_BY_SQUARE, _by_square),
    (_ROTARY, _rotary),
    (_ROTARY_BACK, _rotary),
]


def _matches(pattern: Any, value: Any, found: dict[str, Any]) -> Iterator[dict[str, Any]]:
    """Each way to extend ``found`` so that the value fits the pattern."""
    if isinstance(pattern, str):
        if pattern == "_":
            yield found
        elif found.get(pattern, value) == value:
            yield found | {pattern: value}
    elif isinstance(pattern, tuple):
        target = getattr(getattr(value, "target", None), "overloadpacket", None)
        if target is pattern[0] and not value.kwargs:
            for arguments in (value.args, value.args[::-1])[: 1 + (target in (add, mul))]:
                yield from _matches(list(pattern[1:]), list(arguments), found)
    elif isinstance(pattern, list) and pattern:
        if isinstance(value, list) and len(value) == len(pattern):
            for more in _matches(pattern[0], value[0], found):
                yield from _matches(pattern[1:], value[1:], more)
    elif pattern == value:
        yield found


def _has_equal_halves(node: Any) -> bool:
    """Whether its last axis is one thing twice, which the runtime's kernel takes for granted."""
    if any(_matches((aten.cat, ["twice", "twice"], -1), node, {})):
        return True
    target = getattr(node.target, "overloadpacket", None)
    keeps = target is aten.unsqueeze and node.args[1] not in (-1, len(_shape(node)) - 1)
    return (keeps or target in _ROW_BY_ROW) and all(map(_has_equal_halves, node.all_input_nodes))


def _become(node: Node, operator: Callable[..., Any], *arguments: Any) -> bool:
    node.target, node.args = operator, arguments
    return True


def _is_plain(node: Node) -> bool:
    value = node.meta.get("val")
    return isinstance(value, torch.Tensor) and value.is_cpu and value.dtype == torch.float32


def _is_weight(at: Any) -> bool:
    return len(_shape(at.weight)) == 1 and _same(_shape(at.weight), _shape(at.x)[-1:])


def _shape(value: Any) -> tuple[Any, ...]:
    return tuple(value.meta["val"].shape) if isinstance(value, Node) else ()


def _same(ours: tuple[Any, ...], theirs: tuple[Any, ...]) -> bool:
    """At any sizes that the graph may be given, and with no new guard."""
    return len(ours) == len(theirs) and statically_known_true(sym_eq(ours, theirs))
