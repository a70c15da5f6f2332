"""PyTorch: as it is or through Inductor, on the CPU or a GPU, and in bfloat16."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from importlib.util import find_spec
from typing import Any

from benchbook._core.cuda import torch_device
from benchbook._core.errors import NO_COMPILER, NO_TRITON, Unavailable
from benchbook._core.machine import compiler
from benchbook._models.engines.decoding import Decoder, Decoding
from benchbook._models.engines.engine import DefaultEngine, Engine
from benchbook._models.engines.loaded_engine import PROFILED_CALLS, LoadedEngine
from benchbook._models.engines.recipe import Recipe
from benchbook._models.engines.requirements import require_bfloat16
from benchbook._models.loaders.source import identify
from benchbook._models.quality.output_check import LOSS
from benchbook._models.signature import ModelInput


def load(
    path: str, threads: int, compiled: bool = False, device: str | None = None
) -> LoadedEngine:
    """Load a Hugging Face folder or ``file.py:function``. The worker has set the thread count.

    On a ``device``, the timed call includes the transfers, as ONNX Runtime's does.
    """
    import torch

    from benchbook._models.engines import torch_guards
    from benchbook._models.loaders import pytorch, torch_model

    model = pytorch.load(identify(path))
    module = model.module
    if device:
        torch_guards.forbid_tf32()
        if isinstance(module, torch.nn.Module):
            module.to(device)
    if compiled:
        module = torch_guards.compile_strictly(module)
    run = partial(model.call, module)

    def run_on_device(tensors: dict[str, torch.Tensor]) -> list[torch.Tensor]:
        moved = {name: tensor.to(device) for name, tensor in tensors.items()}
        outputs = torch_model.flatten(run(moved)).values()
        input_device = next(iter(moved.values())).device
        if all(output.device != input_device for output in outputs):
            raise Unavailable(f"the model takes its work off {device}, so this is not its time")
        return [output.cpu() for output in outputs]

    def read(output: Any) -> list[Any]:
        if compiled:
            torch_guards.require_captured_graph()
        return list(torch_model.arrays(output).values())

    if device:
        return LoadedEngine(run_on_device, prepare=torch_model.tensors, read=read)
    return LoadedEngine(run, prepare=torch_model.tensors, read=read, profile=partial(_profile, run))


def load_in_bfloat16(path: str, threads: int) -> LoadedEngine:
    """Load a model to run under autocast. The first input shows whether that changes anything."""
    import torch

    from benchbook._models.engines.torch_guards import DtypeWatch

    engine = load(path, threads)
    # PyTorch leaves this path under a GPU's autocast, but on a CPU takes it and fails.
    torch.backends.mha.set_fastpath_enabled(False)
    # For good, as around a serving loop: leaving it would drop the weights that it has cast.
    torch.autocast("cpu", torch.bfloat16).__enter__()
    watch = DtypeWatch()

    def prepare(model_input: ModelInput) -> Any:
        if not watch.dtypes:
            with watch:
                engine(model_input)
            torch.clear_autocast_cache()  # The first timed call pays for the casts.
        if torch.bfloat16 not in watch.dtypes:
            raise Unavailable("autocast keeps all of this model out of bfloat16")
        return engine.prepare(model_input)

    return replace(engine, prepare=prepare)


def _profile(run: Callable[[Any], object], tensors: Any) -> dict[str, float]:
    """Seconds per call by operator."""
    from torch.profiler import ProfilerActivity, profile

    with profile(activities=[ProfilerActivity.CPU]) as profiler:
        for _ in range(PROFILED_CALLS):
            run(tensors)
    seconds: dict[str, float] = defaultdict(float)
    for event in profiler.key_averages():
        operator = event.key.removeprefix("aten::") if "::" in event.key else "compiled code"
        seconds[operator] += max(event.self_cpu_time_total, 0) / 1e6 / PROFILED_CALLS
    return dict(seconds)


def _require_torch() -> None:
    import torch  # noqa: F401


def _require_torch_and_bfloat16() -> None:
    _require_torch()
    require_bfloat16()


def _require_cuda() -> None:
    _require_torch()
    torch_device("cuda")


def _require_inductor() -> None:
    _require_torch()
    if not compiler():
        raise Unavailable(NO_COMPILER)


def _require_inductor_on_cuda() -> None:
    _require_cuda()
    if not find_spec("triton"):
        raise Unavailable(NO_TRITON)


ENGINES = {
    "eager": DefaultEngine("pytorch", load, require=_require_torch, column="pytorch"),
    "eager-bf16": Engine(
        "pytorch", load_in_bfloat16, tolerance=LOSS["bf16"], require=_require_torch_and_bfloat16
    ),
    "eager-cuda": Engine("pytorch", partial(load, device="cuda"), require=_require_cuda),
    "inductor": Engine("pytorch", partial(load, compiled=True), require=_require_inductor),
    "inductor-cuda": Engine(
        "pytorch", partial(load, device="cuda", compiled=True), require=_require_inductor_on_cuda
    ),
}


def _load_eager_decoder(path: str, device: str = "cpu", dtype: str = "float32") -> Decoder:
    from benchbook._models.engines.torch_decoder import EagerDecoder

    return EagerDecoder(path, device, dtype)


def _load_compiled_decoder(path: str, device: str = "cpu") -> Decoder:
    from benchbook._models.engines.torch_decoder import CompiledDecoder

    return CompiledDecoder(path, device)


DECODINGS = {
    "eager": Decoding("pytorch", _load_eager_decoder),
    # The weights themselves are cast: decoding gains from their size, more than from arithmetic.
    "eager-bf16": Decoding(
        "pytorch",
        partial(_load_eager_decoder, dtype="bfloat16"),
        bytes_per_weight=2,
        bytes_per_cached_value=2,
    ),
    "eager-cuda": Decoding("pytorch", partial(_load_eager_decoder, device="cuda"), on_cpu=False),
    "inductor": Decoding("pytorch", _load_compiled_decoder, is_default=False),
    "inductor-cuda": Decoding(
        "pytorch", partial(_load_compiled_decoder, device="cuda"), on_cpu=False, is_default=False
    ),
}

RECIPES = {
    "eager": Recipe("torch", packages="torch"),
    "eager-bf16": Recipe("torch", packages="torch", settings={"bfloat16": True}),
    "eager-cuda": Recipe("torch", packages="torch", device="cuda"),
    "inductor": Recipe("torch", packages="torch", compiles="eager"),
    "inductor-cuda": Recipe("torch", packages="torch", device="cuda", compiles="eager-cuda"),
}
