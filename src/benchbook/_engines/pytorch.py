"""PyTorch, as it is and through Inductor."""

from collections import defaultdict
from collections.abc import Callable
from functools import partial
from typing import Any

from benchbook._core.errors import Unavailable
from benchbook._engines.engine import PROFILED_CALLS, Engine, Loaded, Standard
from benchbook._models.source import identify


def load(path: str, threads: int, compiled: bool = False) -> Loaded:
    import torch

    from benchbook._models import pytorch, torch_model

    model = pytorch.load(identify(path))
    if compiled:
        torch._dynamo.config.fail_on_recompile_limit_hit = True  # Or it would run eagerly.
    run = partial(model.call, torch.compile(model.module) if compiled else model.module)

    def read(output: Any) -> list[Any]:
        if compiled and not torch._dynamo.utils.counters["stats"]["unique_graphs"]:
            raise Unavailable("torch.compile captured no graph, so this would be eager's time")
        return list(torch_model.arrays(output).values())

    return Loaded(run, torch_model.tensors, read, partial(_profile, run))


def _profile(run: Callable[[Any], object], feed: Any) -> dict[str, float]:
    from torch.profiler import ProfilerActivity, profile

    with profile(activities=[ProfilerActivity.CPU]) as profiler:
        for _ in range(PROFILED_CALLS):
            run(feed)
    seconds = defaultdict[str, float](float)
    for event in profiler.key_averages():
        name = event.key.removeprefix("aten::") if "::" in event.key else "compiled code"
        seconds[name] += max(event.self_cpu_time_total, 0) / 1e6 / PROFILED_CALLS
    return dict(seconds)


ENGINES = {
    "eager": Standard("pytorch", load, column="pytorch"),
    "inductor": Engine("pytorch", partial(load, compiled=True)),
}
