"""Counts of the answers that stay, and the interval of their share."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from benchbook._core import stats

# How many times the present samples are worth suggesting, if some answers change and if none do.
_MOST_GROWTH = 50
_MOST_GROWTH_WITH_NO_CHANGE = 2000
_GROWTH_STEPS = 150


class Count(NamedTuple):
    """Of one sample's answers, how many stay, and what became of the first that does not."""

    kept: float
    total: int
    change: str | None = None


@dataclass(frozen=True)
class Tally:
    """The count of each sample, by its number."""

    counts: dict[int, Count]
    #: What is counted, in the plural.
    unit: str = "answers"
    #: Whether an answer belongs to a pair of samples, and is counted under both.
    paired: bool = False

    @property
    def share(self) -> float:
        """The share of the answers that stay. It is 1 if there are none."""
        kept, total = self._sums()
        return kept / total if total else 1.0

    def answers(self) -> tuple[int, int]:
        """How many answers change, and how many there are."""
        kept, total = self._sums()
        changed = (total - kept) / self._samples_per_answer
        return round(changed), round(total / self._samples_per_answer)

    def effective_size(self) -> float:
        """How many independent answers would say as much: one sample's tend to change together.

        It is the size at which a binomial share has the variance that is seen between samples.
        """
        answered = [count for count in self.counts.values() if count.total]
        if not answered:
            return 0.0
        samples = len(answered)
        variance = self._variance_of_share(answered)
        if not variance:
            return samples
        size = self.share * (1 - self.share) / variance

        # With few changes the variance is itself uncertain, so it counts only as far as they go.
        changes = sum(count.kept < count.total for count in answered) / self._samples_per_answer
        _, answers = self.answers()
        largest = max(samples, min(answers, samples * changes))
        return float(np.clip(size, samples, largest))

    def interval(self, risk: float = stats.RISK) -> stats.Interval:
        """The share of the answers that stay, with its confidence interval."""
        return stats.share_interval(self.share, self.effective_size(), risk)

    @property
    def _samples_per_answer(self) -> int:
        return 2 if self.paired else 1

    def _sums(self) -> tuple[float, int]:
        kept = sum(count.kept for count in self.counts.values())
        total = sum(count.total for count in self.counts.values())
        return kept, total

    def _variance_of_share(self, answered: list[Count]) -> float:
        """The variance of a ratio estimate, with each sample as one cluster of answers."""
        kept = np.array([count.kept for count in answered], float)
        totals = np.array([count.total for count in answered], float)
        samples = len(answered)
        squared_residuals = np.sum((kept - self.share * totals) ** 2)
        variance = squared_residuals * samples / max(samples - 1, 1) / totals.sum() ** 2
        # A sample moves the share of pairs twice as far, since it can be either one of a pair.
        return float(variance * self._samples_per_answer**2)


def samples_to_prove(tally: Tally, goal: float, risk: float) -> tuple[int, bool] | None:
    """How many samples would put the interval above the goal, and whether none may then change.

    The first try is with samples like these, and the second with samples in which no answer
    changes. The result is None if no reasonable number would do.
    """
    answered = sum(count.total > 0 for count in tally.counts.values())
    for share, size in ((tally.share, tally.effective_size()), (1.0, answered)):
        growth = _growth_to_prove(share, size, goal, risk)
        if growth is not None:
            return math.ceil(len(tally.counts) * growth), share == 1
    return None


def _growth_to_prove(share: float, size: float, goal: float, risk: float) -> float | None:
    """The least factor on ``size`` at which the interval of this share lies above the goal."""
    if share <= goal:
        return None
    most = _MOST_GROWTH_WITH_NO_CHANGE if share == 1 else _MOST_GROWTH
    for growth in np.geomspace(1, most, _GROWTH_STEPS):
        if stats.share_interval(share, size * growth, risk).low >= goal:
            return float(growth)
    return None
