"""Read a user's ONNX file, with or without its external weights, and write changed copies."""

import os
from pathlib import Path

import onnx
from onnx import TensorProto

from benchbook._core.errors import BadInput
from benchbook._models.loaders.lfs import refuse_pointer
from benchbook._models.loaders.onnx_graph import (
    constants,
    graph_inputs,
    nodes,
)

#: Protobuf's limit for one message, and so for a model that holds its own weights.
MAX_BYTES = 2**31


def read(path: Path) -> onnx.ModelProto:
    """The model without its external weights. Whether it is valid is left to the runtime."""
    try:
        if path.stat().st_size >= MAX_BYTES:
            raise BadInput(f"{path} is over ONNX's 2 GB limit; save it with external data")
        refuse_pointer(path)
        content = path.read_bytes()
    except OSError as error:
        raise BadInput(f"cannot read {path}: {error.strerror}") from None
    if not content:
        raise BadInput(f"{path} is not an ONNX model: it is empty")

    damaged = BadInput(
        f"{path} is not an ONNX model: it is truncated, damaged or another kind of file"
    )
    try:
        model: onnx.ModelProto = onnx.ModelProto.FromString(content)
    except Exception:  # Protobuf's implementations differ in what they raise.
        raise damaged from None
    if not model.graph.output or _has_garbled_names(model):
        raise damaged
    return model


def _has_garbled_names(model: onnx.ModelProto) -> bool:
    """Whether a name that must be read is not UTF-8. Protobuf gives such a text as bytes."""
    names = [node.op_type for node in nodes(model)]
    for value in [*graph_inputs(model.graph), *model.graph.output]:
        names.append(value.name)
        names += [dim.dim_param for dim in value.type.tensor_type.shape.dim]
    for tensor in constants(model):
        names += [entry.value for entry in tensor.external_data]
    return not all(isinstance(name, str) for name in names)


def external_files(path: Path, model: onnx.ModelProto | None = None) -> list[Path]:
    """The files in which a model keeps its weights. A file that cannot be read names none."""
    if model is None:
        try:
            model = read(path)
        except BadInput:
            return []
    files = set()
    for tensor in constants(model):
        for entry in tensor.external_data:
            if entry.key == "location":
                files.add(path.parent / entry.value)
    return sorted(files)


def size(path: Path) -> int:
    """The bytes of the file and of its external weights."""
    return sum(file.stat().st_size for file in [path, *external_files(path)])


def load(path: Path) -> onnx.ModelProto:
    """The model with its weights. ONNX's own loader refuses links, which make up a hub's cache."""
    model = read(path)
    for tensor in constants(model):
        if tensor.external_data:
            tensor.raw_data = _read_external_tensor(path, tensor)
            tensor.data_location = TensorProto.DEFAULT
            del tensor.external_data[:]
    return model


def _read_external_tensor(path: Path, tensor: TensorProto) -> bytes:
    entries = {entry.key: entry.value for entry in tensor.external_data}
    try:
        location = entries["location"]
        offset = int(entries.get("offset", 0))
        length = int(entries.get("length", 0))
    except (KeyError, ValueError):
        raise BadInput(f"{path} is damaged: it does not say where {tensor.name} lies") from None
    if os.path.isabs(location) or ".." in Path(location).parts:
        raise BadInput(f"{path} names weights outside its folder: {location}")
    with open(path.parent / location, "rb") as file:
        file.seek(offset)
        return file.read(length) if length > 0 else file.read()


def save(model: onnx.ModelProto, path: Path, like: Path) -> Path:
    """Write a changed copy of ``like``, with its weights in another file if they are large."""
    is_large = size(like) > MAX_BYTES / 2
    onnx.save(model, path, save_as_external_data=is_large, location=f"{path.name}.data")
    return path
