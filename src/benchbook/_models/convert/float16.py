"""Convert a model to float16, after checking that none of its values would overflow."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
from onnx import TensorProto, numpy_helper

from benchbook._core.errors import Failure
from benchbook._models.convert import rewrite
from benchbook._models.loaders import onnx_graph
from benchbook._models.signature import ModelInput
from benchbook._ort.session import inputs_taken_by, user_model_session

_FLOAT16_MAX = 65504.0
# From here down a value is a mask's filling, which does its job just as well when clamped.
_MASK_FILLING = -1e9


def write(original: Path, target: Path, model_inputs: Sequence[ModelInput]) -> str:
    """Write the converted model, and return a note on it. Inputs and outputs keep their types.

    A weight that float16 cannot hold is a mismatch, and so is such a value on these inputs.
    """
    from onnxruntime.transformers.float16 import convert_float_to_float16
    from onnxruntime.transformers.onnx_model import OnnxModel

    model = rewrite.load_for_conversion(original, "float16")
    _require_weights_in_range(model)
    _require_activations_in_range(model, model_inputs)
    model = convert_float_to_float16(
        model,
        max_finite_val=_FLOAT16_MAX,
        keep_io_types=True,
        node_block_list=_normalizations_with_statistics(model),
    )
    OnnxModel(model).topological_sort()  # The converter leaves its casts at the end.
    onnx.save(model, target)
    return (
        "A CPU runs most float16 operators in float32, so expect another speed and a larger error "
        "from a device that has float16."
    )


def _normalizations_with_statistics(model: onnx.ModelProto) -> list[str]:
    """The names of nodes whose further outputs must stay float32, which the converter ignores."""
    return [
        node.name
        for node in onnx_graph.nodes(model)
        if "LayerNorm" in node.op_type and len(node.output) > 1 and node.name
    ]


def _require_weights_in_range(model: onnx.ModelProto) -> None:
    for tensor in onnx_graph.constants(model):
        if tensor.data_type == TensorProto.FLOAT:
            _require_in_range(f"the weight {tensor.name!r}", numpy_helper.to_array(tensor))


def _require_activations_in_range(
    model: onnx.ModelProto, model_inputs: Sequence[ModelInput]
) -> None:
    """Look at every value in float32. A CPU computes in that, so an overflow would not show."""
    session = _session_with_every_value(model)
    names = [output.name for output in session.get_outputs() if output.type == "tensor(float)"]
    for model_input in model_inputs:
        values = dict(model_input)
        if names:  # The runtime takes an empty list to mean all outputs.
            activations = session.run(names, inputs_taken_by(session, model_input))
            values.update(zip(names, activations, strict=True))
        for name, value in values.items():
            if isinstance(value, np.ndarray) and value.dtype == np.float32:
                _require_in_range(f"the value {name!r}", value)


def _session_with_every_value(model: onnx.ModelProto) -> Any:
    """A session that gives the output of each node. The model is left as it was."""
    graph = model.graph
    output_count = len(graph.output)
    output_names = {output.name for output in graph.output}
    for node in graph.node:
        for name in node.output:
            if name and name not in output_names:
                graph.output.add(name=name)
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = user_model_session(model, options=options)
    del graph.output[output_count:]
    return session


def _require_in_range(description: str, values: np.ndarray) -> None:
    is_ordinary = np.isfinite(values) & (values > _MASK_FILLING)
    largest = float(np.abs(values).max(initial=0, where=is_ordinary))
    if largest > _FLOAT16_MAX:
        raise Failure(
            "mismatch",
            f"{description} reaches {largest:.3g}, which overflows float16 "
            f"(at most {_FLOAT16_MAX:,.0f})",
        )
