"""Build an ONNX graph of fixed shapes, delaying transposes and broadcasts until needed."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import onnx
import torch
from onnx import helper, numpy_helper

from benchbook._backend.lowering.kernels import has_kernel, make_model, make_node
from benchbook._backend.lowering.registry import require
from benchbook._backend.lowering.values import HALF_TYPES, ONNX_TYPES, Operand, Value, dtype_name
from benchbook._ort.providers import PROVIDERS

# Where the provider has no kernel for a type, the next wider one gives the same answer.
_WIDER = {
    torch.float16: torch.float32,
    torch.bfloat16: torch.float32,
    torch.bool: torch.int32,
    torch.uint8: torch.int32,
    torch.int8: torch.int32,
    torch.int16: torch.int32,
    torch.int32: torch.int64,
}
# The CUDA kernels keep strides in arrays of this length, and count elements in 32 bits.
_CUDA_MAX_AXES = 8
_CUDA_MAX_ELEMENTS = 2**31 - 1
_PREDICATES = ("Equal", "Less", "LessOrEqual", "Greater", "GreaterOrEqual", "IsNaN", "IsInf")


@dataclass(frozen=True)
class _Node:
    op: str
    inputs: list[str]
    outputs: list[str]
    label: str
    attributes: dict[str, Any] = field(default_factory=dict)

    def to_onnx(self) -> onnx.NodeProto:
        name = f"{self.label}#{self.outputs[0]}"
        return make_node(self.op, self.inputs, self.outputs, name, self.attributes)


def label_of(node_name: str) -> str:
    """The PyTorch operator that an ONNX node came from. The runtime's own nodes are copies."""
    label, separator, _ = node_name.partition("#")
    return label if separator else "copy"


class Builder:
    """An ONNX graph in the making. It shares repeated nodes, and ``model`` drops unused ones."""

    def __init__(self, provider: str) -> None:
        #: The PyTorch operator being lowered. Nodes carry it in their names, for the profile.
        self.label = ""
        self.on_cuda = provider == PROVIDERS["cuda"]
        self._provider = provider
        self._inputs: list[Value] = []
        # Both are keyed by their contents, so that a repeat finds the first.
        self._constants: dict[tuple[Any, ...], tuple[str, np.ndarray]] = {}
        self._nodes: dict[tuple[Any, ...], _Node] = {}
        # For each Reshape's output, its input. A chain of reshapes then needs only one node.
        self._reshaped_from: dict[str, Value] = {}

    def input(self, dtype: torch.dtype, shape: Sequence[int]) -> Value:
        self._require_size(shape)
        value = Value.plain(f"input{len(self._inputs)}", dtype, shape)
        self._inputs.append(value)
        return value

    def constant(self, value: Any, dtype: torch.dtype = torch.int64) -> Value:
        """A number, or a sequence of numbers, as an initializer."""
        require(not isinstance(value, complex), "complex numbers")
        if dtype in HALF_TYPES:
            return self.cast(self.constant(value, torch.float32), dtype)
        with np.errstate(all="ignore"):
            array = np.asarray(value).astype(helper.tensor_dtype_to_np_dtype(ONNX_TYPES[dtype]))
        key = (dtype, array.shape, array.tobytes())
        if key not in self._constants:
            self._constants[key] = (f"constant{len(self._constants)}", array)
        name, _ = self._constants[key]
        return Value.plain(name, dtype, array.shape)

    def op(
        self,
        op: str,
        inputs: Sequence[Value],
        shape: Sequence[int],
        dtype: torch.dtype | None = None,
        **attributes: Any,
    ) -> Value:
        """A node with one output, which has its data input's type unless ``dtype`` is given."""
        return self.op_with_outputs(op, inputs, [(shape, dtype)], **attributes)[0]

    def op_with_outputs(
        self,
        op: str,
        inputs: Sequence[Value],
        outputs: Sequence[tuple[Sequence[int], torch.dtype | None]],
        **attributes: Any,
    ) -> list[Value]:
        """A node with an output for each shape and type. ``None`` means its data input's type.

        Where the provider has no kernel for that type, the node computes in a wider one.
        """
        for value in inputs:
            self._require_size(value.shape)
        for shape, _ in outputs:
            self._require_size(shape)

        data_index = _first_data_input(op)
        kernel_dtypes = self._kernel_dtypes(op, inputs, len(outputs), attributes)
        widened = list(map(self.cast, inputs, kernel_dtypes))
        input_names = [self.materialize(value).name for value in widened]
        output_names = self._add_node(op, input_names, len(outputs), attributes)

        results = []
        for name, (shape, dtype) in zip(output_names, outputs, strict=True):
            if dtype is None:
                wide_result = Value.plain(name, kernel_dtypes[data_index], shape)
                results.append(self.cast(wide_result, inputs[data_index].dtype))
            else:
                results.append(Value.plain(name, dtype, shape))
        return results

    def map(self, op: str, *operands: Operand, **attributes: Any) -> Value:
        """An elementwise node. Numbers take the tensors' type, and broadcasts stay delayed."""
        data = operands[_first_data_input(op) :]
        dtype = next(operand.dtype for operand in data if isinstance(operand, Value))
        values = [
            operand if isinstance(operand, Value) else self.constant(operand, dtype)
            for operand in operands
        ]
        inputs = [value.unbroadcast for value in values]
        computed_shape = np.broadcast_shapes(*(value.shape for value in inputs))
        result_dtype = torch.bool if op in _PREDICATES else None
        result = self.op(op, inputs, computed_shape, result_dtype, **attributes)
        full_shape = np.broadcast_shapes(*(value.shape for value in values))
        return self.expand(result, full_shape)

    def cast(self, value: Operand, dtype: torch.dtype) -> Value:
        """A tensor or a number in the given type. A transpose or a broadcast stays delayed."""
        if not isinstance(value, Value):
            return self.constant(value, dtype)
        if value.dtype == dtype:
            return value
        source = self._before_reshape(value)
        (name,) = self._add_node("Cast", [source.name], 1, {"to": ONNX_TYPES[dtype]})
        converted = self.reshape(Value.plain(name, dtype, source.stored), value.stored)
        return replace(value, name=converted.name, dtype=dtype)

    def full(self, shape: Sequence[int], fill: Operand, dtype: torch.dtype) -> Value:
        """A number or a tensor, cast to ``dtype`` and broadcast to ``shape``."""
        return self.expand(self.cast(fill, dtype), shape)

    def expand(self, value: Value, shape: Sequence[int]) -> Value:
        """A delayed broadcast."""
        self._require_size(shape)
        new_axes = len(shape) - value.rank
        if new_axes:
            value = self.reshape(value.unbroadcast, (1,) * new_axes + value.unbroadcast.shape)
        return replace(value, shape=tuple(shape))

    def reshape(self, value: Value, shape: Sequence[int]) -> Value:
        shape = tuple(shape)
        if shape == value.shape:
            return value
        if math.prod(value.stored) == 1 and math.prod(shape) > 1:
            scalar = self.reshape(value.unbroadcast, ())
            return self.expand(scalar, shape)
        is_transposed_matrix = value.is_column_major and not value.mT.is_column_major
        if is_transposed_matrix and shape[-2:] == value.shape[-2:]:
            # Only the batch changes, so a matrix multiplication can still absorb the transpose.
            *batch, rows, columns = shape
            return self.reshape(value.mT, (*batch, columns, rows)).mT

        source = self._before_reshape(self.materialize(value))
        if source.shape == shape:
            return source
        (name,) = self._add_node("Reshape", [source.name, self.constant(shape).name], 1, {})
        self._reshaped_from[name] = source
        return Value.plain(name, value.dtype, shape)

    def materialize(self, value: Value) -> Value:
        """Carry out the delayed transpose and broadcast."""
        result = Value.plain(value.name, value.dtype, value.stored)
        permuted_shape = value.unbroadcast.shape
        # Axes of size 1 can change places without moving any data.
        longer_axes = [axis for axis in value.order if value.stored[axis] != 1]
        if longer_axes != sorted(longer_axes):
            result = self.op("Transpose", [result], permuted_shape, perm=list(value.order))
        elif permuted_shape != value.stored:
            result = self.reshape(result, permuted_shape)
        if permuted_shape != value.shape:
            result = self.op("Expand", [result, self.constant(value.shape)], value.shape)
        return result

    def model(self, results: Sequence[Value]) -> tuple[onnx.ModelProto, list[Value], list[Value]]:
        """The model, the inputs that it uses, and an output of its own for each result.

        An output holds its result's values in order, perhaps in another shape.
        """
        outputs = self._distinct_outputs(results)
        nodes, needed = self._needed_for(outputs)
        inputs = [value for value in self._inputs if value.name in needed]
        initializers = [
            numpy_helper.from_array(array, name)
            for name, array in self._constants.values()
            if name in needed
        ]
        graph = helper.make_graph(
            [node.to_onnx() for node in nodes],
            name="benchbook",
            inputs=[_value_info(value) for value in inputs],
            outputs=[_value_info(value) for value in outputs],
            initializer=initializers,
        )
        return make_model(graph), inputs, outputs

    def _distinct_outputs(self, results: Sequence[Value]) -> list[Value]:
        """A node's output for each result. An input, a constant or a repeat is copied."""
        values = [self._before_reshape(self.materialize(result)) for result in results]
        unclaimed = {name for node in self._nodes.values() for name in node.outputs}
        outputs = []
        for index, value in enumerate(values):
            if value.name in unclaimed:
                unclaimed.remove(value.name)
                outputs.append(value)
            else:
                name = f"copy{index}"
                self._nodes["Identity", name] = _Node("Identity", [value.name], [name], "copy")
                outputs.append(replace(value, name=name))
        return outputs

    def _needed_for(self, outputs: list[Value]) -> tuple[list[_Node], set[str]]:
        """The nodes that the outputs depend on, in order, and the names of the values in use."""
        needed = {value.name for value in outputs}
        nodes = []
        for node in reversed(self._nodes.values()):
            if needed.intersection(node.outputs):
                needed.update(node.inputs)
                nodes.append(node)
        nodes.reverse()
        return nodes, needed

    def _kernel_dtypes(
        self, op: str, inputs: Sequence[Value], output_count: int, attributes: dict[str, Any]
    ) -> list[torch.dtype]:
        """The inputs' types, with the data's type widened until the provider has a kernel."""
        data_index = _first_data_input(op)
        data_dtype = inputs[data_index].dtype
        kernel_dtype = data_dtype
        while True:
            dtypes = []
            for index, value in enumerate(inputs):
                is_data = index >= data_index and value.dtype == data_dtype
                dtypes.append(kernel_dtype if is_data else value.dtype)
            onnx_types = [ONNX_TYPES[dtype] for dtype in dtypes]
            if has_kernel(self._provider, op, onnx_types, output_count, attributes):
                return dtypes
            reason = f"the provider has no {op} for {dtype_name(data_dtype)}"
            require(kernel_dtype in _WIDER, reason)
            kernel_dtype = _WIDER[kernel_dtype]

    def _require_size(self, shape: Sequence[int]) -> None:
        if self.on_cuda:
            require(len(shape) <= _CUDA_MAX_AXES, f"more than {_CUDA_MAX_AXES} axes, on CUDA")
            require(math.prod(shape) <= _CUDA_MAX_ELEMENTS, "2**31 elements or more, on CUDA")

    def _before_reshape(self, value: Value) -> Value:
        """The stored tensor behind ``value`` or, if that is a Reshape's output, its input."""
        if value.name in self._reshaped_from:
            return self._reshaped_from[value.name]
        return Value.plain(value.name, value.dtype, value.stored)

    def _add_node(
        self, op: str, inputs: list[str], output_count: int, attributes: dict[str, Any]
    ) -> list[str]:
        """Add a node unless the graph has its like, and return the names of its outputs."""
        key = (op, tuple(inputs), output_count, repr(attributes))
        if key not in self._nodes:
            outputs = [f"v{len(self._nodes)}_{index}" for index in range(output_count)]
            self._nodes[key] = _Node(op, inputs, outputs, label=self.label, attributes=attributes)
        return self._nodes[key].outputs


def _first_data_input(op: str) -> int:
    """The index of the input whose type the node computes in. Where's condition comes before it."""
    return 1 if op == "Where" else 0


def _value_info(value: Value) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(value.name, ONNX_TYPES[value.dtype], value.shape)
