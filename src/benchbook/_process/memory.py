"""This process's peak resident memory, less spans that should not count, and what is free."""

import sys

from benchbook._process import system


class PeakMemory:
    def __init__(self) -> None:
        self._peak = self._stale = 0

    def read(self) -> int:
        """The most so far, in bytes."""
        if (mark := system.peak_memory()) > self._stale:
            self._peak = max(self._peak, mark)
        return self._peak

    def forget(self) -> None:
        """Leave out all since the last reading.

        Only Linux can restart its mark. Elsewhere the mark counts again once it has risen.
        """
        self._stale = 0 if system.restart_peak_memory() else system.peak_memory()


def free_bytes() -> int:
    import psutil  # An interpreter that borrows this package may lack it.

    free = int(psutil.virtual_memory().available)
    if sys.platform == "linux":
        import proclimits

        if budget := proclimits.get_memory_budget():
            free = min(free, budget.available)
    return free
