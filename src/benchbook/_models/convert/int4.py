"""Quantize the weights of a model's matrix multiplications to int4."""

from pathlib import Path

import onnx
from onnx import TensorProto, helper, numpy_helper

from benchbook._core.errors import Unavailable
from benchbook._models.convert import rewrite
from benchbook._models.convert.rewrite import attribute_of, bias_of
from benchbook._models.loaders import onnx_graph

_BLOCK_SIZE = 32
# At this level the kernel multiplies in int8. At any other it first expands the weights to floats.
_INT8_ACCURACY_LEVEL = 4


def write(original: Path, target: Path) -> str:
    """Write the quantized model, and return a note on what was done."""
    from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

    model = rewrite.load_for_conversion(original, "int4")
    rewrite.require_float(model)
    _replace_gemms(model.graph)
    quantizer = MatMulNBitsQuantizer(
        model,
        block_size=_BLOCK_SIZE,
        accuracy_level=_INT8_ACCURACY_LEVEL,
        nodes_to_exclude=_name_nodes_without_float32(model.graph),
    )
    quantizer.process()

    nodes = onnx_graph.nodes(quantizer.model.model)
    count = sum(node.op_type == "MatMulNBits" for node in nodes)
    if count == 0:
        raise Unavailable(
            "it has no matrix multiplication with float32 weights, which is all that int4 covers"
        )
    quantizer.model.save_model_to_file(str(target))
    return (
        f"int4 holds the weights of {count} of the matrix multiplications, in blocks of "
        f"{_BLOCK_SIZE}. Their kernel rounds its activations to 8 bits."
    )


def _name_nodes_without_float32(graph: onnx.GraphProto) -> list[str]:
    """Return the names of the nodes whose weights have another type, and name any that has none.

    The quantizer would take weights of any type, and leaves nodes out only by their names.
    """
    other_weights = {
        tensor.name for tensor in graph.initializer if tensor.data_type != TensorProto.FLOAT
    }
    names = []
    for node in graph.node:
        if len(node.input) > 1 and node.input[1] in other_weights:
            node.name = node.name or node.output[0]
            names.append(node.name)
    return names


def _replace_gemms(graph: onnx.GraphProto) -> None:
    """Turn each linear layer's Gemm, which the quantizer passes over, into a MatMul and an Add.

    The quantizer's own rewrite would transpose shared weights in place.
    """
    weights = {tensor.name: tensor for tensor in graph.initializer}
    nodes = []
    for node in graph.node:
        if _is_plain_gemm(node) and node.input[1] in weights:
            nodes += _as_matmul(graph, node, weights[node.input[1]])
        else:
            nodes.append(node)
    del graph.node[:]
    graph.node.extend(nodes)


def _is_plain_gemm(node: onnx.NodeProto) -> bool:
    if node.op_type != "Gemm" or attribute_of(node, "transA", default=0):
        return False
    return all(attribute_of(node, factor, default=1) == 1 for factor in ("alpha", "beta"))


def _as_matmul(
    graph: onnx.GraphProto, gemm: onnx.NodeProto, weight: TensorProto
) -> list[onnx.NodeProto]:
    """The nodes that compute the same as a Gemm. The graph gains a copy of its weights."""
    (output,) = gemm.output
    values = numpy_helper.to_array(weight)
    if attribute_of(gemm, "transB", default=0):
        values = values.T
    weight_name = f"{output}/weight"
    graph.initializer.append(numpy_helper.from_array(values, weight_name))

    factors = [gemm.input[0], weight_name]
    bias = bias_of(gemm)
    if not bias:
        return [helper.make_node("MatMul", factors, [output])]
    product = f"{output}/product"
    return [
        helper.make_node("MatMul", factors, [product]),
        helper.make_node("Add", [product, bias], [output]),
    ]
