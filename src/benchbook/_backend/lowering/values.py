"""Describe a tensor as PyTorch traced it (``Spec``), and as an ONNX graph holds it (``Value``)."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
from onnx import TensorProto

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
HALF_TYPES = (torch.float16, torch.bfloat16)

Shape = tuple[int, ...]


@dataclass(frozen=True)
class Spec:
    """What PyTorch's tracing says about a tensor."""

    shape: Shape
    dtype: torch.dtype
    strides: Shape

    @property
    def compute_dtype(self) -> torch.dtype:
        """The type to work in. As in PyTorch, half precision is rounded only at the end."""
        return torch.float32 if self.dtype in HALF_TYPES else self.dtype

    @property
    def memory_order(self) -> list[int]:
        """The axes, from the longest stride to the shortest. Those of size 1 stay in place."""
        movable = [axis for axis, size in enumerate(self.shape) if size != 1]
        by_stride = sorted(movable, key=lambda axis: -self.strides[axis])
        order = list(range(len(self.shape)))
        for position, axis in zip(movable, by_stride, strict=True):
            order[position] = axis
        return order


@dataclass(frozen=True)
class Value:
    """A tensor in an ONNX graph, with a transpose and a broadcast that are not yet carried out.

    The graph's value ``name`` has the shape ``stored``. To get the tensor, permute its axes by
    ``order`` and broadcast the result to ``shape``.
    """

    name: str
    dtype: torch.dtype
    stored: Shape
    order: Shape
    shape: Shape

    @classmethod
    def plain(cls, name: str, dtype: torch.dtype, shape: Sequence[int]) -> "Value":
        """A tensor with no delayed transpose or broadcast."""
        shape = tuple(shape)
        return cls(name, dtype, stored=shape, order=tuple(range(len(shape))), shape=shape)

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def unbroadcast(self) -> "Value":
        """The tensor before it is broadcast."""
        return replace(self, shape=tuple(self.stored[axis] for axis in self.order))

    @property
    def is_column_major(self) -> bool:
        """Whether the tensor's columns, not its rows, are contiguous."""
        return self.rank > 1 and self.order[-2] == self.rank - 1

    @property
    def mT(self) -> "Value":
        """The tensor with its last two axes swapped, as in PyTorch."""
        return self.permute([*range(self.rank - 2), -1, -2])

    def permute(self, axes: Sequence[int]) -> "Value":
        order = tuple(self.order[axis] for axis in axes)
        shape = tuple(self.shape[axis] for axis in axes)
        return replace(self, order=order, shape=shape)

    def unpermute(self, axes: Sequence[int]) -> "Value":
        """Undo ``permute(axes)``."""
        return self.permute([axes.index(axis) for axis in range(len(axes))])

    def axis(self, dim: int) -> int:
        """The axis that a PyTorch ``dim`` means. It may be negative, and a scalar accepts 0."""
        return dim % max(self.rank, 1)

    def shape_with(self, dim: int, size: int) -> Shape:
        """The tensor's shape, with the size along ``dim`` changed."""
        changed = self.axis(dim)
        return tuple(size if axis == changed else old for axis, old in enumerate(self.shape))


Operand = Value | bool | int | float


def dtype_name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")
