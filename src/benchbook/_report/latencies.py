"""The latencies from ``under_load``, and which layout serves most within a limit."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from benchbook._core.records import Row
from benchbook._report import estimate, units
from benchbook._report.results import Sweep

if TYPE_CHECKING:
    from matplotlib.axes import Axes


class Latencies(Sweep):
    """A row for each rate of requests and each layout, from :func:`under_load`.

    With a limit, each row has it as ``limit_s``, and ``within_limit`` says whether the whole
    interval of its 99th percentile lies at or below it.
    """

    def leaders(self, limit: float | None = None) -> list[str]:
        """The layout that serves the highest rate within the limit, and any that ties with it.

        ``limit`` is in seconds, and replaces the one that was given to :func:`under_load`.
        """
        best_rows = self._best_rows(self._required_limit(limit))
        return [row["candidate"] for row in best_rows]

    def summary(self, limit: float | None = None) -> str:
        """Name the best layout within the limit, with its rate and its latency."""
        limit = self._required_limit(limit)
        leaders = self._best_rows(limit)
        goal = f"a p99 latency of {units.duration(limit)}"
        if not leaders:
            return f"No layout is surely within {goal} at any rate that was tried."
        best, *tied = leaders
        p99 = estimate.from_row(best, "p99_s")
        text = (
            f"Within {goal}, the highest rate met is {units.quantity(best['requests_per_s'])} "
            f"requests a second, by {best['candidate']}, with a p99 of {p99}."
        )
        if tied:
            others = " or ".join(row["candidate"] for row in tied)
            text += f" That is not clearly better than {others}."
        return text

    def plot(self, y: str = "p99_s", x: str | None = "requests_per_s", **options: Any) -> Axes:
        """Draw the 99th percentile against the rate, with the limit."""
        limit = self._limit()
        if y == "p99_s" and limit:
            options.setdefault("limits", {"the limit": limit})
        return super().plot(y, x, **options)

    def _best_rows(self, limit: float) -> list[Row]:
        """The rows at the highest rate that is within the limit, with the lowest latency first.

        A row whose latency is surely higher than the first's is left out.
        """
        within = [row for row in self.rows() if is_within(row, limit)]
        if not within:
            return []
        highest_rate = max(row["requests_per_s"] for row in within)
        best = [row for row in within if row["requests_per_s"] == highest_rate]
        best.sort(key=lambda row: row["p99_s"])
        return [row for row in best if row["p99_low_s"] <= best[0]["p99_high_s"]]

    def _required_limit(self, given: float | None) -> float:
        limit = given or self._limit()
        if limit is None:
            raise ValueError("there is no latency limit; pass one in seconds, such as limit=0.05")
        return limit

    def _limit(self) -> float | None:
        """The limit that was given to ``under_load``, which every row has."""
        rows = self._rows()
        return rows[0].get("limit_s") if rows else None


def is_within(row: Row, limit: float) -> bool:
    """A layout meets a limit if the whole interval of its 99th percentile does."""
    return row["p99_high_s"] is not None and bool(row["p99_high_s"] <= limit)
