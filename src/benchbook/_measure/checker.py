"""Hold each candidate to the right output, and to the work that was asked for."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from benchbook._core.errors import BaselineError, Failure, Unavailable
from benchbook._measure.candidate import NO_REFERENCE, Candidate
from benchbook._measure.check.snapshot import snapshot
from benchbook._measure.check.values import has_nan
from benchbook._measure.stopwatch import Stopwatch


class OutputChecker:
    """Checks a comparison's candidates before and after their timing, and drops those that fail.

    Without a ``reference``, the baseline's first output is the reference. With
    ``baseline_may_fail``, the first candidate can drop out like any other, and the next is then the
    baseline. ``copy`` turns an output into what the candidates' checks take.
    """

    def __init__(
        self,
        candidates: list[Candidate],
        reference: Any = NO_REFERENCE,
        baseline_may_fail: bool = False,
        copy: Callable[[Any], Any] = snapshot,
    ) -> None:
        self.candidates = candidates
        #: What the reader of the result should know about the checks.
        self.notes: list[str] = []
        self._reference = reference
        self._reference_was_given = reference is not NO_REFERENCE
        self._baseline_may_fail = baseline_may_fail
        self._copy = copy
        self._outputs_repeat = True

    @property
    def live(self) -> list[Candidate]:
        """The candidates that have not failed. The first is the baseline."""
        return [candidate for candidate in self.candidates if candidate.failure is None]

    @contextmanager
    def attempt(self, candidate: Candidate) -> Iterator[None]:
        """A candidate that fails within this drops out. A baseline ends the comparison."""
        try:
            yield
        except Failure as failure:
            if self._baseline_may_fail or candidate is not self.candidates[0]:
                candidate.failure = failure
                if hasattr(candidate, "runner"):
                    candidate.runner.close()
            elif failure.status in ("unavailable", "simulated"):
                raise Unavailable(failure.message) from None
            else:
                message = f"the baseline {candidate.name!r} gave no result: {failure.message}"
                raise BaselineError(message) from failure

    def check_first_call(self, candidate: Candidate) -> None:
        """Check a candidate's very first call: its output, and that it does the whole work."""
        baseline = self.live[0]
        runner = candidate.runner
        runner.ask(Stopwatch.watch_inputs)
        self._forget_memory(candidate)
        seconds, output, placement = runner.ask(Stopwatch.checked_call, self._copy)
        candidate.first_call_s = seconds
        candidate.placement = str(placement) or None
        if self._reference is NO_REFERENCE:
            self._adopt_as_reference(output)

        try:
            self._note(candidate, runner.ask(Stopwatch.audit_inputs))
            self._compare(candidate, output)
        finally:
            shares_memory = not candidate.isolated and not baseline.isolated
            if shares_memory and candidate is not baseline:
                self._check_baseline_is_untouched(candidate)
        if placement.simulated:
            raise Failure("simulated", "a simulator ran it, which shows its error but no speed")

        self._time_lazy_results(candidate, seconds)
        self._note(candidate, runner.ask(Stopwatch.require_compiled))
        self._forget_memory(candidate)  # Before the next check sees it.
        if candidate is baseline:
            self._check_baseline_repeats(baseline)
            self._forget_memory(candidate)

    def check_new_process(self, candidate: Candidate) -> None:
        """Check a candidate's first call in a further process."""
        if candidate.lazy_types:
            candidate.runner.ask(Stopwatch.read_lazy_results, candidate.lazy_types)
        output = self._call(candidate)
        try:
            self._compare(candidate, output)
        except Failure as failure:
            if candidate is not self.live[0]:
                raise
            advice = "seed its random numbers, so that every process computes the same"
            raise Failure("mismatch", f"{failure.message}; {advice}") from None
        self._forget_memory(candidate)

    def check_after_timing(self, candidate: Candidate) -> None:
        """Check once more, since a reused buffer or a cache can go wrong only after many calls."""
        self._note(candidate, candidate.runner.ask(Stopwatch.require_compiled))
        if not self._outputs_repeat:
            return
        output = self._call(candidate)
        try:
            self._compare(candidate, output)
        except Failure as failure:
            if candidate is not self.live[0]:
                raise Failure("mismatch", f"after repeated calls, {failure.message}") from None
            self._trust_only_first_calls("drifted while it was timed")

    def _adopt_as_reference(self, output: Any) -> None:
        self._reference = output
        if output is None and len(self.candidates) > 1:
            self.notes.append("The baseline returns None, so no values were checked.")

    def _call(self, candidate: Candidate) -> Any:
        return candidate.runner.ask(Stopwatch.checked_call, self._copy).output

    def _compare(self, candidate: Candidate, output: Any) -> None:
        """Raise a mismatch, or else keep the candidate's largest error so far."""
        assert candidate.check
        has_own_reference = candidate.reference is not NO_REFERENCE
        reference = candidate.reference if has_own_reference else self._reference
        error = candidate.check(output, reference)
        if error is not None:
            candidate.error = max(candidate.error or 0.0, error)

    def _time_lazy_results(self, candidate: Candidate, first_call_s: float) -> None:
        """If the output does its work only when it is read, make that reading part of a call."""
        reading_s_by_type = candidate.runner.ask(Stopwatch.find_lazy)
        if not reading_s_by_type:
            return
        candidate.lazy_types = list(reading_s_by_type)
        candidate.first_call_s = first_call_s + sum(reading_s_by_type.values())
        candidate.runner.ask(Stopwatch.read_lazy_results, candidate.lazy_types)
        types = " and ".join(candidate.lazy_types)
        self._note(candidate, f"it returns a lazy {types}, so computing that is timed")

    def _check_baseline_repeats(self, baseline: Candidate) -> None:
        output = self._call(baseline)
        if has_nan(output):
            self.notes.append(
                "The reference holds NaN, which outputs must have in the same places."
            )
        try:
            self._compare(baseline, output)
        except Failure:
            self._trust_only_first_calls("changes from call to call")

    def _check_baseline_is_untouched(self, candidate: Candidate) -> None:
        """Candidates in one process share memory, so one can corrupt the baseline's."""
        if not self._outputs_repeat:
            return
        baseline = self.candidates[0]
        with self.attempt(baseline):
            output = self._call(baseline)
        try:
            self._compare(baseline, output)
        except Failure as failure:
            message = f"it overwrote the baseline's inputs or buffer, whose {failure.message}"
            if self._reference_was_given:
                raise BaselineError(f"candidate {candidate.name!r}: {message}") from None
            self._reference = output  # Later candidates see the changed memory too.
            raise Failure("mismatch", message) from None

    def _trust_only_first_calls(self, cause: str) -> None:
        self._outputs_repeat = False
        self.notes.append(f"The baseline's output {cause}, so only first calls were checked.")

    def _note(self, candidate: Candidate, text: str | None) -> None:
        note = f"{candidate.name}: {text}."
        if text and note not in self.notes:
            self.notes.append(note)

    def _forget_memory(self, candidate: Candidate) -> None:
        """Keep the check's copies out of the candidate's peak memory."""
        if candidate.isolated:
            candidate.runner.ask(Stopwatch.forget_snapshot_memory)
