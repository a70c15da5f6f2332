"""``under_load``: workers that answer one queue of requests, all running at once."""

import math
import os
import random
import tempfile
import time
import warnings
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from benchbook._core import stats
from benchbook._core.arguments import quick, require_amount, require_count, require_seconds
from benchbook._core.errors import ResultWarning
from benchbook._core.machine import machine
from benchbook._core.records import (
    CandidateRecord,
    ComparisonRecord,
    PointRecord,
    SweepRecord,
    now,
)
from benchbook._core.threads import usable_cpus
from benchbook._measure.busy import Load
from benchbook._measure.candidate import NO_REFERENCE, Candidate
from benchbook._measure.check.values import check
from benchbook._measure.checker import OutputChecker
from benchbook._measure.runners import Isolated, IsolatedRunner
from benchbook._measure.stopwatch import Stopwatch
from benchbook._process.cleanup import scratch
from benchbook._report.latencies import Latencies, is_within
from benchbook._report.results import Comparison

_ROUNDS, _FEWEST_REQUESTS, _LEAD_IN_S = 10, 500, 0.02
# Near its capacity, a layout answers up to this many times the requests that were asked for.
_MOST_EXTENSION, _QUICK_EXTENSION = 8, 2
# A round is planned this much longer than it needs, as the load that it shows is a little higher.
_MARGIN = 1.2
_FIGURES = ("p99_s", "p99_low_s", "p99_high_s", "p50_s", "p50_low_s", "p50_high_s")
_NOTE = (
    "The queue was never empty, so the time per call is a round's length over its requests, and "
    "not a request's latency."
)


def under_load(
    worker: Isolated,
    layouts: Mapping[str, tuple[int, int]],
    loads: Sequence[float] = (0.2, 0.4, 0.6, 0.75, 0.9),
    *,
    limit: float | None = None,
    requests: int = 2000,
    tolerance: float | None = None,
    timeout: float | None = 600,
) -> tuple[Comparison, Latencies]:
    """Compare ways to share the CPU among workers, by their capacity and their latency.

    Returns the comparison at full load, with each layout's ``requests_per_s``, and the
    :class:`Latencies` at each of ``loads``. Every worker's output is checked against the first's,
    before and after.

    :param worker: Builds one worker's call, which answers one request.
    :param layouts: Counts of workers and of threads for each, by name. The first is the baseline.
    :param loads: Rates of random arrivals, as shares of the best layout's capacity.
    :param limit: The seconds that the 99th percentile of latency may take. The latencies then
        name the layout that serves the highest rate within it.
    :param requests: How many each layout answers at each load, in ten rounds. Near its capacity
        a layout answers up to eight times as many, so that its queue reaches a steady state. If
        that is too few, its row has no latencies, and says how many it needs.
    """
    if not isinstance(worker, Isolated):
        raise TypeError("the worker must be Isolated, since each copy needs a process of its own")
    if not layouts or not all(np.shape(counts) == (2,) for counts in layouts.values()):
        raise ValueError("layouts must give (workers, threads) by name, such as {'2 × 1': (2, 1)}")
    for count in (requests, *(count for counts in layouts.values() for count in counts)):
        require_count("each count of workers, threads and requests", count)
    if requests < _FEWEST_REQUESTS or not all(0 < load < 1 for load in loads):
        raise ValueError(f"it needs {_FEWEST_REQUESTS} requests or more, and loads between 0 and 1")
    require_amount("tolerance", tolerance or 0)
    for name, seconds in (("limit", limit), ("timeout", timeout)):
        if seconds is not None:
            require_seconds(name, seconds)
    if quick():
        requests = _FEWEST_REQUESTS

    judge = partial(check, tolerance=tolerance)
    teams = {
        n: [Candidate(n, worker, judge) for _ in range(size)] for n, (size, _) in layouts.items()
    }
    referee = OutputChecker([entry for team in teams.values() for entry in team], NO_REFERENCE)
    with scratch() as folder, ExitStack() as runners:
        for entry in referee.candidates:
            with referee.attempt(entry):
                threads = layouts[entry.name][1]
                entry.runner = runner = IsolatedRunner(worker, threads, folder, timeout)
                runners.callback(runner.close)
                runner.begin(and_build=True)
                runner.wait()
                referee.check_first_call(entry)
        trial = _Trial(teams, referee, folder, -(-requests // _ROUNDS))
        start = time.perf_counter()
        busiest = trial.rounds(None, dict.fromkeys(teams, trial.requests))
        each = {name: [max(r.waits) / len(r.waits) for r in rs] for name, rs in busiest.items()}
        capacity = {name: 1 / float(np.median(times)) for name, times in each.items()}
        rates = sorted({float(f"{load * max(capacity.values()):.3g}") for load in loads})
        steady = {rate: trial.steady_state(rate, capacity) for rate in rates}
        for entry in referee.live:
            with referee.attempt(entry):
                referee.check_after_timing(entry)
        seconds = time.perf_counter() - start

    records = [_record(teams[n], each.get(n, []), layouts[n][1], trial.requests) for n in teams]
    for surprise in filter(None, (record.surprise() for record in records)):
        warnings.warn(surprise, ResultWarning, stacklevel=2)
    here, when = machine(), now()
    full = ComparisonRecord(records, seconds, here, when, [*referee.notes, _NOTE])
    full = replace(full, busy_share=trial.load.share, busy=trial.load.matters(usable_cpus()))
    points = []
    for rate in rates:
        for record in records:
            figures, message = dict.fromkeys(_FIGURES), record.message
            found = steady[rate].get(record.name) if record.status == "ok" else None
            if isinstance(found, str):
                message = found
            elif found:
                figures, message = _latencies(found), None
            if limit is not None:
                figures |= {"limit_s": float(limit), "within_limit": is_within(figures, limit)}
            point = {"requests_per_s": rate, "candidate": record.name}
            points.append(PointRecord(point, record.status, here, when, message, figures=figures))
    return Comparison(full).with_rate("requests_per_s", 1), Latencies(SweepRecord(points))


class _Round(NamedTuple):
    #: Each request's seconds from its arrival to its answer.
    waits: list[float]
    #: The seconds that the workers spent on the requests themselves.
    working_s: float


@dataclass
class _Trial:
    teams: dict[str, list[Candidate]]
    referee: OutputChecker
    folder: str
    #: In each round.
    requests: int
    load: Load = field(default_factory=Load)

    def steady_state(
        self, rate: float, capacity: dict[str, float]
    ) -> dict[str, list[_Round] | str]:
        """For each layout, rounds that are long enough for its load, or why there are none."""
        found: dict[str, list[_Round] | str] = {}
        loads = {name: rate / capacity[name] for name in capacity}
        most_extension = _QUICK_EXTENSION if quick() else _MOST_EXTENSION
        while loads:
            counts = {}
            for name, load in loads.items():
                needed = _MARGIN * stats.requests_to_settle(load)
                if needed <= most_extension * self.requests:
                    counts[name] = max(math.ceil(needed), self.requests)
                else:
                    found[name] = _why_unsettled(load, needed)
            loads = {}
            for name, rounds in self.rounds(rate, counts).items():
                # A worker that sleeps between requests is slower than one with a full queue.
                service_s = sum(each.working_s for each in rounds) / (_ROUNDS * counts[name])
                load = rate * service_s / len(self.teams[name])
                if counts[name] >= stats.requests_to_settle(load):
                    found[name] = rounds
                else:
                    loads[name] = load
        return found

    def rounds(self, rate: float | None, counts: dict[str, int]) -> dict[str, list[_Round]]:
        """Have each layout answer its count of requests. With no rate, all arrive at once."""
        found: dict[str, list[_Round]] = {name: [] for name in counts}
        random_gaps, order = np.random.default_rng(0), random.Random(0)
        pids = {_runner(entry).worker.pid for entry in self.referee.live}
        with self.load.watching(pids):
            for _ in range(_ROUNDS):
                most = max(counts.values(), default=0)
                arrivals = random_gaps.exponential(1 / rate if rate else 0, most).cumsum().tolist()
                for name in order.sample(list(counts), len(counts)):
                    if not any(entry.failure for entry in self.teams[name]):
                        found[name].append(self._round(self.teams[name], arrivals[: counts[name]]))
        return {n: r for n, r in found.items() if not any(e.failure for e in self.teams[n])}

    def _round(self, team: list[Candidate], arrivals: list[float]) -> _Round:
        with tempfile.TemporaryDirectory(dir=self.folder) as tickets:
            self._together(team, Stopwatch.turn, 1, _LEAD_IN_S)
            start = time.perf_counter() + 0.005 + 0.001 * len(team)  # All processes share it.
            parts = self._together(team, _answer, tickets, [start + each for each in arrivals])
            for entry in team:
                _runner(entry).worker.suspend()
        waits = [wait for part in parts for wait in part.waits]
        return _Round(waits, sum(part.working_s for part in parts))

    def _together(self, team: list[Candidate], *request: Any) -> list[Any]:
        live, answers = [entry for entry in team if not entry.failure], []
        for entry in live:
            _runner(entry).worker.begin(*request, verb="ask")
        for entry in live:
            with self.referee.attempt(entry):
                answers.append(_runner(entry).worker.result())
        return answers


def _why_unsettled(load: float, needed: float) -> str:
    if load >= 1:
        return "it cannot keep up"
    busy = f"this rate keeps its workers busy {load:.0%} of the time"
    if quick():
        return f"{busy}, and its queue does not reach a steady state in a quick run"
    requests = math.ceil(needed / _MOST_EXTENSION) * _ROUNDS
    return f"{busy}, so its queue needs requests={requests} or more to reach a steady state"


def _runner(entry: Candidate) -> IsolatedRunner:
    assert isinstance(entry.runner, IsolatedRunner)
    return entry.runner


def _answer(stopwatch: Stopwatch, tickets: str, arrivals: list[float]) -> _Round:
    """In a worker. Whoever makes a request's file has it, so no dispatcher takes a CPU."""
    waits, working_s = [], 0.0
    for number, arrival in enumerate(arrivals):
        try:
            os.close(os.open(os.path.join(tickets, str(number)), os.O_CREAT | os.O_EXCL))
        except FileExistsError:
            continue
        if (early := arrival - time.perf_counter()) > 0:
            time.sleep(early)
        started = time.perf_counter()
        stopwatch.turn(1, 0)
        answered = time.perf_counter()
        waits.append(answered - arrival)
        working_s += answered - started
    return _Round(waits, working_s)


def _record(team: list[Candidate], times: list[float], threads: int, loops: int) -> CandidateRecord:
    if failed := [entry for entry in team if entry.failure]:
        return failed[0].record()
    first = replace(team[0].record(), error=max(entry.error or 0.0 for entry in team))
    return replace(first, samples=[[[each] for each in times]], loops=loops, threads=threads)


def _latencies(rounds: list[_Round]) -> dict[str, float | None]:
    waits = [each.waits for each in rounds]
    values = [*stats.quantile(waits, 0.99), *stats.quantile(waits, 0.5)]
    return dict(zip(_FIGURES, values, strict=True))
