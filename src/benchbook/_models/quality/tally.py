"""Counts of the answers that stay, and the interval of their share."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from benchbook._core import stats


class Count(NamedTuple):
    """Of one feed's answers, how many stay, and what became of the first that does not."""

    kept: float
    total: int
    change: str | None = None


@dataclass(frozen=True)
class Tally:
    counts: dict[int, Count]
    #: What is counted, in the plural.
    unit: str = "answers"
    #: A pair is counted under both of its feeds.
    paired: bool = False

    @property
    def share(self) -> float:
        total = sum(count.total for count in self.counts.values())
        return sum(count.kept for count in self.counts.values()) / total if total else 1.0

    def answers(self) -> tuple[int, int]:
        """How many change, and of how many."""
        kept, total = np.sum([c[:2] for c in self.counts.values()], axis=0) / (1 + self.paired)
        return round(total - kept), round(total)

    def worth(self) -> float:
        """How many independent answers would say as much: one feed's tend to change together."""
        answered = [count[:2] for count in self.counts.values() if count.total]
        if not answered:
            return 0.0
        kept, total = np.array(answered, float).T
        n, share = len(total), self.share
        spread = np.sum((kept - share * total) ** 2) * n / max(n - 1, 1) / max(total.sum(), 1) ** 2
        spread *= 4 if self.paired else 1
        if not spread:
            return n
        # With few changes the spread is itself uncertain, so it counts only as far as they go.
        seen = np.count_nonzero(kept < total) / (1 + self.paired)
        return float(
            np.clip(share * (1 - share) / spread, n, max(n, min(self.answers()[1], n * seen)))
        )

    def interval(self, risk: float = stats.RISK) -> stats.Interval:
        return stats.share_interval(self.share, self.worth(), risk)


def samples_to_prove(tally: Tally, goal: float, risk: float) -> tuple[int, bool] | None:
    """How many like these would put the interval above the goal, and whether none may change."""
    answered = sum(count.total > 0 for count in tally.counts.values())
    for share, worth in ((tally.share, tally.worth()), (1.0, answered)):
        for scale in np.geomspace(1, 2000 if share == 1 else 50, 150):
            if share > goal and stats.share_interval(share, worth * scale, risk).low >= goal:
                return math.ceil(len(tally.counts) * scale), share == 1
    return None
