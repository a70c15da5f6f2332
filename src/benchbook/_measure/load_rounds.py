"""Plan the rounds of a load test: first at full load, and then at each rate of arrivals."""

import math
import random
import statistics
from dataclasses import dataclass, field

import numpy as np

from benchbook._core import stats
from benchbook._core.arguments import quick
from benchbook._measure.busy import OtherWork
from benchbook._measure.checker import OutputChecker
from benchbook._measure.request_queue import Layout, Round

_ROUNDS = 10
# Near its capacity, a layout answers up to this many times the requests that were asked for.
_MOST_EXTENSION = 8
_MOST_QUICK_EXTENSION = 2
# A round is planned this much longer than it needs, as the load that it shows is a little higher.
_MARGIN = 1.2


@dataclass(frozen=True)
class SteadyState:
    """A layout's rounds at one rate or, if its queue reached no steady state, the reason."""

    rounds: list[Round] = field(default_factory=list)
    why_none: str | None = None


class LoadTest:
    """Gives every layout the same arrivals, in rounds of a shuffled order.

    Its results are by the layout's name, and leave out a layout that has failed.
    """

    def __init__(
        self, layouts: list[Layout], checker: OutputChecker, folder: str, requests: int
    ) -> None:
        self._layouts = {layout.name: layout for layout in layouts}
        self._checker = checker
        self._folder = folder
        self.requests_per_round = math.ceil(requests / _ROUNDS)
        self.other_work = OtherWork()

    def at_full_load(self) -> dict[str, list[float]]:
        """Each round's length over its requests, when they all arrive at once."""
        counts = dict.fromkeys(self._layouts, self.requests_per_round)
        seconds_per_request = {}
        for name, rounds in self._run_rounds(counts, mean_gap_s=0).items():
            seconds_per_request[name] = [max(latencies) / len(latencies) for latencies, _ in rounds]
        return seconds_per_request

    def at_rate(self, rate: float, full_load: dict[str, list[float]]) -> dict[str, SteadyState]:
        """Run each layout in rounds that are long enough for its queue to reach a steady state.

        The length follows from how busy the workers are. ``full_load`` gives a first estimate of
        that, and a layout that turns out busier runs again in longer rounds.
        """
        states = {}
        utilizations = {name: rate / capacity(times) for name, times in full_load.items()}
        while utilizations:
            counts = {}
            for name, utilization in utilizations.items():
                needed = _MARGIN * stats.requests_to_settle(utilization)
                if needed <= self._most_requests_per_round():
                    counts[name] = max(math.ceil(needed), self.requests_per_round)
                else:
                    states[name] = SteadyState(why_none=_why_unsettled(utilization, needed))

            utilizations = {}
            for name, rounds in self._run_rounds(counts, mean_gap_s=1 / rate).items():
                # A worker that sleeps between requests is slower than one with a full queue.
                utilization = rate * _service_s(rounds) / len(self._layouts[name].workers)
                if counts[name] >= stats.requests_to_settle(utilization):
                    states[name] = SteadyState(rounds)
                else:
                    utilizations[name] = utilization
        return states

    def _most_requests_per_round(self) -> int:
        extension = _MOST_QUICK_EXTENSION if quick() else _MOST_EXTENSION
        return extension * self.requests_per_round

    def _run_rounds(self, counts: dict[str, int], mean_gap_s: float) -> dict[str, list[Round]]:
        """In each round, have each named layout answer its count of randomly arriving requests."""
        if not counts:
            return {}
        layouts = [self._layouts[name] for name in counts]
        rounds: dict[str, list[Round]] = {name: [] for name in counts}
        gap_generator = np.random.default_rng(0)
        shuffler = random.Random(0)
        workers = {pid for layout in self._layouts.values() for pid in layout.process_ids()}
        with self.other_work.watching(workers):
            for _ in range(_ROUNDS):
                gaps = gap_generator.exponential(mean_gap_s, max(counts.values()))
                arrivals = gaps.cumsum().tolist()
                for layout in shuffler.sample(layouts, len(layouts)):
                    if layout.has_failed:
                        continue
                    own_arrivals = arrivals[: counts[layout.name]]
                    answered = layout.answer(own_arrivals, self._checker, self._folder)
                    rounds[layout.name].append(answered)
        return {layout.name: rounds[layout.name] for layout in layouts if not layout.has_failed}


def capacity(seconds_per_request: list[float]) -> float:
    """The requests a second that a layout answers, from its rounds at full load."""
    return 1 / statistics.median(seconds_per_request)


def _service_s(rounds: list[Round]) -> float:
    """The mean seconds that a worker spends on one request."""
    working_s = sum(answered.working_s for answered in rounds)
    requests = sum(len(answered.latencies) for answered in rounds)
    return working_s / requests


def _why_unsettled(utilization: float, needed_per_round: float) -> str:
    if utilization >= 1:
        return "it cannot keep up"
    busy = f"this rate keeps its workers busy {utilization:.0%} of the time"
    if quick():
        return f"{busy}, and its queue does not reach a steady state in a quick run"
    requests = math.ceil(needed_per_round / _MOST_EXTENSION) * _ROUNDS
    return f"{busy}, so its queue needs requests={requests} or more to reach a steady state"
