"""Turn a traced graph into a program of ONNX Runtime segments and PyTorch operators."""

import dataclasses
import operator
from collections import OrderedDict, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from torch import Tensor
from torch.fx import Graph, GraphModule, Node, map_arg

from benchbook._backend.lowering.builder import Builder
from benchbook._backend.lowering.values import Spec, Value
from benchbook._backend.partition import Partition, StageKind, partition
from benchbook._backend.segment import Segment, tf32_settings
from benchbook._backend.shapes import FixedGraph, device_of, is_dynamic, name_of, signature
from benchbook._core.arguments import require_count
from benchbook._core.errors import BadInput
from benchbook._ort.providers import PROVIDERS

#: A backward pass is cut into a piece for each so many bytes of its inputs.
PIECE_BYTES = 48 * 2**20
# Each further segment costs about a millisecond, and a pool of threads.
_MAX_PIECES = 8
_KEPT_PLANS = 32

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
        unknown = [name for name in given if name not in known]
        if unknown:
            raise BadInput(f"the ort backend has no option {unknown[0]!r}; it has {known}")
        if given.get("threads") is not None:
            require_count("threads", given["threads"])
        return cls(**given)


class CompiledGraph:
    """One pass of one traced graph, with a plan for each set of sizes that it has met."""

    def __init__(self, pass_name: str, options: Options, module: GraphModule) -> None:
        self._pass_name = pass_name
        self._options = options
        self._module = module
        self._boxed_call = True  # AOTAutograd then hands over its inputs, to be freed early.
        placeholders = module.graph.find_nodes(op="placeholder")
        self._dynamic_indices = [
            index for index, node in enumerate(placeholders) if is_dynamic(node)
        ]
        self._device = device_of(module.graph)
        # The plan that was used longest ago comes first.
        self._plans: OrderedDict[tuple[Any, ...], Plan] = OrderedDict()

    def __call__(self, inputs: list[Any]) -> Any:
        key = (signature(inputs, self._dynamic_indices), tf32_settings(self._device))
        plan = self._plans.pop(key, None)
        if plan is None:
            plan = Plan(self._module, inputs, self._options, self._piece_count(inputs))
        self._plans[key] = plan
        if len(self._plans) > _KEPT_PLANS:
            self._plans.popitem(last=False)

        if observer is not None:
            return observer(self._pass_name, plan, inputs)
        return plan.program.forward(inputs)

    def _piece_count(self, inputs: list[Any]) -> int:
        # Gradients can take the place of saved activations, but only once those are freed.
        if self._pass_name != "backward":
            return 1
        tensors = [value for value in inputs if isinstance(value, Tensor)]
        input_bytes = sum(tensor.numel() * tensor.element_size() for tensor in tensors)
        return min(max(input_bytes // PIECE_BYTES, 1), _MAX_PIECES)


class PlacedOperator(NamedTuple):
    name: str
    #: Why the operator stays in PyTorch, or ``None`` if ONNX Runtime runs it.
    reason: str | None


class Plan:
    """A graph at fixed sizes, as a ``program`` that takes and empties a list of inputs."""

    def __init__(
        self, module: GraphModule, inputs: Sequence[Any], options: Options, pieces: int = 1
    ) -> None:
        fixed = FixedGraph(module.graph, inputs)
        self.device = fixed.device
        matmul_tf32, convolution_tf32 = tf32_settings(fixed.device)
        parts = partition(fixed, pieces, two_precisions=matmul_tf32 != convolution_tf32)
        self.operators = _placed_operators(fixed, parts)
        if options.strict:
            _require_none_in_pytorch(self.operators)

        program = _ProgramBuilder(module, fixed, parts)
        for stage, nodes in _nodes_by_stage(parts):
            kind = StageKind.of(stage)
            if kind is StageKind.PYTORCH:
                program.add_pytorch_nodes(nodes)
            elif kind is StageKind.SEGMENT:
                program.add_segment(stage, nodes, threads=options.threads, tf32=matmul_tf32)
            else:
                program.add_segment(stage, nodes, threads=1, tf32=convolution_tf32)
        self.program = program.finish()


def _placed_operators(fixed: FixedGraph, parts: Partition) -> list[PlacedOperator]:
    operators = []
    for node in fixed.nodes:
        is_placed = node in parts.stage or node in parts.views
        if is_placed and node.target is not operator.getitem:
            operators.append(PlacedOperator(name_of(node), parts.reasons.get(node)))
    return operators


def _require_none_in_pytorch(operators: list[PlacedOperator]) -> None:
    in_pytorch = sorted({f"{name} ({reason})" for name, reason in operators if reason})
    if in_pytorch:
        raise RuntimeError(f"strict is set, and these stay in PyTorch: {', '.join(in_pytorch)}")


def _nodes_by_stage(parts: Partition) -> list[tuple[int, list[Node]]]:
    """The stages that are not empty, in order, each with its nodes."""
    nodes = defaultdict(list)
    for node, stage in parts.stage.items():
        nodes[stage].append(node)
    return [(stage, nodes[stage]) for stage in sorted(nodes)]


class _ProgramBuilder:
    """Writes a plan's program: an FX graph that calls segments and PyTorch's operators."""

    def __init__(self, module: GraphModule, fixed: FixedGraph, parts: Partition) -> None:
        self._fixed = fixed
        self._parts = parts
        self._graph = Graph()
        # The program's constant tensors and segments, by name.
        self._attributes: dict[str, Any] = {}
        for node in module.graph.find_nodes(op="get_attr"):
            self._attributes[node.target] = operator.attrgetter(node.target)(module)
        # For each node of the traced graph, the program's node or the number that stands for it.
        self._translated: dict[Node, Any] = dict(fixed.numbers)

        inputs = self._graph.placeholder("inputs")
        for index, node in enumerate(fixed.placeholders):
            if node not in fixed.numbers:
                self._translated[node] = self._item(inputs, index)
        # With the caller's list emptied, each input is freed after its last use.
        self._graph.call_method("clear", (inputs,))

    def add_pytorch_nodes(self, nodes: list[Node]) -> None:
        for node in nodes:
            self._translate(node)

    def add_segment(self, stage: int, nodes: list[Node], threads: int | None, tf32: bool) -> None:
        """Lower a stage's nodes to one ONNX model, and call it, if anything needs their results."""
        lowering = _StageLowering(self._fixed, self._parts, stage)
        exported = []
        for node in nodes:
            value = lowering.value_of(node)
            if not self._is_needed_outside(node, stage):
                continue
            if value is None:  # A gradient that was not asked for.
                self._translated[node] = None
            else:
                lowering.export(node)
                exported.append(node)
        if not exported:
            return

        segment = Segment(
            lowering.builder,
            inputs={value: self._fixed.spec(node) for value, node in lowering.sources.items()},
            outputs=lowering.outputs,
            device=self._fixed.device,
            threads=threads,
            tf32=tf32,
        )
        name = f"segment{stage}"
        self._attributes[name] = segment
        arguments = [self._translate(lowering.sources[value]) for value in segment.inputs]
        results = self._graph.call_module(name, tuple(arguments))
        for index, node in enumerate(exported):
            self._translated[node] = self._item(results, index)

    def finish(self) -> GraphModule:
        traced_output = self._fixed.nodes[-1]
        self._graph.output(map_arg(traced_output.args[0], self._translate))
        return GraphModule(self._attributes, self._graph)

    def _item(self, sequence: Node, index: int) -> Node:
        return self._graph.call_function(operator.getitem, (sequence, index))

    def _translate(self, node: Node) -> Any:
        """What stands for a traced node. If nothing does yet, the node is added to run eagerly."""
        if node not in self._translated:
            arguments = map_arg(node.args, self._translate)
            options = map_arg(node.kwargs, self._translate)
            copy = self._graph.create_node(node.op, node.target, arguments, options)
            copy.meta["reason"] = self._parts.reasons.get(node)
            self._translated[node] = copy
        return self._translated[node]

    def _is_needed_outside(self, node: Node, stage: int) -> bool:
        """Whether PyTorch, another segment or the caller reads the node, or a view of it."""
        return any(self._reads_outside(user, node, stage) for user in node.users)

    def _reads_outside(self, user: Node, node: Node, stage: int) -> bool:
        if user in self._parts.views:
            return self._is_needed_outside(user, stage)
        if user.op == "output" or user in self._parts.reasons:
            return True
        # A user that only computes with sizes has no stage.
        is_in_another_segment = user in self._parts.stage and self._parts.stage[user] != stage
        return is_in_another_segment and node in self._fixed.reads(user)


class _StageLowering:
    """The ONNX graph of one stage. Whatever it reads from outside the stage becomes an input."""

    def __init__(self, fixed: FixedGraph, parts: Partition, stage: int) -> None:
        self.builder = Builder(PROVIDERS[fixed.device.type])
        #: The traced node behind each input.
        self.sources: dict[Value, Node] = {}
        self.outputs: list[tuple[Value, Spec]] = []
        self._fixed = fixed
        self._parts = parts
        self._stage = stage
        self._values: dict[Node, Any] = {}

    def value_of(self, node: Node) -> Any:
        """The node's value in the ONNX graph, or its list of values. It is added on first use."""
        if node not in self._values:
            if node in self._parts.views or self._parts.stage.get(node) == self._stage:
                self._values[node] = self._fixed.lower(self.builder, node, self.value_of)
            else:
                self._values[node] = self._add_input(node)
        return self._values[node]

    def export(self, node: Node) -> None:
        """Make the node's value an output."""
        value = self.value_of(node)
        spec = self._fixed.spec(node)
        # Lay it out for PyTorch now, while it is in the CPU's cache, and not at the graph's end.
        self.builder.label = name_of(node)
        self.builder.materialize(value.permute(spec.memory_order))
        self.outputs.append((value, spec))

    def _add_input(self, node: Node) -> Value:
        """Take the tensor as it lies in memory, with a delayed transpose back to its own axes."""
        spec = self._fixed.spec(node)
        stored_shape = [spec.shape[axis] for axis in spec.memory_order]
        stored = self.builder.input(spec.dtype, stored_shape)
        self.sources[stored] = node
        return stored.unpermute(spec.memory_order)
