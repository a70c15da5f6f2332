"""PyTorch: as it is or through Inductor, on the CPU or a GPU, and in bfloat16."""

from collections import defaultdict
from collections.abc import Callable
from functools import partial
from importlib.util import find_spec
from typing import Any

from benchbook._core.cuda import torch_device
from benchbook._core.errors import NO_COMPILER, NO_TRITON, Unavailable
from benchbook._core.machine import compiler
from benchbook._models.engines.decoding import Decoder, Decoding
from benchbook._models.engines.engine import (
    PROFILED_CALLS,
    DefaultEngine,
    Engine,
    Loaded,
    Recipe,
    require_bfloat16,
)
from benchbook._models.loaders.source import identify
from benchbook._models.quality.output_check import LOSS


def load(path: str, threads: int, compiled: bool = False, device: str | None = None) -> Loaded:
    """On a ``device``, the call includes the transfers, as ONNX Runtime's does."""
    import torch

    from benchbook._models.loaders import pytorch, torch_model

    model = pytorch.load(identify(path))
    if device:
        backends: Any = torch.backends
        backends.cudnn.allow_tf32 = backends.cuda.matmul.allow_tf32 = False
        if isinstance(model.module, torch.nn.Module):
            model.module.to(device)
    if compiled:
        torch._dynamo.config.fail_on_recompile_limit_hit = True  # Or it would run eagerly.
    run = partial(model.call, torch.compile(model.module) if compiled else model.module)

    def there(tensors: dict[str, Any]) -> list[Any]:
        moved = {name: tensor.to(device) for name, tensor in tensors.items()}
        outputs = torch_model.flatten(run(moved)).values()
        if all(output.device != next(iter(moved.values())).device for output in outputs):
            raise Unavailable(f"the model takes its work off {device}, so this is not its time")
        return [output.cpu() for output in outputs]

    def read(output: Any) -> list[Any]:
        if compiled and not torch._dynamo.utils.counters["stats"]["unique_graphs"]:
            raise Unavailable("torch.compile captured no graph, so this would be eager's time")
        return list(torch_model.arrays(output).values())

    if device:
        return Loaded(there, torch_model.tensors, read)
    return Loaded(run, torch_model.tensors, read, partial(_profile, run))


def load_in_bfloat16(path: str, threads: int) -> Loaded:
    import torch

    loaded, types = load(path, threads), set[Any]()
    # PyTorch leaves this path under a GPU's autocast, but on a CPU takes it and fails.
    torch.backends.mha.set_fastpath_enabled(False)
    # For good, as around a serving loop: leaving it would drop the weights that it has cast.
    torch.autocast("cpu", torch.bfloat16).__enter__()

    class Watch(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, func: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
            result = func(*args, **kwargs or {})
            types.add(
                getattr(result[0] if type(result) is tuple and result else result, "dtype", None)
            )
            return result

    def feed(inputs: dict[str, Any]) -> Any:
        if not types:
            with Watch():
                loaded(inputs)
            torch.clear_autocast_cache()  # The first timed call pays for the casts.
        if torch.bfloat16 not in types:
            raise Unavailable("autocast keeps all of this model out of bfloat16")
        return loaded.feed(inputs)

    return Loaded(loaded.run, feed, loaded.read, loaded.profile)


def _require(device: str = "cpu", compiled: bool = False, bfloat16: bool = False) -> None:
    import torch  # noqa: F401

    if bfloat16:
        require_bfloat16()
    if device != "cpu":
        torch_device(device)
    if compiled and not (compiler() if device == "cpu" else find_spec("triton")):
        raise Unavailable(NO_COMPILER if device == "cpu" else NO_TRITON)


def _engine(**how: Any) -> Engine:
    return Engine("pytorch", partial(load, **how), require=partial(_require, **how))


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
    "eager": DefaultEngine("pytorch", load, require=_require, column="pytorch"),
    "eager-bf16": Engine(
        "pytorch", load_in_bfloat16, LOSS["bf16"], partial(_require, bfloat16=True)
    ),
    "eager-cuda": _engine(device="cuda"),
    "inductor": _engine(compiled=True),
    "inductor-cuda": _engine(device="cuda", compiled=True),
}


def _decoder(path: str, compiled: bool = False, **how: str) -> Decoder:
    from benchbook._models.engines.torch_decoder import CompiledDecoder, EagerDecoder

    return (CompiledDecoder if compiled else EagerDecoder)(path, **how)


DECODINGS = {
    "eager": Decoding("pytorch", _decoder),
    # The weights themselves are cast: decoding gains from their size, more than from arithmetic.
    "eager-bf16": Decoding("pytorch", partial(_decoder, dtype="bfloat16"), 2, 2),
    "eager-cuda": Decoding("pytorch", partial(_decoder, device="cuda"), on_cpu=False),
    "inductor": Decoding("pytorch", partial(_decoder, compiled=True), usual=False),
    "inductor-cuda": Decoding(
        "pytorch", partial(_decoder, compiled=True, device="cuda"), on_cpu=False, usual=False
    ),
}

RECIPES = {
    "eager": Recipe("torch", packages="torch"),
    "eager-bf16": Recipe("torch", packages="torch", settings={"bfloat16": True}),
    "eager-cuda": Recipe("torch", packages="torch", device="cuda"),
    "inductor": Recipe("torch", packages="torch", compiles="eager"),
    "inductor-cuda": Recipe("torch", packages="torch", device="cuda", compiles="eager-cuda"),
}
