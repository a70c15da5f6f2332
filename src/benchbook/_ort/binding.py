"""Buffers that stay on a session's device from one call to the next."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from benchbook._ort.providers import PROVIDERS


class OrtBinding:
    """IOBinding for a session, with fixed buffers for inputs like ``inputs`` and for the outputs.

    The addresses never change, so it also suits a session with ``enable_cuda_graph``.
    """

    def __init__(self, session: Any, inputs: Mapping[str, np.ndarray]) -> None:
        from onnxruntime import OrtValue, RunOptions

        cuda = session.get_provider_options().get(PROVIDERS["cuda"])
        self._where = ("cpu", 0) if cuda is None else ("cuda", int(cuda.get("device_id", 0)))
        # One plain run finds the outputs' shapes. A CUDA graph must not capture that one.
        uncaptured = RunOptions()
        uncaptured.add_run_config_entry("gpu_graph_id", "-1")
        examples = session.run(None, dict(inputs), uncaptured)

        def buffer(like: object) -> Any:
            if not isinstance(like, np.ndarray) or like.dtype.kind not in "biuf":
                raise TypeError("only tensors of numbers can be bound")
            return OrtValue.ortvalue_from_numpy(np.array(like, order="C"), *self._where)

        self._session, self._binding = session, session.io_binding()
        self._forms = {name: _form(array) for name, array in inputs.items()}
        self._inputs = {name: buffer(array) for name, array in inputs.items()}
        self._outputs = [buffer(example) for example in examples]
        for output, value in zip(session.get_outputs(), self._outputs, strict=True):
            self._binding.bind_ortvalue_output(output.name, value)
        self.load(inputs)

    def load(self, inputs: Mapping[str, np.ndarray]) -> None:
        """Copy new values to the device, with the same names, shapes and types as before."""
        if (forms := {name: _form(array) for name, array in inputs.items()}) != self._forms:
            raise ValueError(f"the buffers were bound for {self._forms}, not {forms}")
        for name, array in inputs.items():
            self._inputs[name].update_inplace(np.asarray(array, order="C"))
            # An input that the CPU reads, such as a shape, is copied when it is bound.
            self._binding.bind_ortvalue_input(name, self._inputs[name])

    def compute(self) -> list[Any]:
        """Run with no transfers. The next run overwrites the ``OrtValue`` s that this returns."""
        self._session.run_with_iobinding(self._binding)
        return self._outputs

    def __call__(self, inputs: Mapping[str, np.ndarray]) -> list[np.ndarray]:
        """Load, compute, and copy the outputs into new arrays on the host."""
        self.load(inputs)
        shared = self._where[0] == "cpu"
        return [value.numpy().copy() if shared else value.numpy() for value in self.compute()]


def _form(array: Any) -> tuple[object, object]:
    return getattr(array, "dtype", None), getattr(array, "shape", None)
