"""The table of lowerings: for each ATen operator, how to write it in ONNX."""

from collections.abc import Callable
from typing import Any, TypeVar

import torch

aten = torch.ops.aten

#: Each takes the builder, the ``Spec`` of the result, and the operator's own arguments.
#: Its result is cast and broadcast to the spec afterwards.
LOWERINGS: dict[Any, Callable[..., Any]] = {}
#: Operators whose nodes are only right in a session with one thread.
ONE_THREAD: set[Any] = set()
#: PyTorch has a TF32 setting for each of these groups, but a session has only one.
MATMULS = {aten.mm.default, aten.bmm.default, aten.addmm.default}
CONVOLUTIONS = {aten.convolution.default, aten.convolution_backward.default}

_Lowering = TypeVar("_Lowering", bound=Callable[..., Any])


class Unsupported(Exception):
    """This use of an operator stays in PyTorch, for the reason given."""


def lowers(
    *operators: Any, table: dict[Any, Callable[..., Any]] = LOWERINGS
) -> Callable[[_Lowering], _Lowering]:
    """Register the decorated function as the lowering of these operators."""

    def register(lowering: _Lowering) -> _Lowering:
        for operator in operators:
            table[operator] = lowering
        return lowering

    return register


def require(condition: bool, reason: str) -> None:
    """Leave the operator in PyTorch unless the condition holds."""
    if not condition:
        raise Unsupported(reason)
