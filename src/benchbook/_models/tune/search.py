"""Find the finalists: the fastest configurations that keep enough of the answers."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from benchbook._core import stats
from benchbook._core.errors import Failure
from benchbook._models.engines import RECIPES
from benchbook._models.quality.tally import Tally
from benchbook._models.quality.task import Task
from benchbook._models.tune.trials import Trial, TrialRunner
from benchbook._report.units import percent

# A screening run has one process, and another process can be this many times as fast.
_PROCESS_VARIANCE = 1.1
_FINALISTS = 3
# A screening run checks as many samples as the reference computes in this time, or at least 8.
_SCREENING_CHECK_S = 0.5
_MIN_SCREENING_SAMPLES = 8
# Compiling takes minutes. It is tried where this gain over the uncompiled engine would count.
_HOPED_COMPILER_GAIN = 1.5
# Each step of mixed precision keeps in float the fewest layers that make this share of the error.
_ERROR_SHARES = (0.5, 0.8, 0.95, 0.99)
_BUSY = "The machine was busy during the search, which may have dropped a better candidate."


@dataclass
class Search:
    """The held-out samples never rank a trial or pick a layer. They can only veto."""

    runner: TrialRunner
    task: Task
    #: The float model on all the threads.
    baseline: Trial
    held_out: list[int]
    #: The share of the answers that must stay.
    goal: float
    #: Why nothing lossy may be chosen, if it may not.
    exact_only: str | None

    trials: list[Trial] = field(default_factory=list)
    #: Those that keep enough answers, the fastest first.
    finalists: list[Trial] = field(default_factory=list)
    #: The float model on fewer threads, where that may be its best. The final times these too.
    other_floats: list[Trial] = field(default_factory=list)
    layer_sensitivity: dict[str, float] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    #: Those that passed their screening run, and have not been checked on every sample.
    _unchecked: list[Trial] = field(default_factory=list)

    def run(self, first_trials: Sequence[Trial]) -> None:
        """Take the steps under "The search" in docs/tune.md, up to the final."""
        self.runner.check_every_sample(self.baseline)
        self._set_agreement(self.baseline, held_out=True)
        self.trials.append(self.baseline)

        compiled = _with_uncompiled_twins(first_trials)
        for trial in first_trials:
            if trial not in compiled:
                self._try(trial)
        self._check_fastest_first()

        for trial, twin in compiled.items():
            if self._is_worth_compiling(trial, twin):
                self._try(trial)
                self._check_fastest_first()

        if self.finalists:
            for trial in _on_fewer_threads(self.finalists[0]):
                self._try(trial)
            self._check_fastest_first()
        # Otherwise a lossy engine on fewer threads could take the credit for the thread count.
        for trial in _on_fewer_threads(self.baseline):
            self._try_float(trial)

    @property
    def risk(self) -> float:
        """The risk of one held-out interval. Each lossy file tested is another chance to miss."""
        tested = [trial for trial in self.trials if trial.lossy and trial.held_out]
        files = {(trial.engine_name, trial.float_layers) for trial in tested}
        return stats.RISK / max(len(files), 1)

    def tally(self, trial: Trial, numbers: Sequence[int]) -> Tally:
        """How many of the answers for these samples stay."""
        return self.task.tally(trial.outputs, sorted(numbers))

    def _try(self, trial: Trial) -> None:
        """Screen a trial, and queue it for the full check if it could be shipped and is faster."""
        if not self._screen(trial):
            return
        recipe = RECIPES.get(trial.engine_name)
        if not recipe:
            trial.dropped = "predict.py cannot run this engine"
        elif not recipe.can_guard_int8 and self._has_unsafe_int8(trial):
            trial.dropped = "predict.py could not tell on which CPUs this engine's int8 overflows"
        elif trial.lossy and self.exact_only:
            trial.dropped = self.exact_only
        elif trial.row["speedup_high"] <= 1 + stats.BAND:
            trial.dropped = "no faster than the float model"
        else:
            self._unchecked.append(trial)

    def _try_float(self, trial: Trial) -> None:
        """Add the float model on fewer threads to the final, unless it is clearly slower."""
        if not self._screen(trial):
            return
        if trial.row["speedup_high"] * _PROCESS_VARIANCE < 1:
            trial.dropped = f"slower than {self.baseline.name}"
            return
        try:
            self.runner.check_every_sample(trial)
        except Failure as failure:
            trial.fail(failure)
            return
        self._set_agreement(trial, held_out=True)
        self.other_floats.append(trial)

    def _screen(self, trial: Trial) -> bool:
        """Time a trial briefly against the float model, and say whether it gave a result."""
        self.trials.append(trial)
        if not trial.works:  # It is known to be unavailable.
            return False
        try:
            if not trial.file:
                self.runner.write(trial)
        except Failure as failure:
            trial.fail(failure)
            return False

        affordable = int(_SCREENING_CHECK_S / self.runner.model.call_s)
        checked = self.runner.some_samples(max(affordable, _MIN_SCREENING_SAMPLES))
        screening = self.runner.screen(self.baseline, trial, checked)
        if screening.busy:  # Other work could flatter this trial, and so put a better one out.
            screening = self.runner.screen(self.baseline, trial, checked)
        if screening.busy:
            self.notes.append(_BUSY)
        trial.screening = screening
        if trial.works:
            trial.tally = self.tally(trial, checked)
        return trial.works

    def _has_unsafe_int8(self, trial: Trial) -> bool:
        on_cpu = getattr(trial.engine, "device", "cpu") == "cpu" and trial.engine.form != "pytorch"
        return on_cpu and self.runner.could_overflow_elsewhere(trial)

    def _is_worth_compiling(self, trial: Trial, uncompiled: Trial) -> bool:
        if not uncompiled.works:
            return True
        if not self._is_outrun(_HOPED_COMPILER_GAIN * uncompiled.row["speedup"]):
            return True
        self.notes.append(
            f"{trial.name} was not tried: {_HOPED_COMPILER_GAIN:g} times the speed of "
            f"{uncompiled.name} would not win. --engines {trial.name} alone tries it."
        )
        return False

    def _check_fastest_first(self) -> None:
        """Check the queued trials on every sample, until the rest are too slow to matter."""
        while self._unchecked:
            trial = max(self._unchecked, key=_speedup)
            self._unchecked.remove(trial)
            if self._is_outrun(_speedup(trial)):
                trial.dropped = f"slower than {self._leader().name}"
                continue
            try:
                trial.dropped = self._shortfall(trial)
            except Failure as failure:
                trial.fail(failure)
                continue

            if not trial.dropped:
                self.finalists.append(trial)
                self.finalists.sort(key=_speedup, reverse=True)
            elif trial.engine.form == "onnx-int8" and trial.threads == self.baseline.threads:
                self._try_more_layers_in_float(trial)

    def _leader(self) -> Trial:
        return self.finalists[0] if self.finalists else self.baseline

    def _is_outrun(self, speedup: float) -> bool:
        """Whether this is clearly behind the leader, or behind enough finalists to fill a final."""
        if speedup * _PROCESS_VARIANCE < self._leader().row["speedup_low"]:
            return True
        has_enough = len(self.finalists) >= _FINALISTS
        return has_enough and speedup < _speedup(self.finalists[_FINALISTS - 1])

    def _shortfall(self, trial: Trial) -> str | None:
        """Where a trial keeps too few of the answers, or None if it keeps enough everywhere."""
        screened = trial.tally
        assert screened
        search_samples = self.runner.search_samples
        saw_whole_search = len(screened.counts) == len(search_samples)
        is_sure = saw_whole_search or screened.interval().high < self.goal
        if is_sure and self._falls_short(trial, screened):
            return _too_few(screened, "the search")

        self.runner.check_every_sample(trial)
        in_search = self._set_agreement(trial, held_out=False)
        if self._falls_short(trial, in_search):
            return _too_few(in_search, "the search")
        held_out = self._set_agreement(trial, held_out=True)
        if self._falls_short(trial, held_out):
            return _too_few(held_out, "the held-out samples")
        together = self.tally(trial, search_samples + self.held_out)
        if self._falls_short(trial, together):
            return _too_few(together, "all the samples together")
        return None

    def _falls_short(self, trial: Trial, tally: Tally) -> bool:
        return trial.lossy and tally.share < self.goal - 1e-12

    def _set_agreement(self, trial: Trial, held_out: bool) -> Tally:
        """Give a trial its agreement on one half. Without a held-out half, that is the search's."""
        trial.held_out = held_out and bool(self.held_out)
        numbers = self.held_out if trial.held_out else self.runner.search_samples
        trial.tally = self.tally(trial, numbers)
        return trial.tally

    def _try_more_layers_in_float(self, failed: Trial) -> None:
        """Try mixed precision: int8 with its most sensitive layers kept in float."""
        if not self.layer_sensitivity:
            try:
                self.layer_sensitivity = self.runner.layer_sensitivity()
            except Failure as failure:
                note = f"The layers that int8 hurts could not be found: {failure.message}."
                self.notes.append(note)
        count = _next_layer_count(self.layer_sensitivity, len(failed.float_layers))
        if count is None:
            return
        layers = tuple(self.layer_sensitivity)[:count]
        name = f"{failed.engine_name}, {count} {'layer' if count == 1 else 'layers'} in float"
        self._try(Trial(name, failed.engine_name, failed.engine, failed.threads, layers))


def _speedup(trial: Trial) -> float:
    return float(trial.row["speedup"])


def _too_few(tally: Tally, where: str) -> str:
    return f"it keeps {percent(tally.share)} of the {tally.unit} in {where}"


def _with_uncompiled_twins(trials: Sequence[Trial]) -> dict[Trial, Trial]:
    """Each trial that must compile, with the trial that runs the same engine uncompiled."""
    by_name = {trial.name: trial for trial in trials}
    twins = {}
    for trial in trials:
        recipe = RECIPES.get(trial.engine_name)
        if trial.works and recipe and recipe.compiles in by_name:
            twins[trial] = by_name[recipe.compiles]
    return twins


def _on_fewer_threads(trial: Trial) -> Iterator[Trial]:
    """The same file on half of its threads, and on one."""
    for count in sorted({trial.threads // 2, 1} - {0, trial.threads}, reverse=True):
        name = f"{trial.name}, {count} {'thread' if count == 1 else 'threads'}"
        yield Trial(name, trial.engine_name, trial.engine, count, trial.float_layers, trial.file)


def _next_layer_count(sensitivity: dict[str, float], tried: int) -> int | None:
    """How many layers to keep in float next. Keeping all of them would give the float model."""
    running_totals = list(itertools.accumulate(sensitivity.values()))
    for share in _ERROR_SHARES:
        count = 1 + sum(total < share * running_totals[-1] for total in running_totals)
        if tried < count < len(running_totals):
            return count
    return None
