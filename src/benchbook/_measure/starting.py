"""Start each candidate of a comparison, check its first call, and warm it up."""

from contextlib import ExitStack
from time import perf_counter

from benchbook._core.log import stage
from benchbook._core.threads import usable_cpus
from benchbook._measure.candidate import Candidate
from benchbook._measure.checker import OutputChecker
from benchbook._measure.runners import Isolated, IsolatedRunner, LocalRunner
from benchbook._measure.stopwatch import Stopwatch
from benchbook._measure.timing import Timing
from benchbook._process.cleanup import scratch

_LONGEST_WARM_UP_S = 0.05


class Starter:
    """Gives each isolated candidate one fresh process after another.

    A candidate keeps its folder from process to process, so that it compiles only once.
    """

    def __init__(self, checker: OutputChecker, timing: Timing, folders: ExitStack) -> None:
        self._checker = checker
        self._timeout = timing.timeout
        self._warm_up_s = min(_LONGEST_WARM_UP_S, timing.seconds / 50)
        self._starts = 0
        self._folders = {
            candidate: folders.enter_context(scratch())
            for candidate in checker.live
            if candidate.isolated
        }

    def start_all(self, processes: ExitStack) -> float:
        """Get every live candidate ready to be timed. Closing ``processes`` ends their processes.

        It returns the seconds that it would take to start those that are left again.
        """
        candidates = self._checker.live
        if self._starts % 2:  # The process that starts first tends to be a little slower.
            candidates.reverse()

        started = perf_counter()
        isolated = [candidate for candidate in candidates if candidate.isolated]
        batch_size = usable_cpus()
        for first in range(0, len(isolated), batch_size):
            self._launch(isolated[first : first + batch_size], processes)
        start_s = perf_counter() - started

        for candidate in candidates:
            is_running_already = self._starts > 0 and not candidate.isolated
            if candidate.failure or is_running_already:
                continue
            started = perf_counter()
            with stage(f"checking {candidate.name}"), self._checker.attempt(candidate):
                self._check_and_warm_up(candidate)
            if candidate.isolated and not candidate.failure:
                start_s += perf_counter() - started
        self._starts += 1
        return start_s

    def _launch(self, candidates: list[Candidate], processes: ExitStack) -> None:
        """Start these processes side by side, and wait for them all."""
        names = " and ".join(candidate.name for candidate in candidates)
        with stage(f"starting {names}"):
            launched = {}
            for candidate in candidates:
                with self._checker.attempt(candidate):
                    launched[candidate] = self._begin(candidate, processes)
            for candidate, runner in launched.items():
                with self._checker.attempt(candidate):
                    runner.wait()

    def _begin(self, candidate: Candidate, processes: ExitStack) -> IsolatedRunner:
        assert isinstance(candidate.work, Isolated)
        folder = self._folders[candidate]
        runner = IsolatedRunner(
            candidate.work, candidate.threads, folder, self._timeout, candidate.python
        )
        candidate.runner = runner
        processes.callback(runner.close)
        runner.begin(and_build=candidate.builds_concurrently)
        return runner

    def _check_and_warm_up(self, candidate: Candidate) -> None:
        if not isinstance(candidate.work, Isolated):
            assert candidate.work is not None
            candidate.runner = LocalRunner(candidate.work)
        if self._starts == 0:
            self._checker.check_first_call(candidate)
        else:
            self._checker.check_new_process(candidate)
        call_s = candidate.runner.ask(Stopwatch.warm_up, self._warm_up_s)
        candidate.call_s = min(candidate.call_s, call_s)
