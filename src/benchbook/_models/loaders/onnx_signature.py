"""Describe an ONNX model's inputs, and change the types and sizes of its inputs and outputs."""

from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper

from benchbook._core.errors import BadInput
from benchbook._models.loaders import onnx_graph
from benchbook._models.signature import InputSpec, ModelInput

# An index is still an index after these operators.
_KEEP_VALUES = ("Cast", "Flatten", "Identity", "Reshape", "Slice", "Squeeze", "Unsqueeze")
# What exporters write in place of a name, for a dimension of any size.
_NO_NAMES = ("", "?", "-1", "None")
_TYPES_IN_NUMPY = {
    TensorProto.BOOL,
    TensorProto.STRING,
    TensorProto.FLOAT16,
    TensorProto.FLOAT,
    TensorProto.DOUBLE,
    TensorProto.INT8,
    TensorProto.INT16,
    TensorProto.INT32,
    TensorProto.INT64,
    TensorProto.UINT8,
    TensorProto.UINT16,
    TensorProto.UINT32,
    TensorProto.UINT64,
}


def inputs(model: onnx.ModelProto) -> list[InputSpec]:
    """The inputs that a caller gives the model."""
    rows = _table_rows(model)
    return [
        _input_spec(value, rows.get(value.name)) for value in onnx_graph.graph_inputs(model.graph)
    ]


def _input_spec(value: onnx.ValueInfoProto, rows: int | None) -> InputSpec:
    """Unwrap the input's type, from the outside in, down to its tensors."""
    value_type = value.type
    containers = []
    optional = False
    while not value_type.HasField("tensor_type"):
        kind = value_type.WhichOneof("value")
        if kind == "optional_type":
            optional = True
            value_type = value_type.optional_type.elem_type
        elif kind == "sequence_type":
            containers.append("sequence")
            value_type = value_type.sequence_type.elem_type
        elif kind == "map_type":
            has_string_keys = value_type.map_type.key_type == TensorProto.STRING
            containers.append("string" if has_string_keys else "int")
            value_type = value_type.map_type.value_type
        else:
            raise BadInput(
                f"input {value.name!r} is a {kind or 'value of no type'}, which cannot be fed"
            )

    tensor_type = value_type.tensor_type
    dims = None
    if tensor_type.HasField("shape"):
        dims = tuple(_dimension(dim) for dim in tensor_type.shape.dim)
    dtype = np.dtype(helper.tensor_dtype_to_np_dtype(tensor_type.elem_type))
    return InputSpec(
        value.name,
        dtype,
        dims,
        containers=tuple(containers),
        optional=optional,
        embedding_rows=rows,
    )


def _dimension(dim: Any) -> int | str | None:
    """A fixed size, the name of a free size, or None for a free size with no name."""
    if dim.HasField("dim_value"):
        return int(dim.dim_value) if dim.dim_value >= 0 else None
    return None if dim.dim_param in _NO_NAMES else str(dim.dim_param)


def _table_rows(model: onnx.ModelProto) -> dict[str, int]:
    """For each input that indexes a table, the rows of the smallest such table."""
    weight_shapes = {tensor.name: tensor.dims for tensor in model.graph.initializer}
    origins: dict[str, str] = {}  # For a reshaped value, the value that it was first.
    rows: dict[str, int] = {}
    for node in model.graph.node:
        if node.op_type in _KEEP_VALUES:
            origins[node.output[0]] = origins.get(node.input[0], node.input[0])
        elif node.op_type == "Gather" and weight_shapes.get(node.input[0]):
            table, indices = node.input
            axis = next((option.i for option in node.attribute if option.name == "axis"), 0)
            count = weight_shapes[table][axis]
            origin = origins.get(indices, indices)
            rows[origin] = min(count, rows.get(origin, count))
    return rows


def has_types_numpy_lacks(model: onnx.ModelProto) -> bool:
    """Whether an input or an output is of such a type as bfloat16, float8 or int4."""
    values = [*onnx_graph.graph_inputs(model.graph), *model.graph.output]
    return any(_numpy_lacks_type_of(value) for value in values)


def _numpy_lacks_type_of(value: onnx.ValueInfoProto) -> bool:
    element_type = value.type.tensor_type.elem_type
    return element_type != TensorProto.UNDEFINED and element_type not in _TYPES_IN_NUMPY


def cast_types_numpy_lacks(model: onnx.ModelProto) -> None:
    """Make such inputs and outputs float32, with a Cast between each and the graph."""
    graph = model.graph
    for value in filter(_numpy_lacks_type_of, onnx_graph.graph_inputs(graph)):
        own_type = value.type.tensor_type.elem_type
        inner_name = _detach_as_float32(model, value)
        graph.node.insert(0, helper.make_node("Cast", [value.name], [inner_name], to=own_type))
    for value in filter(_numpy_lacks_type_of, graph.output):
        inner_name = _detach_as_float32(model, value)
        cast = helper.make_node("Cast", [inner_name], [value.name], to=TensorProto.FLOAT)
        graph.node.append(cast)
    del graph.value_info[:]


def _detach_as_float32(model: onnx.ModelProto, value: onnx.ValueInfoProto) -> str:
    """Declare the value as float32, and return the new name that the nodes use in its place."""
    inner_name = f"{value.name}/inner"
    onnx_graph.rename(model, {value.name: inner_name})
    value.type.tensor_type.elem_type = TensorProto.FLOAT
    return inner_name


def fix_sizes(model: onnx.ModelProto, model_input: ModelInput) -> None:
    """Give every input the sample's shape, and make the weights constants, as an NPU needs."""
    graph = model.graph
    true_inputs = onnx_graph.graph_inputs(graph)
    for value in true_inputs:
        if value.type.HasField("tensor_type") and value.name in model_input:
            shape = value.type.tensor_type.shape
            del shape.dim[:]
            shape.SetInParent()  # Or a scalar would have no shape, which means any rank.
            for size in model_input[value.name].shape:
                shape.dim.add(dim_value=size)
    for value in [*graph.output, *graph.value_info]:
        for dim in value.type.tensor_type.shape.dim:
            if not isinstance(_dimension(dim), int):
                dim.Clear()
    # A weight that is listed as an input is no constant. IR version 3 demands that it be listed.
    del graph.input[:]
    graph.input.extend(true_inputs)
    model.ir_version = max(model.ir_version, 4)
