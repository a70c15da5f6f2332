"""Say which of a model's engines to pick."""

from collections.abc import Mapping

from benchbook._core import stats
from benchbook._core.records import ComparisonRecord, Row
from benchbook._report import units

# An exact engine is allowed this much, so a smaller error is no reason to prefer another.
_EXACT_ERROR = 0.002


def pick(record: ComparisonRecord) -> str:
    """Advise the fastest engine, unless it is not surely ahead of an exact one or the baseline."""
    engines = _TimedEngines(record)
    if not engines.rows:
        return "Nothing was timed."
    if len(engines.rows) == 1:
        return f"Only {engines.rows[0]['candidate']} was timed."

    chosen = engines.best_of(engines.rows)
    sentences = [f"Pick {engines.describe(chosen)}.", *_about_close_engines(engines, chosen)]
    if _is_lossy(chosen):
        sentences.append(_about_the_error(engines, chosen))
    if record.checked_apart:
        sentences.append("That is by speed alone, as these models were not checked by each other.")
    return " ".join(sentences)


def picked_name(record: ComparisonRecord) -> str | None:
    """The engine that ``pick`` advises, if there were several to choose from."""
    engines = _TimedEngines(record)
    if len(engines.rows) < 2:
        return None
    return str(engines.best_of(engines.rows)["candidate"])


def label_of(point: Mapping[str, object]) -> str:
    """A point of a sweep in words, such as ``batch=8``."""
    return ", ".join(f"{name}={value}" for name, value in point.items())


class _TimedEngines:
    """The rows that have times, the baseline's first, and the verdict between any two."""

    def __init__(self, record: ComparisonRecord) -> None:
        self.rows = [row for row in record.rows() if row["status"] == "ok"]
        self.same_within = record.same_within
        self._risk = record.risk
        self._rounds = {candidate.name: candidate.rounds() for candidate in record.candidates}

    def speedup(self, row: Row, over: Row) -> stats.Interval:
        rounds = self._rounds[row["candidate"]]
        other_rounds = self._rounds[over["candidate"]]
        return stats.speedup(other_rounds, rounds, self._risk)

    def verdict(self, row: Row, over: Row) -> str:
        return stats.verdict(self.speedup(row, over), self.same_within)

    def is_only_safe_choice(self, row: Row, over: Row) -> bool:
        """Whether it is surely faster than the other or close to it, and may be much faster."""
        if self.same_within == stats.BAND or self.verdict(row, over) != "inconclusive":
            return False
        return stats.safe_side(self.speedup(row, over), self.same_within) == "faster"

    def best_of(self, rows: list[Row]) -> Row:
        """The row to prefer among the fastest and those that it does not surely beat."""
        fastest = max(rows, key=lambda row: row["speedup"])
        close = [row for row in rows if self.verdict(fastest, over=row) != "faster"]

        def preference(row: Row) -> tuple[bool, bool, float]:
            """To be exact counts most, then to be a baseline that is safe to keep, then speed."""
            keeps_baseline = row is self.rows[0] and not self.is_only_safe_choice(fastest, row)
            return not _is_lossy(row), keeps_baseline, row["speedup"]

        return max(close, key=preference)

    def describe(self, row: Row) -> str:
        """An engine's name, and its speed against the baseline."""
        baseline = self.rows[0]
        if row is baseline:
            return f"{row['candidate']}, the baseline"
        pace = units.pace(row["speedup"], row["speedup_low"], row["speedup_high"])
        return f"{row['candidate']}, {pace} against {baseline['candidate']}"


def _about_close_engines(engines: _TimedEngines, chosen: Row) -> list[str]:
    """Sentences that name the engines that the chosen one does not surely beat."""
    stopped_when_close = engines.same_within > stats.BAND
    surely_close = []
    faster_or_close = []
    unclear = []
    for row in engines.rows:
        if row is chosen:
            continue
        verdict = engines.verdict(chosen, over=row)
        if verdict == "same" and stopped_when_close:
            surely_close.append(row["candidate"])
        elif engines.is_only_safe_choice(chosen, over=row):
            faster_or_close.append(row["candidate"])
        elif verdict != "faster":
            unclear.append(row["candidate"])

    sentences = []
    if surely_close:
        names = " and ".join(surely_close)
        sentences.append(f"Its speed is surely within {engines.same_within:.0%} of {names}.")
    if faster_or_close:
        names = " and ".join(faster_or_close)
        sentences.append(f"It is surely faster than {names}, or within {engines.same_within:.0%}.")
    if unclear:
        sentences.append(f"It is not clearly apart from {' or '.join(unclear)}.")
    return sentences


def _about_the_error(engines: _TimedEngines, chosen: Row) -> str:
    """A lossy engine's error, and the exact engine to pick in its place."""
    error = f"Its error is {units.number(chosen['error'])}"
    exact = [row for row in engines.rows if not _is_lossy(row)]
    if not exact:
        return f"{error}."
    return f"{error}; if that is too much, pick {engines.describe(engines.best_of(exact))}."


def _is_lossy(row: Row) -> bool:
    error = row["error"] or 0
    return bool(error > _EXACT_ERROR)
