"""Decide which nodes ONNX Runtime takes, and group them into few segments.

A graph runs as a series of numbered stages, which take turns at the three kinds in ``StageKind``.
Each node goes into the earliest stage that suits it, so most stages stay empty.
"""

import enum
import functools
import math
import operator
from dataclasses import dataclass, field
from typing import Any

from torch.fx import Node

from benchbook._backend.lowering.builder import Builder
from benchbook._backend.lowering.registry import CONVOLUTIONS, MATMULS, ONE_THREAD, Unsupported
from benchbook._backend.shapes import FixedGraph
from benchbook._ort.providers import PROVIDERS


class StageKind(enum.IntEnum):
    PYTORCH = 0
    SEGMENT = 1
    #: A segment with one thread on the CPU, and with the convolutions' TF32 setting on CUDA.
    SPECIAL_SEGMENT = 2

    @classmethod
    def of(cls, stage: int) -> "StageKind":
        return cls(stage % len(cls))

    def first_stage_from(self, stage: int) -> int:
        """The first stage of this kind, at ``stage`` or after it."""
        return stage + (self - stage) % len(StageKind)


@dataclass
class Partition:
    """Where each node of a graph runs."""

    stage: dict[Node, int] = field(default_factory=dict)
    #: Why each node that stays in PyTorch does so.
    reasons: dict[Node, str] = field(default_factory=dict)
    #: Views have no stage. Each side makes those that it needs, from their base: that costs
    #: no copy, and keeps the aliasing that eager mode would give.
    views: set[Node] = field(default_factory=set)


def partition(graph: FixedGraph, pieces: int, two_precisions: bool = False) -> Partition:
    """Give each node its stage.

    No segment spans two of the graph's equal ``pieces``. A segment holds its inputs until it
    ends, so more pieces free them sooner. With ``two_precisions``, no segment has both a
    convolution and a matrix multiplication.
    """
    scheduler = _Scheduler(graph, two_precisions)
    piece_length = math.ceil(len(graph.nodes) / pieces)
    for index, node in enumerate(graph.nodes):
        if index > 0 and index % piece_length == 0:
            scheduler.start_new_piece()
        scheduler.place(node)
    return scheduler.partition


class _Scheduler:
    """Places a graph's nodes in stages, one by one and in the graph's order."""

    def __init__(self, graph: FixedGraph, two_precisions: bool) -> None:
        self.partition = Partition()
        self._graph = graph
        self._two_precisions = two_precisions
        self._trial_builder = Builder(PROVIDERS[graph.device.type])
        # The stage from which each node's value is at hand.
        self._ready_at: dict[Node, int] = {}
        self._first_open_stage = 0
        self._last_stage = 0
        self._last_side_effect = 0

    def start_new_piece(self) -> None:
        self._first_open_stage = self._last_stage + 1

    def place(self, node: Node) -> None:
        if node.op != "call_function" or node in self._graph.numbers:
            self._ready_at[node] = 0
            return
        reason = self._reason_to_stay(node)
        if reason is None:
            self._place_in_runtime(node)
        else:
            self.partition.reasons[node] = reason
            self._place_in_pytorch(node)

    def _place_in_pytorch(self, node: Node) -> None:
        earliest = self._earliest_stage(node.all_input_nodes)
        mutates = _mutates(node)
        has_side_effect = node.is_impure()
        if mutates:  # A write in place comes after all earlier nodes, and before all later ones.
            earliest = max(earliest, self._last_stage)
        if has_side_effect:  # Random draws, above all, keep their order.
            earliest = max(earliest, self._last_side_effect)

        stage = StageKind.PYTORCH.first_stage_from(earliest)
        self._assign(node, stage)
        if mutates:
            self._first_open_stage = max(self._first_open_stage, stage)
        if has_side_effect:
            self._last_side_effect = stage

    def _place_in_runtime(self, node: Node) -> None:
        sources = self._graph.reads(node)
        earliest = self._earliest_stage(sources)
        if _is_view(node):
            self.partition.views.add(node)
            self._ready_at[node] = earliest
        elif node.target is operator.getitem:
            self._assign(node, self._ready_at[sources[0]])  # Results leave with their node.
        else:
            stages = [kind.first_stage_from(earliest) for kind in self._segment_kinds(node)]
            self._assign(node, min(stages))

    def _earliest_stage(self, sources: list[Node]) -> int:
        sources_ready_at = max((self._ready_at[source] for source in sources), default=0)
        return max(self._first_open_stage, sources_ready_at)

    def _assign(self, node: Node, stage: int) -> None:
        self.partition.stage[node] = stage
        self._ready_at[node] = stage
        self._last_stage = max(self._last_stage, stage)

    def _segment_kinds(self, node: Node) -> list[StageKind]:
        """The kinds of segment that can hold the node."""
        if not self._two_precisions:
            if node.target in ONE_THREAD:
                return [StageKind.SPECIAL_SEGMENT]
            return [StageKind.SEGMENT]
        if node.target in CONVOLUTIONS:
            return [StageKind.SPECIAL_SEGMENT]
        if node.target in MATMULS:
            return [StageKind.SEGMENT]
        return [StageKind.SEGMENT, StageKind.SPECIAL_SEGMENT]

    def _reason_to_stay(self, node: Node) -> str | None:
        """Why the node stays in PyTorch, or ``None`` if ONNX Runtime takes it."""
        if node.target is operator.getitem:
            source = node.all_input_nodes[0]
            if source in self.partition.reasons or source.op != "call_function":
                return "in PyTorch"
            return None
        # Trying the lowering on stand-ins finds missing kernels as well as odd arguments.
        try:
            self._graph.lower(self._trial_builder, node, functools.cache(self._stand_in))
        except Unsupported as reason:
            return str(reason)
        return None

    def _stand_in(self, node: Node) -> Any:
        """An input of the trial graph that is like the node's result, or a list of them."""
        g = self._trial_builder
        spec = self._graph.spec(node)
        if isinstance(spec, list):
            return [None if item is None else g.input(item.dtype, item.shape) for item in spec]
        return g.input(spec.dtype, spec.shape)


def _mutates(node: Node) -> bool:
    """Whether the node writes to one of its arguments. No operator with a lowering does."""
    schema = getattr(node.target, "_schema", None)
    return schema is not None and schema.is_mutable


def _is_view(node: Node) -> bool:
    if node.target is operator.getitem:
        return _is_view(node.all_input_nodes[0])
    return bool(getattr(node.target, "is_view", False))
