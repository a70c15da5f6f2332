"""The records that ``tune`` saves, which are its file format."""

from dataclasses import dataclass, field

from benchbook._core.files import Signed
from benchbook._core.records import ComparisonRecord
from benchbook._core.stats import Interval


@dataclass(frozen=True)
class Change:
    """A sample whose answer changes."""

    #: Where the sample is in the user's files, such as ``line 7``.
    place: str
    #: The start of the sample, if it is a text.
    text: str
    #: What becomes of its answer.
    change: str
    held_out: bool
    #: With true labels, ``fixed`` or ``broken`` if the change makes the answer better or worse.
    effect: str = ""


@dataclass(frozen=True)
class ScoreRecord:
    """A trial's score against the true labels, and the float model's on the same cases."""

    value: Signed
    float_value: Signed
    #: Half the width of the interval of their difference.
    margin: float
    #: The number of samples, pairs or queries that were scored.
    cases: int
    #: How many answers became better and worse. A correlation has no such counts.
    fixed: int | None
    broken: int | None

    @property
    def change(self) -> Interval:
        change = self.value - self.float_value
        most_possible = max(1 - self.float_value, change)  # No score is above 1.
        return Interval(change, change - self.margin, min(change + self.margin, most_possible))


@dataclass(frozen=True)
class LabelsRecord:
    """How the answers were scored against true labels."""

    #: The score's name, such as ``accuracy``, and what it is over, such as ``samples``.
    metric: str
    unit: str
    #: The share of the float model's score that a lossy file must keep.
    keep: float
    #: Whether all the answers had to stay as well, and whether that was for the labels' weakness.
    needs_agreement: bool
    are_weak: bool
    #: Whether further outputs had to stay within the tolerance.
    has_unscored_outputs: bool


@dataclass(frozen=True)
class TrialRecord:
    """A configuration that was tried."""

    name: str
    #: Its screening run, in which it is the last candidate. A finalist's times are in the final,
    #: and it has None here.
    heat: ComparisonRecord | None
    lossy: bool
    #: The layers that it keeps in float.
    spared: list[str]
    #: Why it did not reach the final, for people to read.
    dropped: str | None
    #: The share of the answers that stay, and the low and the high end of its interval.
    agreement: list[float] = field(default_factory=list)
    #: The number of answers that change, and the number of all answers.
    answers: list[int] = field(default_factory=list)
    #: The number of samples that those figures come from, and whether they were held out.
    samples: int = 0
    held_out: bool = False
    #: The first of the samples that change, held out or not, and the number of all that do.
    changes: list[Change] = field(default_factory=list)
    changed_samples: int = 0
    score: ScoreRecord | None = None
    #: The samples in each call, if the search was for throughput.
    batch: int | None = None


@dataclass(frozen=True)
class TuningRecord:
    """A finished search. The float model comes first, in the final and among the trials."""

    final: ComparisonRecord
    trials: list[TrialRecord]
    #: The name of the trial to ship.
    chosen: str
    #: The folder to ship, and the files in it. There are none if it could not be written.
    folder: str
    files: list[str]
    #: The share of the answers that must stay, and what the answers are, such as ``labels``.
    goal: float
    unit: str
    #: Layer sensitivity: the outputs' squared error with each layer alone in int8, largest first.
    harm: dict[str, float]
    #: The number of samples that would prove the goal, at the rate of change that was seen or,
    #: with ``if_none_change``, only if no answer changed.
    samples_needed: int | None = None
    if_none_change: bool = False
    labels: LabelsRecord | None = None
    #: Whether the model's answers are of a kind that true labels can score.
    takes_labels: bool = False

    def validate(self) -> None:
        """Raise ValueError if the parts of a record that was read do not fit together."""
        if not (self._finalists_match_the_final() and self._screening_baselines_were_timed()):
            raise ValueError("trials do not match the final")

    def _finalists_match_the_final(self) -> bool:
        finalists = [trial for trial in self.trials if not trial.heat]
        if any(len(trial.agreement) != 3 or len(trial.answers) != 2 for trial in finalists):
            return False
        names = {trial.name for trial in finalists}
        names_in_final = {candidate.name for candidate in self.final.candidates}
        float_model = self.final.candidates[0]
        return names == names_in_final and self.chosen in names and float_model.status == "ok"

    def _screening_baselines_were_timed(self) -> bool:
        """Whether the final has a time for each screening run's baseline, to scale that run by."""
        timed = {candidate.name for candidate in self.final.candidates if candidate.status == "ok"}
        for trial in self.trials:
            candidates = trial.heat.candidates if trial.heat else []
            if len(candidates) > 1 and candidates[0].name not in timed:
                return False
        return True
