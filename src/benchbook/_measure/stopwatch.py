"""Time one callable, in whichever process holds it."""

import math
import sys
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import repeat
from time import perf_counter_ns
from typing import Any, NamedTuple

from benchbook._core import mkl, placement, threads
from benchbook._measure import imports
from benchbook._measure.check import lazy, recompiles
from benchbook._measure.check.in_place import Inputs
from benchbook._measure.check.snapshot import snapshot
from benchbook._process.memory import PeakMemory


@dataclass(frozen=True)
class Workload:
    """A call to time, for a candidate whose check covers more than that one call."""

    call: Callable[[], object]
    #: Given the call's output, returns all that is to be checked.
    outputs: Callable[[Any], object]
    profile: Callable[[], dict[str, float]] = dict
    threads: int | None = None
    #: If the work is a mix of calls, they are timed in place of that one, in whole passes.
    mix: Sequence[Callable[[], object]] = ()

    def __call__(self) -> object:
        return self.call()


class Checked(NamedTuple):
    """One call's seconds, a copy of its output, and where its nodes ran."""

    seconds: float
    output: Any
    placement: placement.Placement


class Stopwatch:
    """Calls a function and waits for its device inside every timed span."""

    def __init__(self, function: Callable[[], object]) -> None:
        if not callable(function):
            raise TypeError(f"build must return a callable, not {type(function).__name__}")
        mkl.detect_cpu_on_one_thread()
        self._workload = function if isinstance(function, Workload) else None
        self._function = self._workload.call if self._workload else function
        self._waits = _device_waits()
        self._memory = PeakMemory()
        self._sessions: list[int] = []
        self._inputs: Inputs | None = None
        self._may_be_lazy = False

    def watch_inputs(self) -> None:
        """Before the first call. A workload's inputs are benchbook's own."""
        self._memory.read()
        self._inputs = None if self._workload else Inputs(self._function)

    def audit_inputs(self) -> str | None:
        inputs, self._inputs = self._inputs, None
        return inputs.audit(self._function) if inputs else None

    def find_lazy(self) -> dict[str, float]:
        return lazy.probe(self._function) if self._may_be_lazy else {}

    def compute(self, kinds: Iterable[str]) -> None:
        """From now on, a call includes reading its results of these types."""
        self._function = lazy.computed(self._function, kinds)

    def require_compiled(self) -> str | None:
        return recompiles.require_compiled(self._function)

    def checked_call(self, copy: Callable[[Any], Any] = snapshot) -> Checked:
        placement.used.clear()
        for wait in _device_waits():
            wait()
        start = perf_counter_ns()
        output = self._function()
        self._waits = _device_waits()  # The call may be what starts the device.
        for wait in self._waits:
            wait()
        seconds = (perf_counter_ns() - start) / 1e9
        self._memory.read()
        self._sessions = [used.threads for used in placement.used]
        if self._workload:
            output = self._workload.outputs(output)
        elif self._inputs and lazy.suspected(output):
            self._may_be_lazy, output = True, lazy.collected(output)
        return Checked(seconds, copy(output), placement.combined(placement.used))

    def ask(self, method: Callable[[Any], Any]) -> Any:
        """Call a method of the callable itself."""
        return method(self._function)

    def profile(self) -> dict[str, float]:
        return self._workload.profile() if self._workload else {}

    def turn(self, loops: int, seconds: float, lead_in: float = 0.0) -> list[float]:
        """Seconds per call for one or more samples of ``loops`` calls, until ``seconds`` pass.

        Untimed calls fill the ``lead_in``, to wake threads and refill caches.
        """
        if lead_in:
            self._time([self._function], loops, lead_in)
        mix = self._workload.mix if self._workload else ()
        return self._time(mix or [self._function], loops, seconds)

    def _time(self, mix: Sequence[Callable[[], object]], loops: int, seconds: float) -> list[float]:
        waits, samples = self._waits, []
        end = perf_counter_ns() + seconds * 1e9
        while True:
            for function in mix:
                calls = repeat(None, loops)
                start = perf_counter_ns()
                for _ in calls:
                    function()
                for wait in waits:
                    wait()
                stop = perf_counter_ns()
                samples.append(max(stop - start, 1) / (loops * 1e9))
            if stop >= end:
                return samples

    def warm_up(self, seconds: float) -> float:
        """Call for about ``seconds``, and estimate the time of one call."""
        best, loops = math.inf, 1
        end = perf_counter_ns() + seconds * 1e9
        while True:
            each = sum(times := self.turn(loops, 0)) / len(times)
            best = min(best, each)
            if perf_counter_ns() >= end:
                return best
            # A mix's calls may have to come in order, once each, as a decoder's do.
            if each * loops < 1e-4 and not (self._workload and self._workload.mix):
                loops *= 4

    def threads(self, alone: bool) -> int | None:
        if self._workload and self._workload.threads:
            return self._workload.threads
        return threads.in_use(self._sessions, alone)

    def forget_snapshot_memory(self) -> None:
        """The check's copies must not count."""
        self._memory.forget()

    def peak_memory(self) -> int:
        return self._memory.read()

    def imported(self) -> set[str]:
        return imports.loaded()


def _device_waits() -> list[Callable[[], object]]:
    """How to wait for each device that a loaded framework has started.

    ONNX Runtime needs none: ``run`` and ``run_with_iobinding`` wait before they return.
    """
    waits = []
    if torch := sys.modules.get("torch"):
        waits += [
            device.synchronize for device in (torch.cuda, torch.xpu) if device.is_initialized()
        ]
        if torch.backends.mps.is_available():
            waits.append(torch.mps.synchronize)
    if (paddle := sys.modules.get("paddle")) and paddle.device.get_device() != "cpu":
        waits.append(paddle.device.synchronize)
    return waits
