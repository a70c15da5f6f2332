"""``under_load``: workers that answer one queue of requests, all running at once."""

import os
import random
import tempfile
import time
import warnings
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from benchbook._core import stats
from benchbook._core.arguments import require_amount, require_count, require_seconds
from benchbook._core.check import check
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
from benchbook._measure.candidates import Isolated, IsolatedRunner
from benchbook._measure.entry import NO_REFERENCE, Entry
from benchbook._measure.load import Load
from benchbook._measure.referee import Referee
from benchbook._measure.timing import Stopwatch
from benchbook._process.cleanup import scratch
from benchbook._report.results import Comparison, Sweep

_ROUNDS, _FEWEST_REQUESTS, _LEAD_IN_S = 10, 500, 0.02
_NOTE = (
    "The queue was never empty, so the time per call is a round's length over its requests, and "
    "not a request's latency."
)


def under_load(
    worker: Isolated,
    layouts: Mapping[str, tuple[int, int]],
    loads: Sequence[float] = (0.2, 0.4, 0.6, 0.75, 0.9),
    *,
    requests: int = 2000,
    tolerance: float | None = None,
    timeout: float | None = 600,
) -> tuple[Comparison, Sweep]:
    """Compare ways to share the CPU among workers, by their capacity and their latency.

    Returns the comparison at full load, and the latencies at each of ``loads``. Every worker's
    output is checked against the first's, before and after.

    :param worker: Builds one worker's call, which answers one request.
    :param layouts: Counts of workers and of threads for each, by name. The first is the baseline.
    :param loads: Rates of random arrivals, as shares of the best layout's capacity.
    :param requests: How many each layout answers at each load, in ten rounds.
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
    require_seconds("timeout", 1 if timeout is None else timeout)

    judge = partial(check, tolerance=tolerance)
    teams = {n: [Entry(n, worker, judge) for _ in range(size)] for n, (size, _) in layouts.items()}
    referee = Referee([entry for team in teams.values() for entry in team], NO_REFERENCE)
    with scratch() as folder, ExitStack() as runners:
        for entry in referee.entries:
            with referee.attempt(entry):
                threads = layouts[entry.name][1]
                entry.runner = runner = IsolatedRunner(worker, threads, folder, timeout, None, None)
                runners.callback(runner.close)
                runner.begin(whole=True)
                runner.wait()
                referee.admit(entry)
        trial = _Trial(teams, referee, folder, -(-requests // _ROUNDS))
        start, busiest = time.perf_counter(), trial.rounds(None, [*teams])
        each = {name: [max(r) / len(r) for r in rounds] for name, rounds in busiest.items()}
        capacity = {name: 1 / float(np.median(times)) for name, times in each.items()}
        rates = sorted({float(f"{load * max(capacity.values()):.3g}") for load in loads})
        waits = {r: trial.rounds(r, [n for n in capacity if capacity[n] > r]) for r in rates}
        for entry in referee.live:
            with referee.attempt(entry):
                referee.check_again(entry)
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
            rounds = waits[rate].get(record.name) if record.status == "ok" else None
            figures = _latencies(rounds) if rounds else {}
            message = None if rounds else record.message or "it cannot keep up"
            point = {"requests_per_s": rate, "candidate": record.name}
            points.append(PointRecord(point, record.status, here, when, message, figures=figures))
    return Comparison(full), Sweep(SweepRecord(points))


@dataclass
class _Trial:
    teams: dict[str, list[Entry]]
    referee: Referee
    folder: str
    requests: int
    load: Load = field(default_factory=Load)

    def rounds(self, rate: float | None, names: list[str]) -> dict[str, list[list[float]]]:
        """Each request's seconds from its arrival. With no rate, all arrive at once."""
        found: dict[str, list[list[float]]] = {name: [] for name in names}
        gaps, order = np.random.default_rng(0), random.Random(0)
        pids = {_runner(entry).worker.pid for entry in self.referee.live}
        with self.load.watching(pids):
            for _ in range(_ROUNDS):
                times = gaps.exponential(1 / rate if rate else 0, self.requests).cumsum().tolist()
                for name in order.sample(names, len(names)):
                    if not any(entry.failure for entry in self.teams[name]):
                        found[name].append(self._round(self.teams[name], times))
        return {n: r for n, r in found.items() if not any(e.failure for e in self.teams[n])}

    def _round(self, team: list[Entry], arrivals: list[float]) -> list[float]:
        with tempfile.TemporaryDirectory(dir=self.folder) as tickets:
            self._together(team, Stopwatch.turn, 1, _LEAD_IN_S)
            start = time.perf_counter() + 0.005 + 0.001 * len(team)  # All processes share it.
            waits = self._together(team, _answer, tickets, [start + each for each in arrivals])
            for entry in team:
                _runner(entry).worker.suspend()
        return waits

    def _together(self, team: list[Entry], *request: Any) -> list[float]:
        live, answers = [entry for entry in team if not entry.failure], list[float]()
        for entry in live:
            _runner(entry).worker.begin(*request, verb="ask")
        for entry in live:
            with self.referee.attempt(entry):
                answers += _runner(entry).worker.result()
        return answers


def _runner(entry: Entry) -> IsolatedRunner:
    assert isinstance(entry.runner, IsolatedRunner)
    return entry.runner


def _answer(stopwatch: Stopwatch, tickets: str, arrivals: list[float]) -> list[float]:
    """In a worker. Whoever makes a request's file has it, so no dispatcher takes a CPU."""
    waits = []
    for number, arrival in enumerate(arrivals):
        try:
            os.close(os.open(os.path.join(tickets, str(number)), os.O_CREAT | os.O_EXCL))
        except FileExistsError:
            continue
        if (early := arrival - time.perf_counter()) > 0:
            time.sleep(early)
        stopwatch.turn(1, 0)
        waits.append(time.perf_counter() - arrival)
    return waits


def _record(team: list[Entry], times: list[float], threads: int, loops: int) -> CandidateRecord:
    if failed := [entry for entry in team if entry.failure]:
        return failed[0].record()
    first = replace(team[0].record(), error=max(entry.error or 0.0 for entry in team))
    return replace(first, samples=[[[each] for each in times]], loops=loops, threads=threads)


def _latencies(rounds: list[list[float]]) -> dict[str, float]:
    figures: dict[str, float] = {}
    for percent in (99, 50):
        ends = zip(("", "_low", "_high"), stats.quantile(rounds, percent / 100), strict=True)
        figures |= {f"p{percent}{end}_s": value for end, value in ends}
    return figures
