"""Run one ONNX model directly on PyTorch's memory."""

import functools
import tempfile
from collections import Counter
from collections.abc import Sequence
from typing import Any

import onnxruntime
import torch

from benchbook._backend.lowering.builder import ONNX_TYPES, Builder, Value
from benchbook._backend.lowering.registry import Spec
from benchbook._ort.profile import kernel_events
from benchbook._ort.session import start


class Segment(torch.nn.Module):
    """Takes a tensor for each of ``inputs``, and returns a new one for each of ``outputs``."""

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
        model, used, results = g.model(
            [value.permute(spec.memory_order) for value, spec in outputs]
        )
        self.inputs = used
        self._model = model.SerializeToString()
        self._device, self._threads, self._tf32 = device, threads, tf32
        self._reads = [(value, inputs[value], inputs[value].memory_order) for value in used]
        self._writes = [
            (value, spec.shape, _dense_strides(spec))
            for value, (_, spec) in zip(results, outputs, strict=True)
        ]
        self._session = self._start()

    def forward(self, *tensors: torch.Tensor) -> list[torch.Tensor]:
        return self._run(self._session, tensors)

    def profile(self, *tensors: torch.Tensor) -> Counter[str]:
        """Seconds by PyTorch operator, from the runtime's profile of a warm run."""
        with tempfile.TemporaryDirectory() as folder:
            session = self._start(profile=f"{folder}/profile")
            for _ in range(2):
                self._run(session, tensors)
            events = kernel_events(session)
        latest = {event["name"]: event["dur"] for event in events}
        seconds: Any = Counter()
        for name, microseconds in latest.items():
            seconds[name.partition("#")[0] if "#" in name else "copy"] += microseconds / 1e6
        return Counter(seconds)

    def _start(self, profile: str | None = None) -> onnxruntime.InferenceSession:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = self._threads or torch.get_num_threads()
        # The lowering has folded and fused already. The optimizer would add compile time,
        # and keep every constant mask and zero tensor in memory.
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.execution_order = onnxruntime.ExecutionOrder.PRIORITY_BASED  # Program order.
        options.enable_mem_pattern = False
        options.log_severity_level = 4  # Errors arrive as exceptions.
        # Spin within a run, but leave the cores to PyTorch and other segments after it.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        if profile:
            options.enable_profiling, options.profile_file_prefix = True, profile
        if self._device.type == "cpu":
            _share_arena()
            options.add_session_config_entry("session.use_env_allocators", "1")
            return start(self._model, "cpu", options)
        cuda = {
            "device_id": self._device.index,
            "user_compute_stream": str(_stream(self._device).cuda_stream),
            "use_tf32": int(self._tf32),
            "arena_extend_strategy": "kSameAsRequested",
        }
        return start(self._model, "cuda", options, cuda)

    def _run(
        self, session: onnxruntime.InferenceSession, tensors: Sequence[torch.Tensor]
    ) -> list[torch.Tensor]:
        device, binding = self._device, session.io_binding()
        where = (device.type, device.index or 0)
        held = []  # The binding has only addresses, so these must outlive the run.
        for tensor, (value, spec, order) in zip(tensors, self._reads, strict=True):
            if tensor.dtype != spec.dtype or tensor.shape != spec.shape or tensor.device != device:
                raise RuntimeError(
                    f"the ort backend traced {spec.dtype} {spec.shape} on {device}, "
                    f"but got {tensor.dtype} {tuple(tensor.shape)} on {tensor.device}"
                )
            if tensor.is_neg() or tensor._is_zerotensor():
                tensor = tensor.clone()
            if order != sorted(order):
                tensor = tensor.permute(order)
            held.append(tensor := tensor.contiguous())
            binding.bind_input(
                value.name, *where, ONNX_TYPES[value.dtype], value.shape, tensor.data_ptr()
            )
        results = []
        for value, shape, strides in self._writes:
            results.append(torch.empty_strided(shape, strides, dtype=value.dtype, device=device))
            binding.bind_output(
                value.name, *where, ONNX_TYPES[value.dtype], value.shape, results[-1].data_ptr()
            )
        if device.type == "cpu":
            session.run_with_iobinding(binding)
        else:
            ours, theirs = _stream(device), torch.cuda.current_stream(device)
            ours.wait_stream(theirs)
            session.run_with_iobinding(binding, _without_waiting())
            theirs.wait_stream(ours)
        return results


def tf32_settings(device: torch.device) -> tuple[bool, bool]:
    """Whether PyTorch would now use TF32 for matrix products there, and for convolutions."""
    if device.type != "cuda":
        return False, False
    backends: Any = torch.backends
    # Without cuDNN, it computes a convolution as a product.
    owner = backends.cudnn.conv if backends.cudnn.enabled else backends.cuda.matmul
    return backends.cuda.matmul.fp32_precision == "tf32", owner.fp32_precision == "tf32"


def _dense_strides(spec: Spec) -> list[int]:
    """The traced strides, with any gaps closed."""
    strides, step = list(spec.strides), 1
    for axis in reversed(spec.memory_order):
        if spec.shape[axis] != 1:
            strides[axis], step = step, step * spec.shape[axis]
    return strides


@functools.cache
def _share_arena() -> None:
    """One arena for all segments, so that each reuses the pages that the last one touched."""
    memory = onnxruntime.OrtMemoryInfo(
        "Cpu", onnxruntime.OrtAllocatorType.ORT_ARENA_ALLOCATOR, 0, onnxruntime.OrtMemType.DEFAULT
    )
    onnxruntime.create_and_register_allocator(memory, onnxruntime.OrtArenaCfg(0, -1, -1, -1))


@functools.cache
def _stream(device: torch.device) -> torch.cuda.Stream:
    """A session is tied to one stream for life, while PyTorch's current one can change."""
    return torch.cuda.Stream(device)


@functools.cache
def _without_waiting() -> onnxruntime.RunOptions:
    options = onnxruntime.RunOptions()
    options.add_run_config_entry("disable_synchronize_execution_providers", "1")
    return options
