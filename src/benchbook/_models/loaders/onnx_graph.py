"""Walk an ONNX model that is in memory, and tell what it holds."""

import math
import re
from collections.abc import Iterator

import onnx
from onnx import TensorProto


def graphs(graph: onnx.GraphProto) -> Iterator[onnx.GraphProto]:
    """The graph and every subgraph, such as the branches of an If."""
    yield graph
    for node in graph.node:
        for attribute in node.attribute:
            if attribute.HasField("g"):
                yield from graphs(attribute.g)


def nodes(model: onnx.ModelProto) -> list[onnx.NodeProto]:
    """The nodes of the main graph and of every subgraph."""
    return [node for graph in graphs(model.graph) for node in graph.node]


def _attributes(model: onnx.ModelProto) -> list[onnx.AttributeProto]:
    return [attribute for node in nodes(model) for attribute in node.attribute]


def constants(model: onnx.ModelProto) -> list[TensorProto]:
    """The tensors that nodes hold as attributes, and every graph's initializers."""
    tensors = [attribute.t for attribute in _attributes(model) if attribute.HasField("t")]
    for graph in graphs(model.graph):
        tensors += graph.initializer
    return tensors


def graph_inputs(graph: onnx.GraphProto) -> list[onnx.ValueInfoProto]:
    """The graph's inputs, without the weights that older files list among them."""
    weights = {tensor.name for tensor in graph.initializer}
    weights |= {tensor.values.name for tensor in graph.sparse_initializer}
    return [value for value in graph.input if value.name not in weights]


def parameters(model: onnx.ModelProto) -> int:
    """The number of values in the weights. Scalars, and integers such as shapes, do not count."""
    not_weights = (TensorProto.INT64, TensorProto.BOOL, TensorProto.STRING)
    return sum(
        math.prod(tensor.dims)
        for tensor in constants(model)
        if tensor.dims and tensor.data_type not in not_weights
    )


def precision(model: onnx.ModelProto) -> str | None:
    """The model's lowest precision, if under float32. Kernels then differ by whole steps."""
    types = {tensor.data_type for tensor in constants(model)}
    types |= {value.type.tensor_type.elem_type for value in model.graph.input}
    operators = {node.op_type for node in nodes(model)}
    if any_matches("NBits", operators) or types & {TensorProto.INT4, TensorProto.UINT4}:
        return "int4"
    if any_matches("[Qq]uantize|QLinear|Integer", operators):
        return "int8"
    if TensorProto.BFLOAT16 in types:
        return "bf16"
    if TensorProto.FLOAT16 in types:
        return "fp16"
    return None


def any_matches(pattern: str, operators: set[str]) -> bool:
    """Whether the pattern occurs in the name of any of these operators."""
    return any(re.search(pattern, operator) for operator in operators)


def is_mostly_half(model: onnx.ModelProto) -> bool:
    """Whether more of the constants' values are in float16 than in float32."""
    return _count_values(model, TensorProto.FLOAT16) > _count_values(model, TensorProto.FLOAT)


def _count_values(model: onnx.ModelProto, data_type: int) -> int:
    tensors = [tensor for tensor in constants(model) if tensor.data_type == data_type]
    return sum(math.prod(tensor.dims) for tensor in tensors)


def makes_half(model: onnx.ModelProto) -> bool:
    """Whether the model holds a float16 constant, or casts to float16."""
    types = {attribute.i for attribute in _attributes(model) if attribute.name == "to"}
    types |= {tensor.data_type for tensor in constants(model)}
    return TensorProto.FLOAT16 in types


def rename(model: onnx.ModelProto, new_names: dict[str, str]) -> None:
    """Change what the nodes call these values."""
    for node in nodes(model):
        node.input[:] = [new_names.get(name, name) for name in node.input]
        node.output[:] = [new_names.get(name, name) for name in node.output]
