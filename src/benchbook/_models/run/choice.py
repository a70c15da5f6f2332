"""Show a run's pick: marked in its table, and around that table in the terminal."""

from typing import TypeVar

from benchbook._models.run import advice
from benchbook._report.results import Comparison, Sweep

_ResultT = TypeVar("_ResultT", Comparison, Sweep)


def with_picks_marked(result: _ResultT) -> _ResultT:
    """A copy whose table marks the engine to pick, at each point of a sweep."""
    is_picked = []
    for record in result._comparisons():
        picked_name = advice.picked_name(record)
        is_picked += [row["candidate"] == picked_name for row in record.rows()]
    return result._with_picks(is_picked)


def for_the_terminal(result: Comparison | Sweep, verbose: bool) -> str:
    """The pick in a few words, then the table, and last the pick with its reasons."""
    if isinstance(result, Comparison):
        name = advice.picked_name(result._record)
        headline = f"Pick {name}." if name else ""
        return with_picks_marked(result)._framed(headline, [advice.pick(result._record)], verbose)

    names = [advice.picked_name(record) for record in result._comparisons()]
    headline = ""
    if all(names):
        headline = (
            f"Pick {names[0]}." if len(set(names)) == 1 else "The pick depends on the setting."
        )
    decisions = []
    for point, record in zip(result._record.points, result._comparisons(), strict=True):
        decisions.append(f"At {advice.label_of(point.point)}: {advice.pick(record)}")
    return with_picks_marked(result)._framed(headline, decisions, verbose)
