"""Score an engine's answers against the true labels, beside the reference's on the same cases."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from benchbook._core import stats
from benchbook._core.errors import BadInput
from benchbook._models.inputs import labels
from benchbook._models.quality import metrics
from benchbook._models.quality.allowed import Outputs
from benchbook._models.quality.answer import Answer
from benchbook._models.quality.metrics import Case, Metric
from benchbook._models.quality.reference import Reference
from benchbook._models.quality.task import MIN_SAMPLES
from benchbook._models.quality.task_measures import queries_of

# Fewer cases have no spread to make an interval from.
_FEWEST_CASES = 2
_RESAMPLES = 200
# The model must surely score this share more than a blind guess, or its labels show no damage.
_LEAD_OVER_GUESSING = 0.01


@dataclass(frozen=True)
class Scores:
    """Two sets of answers to the same cases: the reference's, and an engine's."""

    metric: Metric
    cases: list[Case]
    reference_answers: np.ndarray
    answers: np.ndarray

    @cached_property
    def truth(self) -> np.ndarray:
        return self.metric.truth(self.cases)

    @cached_property
    def reference_score(self) -> float:
        return self.metric.score(self.truth, self.reference_answers)

    @cached_property
    def score(self) -> float:
        return self.metric.score(self.truth, self.answers)

    def keeps(self, share: float, bonus: float = 0.0) -> bool:
        """Whether the engine's score, with any ``bonus``, is this share of the reference's."""
        allowed_loss = (1 - share) * abs(self.reference_score)
        return self.score + bonus >= self.reference_score - allowed_loss - 1e-12

    def margin(self, risk: float, is_lossy: bool = True) -> float:
        """Half the width of the interval of the difference between the two scores.

        It comes from a paired bootstrap, which would be 0 if no answer had changed. So a lossy
        engine also counts as having one answer more fixed and one more broken. For accuracy, that
        is Bonett and Price's adjusted interval.
        """
        count = len(self.cases)
        variance = self._bootstrap_variance()
        if is_lossy:
            variance += 2 * self.metric.step(self.truth) ** 2
        return stats.t_critical(count - 1, risk) * math.sqrt(variance)

    def fixed_and_broken(self) -> tuple[int, int] | None:
        """How many answers got better and how many worse, if the metric can tell."""
        if self._gains is None:
            return None
        return int((self._gains > 0).sum()), int((self._gains < 0).sum())

    def effects(self) -> dict[int, str]:
        """``fixed`` or ``broken`` for each sample of a case that got better or worse."""
        effects: dict[int, str] = {}
        if self._gains is not None:
            for case, gain in zip(self.cases, self._gains, strict=True):
                if gain:
                    effects |= dict.fromkeys(case, "fixed" if gain > 0 else "broken")
        return effects

    @cached_property
    def _gains(self) -> np.ndarray | None:
        """How much better each of the engine's answers is than the reference's."""
        before = self.metric.merits(self.truth, self.reference_answers)
        after = self.metric.merits(self.truth, self.answers)
        if before is None or after is None:
            return None
        return np.asarray(after - before).round(9)

    def _bootstrap_variance(self) -> float:
        if np.array_equal(self.answers, self.reference_answers):
            return 0.0
        count = len(self.cases)
        differences = []
        for drawn in np.random.default_rng(0).integers(count, size=(_RESAMPLES, count)):
            truth = self.truth[drawn]
            score = self.metric.score(truth, self.answers[drawn])
            reference_score = self.metric.score(truth, self.reference_answers[drawn])
            differences.append(score - reference_score)
        return float(np.var(differences, ddof=1))


@dataclass(frozen=True)
class Scorer:
    """A metric, with the reference outputs that engines are compared with."""

    metric: Metric
    reference: Reference

    def scores(self, outputs: Outputs, numbers: Sequence[int]) -> Scores | None:
        """The scores on these samples, or None if they make too few cases."""
        cases = self.metric.cases(sorted(numbers))
        if len(cases) < _FEWEST_CASES:
            return None
        reference_answers = self._answers(self.reference.outputs, cases)
        return Scores(self.metric, cases, reference_answers, self._answers(outputs, cases))

    def can_show_damage(self) -> bool:
        """Whether an engine that gave one answer for everything would surely lose on the labels.

        It would not with labels that are very few, nearly all the same, or not this model's.
        """
        cases = self.metric.cases(range(self.reference.count))
        if len(cases) < MIN_SAMPLES:
            return False
        reference_answers = self._answers(self.reference.outputs, cases)
        blind = Scores(self.metric, cases, reference_answers, self.metric.blind_answers(cases))
        best_blind_score = blind.score + blind.margin(stats.RISK)
        return best_blind_score < (1 - _LEAD_OVER_GUESSING) * blind.reference_score

    def _answers(self, outputs: Outputs, cases: list[Case]) -> np.ndarray:
        return np.array([self.metric.answer(outputs, case) for case in cases])


def scorer_for(reference: Reference, answer: Answer) -> Scorer:
    """Read the samples' labels as the model's task needs them, and choose its metric."""
    samples = reference.samples
    metric: Metric
    if answer.kind == "labels":
        class_count = answer.class_count or math.inf  # The model may give only its top class.
        classes = labels.as_classes(samples, answer.class_names, class_count)
        metric = metrics.Accuracy(answer.output, classes)
    elif answer.kind == "tags":
        assert answer.class_count
        tags = labels.as_tags(samples, answer.class_names, answer.class_count)
        metric = metrics.TagF1(answer.output, tags, answer.threshold)
    elif answer.kind == "embeddings":
        metric = metrics.Similarity(answer.output, labels.as_numbers(samples), reference.allowed)
    else:
        metric = _metric_for_scores(reference, answer.output)
    return Scorer(metric, reference)


def _metric_for_scores(reference: Reference, output: str) -> Metric:
    """A ranking within queries if most pairs share theirs with another, and else a correlation."""
    numbers = labels.as_numbers(reference.samples)
    queries = queries_of(reference)
    if not queries or 2 * len(set(queries)) > len(queries):
        return metrics.Correlation(output, numbers)
    if numbers.min() < 0:
        place = reference.samples.places[numbers.argmin()]
        raise BadInput(
            f"{place}: a relevance cannot be below 0, which is that of a useless passage"
        )
    return metrics.Ranking(output, numbers, queries)
