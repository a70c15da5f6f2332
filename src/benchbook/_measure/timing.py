"""The settings that say how a comparison is timed."""

from collections.abc import Sequence
from dataclasses import dataclass

from benchbook._core import stats


@dataclass(frozen=True)
class Timing:
    """For how long to time, in how many processes, and what must be known before it stops."""

    #: Seconds of timing. With None, timing goes on until the verdicts are settled.
    budget: float | None
    #: Seconds that an isolated candidate may take for any one request.
    timeout: float | None
    #: Fresh processes for each isolated candidate. With None, their number is chosen.
    processes: int | None = None
    #: Seconds that further processes may take to start. With None, that is five budgets.
    start_allowance_s: float | None = None
    #: Time every call alone, however short, so that each row has percentiles.
    single_calls: bool = False
    #: After the timing, find which operators take each candidate's time.
    profile: bool = False

    # The rest applies only with no budget.

    #: The seconds for a candidate that has no rival, and so no verdict to settle.
    lone_budget: float = 2.0
    #: Two candidates that are surely within this share of each other are settled as the same.
    same_within: float = stats.BAND
    #: A gate's limit on a slowdown, in percent, which must be settled too.
    gate_percent: float | None = None
    #: No verdict is taken from fewer processes or rounds than these.
    min_processes: int = 1
    min_rounds: int = 0
    #: The parts of a mix of calls whose verdicts must settle. None stands for the whole mix.
    parts: Sequence[slice | None] = (None,)

    @property
    def seconds(self) -> float:
        """The budget or, without one, the seconds that stand in for it when planning."""
        return float(self.budget or self.lone_budget)
