"""Start the candidates, then time them in paired, shuffled rounds."""

import math
import random
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from time import perf_counter

from benchbook._core import stats
from benchbook._core.errors import Failure
from benchbook._core.machine import machine
from benchbook._core.records import ComparisonRecord, now
from benchbook._core.threads import usable_cpus
from benchbook._measure import imports
from benchbook._measure.candidates import Isolated, IsolatedRunner, LocalRunner
from benchbook._measure.entry import Entry
from benchbook._measure.load import Load
from benchbook._measure.pace import MIN_PROCESSES, Budget, Question, Settling, cap_for
from benchbook._measure.referee import Referee
from benchbook._measure.timing import Stopwatch
from benchbook._process.cleanup import scratch

# Calls shorter than the first are looped, in samples as long as the second, so that
# reading the clock is not what gets measured.
_SINGLE_CALL_S, _LOOPED_SAMPLE_S = 20e-6, 100e-6
# Short turns keep a pair close in time, and make many pairs.
_LOCAL_TURN_S = 2e-4
# A resumed process's first call is slow, unless its calls dwarf the cost of waking up. The turn
# that follows this lead-in holds three calls, within these limits.
_LEAD_IN_S, _NO_LEAD_IN_FROM_S, _ISOLATED_TURN_S = 3e-3, 0.1, (9e-3, 5e-2)
_MAX_ROUNDS = 5000
# Further processes may take this many budgets to start.
_START_ALLOWANCE, _MAX_PROCESSES = 5, 8


@dataclass
class Contest:
    """The state of one comparison. ``run`` fills in the referee's entries."""

    referee: Referee
    budget: float
    threads: int
    timeout: float | None
    #: Go on until the verdicts are settled. The budget is then for a candidate with no rival.
    settle: bool = False
    #: A gate's limit on a slowdown, in percent, which must be settled too.
    margin: float | None = None
    #: Time every call alone, however short, so that each row has percentiles.
    single_calls: bool = False
    profile: bool = False
    #: Seconds that further processes may take to start, if not some budgets.
    start_allowance_s: float | None = None
    #: Where it settles, it takes no verdict from fewer.
    least_processes: int = 1
    least_rounds: int = 0
    #: The parts of a mix whose verdicts must settle. None is the whole.
    parts: Sequence[slice | None] = (None,)
    tell: Callable[[str], object] = str
    _pace: Budget | Settling = field(init=False)
    _load: Load = field(default_factory=Load)
    _measured_at: str = field(default_factory=now)

    def run(self, processes: int | None) -> None:
        self._pace = Budget(self.budget, 1)
        with ExitStack() as folders:
            for entry in self.referee.entries:
                if entry.head_start:
                    entry.head_start.settle()
                    entry.folder = entry.head_start.folder
                elif entry.isolated:
                    entry.folder = folders.enter_context(scratch())
            while not self._pace.done:
                with ExitStack() as runners:
                    start_s = self._start(runners)
                    if not self._live:
                        return
                    if not self._pace.started:
                        self._pace = self._choose_pace(processes, start_s)
                        self._choose_loops()
                    part = self._pace.started + 1
                    self.tell(f"timing, part {part} of {max(part, self._pace.processes)}")
                    for entry in self._live:
                        entry.samples.append([])
                        entry.rounds.append([])
                    self._pace.stay(self._time, start_s + self._import_s())
                    self._finish(last=self._pace.done)
        limited = self.settle and processes and self._pace.started > 1
        if limited and not all(question.settled(self._pace.risk) for question in self._questions()):
            advice = "leave their number unset, and it grows as needed"
            self.referee.notes.append(f"{processes} processes left a verdict unsettled; {advice}.")

    def record(self, expect: Mapping[str, str] | None = None) -> ComparisonRecord:
        cap_s = self._pace.cap_s if isinstance(self._pace, Settling) else None
        rows = [
            replace(entry.record(), expected=(expect or {}).get(entry.name, "ok"))
            for entry in self.referee.entries
        ]
        threads = (entry.threads or self.threads * entry.isolated for entry in self._live)
        return ComparisonRecord(
            rows,
            self._pace.spent if cap_s else self.budget,
            machine(),
            self._measured_at,
            self.referee.notes,
            cap_s=cap_s,
            risk=self._pace.risk,
            busy_share=self._load.share,
            busy=self._load.matters(max(threads, default=1)),
        )

    @property
    def _live(self) -> list[Entry]:
        return self.referee.live

    def _start(self, runners: ExitStack) -> float:
        """Start, check and warm up each candidate. Return the seconds that those left took."""
        started = perf_counter()
        warm_up_s, first = min(0.05, self.budget / 50), not self._pace.started
        # The process that starts first tends to be a little slower, so they take that in turns.
        order = -1 if self._pace.started % 2 else 1
        # A user's own builds may not be safe side by side, but the imports that they open with are.
        early = any(entry.head_start for entry in self.referee.entries)
        waiting, cpus = [entry for entry in self._live[::order] if entry.isolated], usable_cpus()
        for index in range(0, len(waiting), cpus):
            self._launch(waiting[index : index + cpus], early and len(waiting) <= cpus, runners)
        start_s = perf_counter() - started
        for entry in self._live[::order]:
            self.tell(f"starting {entry.name}")
            started = perf_counter()
            with self.referee.attempt(entry):
                if not (entry.isolated or first):
                    continue
                if not isinstance(entry.candidate, Isolated):
                    entry.runner = LocalRunner(entry.candidate)
                (self.referee.admit if first else self.referee.readmit)(entry)
                entry.call_s = min(entry.call_s, entry.runner.ask(Stopwatch.warm_up, warm_up_s))
                start_s += (perf_counter() - started) * entry.isolated
        return start_s

    def _launch(self, entries: list[Entry], whole: bool, runners: ExitStack) -> None:
        """Start these side by side, and wait for them, so that nothing is timed meanwhile."""
        started = {}
        for entry in entries:
            assert isinstance(entry.candidate, Isolated)
            ready = entry.head_start.workers if entry.head_start else []
            with self.referee.attempt(entry):
                entry.runner = runner = IsolatedRunner(
                    entry.candidate,
                    entry.given or self.threads,
                    entry.folder,
                    self.timeout,
                    entry.python,
                    ready.pop() if ready else None,
                )
                runners.callback(runner.close)
                runner.begin(whole)
                started[entry] = runner
        for entry, runner in started.items():
            with self.referee.attempt(entry):
                runner.wait()

    def _choose_pace(self, asked: int | None, start_s: float) -> Budget | Settling:
        isolated = any(entry.isolated for entry in self._live)
        count = (asked or self._affordable(start_s)) if isolated else 1
        if not self.settle or len(self._live) < 2:
            return Budget(self.budget, count)
        if isolated and not asked:
            count = max(min(count, MIN_PROCESSES), self.least_processes)
        began, may_add, cap_s = perf_counter(), isolated and not asked, cap_for(len(self._live))
        return Settling(
            self._questions,
            lambda: perf_counter() - began,
            count,
            may_add,
            cap_s,
            self.least_rounds,
        )

    def _affordable(self, start_s: float) -> int:
        allowance = self.start_allowance_s or _START_ALLOWANCE * self.budget
        early = [entry.head_start for entry in self._live if entry.head_start]
        further = allowance / (start_s + sum(each.import_s for each in early))
        waiting = min(allowance / start_s, sum(len(each.workers) for each in early))
        affordable = 1 + int(max(further, waiting))
        return min(affordable, _MAX_PROCESSES) if affordable >= MIN_PROCESSES else 1

    def _import_s(self) -> float:
        """What the next start will take besides, once those with a head start are used up."""
        early = (entry.head_start for entry in self._live if entry.head_start)
        return sum(
            each.import_s for each in early if not each.workers and self._pace.started < each.count
        )

    def _questions(self) -> list[Question]:
        live, questions = {entry.name: entry for entry in self._live}, []
        for entry in self._live[1:]:
            for part in self.parts:
                pair = (self._live[0], entry)
                rounds = (e.record().part(part).rounds() if part else e.rounds for e in pair)
                band = (1 / (1 + stats.BAND), 1 + stats.BAND)
                questions.append(Question(stats.ratios(*rounds), band))
            peer = live.get(entry.counterpart or self._live[0].name, entry)
            if self.margin is not None and peer is not entry:
                ratios = stats.ratios(peer.rounds, entry.rounds)
                questions.append(Question(ratios, (100 / (100 + self.margin),)))
        return questions

    def _choose_loops(self) -> None:
        # One rule for all: two like candidates either side of a threshold must be timed alike.
        if not self.single_calls and min(entry.call_s for entry in self._live) < _SINGLE_CALL_S:
            for entry in self._live:
                entry.loops = math.ceil(_LOOPED_SAMPLE_S / entry.call_s)

    def _time(self, seconds: float, min_rounds: int) -> float:
        """Run rounds for about ``seconds``, and return how long they took."""
        if not (live := self._live):
            return seconds
        workers = {e.runner.worker.pid for e in live if isinstance(e.runner, IsolatedRunner)}
        turn_s, lead_in_s, quickest = _LOCAL_TURN_S, 0.0, min(entry.call_s for entry in live)
        if workers:
            turn_s = min(max(2.5 * quickest, _ISOLATED_TURN_S[0]), _ISOLATED_TURN_S[1])
            lead_in_s = _LEAD_IN_S if quickest < _NO_LEAD_IN_FROM_S else 0.0
        planned_s = self._pace.spent + seconds if self.settle else self.budget
        turn_s = max(turn_s, planned_s / (_MAX_ROUNDS * len(live)))
        shuffler = random.Random()  # Its own generator: a study may seed the global one.
        with self._load.watching(workers):
            start, rounds, elapsed = perf_counter(), 0, 0.0
            while self._live and (rounds < min_rounds or elapsed + elapsed / rounds / 2 < seconds):
                order = self._live
                shuffler.shuffle(order)
                for entry in order:
                    with self.referee.attempt(entry):
                        turn = entry.runner.ask(Stopwatch.turn, entry.loops, turn_s, lead_in_s)
                        entry.samples[-1].append(turn)
                        entry.rounds[-1].append(stats.of_turn(turn, entry.mix))
                rounds, elapsed = rounds + 1, perf_counter() - start
        return elapsed

    def _finish(self, last: bool) -> None:
        for entry in self._live:
            with self.referee.attempt(entry):
                if isinstance(entry.runner, IsolatedRunner):
                    peak = entry.runner.ask(Stopwatch.peak_memory)
                    if (
                        not entry.head_start
                        or entry.runner.worker is not entry.head_start.second_hand
                    ):
                        entry.peak_memory_bytes = max(entry.peak_memory_bytes or 0, peak) or None
                    imports.from_workers |= entry.runner.ask(Stopwatch.imported)
                if last:
                    self._read_threads(entry)
                self.referee.check_again(entry)
            if self.profile and last and not entry.failure:
                try:
                    entry.operators = entry.runner.ask(Stopwatch.profile)
                except Failure as failure:
                    note = f"{entry.name} could not be profiled: {failure.message}."
                    self.referee.notes.append(note)

    def _read_threads(self, entry: Entry) -> None:
        entry.threads = count = entry.runner.ask(Stopwatch.threads, entry.isolated)
        if count not in (None, given := entry.given or self.threads):
            threads = "1 thread" if count == 1 else f"{count} threads"
            note = f"{entry.name} ran on {threads}, though it was given {given}."
            self.referee.notes.append(note)
