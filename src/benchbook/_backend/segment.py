"""Run one ONNX model directly on PyTorch's memory."""

import functools
import tempfile
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import onnxruntime
import torch

from benchbook._backend.lowering.builder import Builder, label_of
from benchbook._backend.lowering.values import ONNX_TYPES, Spec, Value
from benchbook._ort.profile import kernel_events
from benchbook._ort.providers import FATAL_ONLY
from benchbook._ort.session import start_session


@dataclass(frozen=True)
class _Input:
    """A model's input, and the traced tensor that supplies it."""

    value: Value
    spec: Spec
    #: What puts the tensor's axes in the order of memory, or ``None`` if they are in it.
    permutation: list[int] | None

    @classmethod
    def of(cls, value: Value, spec: Spec) -> "_Input":
        order = spec.memory_order
        return cls(value, spec, permutation=None if order == sorted(order) else order)

    def laid_out(self, tensor: torch.Tensor, device: torch.device) -> torch.Tensor:
        """The tensor with its elements where the model expects them. That is seldom a copy."""
        spec = self.spec
        if tensor.dtype != spec.dtype or tensor.shape != spec.shape or tensor.device != device:
            raise RuntimeError(
                f"the ort backend traced {spec.dtype} {spec.shape} on {device}, "
                f"but got {tensor.dtype} {tuple(tensor.shape)} on {tensor.device}"
            )
        if tensor.is_neg() or tensor._is_zerotensor():  # Their memory does not hold their values.
            tensor = tensor.clone()
        if self.permutation is not None:
            tensor = tensor.permute(self.permutation)
        return tensor.contiguous()


@dataclass(frozen=True)
class _Output:
    """A model's output, and the layout of the tensor that receives it."""

    value: Value
    shape: tuple[int, ...]
    strides: list[int]


class Segment(torch.nn.Module):
    """A part of a graph that runs as one ONNX Runtime session.

    It takes a tensor for each of ``self.inputs``, and returns a new one for each of ``outputs``.
    """

    def __init__(
        self,
        g: Builder,
        inputs: dict[Value, Spec],
        outputs: Sequence[tuple[Value, Spec]],
        device: torch.device,
        threads: int | None,
        tf32: bool,
    ) -> None:
        super().__init__()
        results = [value.permute(spec.memory_order) for value, spec in outputs]
        model, model_inputs, model_outputs = g.model(results)
        #: Those of the given inputs that the model uses.
        self.inputs = model_inputs
        self._model = model.SerializeToString()
        self._device = device
        self._threads = threads
        self._tf32 = tf32
        self._bound_inputs = [_Input.of(value, inputs[value]) for value in model_inputs]
        self._bound_outputs = [
            _Output(value, spec.shape, _dense_strides(spec))
            for value, (_, spec) in zip(model_outputs, outputs, strict=True)
        ]
        self._session = self._start()

    def forward(self, *tensors: torch.Tensor) -> list[torch.Tensor]:
        return self._run(self._session, tensors)

    def profile(self, *tensors: torch.Tensor) -> dict[str, float]:
        """Seconds by PyTorch operator, from the runtime's profile of a warm run."""
        with tempfile.TemporaryDirectory() as folder:
            session = self._start(profile_prefix=f"{folder}/profile")
            self._run(session, tensors)
            self._run(session, tensors)
            events = kernel_events(session)
        # The second run's events replace the first's.
        microseconds_by_node = {event["name"]: event["dur"] for event in events}
        seconds: dict[str, float] = defaultdict(float)
        for node_name, microseconds in microseconds_by_node.items():
            seconds[label_of(node_name)] += microseconds / 1e6
        return seconds

    def _start(self, profile_prefix: str | None = None) -> onnxruntime.InferenceSession:
        options = _session_options(self._threads or torch.get_num_threads())
        if profile_prefix:
            options.enable_profiling = True
            options.profile_file_prefix = profile_prefix
        if self._device.type == "cpu":
            _register_shared_arena()
            options.add_session_config_entry("session.use_env_allocators", "1")
            return start_session(self._model, "cpu", options)
        cuda_options = {
            "device_id": self._device.index,
            "user_compute_stream": str(_session_stream(self._device).cuda_stream),
            "use_tf32": int(self._tf32),
            "arena_extend_strategy": "kSameAsRequested",
        }
        return start_session(self._model, "cuda", options, cuda_options)

    def _run(
        self, session: onnxruntime.InferenceSession, tensors: Sequence[torch.Tensor]
    ) -> list[torch.Tensor]:
        device = self._device
        place = (device.type, device.index or 0)
        binding = session.io_binding()

        kept_alive = []  # The binding has only addresses, so these must outlive the run.
        for bound_input, tensor in zip(self._bound_inputs, tensors, strict=True):
            source = bound_input.laid_out(tensor, device)
            kept_alive.append(source)
            value = bound_input.value
            element_type = ONNX_TYPES[value.dtype]
            binding.bind_input(value.name, *place, element_type, value.shape, source.data_ptr())

        results = []
        for output in self._bound_outputs:
            value = output.value
            result = torch.empty_strided(
                output.shape, output.strides, dtype=value.dtype, device=device
            )
            results.append(result)
            element_type = ONNX_TYPES[value.dtype]
            binding.bind_output(value.name, *place, element_type, value.shape, result.data_ptr())

        if device.type == "cpu":
            session.run_with_iobinding(binding)
        else:
            _run_on_cuda(session, binding, device)
        return results


def tf32_settings(device: torch.device) -> tuple[bool, bool]:
    """Whether PyTorch would now use TF32 there for matrix multiplications, and for convolutions."""
    if device.type != "cuda":
        return False, False
    backends: Any = torch.backends
    matmul_tf32 = backends.cuda.matmul.fp32_precision == "tf32"
    if not backends.cudnn.enabled:  # PyTorch then computes a convolution as a multiplication.
        return matmul_tf32, matmul_tf32
    return matmul_tf32, backends.cudnn.conv.fp32_precision == "tf32"


def _session_options(threads: int) -> onnxruntime.SessionOptions:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    # The lowering has folded and fused already. The optimizer would add compile time,
    # and keep every constant mask and zero tensor in memory.
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.execution_order = onnxruntime.ExecutionOrder.PRIORITY_BASED  # Program order.
    options.enable_mem_pattern = False
    options.log_severity_level = FATAL_ONLY
    # Spin within a run, but leave the cores to PyTorch and other segments after it.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    return options


def _dense_strides(spec: Spec) -> list[int]:
    """The traced strides, with any gaps closed."""
    strides = list(spec.strides)
    step = 1
    for axis in reversed(spec.memory_order):
        if spec.shape[axis] != 1:
            strides[axis] = step
            step *= spec.shape[axis]
    return strides


@functools.cache
def _register_shared_arena() -> None:
    """Make one arena for all segments, so that each reuses the pages that the last one touched."""
    memory = onnxruntime.OrtMemoryInfo(
        "Cpu", onnxruntime.OrtAllocatorType.ORT_ARENA_ALLOCATOR, 0, onnxruntime.OrtMemType.DEFAULT
    )
    default_settings = onnxruntime.OrtArenaCfg(0, -1, -1, -1)
    onnxruntime.create_and_register_allocator(memory, default_settings)


def _run_on_cuda(session: onnxruntime.InferenceSession, binding: Any, device: torch.device) -> None:
    """Queue the run after PyTorch's earlier work and before its later work. The host goes on."""
    session_stream = _session_stream(device)
    pytorch_stream = torch.cuda.current_stream(device)
    session_stream.wait_stream(pytorch_stream)
    session.run_with_iobinding(binding, _without_waiting())
    pytorch_stream.wait_stream(session_stream)


@functools.cache
def _session_stream(device: torch.device) -> torch.cuda.Stream:
    """The sessions' stream. A session keeps one for life, while PyTorch's current one changes."""
    return torch.cuda.Stream(device)


@functools.cache
def _without_waiting() -> onnxruntime.RunOptions:
    options = onnxruntime.RunOptions()
    options.add_run_config_entry("disable_synchronize_execution_providers", "1")
    return options
