"""In a worker: how far each layer's rounding to int8 moves a model's outputs."""

import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from benchbook._models.convert import int8
from benchbook._models.signature import ModelInput
from benchbook._ort.session import quiet_session, taken

_SWITCH = "benchbook/layer"


def layer_sensitivity(
    original: Path, feeds: Sequence[ModelInput], static: bool, seconds: float
) -> dict[str, float]:
    """The squared relative error with that layer alone rounded, on as many feeds as time allows.

    One model has a rounded branch for each layer, and an input that picks one, since writing and
    loading a file for each would take minutes.
    """
    model = int8.quantizable(original)
    layers = int8.layers(model, static)
    names = [layer.node.name for layer in layers]
    model.graph.input.append(helper.make_tensor_value_info(_SWITCH, TensorProto.INT64, []))
    # What is folded into a layer is rounded later, as the next one's input.
    folded = {node.input[0] for node in model.graph.node if node.op_type in int8.FOLDED}
    switched = {
        layer.node.name: _switched(model, layer, n, static and layer.node.output[0] not in folded)
        for n, layer in enumerate(layers)
    }
    nodes = [new for node in model.graph.node for new in switched.get(node.name, [node])]
    del model.graph.node[:]
    model.graph.node.extend(nodes)
    session, errors, end = quiet_session(model), [], time.monotonic() + seconds
    for feed in feeds:
        choices = (taken(session, feed | {_SWITCH: np.array(n)}) for n in range(-1, len(names)))
        outputs = (session.run(None, choice) for choice in choices)
        right = next(outputs)
        errors.append([sum(map(_squared_error, found, right)) for found in outputs])
        if time.monotonic() > end:
            break
    return dict(zip(names, np.mean(errors, axis=0).tolist(), strict=True))


def _switched(
    model: onnx.ModelProto, layer: int8.Layer, number: int, output_too: bool
) -> list[onnx.NodeProto]:
    node, (output,), prefix = layer.node, layer.node.output, f"{_SWITCH}/{number}/"

    def constant(name: str, values: Any) -> str:
        model.graph.initializer.append(numpy_helper.from_array(np.asarray(values), prefix + name))
        return prefix + name

    def step(operator: str, inputs: list[str], name: str, **more: Any) -> onnx.NodeProto:
        return helper.make_node(operator, inputs, [prefix + name], **more)

    def rounding(value: str, name: str) -> list[onnx.NodeProto]:
        parts = [f"{prefix}{name}/{part}" for part in ("steps", "scale", "zero")]
        return [
            helper.make_node("DynamicQuantizeLinear", [value], parts),
            step("DequantizeLinear", parts, name),
        ]

    def again(inputs: list[str], name: str) -> onnx.NodeProto:
        copy = step(node.op_type, inputs, name)
        copy.attribute.extend(node.attribute)
        return copy

    def branch(nodes: list[onnx.NodeProto]) -> onnx.GraphProto:
        (last,) = nodes[-1].output
        result = helper.make_tensor_value_info(last, TensorProto.FLOAT, None)
        return helper.make_graph(nodes, last, [], [result])

    values = numpy_helper.to_array(layer.weight)
    if layer.axis is None:  # A table has one scale, so its rows can be rounded as they are read.
        scale = np.float32((max(values.max(), 0) - min(values.min(), 0)) / 255 or 1)
        rounded = [
            again([*node.input], "rows"),
            step("Div", [prefix + "rows", constant("scale", scale)], "steps"),
        ]
        rounded.append(step("Round", [prefix + "steps"], "whole"))
        rounded.append(step("Mul", [prefix + "whole", prefix + "scale"], "rounded"))
    else:
        others = tuple(axis for axis in range(values.ndim) if axis != layer.axis)
        scales = np.abs(values).max(others, keepdims=True) / (64 if int8.seven_bits() else 127)
        steps = constant("steps", np.round(values / np.where(scales, scales, 1)).astype(np.int8))
        rounded = [
            step("Cast", [steps], "whole", to=TensorProto.FLOAT),
            step("Mul", [prefix + "whole", constant("scales", scales)], "weight"),
            *rounding(node.input[0], "input"),
            again([prefix + "input", prefix + "weight", *node.input[2:]], "rounded"),
        ]
        rounded += rounding(prefix + "rounded", "output") if output_too else []
    branches = {
        "then_branch": branch(rounded),
        "else_branch": branch([again([*node.input], "float")]),
    }
    return [
        step("Equal", [_SWITCH, constant("number", np.int64(number))], "chosen"),
        helper.make_node("If", [prefix + "chosen"], [output], **branches),
    ]


def _squared_error(got: Any, right: Any) -> float:
    if not isinstance(right, np.ndarray) or not right.size:
        return 0.0
    if got.shape != right.shape:
        return 1.0
    if right.dtype.kind != "f":
        return float((got != right).mean())
    kept = np.abs(right) < 1e9  # The rest is a mask's filling.
    error = np.sum(np.square(got[kept] - right[kept], dtype=float))
    return float(np.nan_to_num(error / (np.sum(np.square(right[kept], dtype=float)) or 1.0), nan=1))
