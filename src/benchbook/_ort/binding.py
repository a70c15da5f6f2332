"""Buffers that stay on a session's device from one call to the next."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from benchbook._ort.providers import PROVIDERS

# NumPy's codes for booleans, signed and unsigned integers, and floats.
_NUMERIC_KINDS = "biuf"


class OrtBinding:
    """IOBinding for a session, with fixed buffers for inputs like ``inputs`` and for the outputs.

    The addresses never change, so it also suits a session with ``enable_cuda_graph``.
    """

    def __init__(self, session: Any, inputs: Mapping[str, np.ndarray]) -> None:
        self._session = session
        self._device, self._device_id = _device_of(session)
        example_outputs = _run_uncaptured(session, inputs)

        self._binding = session.io_binding()
        self._types_and_shapes = _types_and_shapes(inputs)
        self._inputs = {name: self._new_buffer(array) for name, array in inputs.items()}
        self._outputs = [self._new_buffer(array) for array in example_outputs]
        for output, buffer in zip(session.get_outputs(), self._outputs, strict=True):
            self._binding.bind_ortvalue_output(output.name, buffer)
        self.load(inputs)

    def load(self, inputs: Mapping[str, np.ndarray]) -> None:
        """Copy new values to the device, with the same names, shapes and types as before."""
        given = _types_and_shapes(inputs)
        if given != self._types_and_shapes:
            raise ValueError(f"the buffers were bound for {self._types_and_shapes}, not {given}")
        for name, array in inputs.items():
            buffer = self._inputs[name]
            buffer.update_inplace(np.asarray(array, order="C"))
            # An input that the CPU reads, such as a shape, is copied when it is bound.
            self._binding.bind_ortvalue_input(name, buffer)

    def compute(self) -> list[Any]:
        """Run with no transfers. The next run overwrites the ``OrtValue`` s that this returns."""
        self._session.run_with_iobinding(self._binding)
        return self._outputs

    def __call__(self, inputs: Mapping[str, np.ndarray]) -> list[np.ndarray]:
        """Load, compute, and copy the outputs into new arrays on the host."""
        self.load(inputs)
        outputs = self.compute()
        if self._device == "cpu":  # There, numpy() shares the buffer's memory.
            return [buffer.numpy().copy() for buffer in outputs]
        return [buffer.numpy() for buffer in outputs]

    def _new_buffer(self, array: object) -> Any:
        """An ``OrtValue`` on the session's device, with a copy of the array."""
        from onnxruntime import OrtValue

        if not isinstance(array, np.ndarray) or array.dtype.kind not in _NUMERIC_KINDS:
            raise TypeError("only tensors of numbers can be bound")
        copy = np.array(array, order="C")
        return OrtValue.ortvalue_from_numpy(copy, self._device, self._device_id)


def _device_of(session: Any) -> tuple[str, int]:
    """The type and the number of the device whose memory the session computes in."""
    cuda_options = session.get_provider_options().get(PROVIDERS["cuda"])
    if cuda_options is None:
        return "cpu", 0
    return "cuda", int(cuda_options.get("device_id", 0))


def _run_uncaptured(session: Any, inputs: Mapping[str, np.ndarray]) -> Any:
    """One plain run, to find the outputs' shapes. A CUDA graph must not capture that one."""
    from onnxruntime import RunOptions

    options = RunOptions()
    options.add_run_config_entry("gpu_graph_id", "-1")
    return session.run(None, dict(inputs), options)


def _types_and_shapes(inputs: Mapping[str, Any]) -> dict[str, tuple[object, object]]:
    """The type and the shape of each input. What is not an array has ``None`` for both."""
    return {
        name: (getattr(array, "dtype", None), getattr(array, "shape", None))
        for name, array in inputs.items()
    }
