"""Report where each operator of a compiled step runs, and how long it takes there."""

import operator
import statistics
import time
from collections import Counter, defaultdict
from collections.abc import Callable
from typing import Any, NamedTuple

import pandas as pd
from torch.fx import Interpreter, Node

from benchbook._backend import plan
from benchbook._backend.shapes import name_of
from benchbook._core.arguments import require_count
from benchbook._core.errors import BadInput


class _RowKey(NamedTuple):
    pass_name: str
    operator: str
    #: Why the operator stays in PyTorch, or ``None`` if ONNX Runtime runs it.
    reason: str | None


def ort_operators(step: Callable[[], object], calls: int = 5) -> pd.DataFrame:
    """Profile a step that uses ``torch.compile(backend="ort")``, by calling it ``calls`` times.

    The table has a row for each ``pass``, ``operator`` and ``engine``, with its ``count`` in a
    step, its median ``time_s`` and ``share``, and the ``reason`` if it stays in PyTorch. Code
    outside the compiled graphs is not in it. Profiling adds overhead, so read the times as shares.

    A step on CUDA gets no times or shares, since the runtime's profile has only the launches.
    """
    require_count("calls", calls)
    profiler = _Profiler()
    plan.observer = profiler.run_plan
    try:
        for _ in range(calls):
            profiler.start_step()
            step()
    finally:
        plan.observer = None
    return profiler.table()


class _Profiler:
    """Runs plans in the backend's place, and counts and times their operators."""

    def __init__(self) -> None:
        self._counts_in_last_step = Counter[_RowKey]()
        self._seconds_by_step: list[defaultdict[_RowKey, float]] = []
        self._used_cuda = False

    def start_step(self) -> None:
        self._counts_in_last_step.clear()
        self._seconds_by_step.append(defaultdict(float))

    def run_plan(self, pass_name: str, running: plan.Plan, inputs: list[Any]) -> Any:
        for name, reason in running.operators:
            self._counts_in_last_step[_RowKey(pass_name, name, reason)] += 1
        if running.device.type == "cuda":
            self._used_cuda = True
        if self._used_cuda:
            return running.program.forward(inputs)
        return _TimingInterpreter(running, pass_name, self._seconds_by_step[-1]).run(inputs)

    def table(self) -> pd.DataFrame:
        if not self._counts_in_last_step:
            raise BadInput("the step ran no graph compiled with torch.compile(backend='ort')")
        # Copies have a time, but are not among the graph's operators.
        keys = dict.fromkeys([*self._counts_in_last_step, *self._seconds_by_step[-1]])
        table = pd.DataFrame([self._row(key) for key in keys])
        table = table.sort_values("time_s", ascending=False, ignore_index=True)
        if self._used_cuda:
            table["time_s"] = float("nan")
        total_s = table["time_s"].sum()
        shares = table["time_s"] / (total_s or 1)
        table.insert(list(table.columns).index("reason"), "share", shares)
        return table

    def _row(self, key: _RowKey) -> dict[str, Any]:
        return {
            "pass": key.pass_name,
            "operator": key.operator,
            "engine": "PyTorch" if key.reason else "ONNX Runtime",
            "count": self._counts_in_last_step[key],
            "time_s": statistics.median(seconds[key] for seconds in self._seconds_by_step),
            "reason": key.reason,
        }


class _TimingInterpreter(Interpreter):
    """Runs a plan's program node by node, and adds each operator's time to ``seconds``."""

    def __init__(
        self, running: plan.Plan, pass_name: str, seconds: defaultdict[_RowKey, float]
    ) -> None:
        super().__init__(running.program)
        self._pass_name = pass_name
        self._seconds = seconds

    def run_node(self, n: Node) -> Any:
        if n.op == "call_module":
            self._profile_segment(n)
        reason = n.meta.get("reason")
        if not reason or n.target is operator.getitem:
            return super().run_node(n)
        start = time.perf_counter()
        result = super().run_node(n)
        elapsed_s = time.perf_counter() - start
        self._seconds[_RowKey(self._pass_name, name_of(n), reason)] += elapsed_s
        return result

    def _profile_segment(self, node: Node) -> None:
        segment = self.fetch_attr(str(node.target))
        arguments, _ = self.fetch_args_kwargs_from_env(node)
        for name, seconds in segment.profile(*arguments).items():
            self._seconds[_RowKey(self._pass_name, name, reason=None)] += seconds
