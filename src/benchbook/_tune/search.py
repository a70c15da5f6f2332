"""Find the finalists: the fastest configurations that keep enough of the answers."""

import itertools
import random
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

from benchbook._core import stats
from benchbook._core.errors import Failure
from benchbook._engines import RECIPES
from benchbook._models.agreement import Tally, Task
from benchbook._models.facts import Facts
from benchbook._models.mix import sizes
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


def halves(facts: Facts) -> tuple[list[int], list[int]]:
    """The feeds to search on and those to hold out, each with the same mix of sizes."""
    shuffler, size = random.Random(0), sizes(facts.shapes)
    ordered = sorted(range(len(size)), key=lambda number: (size[number], shuffler.random()))
    pairs = [
        shuffler.sample(pair, len(pair))
        for pair in (ordered[n : n + 2] for n in range(0, len(size), 2))
    ]
    shuffler.shuffle(pairs)
    return [pair[0] for pair in pairs], [pair[1] for pair in pairs if pair[1:]]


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
    harm: dict[str, float] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    _leads: list[_Lead] = field(default_factory=list)

    def run(self, baseline: Trial, others: Sequence[Trial]) -> None:
        self._baseline = baseline
        self.bench.write(baseline)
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
        leader = self.finalists[0] if self.finalists else baseline
        for count in sorted({leader.threads // 2, 1} - {0, leader.threads}, reverse=True):
            name = f"{leader.name}, {count} thread{'s' * (count > 1)}"
            self._try(
                Trial(name, leader.engine_name, leader.engine, count, leader.form, leader.spared)
            )
        self._follow_leads()

    @property
    def risk(self) -> float:
        """Each lossy file that meets the held-out feeds is another chance to be lucky on them."""
        files = {t.engine_name + str(t.spared) for t in self.trials if t.lossy and t.held_out}
        return stats.RISK / max(len(files), 1)

    def tally(self, trial: Trial, numbers: Sequence[int]) -> Tally:
        facts = self.bench.facts
        return self.task.tally(
            trial.outputs, facts.reference, sorted(numbers), facts.samples.places
        )

    def _try(self, trial: Trial) -> None:
        self.trials.append(trial)
        if trial.heat:  # It is known to be unavailable.
            return
        seen = self.bench.spread(max(int(_GLIMPSE_S / self.bench.facts.call_s), _GLIMPSE))
        try:
            if not trial.form:
                self.bench.write(trial)
        except Failure as failure:
            trial.fail(failure)
            return
        for _ in range(2):  # Other work could flatter it, and so put a better one out.
            if not self.bench.heat(self._baseline, trial, seen).busy:
                break
        else:
            self.notes.append(_BUSY)
        if trial.row["status"] != "ok":
            return
        trial.tally = self.tally(trial, seen)
        if trial.engine_name not in RECIPES:
            trial.dropped = "predict.py cannot run this engine"
        elif trial.lossy and self.exact_only:
            trial.dropped = self.exact_only
        elif trial.row["speedup_high"] <= 1 + stats.BAND:
            trial.dropped = "no faster than the float model"
        else:
            drop = partial(setattr, trial, "dropped")
            self._leads.append(_Lead(trial.row["speedup"], partial(self._examine, trial), drop))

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
                f"it keeps {percent(tally.share)} of the {self.task.unit} in {where}"
                if short
                else None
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


def _steps(harm: dict[str, float]) -> Iterator[int]:
    """How many of the most harmful layers to spare. Sparing all would give the float model."""
    removed = list(itertools.accumulate(harm.values()))
    for left in _LEFT if removed else ():
        count = next(n for n, part in enumerate(removed, 1) if part >= (1 - left) * removed[-1])
        if count < len(removed):
            yield count
