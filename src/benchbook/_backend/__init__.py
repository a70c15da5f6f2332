"""``torch.compile(model, backend="ort")``: forward and backward in ONNX Runtime.

AOTAutograd traces both passes to ATen graphs. At the first call with each set of shapes,
a graph is split into segments for ONNX Runtime and operators that stay in PyTorch.
"""

import contextlib
import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch._dynamo.backends.common import aot_autograd
from torch._functorch.compile_utils import fx_graph_cse
from torch._functorch.partitioners import default_partition
from torch.nn.attention import SDPBackend, sdpa_kernel

from benchbook._core.errors import missing_extra

try:
    from benchbook._backend.decompositions import decompositions
    from benchbook._backend.fusion import fuse
    from benchbook._backend.plan import CompiledGraph, Options
    from benchbook._ort.providers import require_provider
except ModuleNotFoundError as error:
    if error.name not in ("onnx", "onnxruntime"):
        raise
    raise ModuleNotFoundError(missing_extra(error.name), name=error.name) from None


def compile_graph(
    module: torch.fx.GraphModule,
    inputs: Sequence[Any],
    options: dict[str, Any] | None = None,
    mode: str | None = None,
) -> Callable[..., Any]:
    if mode not in (None, "default"):
        raise ValueError(f"the ort backend has no modes, so mode={mode!r} would do nothing")
    chosen = Options.parse(options or {})
    devices = {value.device.type for value in inputs if isinstance(value, torch.Tensor)}
    for device in devices:
        require_provider(device)
    backend = aot_autograd(
        fw_compiler=functools.partial(CompiledGraph, "forward", chosen),
        bw_compiler=functools.partial(CompiledGraph, "backward", chosen),
        inference_compiler=functools.partial(_for_inference, chosen),
        decompositions=decompositions(),
        partition_fn=_partition,
    )
    # CUDA's fused attention kernels are opaque, so trace the plain formula there.
    with sdpa_kernel(SDPBackend.MATH) if "cuda" in devices else contextlib.nullcontext():
        return backend(module, inputs)


def _for_inference(options: Options, module: torch.fx.GraphModule, inputs: Any) -> CompiledGraph:
    fuse(module.graph)
    return CompiledGraph("forward", options, module, inputs)


def _partition(joint: torch.fx.GraphModule, *arguments: Any, **options: Any) -> Any:
    """Save activations rather than recompute them, since no fused kernel makes that free."""
    # PyTorch's pass knows only some random operators, and would merge two draws of the rest.
    for node in joint.graph.nodes:
        if torch.Tag.nondeterministic_seeded in getattr(node.target, "tags", ()):
            node.kwargs = {**node.kwargs, "_draw": node.name}
    graph = fx_graph_cse(joint.graph)
    for node in graph.nodes:
        node.kwargs = {name: value for name, value in node.kwargs.items() if name != "_draw"}
    fuse(graph)
    joint.graph = graph
    return default_partition(joint, *arguments, **options)
