"""Find the finalists: the fastest configurations that keep enough of the answers."""

import itertools
import random
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

from benchbook._core import stats
from benchbook._core.errors import Failure
from benchbook._engines import RECIPES
from benchbook._models.mix import sizes
from benchbook._models.tally import Tally
from benchbook._models.task import ENOUGH, Task
from benchbook._report.units import percent
from benchbook._tune.trials import Bench, Trial

# A heat has one process, whose luck can be this much.
_LUCK = 1.1
_FINALISTS = 3
# A heat checks about this much of the reference's work, but no fewer feeds than this.
_GLIMPSE_S, _GLIMPSE = 0.5, 8
# Compiling takes minutes. It is tried where this gain over the uncompiled engine would count.
_COMPILING = 1.5
# Each step of a rescue spares the fewest layers that leave this share of the harm.
_LEFT = (0.5, 0.2, 0.05, 0.01)
_BUSY = "The machine was busy during the search, which may have dropped a better candidate."


class _Lead(NamedTuple):
    """Something to follow up, unless the speed-up that it promises is already beaten."""

    hope: float
    follow: Callable[[], object]
    drop: Callable[[str], object]


def halves(task: Task) -> tuple[list[int], list[int]]:
    """The feeds to search on and those to hold out, each with the same mix of sizes.

    A query's passages stay together, unless the queries are too few to share out.
    """
    shuffler, size = random.Random(0), sizes(task.facts.shapes)
    by_query = task.queries and len(set(task.queries)) >= ENOUGH
    groups = defaultdict[object, list[int]](list)
    for number in range(len(size)):
        groups[task.queries[number] if task.queries and by_query else number].append(number)
    ordered = sorted(groups.values(), key=lambda g: (sum(size[n] for n in g), shuffler.random()))
    neighbours = [ordered[start : start + 2] for start in range(0, len(ordered), 2)]
    pairs = [shuffler.sample(pair, len(pair)) for pair in neighbours]
    shuffler.shuffle(pairs)
    search = [number for pair in pairs for number in pair[0]]
    held_out = [number for pair in pairs if pair[1:] for number in pair[1]]
    return search, held_out


@dataclass
class Search:
    """The held-out feeds never rank a trial or pick a layer. They can only veto."""

    bench: Bench
    task: Task
    held_out: list[int]
    goal: float
    #: Why nothing lossy may be chosen, if it may not.
    exact_only: str | None
    trials: list[Trial] = field(default_factory=list)
    finalists: list[Trial] = field(default_factory=list)
    #: The float model on fewer threads, where that may be its best. The final times these too.
    other_floats: list[Trial] = field(default_factory=list)
    harm: dict[str, float] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    _leads: list[_Lead] = field(default_factory=list)

    def run(self, baseline: Trial, others: Sequence[Trial]) -> None:
        self._baseline = baseline
        self.bench.evaluate(baseline)
        self._score(baseline, held_out=True)
        self.trials.append(baseline)
        waiting = {t: recipe.after for t in others if (recipe := RECIPES.get(t.engine_name))}
        names = {trial.name: trial for trial in others}
        for trial in sorted(others, key=lambda trial: waiting.get(trial) in names):
            first = names.get(waiting.get(trial) or "")
            if first and not trial.heat and first.row["status"] == "ok":
                untried = partial(self._untried, trial, first)
                self._leads.append(
                    _Lead(_COMPILING * first.row["speedup"], partial(self._try, trial), untried)
                )
            else:
                self._try(trial)
        self._follow_leads()
        if self.finalists:
            for trial in _on_fewer_threads(self.finalists[0]):
                self._try(trial)
            self._follow_leads()
        for trial in _on_fewer_threads(baseline):
            self._try_float(trial)

    @property
    def risk(self) -> float:
        """Each lossy file that meets the held-out feeds is another chance to be lucky on them."""
        files = {t.engine_name + str(t.spared) for t in self.trials if t.lossy and t.held_out}
        return stats.RISK / max(len(files), 1)

    def tally(self, trial: Trial, numbers: Sequence[int]) -> Tally:
        return self.task.tally(trial.outputs, sorted(numbers))

    def _try_float(self, trial: Trial) -> None:
        """Or a lossy engine on fewer threads could take the credit for the thread count."""
        if not self._screen(trial):
            return
        if trial.row["speedup_high"] * _LUCK < 1:
            trial.dropped = f"slower than {self._baseline.name}"
            return
        try:
            self.bench.evaluate(trial)
        except Failure as failure:
            trial.fail(failure)
            return
        self._score(trial, held_out=True)
        self.other_floats.append(trial)

    def _screen(self, trial: Trial) -> bool:
        """Time it briefly against the float model, and say whether it gave a result."""
        self.trials.append(trial)
        if trial.heat:  # It is known to be unavailable.
            return False
        seen = self.bench.spread(max(int(_GLIMPSE_S / self.bench.facts.call_s), _GLIMPSE))
        try:
            if not trial.form:
                self.bench.write(trial)
        except Failure as failure:
            trial.fail(failure)
            return False
        for _ in range(2):  # Other work could flatter it, and so put a better one out.
            if not self.bench.heat(self._baseline, trial, seen).busy:
                break
        else:
            self.notes.append(_BUSY)
        if trial.row["status"] != "ok":
            return False
        trial.tally = self.tally(trial, seen)
        return True

    def _try(self, trial: Trial) -> None:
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
            drop = partial(setattr, trial, "dropped")
            self._leads.append(_Lead(trial.row["speedup"], partial(self._examine, trial), drop))

    def _has_unsafe_int8(self, trial: Trial) -> bool:
        on_cpu = getattr(trial.engine, "device", "cpu") == "cpu" and trial.engine.form != "pytorch"
        return on_cpu and self.bench.could_overflow_elsewhere(trial)

    def _follow_leads(self) -> None:
        while self._leads:
            self._leads.remove(lead := max(self._leads, key=lambda lead: lead.hope))
            best = self.finalists[0] if self.finalists else self._baseline
            last = self.finalists[_FINALISTS - 1 :]
            if lead.hope * _LUCK < best.row["speedup_low"] or (
                last and lead.hope < last[0].row["speedup"]
            ):
                lead.drop(f"slower than {best.name}")
            else:
                lead.follow()

    def _examine(self, trial: Trial) -> None:
        assert trial.tally
        try:
            trial.dropped = self._shortfall(trial)
        except Failure as failure:
            trial.fail(failure)
            trial.tally = None
            return
        if not trial.dropped:
            self.finalists = sorted([*self.finalists, trial], key=lambda t: -t.row["speedup"])
        elif trial.engine.form == "onnx-int8" and trial.threads == self.bench.threads:
            self._leads.append(_Lead(trial.row["speedup"], partial(self._rescue, trial), str))

    def _shortfall(self, trial: Trial) -> str | None:
        def below(where: str, tally: Tally | None) -> str | None:
            assert tally
            short = trial.lossy and tally.share < self.goal - 1e-12
            return (
                f"it keeps {percent(tally.share)} of the {tally.unit} in {where}" if short else None
            )

        assert trial.tally
        whole = len(trial.tally.counts) == len(self.bench.search)
        if (whole or trial.tally.interval().high < self.goal) and (
            cause := below("the search", trial.tally)
        ):
            return cause
        self.bench.evaluate(trial)
        if cause := below("the search", self._score(trial, held_out=False)):
            return cause
        return below("the held-out samples", self._score(trial, held_out=True)) or below(
            "all the samples together", self.tally(trial, self.bench.search + self.held_out)
        )

    def _score(self, trial: Trial, held_out: bool) -> Tally:
        trial.held_out = held_out and bool(self.held_out)
        trial.tally = self.tally(trial, self.held_out if trial.held_out else self.bench.search)
        return trial.tally

    def _rescue(self, failed: Trial) -> None:
        try:
            self.harm = self.harm or dict(sorted(self.bench.harm().items(), key=lambda p: -p[1]))
        except Failure as failure:
            self.notes.append(f"The layers that int8 hurts could not be found: {failure.message}.")
        for count in itertools.islice((n for n in _steps(self.harm) if n > len(failed.spared)), 1):
            name = f"{failed.engine_name}, {count} layer{'s' * (count > 1)} in float"
            self._try(
                Trial(
                    name,
                    failed.engine_name,
                    failed.engine,
                    failed.threads,
                    spared=[*self.harm][:count],
                )
            )

    def _untried(self, trial: Trial, first: Trial, _: str) -> None:
        self.notes.append(
            f"{trial.name} was not tried: {_COMPILING:g} times the speed of {first.name} would not "
            f"win. --engines {trial.name} tries it."
        )


def _on_fewer_threads(trial: Trial) -> Iterator[Trial]:
    """The same file on half of its threads, and on one."""
    for count in sorted({trial.threads // 2, 1} - {0, trial.threads}, reverse=True):
        name = f"{trial.name}, {count} {'thread' if count == 1 else 'threads'}"
        yield Trial(name, trial.engine_name, trial.engine, count, trial.form, trial.spared)


def _steps(harm: dict[str, float]) -> Iterator[int]:
    """How many of the most harmful layers to spare. Sparing all would give the float model."""
    removed = list(itertools.accumulate(harm.values()))
    for left in _LEFT if removed else ():
        count = next(n for n, part in enumerate(removed, 1) if part >= (1 - left) * removed[-1])
        if count < len(removed):
            yield count
