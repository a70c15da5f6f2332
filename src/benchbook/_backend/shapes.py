"""Fix a traced graph's symbolic sizes to those of one call, and lower its nodes."""

import contextlib
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import sympy
import torch
from torch.fx import Graph, Node, map_arg

from benchbook._backend.lowering.builder import ONNX_TYPES, Builder, Unsupported, Value
from benchbook._backend.lowering.fused import FUSED
from benchbook._backend.lowering.registry import LOWERINGS, Spec, aten, require

_SYMBOLIC = (torch.SymInt, torch.SymFloat, torch.SymBool)


def signature(inputs: Sequence[Any], dynamic: Sequence[int]) -> tuple[Any, ...]:
    """What tells one call's sizes from another's."""
    values = (inputs[index] for index in dynamic)
    return tuple((v.shape, v.stride()) if isinstance(v, torch.Tensor) else v for v in values)


def is_dynamic(node: Node) -> bool:
    value = node.meta.get("val")
    if isinstance(value, torch.Tensor) and value.layout == torch.strided:
        return any(isinstance(size, torch.SymInt) for size in (*value.shape, *value.stride()))
    return isinstance(value, _SYMBOLIC)


def device_of(graph: Graph) -> torch.device:
    tensors = (node.meta.get("val") for node in graph.nodes)
    devices = (t.device for t in tensors if isinstance(t, torch.Tensor))
    return next((d for d in devices if d.type == "cuda"), torch.device("cpu"))


def name_of(node: Node) -> str:
    target = getattr(node.target, "overloadpacket", node.target)
    return str(getattr(target, "__name__", target))


class FixedGraph:
    """A graph, with what is known of each node at one call's sizes."""

    def __init__(self, graph: Graph, inputs: Sequence[Any]) -> None:
        self.nodes = list(graph.nodes)
        self.placeholders = [node for node in self.nodes if node.op == "placeholder"]
        self._symbols: dict[Any, Any] = {}
        for node, real in zip(self.placeholders, inputs, strict=True):
            traced = node.meta.get("val")
            if isinstance(traced, torch.Tensor) and is_dynamic(node):
                self._bind([*traced.shape, *traced.stride()], [*real.shape, *real.stride()])
            else:
                self._bind([traced], [real])
        #: Nodes that only compute with sizes, and their values.
        self.numbers: dict[Node, Any] = {}
        for node in self.nodes:
            if isinstance(traced := node.meta.get("val"), _SYMBOLIC):
                with contextlib.suppress(Unsupported):
                    self.numbers[node] = self._fixed(traced)
        self.device = device_of(graph)
        self._specs: dict[Node, Any] = {}

    def spec(self, node: Node) -> Any:
        """A ``Spec``, or a list of them for a node with several results."""
        if node not in self._specs:
            self._specs[node] = self._spec(node.meta.get("val"))
        return self._specs[node]

    def lower(self, g: Builder, node: Node, load: Callable[[Node], Any]) -> Any:
        """Add the node to ``g``, where ``load`` gives the values that it reads."""
        if node.target is operator.getitem:
            source, index = node.args
            assert isinstance(source, Node)

            return load(source)[index]
        table = FUSED if node.target in FUSED else LOWERINGS
        require(node.target in table, "no lowering")
        needed = self.reads(node)

        def argument(source: Node) -> Any:
            return load(source) if source in needed else self.numbers.get(source)

        out = self.spec(node)
        arguments, options = map_arg(node.args, argument), map_arg(node.kwargs, argument)
        g.label = name_of(node)
        result = table[node.target](g, out, *arguments, **options)

        def fitted(value: Value | None, spec: Spec | None) -> Value | None:
            return g.full(spec.shape, value, spec.dtype) if value and spec else None

        return list(map(fitted, result, out)) if isinstance(out, list) else fitted(result, out)

    def reads(self, node: Node) -> list[Node]:
        """The nodes whose values the lowering of this one needs."""
        sources = [source for source in node.all_input_nodes if source not in self.numbers]
        if node.target in (aten.full_like.default, aten.fill.Scalar, aten.copy.default):
            return [source for source in sources if source in node.args[1:]]
        if node.target is aten.cat.default:
            return [source for source in sources if not self._empty(source)]
        return sources

    def _empty(self, node: Node) -> bool:
        with contextlib.suppress(Unsupported):
            return 0 in map(self._fixed, node.meta["val"].shape)
        return False

    def _spec(self, traced: Any) -> Any:
        if isinstance(traced, list | tuple):
            return [None if item is None else self._spec(item) for item in traced]
        require(isinstance(traced, torch.Tensor), "a value that depends on the data")
        require(traced.dtype in ONNX_TYPES, str(traced.dtype).removeprefix("torch."))
        require(traced.layout == torch.strided, "a sparse tensor")
        require(traced.device == self.device, "a tensor on another device")
        shape, strides = (
            tuple(map(self._fixed, sizes)) for sizes in (traced.shape, traced.stride())
        )
        require(math.prod(shape), "an empty tensor")
        return Spec(shape, traced.dtype, strides)

    def _bind(self, traced: Sequence[Any], real: Sequence[Any]) -> None:
        for symbolic, value in zip(traced, real, strict=True):
            if isinstance(symbolic, _SYMBOLIC) and not symbolic.node.expr.is_number:
                self._symbols.setdefault(symbolic.node.expr, sympy.sympify(value))

    def _fixed(self, value: Any) -> Any:
        if not isinstance(value, _SYMBOLIC):
            return value
        result = value.node.expr.xreplace(self._symbols)
        require(not result.free_symbols, "a size that depends on the data")
        return value.node.pytype(result)
