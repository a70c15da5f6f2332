"""Turn prepared models into a contest's entries: what each is checked against, and how closely."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial

from benchbook._core.errors import Failure
from benchbook._engines.engine import Engine, workload
from benchbook._engines.plugins import Broken
from benchbook._jobs.prepare import Prepared
from benchbook._measure.candidates import Isolated
from benchbook._measure.entry import Entry
from benchbook._models import judge
from benchbook._models.facts import Facts
from benchbook._models.forms import Form
from benchbook._models.leeway import Outputs
from benchbook._models.mix import describe_mix, mix
from benchbook._models.tally import Tally
from benchbook._models.task import ENOUGH, Asked, task_of


@dataclass(frozen=True)
class Lineup:
    #: By short name. The first is the reference of each that agrees with it.
    models: dict[str, Prepared]
    #: Each interpreter, by the suffix of its rows.
    pythons: dict[str, str | None]
    tolerance: float | None
    _agreements: dict[str, Tally] = field(default_factory=dict)

    def entries(self) -> Iterator[Entry]:
        for name, prepared, engine in self._rows():
            limit, lossy = self._allowed(engine, prepared.facts)
            facts, timed = self._judge_of(prepared.facts), self._timed(prepared.facts)
            rule = partial(self._judge, name, facts, limit, lossy)
            form = engine.failure if isinstance(engine, Broken) else prepared.forms[engine.form]
            for suffix, python in self.pythons.items():
                entry = Entry(name + suffix, int, rule, python)
                entry.reference, entry.message, entry.mix = (
                    facts.reference,
                    facts.leeway.caveat,
                    len(timed),
                )
                if len(self.pythons) > 1:
                    entry.counterpart = name + next(iter(self.pythons))
                if isinstance(form, Form):
                    where = {"path": form.path, "feeds": form.feeds, "names": prepared.facts.names}
                    entry.candidate = Isolated(workload, engine=engine, timed=timed, **where)
                    entry.size_bytes = form.size
                entry.failure = form if isinstance(form, Failure) else None
                yield entry

    def notes(self) -> list[str]:
        said = {name: _notes(prepared) for name, prepared in self.models.items()}
        common = {text for texts in said.values() for text in texts}.intersection(*said.values())
        notes = [t if t in common else f"{name}: {t}" for name in said for t in said[name]]
        allowed = {name: self._allowed(engine, p.facts) for name, p, engine in self._rows()}
        notes += [*self._mixes(), *self._checks()]
        if lossy := [f"{name} {limit:g}" for name, (limit, loses) in allowed.items() if loses]:
            meaning = "A lossy engine's error is a share of the output's norm, or of its labels"
            notes.append(f"{meaning}. Tolerances: {', '.join(lossy)}; --tolerance sets them.")
        for name, tally in self._agreements.items():
            (_, low, high), unit = tally.interval(), tally.unit
            notes.append(f"{name} keeps {tally.share:.1%} of the {unit} ({low:.1%} to {high:.1%}).")
        notes += ["benchbook tune finds the fastest file that keeps them."] * bool(self._agreements)
        return list(dict.fromkeys(notes))

    def _judge(
        self, name: str, facts: Facts, limit: float, lossy: bool, got: Outputs, reference: Outputs
    ) -> float | None:
        if lossy and name not in self._agreements and facts is self._first:
            task, numbers = task_of(facts, Asked()), sorted({number for _, number in got})
            alike = judge.outline(got) == judge.outline(reference)
            if task.kind != "other" and alike and len(numbers) >= ENOUGH:
                self._agreements[name] = task.tally(got, numbers)
        return judge.judge(got, reference, limit, lossy, facts.leeway)

    def _timed(self, facts: Facts) -> list[int]:
        """All rows do the same work, and an NPU takes only the first feed's sizes."""
        if any(engine.form == "onnx-fixed" for _, _, engine in self._rows()):
            return [0]
        return mix((self._first if len(facts.shapes) == len(self._first.shapes) else facts).shapes)

    def _mixes(self) -> Iterator[str]:
        for facts in (each.facts for each in self.models.values() if each.facts.shapes[1:]):
            how = f"the first is timed: {facts.inputs}."
            if (timed := self._timed(facts))[1:]:
                how = f"a time is {describe_mix(facts.shapes, timed)}"
            yield f"Errors are on {len(facts.shapes):,} of your samples, and {how}"

    @property
    def _first(self) -> Facts:
        return next(iter(self.models.values())).facts

    def _rows(self) -> Iterator[tuple[str, Prepared, Engine]]:
        for model, prepared in self.models.items():
            for name, engine in prepared.engines.items():
                yield f"{model}: {name}" if len(self.models) > 1 else name, prepared, engine

    def _difference(self, facts: Facts) -> str | None:
        """What keeps the first model from being this one's reference."""
        if facts.origin != self._first.origin or facts.shapes != self._first.shapes:
            return "inputs"
        alike = judge.outline(facts.reference) == judge.outline(self._first.reference)
        return None if alike else "outputs"

    def _judge_of(self, facts: Facts) -> Facts:
        return facts if self._difference(facts) else self._first

    def _allowed(self, engine: Engine, facts: Facts) -> tuple[float, bool]:
        """A row's tolerance, and whether it is lossy. The user's can only loosen an exact one."""
        losses = [] if engine.tolerance is None else [engine.tolerance]
        if (other := self._judge_of(facts)) is not facts:
            precisions = filter(None, (facts.precision, other.precision))
            losses += [max(judge.LOSS[precision], judge.COARSE) for precision in precisions]
        if losses:
            return (max(losses) if self.tolerance is None else self.tolerance), True
        return judge.strictest(facts.precision, self.tolerance)

    def _checks(self) -> Iterator[str]:
        first, *others = self.models
        differences = {name: self._difference(self.models[name].facts) for name in others}
        if not others:
            yield f"Outputs are checked against {self._first.whose}."
        if agreeing := [name for name in others if not differences[name]]:
            yield (
                f"{first} is the reference for {', '.join(agreeing)}, on the same inputs "
                f"({self._first.inputs}). Outputs are checked against {self._first.whose}; "
                "a larger --tolerance times models that rightly differ."
            )
        for name in (name for name in others if differences[name]):
            fed = f"different inputs ({self._first.inputs}, and {self.models[name].facts.inputs})"
            fed = "the same inputs" if differences[name] == "outputs" else fed
            yield (
                f"The {differences[name]} of {first} and {name} differ in name, shape or kind. So "
                f"each was checked only against itself, and they were timed on {fed}."
            )


def _notes(prepared: Prepared) -> list[str]:
    forms = {name: form for name, form in prepared.forms.items() if isinstance(form, Form)}
    cached = ", ".join(name for name, form in forms.items() if form.cached)
    notes = [text for form in forms.values() for text in form.notes]
    return notes + ([f"Forms from the cache, checked afresh: {cached}."] if cached else [])
