"""How much of this machine's CPUs went to other work while candidates were timed."""

import multiprocessing
import sys
import time
from collections.abc import Iterator, Set
from contextlib import contextmanager, suppress
from typing import NamedTuple

import psutil

# Other work can change a verdict from this share of the CPUs. Where a candidate has a thread on
# every CPU, the second number of them is enough, since its threads wait for each other.
_SHARE, _CPUS = 0.1, 0.5
# The system counts in ticks, for each CPU and each process.
_TICK_S = 0.01
_NOT_WORK = ("idle", "iowait", "guest", "guest_nice")  # A guest's time is in the user's too.


class _Reading(NamedTuple):
    clock_s: float
    #: CPU seconds outside this process, with those that the host took away.
    elsewhere_s: float
    #: Those within the container, and the CPUs that its quota allows.
    beside_s: float
    quota: float
    helpers: dict[int, float]
    cpus: int


class Load:
    def __init__(self) -> None:
        self._others_s = self._doubt_s = self._seconds = 0.0
        self._cpus = 1.0
        self._earlier: set[int] = set()
        with suppress(OSError, psutil.Error):
            self._earlier = {child.pid for child in psutil.Process().children()}

    @contextmanager
    def watching(self, workers: Set[int]) -> Iterator[None]:
        """Count what runs within this, besides this process and its helpers."""
        before = self._read(workers)
        yield
        if before and (after := self._read(workers)):
            seconds = after.clock_s - before.clock_s
            # A helper that has ended has moved all its time to its parent's count.
            counted = (p for p in before.helpers if p in after.helpers or not psutil.pid_exists(p))
            helped = sum(after.helpers.values()) - sum(before.helpers[pid] for pid in counted)
            self._cpus = min(after.cpus, after.quota)
            others = after.elsewhere_s - before.elsewhere_s
            if spare := (after.cpus - self._cpus) * seconds:  # Other containers use these first.
                others = max(others - spare, after.beside_s - before.beside_s)
            self._others_s += max(others - helped, 0)
            self._doubt_s += 2 * _TICK_S * (after.cpus**0.5 + len(after.helpers) ** 0.5)
            self._seconds += seconds

    @property
    def share(self) -> float | None:
        return min(self._others_s / (self._cpus * self._seconds), 1.0) if self._seconds else None

    def matters(self, threads: int) -> bool:
        enough = min(_SHARE * self._cpus, _CPUS if threads >= self._cpus else self._cpus)
        return self._others_s - self._doubt_s > enough * self._seconds

    def _read(self, workers: Set[int]) -> _Reading | None:
        try:
            me = psutil.Process()
            helpers = self._helpers(me, workers)
            cpus = psutil.cpu_times(percpu=True)
            if hasattr(me, "cpu_affinity"):
                allowed = set(me.cpu_affinity())
                cpus = [each for number, each in enumerate(cpus) if number in allowed] or cpus
            work = sum(s for cpu in cpus for n, s in cpu._asdict().items() if n not in _NOT_WORK)
            spent = time.process_time() + sum(me.cpu_times()[2:4])
        except (OSError, psutil.Error):
            return None
        quota, used = _container()
        counts = (work - spent, used - spent, quota or len(cpus))
        return _Reading(time.perf_counter(), *counts, helpers, len(cpus)) if work else None

    def _helpers(self, me: psutil.Process, workers: Set[int]) -> dict[int, float]:
        """The CPU seconds of the workers, and of the pools that a candidate may use.

        No call is under way now, so a process that is still running works for something else.
        """
        pools = {child.pid for child in multiprocessing.active_children()}
        used = {}
        for child in me.children():
            if child.pid in workers or child.pid in pools or child.pid not in self._earlier:
                with suppress(psutil.Error):
                    for each in (child, *child.children(recursive=True)):
                        if child.pid in workers or each.status() != psutil.STATUS_RUNNING:
                            used[each.pid] = sum(each.cpu_times()[:4])
        return used


def _container() -> tuple[float | None, float]:
    """Its quota in CPUs, and the CPU seconds that it has used."""
    if sys.platform != "linux":
        return None, 0.0
    import proclimits

    return proclimits.get_cpu_limit(), proclimits.get_cpu_usage() or 0.0
