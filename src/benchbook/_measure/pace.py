"""How long to time, and in how many processes: a given budget, or until the verdicts settle."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from benchbook._core import stats

#: Two processes give too wide an interval.
MIN_PROCESSES = 3

_CAP_EACH_S, _LONGEST_CAP_S = 30.0, 180.0
_FIRST_LOOK_S, _GROWTH = 1.0, 1.5
# Each look at the verdicts spends this share of the risk that is left. The last spends it all.
_SPENDING = 0.2
# A process's luck is taken to be at least the first. Until it is measured, it may be the second.
_LEAST_LUCK, _UNSEEN_LUCK = 0.007, 0.05

#: Runs rounds for some seconds, but at least so many of them, and returns the seconds taken.
Timer = Callable[[float, int], float]


class Question(NamedTuple):
    """Where the median of these ratios lies among the edges."""

    ratios: list[list[float]]
    edges: tuple[float, ...]

    def settled(self, risk: float, luck: float = 0.0) -> bool:
        _, low, high = stats.typical(self.ratios, risk)
        return not any(low / (1 + luck) <= edge <= high * (1 + luck) for edge in self.edges)

    def leans(self) -> bool:
        return not min(self.edges) <= np.median(np.concatenate(self.ratios)) <= max(self.edges)


@dataclass
class Budget:
    """Set seconds, shared evenly among set processes."""

    seconds: float
    processes: int
    spent: float = 0.0
    started: int = 0
    done: bool = False
    risk: float = stats.RISK

    def stay(self, time: Timer, start_s: float) -> None:
        share = (self.seconds - self.spent) / (self.processes - self.started)
        self.spent += time(share, _rounds_each(self.processes))
        self.started += 1
        self.done = self.started == self.processes


@dataclass
class Settling:
    """Repeated confidence intervals: the risks of all the looks add up to that of one interval.

    So every look's interval holds the truth together, and it is safe to stop at any of them.
    """

    questions: Callable[[], list[Question]]
    #: Seconds since the first round.
    clock: Callable[[], float]
    #: No verdict is taken from fewer processes.
    processes: int
    may_add: bool
    cap_s: float
    least_rounds: int = 0
    spent: float = 0.0
    started: int = 0
    done: bool = False
    #: That of the intervals to report. Until it is done, all that is left.
    risk: float = stats.RISK
    _next_look_s: float = 0.0
    _raised: bool = False

    def stay(self, time: Timer, start_s: float) -> None:
        """Do the timing that the running processes are worth. Others would take ``start_s``."""
        before = self.spent
        self.started += 1
        self.spent += time(_FIRST_LOOK_S / self.processes, _rounds_each(self.processes))
        while self.processes > 1:
            here = self.spent - before
            if (more := self._worth_s(start_s, here) - here) < 0.1 * here:
                break
            self.spent += time(min(more, here), 1)
        if self.started < self.processes:
            return
        if self.started > 1 and not self.may_add:  # No more could mend their spread: look once.
            self.done = True
            return
        while (questions := self.questions()) and (left := self._left_s(questions)) > 0:
            rounds, wanted = _count(questions[0]), max(MIN_PROCESSES - self.started, 1)
            room = self.may_add and left > wanted * (start_s + 2 * self.spent / rounds)
            if rounds < max(stats.rounds_needed(self.risk * _SPENDING), self.least_rounds):
                self.spent += time(0, 1)
            elif self.started > 1 and not room:
                self.spent += time(left, 1)
            elif self._look(questions, _UNSEEN_LUCK if room and self.started == 1 else 0):
                break
            elif room:
                self.processes = max(self.processes, MIN_PROCESSES)
                return
            else:
                self.spent += time(min(self.spent, left), 1)
        self.done = True

    def _left_s(self, questions: list[Question]) -> float:
        """Seconds to the cap, which is tripled once if a difference is likely but unproven."""
        may_raise = not self._raised and self.cap_s < _LONGEST_CAP_S
        enough = _count(questions[0]) >= stats.rounds_needed(self.risk / 2)
        if self.clock() >= self.cap_s and may_raise and enough:
            self.risk /= 2  # This look's, and also what it leaves.
            if any(q.leans() and not q.settled(self.risk) for q in questions):
                self.cap_s, self._raised = min(3 * self.cap_s, _LONGEST_CAP_S), True
        return self.cap_s - self.clock()

    def _look(self, questions: list[Question], luck: float) -> bool:
        if self.spent < self._next_look_s:
            return False
        self._next_look_s, risk = _GROWTH * self.spent, self.risk * _SPENDING
        if not all(question.settled(risk, luck) for question in questions):
            self.risk -= risk
            return False
        self.risk = risk
        return True

    def _worth_s(self, start_s: float, here: float) -> float:
        """Seconds in one process, past which its luck is more of the doubt than its rounds are."""
        to_come = max(self.processes - self.started, 0)
        share = (self.cap_s - self.clock() + here - to_come * start_s) / (to_come + 1)
        # A burst can pass for the luck of a short stay, and so make the next ones short too.
        worth = start_s / 2 if self.may_add and self._next_look_s else 0.0
        for question in self.questions():
            logs = [np.log(rounds) for rounds in question.ratios]
            _, spread, _ = stats.trimmed(stats.medians(logs))
            noise = stats.scatter(np.concatenate([np.diff(rounds) for rounds in logs])) ** 2 / 2
            # Few medians scatter widely by chance, so only a clear excess counts as luck.
            luck = spread**2 - 1.5 * np.mean([noise / len(x) for x in logs])
            noise *= self.spent / _count(question)  # The variance of a second's median.
            gap = np.abs(np.log(question.edges) - np.median(np.concatenate(logs))).min()
            # A wide gap needs little precision. Set processes cannot be traded for rounds.
            enough = (
                noise
                / max(
                    gap / (10 if self.may_add else 20 * max(5 - self.processes, 1)), _LEAST_LUCK / 3
                )
                ** 2
            )
            # The split of time between starting and timing that leaves the least variance.
            best = math.sqrt(start_s * noise / max(luck, _LEAST_LUCK**2))
            worth = max(worth, min(enough, best) if self.may_add else enough)
        return min(worth, share)


def cap_for(candidates: int) -> float:
    """Seconds from the first round to the last, with the starts of further processes."""
    return min(_CAP_EACH_S * candidates, _LONGEST_CAP_S)


def _rounds_each(processes: int) -> int:
    return max(2, math.ceil(stats.MIN_ROUNDS / processes))


def _count(question: Question) -> int:
    return sum(map(len, question.ratios))
