"""The table of lowerings: for each ATen operator, how to write it in ONNX."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

import torch

from benchbook._backend.lowering.builder import HALVES, Builder, Shape, Unsupported, Value

aten = torch.ops.aten

#: Each takes the builder, the ``Spec`` of the result, and the operator's own arguments.
#: Its result is cast and broadcast to the spec afterwards.
LOWERINGS: dict[Any, Callable[..., Any]] = {}
#: Operators whose nodes are only right in a session with one thread.
ONE_THREAD: set[Any] = set()
#: PyTorch has a TF32 setting for each of these groups, but a session has only one.
PRODUCTS = {aten.mm.default, aten.bmm.default, aten.addmm.default}
CONVOLUTIONS = {aten.convolution.default, aten.convolution_backward.default}

# The runtime adds values up one after another, so the error grows with their number.
_LONGEST_SUM = 1024

_F = TypeVar("_F", bound=Callable[..., Any])


@dataclass(frozen=True)
class Spec:
    """What PyTorch's tracing says about a tensor."""

    shape: Shape
    dtype: torch.dtype
    strides: Shape

    @property
    def compute(self) -> torch.dtype:
        """The type to work in. As in PyTorch, half precision is rounded only at the end."""
        return torch.float32 if self.dtype in HALVES else self.dtype

    @property
    def memory_order(self) -> list[int]:
        """The axes, from the longest stride to the shortest. Those of size 1 stay in place."""
        axes = [axis for axis, size in enumerate(self.shape) if size != 1]
        ordered = iter(sorted(axes, key=lambda axis: -self.strides[axis]))
        return [next(ordered) if size != 1 else axis for axis, size in enumerate(self.shape)]


def lowers(*operators: Any) -> Callable[[_F], _F]:
    def register(function: _F) -> _F:
        LOWERINGS.update(dict.fromkeys(operators, function))
        return function

    return register


def require(condition: object, reason: str) -> None:
    """Leave the operator in PyTorch unless the condition holds."""
    if not condition:
        raise Unsupported(reason)


def arange(g: Builder, size: int) -> Value:
    if size <= 4096:
        return g.constant(range(size))
    return g.op("Range", [g.constant(0), g.constant(size), g.constant(1)], [size])


def narrow(g: Builder, x: Value, dim: int, start: int, size: int, step: int = 1) -> Value:
    if size == x.shape[dim]:
        return x
    bounds = (start, start + size * step, x.axis(dim), step)
    return g.op("Slice", [x, *(g.constant([bound]) for bound in bounds)], x.resized(dim, size))


def concatenate(g: Builder, parts: list[Value], dim: int) -> Value:
    parts = [part for part in parts if part.shape[dim]]
    shape = parts[0].resized(dim, sum(part.shape[dim] for part in parts))
    return g.op("Concat", parts, shape, axis=parts[0].axis(dim)) if parts[1:] else parts[0]


def reduce(g: Builder, op: str, x: Value, dims: Any) -> Value:
    """Reduce over ``dims``, keeping them as axes of size 1. No dims means all of them."""
    dims = [dims] if isinstance(dims, int) else dims or range(x.rank)
    axes = sorted({x.axis(dim) for dim in dims if x.rank and x.shape[dim] > 1})
    shape = [1 if axis in axes else size for axis, size in enumerate(x.shape)]
    if op == "ReduceSum" and math.prod(x.shape[axis] for axis in axes) > _LONGEST_SUM:
        for axis in reversed(axes):
            x = _sum_in_blocks(g, x, axis)
        return x
    return g.op(op, [x, g.constant(axes)], shape) if axes else x


def _sum_in_blocks(g: Builder, x: Value, axis: int) -> Value:
    while (size := x.shape[axis]) > _LONGEST_SUM:
        block = next((n for n in range(_LONGEST_SUM, 15, -1) if size % n == 0), _LONGEST_SUM)
        x = concatenate(g, [x, g.full(x.resized(axis, -size % block), 0, x.dtype)], axis)
        blocks = x.shape[axis] // block
        split = g.reshape(x, (*x.shape[:axis], blocks, block, *x.shape[axis + 1 :]))
        x = g.reshape(reduce(g, "ReduceSum", split, axis + 1), x.resized(axis, blocks))
    return reduce(g, "ReduceSum", x, axis)
