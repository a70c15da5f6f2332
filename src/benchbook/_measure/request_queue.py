"""Have several workers answer one queue of requests, and time each request."""

import os
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

from benchbook._measure.candidate import Candidate
from benchbook._measure.checker import OutputChecker
from benchbook._measure.runners import IsolatedRunner
from benchbook._measure.stopwatch import Stopwatch
from benchbook._process.worker import Worker

# Untimed calls wake a worker's threads before each round.
_LEAD_IN_S = 0.02
# A round starts after a pause, in which every worker is sent the times of its requests.
_PAUSE_S = 0.005
_PAUSE_PER_WORKER_S = 0.001


class Round(NamedTuple):
    """The requests of one round, as they were answered."""

    #: Each request's seconds from its arrival to its answer.
    latencies: list[float]
    #: The seconds that the workers spent on the requests themselves.
    working_s: float


@dataclass(frozen=True)
class Layout:
    """One way to share the CPU: like workers that run at once. Each is checked as a candidate."""

    name: str
    workers: list[Candidate]

    @property
    def has_failed(self) -> bool:
        return any(worker.failure for worker in self.workers)

    def process_ids(self) -> set[int]:
        """The ids of the workers that are still running."""
        return {_process_of(worker).pid for worker in self.workers if not worker.failure}

    def answer(self, arrivals: list[float], checker: OutputChecker, folder: str) -> Round:
        """Answer requests that arrive so many seconds after the start, and then suspend."""
        with tempfile.TemporaryDirectory(dir=folder) as claims_folder:
            self._ask_all(checker, _wake_up)
            pause_s = _PAUSE_S + _PAUSE_PER_WORKER_S * len(self.workers)
            start = time.perf_counter() + pause_s  # All processes share this clock.
            arrival_times = [start + arrival for arrival in arrivals]
            shares = self._ask_all(checker, _answer_requests, claims_folder, arrival_times)
            for worker in self.workers:
                _process_of(worker).suspend()
        latencies = [latency for share in shares for latency in share.latencies]
        return Round(latencies, working_s=sum(share.working_s for share in shares))

    def _ask_all(
        self, checker: OutputChecker, function: Callable[..., Any], *arguments: object
    ) -> list[Any]:
        """Run a function in every worker at once. A worker that fails gives no reply."""
        live = [worker for worker in self.workers if not worker.failure]
        for worker in live:
            _process_of(worker).begin(function, *arguments, verb="ask")
        replies = []
        for worker in live:
            with checker.attempt(worker):
                replies.append(_process_of(worker).result())
        return replies


def _process_of(worker: Candidate) -> Worker:
    assert isinstance(worker.runner, IsolatedRunner)
    return worker.runner.worker


# The rest runs in the workers.


def _wake_up(stopwatch: Stopwatch) -> None:
    stopwatch.turn(loops=1, seconds=_LEAD_IN_S)


def _answer_requests(stopwatch: Stopwatch, claims_folder: str, arrival_times: list[float]) -> Round:
    """Answer each request that no other worker has claimed, once it has arrived."""
    latencies = []
    working_s = 0.0
    for number, arrival in enumerate(arrival_times):
        if not _claim(claims_folder, number):
            continue
        early_s = arrival - time.perf_counter()
        if early_s > 0:
            time.sleep(early_s)
        started = time.perf_counter()
        stopwatch.turn(loops=1, seconds=0)
        answered = time.perf_counter()
        latencies.append(answered - arrival)
        working_s += answered - started
    return Round(latencies, working_s)


def _claim(claims_folder: str, number: int) -> bool:
    """The worker that creates a request's file answers it, so no dispatcher takes up a CPU."""
    path = os.path.join(claims_folder, str(number))
    try:
        os.close(os.open(path, os.O_CREAT | os.O_EXCL))
    except FileExistsError:
        return False
    return True
