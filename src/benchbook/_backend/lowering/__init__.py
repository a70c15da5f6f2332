"""Lower core ATen operators to ONNX. Importing a module registers its operators.

In every lowering, ``g`` is the ``Builder`` of the ONNX graph, and ``out`` is the ``Spec`` of the
operator's result. The other parameters are the operator's own, with a ``Value`` for each tensor.
"""

from benchbook._backend.lowering import (  # noqa: F401
    activations,
    convolution,
    creation,
    indexing,
    layout,
    logic,
    matmul,
    pointwise,
    pooling,
    reductions,
)
