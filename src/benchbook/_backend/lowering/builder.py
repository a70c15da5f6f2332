"""Build an ONNX graph of fixed shapes, delaying transposes and broadcasts until needed."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import onnx
import torch
from onnx import TensorProto, helper, numpy_helper

from benchbook._backend.lowering.kernels import has_kernel, make_model, make_node
from benchbook._ort.providers import PROVIDERS

ONNX_TYPES = {
    torch.float64: TensorProto.DOUBLE,
    torch.float32: TensorProto.FLOAT,
    torch.float16: TensorProto.FLOAT16,
    torch.bfloat16: TensorProto.BFLOAT16,
    torch.int64: TensorProto.INT64,
    torch.int32: TensorProto.INT32,
    torch.int16: TensorProto.INT16,
    torch.int8: TensorProto.INT8,
    torch.uint8: TensorProto.UINT8,
    torch.bool: TensorProto.BOOL,
}
HALVES = (torch.float16, torch.bfloat16)
# Where the provider has no kernel for a type, the next wider one gives the same answer.
_WIDER = {
    **dict.fromkeys(HALVES, torch.float32),
    **dict.fromkeys((torch.bool, torch.uint8, torch.int8, torch.int16), torch.int32),
    torch.int32: torch.int64,
}
# The CUDA kernels keep strides in arrays of this length, and count elements in 32 bits.
_CUDA_AXES, _CUDA_ELEMENTS = 8, 2**31 - 1
_PREDICATES = ("Equal", "Less", "LessOrEqual", "Greater", "GreaterOrEqual", "IsNaN", "IsInf")

Shape = tuple[int, ...]


class Unsupported(Exception):
    """This use of an operator stays in PyTorch, for the reason given."""


@dataclass(frozen=True)
class Value:
    """A tensor: the ONNX value ``name`` of shape ``stored``, permuted and then broadcast."""

    name: str
    dtype: torch.dtype
    stored: Shape
    order: Shape
    shape: Shape

    @classmethod
    def plain(cls, name: str, dtype: torch.dtype, shape: Sequence[int]) -> "Value":
        return cls(name, dtype, tuple(shape), tuple(range(len(shape))), tuple(shape))

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def compact(self) -> "Value":
        """The tensor before it is broadcast."""
        return replace(self, shape=tuple(self.stored[axis] for axis in self.order))

    @property
    def flipped(self) -> bool:
        """Whether its columns, not its rows, are contiguous."""
        return self.rank > 1 and self.order[-2] == self.rank - 1

    @property
    def mT(self) -> "Value":
        return self.permute([*range(self.rank - 2), -1, -2])

    def permute(self, axes: Sequence[int]) -> "Value":
        order, shape = (tuple(old[axis] for axis in axes) for old in (self.order, self.shape))
        return replace(self, order=order, shape=shape)

    def axis(self, dim: int) -> int:
        return dim % max(self.rank, 1)

    def resized(self, dim: int, size: int) -> Shape:
        """Its shape, with one size changed."""
        return tuple(size if i == self.axis(dim) else n for i, n in enumerate(self.shape))


Operand = Value | bool | int | float


class Builder:
    """Collects nodes. It shares repeated ones, and ``model`` drops those that nothing needs."""

    def __init__(self, provider: str) -> None:
        #: The PyTorch operator being lowered. Nodes carry it in their names, for the profile.
        self.label = ""
        self.on_cuda = provider == PROVIDERS["cuda"]
        self._provider = provider
        self._inputs: list[Value] = []
        self._constants: dict[tuple[Any, ...], tuple[str, np.ndarray]] = {}
        self._nodes: dict[tuple[Any, ...], tuple[str, list[str], dict[str, Any]]] = {}
        self._roots: dict[str, Value] = {}

    def require_size(self, shape: Sequence[int]) -> None:
        if self.on_cuda and len(shape) > _CUDA_AXES:
            raise Unsupported(f"more than {_CUDA_AXES} axes, on CUDA")
        if self.on_cuda and math.prod(shape) > _CUDA_ELEMENTS:
            raise Unsupported("2**31 elements or more, on CUDA")

    def input(self, dtype: torch.dtype, shape: Sequence[int]) -> Value:
        self.require_size(shape)
        self._inputs.append(Value.plain(f"input{len(self._inputs)}", dtype, shape))
        return self._inputs[-1]

    def constant(self, value: Any, dtype: torch.dtype = torch.int64) -> Value:
        if isinstance(value, complex):
            raise Unsupported("complex numbers")
        if dtype in HALVES:
            return self.cast(self.constant(value, torch.float32), dtype)
        with np.errstate(all="ignore"):
            array = np.asarray(value).astype(helper.tensor_dtype_to_np_dtype(ONNX_TYPES[dtype]))
        key = (dtype, array.shape, array.tobytes())
        name, _ = self._constants.setdefault(key, (f"constant{len(self._constants)}", array))
        return Value.plain(name, dtype, array.shape)

    def op(
        self,
        op: str,
        inputs: Sequence[Value],
        shape: Sequence[int],
        dtype: torch.dtype | None = None,
        **attributes: Any,
    ) -> Value:
        """A node with one output, which has the first input's type unless ``dtype`` is given."""
        return self.outputs(op, inputs, [(shape, dtype)], **attributes)[0]

    def outputs(
        self,
        op: str,
        inputs: Sequence[Value],
        results: Sequence[tuple[Sequence[int], torch.dtype | None]],
        **attributes: Any,
    ) -> list[Value]:
        for shape in [*(value.shape for value in inputs), *(shape for shape, _ in results)]:
            self.require_size(shape)
        kind = wide = inputs[op == "Where"].dtype
        data = [v.dtype == kind and (op, i) != ("Where", 0) for i, v in enumerate(inputs)]
        while True:
            dtypes = [wide if same else v.dtype for v, same in zip(inputs, data, strict=True)]
            types = [ONNX_TYPES[dtype] for dtype in dtypes]
            if has_kernel(self._provider, op, types, len(results), attributes):
                break
            if wide not in _WIDER:
                raise Unsupported(
                    f"the provider has no {op} for {str(kind).removeprefix('torch.')}"
                )
            wide = _WIDER[wide]
        widened = list(map(self.cast, inputs, dtypes))
        names = self._node(op, [self.dense(v).name for v in widened], len(results), attributes)
        return [
            Value.plain(name, dtype, shape)
            if dtype
            else self.cast(Value.plain(name, wide, shape), kind)
            for name, (shape, dtype) in zip(names, results, strict=True)
        ]

    def map(self, op: str, *operands: Operand, **attributes: Any) -> Value:
        """An elementwise node. Numbers take the tensors' type, and broadcasts stay delayed."""
        dtype = next(v.dtype for v in operands[op == "Where" :] if isinstance(v, Value))
        values = [v if isinstance(v, Value) else self.constant(v, dtype) for v in operands]
        compact = [value.compact for value in values]
        shape = np.broadcast_shapes(*(value.shape for value in compact))
        result = self.op(
            op, compact, shape, torch.bool if op in _PREDICATES else None, **attributes
        )
        return self.expand(result, np.broadcast_shapes(*(value.shape for value in values)))

    def cast(self, value: Operand, dtype: torch.dtype) -> Value:
        if not isinstance(value, Value):
            return self.constant(value, dtype)
        if value.dtype == dtype:
            return value
        root = self._root(value)
        (name,) = self._node("Cast", [root.name], 1, {"to": ONNX_TYPES[dtype]})
        cast = self.reshape(Value.plain(name, dtype, root.stored), value.stored)
        return replace(value, name=cast.name, dtype=dtype)

    def full(self, shape: Sequence[int], fill: Operand, dtype: torch.dtype) -> Value:
        return self.expand(self.cast(fill, dtype), shape)

    def expand(self, value: Value, shape: Sequence[int]) -> Value:
        self.require_size(shape)
        if extra := len(shape) - value.rank:
            value = self.reshape(value.compact, (1,) * extra + value.compact.shape)
        return replace(value, shape=tuple(shape))

    def reshape(self, value: Value, shape: Sequence[int]) -> Value:
        shape = tuple(shape)
        if shape == value.shape:
            return value
        if math.prod(value.stored) == 1 and math.prod(shape) > 1:
            return self.expand(self.reshape(value.compact, ()), shape)
        if value.flipped and shape[-2:] == value.shape[-2:] and not value.mT.flipped:
            # Only the batch changes, so a matrix product can still absorb the transpose.
            return self.reshape(value.mT, (*shape[:-2], shape[-1], shape[-2])).mT
        root = self._root(self.dense(value))
        if root.shape == shape:
            return root
        (name,) = self._node("Reshape", [root.name, self.constant(shape).name], 1, {})
        self._roots[name] = root
        return Value.plain(name, value.dtype, shape)

    def dense(self, value: Value) -> Value:
        """Carry out the delayed transpose and broadcast."""
        result, shape = Value.plain(value.name, value.dtype, value.stored), value.compact.shape
        moved = [axis for axis in value.order if value.stored[axis] != 1]
        if moved != sorted(moved):
            result = self.op("Transpose", [result], shape, perm=list(value.order))
        elif shape != value.stored:
            result = self.reshape(result, shape)
        if shape != value.shape:
            result = self.op("Expand", [result, self.constant(value.shape)], value.shape)
        return result

    def model(self, results: Sequence[Value]) -> tuple[onnx.ModelProto, list[Value], list[Value]]:
        """The model, the inputs that it uses, and an output of its own for each result.

        An output holds its result's values in order, perhaps in another shape.
        """
        roots = [self._root(self.dense(result)) for result in results]
        free = {name for _, names, _ in self._nodes.values() for name in names}
        outputs = []
        for index, root in enumerate(roots):
            if root.name not in free:
                self._nodes["Identity", (root.name,), index] = ("copy#", [f"copy{index}"], {})
                root = replace(root, name=f"copy{index}")
            free.discard(root.name)
            outputs.append(root)

        needed, nodes = {value.name for value in outputs}, []
        for (op, inputs, _), (label, names, attributes) in reversed(self._nodes.items()):
            if not needed.isdisjoint(names):
                needed.update(inputs)
                nodes.append(make_node(op, inputs, names, label + names[0], attributes))
        used = [value for value in self._inputs if value.name in needed]
        takes, gives = (
            [helper.make_tensor_value_info(v.name, ONNX_TYPES[v.dtype], v.shape) for v in values]
            for values in (used, outputs)
        )
        held = [numpy_helper.from_array(a, n) for n, a in self._constants.values() if n in needed]
        graph = helper.make_graph(nodes[::-1], "benchbook", takes, gives, held)
        return make_model(graph), used, outputs

    def _root(self, value: Value) -> Value:
        """The value whose memory this one's stored form is a reshape of."""
        return self._roots.get(value.name) or Value.plain(value.name, value.dtype, value.stored)

    def _node(
        self, op: str, inputs: list[str], count: int, attributes: dict[str, Any]
    ) -> list[str]:
        names = [f"v{len(self._nodes)}_{i}" for i in range(count)]
        key = (op, tuple(inputs), repr((count, attributes)))
        return self._nodes.setdefault(key, (f"{self.label}#", names, attributes))[1]
