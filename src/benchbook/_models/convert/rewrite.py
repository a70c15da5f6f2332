"""Rewrite an ONNX model without changing its results: fix its sizes, or simplify its graph."""

import tempfile
from pathlib import Path
from typing import Any

import onnx
import onnxruntime

from benchbook._core.errors import BadInput, Unavailable
from benchbook._models.loaders import onnx_file, onnx_graph, onnx_signature
from benchbook._models.signature import ModelInput
from benchbook._ort.session import user_model_session


def write_fixed_sizes(original: Path, target: Path, model_input: ModelInput) -> None:
    """Write the model with this input's shapes, and with its weights as constants."""
    model = onnx_file.load(original)
    onnx_signature.fix_sizes(model, model_input)
    onnx_file.save(model, target, original)


def write_portable(original: Path, target: Path, fold_constants: bool = True) -> None:
    """Write the model with its functions inlined and its constants folded.

    Higher levels of optimization would bring the runtime's own operators and this CPU's layouts.
    """
    # This fusion wraps a MatMul in reshapes, which hide it from a device's own fusions.
    disabled = ["MatMulAddFusion"]
    if not fold_constants:
        disabled.append("ConstantFolding")
    level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    options = options_that_save(original, target, level)
    options.add_session_config_entry(
        "optimization.disable_specified_optimizers", ";".join(disabled)
    )
    user_model_session(original, options=options)
    _rename_folded_constants(original, target)


def options_that_save(original: Path, target: Path, level: Any) -> Any:
    """Options that make a session write the model at ``target``, optimized at this level."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = level
    options.optimized_model_filepath = str(target)
    if onnx_file.external_files(original):
        key = "session.optimized_model_external_initializers_file_name"
        options.add_session_config_entry(key, f"{target.name}.data")
    return options


def load_for_conversion(original: Path, precision: str) -> onnx.ModelProto:
    """The model in memory, with no functions and with its weights as initializers.

    The converters take only initializers for weights, and do not look into functions.
    """
    size = onnx_file.size(original)
    if size >= onnx_file.MAX_BYTES:
        raise BadInput(
            f"at {size / 1e9:.1f} GB, it is over the 2 GB limit to convert to {precision}"
        )
    with tempfile.TemporaryDirectory() as folder:
        with_constants = Path(folder, "plain.onnx")
        write_fixed_sizes(original, with_constants, model_input={})
        # Folding can grow a file, so it is done only where a convolution's weights need it.
        fold_constants = _computes_convolution_weights(onnx_file.read(with_constants))
        portable = Path(folder, "folded.onnx")
        write_portable(with_constants, portable, fold_constants)
        model = onnx_file.load(portable)
    del model.functions[:]
    return model


def require_float(model: onnx.ModelProto) -> None:
    if onnx_graph.precision(model) in ("int8", "int4"):
        raise Unavailable("the model is already quantized")


def attribute_of(node: onnx.NodeProto, name: str, default: Any) -> Any:
    """The value of a node's attribute, or the operator's default if the node does not set it."""
    for attribute in node.attribute:
        if attribute.name == name:
            return onnx.helper.get_attribute_value(attribute)
    return default


def bias_of(gemm: onnx.NodeProto) -> str:
    """The name of a Gemm's bias. As in ONNX, an input that is left out has an empty name."""
    return str(gemm.input[2]) if len(gemm.input) > 2 else ""


def _rename_folded_constants(original: Path, optimized: Path) -> None:
    """The optimizer would make up the same names when the file is loaded, and fail on them."""
    model = onnx_file.read(optimized)
    graph = model.graph
    kept_names = {tensor.name for tensor in onnx_file.read(original).graph.initializer}
    kept_names |= {value.name for value in [*graph.input, *graph.output]}
    new_names = {}
    for tensor in graph.initializer:
        if tensor.name not in kept_names:
            new_name = f"folded/{tensor.name}"
            new_names[tensor.name] = new_name
            tensor.name = new_name
    onnx_graph.rename(model, new_names)
    optimized.write_bytes(model.SerializeToString())


def _computes_convolution_weights(model: onnx.ModelProto) -> bool:
    nodes = onnx_graph.nodes(model)
    computed = {name for node in nodes if node.op_type != "Constant" for name in node.output}
    weights = {name for node in nodes if node.op_type == "Conv" for name in node.input[1:]}
    return bool(computed & weights)
