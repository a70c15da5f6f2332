"""ONNX Runtime, in each precision and on each device."""

import sys
import tempfile
from collections import defaultdict
from functools import partial
from importlib.util import find_spec
from typing import Any

from benchbook._core.errors import Unavailable
from benchbook._core.machine import architecture
from benchbook._models.engines.decoding import Decoder, Decoding
from benchbook._models.engines.engine import DefaultEngine, Engine
from benchbook._models.engines.loaded_engine import PROFILED_CALLS, LoadedEngine
from benchbook._models.engines.recipe import Recipe
from benchbook._models.quality.output_check import LOSS
from benchbook._models.signature import ModelInput
from benchbook._ort.binding import OrtBinding
from benchbook._ort.int8_probe import int8_overflows
from benchbook._ort.profile import kernel_events
from benchbook._ort.providers import is_real_device, require_provider
from benchbook._ort.session import inputs_taken_by, user_model_session

# These nodes' times include those of the nodes within them.
_CONTROL_FLOW = ("If", "Loop", "Scan")


def load(
    path: str, threads: int, device: str = "cpu", cpu_fallback: bool = True, bound: bool = False
) -> LoadedEngine:
    """Start a session, which takes its thread count from the worker.

    With ``bound``, the timed call computes on buffers that are already on the device.
    """
    session = user_model_session(path, device, cpu_fallback=cpu_fallback)
    if bound:
        return LoadedEngine(OrtBinding.compute, prepare=partial(_bind, session), read=_to_arrays)
    # CUDA's profile has the time to launch each kernel, not to run it.
    profile = None if device == "cuda" else partial(_profile, path, device)
    return LoadedEngine(
        partial(session.run, None), prepare=partial(inputs_taken_by, session), profile=profile
    )


def _bind(session: Any, model_input: ModelInput) -> OrtBinding:
    try:
        return OrtBinding(session, inputs_taken_by(session, model_input))
    except TypeError as error:
        raise Unavailable(str(error)) from None


def _to_arrays(ort_values: list[Any]) -> list[Any]:
    return [value.numpy() for value in ort_values]


def _profile(path: str, device: str, model_input: ModelInput) -> dict[str, float]:
    """Seconds per call by operator, from a session of its own."""
    import onnxruntime

    calls = 1 + PROFILED_CALLS  # The first is cold, and is left out.
    with tempfile.TemporaryDirectory() as folder:
        options = onnxruntime.SessionOptions()
        options.enable_profiling = True
        options.profile_file_prefix = f"{folder}/profile"
        session = user_model_session(path, device, options, cpu_fallback=True)
        for _ in range(calls):
            session.run(None, model_input)
        events = kernel_events(session)

    events_per_call = len(events) // calls
    seconds: dict[str, float] = defaultdict(float)
    for event in events[events_per_call:]:
        operator = event["args"]["op_name"]
        if operator not in _CONTROL_FLOW:
            seconds[operator] += event["dur"] / 1e6 / PROFILED_CALLS
    return dict(seconds)


def _has_device(device: str) -> bool:
    if find_spec("onnxruntime") is None:  # A Paddle model runs without it.
        return False
    return is_real_device(device)


def _has_npu() -> bool:
    # x86 Linux has only QNN's simulator, which is slow to load. Windows may be emulating x86.
    if sys.platform == "linux" and architecture() == "x86_64":
        return False
    return _has_device("qnn")


_require_cpu = partial(require_provider, "cpu")

ENGINES = {
    "ort": DefaultEngine(
        "onnx", load, require=_require_cpu, column="x86" if architecture() == "x86_64" else "arm"
    ),
    "ort-int8": Engine("onnx-int8", load, tolerance=LOSS["int8"], require=_require_cpu),
    "ort-int4": Engine("onnx-int4", load, tolerance=LOSS["int4"], require=_require_cpu),
    "ort-fp16": Engine("onnx-fp16", load, tolerance=LOSS["fp16"], require=_require_cpu),
    "ort-cuda": DefaultEngine(
        "onnx",
        partial(load, device="cuda"),
        require=partial(require_provider, "cuda"),
        column="nvidia",
        device="cuda",
        present=partial(_has_device, "cuda"),
    ),
    "ort-qnn": DefaultEngine(
        "onnx-fixed",
        partial(load, device="qnn"),
        tolerance=0.05,
        require=partial(require_provider, "qnn"),
        column="qnn",
        device="qnn",
        present=_has_npu,
    ),
}


def _load_decoder(path: str, device: str = "cpu") -> Decoder:
    from benchbook._models.engines.ort_decoder import OrtDecoder

    return OrtDecoder(path, device)


DECODINGS = {
    "ort": Decoding("decoder", _load_decoder, bytes_per_weight=5),
    "ort-int8": Decoding("decoder-int8", _load_decoder, bytes_per_weight=2),
    "ort-int4": Decoding("decoder-int4", _load_decoder, bytes_per_weight=1.5),
    "ort-cuda": Decoding(
        "decoder-cuda",
        partial(_load_decoder, device="cuda"),
        on_cpu=False,
        has_sliding_window=False,
    ),
}

_CPU_RECIPE = Recipe("onnxruntime", packages="onnxruntime", int8_overflows=int8_overflows)
RECIPES = {
    "ort": _CPU_RECIPE,
    "ort-int8": _CPU_RECIPE,
    "ort-int4": _CPU_RECIPE,
    "ort-fp16": _CPU_RECIPE,
    "ort-cuda": Recipe("onnxruntime", packages="onnxruntime-gpu[cuda,cudnn]", device="cuda"),
}
