"""Find the finalists: the fastest configurations that keep enough of the model's quality."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

from benchbook._core import stats
from benchbook._core.errors import Failure
from benchbook._models.convert.formats import CALIBRATED
from benchbook._models.engines import RECIPES
from benchbook._models.tune.goal import Goal
from benchbook._models.tune.trials import Trial, TrialRunner

# A screening run has one process, and another process can be this many times as fast.
_PROCESS_VARIANCE = 1.1
_FINALISTS = 3
# Each trial in a screening run has the model in memory.
_SCREENED_TOGETHER = 4
# Compiling takes minutes. It is tried where this gain over the uncompiled engine would count.
_HOPED_COMPILER_GAIN = 1.5
_HOPED_GAIN_OF_INT8_OVER_BFLOAT16 = 1.5
# Each step of mixed precision keeps in float the fewest layers that make this share of the error.
_ERROR_SHARES = (0.5, 0.8, 0.95, 0.99)
_BUSY = "The machine was busy during the search, which may have dropped a better candidate."


@dataclass
class Search:
    """The held-out samples never rank a trial or pick a layer. They can only veto."""

    runner: TrialRunner
    goal: Goal
    #: The float model on all the threads.
    baseline: Trial
    held_out: list[int]
    #: Why nothing lossy may be chosen, if it may not.
    exact_only: str | None
    #: The sizes to try. There are none unless the search is for throughput.
    batch_sizes: list[int]

    trials: list[Trial] = field(default_factory=list)
    #: Those that meet the goal, the fastest first.
    finalists: list[Trial] = field(default_factory=list)
    #: The float model in other settings, where those may be its best. The final times these too.
    other_floats: list[Trial] = field(default_factory=list)
    layer_sensitivity: dict[str, float] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    #: Those that passed their screening run, and have not been checked on every sample.
    _unchecked: list[Trial] = field(default_factory=list)

    def run(self, first_trials: Sequence[Trial]) -> None:
        """Take the steps under "The search" in docs/tune.md, up to the final."""
        self._check_float(self.baseline)
        self.trials.append(self.baseline)

        compiled = _with_uncompiled_twins(first_trials)
        reserves = [trial for trial in first_trials if trial.is_reserve]
        self._try([trial for trial in first_trials if trial not in [*compiled, *reserves]])
        self._check_fastest_first()

        self._try(self._worth_trying(reserves))
        self._check_fastest_first()
        for trial, twin in compiled.items():
            if self._is_worth_compiling(trial, twin):
                self._try([trial])
                self._check_fastest_first()

        self._try_other_settings()

    @property
    def risk(self) -> float:
        """The risk of one held-out interval. Each lossy file tested is another chance to miss."""
        tested = [trial for trial in self.trials if trial.lossy and trial.held_out]
        files = {(trial.file.path, trial.batch) for trial in tested if trial.file}
        return stats.RISK / max(len(files), 1)

    def _try(self, trials: Sequence[Trial]) -> None:
        for trial in self._screen(trials):
            self._queue(trial)

    def _try_other_settings(self) -> None:
        """Vary the leader's threads and batch size, and those of the float model too.

        Otherwise a lossy engine could take the credit for a better setting.
        """
        of_leader = list(self._in_other_settings(self.finalists[0])) if self.finalists else []
        tried = {trial.name for trial in self.trials}
        of_leader = [trial for trial in of_leader if trial.name not in tried]
        of_float = list(self._in_other_settings(self.baseline))
        for trial in self._screen([*of_leader, *of_float]):
            if trial in of_float:
                self._add_float(trial)
            else:
                self._queue(trial)
        self._check_fastest_first()

    def _in_other_settings(self, trial: Trial) -> Iterator[Trial]:
        """The same file on half of its threads, on one, and at each other batch size."""
        for count in sorted({trial.threads // 2, 1} - {0, trial.threads}, reverse=True):
            label = f"{trial.label}, {count} {'thread' if count == 1 else 'threads'}"
            yield replace(trial, label=label, threads=count)
        for size in self.batch_sizes:
            if size != trial.batch:
                yield replace(trial, batch=size)

    def _screen(self, trials: Sequence[Trial]) -> list[Trial]:
        """Time trials briefly against the float model, and return those that gave a result."""
        self.trials += trials
        for trial in trials:
            if trial.works and not trial.file:  # Any other is known to be unavailable.
                try:
                    self.runner.write(trial)
                except Failure as failure:
                    trial.fail(failure)

        written = [trial for trial in trials if trial.works]
        for start in range(0, len(written), _SCREENED_TOGETHER):
            group = written[start : start + _SCREENED_TOGETHER]
            was_busy = self.runner.screen(self.baseline, group)
            if was_busy:  # Other work could flatter one trial, and so put a better one out.
                was_busy = self.runner.screen(self.baseline, group)
            if was_busy:
                self.notes.append(_BUSY)
        return [trial for trial in written if trial.works]

    def _queue(self, trial: Trial) -> None:
        """Queue a screened trial for the full check, if it could be shipped and is faster."""
        recipe = RECIPES.get(trial.engine_name)
        if not recipe:
            trial.dropped = "predict.py cannot run this engine"
        elif not recipe.int8_overflows and self._has_unsafe_int8(trial):
            trial.dropped = "predict.py could not tell on which CPUs this engine's int8 overflows"
        elif trial.lossy and self.exact_only:
            trial.dropped = self.exact_only
        elif trial.row["speedup_high"] <= 1 + stats.BAND:
            trial.dropped = "no faster than the float model"
        else:
            self._unchecked.append(trial)

    def _add_float(self, trial: Trial) -> None:
        """Add the float model in another setting to the final, unless it is clearly slower."""
        if trial.row["speedup_high"] * _PROCESS_VARIANCE < 1:
            trial.dropped = f"slower than {self.baseline.name}"
            return
        try:
            self._check_float(trial)
        except Failure as failure:
            trial.fail(failure)
            return
        self.other_floats.append(trial)

    def _check_float(self, trial: Trial) -> None:
        """Run the samples that its row reports on. If it is shipped, its folder runs them all."""
        self._judge_on(trial, held_out=True)
        self.runner.check(trial, trial.judged_on)

    def _has_unsafe_int8(self, trial: Trial) -> bool:
        on_cpu = getattr(trial.engine, "device", "cpu") == "cpu" and trial.engine.form != "pytorch"
        return on_cpu and self.runner.could_overflow_elsewhere(trial)

    def _worth_trying(self, reserves: list[Trial]) -> list[Trial]:
        """If plain int8 leads, a reserve can win only in another runtime that shows promise."""
        leader = self._leader()
        if leader.engine.form not in CALIBRATED or leader.float_layers:
            return reserves
        promising = [trial for trial in self.trials if self._shows_promise(trial)]
        runtimes = {_runtime(trial) for trial in promising} - {_runtime(leader)}
        hopeful = [trial for trial in reserves if _runtime(trial) in runtimes]
        skipped = [trial.label for trial in reserves if trial not in hopeful]
        if skipped:
            self.notes.append(
                f"Since {leader.label} passes, these were not tried, as they are usually slower: "
                f"{'; '.join(skipped)}. --engines names those to try."
            )
        return hopeful

    def _shows_promise(self, trial: Trial) -> bool:
        """Whether a trial in float32 or bfloat16 suggests that its runtime's int8 could lead."""
        if trial.engine.form != "onnx" or trial.row.get("verdict") != "faster":
            return False
        if trial.lossy:
            return not self._is_outrun(_HOPED_GAIN_OF_INT8_OVER_BFLOAT16 * _speedup(trial))
        return bool(trial.row["speedup_low"] > _PROCESS_VARIANCE)

    def _is_worth_compiling(self, trial: Trial, uncompiled: Trial) -> bool:
        if not uncompiled.works:
            return True
        if not self._is_outrun(_HOPED_COMPILER_GAIN * uncompiled.row["speedup"]):
            return True
        self.notes.append(
            f"{trial.label} was not tried: {_HOPED_COMPILER_GAIN:g} times the speed of "
            f"{uncompiled.label} would not win. --engines {trial.label} alone tries it."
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

            baseline = self.baseline
            has_first_settings = trial.threads == baseline.threads and trial.batch == baseline.batch
            if not trial.dropped:
                self.finalists.append(trial)
                self.finalists.sort(key=_speedup, reverse=True)
            elif trial.engine.form == "onnx-int8" and has_first_settings:
                self._try_smaller_batches(trial)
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
        """Where a trial misses the goal, or None if it meets it everywhere."""
        search_samples = self.runner.search_samples
        screened = trial.judged_on
        saw_whole_search = len(screened) == len(search_samples)
        if saw_whole_search or self.goal.is_surely_missed(trial.outputs, screened):
            miss = self._miss(trial, screened, "the search", is_final=False)
            if miss:
                return miss

        self.runner.check(trial, search_samples + self.held_out)
        self._judge_on(trial, held_out=False)
        miss = self._miss(trial, search_samples, "the search", is_final=False)
        if miss:
            return miss
        self._judge_on(trial, held_out=True)
        miss = self._miss(trial, self.held_out, "the held-out samples")
        if miss:
            return miss
        return self._miss(trial, search_samples + self.held_out, "all the samples together")

    def _miss(
        self, trial: Trial, numbers: Sequence[int], where: str, is_final: bool = True
    ) -> str | None:
        shortfall = self.goal.shortfall(trial.outputs, numbers, is_final) if trial.lossy else None
        return f"{shortfall} in {where}" if shortfall else None

    def _judge_on(self, trial: Trial, held_out: bool) -> None:
        """Have a trial's row report on one half. Without a held-out half, that is the search's."""
        trial.held_out = held_out and bool(self.held_out)
        trial.judged_on = self.held_out if trial.held_out else self.runner.search_samples

    def _try_smaller_batches(self, failed: Trial) -> None:
        """Dynamic int8 rounds a whole batch with one scale, so it is more exact in a small one."""
        if failed.is_static or failed.float_layers:
            return
        smaller = [size for size in self.batch_sizes if size < (failed.batch or 1)]
        self._try([replace(failed, batch=size) for size in smaller])

    def _try_more_layers_in_float(self, failed: Trial) -> None:
        """Try mixed precision: int8 with its most sensitive layers kept in float."""
        if not self.layer_sensitivity:
            try:
                self.layer_sensitivity = self.runner.layer_sensitivity(failed.is_static)
            except Failure as failure:
                note = f"The layers that int8 hurts could not be found: {failure.message}."
                self.notes.append(note)
        count = _next_layer_count(self.layer_sensitivity, len(failed.float_layers))
        if count is None:
            return
        layers = tuple(self.layer_sensitivity)[:count]
        label = (
            f"{failed.engine_name}, {count} {'operator' if count == 1 else 'operators'} in float"
        )
        self._try([replace(failed, label=label, float_layers=layers, file=None)])


def _speedup(trial: Trial) -> float:
    return float(trial.row["speedup"])


def _runtime(trial: Trial) -> str | None:
    recipe = RECIPES.get(trial.engine_name)
    return recipe.runtime if recipe else None


def _with_uncompiled_twins(trials: Sequence[Trial]) -> dict[Trial, Trial]:
    """Each trial that must compile, with the trial that runs the same engine uncompiled."""
    by_engine = {trial.engine_name: trial for trial in trials}
    twins = {}
    for trial in trials:
        recipe = RECIPES.get(trial.engine_name)
        if trial.works and recipe and recipe.compiles in by_engine:
            twins[trial] = by_engine[recipe.compiles]
    return twins


def _next_layer_count(sensitivity: dict[str, float], tried: int) -> int | None:
    """How many layers to keep in float next. Keeping all of them would give the float model."""
    running_totals = list(itertools.accumulate(sensitivity.values()))
    for share in _ERROR_SHARES:
        count = 1 + sum(total < share * running_totals[-1] for total in running_totals)
        if tried < count < len(running_totals):
            return count
    return None
