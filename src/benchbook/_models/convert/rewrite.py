"""Write a model again with fixed sizes, in int4 or in float16."""

import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
from onnx import TensorProto, helper, numpy_helper

from benchbook._core.errors import BadInput, Failure, Unavailable
from benchbook._models.loaders import onnx_file
from benchbook._models.signature import ModelInput
from benchbook._ort.session import quiet_session, taken

_HALF_MAX = 65504.0
# From here down a value is a mask's filling, which does its job just as well when clamped.
_MASK = -1e9
_BLOCK = 32


def fixed(original: Path, target: Path, feed: ModelInput) -> None:
    model = onnx_file.load(original)
    onnx_file.fix_sizes(model, feed)
    onnx_file.save(model, target, original)


def portable(original: Path, target: Path, fold: bool = True) -> None:
    """Inline functions and fold constants. Higher levels would fuse into the runtime's own
    operators and this CPU's memory layouts."""
    level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    options = saving(original, target, level)
    # This one wraps products in reshapes, which hide them from a device's own fusions.
    skipped = "MatMulAddFusion" if fold else "MatMulAddFusion;ConstantFolding"
    options.add_session_config_entry("optimization.disable_specified_optimizers", skipped)
    quiet_session(original, options=options)
    # The optimizer would make up the same names when the file is loaded, and fail on them.
    known = {tensor.name for tensor in onnx_file.read(original).graph.initializer}
    model = onnx_file.read(target)
    known |= {value.name for value in [*model.graph.input, *model.graph.output]}
    names = {t.name: f"folded/{t.name}" for t in model.graph.initializer if t.name not in known}
    for tensor in model.graph.initializer:
        tensor.name = names.get(tensor.name, tensor.name)
    onnx_file.rename(model, names)
    target.write_bytes(model.SerializeToString())


def saving(original: Path, target: Path, level: Any) -> Any:
    """Options that make a session write the model as it has optimized it."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level, options.optimized_model_filepath = level, str(target)
    if onnx_file.external_files(original):
        key = "session.optimized_model_external_initializers_file_name"
        options.add_session_config_entry(key, f"{target.name}.data")
    return options


def int4(original: Path, target: Path) -> str:
    """Only the weights of matrix products."""
    from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

    model = whole(original, "int4")
    require_float(model)
    _as_matmuls(model.graph)
    # The quantizer would take weights of any type, and spares nodes by their names.
    others = {t.name for t in model.graph.initializer if t.data_type != TensorProto.FLOAT}
    spared = [node for node in model.graph.node if others & {*node.input[1:2]}]
    for node in spared:
        node.name = node.name or node.output[0]
    # Level 4 lets the kernel use int8 products. Any other first expands the weights to floats.
    quantizer = MatMulNBitsQuantizer(
        model, block_size=_BLOCK, accuracy_level=4, nodes_to_exclude=[node.name for node in spared]
    )
    quantizer.process()
    count = sum(node.op_type == "MatMulNBits" for node in onnx_file.nodes(quantizer.model.model))
    if not count:
        raise Unavailable(
            "it has no matrix product with float32 weights, which is all that int4 covers"
        )
    quantizer.model.save_model_to_file(str(target))
    return (
        f"int4 holds the weights of {count} of the matrix products, in blocks of {_BLOCK}. "
        "Their kernel rounds its activations to 8 bits."
    )


def _as_matmuls(graph: onnx.GraphProto) -> None:
    """The quantizer passes over Gemm. Its own rewrite would transpose shared weights in place."""
    weights, nodes = {tensor.name: tensor for tensor in graph.initializer}, []
    for node in graph.node:
        given = {a.name: helper.get_attribute_value(a) for a in node.attribute}
        plain = node.op_type == "Gemm" and given.get("alpha", 1) == given.get("beta", 1) == 1
        if not plain or given.get("transA") or node.input[1] not in weights:
            nodes.append(node)
            continue
        (output,), values = node.output, numpy_helper.to_array(weights[node.input[1]])
        name, bias = f"{output}/weight", "".join(node.input[2:])
        graph.initializer.append(
            numpy_helper.from_array(values.T if given.get("transB") else values, name)
        )
        product = f"{output}/product" if bias else output
        nodes.append(helper.make_node("MatMul", [node.input[0], name], [product]))
        nodes += [helper.make_node("Add", [product, bias], [output])] if bias else []
    del graph.node[:]
    graph.node.extend(nodes)


def require_float(model: onnx.ModelProto) -> None:
    if onnx_file.precision(model) in ("int8", "int4"):
        raise Unavailable("the model is already quantized")


def fp16(original: Path, target: Path, feeds: Sequence[ModelInput]) -> str:
    """Inputs and outputs keep their types. A value that float16 cannot hold is a mismatch."""
    from onnxruntime.transformers.float16 import convert_float_to_float16
    from onnxruntime.transformers.onnx_model import OnnxModel

    model = whole(original, "float16")
    for tensor in onnx_file.constants(model):
        if tensor.data_type == TensorProto.FLOAT:
            _require_range(f"the weight {tensor.name!r}", numpy_helper.to_array(tensor))
    _require_range_of_activations(model, feeds)
    # A normalization's statistics stay in float32, which the converter does not know.
    kept = [n.name for n in onnx_file.nodes(model) if "LayerNorm" in n.op_type and n.output[1:]]
    model = convert_float_to_float16(
        model,
        max_finite_val=_HALF_MAX,
        keep_io_types=True,
        node_block_list=list(filter(None, kept)),
    )
    OnnxModel(model).topological_sort()  # The converter leaves its casts at the end.
    onnx.save(model, target)
    return (
        "A CPU runs most float16 operators in float32, so expect another speed and a larger error "
        "from a device that has float16."
    )


def whole(original: Path, precision: str) -> onnx.ModelProto:
    if (size := onnx_file.size(original)) >= onnx_file.MAX_BYTES:
        raise BadInput(
            f"at {size / 1e9:.1f} GB, it is over the 2 GB limit to convert to {precision}"
        )
    # The converters take only initializers for weights, and do not look into functions.
    with tempfile.TemporaryDirectory() as folder:
        fixed(original, plain := Path(folder, "plain.onnx"), {})
        # Folding can grow a file, so it is done only where a convolution's weights need it.
        nodes = onnx_file.nodes(onnx_file.read(plain))
        computed = {name for node in nodes if node.op_type != "Constant" for name in node.output}
        fold = any(node.op_type == "Conv" and computed & {*node.input[1:]} for node in nodes)
        portable(plain, folded := Path(folder, "folded.onnx"), fold)
        model = onnx_file.load(folded)
    del model.functions[:]
    opset = next((o.version for o in model.opset_import if o.domain in ("", "ai.onnx")), 13)
    if opset < 13 and precision == "int8":  # Scales by channel need 13.
        try:
            return onnx.version_converter.convert_version(model, 13)
        except RuntimeError as error:
            raise BadInput(
                f"int8 needs opset 13, and {opset} cannot be upgraded: {error}"
            ) from None
    return model


def _require_range_of_activations(model: onnx.ModelProto, feeds: Sequence[ModelInput]) -> None:
    """A CPU runs most of a float16 model in float32, where an overflow would not show."""
    count, known = len(model.graph.output), {output.name for output in model.graph.output}
    for name in (name for node in model.graph.node for name in node.output):
        if name and name not in known:
            model.graph.output.add(name=name)
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = quiet_session(model, options=options)
    del model.graph.output[count:]
    names = [output.name for output in session.get_outputs() if output.type == "tensor(float)"]
    for feed in feeds:
        found = session.run(names, taken(session, feed)) if names else []
        values = dict(zip(names, found, strict=True))
        for name, value in (feed | values).items():
            if getattr(value, "dtype", None) == np.float32:
                _require_range(f"the value {name!r}", value)


def _require_range(what: str, values: np.ndarray) -> None:
    counted = np.isfinite(values) & (values > _MASK)
    if (largest := float(np.abs(values).max(initial=0, where=counted))) > _HALF_MAX:
        message = (
            f"{what} reaches {largest:.3g}, which overflows float16 (at most {_HALF_MAX:,.0f})"
        )
        raise Failure("mismatch", message)
