"""Decide which nodes ONNX Runtime takes, and group them into few segments."""

import functools
import math
import operator
from dataclasses import dataclass, field
from typing import Any

from torch.fx import Node

from benchbook._backend.lowering.builder import Builder, Unsupported
from benchbook._backend.lowering.registry import CONVOLUTIONS, ONE_THREAD, PRODUCTS, require
from benchbook._backend.shapes import FixedGraph
from benchbook._ort.providers import PROVIDERS

#: A segment apart has one thread on the CPU, and the convolutions' TF32 setting on CUDA.
KINDS = ("PyTorch", "segment", "segment apart")


@dataclass
class Partition:
    """Each node's stage. Stages take turns at the three ``KINDS``, and most stay empty."""

    stage: dict[Node, int] = field(default_factory=dict)
    #: Why each node that stays in PyTorch does so.
    reasons: dict[Node, str] = field(default_factory=dict)
    #: Views have no stage. Each side makes those that it needs, from their base: that costs
    #: no copy, and keeps the aliasing that eager mode would give.
    views: set[Node] = field(default_factory=set)


def partition(graph: FixedGraph, pieces: int, two_precisions: bool = False) -> Partition:
    """A segment holds its inputs until it ends, so more ``pieces`` free them sooner.

    With ``two_precisions``, no segment has both a convolution and a matrix product.
    """
    result = Partition()
    ready: dict[Node, int] = {}
    floor = last_effect = latest = 0
    trial = Builder(PROVIDERS[graph.device.type])
    piece = math.ceil(len(graph.nodes) / pieces)
    for index, node in enumerate(graph.nodes):
        if index and index % piece == 0:
            floor = latest + 1
        if node.op != "call_function" or node in graph.numbers:
            ready[node] = 0
            continue
        if reason := _why_not(graph, node, trial, result):
            result.reasons[node] = reason
        sources = node.all_input_nodes if reason else graph.reads(node)
        stage = max([floor, *(ready[source] for source in sources)])
        if not reason and _is_view(node):
            result.views.add(node)
            ready[node] = stage
            continue
        mutates = getattr(getattr(node.target, "_schema", None), "is_mutable", False)
        effect = reason and node.is_impure()  # Random draws, above all, keep their order.
        stage = max(stage, latest if mutates else 0, last_effect if effect else 0)
        kinds = [0] if reason else _kinds(node, two_precisions)
        stage += min((kind - stage) % len(KINDS) for kind in kinds)
        if node.target is operator.getitem and not reason:
            stage = ready[sources[0]]  # Results leave with the node that made them.
        result.stage[node] = ready[node] = stage
        latest = max(latest, stage)
        last_effect = stage if effect else last_effect
        floor = max(floor, stage) if mutates else floor
    return result


def _kinds(node: Node, two_precisions: bool) -> list[int]:
    """The kinds of segment that can hold it."""
    if node.target in (CONVOLUTIONS if two_precisions else ONE_THREAD):
        return [2]
    return [1, 2] if two_precisions and node.target not in PRODUCTS else [1]


def _why_not(graph: FixedGraph, node: Node, trial: Builder, so_far: Partition) -> str | None:
    """Try the lowering on stand-ins, which finds missing kernels as well as odd arguments."""

    @functools.cache
    def stand_in(source: Node) -> Any:
        spec = graph.spec(source)
        if isinstance(spec, list):
            return [item and trial.input(item.dtype, item.shape) for item in spec]
        return trial.input(spec.dtype, spec.shape)

    try:
        if node.target is operator.getitem:
            source = node.all_input_nodes[0]
            require(source not in so_far.reasons and source.op == "call_function", "in PyTorch")
        else:
            graph.lower(trial, node, stand_in)
    except Unsupported as reason:
        return str(reason)
    return None


def _is_view(node: Node) -> bool:
    if node.target is operator.getitem:
        return _is_view(node.all_input_nodes[0])
    return bool(getattr(node.target, "is_view", False))
