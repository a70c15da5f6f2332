"""Time one callable, in whichever process holds it."""

import math
import statistics
import sys
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import repeat
from time import perf_counter_ns
from typing import Any, NamedTuple

from benchbook._core import mkl, placement, threads
from benchbook._measure import imports
from benchbook._measure.check import lazy, recompiles
from benchbook._measure.check.in_place import SavedInputs
from benchbook._measure.check.snapshot import snapshot
from benchbook._process.memory import PeakMemory

# A warm-up loops its calls until a sample is this long, so that the clock's own cost is small.
_WARM_UP_SAMPLE_S = 1e-4


def _no_profile() -> dict[str, float]:
    return {}


@dataclass(frozen=True)
class Workload:
    """A call to time, for a candidate whose check covers more than that one call."""

    call: Callable[[], object]
    #: Given the call's output, returns all that is to be checked.
    outputs: Callable[[Any], object]
    #: Returns the seconds that each operator takes in a call.
    profile: Callable[[], dict[str, float]] = _no_profile
    #: The threads that it runs on, if it can tell.
    threads: int | None = None
    #: If the work is a mix of calls, they are timed in place of ``call``, in whole passes.
    mix: Sequence[Callable[[], object]] = ()

    def __call__(self) -> object:
        return self.call()


class CheckedCall(NamedTuple):
    """One call's seconds, a copy of its output, and where its nodes ran."""

    seconds: float
    output: Any
    placement: placement.Placement


class Stopwatch:
    """Calls a function and waits for its device inside every timed span.

    Its public methods are the requests that a runner can make of a candidate.
    """

    def __init__(self, function: Callable[[], object]) -> None:
        if not callable(function):
            raise TypeError(f"build must return a callable, not {type(function).__name__}")
        mkl.detect_cpu_on_one_thread()
        self._function = function
        self._workload: Workload | None = None
        self._mix: Sequence[Callable[[], object]] = ()
        if isinstance(function, Workload):
            self._function = function.call
            self._workload = function
            self._mix = function.mix
        self._device_waits = _device_waits()
        self._memory = PeakMemory()
        self._session_threads: list[int] = []
        #: These are held only from ``watch_inputs`` to ``audit_inputs``, around the first call.
        self._saved_inputs: SavedInputs | None = None
        self._may_be_lazy = False

    # Checking

    def watch_inputs(self) -> None:
        """Save the function's inputs before its first call. A workload's are benchbook's own."""
        self._memory.read()
        if self._workload is None:
            self._saved_inputs = SavedInputs(self._function)

    def audit_inputs(self) -> str | None:
        """If the first call changed its inputs, raise a mismatch or return a note."""
        saved_inputs = self._saved_inputs
        if saved_inputs is None:
            return None
        self._saved_inputs = None
        return saved_inputs.audit(self._function)

    def checked_call(self, copy: Callable[[Any], Any] = snapshot) -> CheckedCall:
        """Time one call, and copy its output for the check."""
        placement.used.clear()
        for wait in _device_waits():
            wait()
        start = perf_counter_ns()
        output = self._function()
        self._device_waits = _device_waits()  # The call may be what starts the device.
        for wait in self._device_waits:
            wait()
        seconds = (perf_counter_ns() - start) / 1e9

        self._memory.read()
        self._session_threads = [session.threads for session in placement.used]
        is_first_call = self._saved_inputs is not None
        if self._workload:
            output = self._workload.outputs(output)
        elif is_first_call and lazy.may_be_lazy(output):
            self._may_be_lazy = True
            output = lazy.with_dask_computed(output)
        return CheckedCall(seconds, copy(output), placement.combined(placement.used))

    def find_lazy(self) -> dict[str, float]:
        """The lazy types in the function's output, with the seconds that reading them takes."""
        if not self._may_be_lazy:
            return {}
        return lazy.find_lazy_types(self._function)

    def read_lazy_results(self, lazy_types: Iterable[str]) -> None:
        """From now on, a call includes reading its results of these types."""
        self._function = lazy.made_eager(self._function, lazy_types)

    def require_compiled(self) -> str | None:
        """If PyTorch runs the function's compiled code eagerly, fail or return a note."""
        return recompiles.require_compiled(self._function)

    # Timing

    def warm_up(self, seconds: float) -> float:
        """Call for about ``seconds``, and estimate the time of one call."""
        quickest_s = math.inf
        loops = 1
        end = perf_counter_ns() + seconds * 1e9
        while True:
            call_s = statistics.fmean(self.turn(loops, seconds=0))
            quickest_s = min(quickest_s, call_s)
            if perf_counter_ns() >= end:
                return quickest_s
            # A mix's calls may have to come in order, once each, as a decoder's do.
            if call_s * loops < _WARM_UP_SAMPLE_S and not self._mix:
                loops *= 4

    def turn(self, loops: int, seconds: float, lead_in_s: float = 0.0) -> list[float]:
        """Seconds per call for one or more samples of ``loops`` calls, until ``seconds`` pass.

        Untimed calls fill the lead-in, to wake threads and refill caches.
        """
        if lead_in_s:
            self._time([self._function], loops, lead_in_s)
        return self._time(self._mix or [self._function], loops, seconds)

    def _time(self, mix: Sequence[Callable[[], object]], loops: int, seconds: float) -> list[float]:
        # Whatever lies between the two readings of the clock is in every result. So that span
        # reads only local names, and loops over ``repeat``, which makes no integers.
        waits = self._device_waits
        samples = []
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
                elapsed_ns = max(stop - start, 1)  # A coarse clock may not have ticked.
                samples.append(elapsed_ns / (loops * 1e9))
            if stop >= end:
                return samples

    # What only this process knows

    def ask(self, method: Callable[[Any], Any]) -> Any:
        """Call a method of the callable itself."""
        return method(self._function)

    def profile(self) -> dict[str, float]:
        """The seconds that each operator takes in a call, if the workload can tell."""
        if self._workload is None:
            return {}
        return self._workload.profile()

    def threads(self, alone: bool) -> int | None:
        """The threads that the calls ran on. ``alone`` says that no others share this process."""
        if self._workload and self._workload.threads:
            return self._workload.threads
        return threads.in_use(self._session_threads, alone)

    def forget_snapshot_memory(self) -> None:
        """Keep the check's copies out of the peak memory."""
        self._memory.forget()

    def peak_memory(self) -> int:
        return self._memory.read()

    def imported(self) -> set[str]:
        """The source files that this process has loaded."""
        return imports.loaded()


def _device_waits() -> list[Callable[[], object]]:
    """The functions that wait for each device that a loaded framework has started.

    ONNX Runtime needs none: ``run`` and ``run_with_iobinding`` wait before they return.
    """
    waits = []
    torch = sys.modules.get("torch")
    if torch:
        for device in (torch.cuda, torch.xpu):
            if device.is_initialized():
                waits.append(device.synchronize)
        if torch.backends.mps.is_available():
            waits.append(torch.mps.synchronize)
    paddle = sys.modules.get("paddle")
    if paddle and paddle.device.get_device() != "cpu":
        waits.append(paddle.device.synchronize)
    return waits
