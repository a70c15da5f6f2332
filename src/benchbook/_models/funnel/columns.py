"""The funnel's stages, as its report names them."""

STAGES = (
    "onnx_exported",
    "onnx_optimized",
    "all_ops_supported",
    "onnx_converted",
    "compiles",
    "assembles",
)
NOT_REACHED = "not reached"
REPORT_VERSION = 1
