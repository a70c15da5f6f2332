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
from benchbook._models.engines.engine import PROFILED_CALLS, DefaultEngine, Engine, Loaded, Recipe
from benchbook._models.quality.output_check import LOSS
from benchbook._models.signature import ModelInput
from benchbook._ort.binding import OrtBinding
from benchbook._ort.profile import kernel_events
from benchbook._ort.providers import is_real, require_provider
from benchbook._ort.session import quiet_session, taken


def load(
    path: str, threads: int, device: str = "cpu", cpu_fallback: bool = True, bound: bool = False
) -> Loaded:
    """With ``bound``, the call computes on buffers that are already on the device."""
    session = quiet_session(path, device, cpu_fallback=cpu_fallback)

    def bind(feed: ModelInput) -> OrtBinding:
        try:
            return OrtBinding(session, taken(session, feed))
        except TypeError as error:
            raise Unavailable(str(error)) from None

    if bound:
        return Loaded(OrtBinding.compute, bind, lambda values: [v.numpy() for v in values])
    # CUDA's profile has the time to launch each kernel, not to run it.
    profile = None if device == "cuda" else partial(_profile, path, device)
    return Loaded(partial(session.run, None), partial(taken, session), profile=profile)


def _profile(path: str, device: str, feed: ModelInput) -> dict[str, float]:
    import onnxruntime

    with tempfile.TemporaryDirectory() as folder:
        options = onnxruntime.SessionOptions()
        options.enable_profiling, options.profile_file_prefix = True, f"{folder}/profile"
        session = quiet_session(path, device, options, cpu_fallback=True)
        for _ in range(1 + PROFILED_CALLS):
            session.run(None, feed)
        events = kernel_events(session)
    seconds = defaultdict[str, float](float)
    for event in events[len(events) // (1 + PROFILED_CALLS) :]:  # The first call is cold.
        # These nodes' times include those of the nodes within them.
        if (name := event["args"]["op_name"]) not in ("If", "Loop", "Scan"):
            seconds[name] += event["dur"] / 1e6 / PROFILED_CALLS
    return dict(seconds)


def _has_gpu() -> bool:
    return bool(find_spec("onnxruntime")) and is_real("cuda")  # A Paddle model runs without it.


def _has_npu() -> bool:
    # x86 Linux has only QNN's simulator, which is slow to load. Windows may be emulating x86.
    possible = (sys.platform, architecture()) != ("linux", "x86_64") and find_spec("onnxruntime")
    return bool(possible) and is_real("qnn")


def _on(device: str) -> dict[str, Any]:
    return {"load": partial(load, device=device), "require": partial(require_provider, device)}


ENGINES = {
    "ort": DefaultEngine(
        "onnx", column="x86" if architecture() == "x86_64" else "arm", **_on("cpu")
    ),
    "ort-int8": Engine("onnx-int8", tolerance=LOSS["int8"], **_on("cpu")),
    "ort-int4": Engine("onnx-int4", tolerance=LOSS["int4"], **_on("cpu")),
    "ort-fp16": Engine("onnx-fp16", tolerance=LOSS["fp16"], **_on("cpu")),
    "ort-cuda": DefaultEngine(
        "onnx", column="nvidia", device="cuda", present=_has_gpu, **_on("cuda")
    ),
    "ort-qnn": DefaultEngine(
        "onnx-fixed", tolerance=0.05, column="qnn", device="qnn", present=_has_npu, **_on("qnn")
    ),
}


def _decoder(path: str, device: str = "cpu") -> Decoder:
    from benchbook._models.engines.ort_decoder import OrtDecoder

    return OrtDecoder(path, device)


DECODINGS = {
    "ort": Decoding("decoder", _decoder, 5),
    "ort-int8": Decoding("decoder-int8", _decoder, 2),
    "ort-int4": Decoding("decoder-int4", _decoder, 1.5),
    "ort-cuda": Decoding(
        "decoder-cuda", partial(_decoder, device="cuda"), on_cpu=False, slides=False
    ),
}

_ON_CPU = Recipe("onnxruntime", packages="onnxruntime", can_guard_int8=True)
RECIPES = {
    "ort": _ON_CPU,
    "ort-int8": _ON_CPU,
    "ort-int4": _ON_CPU,
    "ort-fp16": _ON_CPU,
    "ort-cuda": Recipe("onnxruntime", packages="onnxruntime-gpu[cuda,cudnn]", device="cuda"),
}
