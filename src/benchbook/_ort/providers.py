"""Find which of ONNX Runtime's providers can start on this machine."""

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
from benchbook._core.errors import BadInput, Unavailable, missing_extra

PROVIDERS = {
    "cpu": "CPUExecutionProvider",
    "cuda": "CUDAExecutionProvider",
    "qnn": "QNNExecutionProvider",
}
#: The ``log_severity_level`` at which a session prints no errors. They still arrive as exceptions.
FATAL_ONLY = 4

# y = Neg(x) at opset 13. It is given as bytes, since another interpreter may lack onnx.
_FLOAT_PROBE = (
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

# What the runtime's messages hold besides their cause.
_ERROR_NOISE = (
    r"\[ONNXRuntimeError\] : \d+ : \w+ : ",  # The error's code.
    r"\S+\.(?:cc|h):\d+ [^()]*\((?:[^()]|\([^()]*\))*\)(?: const)? ",  # A C++ line and signature.
    r"\S+\.(?:cc|h):\d+ \w+ ",  # A C++ line and a function's bare name.
    r"\[with [^]]*\] ",  # A template's arguments.
)
_LONGEST_MESSAGE = 500
_SNAPDRAGON_X_ELITE = "60"


def require_provider(device: str) -> str:
    """The name of the device's provider. It raises ``Unavailable`` unless that can start."""
    importlib.import_module("onnxruntime")  # Even the CPU's provider needs the runtime installed.
    if device not in PROVIDERS:
        raise BadInput(f"device must be one of {list(PROVIDERS)}, not {device!r}")
    if device == "cuda":
        _require_cuda()
    elif device == "qnn":
        _qnn_device()
    return PROVIDERS[device]


def is_real_device(device: str) -> bool:
    """Whether the device is here, as hardware and not as a simulator."""
    try:
        require_provider(device)
    except Unavailable:
        return False
    return device != "qnn" or _has_npu()


def refusal_advice(device: str, provider_options: dict[str, str] | None = None) -> str:
    """The end of a sentence that says the device refused a model, if the cause is the device.

    It is empty otherwise. It raises ``Unavailable`` if the device would take no model at all.
    """
    require_provider(device)
    if device != "qnn" or _qnn_takes(_FLOAT_PROBE, provider_options or {}):
        return ""
    if _qnn_takes(_QUANTIZED_PROBE, provider_options or {}):
        return "; this NPU has no float16, so the model needs quantizing (to QDQ, with calibration)"
    raise Unavailable("the QNN provider is installed, but its back end takes no node here")


def short_ort_message(error: BaseException) -> str:
    """The runtime's message, without its error codes and the C++ that raised it."""
    text = " ".join(str(error).split())
    for pattern in _ERROR_NOISE:
        text = re.sub(pattern, "", text)
    if len(text) > _LONGEST_MESSAGE:
        return f"{text[:_LONGEST_MESSAGE]}…"
    return text


def add_qnn(session_options: Any, provider_options: dict[str, str]) -> None:
    """Add the QNN provider to a session's options, which is how a session gets a plug-in."""
    defaults = {}
    if not _has_npu():
        # With no NPU to ask, stand in for a Snapdragon X Elite. The default chip lacks float16.
        defaults["soc_model"] = _SNAPDRAGON_X_ELITE
    defaults |= {
        "backend_path": _qnn_plugin().get_qnn_htp_path(),
        "htp_performance_mode": "sustained_high_performance",
        # By default, the CPU would quantize the inputs and dequantize the outputs.
        "offload_graph_io_quantization": "0",
    }
    session_options.add_provider_for_devices([_qnn_device()], defaults | provider_options)


def qnn_options_without_compiling(folder: Path) -> dict[str, str]:
    """Options with which the NPU's back end accepts or refuses each node, but compiles none."""
    npu_library = Path(_qnn_plugin().get_qnn_htp_path())
    ir_library = npu_library.with_name(npu_library.name.replace("Htp", "Ir"))
    return {
        "dump_qnn_ir_dlc": "1",
        "dump_qnn_ir_dlc_dir": str(folder),
        "qnn_ir_backend_path": str(ir_library),
    }


def _qnn_plugin() -> Any:
    """The ``onnxruntime_qnn`` module, which says where QNN's libraries are."""
    try:
        return importlib.import_module("onnxruntime_qnn")
    except ModuleNotFoundError:
        raise Unavailable(_why_no_qnn_plugin()) from None


def _why_no_qnn_plugin() -> str:
    if sys.platform == "darwin":
        return "onnxruntime-qnn has no wheel for macOS"
    library, version = platform.libc_ver()
    if library == "glibc":
        needed_minor = 35 if platform.machine() == "x86_64" else 34
        installed = tuple(int(part) for part in version.split("."))
        if installed < (2, needed_minor):
            return (
                f"onnxruntime-qnn has no wheel for glibc {version}; "
                f"it needs 2.{needed_minor} or later"
            )
    return missing_extra("onnxruntime_qnn")


@functools.cache
def _qnn_device() -> Any:
    """Qualcomm's NPU, or else its simulator, which calls itself a CPU."""
    import onnxruntime

    plugin = _qnn_plugin()
    try:
        if not _registered_qnn_devices():
            library = plugin.get_library_path()
            onnxruntime.register_execution_provider_library(plugin.EP_NAME, library)
    except Exception as error:  # The runtime's errors share no narrower base class.
        raise Unavailable(f"the QNN provider cannot start: {short_ort_message(error)}") from None
    devices = _registered_qnn_devices()
    if not devices:
        raise Unavailable("the QNN provider finds no device")
    npus = [device for device in devices if _is_npu(device)]
    return npus[0] if npus else devices[0]


def _registered_qnn_devices() -> list[Any]:
    import onnxruntime

    return [device for device in onnxruntime.get_ep_devices() if device.ep_name == PROVIDERS["qnn"]]


def _is_npu(provider_device: Any) -> bool:
    return bool(provider_device.device.type.name == "NPU")


def _has_npu() -> bool:
    """Whether QNN computes on a real NPU."""
    if not _is_npu(_qnn_device()):
        return False
    # On a Snapdragon, an x86 Python before 3.12 sees the NPU but is given the simulator.
    npu_library = Path(_qnn_plugin().get_qnn_htp_path())
    return npu_library.parent.name != "amd64"


def _qnn_takes(model: bytes, provider_options: dict[str, str]) -> bool:
    """Whether QNN runs the whole model with these options."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.log_severity_level = FATAL_ONLY
    options.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
    without_profiling = {
        name: value for name, value in provider_options.items() if not name.startswith("profiling")
    }
    add_qnn(options, without_profiling)
    try:
        onnxruntime.InferenceSession(model, options, enable_fallback=0)
    except Exception:  # The runtime's errors share no narrower base class.
        return False
    return True


def _require_cuda() -> None:
    import onnxruntime

    if PROVIDERS["cuda"] not in onnxruntime.get_available_providers():
        raise Unavailable(
            "this ONNX Runtime has no CUDA provider; install onnxruntime-gpu "
            "(benchbook's 'cuda' extra) in place of onnxruntime"
        )
    cause = _why_cuda_cannot_start()
    if cause:
        raise Unavailable(f"the CUDA provider is installed but cannot start: {cause}")


@functools.cache
def _why_cuda_cannot_start() -> str | None:
    """Why the CUDA provider cannot compute, or ``None`` if it can.

    It can be listed, and even start, on a card that it has no kernels for. So this runs a kernel.
    """
    import onnxruntime

    missing_library = _preload_cuda_libraries()
    options = onnxruntime.SessionOptions()
    options.log_severity_level = FATAL_ONLY
    try:
        session = onnxruntime.InferenceSession(
            _FLOAT_PROBE, options, [PROVIDERS["cuda"]], enable_fallback=0
        )
        has_started = PROVIDERS["cuda"] in session.get_providers()
        (output,) = session.run(None, {"x": np.array([2], np.float32)})
        (answer,) = output
    except Exception as error:  # The runtime's errors share no narrower base class.
        # The cause stands between the node's description and the machine's.
        _, _, status = short_ort_message(error).rpartition("Status Message: ")
        cause, _, _ = status.partition(" ; GPU=")
        return explain("onnxruntime-gpu", cause)

    if not has_started and missing_library:
        return f"{missing_library} did not load; benchbook's 'cuda' extra brings CUDA's libraries"
    if not has_started:
        return explain("onnxruntime-gpu", "the driver's library did not load")
    if answer != -2:
        return explain("onnxruntime-gpu", f"it gave {answer} for -2")
    return None


def _preload_cuda_libraries() -> str | None:
    """Have the runtime load CUDA's libraries, and return the first that it says did not load."""
    import onnxruntime

    if not hasattr(onnxruntime, "preload_dlls"):
        return None
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        onnxruntime.preload_dlls()
    failure = re.search(r"Failed to load (\S+):", printed.getvalue())
    return failure[1] if failure else None
