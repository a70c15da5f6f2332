"""Build an engine's workload in its own process, which may have only the runtime and NumPy."""

import pickle
import tempfile
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from benchbook._core.errors import BadInput, Failure, Unavailable
from benchbook._measure.timing import Workload
from benchbook._models.inputs import Feed
from benchbook._models.source import Source
from benchbook._ort.profile import kernel_events
from benchbook._ort.providers import one_line
from benchbook._ort.session import ort_session

_PROFILED_CALLS = 3


class Engine(NamedTuple):
    """``file`` is the form of the model that it runs, and None for PyTorch's own."""

    file: str | None
    device: str = "cpu"
    #: The default tolerance, if it is lossy.
    tolerance: float | None = None


ENGINES = {
    "eager": Engine(None),
    "inductor": Engine(None),
    "ort": Engine("float"),
    "ort-int8": Engine("int8", tolerance=0.1),
    "ort-fp16": Engine("fp16", tolerance=0.01),
    "ort-cuda": Engine("float", "cuda"),
    "ort-qnn": Engine("fixed", "qnn", 0.05),
}


class _Pickler(pickle.Pickler):
    """NumPy's own pickles do not open in an older NumPy."""

    def reducer_override(self, value: Any) -> Any:
        if not isinstance(value, np.ndarray):
            return NotImplemented
        items = value.ravel().tolist() if value.dtype.kind == "O" else value.tobytes()
        return _array, (items, value.dtype.str, value.shape)


def _array(items: Any, dtype: str, shape: tuple[int, ...]) -> np.ndarray:
    flat = np.frombuffer(items, dtype) if isinstance(items, bytes) else items
    return np.array(flat, dtype).reshape(shape)


def write_feeds(feeds: Iterable[tuple[int, Feed]], path: Path) -> None:
    """Numbered samples, for this command's own workers, in its temporary folder."""
    with open(path, "wb") as file:
        for feed in feeds:
            _Pickler(file, protocol=4).dump(feed)


def _feeds(path: str) -> Iterator[tuple[int, Feed]]:
    """One at a time, so that they do not count in an engine's peak memory."""
    with open(path, "rb") as file:
        while file.peek(1):
            yield pickle.load(file)


def _workload(
    call: Callable[[], Any],
    named: Callable[[Any], dict[str, Any]],
    run: Callable[[Feed], Any],
    feeds: str,
    profile: Callable[[], dict[str, float]] = dict,
) -> Workload:
    """``call`` gives the first sample's output, and ``run`` any other's."""

    def outputs(timed: Any) -> dict[tuple[str, int], Any]:
        results = ((n, named(run(feed) if n else timed)) for n, feed in _feeds(feeds))
        return {(name, n): value for n, result in results for name, value in result.items()}

    return Workload(call, outputs, profile)


def session(model: str | Path, device: str = "cpu", options: Any = None, **more: Any) -> Any:
    """A quiet session, in full float32, whose failure is a short message."""
    import onnxruntime

    onnxruntime.set_seed(0)
    options = options or onnxruntime.SessionOptions()
    options.log_severity_level = 4
    if device == "cuda":
        more["provider_options"] = {"use_tf32": 0}
    try:
        return ort_session(str(model), device, options=options, **more)
    except (Unavailable, Failure):
        raise
    except Exception as error:
        cause = one_line(error).replace(f"Load model from {model} failed:", "").strip()
        raise BadInput(f"ONNX Runtime {onnxruntime.__version__} cannot load it: {cause}") from None


def in_runtime(
    model: str,
    feeds: str,
    names: Sequence[str],
    device: str = "cpu",
    bound: bool = False,
    cpu_fallback: bool = True,
) -> Workload:
    """With ``bound``, the call computes on buffers that are already on the device."""
    import onnxruntime

    running = session(model, device, cpu_fallback=cpu_fallback)
    taken = {each.name for each in running.get_inputs()}

    def fed(feed: Feed) -> Feed:
        return {name: value for name, value in feed.items() if name in taken}

    def named(result: Sequence[Any]) -> dict[str, Any]:
        return dict(zip(names, result, strict=True))

    def run(feed: Feed) -> Any:
        return running.run(None, fed(feed))

    first = fed(next(_feeds(feeds))[1])

    def profile() -> dict[str, float]:
        if device == "cuda":  # The profile has the time to launch each kernel, not to run it.
            return {}
        with tempfile.TemporaryDirectory() as folder:
            options = onnxruntime.SessionOptions()
            options.enable_profiling, options.profile_file_prefix = True, f"{folder}/profile"
            profiled = session(model, device, options, cpu_fallback=True)
            for _ in range(1 + _PROFILED_CALLS):
                profiled.run(None, first)
            events = kernel_events(profiled)
        seconds: dict[str, float] = {}
        for event in events[len(events) // (1 + _PROFILED_CALLS) :]:  # The first call is cold.
            # These nodes' times include those of the nodes within them.
            if (name := event["args"]["op_name"]) not in ("If", "Loop", "Scan"):
                seconds[name] = seconds.get(name, 0) + event["dur"] / 1e6 / _PROFILED_CALLS
        return seconds

    if bound:
        from benchbook._ort.binding import OrtBinding

        try:
            return _workload(OrtBinding(running, first).compute, named, run, feeds)
        except TypeError as error:
            raise Unavailable(str(error)) from None
    return _workload(lambda: running.run(None, first), named, run, feeds, profile)


def in_pytorch(source: Source, feeds: str, compiled: bool = False) -> Workload:
    from benchbook._models import pytorch

    return torch_workload(pytorch.load(source), feeds, compiled)


def torch_workload(model: Any, feeds: str, compiled: bool = False) -> Workload:
    import torch

    from benchbook._models.pytorch import flatten, tensors

    module = model.module
    if compiled:
        torch._dynamo.config.fail_on_recompile_limit_hit = True  # Or it would run eagerly.
        module = torch.compile(module)
    first = tensors(next(_feeds(feeds))[1])

    def call() -> Any:
        return model.call(module, first)

    def named(output: Any) -> dict[str, Any]:
        if compiled and not torch._dynamo.utils.counters["stats"]["unique_graphs"]:
            raise Unavailable("torch.compile captured no graph, so this would be eager's time")
        return {name: tensor.clone() for name, tensor in flatten(output).items()}

    def run(feed: Feed) -> Any:
        return model.call(module, tensors(feed))

    return _workload(call, named, run, feeds, lambda: _torch_profile(call))


def _torch_profile(call: Callable[[], object]) -> dict[str, float]:
    from torch.profiler import ProfilerActivity, profile

    with profile(activities=[ProfilerActivity.CPU]) as profiler:
        for _ in range(_PROFILED_CALLS):
            call()
    seconds: Any = Counter()
    for event in profiler.key_averages():
        name = event.key.removeprefix("aten::") if "::" in event.key else "compiled code"
        seconds[name] += max(event.self_cpu_time_total, 0) / 1e6 / _PROFILED_CALLS
    return dict(seconds)
