"""Check the candidates, then time them in paired, shuffled rounds."""

import math
import random
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, fields
from time import perf_counter
from typing import Any

from benchbook._core.errors import BaselineError, Failure, Unavailable
from benchbook._core.records import CandidateRecord
from benchbook._core.stats import MIN_ROUNDS
from benchbook._core.threads import usable_cpus
from benchbook._measure import imports
from benchbook._measure.candidates import Isolated, IsolatedRunner, LocalRunner
from benchbook._measure.head_start import HeadStart
from benchbook._measure.timing import Stopwatch
from benchbook._process.cleanup import scratch

NO_REFERENCE: Any = object()

# Calls shorter than the first are looped, in samples as long as the second, so that
# reading the clock is not what gets measured.
_SINGLE_CALL_S, _LOOPED_SAMPLE_S = 20e-6, 100e-6
# Short turns keep a pair close in time, and make many pairs. A resumed process needs
# a longer one, after a lead-in, unless its calls dwarf the cost of waking up.
_LOCAL_TURN_S, _ISOLATED_TURN_S, _LEAD_IN_S, _NO_LEAD_IN_FROM_S = 2e-4, 5e-3, 3e-3, 0.1
_MAX_ROUNDS = 5000
# Further processes may take this many budgets to start. Two give too wide an interval.
_START_ALLOWANCE, _MIN_PROCESSES, _MAX_PROCESSES = 5, 3, 8


@dataclass(eq=False)
class Entry:
    """A candidate, and what is known so far. Its record takes the fields that they share."""

    name: str
    candidate: Callable[[], object] | Isolated
    #: Returns an output's error against the reference, or raises a mismatch.
    judge: Callable[[Any, Any], float]
    python: str | None = None
    #: What it is checked against, if not the contest's reference.
    reference: Any = NO_REFERENCE
    head_start: HeadStart | None = None
    counterpart: str | None = None
    size_bytes: int | None = None
    runner: LocalRunner | IsolatedRunner = field(init=False)
    folder: str = ""
    failure: Failure | None = None
    first_call_s: float | None = None
    call_s: float = math.inf
    error: float | None = None
    placement: str | None = None
    operators: dict[str, float] = field(default_factory=dict)
    loops: int = 1
    threads: int | None = None
    peak_memory_bytes: int | None = None
    samples: list[list[list[float]]] = field(default_factory=list)

    @property
    def isolated(self) -> bool:
        return isinstance(self.candidate, Isolated)

    def record(self) -> CandidateRecord:
        if not (failure := self.failure):
            shared = (f.name for f in fields(CandidateRecord) if hasattr(self, f.name))
            return CandidateRecord(status="ok", **{name: getattr(self, name) for name in shared})
        known: dict[str, Any] = {"placement": self.placement, "counterpart": self.counterpart}
        known["error"] = self.error if failure.status == "simulated" else None
        known["size_bytes"] = None if failure.status == "unavailable" else self.size_bytes
        return CandidateRecord(self.name, failure.status, failure.message, **known | failure.known)


@dataclass
class Contest:
    """The state of one comparison. ``run`` fills in its entries."""

    entries: list[Entry]
    reference: Any
    budget: float
    threads: int
    timeout: float | None
    #: With a reference, the first entry may fail like any other, and the next is the baseline.
    baseline_may_fail: bool = False
    #: Time every call alone, however short, so that each row has percentiles.
    single_calls: bool = False
    profile: bool = False
    #: Seconds that further processes may take to start, if not some budgets.
    start_allowance_s: float | None = None
    tell: Callable[[str], object] = str
    notes: list[str] = field(default_factory=list)
    _repeatable: bool = True
    _external: bool = False

    def run(self, processes: int | None) -> None:
        self._external = self.reference is not NO_REFERENCE
        with ExitStack() as folders:
            for entry in self.entries:
                if entry.head_start:
                    entry.head_start.settle()
                    entry.folder = entry.head_start.folder
                elif entry.isolated:
                    entry.folder = folders.enter_context(scratch())
            done, spent, total = 0, 0.0, 1
            while done < total:
                with ExitStack() as runners:
                    started = perf_counter()
                    self._start(runners, first=not done)
                    if not self._live:
                        return
                    if not done:
                        total = self._process_count(processes, perf_counter() - started)
                        self._choose_loops()
                    self.tell(f"timing, part {done + 1} of {total}")
                    share = (self.budget - spent) / (total - done)
                    spent += self._time(share, max(2, math.ceil(MIN_ROUNDS / total)))
                    done += 1
                    self._finish(last=done == total)

    @property
    def _live(self) -> list[Entry]:
        return [entry for entry in self.entries if entry.failure is None]

    @contextmanager
    def _attempt(self, entry: Entry) -> Iterator[None]:
        """A candidate that fails drops out. A baseline that fails ends the comparison."""
        try:
            yield
        except Failure as failure:
            if self.baseline_may_fail or entry is not self.entries[0]:
                entry.failure = failure
                if hasattr(entry, "runner"):
                    entry.runner.close()
            elif failure.status in ("unavailable", "simulated"):
                raise Unavailable(failure.message) from None
            else:
                message = f"the baseline {entry.name!r} gave no result: {failure.message}"
                raise BaselineError(message) from failure

    def _start(self, runners: ExitStack, first: bool) -> None:
        """Start, check and warm up each candidate, one at a time."""
        warm_up_s = min(0.05, self.budget / 50)
        # A user's own builds may not be safe side by side. Nothing is timed until all are done.
        together = any(e.head_start for e in self.entries) and len(self._live) <= usable_cpus()
        for entry in self._live if together else []:
            with self._attempt(entry):
                self._launch(entry, runners)
        for entry in self._live if together else []:
            with self._attempt(entry):
                entry.runner.ask(Stopwatch.peak_memory)  # Any request waits for the build.
        for entry in self._live:
            self.tell(f"starting {entry.name}")
            with self._attempt(entry):
                if not (entry.isolated or first):
                    continue
                if not together:
                    self._launch(entry, runners)
                self._check_first_call(entry, first)
                if entry.isolated:
                    entry.runner.ask(Stopwatch.forget_snapshot_memory)
                entry.call_s = min(entry.call_s, entry.runner.ask(Stopwatch.warm_up, warm_up_s))

    def _launch(self, entry: Entry, runners: ExitStack) -> None:
        if not isinstance(entry.candidate, Isolated):
            entry.runner = LocalRunner(entry.candidate)
            return
        waiting = entry.head_start.workers if entry.head_start else []
        started = waiting.pop() if waiting else None
        entry.runner = IsolatedRunner(
            entry.candidate, self.threads, entry.folder, self.timeout, entry.python, started
        )
        runners.callback(entry.runner.close)
        entry.runner.begin()

    def _check_first_call(self, entry: Entry, first: bool) -> None:
        baseline = self._live[0]
        seconds, output, placement = entry.runner.ask(Stopwatch.checked_call)
        if first:
            entry.first_call_s, entry.placement = seconds, str(placement) or None
        if self.reference is NO_REFERENCE:
            self.reference = output
            if output is None and len(self.entries) > 1:
                self.notes.append("The baseline returns None, so no values were checked.")
        try:
            self._check(entry, output)
        except Failure as failure:
            if entry is baseline and not first:
                advice = "seed its random numbers, so that every process computes the same"
                raise Failure("mismatch", f"{failure.message}; {advice}") from None
            raise
        finally:
            if entry is not baseline and not entry.isolated and not baseline.isolated:
                self._check_baseline_is_untouched(entry)
        if placement.simulated:
            raise Failure("simulated", "a simulator ran it, which shows its error but no speed")
        if entry.isolated:
            entry.runner.ask(Stopwatch.forget_snapshot_memory)  # Before the next check sees it.
        if entry is baseline and first and not self._still_right(baseline):
            self._repeatable = False
            self.notes.append(
                "The baseline's output changes from call to call, so only first calls were checked."
            )

    def _check(self, entry: Entry, output: Any) -> None:
        reference = self.reference if entry.reference is NO_REFERENCE else entry.reference
        entry.error = max(entry.error or 0.0, entry.judge(output, reference))

    def _still_right(self, entry: Entry) -> bool:
        output = entry.runner.ask(Stopwatch.checked_call).output
        try:
            self._check(entry, output)
        except Failure:
            return False
        return True

    def _check_baseline_is_untouched(self, entry: Entry) -> None:
        """Candidates in one process share memory, so one can corrupt the baseline's."""
        baseline = self.entries[0]
        if not self._repeatable:
            return
        with self._attempt(baseline):
            output = baseline.runner.ask(Stopwatch.checked_call).output
        try:
            self._check(baseline, output)
        except Failure as failure:
            message = f"it overwrote the baseline's inputs or buffer, whose {failure.message}"
            if self._external:
                raise BaselineError(f"candidate {entry.name!r}: {message}") from None
            self.reference = output  # Later candidates see the changed memory too.
            raise Failure("mismatch", message) from None

    def _process_count(self, asked: int | None, start_s: float) -> int:
        if not any(entry.isolated for entry in self._live):
            return 1
        if asked is not None:
            return asked
        allowance = self.start_allowance_s or _START_ALLOWANCE * self.budget
        early = [entry.head_start for entry in self._live if entry.head_start]
        further = allowance / (start_s + sum(each.import_s for each in early))
        waiting = min(allowance / start_s, sum(len(each.workers) for each in early))
        affordable = 1 + int(max(further, waiting))
        return min(affordable, _MAX_PROCESSES) if affordable >= _MIN_PROCESSES else 1

    def _choose_loops(self) -> None:
        # One rule for all: two like candidates either side of a threshold must be timed alike.
        if not self.single_calls and min(entry.call_s for entry in self._live) < _SINGLE_CALL_S:
            for entry in self._live:
                entry.loops = math.ceil(_LOOPED_SAMPLE_S / entry.call_s)

    def _time(self, seconds: float, min_rounds: int) -> float:
        """Run rounds for about ``seconds``, and return how long they took."""
        live = self._live
        turn_s, lead_in_s = _LOCAL_TURN_S, 0.0
        if any(entry.isolated for entry in live):
            turn_s = _ISOLATED_TURN_S
            if min(entry.call_s for entry in live) < _NO_LEAD_IN_FROM_S:
                lead_in_s = _LEAD_IN_S
        turn_s = max(turn_s, self.budget / (_MAX_ROUNDS * len(live)))
        for entry in live:
            entry.samples.append([])
        shuffler = random.Random()  # Its own generator: a study may seed the global one.
        start, rounds, elapsed = perf_counter(), 0, 0.0
        while self._live and (rounds < min_rounds or elapsed + elapsed / rounds / 2 < seconds):
            order = self._live
            shuffler.shuffle(order)
            for entry in order:
                with self._attempt(entry):
                    turn = entry.runner.ask(Stopwatch.turn, entry.loops, turn_s, lead_in_s)
                    entry.samples[-1].append(turn)
            rounds, elapsed = rounds + 1, perf_counter() - start
        return elapsed

    def _finish(self, last: bool) -> None:
        for entry in self._live:
            with self._attempt(entry):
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
                if self._repeatable:
                    self._check_again(entry)
            if self.profile and last and not entry.failure:
                try:
                    entry.operators = entry.runner.ask(Stopwatch.profile)
                except Failure as failure:
                    self.notes.append(f"{entry.name} could not be profiled: {failure.message}.")

    def _read_threads(self, entry: Entry) -> None:
        entry.threads = count = entry.runner.ask(Stopwatch.threads, entry.isolated)
        if count not in (None, self.threads):
            threads = "1 thread" if count == 1 else f"{count} threads"
            self.notes.append(f"{entry.name} ran on {threads}, though it was given {self.threads}.")

    def _check_again(self, entry: Entry) -> None:
        """A reused buffer or a cache can go wrong only after many calls."""
        output = entry.runner.ask(Stopwatch.checked_call).output
        try:
            self._check(entry, output)
        except Failure as failure:
            if entry is not self._live[0]:
                raise Failure("mismatch", f"after repeated calls, {failure.message}") from None
            self._repeatable = False
            self.notes.append(
                "The baseline's output drifted while it was timed, "
                "so only first calls were checked."
            )
