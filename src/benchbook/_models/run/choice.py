"""Show a run's pick: marked in its table, and around that table in the terminal."""

from benchbook._models.run import advice
from benchbook._report.results import Comparison, Sweep


def with_picks_marked(result: Comparison | Sweep) -> Comparison | Sweep:
    """A copy whose table marks the engine to pick, at each point of a sweep."""
    is_picked = []
    for record in result._comparisons():
        picked_name = advice.picked_name(record)
        is_picked += [row["candidate"] == picked_name for row in record.rows()]
    return result._with_picks(is_picked)


def for_the_terminal(result: Comparison | Sweep, verbose: bool) -> str:
    """The pick in a few words, then the table, and last the pick with its reasons."""
    if isinstance(result, Comparison):
        decisions = [advice.pick(result._record)]
    else:
        decisions = picks_by_point(result)
    return with_picks_marked(result)._framed(_headline(result), decisions, verbose)


def picks_by_point(sweep: Sweep) -> list[str]:
    """The pick and its reasons, at each point of a sweep."""
    decisions = []
    for point, record in zip(sweep._record.points, sweep._comparisons(), strict=True):
        decisions.append(f"At {advice.label_of(point.point)}: {advice.pick(record)}")
    return decisions


def _headline(result: Comparison | Sweep) -> str:
    """It is empty if some comparison had fewer than two engines to choose from."""
    names = {advice.picked_name(record) for record in result._comparisons()}
    if None in names:
        return ""
    if len(names) > 1:
        return "The pick depends on the setting."
    return f"Pick {names.pop()}."
