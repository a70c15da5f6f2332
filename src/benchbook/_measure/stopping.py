"""The two stopping rules: spend a fixed budget, or go on until the verdicts are settled."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from benchbook._core import stats

#: Two processes give too wide an interval.
MIN_PROCESSES = 3

_CAP_PER_CANDIDATE_S = 30.0
_LONGEST_CAP_S = 180.0
_FIRST_LOOK_S = 1.0
# Each look at the verdicts waits for this many times the timing that the last one had.
_LOOK_GROWTH = 1.5
# Each look spends this share of the risk that is left. The last spends it all.
_RISK_PER_LOOK = 0.2
# In a choice between engines, a look at one process needs little of the risk, since it has many
# rounds. The first looks at several need much, since a t interval on few processes is wide.
_CHOICE_RISK_IN_ONE_PROCESS = 0.05
_CHOICE_RISK_IN_SEVERAL = 0.5
# After this long, a choice ends once one side is surely faster or the same. To tell which of those
# it is can take minutes more, and would not change the choice.
_CHOICE_PATIENCE_S = 15.0
# The same code runs a little faster in one process than in another. That spread is taken to be at
# least the first of these. Until a second process has measured it, it may be the second.
_MIN_PROCESS_SPREAD = 0.007
_UNMEASURED_PROCESS_SPREAD = 0.05

#: Runs rounds for some seconds, but at least so many of them, and returns the seconds taken.
RunRounds = Callable[[float, int], float]


@dataclass(frozen=True)
class Question:
    """On which side of each edge does the median of these ratios lie?"""

    #: A speed-up for each round, by process.
    ratios: list[list[float]]
    edges: tuple[float, ...]
    #: It is also answer enough that the median is surely within this share of 1.
    same_within: float = 0.0

    @property
    def is_choice(self) -> bool:
        """Whether it asks only which to choose, so that a small difference needs no verdict."""
        return self.same_within > stats.BAND

    @property
    def rounds(self) -> int:
        return sum(map(len, self.ratios))

    def is_settled(self, risk: float, process_spread: float = 0.0) -> bool:
        """Whether the interval, widened by ``process_spread``, answers the question."""
        interval = stats.typical(self.ratios, risk)
        low = interval.low / (1 + process_spread)
        high = interval.high * (1 + process_spread)
        if 1 / (1 + self.same_within) < low and high < 1 + self.same_within:
            return True
        return not any(low <= edge <= high for edge in self.edges)

    def has_safe_choice(self, risk: float) -> bool:
        """Whether one side is surely not slower than the other by more than counts as the same."""
        interval = stats.typical(self.ratios, risk)
        return stats.safe_side(interval, self.same_within) is not None

    def shows_a_difference(self) -> bool:
        """Whether the estimate, sure or not, lies beyond all that counts as the same.

        A gate has a single edge, and so nothing that counts as the same.
        """
        ends = [*self.edges]
        if self.same_within:
            ends += [1 / (1 + self.same_within), 1 + self.same_within]
        return not min(ends) <= np.median(np.concatenate(self.ratios)) <= max(ends)

    def room(self) -> float:
        """How far the interval may reach from the estimate, in logs, and still settle it."""
        median = np.median(np.log(np.concatenate(self.ratios)))
        to_nearest_edge = np.abs(np.log(self.edges) - median).min()
        to_end_of_same = math.log1p(self.same_within) - abs(median)
        return float(max(to_nearest_edge, to_end_of_same))


@dataclass
class FixedBudget:
    """Set seconds, shared evenly among a set number of processes."""

    seconds: float
    processes: int
    spent_s: float = 0.0
    processes_used: int = 0
    done: bool = False
    risk: float = stats.RISK

    def time_processes(self, run_rounds: RunRounds, start_s: float) -> None:
        """Spend the running processes' share of the budget."""
        share_s = (self.seconds - self.spent_s) / (self.processes - self.processes_used)
        self.spent_s += run_rounds(share_s, _min_rounds_each(self.processes))
        self.processes_used += 1
        self.done = self.processes_used == self.processes


@dataclass
class UntilSettled:
    """Repeated confidence intervals: the risks of all the looks add up to that of one interval.

    So every look's interval holds the truth together, and it is safe to stop at any of them.
    """

    questions: Callable[[], list[Question]]
    #: Gives the seconds since the first round.
    clock: Callable[[], float]
    #: No verdict is taken from fewer processes.
    processes: int
    may_add_processes: bool
    cap_s: float
    min_rounds: int = 0
    spent_s: float = 0.0
    processes_used: int = 0
    done: bool = False
    #: Until it is done, the risk that is left. After that, the risk of the intervals to report.
    risk: float = stats.RISK
    _next_look_s: float = 0.0
    _cap_was_raised: bool = False

    def time_processes(self, run_rounds: RunRounds, start_s: float) -> None:
        """Do the timing that the running processes are worth. New ones would take ``start_s``."""
        self.processes_used += 1
        self._time_a_share(run_rounds, start_s)
        if self.processes_used < self.processes:
            return
        if self.processes_used > 1 and not self.may_add_processes:
            self.done = True  # No more rounds could mend the spread between them, so look once.
            return
        self.done = self._time_until_settled(run_rounds, start_s)
        if not self.done:
            self.processes = max(self.processes, MIN_PROCESSES)

    def _time_a_share(self, run_rounds: RunRounds, start_s: float) -> None:
        """Time briefly and then, if these are some of several, for as long as they are worth."""
        here_s = run_rounds(_FIRST_LOOK_S / self.processes, _min_rounds_each(self.processes))
        self.spent_s += here_s
        while self.processes > 1:
            more_s = self._worth_s(start_s, here_s) - here_s
            if more_s < 0.1 * here_s:
                return
            # At most double the time, and then estimate its worth again.
            taken_s = run_rounds(min(more_s, here_s), 1)
            here_s += taken_s
            self.spent_s += taken_s

    def _time_until_settled(self, run_rounds: RunRounds, start_s: float) -> bool:
        """Time and look in turn. Return True at the end, or False to ask for new processes."""
        while questions := self.questions():
            self._raise_cap_if_due(questions)
            left_s = self.cap_s - self.clock()
            if left_s <= 0:
                break
            rounds = questions[0].rounds
            look_risk = self.risk * self._share_of_risk(questions)
            if rounds < max(stats.rounds_needed(look_risk), self.min_rounds):
                self.spent_s += run_rounds(0, 1)
                continue

            is_only_process = self.processes_used == 1
            can_add = self._can_add_processes(left_s, start_s, rounds)
            if not is_only_process and not can_add:
                self.spent_s += run_rounds(left_s, 1)
                continue
            spread = _UNMEASURED_PROCESS_SPREAD if is_only_process and can_add else 0.0
            if self._look(questions, look_risk, spread):
                break
            if can_add and not self._first_process_goes_on(questions, start_s):
                return False
            self.spent_s += run_rounds(min(self.spent_s, left_s), 1)
        return True

    def _share_of_risk(self, questions: list[Question]) -> float:
        """How much of the risk that is left the next look may spend."""
        if not (self.may_add_processes and questions[0].is_choice):
            return _RISK_PER_LOOK
        if self.processes_used == 1:
            return _CHOICE_RISK_IN_ONE_PROCESS
        return _CHOICE_RISK_IN_SEVERAL

    def _first_process_goes_on(self, questions: list[Question], start_s: float) -> bool:
        """Whether to time a choice's first process further, before paying for another start.

        More rounds may settle a clear difference, and a brief first process would be an outlier.
        """
        is_brief = self.processes_used == 1 and self.spent_s < start_s / 2
        return is_brief and questions[0].is_choice

    def _can_add_processes(self, left_s: float, start_s: float, rounds: int) -> bool:
        """Whether enough further processes, with two rounds each, fit before the cap."""
        wanted = max(MIN_PROCESSES - self.processes_used, 1)
        round_s = self.spent_s / rounds
        return self.may_add_processes and left_s > wanted * (start_s + 2 * round_s)

    def _raise_cap_if_due(self, questions: list[Question]) -> None:
        """At the cap, take a look, and triple it once if a difference is likely but unproven."""
        may_raise = not self._cap_was_raised and self.cap_s < _LONGEST_CAP_S
        has_enough_rounds = questions[0].rounds >= stats.rounds_needed(self.risk / 2)
        if self.clock() >= self.cap_s and may_raise and has_enough_rounds:
            self.risk /= 2  # This look spends one half, and leaves the other.
            unsettled = [question for question in questions if not question.is_settled(self.risk)]
            if any(question.shows_a_difference() for question in unsettled):
                self.cap_s = min(3 * self.cap_s, _LONGEST_CAP_S)
                self._cap_was_raised = True

    def _look(self, questions: list[Question], risk: float, process_spread: float) -> bool:
        """Spend this risk on a look at the verdicts, if one is due, and say if all are settled."""
        takes_safe_choice = self._takes_safe_choice(questions)
        if self.spent_s < self._next_look_s and not takes_safe_choice:
            return False
        self._next_look_s = _LOOK_GROWTH * self.spent_s
        unsettled = [
            question for question in questions if not question.is_settled(risk, process_spread)
        ]
        if takes_safe_choice:
            unsettled = [question for question in unsettled if not question.has_safe_choice(risk)]
        if not unsettled:
            self.risk = risk
            return True
        self.risk -= risk
        return False

    def _takes_safe_choice(self, questions: list[Question]) -> bool:
        """Whether a choice has had its time, in enough processes to know their spread."""
        is_late = self.clock() >= _CHOICE_PATIENCE_S
        return questions[0].is_choice and is_late and self.processes_used >= MIN_PROCESSES

    def _worth_s(self, start_s: float, here_s: float) -> float:
        """The seconds in one process past which a new process would tell more than more rounds."""
        worth_s = 0.0
        has_looked = self._next_look_s > 0
        if self.may_add_processes and has_looked:
            # Without this floor, a burst of noise in a briefly timed process would pass for spread
            # between processes, and the next ones would be timed just as briefly.
            worth_s = start_s / 2
        for question in self.questions():
            # Once a choice is known to be close, it needs the spread between processes and little
            # precision within each, so that floor is enough.
            if question.is_choice and self.may_add_processes and has_looked:
                continue
            worth_s = max(worth_s, self._worth_to(question, start_s))

        to_come = max(self.processes - self.processes_used, 0)
        timing_left_s = self.cap_s - self.clock() + here_s - to_come * start_s
        return min(worth_s, timing_left_s / (to_come + 1))

    def _worth_to(self, question: Question, start_s: float) -> float:
        """The seconds in one process that are of use to this question."""
        logs = [np.log(ratios) for ratios in question.ratios]
        steps = np.concatenate([np.diff(process) for process in logs])
        round_variance = stats.scatter(steps) ** 2 / 2
        one_second_variance = round_variance * self.spent_s / question.rounds

        # Each process is timed until its standard error is a small part of the question's room.
        # A set number of processes needs a smaller part. The factors are rules of thumb, whose
        # effect the simulations in the tests check.
        fineness = 10 if self.may_add_processes else 20 * max(5 - self.processes, 1)
        precision = max(question.room() / fineness, _MIN_PROCESS_SPREAD / 3)
        enough_s = one_second_variance / precision**2
        if not self.may_add_processes:
            return enough_s

        # Few medians scatter widely by chance, so only a clear excess counts as their own spread.
        _, spread_of_medians, _ = stats.trimmed(stats.medians(logs))
        variance_from_rounds = np.mean([round_variance / len(process) for process in logs])
        process_variance = spread_of_medians**2 - 1.5 * float(variance_from_rounds)
        process_variance = max(process_variance, _MIN_PROCESS_SPREAD**2)
        # The split of time between starting and timing that leaves the least variance.
        best_s = math.sqrt(start_s * one_second_variance / process_variance)
        return min(enough_s, best_s)


def cap_for(candidates: int) -> float:
    """Seconds from the first round to the last, with the starts of further processes."""
    return min(_CAP_PER_CANDIDATE_S * candidates, _LONGEST_CAP_S)


def _min_rounds_each(processes: int) -> int:
    return max(2, math.ceil(stats.MIN_ROUNDS / processes))
