"""Hold each candidate to the right answer, and to the work that was asked for."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from benchbook._core.check import has_nan
from benchbook._core.errors import BaselineError, Failure, Unavailable
from benchbook._core.snapshot import snapshot
from benchbook._measure.entry import NO_REFERENCE, Entry
from benchbook._measure.timing import Stopwatch


@dataclass
class Referee:
    entries: list[Entry]
    reference: Any
    #: With a reference, the first entry may fail like any other, and the next is the baseline.
    baseline_may_fail: bool = False
    #: Makes of an output what the entries' judges take.
    copy: Callable[[Any], Any] = snapshot
    notes: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        self._external, self._repeatable = self.reference is not NO_REFERENCE, True

    @property
    def live(self) -> list[Entry]:
        return [entry for entry in self.entries if entry.failure is None]

    @contextmanager
    def attempt(self, entry: Entry) -> Iterator[None]:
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

    def admit(self, entry: Entry) -> None:
        """Check a candidate's very first call."""
        baseline = self.live[0]
        entry.runner.ask(Stopwatch.watch_inputs)
        self._forget_memory(entry)
        seconds, output, placement = entry.runner.ask(Stopwatch.checked_call, self.copy)
        entry.first_call_s, entry.placement = seconds, str(placement) or None
        if self.reference is NO_REFERENCE:
            self.reference = output
            if output is None and len(self.entries) > 1:
                self.notes.append("The baseline returns None, so no values were checked.")
        try:
            self._note(entry, entry.runner.ask(Stopwatch.audit_inputs))
            self._check(entry, output)
        finally:
            if entry is not baseline and not entry.isolated and not baseline.isolated:
                self._check_baseline_is_untouched(entry)
        if placement.simulated:
            raise Failure("simulated", "a simulator ran it, which shows its error but no speed")
        if lazy := entry.runner.ask(Stopwatch.find_lazy):
            entry.lazy, entry.first_call_s = list(lazy), seconds + sum(lazy.values())
            entry.runner.ask(Stopwatch.compute, entry.lazy)
            self._note(entry, f"it returns a lazy {' and '.join(lazy)}, so computing that is timed")
        self._note(entry, entry.runner.ask(Stopwatch.require_compiled))
        self._forget_memory(entry)  # Before the next check sees it.
        if entry is baseline:
            self._examine_baseline(baseline)
            self._forget_memory(entry)

    def readmit(self, entry: Entry) -> None:
        """Check the first call in a further process."""
        if entry.lazy:
            entry.runner.ask(Stopwatch.compute, entry.lazy)
        output = self._output(entry)
        try:
            self._check(entry, output)
        except Failure as failure:
            if entry is not self.live[0]:
                raise
            advice = "seed its random numbers, so that every process computes the same"
            raise Failure("mismatch", f"{failure.message}; {advice}") from None
        self._forget_memory(entry)

    def check_again(self, entry: Entry) -> None:
        """A reused buffer or a cache can go wrong only after many calls."""
        self._note(entry, entry.runner.ask(Stopwatch.require_compiled))
        if not self._repeatable:
            return
        output = self._output(entry)
        try:
            self._check(entry, output)
        except Failure as failure:
            if entry is not self.live[0]:
                raise Failure("mismatch", f"after repeated calls, {failure.message}") from None
            self._trust_first_calls("drifted while it was timed")

    def _output(self, entry: Entry) -> Any:
        return entry.runner.ask(Stopwatch.checked_call, self.copy).output

    def _check(self, entry: Entry, output: Any) -> None:
        reference = self.reference if entry.reference is NO_REFERENCE else entry.reference
        if (error := entry.judge(output, reference)) is not None:
            entry.error = max(entry.error or 0.0, error)

    def _examine_baseline(self, baseline: Entry) -> None:
        output = self._output(baseline)
        if has_nan(output):
            self.notes.append(
                "The reference holds NaN, which outputs must have in the same places."
            )
        try:
            self._check(baseline, output)
        except Failure:
            self._trust_first_calls("changes from call to call")

    def _check_baseline_is_untouched(self, entry: Entry) -> None:
        """Candidates in one process share memory, so one can corrupt the baseline's."""
        baseline = self.entries[0]
        if not self._repeatable:
            return
        with self.attempt(baseline):
            output = self._output(baseline)
        try:
            self._check(baseline, output)
        except Failure as failure:
            message = f"it overwrote the baseline's inputs or buffer, whose {failure.message}"
            if self._external:
                raise BaselineError(f"candidate {entry.name!r}: {message}") from None
            self.reference = output  # Later candidates see the changed memory too.
            raise Failure("mismatch", message) from None

    def _trust_first_calls(self, cause: str) -> None:
        self._repeatable = False
        self.notes.append(f"The baseline's output {cause}, so only first calls were checked.")

    def _note(self, entry: Entry, text: str | None) -> None:
        if text and (note := f"{entry.name}: {text}.") not in self.notes:
            self.notes.append(note)

    def _forget_memory(self, entry: Entry) -> None:
        if entry.isolated:
            entry.runner.ask(Stopwatch.forget_snapshot_memory)
