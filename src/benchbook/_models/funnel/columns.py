"""The names and values that both writing and reading a funnel report depend on."""

#: The columns of the stages, in the order in which a model passes them.
STAGES = (
    "onnx_exported",
    "onnx_optimized",
    "all_ops_supported",
    "onnx_converted",
    "compiles",
    "assembles",
)
#: The cell of each stage after the one that failed.
NOT_REACHED = "not reached"
#: The report's ``format_version``.
REPORT_VERSION = 1
