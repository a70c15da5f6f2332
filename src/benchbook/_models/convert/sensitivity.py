"""In a worker: measure how far each layer's rounding to int8 moves a model's outputs.

Writing and loading a file for each layer would take minutes. So one model gets a rounded branch
for every layer, and a further input that picks the layer to round.
"""

import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from benchbook._models.convert import int8
from benchbook._models.convert.rewrite import attribute_of
from benchbook._models.signature import ModelInput
from benchbook._ort.session import inputs_taken_by, user_model_session

# The input that holds the number of the layer to round.
_SWITCH = "benchbook/layer"
_NO_LAYER = -1
# From this size up a value is a mask's filling.
_MASK_FILLING = 1e9


class _Layer(NamedTuple):
    """A node with float32 weights that the quantizer would round."""

    node: onnx.NodeProto
    weight: TensorProto


def layer_sensitivity(
    original: Path, model_inputs: Sequence[ModelInput], static: bool, seconds: float
) -> dict[str, float]:
    """For each layer, the outputs' squared relative error when it alone is rounded.

    That is a mean over as many of the inputs as there is time for.
    """
    model = int8.load_quantizable(original)
    layers = _find_layers(model, static)
    names = [layer.node.name for layer in layers]
    _add_switch(model.graph, layers, static)
    session = user_model_session(model)

    errors_by_input = []
    deadline = time.monotonic() + seconds
    for model_input in model_inputs:
        reference = _run(session, model_input, rounded_layer=_NO_LAYER)
        errors = []
        for number in range(len(layers)):
            outputs = _run(session, model_input, rounded_layer=number)
            errors.append(sum(map(_squared_error, outputs, reference)))
        errors_by_input.append(errors)
        if time.monotonic() > deadline:
            break
    mean_errors = np.mean(errors_by_input, axis=0).tolist()
    return dict(zip(names, mean_errors, strict=True))


def _find_layers(model: onnx.ModelProto, static: bool) -> list[_Layer]:
    """The main graph's layers that would be quantized. Static int8 leaves embeddings alone."""
    graph = model.graph
    float_weights = {
        tensor.name: tensor for tensor in graph.initializer if tensor.data_type == TensorProto.FLOAT
    }
    layers = []
    for node in graph.node:
        if node.op_type in int8.LINEAR_OPERATORS:
            weight = float_weights.get(node.input[1])
        elif node.op_type == "Gather" and not static:
            weight = float_weights.get(node.input[0])
        else:
            continue
        if weight is not None and len(weight.dims) > 1:
            layers.append(_Layer(node, weight))
    return layers


def _add_switch(graph: onnx.GraphProto, layers: Sequence[_Layer], static: bool) -> None:
    """Replace each layer with an If, which rounds it when the switch holds its number."""
    graph.input.append(helper.make_tensor_value_info(_SWITCH, TensorProto.INT64, []))
    # The output of a layer with a folded activation is rounded later, as the next layer's input.
    activated = {node.input[0] for node in graph.node if node.op_type in int8.FOLDED_ACTIVATIONS}
    replacements = {}
    for number, layer in enumerate(layers):
        rounds_output = static and layer.node.output[0] not in activated
        replacements[layer.node.name] = _switched_layer(graph, layer, number, rounds_output)

    nodes: list[onnx.NodeProto] = []
    for node in graph.node:
        nodes += replacements.get(node.name, [node])
    del graph.node[:]
    graph.node.extend(nodes)


class _NodeList:
    """Collects new nodes. Each method returns the name of the value that it adds."""

    def __init__(self, graph: onnx.GraphProto, prefix: str) -> None:
        self._graph = graph
        self._prefix = prefix
        self.nodes: list[onnx.NodeProto] = []

    def constant(self, name: str, values: Any) -> str:
        """Add an initializer to the main graph, where a branch can read it too."""
        full_name = f"{self._prefix}/{name}"
        self._graph.initializer.append(numpy_helper.from_array(np.asarray(values), full_name))
        return full_name

    def add(self, operator: str, *inputs: str, **attributes: Any) -> str:
        output = self._next_name()
        self.nodes.append(helper.make_node(operator, inputs, [output], **attributes))
        return output

    def add_copy(self, node: onnx.NodeProto, *inputs: str) -> str:
        """Apply a node's operator, with its attributes, to these inputs."""
        output = self.add(node.op_type, *inputs)
        self.nodes[-1].attribute.extend(node.attribute)
        return output

    def add_rounding(self, value: str) -> str:
        """Quantize an activation to 8 bits, and turn it back to float."""
        name = self._next_name()
        quantized = [f"{name}/steps", f"{name}/scale", f"{name}/zero_point"]
        self.nodes.append(helper.make_node("DynamicQuantizeLinear", [value], quantized))
        return self.add("DequantizeLinear", *quantized)

    def as_branch(self) -> onnx.GraphProto:
        """The nodes as a branch of an If, whose result is the last node's."""
        (output,) = self.nodes[-1].output
        result = helper.make_tensor_value_info(output, TensorProto.FLOAT, shape=None)
        return helper.make_graph(self.nodes, self._prefix, inputs=[], outputs=[result])

    def _next_name(self) -> str:
        return f"{self._prefix}/{len(self.nodes)}"


def _switched_layer(
    graph: onnx.GraphProto, layer: _Layer, number: int, rounds_output: bool
) -> list[onnx.NodeProto]:
    """The nodes that take a layer's place."""
    node = layer.node
    prefix = f"{_SWITCH}/{number}"
    in_float = _NodeList(graph, f"{prefix}/float")
    in_float.add_copy(node, *node.input)
    rounded = _NodeList(graph, f"{prefix}/rounded")
    if node.op_type == "Gather":
        _add_rounded_embedding(rounded, layer)
    else:
        _add_rounded_linear(rounded, layer, rounds_output)

    condition = _NodeList(graph, f"{prefix}/condition")
    is_chosen = condition.add("Equal", _SWITCH, condition.constant("number", np.int64(number)))
    choice = helper.make_node(
        "If",
        [is_chosen],
        list(node.output),
        then_branch=rounded.as_branch(),
        else_branch=in_float.as_branch(),
    )
    return [*condition.nodes, choice]


def _add_rounded_embedding(branch: _NodeList, layer: _Layer) -> None:
    """An embedding table has one scale, so its rows can be rounded as they are read."""
    table = numpy_helper.to_array(layer.weight)
    value_range = max(table.max(), 0) - min(table.min(), 0)
    scale = branch.constant("scale", np.float32(value_range / 255 if value_range else 1))
    rows = branch.add_copy(layer.node, *layer.node.input)
    steps = branch.add("Div", rows, scale)
    whole_steps = branch.add("Round", steps)
    branch.add("Mul", whole_steps, scale)


def _add_rounded_linear(branch: _NodeList, layer: _Layer, rounds_output: bool) -> None:
    """Round a layer's input, and its weights with a scale for each output channel."""
    node = layer.node
    weights = numpy_helper.to_array(layer.weight)
    has_channels_first = node.op_type == "Conv" or attribute_of(node, "transB", default=0)
    channel_axis = 0 if has_channels_first else weights.ndim - 1
    other_axes = tuple(axis for axis in range(weights.ndim) if axis != channel_axis)
    max_steps = 64 if int8.needs_seven_bits() else 127
    scales = np.abs(weights).max(other_axes, keepdims=True) / max_steps
    nonzero_scales = np.where(scales == 0, 1, scales)
    steps = np.round(weights / nonzero_scales).astype(np.int8)

    float_steps = branch.add("Cast", branch.constant("steps", steps), to=TensorProto.FLOAT)
    rounded_weights = branch.add("Mul", float_steps, branch.constant("scales", scales))
    layer_input, _, *bias = node.input
    rounded_input = branch.add_rounding(layer_input)
    output = branch.add_copy(node, rounded_input, rounded_weights, *bias)
    if rounds_output:
        branch.add_rounding(output)


def _run(session: Any, model_input: ModelInput, rounded_layer: int) -> list[Any]:
    with_switch = model_input | {_SWITCH: np.array(rounded_layer)}
    return list(session.run(None, inputs_taken_by(session, with_switch)))


def _squared_error(output: Any, reference: Any) -> float:
    """An output's squared error relative to the reference, or the share of labels that differ."""
    if not isinstance(reference, np.ndarray) or reference.size == 0:
        return 0.0
    if output.shape != reference.shape:
        return 1.0
    if reference.dtype.kind != "f":
        return float((output != reference).mean())
    is_ordinary = np.abs(reference) < _MASK_FILLING
    difference = output[is_ordinary] - reference[is_ordinary]
    error = np.sum(np.square(difference, dtype=float))
    magnitude = np.sum(np.square(reference[is_ordinary], dtype=float)) or 1.0
    return float(np.nan_to_num(error / magnitude, nan=1))
