"""Time a comparison's candidates in paired, shuffled rounds."""

import math
import random
from contextlib import ExitStack
from time import perf_counter

from benchbook._core import stats
from benchbook._core.errors import Failure
from benchbook._core.log import stage
from benchbook._core.machine import machine
from benchbook._core.records import ComparisonRecord, now
from benchbook._measure import imports
from benchbook._measure.busy import OtherWork
from benchbook._measure.candidate import Candidate
from benchbook._measure.checker import OutputChecker
from benchbook._measure.runners import IsolatedRunner
from benchbook._measure.starting import Starter
from benchbook._measure.stopping import (
    MIN_PROCESSES,
    FixedBudget,
    Question,
    UntilSettled,
    cap_for,
)
from benchbook._measure.stopwatch import Stopwatch
from benchbook._measure.timing import Timing

# Calls shorter than the first are looped, in samples as long as the second, so that
# reading the clock is not what gets measured.
_SINGLE_CALL_S = 20e-6
_LOOPED_SAMPLE_S = 100e-6
# Short turns keep a pair close in time, and make many pairs.
_LOCAL_TURN_S = 2e-4
# A resumed process's first call is slow, unless its calls dwarf the cost of waking up.
_LEAD_IN_S = 3e-3
_NO_LEAD_IN_FROM_S = 0.1
# The turn that follows the lead-in holds three calls, within these limits.
_SHORTEST_ISOLATED_TURN_S = 9e-3
_LONGEST_ISOLATED_TURN_S = 5e-2
_MAX_ROUNDS = 5000
_MAX_PROCESSES = 8
_BUDGETS_FOR_STARTS = 5


def measure(checker: OutputChecker, timing: Timing) -> ComparisonRecord:
    """Check and time the checker's candidates. Each candidate also keeps its own outcome."""
    measurement = _Measurement(checker, timing)
    measurement.run()
    return measurement.record()


class _Measurement:
    """One comparison under way: start the candidates, time them, and repeat in new processes."""

    def __init__(self, checker: OutputChecker, timing: Timing) -> None:
        self._checker = checker
        self._timing = timing
        self._stopping: FixedBudget | UntilSettled = FixedBudget(timing.seconds, processes=1)
        self._load = OtherWork()
        self._measured_at = now()

    def run(self) -> None:
        with ExitStack() as folders:
            starter = Starter(self._checker, self._timing, folders)
            while not self._stopping.done:
                with ExitStack() as processes:
                    start_s = starter.start_all(processes)
                    if not self._live:
                        return
                    self._time_these_processes(start_s)
        self._note_too_few_processes()

    def record(self) -> ComparisonRecord:
        stopping = self._stopping
        most_threads = max(map(_threads_taken, self._live), default=1)
        is_settling = isinstance(stopping, UntilSettled)
        return ComparisonRecord(
            [candidate.record() for candidate in self._checker.candidates],
            budget_s=stopping.spent_s if is_settling else self._timing.seconds,
            machine=machine(),
            measured_at=self._measured_at,
            notes=self._checker.notes,
            cap_s=stopping.cap_s if isinstance(stopping, UntilSettled) else None,
            risk=stopping.risk,
            busy_share=self._load.share,
            busy=self._load.matters(most_threads),
            same_within=self._timing.same_within if is_settling else stats.BAND,
        )

    @property
    def _live(self) -> list[Candidate]:
        return self._checker.live

    def _time_these_processes(self, start_s: float) -> None:
        if self._stopping.processes_used == 0:
            self._stopping = self._choose_stopping_rule(start_s)
            self._choose_loops()
        for candidate in self._live:
            candidate.samples.append([])
            candidate.rounds.append([])

        part = self._stopping.processes_used + 1
        with stage(f"timing, part {part} of {max(part, self._stopping.processes)}"):
            self._stopping.time_processes(self._run_rounds, start_s)
            for candidate in self._live:
                self._finish_process(candidate)

    def _choose_stopping_rule(self, start_s: float) -> FixedBudget | UntilSettled:
        timing = self._timing
        isolated = any(candidate.isolated for candidate in self._live)
        processes = 1
        if isolated:
            processes = timing.processes or self._affordable_processes(start_s)
        if timing.budget is not None or len(self._live) < 2:
            return FixedBudget(timing.seconds, processes)

        may_add_processes = isolated and not timing.processes
        if may_add_processes:
            processes = max(min(processes, MIN_PROCESSES), timing.min_processes)
        began = perf_counter()
        return UntilSettled(
            self._questions,
            clock=lambda: perf_counter() - began,
            processes=processes,
            may_add_processes=may_add_processes,
            cap_s=cap_for(len(self._live)),
            min_rounds=timing.min_rounds,
        )

    def _affordable_processes(self, start_s: float) -> int:
        allowance_s = self._timing.start_allowance_s or _BUDGETS_FOR_STARTS * self._timing.seconds
        affordable = 1 + int(allowance_s / start_s)
        if affordable < MIN_PROCESSES:
            return 1
        return min(affordable, _MAX_PROCESSES)

    def _choose_loops(self) -> None:
        # One rule for all: two like candidates either side of a threshold must be timed alike.
        if self._timing.single_calls or self._quickest_call_s() >= _SINGLE_CALL_S:
            return
        for candidate in self._live:
            candidate.loops = math.ceil(_LOOPED_SAMPLE_S / candidate.call_s)

    def _quickest_call_s(self) -> float:
        return min(candidate.call_s for candidate in self._live)

    def _questions(self) -> list[Question]:
        """What must be settled: each verdict against the baseline, and each row of a gate."""
        if len(self._live) < 2:
            return []
        baseline, *others = self._live
        by_name = {candidate.name: candidate for candidate in self._live}
        band = (1 / (1 + stats.BAND), 1 + stats.BAND)
        gate_percent = self._timing.gate_percent
        questions = []
        for candidate in others:
            for part in self._timing.parts:
                ratios = stats.ratios(_rounds_of(baseline, part), _rounds_of(candidate, part))
                questions.append(Question(ratios, band, self._timing.same_within))
            gate_baseline = by_name.get(candidate.counterpart or baseline.name, candidate)
            if gate_percent is not None and gate_baseline is not candidate:
                ratios = stats.ratios(gate_baseline.rounds, candidate.rounds)
                questions.append(Question(ratios, edges=(100 / (100 + gate_percent),)))
        return questions

    def _run_rounds(self, seconds: float, min_rounds: int) -> float:
        """Run rounds for about ``seconds``, and return how long they took."""
        if not self._live:
            return seconds
        runners = [candidate.runner for candidate in self._live]
        workers = {runner.worker.pid for runner in runners if isinstance(runner, IsolatedRunner)}
        turn_s, lead_in_s = self._turn_lengths(seconds, isolated=bool(workers))
        shuffler = random.Random()  # Its own generator, since a study may seed the global one.
        rounds = 0
        elapsed_s = 0.0
        with self._load.watching(workers):
            started = perf_counter()
            while self._live:
                order = self._live
                shuffler.shuffle(order)
                for candidate in order:
                    self._take_turn(candidate, turn_s, lead_in_s)
                rounds += 1
                elapsed_s = perf_counter() - started
                half_a_round_s = elapsed_s / rounds / 2
                if rounds >= min_rounds and elapsed_s + half_a_round_s >= seconds:
                    break
        return elapsed_s

    def _turn_lengths(self, seconds: float, isolated: bool) -> tuple[float, float]:
        """The seconds of a turn, and of the untimed calls that lead into it."""
        turn_s = _LOCAL_TURN_S
        lead_in_s = 0.0
        if isolated:
            call_s = self._quickest_call_s()
            turn_s = min(max(2.5 * call_s, _SHORTEST_ISOLATED_TURN_S), _LONGEST_ISOLATED_TURN_S)
            if call_s < _NO_LEAD_IN_FROM_S:
                lead_in_s = _LEAD_IN_S
        planned_s = self._timing.budget or self._stopping.spent_s + seconds
        shortest_turn_s = planned_s / (_MAX_ROUNDS * len(self._live))
        return max(turn_s, shortest_turn_s), lead_in_s

    def _take_turn(self, candidate: Candidate, turn_s: float, lead_in_s: float) -> None:
        with self._checker.attempt(candidate):
            samples = candidate.runner.ask(Stopwatch.turn, candidate.loops, turn_s, lead_in_s)
            candidate.samples[-1].append(samples)
            candidate.rounds[-1].append(stats.turn_time(samples, candidate.mix))

    def _finish_process(self, candidate: Candidate) -> None:
        """Read what only the candidate's process knows, and check its output once more."""
        is_last = self._stopping.done
        with self._checker.attempt(candidate):
            if candidate.isolated:
                peak = candidate.runner.ask(Stopwatch.peak_memory)
                candidate.peak_memory_bytes = max(candidate.peak_memory_bytes or 0, peak) or None
                imports.from_workers |= candidate.runner.ask(Stopwatch.imported)
            if is_last:
                self._read_threads(candidate)
            self._checker.check_after_timing(candidate)
        if self._timing.profile and is_last and not candidate.failure:
            self._profile(candidate)

    def _read_threads(self, candidate: Candidate) -> None:
        used = candidate.runner.ask(Stopwatch.threads, candidate.isolated)
        candidate.threads_used = used
        if used not in (None, candidate.threads):
            threads = "1 thread" if used == 1 else f"{used} threads"
            note = f"{candidate.name} ran on {threads}, though it was given {candidate.threads}."
            self._checker.notes.append(note)

    def _profile(self, candidate: Candidate) -> None:
        try:
            candidate.operators = candidate.runner.ask(Stopwatch.profile)
        except Failure as failure:
            note = f"{candidate.name} could not be profiled: {failure.message}."
            self._checker.notes.append(note)

    def _note_too_few_processes(self) -> None:
        processes = self._timing.processes
        if self._timing.budget is not None or not processes or self._stopping.processes_used < 2:
            return
        if not all(question.is_settled(self._stopping.risk) for question in self._questions()):
            advice = "leave their number unset, and it grows as needed"
            self._checker.notes.append(f"{processes} processes left a verdict unsettled; {advice}.")


def _rounds_of(candidate: Candidate, part: slice | None) -> list[list[float]]:
    if part is None:
        return candidate.rounds
    return candidate.record().part(part).rounds()


def _threads_taken(candidate: Candidate) -> int:
    """The threads that a candidate ran on, or 0 for one in this process that cannot tell."""
    if candidate.threads_used:
        return candidate.threads_used
    return candidate.threads if candidate.isolated else 0
