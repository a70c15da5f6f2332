"""ONNX Runtime, in each precision and on each device."""

import sys
import tempfile
from collections import defaultdict
from functools import partial

from benchbook._core.errors import Unavailable
from benchbook._core.machine import architecture
from benchbook._engines.engine import PROFILED_CALLS, Engine, Loaded, Standard
from benchbook._models.inputs import Feed
from benchbook._models.judge import LOSS
from benchbook._ort.binding import OrtBinding
from benchbook._ort.profile import kernel_events
from benchbook._ort.providers import is_real
from benchbook._ort.session import quiet_session, taken


def load(
    path: str, threads: int, device: str = "cpu", cpu_fallback: bool = True, bound: bool = False
) -> Loaded:
    """With ``bound``, the call computes on buffers that are already on the device."""
    session = quiet_session(path, device, cpu_fallback=cpu_fallback)

    def bind(feed: Feed) -> OrtBinding:
        try:
            return OrtBinding(session, taken(session, feed))
        except TypeError as error:
            raise Unavailable(str(error)) from None

    if bound:
        return Loaded(OrtBinding.compute, bind, lambda values: [v.numpy() for v in values])
    # CUDA's profile has the time to launch each kernel, not to run it.
    profile = None if device == "cuda" else partial(_profile, path, device)
    return Loaded(partial(session.run, None), partial(taken, session), profile=profile)


def _profile(path: str, device: str, feed: Feed) -> dict[str, float]:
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


def _has_npu() -> bool:
    # x86 Linux has only QNN's simulator, which is slow to load. Windows may be emulating x86.
    return (sys.platform, architecture()) != ("linux", "x86_64") and is_real("qnn")


ENGINES = {
    "ort": Standard("onnx", load, column="x86" if architecture() == "x86_64" else "arm"),
    "ort-int8": Engine("onnx-int8", load, LOSS["int8"]),
    "ort-fp16": Engine("onnx-fp16", load, LOSS["fp16"]),
    "ort-cuda": Standard(
        "onnx",
        partial(load, device="cuda"),
        column="nvidia",
        device="cuda",
        present=partial(is_real, "cuda"),
    ),
    "ort-qnn": Standard(
        "onnx-fixed",
        partial(load, device="qnn"),
        0.05,
        column="qnn",
        device="qnn",
        present=_has_npu,
    ),
}
