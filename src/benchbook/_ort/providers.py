"""Which of ONNX Runtime's providers can start on this machine."""

import functools
import importlib
import re
from typing import Any

from benchbook._core.errors import Unavailable, missing_extra

PROVIDERS = {
    "cpu": "CPUExecutionProvider",
    "cuda": "CUDAExecutionProvider",
    "qnn": "QNNExecutionProvider",
}
# y = Neg(x) at opset 13. It is given as bytes, since another interpreter may lack onnx.
_PROBE = (
    b"\x08\x07:2\n\x0b\n\x01x\x12\x01y\x22\x03Neg\x12\x01g"
    b"Z\x0f\n\x01x\x12\n\n\x08\x08\x01\x12\x04\n\x02\x08\x01"
    b"b\x0f\n\x01y\x12\n\n\x08\x08\x01\x12\x04\n\x02\x08\x01B\x04\n\x00\x10\r"
)


def require_provider(device: str) -> str:
    """The device's provider, once it is known to start."""
    import onnxruntime

    if device not in PROVIDERS:
        raise ValueError(f"device must be one of {list(PROVIDERS)}, not {device!r}")
    if device == "qnn":
        qnn_device()
    elif PROVIDERS[device] not in onnxruntime.get_available_providers():
        raise Unavailable(
            "this ONNX Runtime has no CUDA provider; install onnxruntime-gpu "
            "(benchbook's 'cuda' extra) in place of onnxruntime"
        )
    elif device == "cuda" and (cause := _why_cuda_cannot_start()):
        raise Unavailable(f"the CUDA provider is installed but cannot start: {cause}")
    return PROVIDERS[device]


def is_real(device: str) -> bool:
    """Whether the device is here, as hardware and not as a simulator."""
    try:
        require_provider(device)
    except Unavailable:
        return False
    return device != "qnn" or _is_npu(qnn_device())


@functools.cache
def qnn_device() -> Any:
    """Qualcomm's NPU, or else its simulator, which calls itself a CPU."""
    import onnxruntime

    try:
        plugin = importlib.import_module("onnxruntime_qnn")
    except ModuleNotFoundError:
        raise Unavailable(missing_extra("onnxruntime_qnn")) from None

    def devices() -> list[Any]:
        return [d for d in onnxruntime.get_ep_devices() if d.ep_name == PROVIDERS["qnn"]]

    try:
        if not devices():
            onnxruntime.register_execution_provider_library(
                plugin.EP_NAME, plugin.get_library_path()
            )
    except Exception as error:
        raise Unavailable(f"the QNN provider cannot start: {one_line(error)}") from None
    if not devices():
        raise Unavailable("the QNN provider finds no device")
    return max(devices(), key=_is_npu)


def qnn_options() -> dict[str, str]:
    # With no NPU to ask, stand in for a Snapdragon X Elite. The default chip lacks float16.
    chip = {} if _is_npu(qnn_device()) else {"soc_model": "60"}
    return chip | {
        "backend_path": importlib.import_module("onnxruntime_qnn").get_qnn_htp_path(),
        "htp_performance_mode": "sustained_high_performance",
        # By default, the CPU would quantize the inputs and dequantize the outputs.
        "offload_graph_io_quantization": "0",
    }


def one_line(error: BaseException) -> str:
    """The runtime's message, without its error codes and the C++ that raised it."""
    text = " ".join(str(error).split())
    text = re.sub(r"\[ONNXRuntimeError\] : \d+ : \w+ : ", "", text)
    text = re.sub(r"\S+\.(?:cc|h):\d+ [^()]*\((?:[^()]|\([^()]*\))*\)(?: const)? ", "", text)
    text = re.sub(r"\S+\.(?:cc|h):\d+ \w+ ", "", text)
    return text if len(text) <= 500 else f"{text[:500]}…"


def _is_npu(device: Any) -> bool:
    return bool(device.device.type.name == "NPU")


@functools.cache
def _why_cuda_cannot_start() -> str | None:
    """Being listed proves nothing, so try the provider on a model of one node."""
    import onnxruntime

    if hasattr(onnxruntime, "preload_dlls"):
        onnxruntime.preload_dlls()
    try:
        session = onnxruntime.InferenceSession(
            _PROBE, providers=[PROVIDERS["cuda"]], enable_fallback=0
        )
    except Exception as error:  # The runtime's errors share no narrower base class.
        return one_line(error)
    if PROVIDERS["cuda"] not in session.get_providers():
        return "its CUDA or cuDNN libraries did not load"
    return None
