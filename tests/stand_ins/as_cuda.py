"""A pytest plug-in that makes the backend lower CPU tensors as it would lower CUDA ones.

The real CUDA provider must then take and run every segment, on the stand-in card. That computes
nothing, so the values that the tests check are the CPU provider's, for the same nodes.
"""

import numpy as np
import onnx
import onnxruntime
import pytest

from benchbook._backend import partition, plan, segment
from benchbook._ort.providers import PROVIDERS
from benchbook._ort.session import start


def run_on_the_card(model):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session, graph = start(model, "cuda", options), onnx.load_from_string(model).graph
    if any(node.op_type.startswith("Conv") for node in graph.node):
        return  # The stand-in cannot make cuDNN's plans.
    binding, kinds = session.io_binding(), [each.type.tensor_type for each in graph.input]
    rooms = [np.zeros([size.dim_value for size in kind.shape.dim], np.int64) for kind in kinds]
    for each, kind, room in zip(graph.input, kinds, rooms, strict=True):
        binding.bind_input(each.name, "cuda", 0, kind.elem_type, room.shape, room.ctypes.data)
    for each in graph.output:
        binding.bind_output(each.name, "cuda")
    session.run_with_iobinding(binding)


@pytest.fixture(autouse=True)
def as_cuda(monkeypatch):
    def on_both(self, on_cpu=segment.Segment._start):
        run_on_the_card(self._model)
        try:
            return on_cpu(self)
        except onnxruntime.capi.onnxruntime_pybind11_state.NotImplemented:
            pytest.skip("the CPU provider lacks a kernel that CUDA's has")

    for module in (partition, plan):
        monkeypatch.setattr(module, "PROVIDERS", {"cpu": PROVIDERS["cuda"]})
    monkeypatch.setattr(segment.Segment, "_start", on_both)
