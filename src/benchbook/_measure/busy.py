"""Measure how much of this machine's CPU time went to other work while candidates were timed."""

import math
import multiprocessing
import sys
import time
from collections.abc import Iterator, Set
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

import psutil

# Other work can change a verdict once it takes this share of the CPUs.
_BUSY_SHARE = 0.1
# Where a candidate has a thread on every CPU, this many CPUs of other work are enough, since its
# threads wait for each other.
_BUSY_CPUS_WHEN_ALL_ARE_USED = 0.5
# The system counts in ticks, for each CPU and each process.
_TICK_S = 0.01
_NOT_WORK = ("idle", "iowait", "guest", "guest_nice")  # A guest's time is in the user's too.


@dataclass(frozen=True)
class _Reading:
    """The system's counts of CPU seconds, at one moment."""

    clock_s: float
    #: The seconds outside this process, with those that the host took away.
    machine_s: float
    #: The seconds outside this process, but within its container.
    container_s: float
    #: The seconds of each process that works for the candidates, by its id.
    helper_s: dict[int, float]
    visible_cpus: int
    #: The visible CPUs, or fewer if the container has a quota.
    usable_cpus: float


class OtherWork:
    """Adds up the CPU time of other work, over the spans that it watches."""

    def __init__(self) -> None:
        self._watched_s = 0.0
        self._other_work_s = 0.0
        self._uncertainty_s = 0.0
        self._usable_cpus = 1.0
        self._earlier_children: set[int] = set()
        with suppress(OSError, psutil.Error):
            self._earlier_children = {child.pid for child in psutil.Process().children()}

    @contextmanager
    def watching(self, workers: Set[int]) -> Iterator[None]:
        """Count what runs within this, besides this process, these workers and their pools."""
        before = self._read(workers)
        yield
        after = self._read(workers)
        if before is None or after is None:
            return
        self._watched_s += after.clock_s - before.clock_s
        self._other_work_s += _other_work_s(before, after)
        self._usable_cpus = after.usable_cpus
        # Each count is off by up to a tick, and such errors add up as a square root.
        ticks = math.sqrt(after.visible_cpus) + math.sqrt(len(after.helper_s))
        self._uncertainty_s += 2 * ticks * _TICK_S

    @property
    def share(self) -> float | None:
        """The share of the usable CPUs' time that other work took, or None if it is unknown."""
        if not self._watched_s:
            return None
        return min(self._other_work_s / (self._usable_cpus * self._watched_s), 1.0)

    def matters(self, threads: int) -> bool:
        """Whether other work surely took enough to disturb a candidate with so many threads."""
        busy_cpus = _BUSY_SHARE * self._usable_cpus
        if threads >= self._usable_cpus:
            busy_cpus = min(busy_cpus, _BUSY_CPUS_WHEN_ALL_ARE_USED)
        return self._other_work_s - self._uncertainty_s > busy_cpus * self._watched_s

    def _read(self, workers: Set[int]) -> _Reading | None:
        """The present counts, or None where the system does not give them."""
        try:
            process = psutil.Process()
            helper_s = self._helper_seconds(process, workers)
            cpus = _times_of_allowed_cpus(process)
            own_s = time.process_time() + _ended_children_s(process.cpu_times())
        except (OSError, psutil.Error):
            return None
        machine_s = sum(_working_s(cpu) for cpu in cpus)
        if not machine_s:
            return None
        quota, container_s = _container_quota_and_seconds()
        return _Reading(
            clock_s=time.perf_counter(),
            machine_s=machine_s - own_s,
            container_s=container_s - own_s,
            helper_s=helper_s,
            visible_cpus=len(cpus),
            usable_cpus=min(len(cpus), quota or math.inf),
        )

    def _helper_seconds(self, process: psutil.Process, workers: Set[int]) -> dict[int, float]:
        """The CPU seconds of the workers, and of the pools that a candidate may use.

        No call is under way now, so a process that is still running works for something else.
        """
        pools = {child.pid for child in multiprocessing.active_children()}
        unrelated = self._earlier_children - pools - set(workers)
        seconds = {}
        for child in process.children():
            if child.pid in unrelated:
                continue
            with suppress(psutil.Error):  # It may end at any moment.
                for helper in (child, *child.children(recursive=True)):
                    if child.pid in workers or helper.status() != psutil.STATUS_RUNNING:
                        times = helper.cpu_times()
                        seconds[helper.pid] = times.user + times.system + _ended_children_s(times)
        return seconds


def _other_work_s(before: _Reading, after: _Reading) -> float:
    """The CPU seconds between two readings that were neither this process's nor its helpers'."""
    outside_s = after.machine_s - before.machine_s
    spare_cpus = after.visible_cpus - after.usable_cpus
    if spare_cpus:  # Other containers use these first.
        spare_s = spare_cpus * (after.clock_s - before.clock_s)
        outside_s = max(outside_s - spare_s, after.container_s - before.container_s)

    helpers_s = sum(after.helper_s.values())
    for pid, earlier_s in before.helper_s.items():
        # A helper that has ended has moved all its time to its parent's count.
        if pid in after.helper_s or not psutil.pid_exists(pid):
            helpers_s -= earlier_s
    return max(outside_s - helpers_s, 0)


def _times_of_allowed_cpus(process: psutil.Process) -> list[Any]:
    cpus = psutil.cpu_times(percpu=True)
    if not hasattr(process, "cpu_affinity"):  # macOS has none.
        return cpus
    allowed = set(process.cpu_affinity())
    return [times for number, times in enumerate(cpus) if number in allowed] or cpus


def _working_s(cpu_times: Any) -> float:
    seconds_by_state: dict[str, float] = cpu_times._asdict()
    return sum(seconds for state, seconds in seconds_by_state.items() if state not in _NOT_WORK)


def _ended_children_s(process_times: Any) -> float:
    return float(process_times.children_user + process_times.children_system)


def _container_quota_and_seconds() -> tuple[float | None, float]:
    """The container's quota in CPUs, and the CPU seconds that it has used."""
    if sys.platform != "linux":
        return None, 0.0
    import proclimits

    return proclimits.get_cpu_limit(), proclimits.get_cpu_usage() or 0.0
