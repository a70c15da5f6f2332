"""What a lossy file must keep: the float model's answers or, with true labels, its score."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from benchbook._core.errors import BadInput
from benchbook._core.stats import RISK
from benchbook._models.quality.allowed import Outputs
from benchbook._models.quality.answer import Answer, single_answer
from benchbook._models.quality.reference import Reference
from benchbook._models.quality.task import (
    Task,
    TaskOptions,
    declared_task,
    other_outputs,
    task_of,
)
from benchbook._models.quality.task_fit import task_advice
from benchbook._report.units import percent

if TYPE_CHECKING:
    from benchbook._models.quality.scoring import Scorer, Scores

_DEFAULT_PERCENT = 99


@dataclass(frozen=True)
class Goal:
    """An exact engine always meets it."""

    #: What an answer is. Every row reports how many stay.
    task: Task
    #: The model's one answer for each sample, if it has such an answer.
    answer: Answer | None
    #: What must stay, and in what share. With labels, that is only the outputs that have no score.
    must_stay: Task | None
    agree: float
    #: What scores the answers against true labels, and the share of float's score to keep.
    scorer: Scorer | None = None
    keep: float = 1.0
    #: Whether a useless file could keep the score, so that the answers must stay as well.
    has_weak_labels: bool = False

    @property
    def needs_agreement(self) -> bool:
        """Whether the answers themselves must stay, and not only their score."""
        return self.must_stay is self.task

    def shortfall(self, outputs: Outputs, numbers: Sequence[int], is_final: bool) -> str | None:
        """How a lossy file's outputs for these samples miss the goal, or None if they meet it.

        Chance moves a score both ways. So unless the verdict ``is_final``, a score misses the goal
        only if its whole interval does.
        """
        if self.must_stay:
            tally = self.must_stay.tally(outputs, sorted(numbers))
            if tally.share < self.agree - 1e-12:
                return f"it keeps {percent(tally.share)} of the {tally.unit}"
        scores = self.scores(outputs, numbers)
        if self.scorer and not scores and is_final and not self.needs_agreement:
            return f"it has too few {self.scorer.metric.unit} to score"
        benefit_of_doubt = scores.margin(RISK) if scores and not is_final else 0.0
        if scores and not scores.keeps(self.keep, benefit_of_doubt):
            return (
                f"its {scores.metric.name} is {scores.score:.4f} against the float model's "
                f"{scores.reference_score:.4f}"
            )
        return None

    def scores(self, outputs: Outputs, numbers: Sequence[int]) -> Scores | None:
        """The scores on these samples, if they have true labels."""
        return self.scorer.scores(outputs, numbers) if self.scorer else None

    def is_surely_missed(self, outputs: Outputs, numbers: Sequence[int]) -> bool:
        """Whether so many answers change in a few samples that the others need not be run."""
        if not self.must_stay:
            return False
        return self.must_stay.tally(outputs, sorted(numbers)).interval().high < self.agree


def goal_for(
    reference: Reference, asked: TaskOptions, agree: float | None, keep: float | None
) -> Goal:
    """``agree`` and ``keep`` are the user's percentages. With labels, ``agree`` has no default."""
    task = task_of(reference, asked)
    answer = single_answer(reference, asked)
    agree_share = float(agree or _DEFAULT_PERCENT) / 100
    if reference.samples.labels is None:
        return Goal(task, answer, must_stay=task, agree=agree_share)
    if answer is None:
        raise BadInput(_why_labels_do_not_fit(reference, asked))

    from benchbook._models.quality.scoring import scorer_for  # It loads scikit-learn.

    scorer = scorer_for(reference, answer)
    has_weak_labels = not scorer.can_show_damage()
    must_stay: Task | None = task
    if agree is None and not has_weak_labels:
        must_stay = other_outputs(reference, asked, answer.output)
    keep_share = float(keep or _DEFAULT_PERCENT) / 100
    return Goal(task, answer, must_stay, agree_share, scorer, keep_share, has_weak_labels)


def _why_labels_do_not_fit(reference: Reference, asked: TaskOptions) -> str:
    if asked.task in (None, "other") and not declared_task(reference):
        return (
            f"--labels needs a task, and the model declares none. {task_advice(reference)}".strip()
        )
    return (
        "--labels needs a model that gives one class, set of tags, embedding or score for each "
        "sample, in numbers, and not one for each token, pixel or row; without --labels, tune "
        "counts the answers that stay"
    )
