"""Find which nodes a provider has a kernel for, by giving it each in a model of its own.

The runtime's own list starts every provider in its build, and crashes on one that cannot load.
"""

from collections.abc import Sequence
from typing import Any

import onnx
import onnxruntime
import torch
from onnx import helper

from benchbook._ort.providers import FATAL_ONLY, PROVIDERS

_IR_VERSION = 10
_OPSETS = {"": 21, "com.microsoft": 1}
_CONTRIB_OPS = ("FusedMatMul", "QuickGelu", "RotaryEmbedding")
_PROBE_NODE = "probe"

_answers: dict[tuple[object, ...], bool] = {}


def make_node(
    op: str, inputs: Sequence[str], outputs: Sequence[str], name: str, attributes: dict[str, Any]
) -> onnx.NodeProto:
    domain = "com.microsoft" if op in _CONTRIB_OPS else ""
    return helper.make_node(op, inputs, outputs, name, domain=domain, **attributes)


def make_model(graph: onnx.GraphProto) -> onnx.ModelProto:
    opsets = [helper.make_opsetid(domain, version) for domain, version in _OPSETS.items()]
    return helper.make_model(graph, opset_imports=opsets, ir_version=_IR_VERSION)


def has_kernel(
    provider: str,
    op: str,
    input_types: Sequence[int],
    output_count: int,
    attributes: dict[str, Any],
) -> bool:
    """Whether the provider itself runs such a node, on inputs of these ONNX element types."""
    key = (provider, op, *input_types, output_count, repr(attributes))
    if key not in _answers:
        model = _one_node_model(op, input_types, output_count, attributes)
        _answers[key] = _runs_unchanged(provider, model)
    return _answers[key]


def _one_node_model(
    op: str, input_types: Sequence[int], output_count: int, attributes: dict[str, Any]
) -> onnx.ModelProto:
    inputs = [
        helper.make_tensor_value_info(f"x{index}", element_type, shape=None)
        for index, element_type in enumerate(input_types)
    ]
    outputs = [helper.make_empty_tensor_value_info(f"y{index}") for index in range(output_count)]
    input_names = [value.name for value in inputs]
    output_names = [value.name for value in outputs]
    node = make_node(op, input_names, output_names, _PROBE_NODE, attributes)
    return make_model(helper.make_graph([node], "g", inputs, outputs))


def _runs_unchanged(provider: str, model: onnx.ModelProto) -> bool:
    """Whether a session gives the model's one node to the provider, and adds no other."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    options.log_severity_level = FATAL_ONLY
    options.add_session_config_entry("session.record_ep_graph_assignment_info", "1")
    provider_options = {}
    if provider == PROVIDERS["cuda"] and torch.cuda.is_initialized():
        provider_options["device_id"] = torch.cuda.current_device()
    try:
        session = onnxruntime.InferenceSession(
            model.SerializeToString(), options, [(provider, provider_options)], enable_fallback=0
        )
    except Exception:  # The runtime's errors share no narrower base class.
        return False
    # Lacking a kernel, it may turn to the CPU, add casts, or spell the operator out in others.
    assignments = [
        (subgraph.ep_name, node.name)
        for subgraph in session.get_provider_graph_assignment_info()
        for node in subgraph.get_nodes()
    ]
    return assignments == [(provider, _PROBE_NODE)]
