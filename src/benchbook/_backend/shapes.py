"""Fix a traced graph's symbolic sizes to those of one call, and lower its nodes."""

import contextlib
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import sympy
import torch
from torch.fx import Graph, Node, map_arg

from benchbook._backend.lowering.builder import Builder
from benchbook._backend.lowering.fused import FUSED
from benchbook._backend.lowering.registry import LOWERINGS, Unsupported, aten, require
from benchbook._backend.lowering.values import ONNX_TYPES, Spec, Value, dtype_name

_SYMBOLIC = (torch.SymInt, torch.SymFloat, torch.SymBool)
# These take only the shape and the type of their first argument, not its values.
_IGNORE_FIRST_ARGUMENT = (aten.full_like.default, aten.fill.Scalar, aten.copy.default)


def signature(inputs: Sequence[Any], dynamic_indices: Sequence[int]) -> tuple[Any, ...]:
    """What tells one call's sizes from another's: the inputs that may change between calls."""
    parts = []
    for index in dynamic_indices:
        value = inputs[index]
        parts.append((value.shape, value.stride()) if isinstance(value, torch.Tensor) else value)
    return tuple(parts)


def is_dynamic(node: Node) -> bool:
    """Whether the node is a symbolic number, or a tensor with a symbolic size or stride."""
    value = node.meta.get("val")
    if isinstance(value, torch.Tensor) and value.layout == torch.strided:
        return any(isinstance(size, torch.SymInt) for size in (*value.shape, *value.stride()))
    return isinstance(value, _SYMBOLIC)


def device_of(graph: Graph) -> torch.device:
    """The first CUDA device that the graph uses, or else the CPU."""
    for node in graph.nodes:
        value = node.meta.get("val")
        if isinstance(value, torch.Tensor) and value.device.type == "cuda":
            return value.device
    return torch.device("cpu")


def name_of(node: Node) -> str:
    """The name of a node's operator, without its overload."""
    target = getattr(node.target, "overloadpacket", node.target)
    return str(getattr(target, "__name__", target))


class FixedGraph:
    """A graph, with what is known of each node at one call's sizes."""

    def __init__(self, graph: Graph, inputs: Sequence[Any]) -> None:
        self.nodes = list(graph.nodes)
        self.placeholders = [node for node in self.nodes if node.op == "placeholder"]
        self.device = device_of(graph)
        self._specs: dict[Node, Any] = {}

        self._symbol_values: dict[Any, Any] = {}
        for node, value in zip(self.placeholders, inputs, strict=True):
            self._bind_input(node, value)

        #: Nodes that only compute with sizes, and their values.
        self.numbers: dict[Node, Any] = {}
        for node in self.nodes:
            traced = node.meta.get("val")
            if isinstance(traced, _SYMBOLIC):
                with contextlib.suppress(Unsupported):
                    self.numbers[node] = self._evaluate(traced)

    def spec(self, node: Node) -> Any:
        """The node's ``Spec``, or a list of them for a node with several results.

        It raises ``Unsupported`` for a result that ONNX Runtime cannot hold.
        """
        if node not in self._specs:
            self._specs[node] = self._spec_of(node.meta.get("val"))
        return self._specs[node]

    def reads(self, node: Node) -> list[Node]:
        """The nodes whose values the lowering of this node needs."""
        sources = [source for source in node.all_input_nodes if source not in self.numbers]
        if node.target in _IGNORE_FIRST_ARGUMENT:
            return [source for source in sources if source in node.args[1:]]
        if node.target is aten.cat.default:
            return [source for source in sources if not self._is_empty(source)]
        return sources

    def lower(self, g: Builder, node: Node, load: Callable[[Node], Any]) -> Any:
        """Add the node to ``g``, where ``load`` gives the values that it reads."""
        if node.target is operator.getitem:
            source, index = node.args
            assert isinstance(source, Node)
            return load(source)[index]

        lowering = FUSED.get(node.target) or LOWERINGS.get(node.target)
        if lowering is None:
            raise Unsupported("no lowering")
        needed = self.reads(node)

        def argument_for(source: Node) -> Any:
            """A tensor's value, a size's number, or ``None`` for a tensor that is not read."""
            return load(source) if source in needed else self.numbers.get(source)

        out = self.spec(node)
        arguments = map_arg(node.args, argument_for)
        options = map_arg(node.kwargs, argument_for)
        g.label = name_of(node)
        result = lowering(g, out, *arguments, **options)
        if isinstance(out, list):
            return [_conform(g, value, spec) for value, spec in zip(result, out, strict=True)]
        return _conform(g, result, out)

    def _is_empty(self, node: Node) -> bool:
        """Whether the node's tensor is known to have no elements."""
        try:
            return any(self._evaluate(size) == 0 for size in node.meta["val"].shape)
        except Unsupported:
            return False

    def _spec_of(self, traced: Any) -> Any:
        if isinstance(traced, list | tuple):
            return [None if item is None else self._spec_of(item) for item in traced]
        require(isinstance(traced, torch.Tensor), "a value that depends on the data")
        require(traced.dtype in ONNX_TYPES, dtype_name(traced.dtype))
        require(traced.layout == torch.strided, "a sparse tensor")
        require(traced.device == self.device, "a tensor on another device")
        shape = tuple(self._evaluate(size) for size in traced.shape)
        strides = tuple(self._evaluate(stride) for stride in traced.stride())
        require(math.prod(shape) > 0, "an empty tensor")
        return Spec(shape, traced.dtype, strides)

    def _bind_input(self, placeholder: Node, value: Any) -> None:
        """Learn the values of the symbols in one input."""
        traced = placeholder.meta.get("val")
        if not isinstance(traced, torch.Tensor):
            self._bind(traced, value)
        elif is_dynamic(placeholder):
            traced_sizes = [*traced.shape, *traced.stride()]
            real_sizes = [*value.shape, *value.stride()]
            for traced_size, real_size in zip(traced_sizes, real_sizes, strict=True):
                self._bind(traced_size, real_size)

    def _bind(self, traced: Any, value: Any) -> None:
        if isinstance(traced, _SYMBOLIC) and not traced.node.expr.is_number:
            self._symbol_values.setdefault(traced.node.expr, sympy.sympify(value))

    def _evaluate(self, number: Any) -> Any:
        """The plain value, in this call, of a number that may be symbolic."""
        if not isinstance(number, _SYMBOLIC):
            return number
        result = number.node.expr.xreplace(self._symbol_values)
        require(not result.free_symbols, "a size that depends on the data")
        return number.node.pytype(result)


def _conform(g: Builder, value: Value | None, spec: Spec | None) -> Value | None:
    """Cast and broadcast a lowering's result to its spec. A gradient may be absent."""
    if value is None or spec is None:
        return None
    return g.full(spec.shape, value, spec.dtype)
