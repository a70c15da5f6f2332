"""``under_load``: the public way to compare layouts of workers by capacity and latency."""

import time
import warnings
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from benchbook._core import stats
from benchbook._core.arguments import quick, require_amount, require_count, require_seconds
from benchbook._core.errors import BaselineError, ResultWarning
from benchbook._core.log import stage
from benchbook._core.machine import machine
from benchbook._core.records import (
    CandidateRecord,
    ComparisonRecord,
    PointRecord,
    SweepRecord,
    now,
)
from benchbook._core.threads import usable_cpus
from benchbook._measure.candidate import Candidate
from benchbook._measure.check.values import check
from benchbook._measure.checker import OutputChecker
from benchbook._measure.load_rounds import LoadTest, SteadyState, capacity
from benchbook._measure.request_queue import Layout, Round
from benchbook._measure.runners import Isolated, IsolatedRunner
from benchbook._process.cleanup import scratch
from benchbook._report.latencies import Latencies, is_within
from benchbook._report.results import Comparison

_FEWEST_REQUESTS = 500
_QUANTILES = {"p99": 0.99, "p50": 0.5}
_FULL_LOAD_NOTE = (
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
    _require_layouts(worker, layouts, requests)
    _require_options(loads, requests, tolerance, limit, timeout)
    if quick():
        requests = _FEWEST_REQUESTS

    compared = _make_layouts(worker, layouts, tolerance)
    checker = OutputChecker([candidate for layout in compared for candidate in layout.workers])
    with scratch() as folder, ExitStack() as processes:
        for layout in compared:
            with stage(f"starting the workers of {layout.name}"):
                _start_workers(layout, checker, folder, timeout, processes)

        load_test = LoadTest(compared, checker, folder, requests)
        started = time.perf_counter()
        with stage("measuring each layout's capacity"):
            full_load = load_test.at_full_load()
        _require_a_working_layout(compared)
        states_by_rate = {}
        for rate in _arrival_rates(loads, full_load):
            with stage(f"measuring latency at {rate:g} requests a second"):
                states_by_rate[rate] = load_test.at_rate(rate, full_load)
        with stage("checking the workers again"):
            _check_after_timing(checker)
        seconds = time.perf_counter() - started

    record = ComparisonRecord(
        [_layout_record(layout, full_load, load_test.requests_per_round) for layout in compared],
        budget_s=seconds,
        machine=machine(),
        measured_at=now(),
        notes=[*checker.notes, _FULL_LOAD_NOTE],
        busy_share=load_test.other_work.share,
        busy=load_test.other_work.matters(usable_cpus()),
    )
    _warn_of_surprises(record)
    capacities = Comparison(record).with_rate("requests_per_s", 1)
    return capacities, Latencies(_latency_record(record, states_by_rate, limit))


def _require_layouts(worker: object, layouts: Mapping[str, Any], requests: object) -> None:
    if not isinstance(worker, Isolated):
        raise TypeError("the worker must be Isolated, since each copy needs a process of its own")
    if not layouts or any(np.shape(counts) != (2,) for counts in layouts.values()):
        raise ValueError("layouts must give (workers, threads) by name, such as {'2 × 1': (2, 1)}")
    name = "each count of workers, threads and requests"
    require_count(name, requests)
    for workers, threads in layouts.values():
        require_count(name, workers)
        require_count(name, threads)


def _require_options(
    loads: Sequence[float], requests: int, tolerance: object, limit: object, timeout: object
) -> None:
    loads_are_shares = all(0 < load < 1 for load in loads)
    if requests < _FEWEST_REQUESTS or not loads_are_shares:
        raise ValueError(f"it needs {_FEWEST_REQUESTS} requests or more, and loads between 0 and 1")
    if tolerance is not None:
        require_amount("tolerance", tolerance)
    if limit is not None:
        require_seconds("limit", limit)
    if timeout is not None:
        require_seconds("timeout", timeout)


def _make_layouts(
    worker: Isolated, counts: Mapping[str, tuple[int, int]], tolerance: float | None
) -> list[Layout]:
    output_check = partial(check, tolerance=tolerance)
    layouts = []
    for name, (workers, threads) in counts.items():
        copies = [Candidate(name, worker, output_check, threads=threads) for _ in range(workers)]
        layouts.append(Layout(name, copies))
    return layouts


def _start_workers(
    layout: Layout, checker: OutputChecker, folder: str, timeout: float | None, processes: ExitStack
) -> None:
    """Build and check one worker after another. Closing ``processes`` ends them."""
    for candidate in layout.workers:
        assert isinstance(candidate.work, Isolated)
        with checker.attempt(candidate):
            runner = IsolatedRunner(candidate.work, candidate.threads, folder, timeout)
            candidate.runner = runner
            processes.callback(runner.close)
            runner.begin(and_build=True)
            runner.wait()
            checker.check_first_call(candidate)


def _require_a_working_layout(layouts: list[Layout]) -> None:
    """With no layout's capacity, there are no rates to measure at."""
    if not all(layout.has_failed for layout in layouts):
        return
    baseline = layouts[0]
    failure = next(worker.failure for worker in baseline.workers if worker.failure)
    message = f"the baseline {baseline.name!r} gave no result: {failure.message}"
    raise BaselineError(message) from failure


def _arrival_rates(loads: Sequence[float], full_load: dict[str, list[float]]) -> list[float]:
    """The requests a second at each share of the best capacity, rounded to three digits."""
    best_capacity = max(capacity(times) for times in full_load.values())
    return sorted({float(f"{load * best_capacity:.3g}") for load in loads})


def _check_after_timing(checker: OutputChecker) -> None:
    for candidate in checker.live:
        with checker.attempt(candidate):
            checker.check_after_timing(candidate)


def _layout_record(
    layout: Layout, full_load: dict[str, list[float]], requests_per_round: int
) -> CandidateRecord:
    """The layout's row at full load, as if it were one process with one sample a round."""
    for worker in layout.workers:
        if worker.failure:
            return worker.record()
    first_worker = layout.workers[0]
    rounds = [[seconds] for seconds in full_load[layout.name]]
    return replace(
        first_worker.record(),
        error=max(worker.error or 0.0 for worker in layout.workers),
        samples=[rounds],
        loops=requests_per_round,
        threads=first_worker.threads,
    )


def _warn_of_surprises(record: ComparisonRecord) -> None:
    for candidate in record.candidates:
        surprise = candidate.surprise()
        if surprise:
            warnings.warn(surprise, ResultWarning, stacklevel=3)


def _latency_record(
    full_load: ComparisonRecord,
    states_by_rate: dict[float, dict[str, SteadyState]],
    limit: float | None,
) -> SweepRecord:
    """A point for each layout at each rate."""
    points = []
    for rate, states in states_by_rate.items():
        for layout in full_load.candidates:
            if layout.status == "ok":
                state = states[layout.name]
            else:
                state = SteadyState(why_none=layout.message)
            point = PointRecord(
                {"requests_per_s": rate, "candidate": layout.name},
                status=layout.status,
                machine=full_load.machine,
                measured_at=full_load.measured_at,
                message=state.why_none,
                figures=_latency_figures(state.rounds, limit),
            )
            points.append(point)
    return SweepRecord(points)


def _latency_figures(rounds: list[Round], limit: float | None) -> dict[str, Any]:
    """Each quantile of latency with its interval. With no rounds, each of those is None."""
    latencies = [answered.latencies for answered in rounds]
    figures: dict[str, Any] = {}
    for name, share in _QUANTILES.items():
        columns = (f"{name}_s", f"{name}_low_s", f"{name}_high_s")
        if latencies:
            figures.update(zip(columns, stats.quantile(latencies, share), strict=True))
        else:
            figures.update(dict.fromkeys(columns))
    if limit is not None:
        figures["limit_s"] = float(limit)
        figures["within_limit"] = is_within(figures, limit)
    return figures
