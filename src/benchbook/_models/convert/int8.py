"""Quantize a model to int8, with any layers kept in float, and say what was done."""

import ast
import functools
import math
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from benchbook._core.errors import BadInput, Unavailable
from benchbook._models.convert import rewrite
from benchbook._models.convert.rewrite import attribute_of, bias_of
from benchbook._models.loaders import onnx_file, onnx_graph
from benchbook._models.signature import ModelInput
from benchbook._ort.int8_probe import int8_overflows

#: The operators that multiply their first input by weights, which are their second.
LINEAR_OPERATORS = ("MatMul", "Gemm", "Conv")
#: With these folded into a static layer, it spends no steps on values that are then cut off.
FOLDED_ACTIVATIONS = ("Relu", "Clip")
_QUANTIZED_OPERATORS = (*LINEAR_OPERATORS, "Gather", "Attention", "LSTM")
_BYTE_TYPES = (TensorProto.INT8, TensorProto.UINT8)
# A scale for each channel needs this opset.
_MIN_OPSET = 13

_Weights = dict[str, TensorProto]


@functools.cache
def needs_seven_bits() -> bool:
    """Whether weights must leave a bit unused, so that this CPU's int8 sums do not overflow."""
    return int8_overflows()


def is_convolutional(model: onnx.ModelProto) -> bool:
    """Whether a model has more convolutions than matrix multiplications.

    Static int8 suits such a model, since dynamic convolutions are slow.
    """
    operators = [node.op_type for node in onnx_graph.nodes(model)]
    return operators.count("Conv") > operators.count("MatMul")


def load_quantizable(original: Path) -> onnx.ModelProto:
    """The model as the quantizer needs it, with a name of its own for each node.

    A layer gets the name of its PyTorch module, where the export has recorded that.
    """
    module_names = {node.name: _module_name(node) for node in onnx_file.read(original).graph.node}
    model = _upgrade_opset(rewrite.load_for_conversion(original, "int8"))
    rewrite.require_float(model)
    used_names = set()
    for node in onnx_graph.nodes(model):
        name = node.name or node.output[0]
        if node.op_type in _QUANTIZED_OPERATORS:
            name = module_names.get(node.name) or name
        if name in used_names:
            name = f"{name} ({node.output[0]})"
        node.name = name
        used_names.add(name)
    return model


def write(
    original: Path,
    target: Path,
    calibration: Sequence[ModelInput],
    float_layers: Collection[str] = (),
) -> str:
    """Quantize statically if there are samples to calibrate on, and return a note on the result."""
    model = load_quantizable(original)
    if not any(node.op_type in _QUANTIZED_OPERATORS for node in onnx_graph.nodes(model)):
        listed = ", ".join(_QUANTIZED_OPERATORS)
        raise Unavailable(f"it has none of the operators that are quantized: {listed}")

    if calibration:
        method = f"static, calibrated on {len(calibration)} of the samples"
        _quantize_static(model, target, calibration, float_layers)
    else:
        method = "dynamic"
        if is_convolutional(model):
            method += " (static int8 suits convolutions better)"
        _quantize_dynamic(model, target, float_layers)
    if needs_seven_bits():
        method += ", with 7-bit weights as this CPU lacks VNNI"

    quantized = onnx_file.read(target)
    _require_int8(quantized)
    return f"int8 is {method}, and holds {_quantized_share(quantized):.1%} of the weights."


def _module_name(node: onnx.NodeProto) -> str | None:
    """The name of the PyTorch module that a node was exported from."""
    metadata = {entry.key: entry.value for entry in node.metadata_props}
    try:
        # The scopes go from the whole model inwards, and end with the operator itself.
        scopes = ast.literal_eval(metadata["pkg.torch.onnx.name_scopes"])
        return str(scopes[-2]).removeprefix("module.")
    except (LookupError, ValueError, SyntaxError, TypeError):
        return None


def _upgrade_opset(model: onnx.ModelProto) -> onnx.ModelProto:
    versions = (opset.version for opset in model.opset_import if opset.domain in ("", "ai.onnx"))
    version = next(versions, _MIN_OPSET)
    if version >= _MIN_OPSET:
        return model
    try:
        return onnx.version_converter.convert_version(model, _MIN_OPSET)
    except RuntimeError as error:
        raise BadInput(
            f"int8 needs opset {_MIN_OPSET}, and {version} cannot be upgraded: {error}"
        ) from None


def _quantize_static(
    model: onnx.ModelProto,
    target: Path,
    calibration: Sequence[ModelInput],
    float_layers: Collection[str],
) -> None:
    from onnxruntime import quantization

    common_options = _common_options(model, float_layers)
    # A stack of matrices gets one scale, as the kernel takes none by channel.
    overrides = {name: [{"symmetric": True}] for name in _stacked_weights(model)}
    _detach_odd_biases(model)
    _shield_float_layers(model.graph, float_layers)
    quantization.quantize_static(
        model,
        target,
        _calibration_reader(model, calibration),
        op_types_to_quantize=[*LINEAR_OPERATORS, *FOLDED_ACTIVATIONS],
        activation_type=quantization.QuantType.QUInt8,
        extra_options={"TensorQuantOverrides": overrides},
        **common_options,
    )


def _quantize_dynamic(model: onnx.ModelProto, target: Path, float_layers: Collection[str]) -> None:
    from onnxruntime import quantization

    extra_options = {
        "EnableSubgraph": True,
        "DefaultTensorType": TensorProto.FLOAT,
        "MatMulConstBOnly": onnx_graph.parameters(model) > 0,
    }
    common_options = _common_options(model, float_layers)
    quantization.quantize_dynamic(model, target, extra_options=extra_options, **common_options)
    quantized = onnx_file.read(target)
    _use_scalar_zero_points(quantized)
    # Given these shapes, the runtime would fuse each residual Add with its LayerNormalization. On a
    # CPU the fused kernel is slower than the two, by up to a tenth of an int8 transformer's time.
    del quantized.graph.value_info[:]
    onnx.save(quantized, target)


def _common_options(model: onnx.ModelProto, float_layers: Collection[str]) -> dict[str, Any]:
    """The arguments that the static and the dynamic quantizer share."""
    weights = _weights_of(model)
    unsupported = [node.name for node in onnx_graph.nodes(model) if _is_unsupported(node, weights)]
    excluded = [*float_layers, *unsupported]
    # The quantizer turns a Gemm into a MatMul with this name.
    excluded_as_matmuls = [f"{name}_MatMul" for name in excluded]
    return {
        "per_channel": True,
        "reduce_range": needs_seven_bits(),
        "nodes_to_exclude": excluded + excluded_as_matmuls,
    }


def _calibration_reader(model: onnx.ModelProto, calibration: Sequence[ModelInput]) -> Any:
    """The samples as the quantizer reads them, without inputs that the export has dropped."""
    from onnxruntime.quantization import CalibrationDataReader

    input_names = [value.name for value in onnx_graph.graph_inputs(model.graph)]
    remaining = iter(calibration)

    class Reader(CalibrationDataReader):  # type: ignore[misc]
        def get_next(self) -> ModelInput | None:
            sample = next(remaining, None)
            if sample is None:
                return None
            return {name: sample[name] for name in input_names if name in sample}

    return Reader()


def _weights_of(model: onnx.ModelProto) -> _Weights:
    """The model's constants by name. That of a Constant node may have none."""
    return {tensor.name: tensor for tensor in onnx_graph.constants(model) if tensor.name}


def _is_unsupported(node: onnx.NodeProto, weights: _Weights) -> bool:
    """Whether the quantizer would fail on a node, or write what no kernel takes."""
    if node.op_type not in _QUANTIZED_OPERATORS:
        return False
    if node.op_type in LINEAR_OPERATORS and node.input[0] in weights:
        return True
    weight_name = node.input[0] if node.op_type == "Gather" else node.input[1]
    weight = weights.get(weight_name)
    if weight is None:
        return False
    multiplies_by_vector = node.op_type == "MatMul" and len(weight.dims) < 2
    return multiplies_by_vector or weight.data_type != TensorProto.FLOAT


def _stacked_weights(model: onnx.ModelProto) -> set[str]:
    """The names of the MatMul weights that are stacks of matrices."""
    weights = _weights_of(model)
    factors = [node.input[1] for node in onnx_graph.nodes(model) if node.op_type == "MatMul"]
    return {name for name in factors if name in weights and len(weights[name].dims) > 2}


def _detach_odd_biases(model: onnx.ModelProto) -> None:
    """Move a Gemm's bias to an Add, unless it is the vector that a scale for each channel needs."""
    graph = model.graph
    weights = _weights_of(model)
    # Going backwards, an insertion moves none of the nodes that are still to come.
    for index, node in reversed(list(enumerate(graph.node))):
        if node.op_type != "Gemm" or bias_of(node) not in weights:
            continue
        bias = weights[bias_of(node)]
        is_vector = len(bias.dims) == 1 and bias.dims[0] != 1
        if is_vector:
            continue

        (output,) = node.output
        product_name = f"{output}/product"
        bias_name = f"{output}/bias"
        scaled_bias = numpy_helper.to_array(bias) * attribute_of(node, "beta", default=1.0)
        graph.initializer.append(numpy_helper.from_array(np.asarray(scaled_bias), bias_name))
        node.output[0] = product_name
        del node.input[2]
        graph.node.insert(index + 1, helper.make_node("Add", [product_name, bias_name], [output]))


def _shield_float_layers(graph: onnx.GraphProto, float_layers: Collection[str]) -> None:
    """Put a copy, as a Sum of one term, before each layer that is to stay in float.

    Without that, the runtime quantizes a float layer between two int8 ones as it loads the file.
    """
    for index, node in reversed(list(enumerate(graph.node))):
        if node.name in float_layers:
            copy_name = f"{node.output[0]}/input"
            copy = helper.make_node("Sum", [node.input[0]], [copy_name])
            node.input[0] = copy_name
            graph.node.insert(index, copy)


def _use_scalar_zero_points(model: onnx.ModelProto) -> None:
    """Give each weight matrix one zero point in place of a vector of zeros, one for each channel.

    The kernel is faster with one, and refuses a vector for a stack of matrices.
    """
    nodes = onnx_graph.nodes(model)
    zero_points = {node.input[3] for node in nodes if node.op_type == "MatMulInteger"}
    for node in nodes:
        if node.op_type != "MatMulInteger":  # It may share the weights, and need the vector.
            zero_points.difference_update(node.input)
    for tensor in onnx_graph.constants(model):
        if tensor.name in zero_points and not numpy_helper.to_array(tensor).any():
            tensor.CopyFrom(helper.make_tensor(tensor.name, tensor.data_type, dims=[], vals=[0]))


def _require_int8(quantized: onnx.ModelProto) -> None:
    precision = onnx_graph.precision(quantized)
    if precision == "int8":
        return
    message = "the quantizer found no float32 weights to quantize"
    if precision:
        message += ", and leaves those in half precision alone; give it the float32 model"
    raise Unavailable(message)


def _quantized_share(model: onnx.ModelProto) -> float:
    """The share of int8 among the weights that nodes read, without scales and zero points."""
    used_names = {name for node in onnx_graph.nodes(model) for name in node.input}
    total_count = 0
    quantized_count = 0
    for tensor in onnx_graph.constants(model):
        is_scalar_or_shape = not tensor.dims or tensor.data_type == TensorProto.INT64
        is_scale_or_zero_point = tensor.name.endswith(("_scale", "_zero_point"))
        if tensor.name not in used_names or is_scalar_or_shape or is_scale_or_zero_point:
            continue
        total_count += math.prod(tensor.dims)
        if tensor.data_type in _BYTE_TYPES:
            quantized_count += math.prod(tensor.dims)
    return quantized_count / max(total_count, 1)
