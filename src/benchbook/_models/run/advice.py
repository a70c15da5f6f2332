"""Which of a model's engines to pick."""

from benchbook._core import stats
from benchbook._core.records import ComparisonRecord, Row
from benchbook._report import units

# An exact engine is allowed this much, so a smaller error is no reason to prefer another.
_EXACT = 0.002


def pick(record: ComparisonRecord) -> str:
    """The fastest, unless it is not surely faster than an exact one, or than the baseline."""
    timed = [row for row in record.rows() if row["status"] == "ok"]
    if len(timed) < 2:
        return f"Only {timed[0]['candidate']} was timed." if timed else "Nothing was timed."
    rounds = {candidate.name: candidate.rounds() for candidate in record.candidates}

    def beats(row: Row, other: Row) -> bool:
        ratio = stats.speedup(rounds[other["candidate"]], rounds[row["candidate"]], record.risk)
        return stats.verdict(ratio) == "faster"

    def best(rows: list[Row]) -> Row:
        fastest = max(rows, key=lambda row: row["speedup"])
        close = [row for row in rows if not beats(fastest, row)]
        return min(close, key=lambda row: (_lossy(row), row is not timed[0], -row["speedup"]))

    def named(row: Row) -> str:
        if row is timed[0]:
            return f"{row['candidate']}, the baseline"
        pace = units.pace(*(row[f"speedup{end}"] for end in ("", "_low", "_high")))
        return f"{row['candidate']}, {pace} against {timed[0]['candidate']}"

    chosen = best(timed)
    sentences = [f"Pick {named(chosen)}."]
    if close := [r["candidate"] for r in timed if r is not chosen and not beats(chosen, r)]:
        sentences.append(f"It is not clearly apart from {' or '.join(close)}.")
    if _lossy(chosen):
        exact = [row for row in timed if not _lossy(row)]
        other = f"; if that is too much, pick {named(best(exact))}" if exact else ""
        sentences.append(f"Its error is {units.number(chosen['error'])}{other}.")
    if record.checked_apart:
        sentences.append("That is by speed alone, as these models were not checked by each other.")
    return " ".join(sentences)


def _lossy(row: Row) -> bool:
    return bool((row["error"] or 0) > _EXACT)
