"""Report where each operator of a compiled step runs, and how long it takes there."""

import operator
import statistics
import time
from collections import Counter, defaultdict
from collections.abc import Callable
from typing import Any

import pandas as pd
from torch.fx import Interpreter, Node

from benchbook._backend import plan
from benchbook._backend.shapes import name_of
from benchbook._core.arguments import require_count

# The pass, the operator, and why it stays in PyTorch.
_Key = tuple[str, str, str | None]


def ort_operators(step: Callable[[], object], calls: int = 5) -> pd.DataFrame:
    """Profile a step that uses ``torch.compile(backend="ort")``, by calling it ``calls`` times.

    The table has a row for each ``pass``, ``operator`` and ``engine``, with its ``count`` in a
    step, its median ``time_s`` and ``share``, and the ``reason`` if it stays in PyTorch. Code
    outside the compiled graphs is not in it. Profiling adds overhead, so read the times as shares.

    A step on CUDA gets no times or shares, since the runtime's profile has only the launches.
    """
    require_count("calls", calls)
    counts = Counter[_Key]()
    steps: list[defaultdict[_Key, float]] = []
    devices = set[str]()

    def observe(name: str, running: plan.Plan, inputs: list[Any]) -> Any:
        counts.update((name, *entry) for entry in running.operators)
        devices.add(running.device.type)
        if "cuda" in devices:
            return running.program.forward(inputs)
        return _Timed(running, name, steps[-1]).run(inputs)

    plan.observer = observe
    try:
        for _ in range(calls):
            counts.clear()
            steps.append(defaultdict(float))
            step()
    finally:
        plan.observer = None
    if not counts:
        raise ValueError("the step ran no graph compiled with torch.compile(backend='ort')")
    rows = [
        {
            "pass": key[0],
            "operator": key[1],
            "engine": "PyTorch" if key[2] else "ONNX Runtime",
            "count": counts[key],
            "time_s": statistics.median(seconds[key] for seconds in steps),
            "reason": key[2],
        }
        for key in dict.fromkeys([*counts, *steps[-1]])
    ]
    table = pd.DataFrame(rows).sort_values("time_s", ascending=False, ignore_index=True)
    if "cuda" in devices:
        table["time_s"] = float("nan")
    table.insert(5, "share", table["time_s"] / (table["time_s"].sum() or 1))
    return table


class _Timed(Interpreter):
    def __init__(self, running: plan.Plan, name: str, seconds: defaultdict[_Key, float]) -> None:
        super().__init__(running.program)
        self._pass, self._seconds = name, seconds

    def run_node(self, n: Node) -> Any:
        if n.op == "call_module":
            arguments, _ = self.fetch_args_kwargs_from_env(n)
            for name, seconds in self.fetch_attr(str(n.target)).profile(*arguments).items():
                self._seconds[self._pass, name, None] += seconds
        if not n.meta.get("reason") or n.target is operator.getitem:
            return super().run_node(n)
        start = time.perf_counter()
        result = super().run_node(n)
        self._seconds[self._pass, name_of(n), n.meta["reason"]] += time.perf_counter() - start
        return result
