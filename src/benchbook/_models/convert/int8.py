"""Quantize a model to int8, with any layers left in float, and say what was done."""

import ast
import functools
import math
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from benchbook._core.errors import Unavailable
from benchbook._models.convert import rewrite
from benchbook._models.loaders import onnx_file
from benchbook._models.signature import ModelInput
from benchbook._ort.int8_probe import int8_overflows

_PRODUCTS = ("MatMul", "Gemm", "Conv")
_QUANTIZED = (*_PRODUCTS, "Gather", "Attention", "LSTM")
#: With these folded into a static layer, it spends no steps on values that are then cut off.
FOLDED = ("Relu", "Clip")
_BYTES = (TensorProto.INT8, TensorProto.UINT8)


class Layer(NamedTuple):
    """A node with float32 weights, and the axis of their channels."""

    node: onnx.NodeProto
    weight: TensorProto
    axis: int | None


@functools.cache
def seven_bits() -> bool:
    """Whether weights must leave a bit unused, so that this CPU's sums of products fit."""
    return int8_overflows()


def suits_calibration(model: onnx.ModelProto) -> bool:
    """Dynamic convolutions are slow, and static ranges cost a transformer its answers."""
    operators = [node.op_type for node in onnx_file.nodes(model)]
    return operators.count("Conv") > operators.count("MatMul")


def quantizable(original: Path) -> onnx.ModelProto:
    """With a name of its own for each node: that of its PyTorch module, where the export has it."""
    scopes = {node.name: _scope(node) for node in onnx_file.read(original).graph.node}
    model, taken = rewrite.whole(original, "int8"), set[str]()
    rewrite.require_float(model)
    for node in onnx_file.nodes(model):
        name = (node.op_type in _QUANTIZED and scopes.get(node.name)) or node.name or node.output[0]
        node.name = name if name not in taken else f"{name} ({node.output[0]})"
        taken.add(node.name)
    return model


def layers(model: onnx.ModelProto, static: bool) -> list[Layer]:
    """Those of the main graph that would be quantized."""
    weights = {t.name: t for t in model.graph.initializer if t.data_type == TensorProto.FLOAT}
    found = []
    for node in model.graph.node:
        table = node.op_type == "Gather" and not static
        weight = weights.get(node.input[not table]) if table or node.op_type in _PRODUCTS else None
        if weight is not None and len(weight.dims) > 1:
            flipped = any(a.name == "transB" and a.i for a in node.attribute)
            axis = 0 if flipped or node.op_type == "Conv" else len(weight.dims) - 1
            found.append(Layer(node, weight, None if table else axis))
    return found


def write(
    original: Path, target: Path, calibration: Sequence[ModelInput], spared: Collection[str] = ()
) -> str:
    """Quantize statically if there are samples to calibrate on, and say what was done."""
    from onnxruntime import quantization

    model = quantizable(original)
    nodes = onnx_file.nodes(model)
    operators = {node.op_type for node in nodes}
    if not operators.intersection(_QUANTIZED):
        raise Unavailable(
            f"it has none of the operators that are quantized: {', '.join(_QUANTIZED)}"
        )
    weights = {tensor.name: tensor for tensor in onnx_file.constants(model)}
    left = [*spared, *(n.name for n in nodes if n.op_type in _QUANTIZED and _unfit(n, weights))]
    options: dict[str, Any] = {"per_channel": True, "reduce_range": seven_bits()}
    options["nodes_to_exclude"] = left + [f"{name}_MatMul" for name in left]  # Gemm becomes that.
    products = (n for n in nodes if n.op_type == "MatMul" and n.input[1] in weights)
    stacked = {n.input[1] for n in products if len(weights[n.input[1]].dims) > 2}
    if calibration:
        pending, names = iter(calibration), [value.name for value in onnx_file.fed(model.graph)]

        class Reader(quantization.CalibrationDataReader):  # type: ignore[misc]
            def get_next(self) -> ModelInput | None:
                feed = next(pending, None)
                return feed and {name: feed[name] for name in names if name in feed}

        _detach_odd_biases(model.graph, weights)
        _fence(model.graph, spared)
        quantization.quantize_static(
            model,
            target,
            Reader(),
            op_types_to_quantize=[*_PRODUCTS, *FOLDED],
            activation_type=quantization.QuantType.QUInt8,
            # One scale for a stack of matrices, as the kernel takes none by channel.
            extra_options={"TensorQuantOverrides": {n: [{"symmetric": True}] for n in stacked}},
            **options,
        )
        how = f"static, calibrated on {len(calibration)} of the samples"
    else:
        extra = {"EnableSubgraph": True, "DefaultTensorType": TensorProto.FLOAT}
        extra["MatMulConstBOnly"] = onnx_file.parameters(model) > 0
        how = "dynamic" + " (convolutions suit --calibrate better)" * suits_calibration(model)
        quantization.quantize_dynamic(model, target, extra_options=extra, **options)
    written = onnx_file.read(target)
    if stacked and not calibration:
        _share_zero_points(written, stacked)
        onnx.save(written, target)
    if onnx_file.precision(written) != "int8":
        half = ", and leaves those in half precision alone; give it the float32 model"
        half = half if onnx_file.precision(written) else ""
        raise Unavailable(f"the quantizer found no float32 weights to quantize{half}")
    how += ", with 7-bit weights as this CPU lacks VNNI" if seven_bits() else ""
    return f"int8 is {how}, and holds {_share(written):.1%} of the weights."


def _scope(node: onnx.NodeProto) -> str | None:
    for entry in node.metadata_props:
        if entry.key == "pkg.torch.onnx.name_scopes":
            try:
                return str(ast.literal_eval(entry.value)[-2]).removeprefix("module.")
            except (ValueError, SyntaxError, IndexError, TypeError):
                return None
    return None


def _unfit(node: onnx.NodeProto, weights: dict[str, TensorProto]) -> bool:
    """Whether the quantizer would fail on it, or write what no kernel takes."""
    first, second = (weights.get(name) for name in node.input[:2])
    weight = first if node.op_type == "Gather" else second
    if node.op_type in _PRODUCTS and first is not None:
        return True
    if weight is None:
        return False
    return weight.data_type != TensorProto.FLOAT or (
        node.op_type == "MatMul" and len(weight.dims) < 2
    )


def _detach_odd_biases(graph: onnx.GraphProto, weights: dict[str, TensorProto]) -> None:
    """With a scale for each channel, a Gemm's bias must be a vector. Any other is added after."""
    for place, node in reversed(list(enumerate(graph.node))):
        bias = weights.get("".join(node.input[2:])) if node.op_type == "Gemm" else None
        if bias is not None and (len(bias.dims) != 1 or bias.dims[0] == 1):
            (output,), values = node.output, numpy_helper.to_array(bias)
            beta = next((a.f for a in node.attribute if a.name == "beta"), 1.0)
            parts = [f"{output}/product", f"{output}/bias"]
            graph.initializer.append(numpy_helper.from_array(np.asarray(values * beta), parts[1]))
            node.output[0] = parts[0]
            del node.input[2]
            graph.node.insert(place + 1, helper.make_node("Add", parts, [output]))


def _fence(graph: onnx.GraphProto, spared: Collection[str]) -> None:
    """On loading, the runtime quantizes a float layer between two int8 ones. A copy stops it."""
    for place, node in reversed(list(enumerate(graph.node))):
        if node.name in spared:
            given, node.input[0] = node.input[0], f"{node.output[0]}/input"
            graph.node.insert(place, helper.make_node("Sum", [given], [node.input[0]]))


def _share_zero_points(model: onnx.ModelProto, stacked: set[str]) -> None:
    """The kernel refuses a vector of them for a stack of matrices. They are all 0."""
    for tensor in onnx_file.constants(model):
        if tensor.name.removesuffix("_zero_point") in stacked and tensor.data_type in _BYTES:
            tensor.CopyFrom(helper.make_tensor(tensor.name, tensor.data_type, [], [0]))


def _share(model: onnx.ModelProto) -> float:
    """Of the values in the weights that its nodes read, without their scales and zero points."""
    used = {name for node in onnx_file.nodes(model) for name in node.input}
    weights = [
        tensor
        for tensor in onnx_file.constants(model)
        if tensor.name in used and not tensor.name.endswith(("_scale", "_zero_point"))
        if tensor.dims and tensor.data_type != TensorProto.INT64
    ]
    counts = [(math.prod(tensor.dims), tensor.data_type in _BYTES) for tensor in weights]
    return sum(count for count, small in counts if small) / max(sum(n for n, _ in counts), 1)
