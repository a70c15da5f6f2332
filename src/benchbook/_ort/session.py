"""ONNX Runtime sessions that run where they were asked to, or not at all."""

from __future__ import annotations

import functools
import os
from typing import TYPE_CHECKING, Any

from benchbook._core.errors import Unavailable
from benchbook._core.machine import default_threads

if TYPE_CHECKING:
    import onnx
    import onnxruntime

PROVIDERS = {"cpu": "CPUExecutionProvider", "cuda": "CUDAExecutionProvider"}


def ort_session(
    model: onnx.ModelProto | bytes | str | os.PathLike[str],
    device: str = "cpu",
    *,
    options: onnxruntime.SessionOptions | None = None,
    provider_options: dict[str, Any] | None = None,
) -> onnxruntime.InferenceSession:
    """An ``InferenceSession`` that never falls back to the CPU.

    It raises :class:`Unavailable` if the device's provider cannot start, and the runtime refuses
    a model with nodes that the provider cannot take. Unless ``options`` sets a thread count,
    it has the same one as the other candidates.

    :param device: ``"cpu"`` or ``"cuda"``.
    """
    import onnxruntime

    provider = require_provider(device)
    options = options or onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.intra_op_num_threads or default_threads()
    if device != "cpu":
        options.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
    source = model if isinstance(model, bytes | str | os.PathLike) else model.SerializeToString()
    providers = [(provider, provider_options or {})]
    return onnxruntime.InferenceSession(source, options, providers, enable_fallback=0)


def require_provider(device: str) -> str:
    """The device's provider, once it is known to start."""
    import onnxruntime

    if device not in PROVIDERS:
        raise ValueError(f"device must be one of {list(PROVIDERS)}, not {device!r}")
    provider = PROVIDERS[device]
    if provider not in onnxruntime.get_available_providers():
        raise Unavailable(
            "this ONNX Runtime has no CUDA provider; install onnxruntime-gpu "
            "(benchbook's 'cuda' extra) in place of onnxruntime"
        )
    if device == "cuda" and (cause := _why_cuda_cannot_start()):
        raise Unavailable(f"the CUDA provider is installed but cannot start: {cause}")
    return provider


@functools.cache
def _why_cuda_cannot_start() -> str | None:
    """Being listed proves nothing, so try the provider on a model of one node."""
    import onnxruntime
    from onnx import TensorProto, helper

    x, y = (helper.make_tensor_value_info(name, TensorProto.FLOAT, [1]) for name in "xy")
    graph = helper.make_graph([helper.make_node("Neg", ["x"], ["y"])], "probe", [x], [y])
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 21)], ir_version=10)
    onnxruntime.preload_dlls()
    try:
        session = onnxruntime.InferenceSession(
            model.SerializeToString(), providers=[PROVIDERS["cuda"]], enable_fallback=0
        )
    except Exception as error:  # The runtime's errors share no narrower base class.
        return " ".join(str(error).split())
    if PROVIDERS["cuda"] not in session.get_providers():
        return "its CUDA or cuDNN libraries did not load"
    return None
