"""Turn a traced graph into a program of ONNX Runtime segments and PyTorch operators."""

import dataclasses
import operator
from collections import OrderedDict, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from torch import Tensor
from torch.fx import Graph, GraphModule, Node, map_arg

from benchbook._backend.lowering.builder import Builder, Value
from benchbook._backend.lowering.registry import Spec
from benchbook._backend.partition import KINDS, partition
from benchbook._backend.segment import Segment, tf32_settings
from benchbook._backend.shapes import FixedGraph, device_of, is_dynamic, name_of, signature
from benchbook._core.arguments import require_count
from benchbook._ort.providers import PROVIDERS

_KEPT_SHAPES = 32
# Each further segment costs about a millisecond, and a pool of threads.
_PIECE_BYTES, _MAX_PIECES = 48 * 2**20, 8

#: While set, this runs each plan instead, given the pass's name, the plan and its inputs.
observer: Callable[[str, "Plan", list[Any]], Any] | None = None


@dataclass(frozen=True)
class Options:
    """What ``torch.compile(options=...)`` may set."""

    strict: bool = False
    threads: int | None = None

    @classmethod
    def parse(cls, given: dict[str, Any]) -> "Options":
        known = [field.name for field in dataclasses.fields(cls)]
        if unknown := [name for name in given if name not in known]:
            raise ValueError(f"the ort backend has no option {unknown[0]!r}; it has {known}")
        if given.get("threads") is not None:
            require_count("threads", given["threads"])
        return cls(**given)


class CompiledGraph:
    """One pass of one traced graph, with a plan for each set of sizes that it has met."""

    def __init__(self, name: str, options: Options, module: GraphModule, _: Sequence[Any]) -> None:
        self._name, self._options, self._module = name, options, module
        self._boxed_call = True  # AOTAutograd then hands over its inputs, to be freed early.
        placeholders = module.graph.find_nodes(op="placeholder")
        self._dynamic = [index for index, node in enumerate(placeholders) if is_dynamic(node)]
        self._device = device_of(module.graph)
        self._plans: OrderedDict[tuple[Any, ...], Plan] = OrderedDict()

    def __call__(self, inputs: list[Any]) -> Any:
        key = (signature(inputs, self._dynamic), tf32_settings(self._device))
        plan = self._plans.pop(key, None) or self._plan(inputs)
        self._plans[key] = plan
        if len(self._plans) > _KEPT_SHAPES:
            self._plans.popitem(last=False)
        return observer(self._name, plan, inputs) if observer else plan.program.forward(inputs)

    def _plan(self, inputs: list[Any]) -> "Plan":
        # Gradients can take the place of saved activations, but only once those are freed.
        tensors = [x for x in inputs if isinstance(x, Tensor) and self._name == "backward"]
        pieces = sum(x.numel() * x.element_size() for x in tensors) // _PIECE_BYTES
        return Plan(self._module, inputs, self._options, min(max(pieces, 1), _MAX_PIECES))


class Plan:
    """A graph at fixed sizes, as a ``program`` that takes and empties a list of inputs."""

    def __init__(
        self, module: GraphModule, inputs: Sequence[Any], options: Options, pieces: int = 1
    ) -> None:
        self._fixed = fixed = FixedGraph(module.graph, inputs)
        self.device = fixed.device
        products, convolutions = tf32_settings(fixed.device)
        self._parts = parts = partition(fixed, pieces, products != convolutions)
        #: Each operator, and why it stays in PyTorch, if it does.
        self.operators = [
            (name_of(node), parts.reasons.get(node))
            for node in fixed.nodes
            if (node in parts.stage or node in parts.views) and node.target is not operator.getitem
        ]
        if options.strict and (left := {f"{name} ({why})" for name, why in self.operators if why}):
            raise RuntimeError(
                f"strict is set, and these stay in PyTorch: {', '.join(sorted(left))}"
            )

        self._graph, self._attributes = Graph(), dict[str, Any]()
        self._made: dict[Node, Any] = dict(fixed.numbers)
        boxed = self._graph.placeholder("inputs")
        for index, node in enumerate(fixed.placeholders):
            if node not in fixed.numbers:
                self._made[node] = self._graph.call_function(operator.getitem, (boxed, index))
        self._graph.call_method("clear", (boxed,))
        for node in module.graph.find_nodes(op="get_attr"):
            self._attributes[node.target] = operator.attrgetter(node.target)(module)

        stages = defaultdict(list)
        for node, stage in parts.stage.items():
            stages[stage].append(node)
        for stage in sorted(stages):
            if (kind := KINDS[stage % len(KINDS)]) == "PyTorch":
                for node in stages[stage]:
                    self._in_torch(node)
            elif kind == "segment":
                self._add_segment(stage, stages[stage], options.threads, products)
            else:
                self._add_segment(stage, stages[stage], 1, convolutions)
        self._graph.output(map_arg(fixed.nodes[-1].args[0], self._in_torch))
        self.program = GraphModule(self._attributes, self._graph)

    def _in_torch(self, node: Node) -> Any:
        if node not in self._made:
            arguments, options = map_arg((node.args, node.kwargs), self._in_torch)
            self._made[node] = self._graph.create_node(node.op, node.target, arguments, options)
            self._made[node].meta["reason"] = self._parts.reasons.get(node)
        return self._made[node]

    def _add_segment(self, stage: int, nodes: list[Node], threads: int | None, tf32: bool) -> None:
        fixed, g = self._fixed, Builder(PROVIDERS[self._fixed.device.type])
        values: dict[Node, Any] = {}
        sources: dict[Value, Node] = {}

        def load(node: Node) -> Any:
            if node in values:
                pass
            elif node in self._parts.views or self._parts.stage.get(node) == stage:
                values[node] = fixed.lower(g, node, load)
            else:
                spec: Spec = fixed.spec(node)
                stored = g.input(spec.dtype, [spec.shape[axis] for axis in spec.memory_order])
                sources[stored] = node
                values[node] = stored.permute(np.argsort(spec.memory_order).tolist())
            return values[node]

        exported = []
        for node in nodes:
            value = load(node)
            if self._needed_outside(node, stage):
                if value is None:
                    self._made[node] = None
                    continue
                g.label = name_of(node)
                g.dense(value.permute(fixed.spec(node).memory_order))  # While it is in the cache.
                exported.append(node)
        if not exported:
            return
        name = f"segment{stage}"
        segment = self._attributes[name] = Segment(
            g,
            {value: fixed.spec(node) for value, node in sources.items()},
            [(values[node], fixed.spec(node)) for node in exported],
            fixed.device,
            threads,
            tf32,
        )
        call = self._graph.call_module(
            name, tuple(self._in_torch(sources[v]) for v in segment.inputs)
        )
        for index, node in enumerate(exported):
            self._made[node] = self._graph.call_function(operator.getitem, (call, index))

    def _needed_outside(self, node: Node, stage: int) -> bool:
        def by(user: Node) -> bool:
            if user in self._parts.views:
                return self._needed_outside(user, stage)
            if user.op == "output" or user in self._parts.reasons:
                return True
            return self._parts.stage.get(user, stage) != stage and node in self._fixed.reads(user)

        return any(map(by, node.users))
