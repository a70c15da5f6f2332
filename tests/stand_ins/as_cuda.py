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
from benchbook._ort.session import start_session


def run_on_the_card(model):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = start_session(model, "cuda", options)
    graph = onnx.load_from_string(model).graph
    if any(node.op_type.startswith("Conv") for node in graph.node):
        return  # The stand-in cannot make cuDNN's plans.

    binding = session.io_binding()
    buffers = []  # They must live until the run has ended.
    for graph_input in graph.input:
        tensor_type = graph_input.type.tensor_type
        shape = [size.dim_value for size in tensor_type.shape.dim]
        buffer = np.zeros(shape, np.int64)
        buffers.append(buffer)
        binding.bind_input(
            graph_input.name, "cuda", 0, tensor_type.elem_type, buffer.shape, buffer.ctypes.data
        )
    for graph_output in graph.output:
        binding.bind_output(graph_output.name, "cuda")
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
