"""What ``tune`` saves. These records are its file format."""

from dataclasses import dataclass, field

from benchbook._core.records import ComparisonRecord


@dataclass(frozen=True)
class Change:
    """A sample whose answer changes: where it is, how it starts, and what becomes of it."""

    place: str
    text: str
    change: str
    held_out: bool


@dataclass(frozen=True)
class TrialRecord:
    """A configuration that was tried. A finalist has its times in the final, and so no heat."""

    name: str
    heat: ComparisonRecord | None
    lossy: bool
    spared: list[str]
    dropped: str | None
    #: The share of the answers that stay, and the ends of its interval.
    agreement: list[float] = field(default_factory=list)
    #: How many change, and of how many, in so many samples.
    answers: list[int] = field(default_factory=list)
    samples: int = 0
    held_out: bool = False
    #: In either part. Only the first are kept.
    changes: list[Change] = field(default_factory=list)
    changed_samples: int = 0


@dataclass(frozen=True)
class TuningRecord:
    """A search. The float model comes first, in the final and among the trials."""

    final: ComparisonRecord
    trials: list[TrialRecord]
    chosen: str
    folder: str
    files: list[str]
    #: The share of the answers that must stay, and what those are.
    goal: float
    unit: str
    #: The squared error of the outputs with each layer alone in int8, the largest first.
    harm: dict[str, float]
    #: What it would take to prove the goal, at the rate that was seen or else with no changes.
    samples_needed: int | None = None
    if_none_change: bool = False

    def validate(self) -> None:
        """Raise ValueError if the parts of a record that was read do not fit together."""
        finalists = [trial for trial in self.trials if not trial.heat]
        whole = all((len(t.agreement), len(t.answers)) == (3, 2) for t in finalists)
        names, first = {trial.name for trial in finalists}, self.final.candidates[0]
        same = names == {candidate.name for candidate in self.final.candidates}
        baselines = {c.name for c in self.final.candidates if c.status == "ok"}
        heats = (trial.heat.candidates for trial in self.trials if trial.heat)
        same = same and all(heat[0].name in baselines for heat in heats if heat[1:])
        if not (whole and same and self.chosen in names and first.status == "ok"):
            raise ValueError("trials do not match the final")
