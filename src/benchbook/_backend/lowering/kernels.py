"""Which nodes a provider has a kernel for, found by giving it each in a model of its own.

The runtime's own list starts every provider in its build, and crashes on one that cannot load.
"""

from collections.abc import Sequence
from typing import Any

import onnx
import onnxruntime
import torch
from onnx import helper

from benchbook._ort.providers import PROVIDERS

_OPSETS, _IR_VERSION = {"": 21, "com.microsoft": 1}, 10
_CONTRIB = ("FusedMatMul", "QuickGelu", "RotaryEmbedding")

_known: dict[tuple[object, ...], bool] = {}


def make_node(
    op: str, inputs: Sequence[str], outputs: Sequence[str], name: str, attributes: dict[str, Any]
) -> onnx.NodeProto:
    domain = "com.microsoft" if op in _CONTRIB else ""
    return helper.make_node(op, inputs, outputs, name, domain=domain, **attributes)


def make_model(graph: onnx.GraphProto) -> onnx.ModelProto:
    opsets = [helper.make_opsetid(*opset) for opset in _OPSETS.items()]
    return helper.make_model(graph, opset_imports=opsets, ir_version=_IR_VERSION)


def has_kernel(
    provider: str, op: str, types: Sequence[int], outputs: int, attributes: dict[str, Any]
) -> bool:
    """``types`` are the inputs' element types."""
    key = (provider, op, *types, outputs, repr(attributes))
    if key not in _known:
        takes = [helper.make_tensor_value_info(f"x{i}", t, None) for i, t in enumerate(types)]
        gives = [helper.make_empty_tensor_value_info(f"y{i}") for i in range(outputs)]
        node = make_node(op, [x.name for x in takes], [y.name for y in gives], "probe", attributes)
        _known[key] = _takes(provider, make_model(helper.make_graph([node], "g", takes, gives)))
    return _known[key]


def _takes(provider: str, model: onnx.ModelProto) -> bool:
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    options.add_session_config_entry("session.record_ep_graph_assignment_info", "1")
    in_use = provider == PROVIDERS["cuda"] and torch.cuda.is_initialized()
    chosen = [(provider, {"device_id": torch.cuda.current_device()} if in_use else {})]
    try:
        session = onnxruntime.InferenceSession(
            model.SerializeToString(), options, chosen, enable_fallback=0
        )
    except Exception:  # The runtime's errors share no narrower base class.
        return False
    # Lacking a kernel, it may turn to the CPU, add casts, or spell the operator out in others.
    parts = session.get_provider_graph_assignment_info()
    return [(p.ep_name, n.name) for p in parts for n in p.get_nodes()] == [(provider, "probe")]
