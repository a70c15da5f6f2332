"""Lower core ATen operators to ONNX. Importing a module registers its operators."""

from benchbook._backend.lowering import (  # noqa: F401
    convolution,
    indexing,
    layout,
    pointwise,
    products,
    reductions,
)
