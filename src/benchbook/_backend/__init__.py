"""``torch.compile(model, backend="ort")``: forward and backward in ONNX Runtime.

AOTAutograd traces both passes to ATen graphs, with the help of ``decompositions`` and ``fusion``.
At the first call with each set of shapes, ``shapes`` fixes a graph's sizes, and ``partition``
splits it into segments for ONNX Runtime and operators that stay in PyTorch. ``lowering`` writes
each segment in ONNX, ``plan`` joins the parts into a program, and ``segment`` runs the sessions.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch._dynamo.backends.common import aot_autograd
from torch._functorch.compile_utils import fx_graph_cse
from torch._functorch.partitioners import default_partition
from torch.fx import Graph, GraphModule
from torch.nn.attention import SDPBackend, sdpa_kernel

from benchbook._core.errors import BadInput, missing_extra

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
    module: GraphModule,
    inputs: Sequence[Any],
    options: dict[str, Any] | None = None,
    mode: str | None = None,
) -> Callable[..., Any]:
    """The backend's entry point, which ``torch.compile`` calls with each graph that it captures."""
    if mode not in (None, "default"):
        raise BadInput(f"the ort backend has no modes, so mode={mode!r} would do nothing")
    parsed_options = Options.parse(options or {})
    devices = {value.device.type for value in inputs if isinstance(value, torch.Tensor)}
    for device in devices:
        require_provider(device)

    backend = aot_autograd(
        fw_compiler=functools.partial(_compile_pass, "forward", parsed_options),
        bw_compiler=functools.partial(_compile_pass, "backward", parsed_options),
        inference_compiler=functools.partial(_compile_for_inference, parsed_options),
        decompositions=decompositions(),
        partition_fn=_split_into_passes,
    )
    if "cuda" in devices:
        # CUDA's fused attention kernels are opaque, so trace the plain formula there.
        with sdpa_kernel(SDPBackend.MATH):
            return backend(module, inputs)
    return backend(module, inputs)


def _compile_pass(
    pass_name: str, options: Options, module: GraphModule, example_inputs: Any
) -> CompiledGraph:
    return CompiledGraph(pass_name, options, module)


def _compile_for_inference(
    options: Options, module: GraphModule, example_inputs: Any
) -> CompiledGraph:
    fuse(module.graph)
    return CompiledGraph("forward", options, module)


def _split_into_passes(joint: GraphModule, *arguments: Any, **options: Any) -> Any:
    """Split the joint graph into a forward and a backward one.

    Activations are saved rather than recomputed, since no fused kernel makes that free.
    """
    graph = _merge_repeated_nodes(joint.graph)
    fuse(graph)
    joint.graph = graph
    return default_partition(joint, *arguments, **options)


def _merge_repeated_nodes(graph: Graph) -> Graph:
    """Eliminate common subexpressions, but keep every random draw."""
    # PyTorch's pass knows only some random operators, and would merge two draws of the rest.
    # So each draw gets an argument of its own while that pass runs.
    for node in graph.nodes:
        if torch.Tag.nondeterministic_seeded in getattr(node.target, "tags", ()):
            node.kwargs = {**node.kwargs, "_draw": node.name}
    merged: Graph = fx_graph_cse(graph)
    for node in merged.nodes:
        node.kwargs = {name: value for name, value in node.kwargs.items() if name != "_draw"}
    return merged
