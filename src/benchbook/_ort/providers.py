"""Which of ONNX Runtime's providers can start on this machine."""

import contextlib
import functools
import importlib
import io
import platform
import re
import sys
from pathlib import Path
from typing import Any

import numpy as np

from benchbook._core.cuda import explain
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
# y = QuantizeLinear(Abs(DequantizeLinear(x))), in uint8.
_QUANTIZED_PROBE = (
    b"\x08\x07:\x87\x01\n\x1e\n\x01x\n\x01s\n\x01z\x12\x01a\x22\x10DequantizeLinear"
    b"\n\x0b\n\x01a\x12\x01b\x22\x03Abs\n\x1c\n\x01b\n\x01s\n\x01z\x12\x01y\x22\x0eQuantizeLinear"
    b"\x12\x01g*\x0b\x10\x01\x22\x04\x00\x00\x80?B\x01s*\x08\x10\x02*\x01\x00B\x01z"
    b"Z\x0f\n\x01x\x12\n\n\x08\x08\x02\x12\x04\n\x02\x08\x01"
    b"b\x0f\n\x01y\x12\n\n\x08\x08\x02\x12\x04\n\x02\x08\x01B\x04\n\x00\x10\r"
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
    return device != "qnn" or _has_npu()


def advice(device: str, given: dict[str, str] | None = None) -> str:
    """The end of a sentence that says the device refused a model, if the cause is the device.

    It raises ``Unavailable`` if the device would take no model at all.
    """
    require_provider(device)
    if device != "qnn" or _qnn_takes(_PROBE, given):
        return ""
    if _qnn_takes(_QUANTIZED_PROBE, given):
        return "; this NPU has no float16, so the model needs quantizing (to QDQ, with calibration)"
    raise Unavailable("the QNN provider is installed, but its back end takes no node here")


@functools.cache
def qnn_device() -> Any:
    """Qualcomm's NPU, or else its simulator, which calls itself a CPU."""
    import onnxruntime

    try:
        plugin = importlib.import_module("onnxruntime_qnn")
    except ModuleNotFoundError:
        raise Unavailable(_why_no_qnn()) from None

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


def add_qnn(options: Any, given: dict[str, str] | None) -> None:
    """It is a plug-in, so a session gets it through its options."""
    # With no NPU to ask, stand in for a Snapdragon X Elite. The default chip lacks float16.
    chip = {} if _has_npu() else {"soc_model": "60"}
    defaults = chip | {
        "backend_path": importlib.import_module("onnxruntime_qnn").get_qnn_htp_path(),
        "htp_performance_mode": "sustained_high_performance",
        # By default, the CPU would quantize the inputs and dequantize the outputs.
        "offload_graph_io_quantization": "0",
    }
    options.add_provider_for_devices([qnn_device()], defaults | (given or {}))


def qnn_uncompiled(folder: Path) -> dict[str, str]:
    """Options with which the NPU's back end accepts or refuses each node, but compiles none."""
    htp = Path(importlib.import_module("onnxruntime_qnn").get_qnn_htp_path())
    return {
        "dump_qnn_ir_dlc": "1",
        "dump_qnn_ir_dlc_dir": str(folder),
        "qnn_ir_backend_path": str(htp.with_name(htp.name.replace("Htp", "Ir"))),
    }


def one_line(error: BaseException) -> str:
    """The runtime's message, without its error codes and the C++ that raised it."""
    text = " ".join(str(error).split())
    text = re.sub(r"\[ONNXRuntimeError\] : \d+ : \w+ : ", "", text)
    text = re.sub(r"\S+\.(?:cc|h):\d+ [^()]*\((?:[^()]|\([^()]*\))*\)(?: const)? ", "", text)
    text = re.sub(r"\S+\.(?:cc|h):\d+ \w+ ", "", text)
    text = re.sub(r"\[with [^]]*\] ", "", text)
    return text if len(text) <= 500 else f"{text[:500]}…"


def _is_npu(device: Any) -> bool:
    return bool(device.device.type.name == "NPU")


def _has_npu() -> bool:
    """On a Snapdragon, an x86 Python before 3.12 sees the NPU but is given the simulator."""
    return _is_npu(qnn_device()) and (
        Path(importlib.import_module("onnxruntime_qnn").get_qnn_htp_path()).parent.name != "amd64"
    )


def _why_no_qnn() -> str:
    library, version = platform.libc_ver()
    needed = (2, 35) if platform.machine() == "x86_64" else (2, 34)
    if sys.platform == "darwin":
        return "onnxruntime-qnn has no wheel for macOS"
    if library == "glibc" and tuple(map(int, version.split("."))) < needed:
        return f"onnxruntime-qnn has no wheel for glibc {version}; it needs 2.{needed[1]} or later"
    return missing_extra("onnxruntime_qnn")


def _qnn_takes(model: bytes, given: dict[str, str] | None) -> bool:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    options.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
    add_qnn(options, {k: v for k, v in (given or {}).items() if not k.startswith("profiling")})
    try:
        onnxruntime.InferenceSession(model, options, enable_fallback=0)
    except Exception:  # The runtime's errors share no narrower base class.
        return False
    return True


@functools.cache
def _why_cuda_cannot_start() -> str | None:
    """It can be listed, and even start, on a card that it has no kernels for. So run one."""
    import onnxruntime

    with contextlib.redirect_stdout(io.StringIO()) as said:
        if hasattr(onnxruntime, "preload_dlls"):
            onnxruntime.preload_dlls()
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    try:
        session = onnxruntime.InferenceSession(
            _PROBE, options, [PROVIDERS["cuda"]], enable_fallback=0
        )
        started = PROVIDERS["cuda"] in session.get_providers()
        (answer,) = session.run(None, {"x": np.array([2], np.float32)})[0]
    except Exception as error:
        cause = one_line(error).rpartition("Status Message: ")[2].partition(" ; GPU=")[0]
        return explain("onnxruntime-gpu", cause)
    if started:
        return None if answer == -2 else explain("onnxruntime-gpu", f"it gave {answer} for -2")
    if missing := re.search(r"Failed to load (\S+):", said.getvalue()):
        return f"{missing[1]} did not load; benchbook's 'cuda' extra brings CUDA's libraries"
    return explain("onnxruntime-gpu", "the driver's library did not load")
