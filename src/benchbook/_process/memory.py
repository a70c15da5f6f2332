"""Measure this process's peak resident memory, and the memory that is free."""

import sys

from benchbook._process import system


class PeakMemory:
    """This process's peak resident memory, without the spans that should not count."""

    def __init__(self) -> None:
        self._peak = 0
        # The system's high-water mark at the end of a forgotten span, if it could not be reset.
        self._stale_mark = 0

    def read(self) -> int:
        """The peak so far, in bytes."""
        mark = system.peak_memory()
        if mark > self._stale_mark:
            self._peak = max(self._peak, mark)
        return self._peak

    def forget(self) -> None:
        """Leave out the span since the last reading.

        Only Linux can reset its high-water mark. Elsewhere the mark counts again once it has risen.
        """
        was_reset = system.restart_peak_memory()
        self._stale_mark = 0 if was_reset else system.peak_memory()


def free_bytes() -> int:
    """The memory that is available, within the container's limit if there is one."""
    import psutil  # An interpreter that borrows this package may lack it.

    free = int(psutil.virtual_memory().available)
    if sys.platform == "linux":
        import proclimits

        budget = proclimits.get_memory_budget()
        if budget:
            free = min(free, budget.available)
    return free
