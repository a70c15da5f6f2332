"""Open a user's ONNX file, describe its inputs, and write changed copies elsewhere."""

import math
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper

from benchbook._core.errors import BadInput
from benchbook._models.loaders.lfs import refuse_pointer
from benchbook._models.signature import InputSpec, ModelInput

#: Protobuf's limit for one message, and so for a model that holds its own weights.
MAX_BYTES = 2**31
_RESHAPING = ("Cast", "Flatten", "Identity", "Reshape", "Slice", "Squeeze", "Unsqueeze")
_IN_NUMPY = "BOOL STRING FLOAT16 FLOAT DOUBLE INT8 INT16 INT32 INT64 UINT8 UINT16 UINT32 UINT64"
_NATIVE = {TensorProto.DataType.Value(name) for name in _IN_NUMPY.split()}


def read(path: Path) -> onnx.ModelProto:
    """The model without its external weights. The runtime is the judge of whether it is valid."""
    try:
        if path.stat().st_size >= MAX_BYTES:
            raise BadInput(f"{path} is over ONNX's 2 GB limit; save it with external data")
        refuse_pointer(path)
        content = path.read_bytes()
    except OSError as error:
        raise BadInput(f"cannot read {path}: {error.strerror}") from None
    try:
        model: onnx.ModelProto = onnx.ModelProto.FromString(content)
    except Exception:
        model = onnx.ModelProto()
    if not model.graph.output:
        cause = "it is truncated, damaged or another kind of file" if content else "it is empty"
        raise BadInput(f"{path} is not an ONNX model: {cause}")
    return model


def external_files(path: Path, model: onnx.ModelProto | None = None) -> list[Path]:
    try:
        tensors = constants(model or read(path))
    except BadInput:
        return []
    entries = (entry for tensor in tensors for entry in tensor.external_data)
    return sorted({path.parent / entry.value for entry in entries if entry.key == "location"})


def size(path: Path) -> int:
    return sum(file.stat().st_size for file in [path, *external_files(path)])


def graphs(graph: onnx.GraphProto) -> Iterator[onnx.GraphProto]:
    yield graph
    for attribute in (a for node in graph.node for a in node.attribute if a.HasField("g")):
        yield from graphs(attribute.g)


def nodes(model: onnx.ModelProto) -> list[onnx.NodeProto]:
    return [node for graph in graphs(model.graph) for node in graph.node]


def constants(model: onnx.ModelProto) -> list[TensorProto]:
    held = [a.t for node in nodes(model) for a in node.attribute if a.HasField("t")]
    return held + [tensor for graph in graphs(model.graph) for tensor in graph.initializer]


def parameters(model: onnx.ModelProto) -> int:
    """Values in its weights. Scalars, and integers such as shapes, are not weights."""
    other = (TensorProto.INT64, TensorProto.BOOL, TensorProto.STRING)
    return sum(math.prod(t.dims) for t in constants(model) if t.dims and t.data_type not in other)


def precision(model: onnx.ModelProto) -> str | None:
    """The least that it computes in, if under float32. Kernels then differ by whole steps."""
    types = {t.data_type for t in constants(model)}
    types |= {value.type.tensor_type.elem_type for value in model.graph.input}
    operators = " ".join({node.op_type for node in nodes(model)})
    found = {
        "int4": "NBits" in operators or types & {TensorProto.INT4, TensorProto.UINT4},
        "int8": re.search("uantize|QLinear|Integer", operators),
        "bf16": TensorProto.BFLOAT16 in types,
        "fp16": TensorProto.FLOAT16 in types,
    }
    return next((name for name, here in found.items() if here), None)


def is_mostly_half(model: onnx.ModelProto) -> bool:
    half, single = (
        sum(math.prod(tensor.dims) for tensor in constants(model) if tensor.data_type == kind)
        for kind in (TensorProto.FLOAT16, TensorProto.FLOAT)
    )
    return half > single


def makes_half(model: onnx.ModelProto) -> bool:
    """Whether it holds a float16 constant, or casts to float16."""
    casts = {a.i for node in nodes(model) for a in node.attribute if a.name == "to"}
    return TensorProto.FLOAT16 in casts | {tensor.data_type for tensor in constants(model)}


def fed(graph: onnx.GraphProto) -> list[onnx.ValueInfoProto]:
    """Its inputs, without the weights that older files list among them."""
    weights = {t.name for t in graph.initializer} | {
        t.values.name for t in graph.sparse_initializer
    }
    return [value for value in graph.input if value.name not in weights]


def inputs(model: onnx.ModelProto) -> list[InputSpec]:
    rows = _table_rows(model)
    return [_input(value.name, value.type, rows.get(value.name)) for value in fed(model.graph)]


def _input(name: str, kind: Any, rows: int | None) -> InputSpec:
    containers, optional = [], False
    while (which := kind.WhichOneof("value")) != "tensor_type":
        if which == "optional_type":
            kind, optional = kind.optional_type.elem_type, True
        elif which == "sequence_type":
            kind = kind.sequence_type.elem_type
            containers.append("sequence")
        elif which == "map_type":
            containers.append("string" if kind.map_type.key_type == TensorProto.STRING else "int")
            kind = kind.map_type.value_type
        else:
            raise BadInput(
                f"input {name!r} is a {which or 'value of no type'}, which cannot be fed"
            )
    tensor = kind.tensor_type
    dims = tuple(map(_dimension, tensor.shape.dim)) if tensor.HasField("shape") else None
    dtype = np.dtype(helper.tensor_dtype_to_np_dtype(tensor.elem_type))
    return InputSpec(name, dtype, dims, tuple(containers), optional, rows)


def _dimension(dim: Any) -> int | str | None:
    if dim.HasField("dim_value"):
        return int(dim.dim_value) if dim.dim_value >= 0 else None
    return None if dim.dim_param in ("", "?", "-1", "None") else str(dim.dim_param)


def _table_rows(model: onnx.ModelProto) -> dict[str, int]:
    """For each input that indexes a table, the rows of the smallest such table."""
    shapes = {tensor.name: tensor.dims for tensor in model.graph.initializer}
    origins: dict[str, str] = {}
    rows: dict[str, int] = {}
    for node in model.graph.node:
        if node.op_type in _RESHAPING:
            origins[node.output[0]] = origins.get(node.input[0], node.input[0])
        elif node.op_type == "Gather" and shapes.get(node.input[0]):
            axis = next((a.i for a in node.attribute if a.name == "axis"), 0)
            name, count = origins.get(node.input[1], node.input[1]), shapes[node.input[0]][axis]
            rows[name] = min(count, rows.get(name, count))
    return rows


def rename(model: onnx.ModelProto, names: dict[str, str]) -> None:
    """Change what its nodes call these values."""
    for node in nodes(model):
        for used in (node.input, node.output):
            used[:] = [names.get(name, name) for name in used]


def has_exotic_types(model: onnx.ModelProto) -> bool:
    return any(map(_is_exotic, [*fed(model.graph), *model.graph.output]))


def _is_exotic(value: onnx.ValueInfoProto) -> bool:
    return value.type.tensor_type.elem_type not in {TensorProto.UNDEFINED, *_NATIVE}


def cast_exotic_types(model: onnx.ModelProto) -> None:
    """Pass bfloat16, float8 and 4-bit values as float32, since NumPy has no such types."""
    graph = model.graph
    ends = [(value, False) for value in fed(graph)] + [(value, True) for value in graph.output]
    for value, is_output in (end for end in ends if _is_exotic(end[0])):
        inner, tensor = f"{value.name}/inner", value.type.tensor_type
        rename(model, {value.name: inner})
        if is_output:
            graph.node.append(helper.make_node("Cast", [inner], [value.name], to=TensorProto.FLOAT))
        else:
            graph.node.insert(
                0, helper.make_node("Cast", [value.name], [inner], to=tensor.elem_type)
            )
        tensor.elem_type = TensorProto.FLOAT
    del graph.value_info[:]


def fix_sizes(model: onnx.ModelProto, feed: ModelInput) -> None:
    """Give every input the sample's shape, and make the weights constants, as an NPU needs."""
    kept = fed(model.graph)
    for value in kept:
        if value.type.HasField("tensor_type") and value.name in feed:
            shape = value.type.tensor_type.shape
            del shape.dim[:]
            shape.SetInParent()
            for count in feed[value.name].shape:
                shape.dim.add(dim_value=count)
    for value in [*model.graph.output, *model.graph.value_info]:
        for dim in value.type.tensor_type.shape.dim:
            if not isinstance(_dimension(dim), int):
                dim.Clear()
    del model.graph.input[:]
    model.graph.input.extend(kept)
    model.ir_version = max(model.ir_version, 4)


def load(path: Path) -> onnx.ModelProto:
    """The model with its weights."""
    model = read(path)
    # ONNX's own loader refuses links, of which the hub's cache is made.
    for tensor in (tensor for tensor in constants(model) if tensor.external_data):
        where = {entry.key: entry.value for entry in tensor.external_data}
        if os.path.isabs(where["location"]) or ".." in Path(where["location"]).parts:
            raise BadInput(f"{path} names weights outside its folder: {where['location']}")
        with open(path.parent / where["location"], "rb") as file:
            file.seek(int(where.get("offset", 0)))
            tensor.raw_data = file.read(int(where.get("length", 0)) or -1)
        tensor.data_location = TensorProto.DEFAULT
        del tensor.external_data[:]
    return model


def save(model: onnx.ModelProto, path: Path, like: Path) -> Path:
    """Write a changed copy of ``like``, with its weights apart if they are large."""
    apart = size(like) > MAX_BYTES / 2
    onnx.save(model, path, save_as_external_data=apart, location=f"{path.name}.data")
    return path
