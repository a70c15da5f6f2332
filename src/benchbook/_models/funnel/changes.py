"""What changed between two funnel reports."""

from collections import defaultdict, deque
from collections.abc import Iterator
from typing import NamedTuple

from benchbook._models.funnel.reader import Report
from benchbook._report import units

#: Where a report has no intervals, a speed has changed once it differs by this share.
SHARE = 0.1


class Model(NamedTuple):
    """Its row in each report, if it has one, and what changed."""

    name: str | None
    row: int | None
    before: int | None
    changes: list[str]


def models(report: Report, previous: Report) -> list[Model]:
    """Every model of either report."""
    matches, found = _match(report, previous), []
    for row, before in enumerate(matches):
        changes = ["is new"] if before is None else [*_changes(report, row, previous, before)]
        found.append(Model(report.text["model_name"][row], row, before, changes))
    gone = sorted(set(range(len(previous.params))).difference(matches))
    return found + [Model(previous.text["model_name"][n], None, n, ["is gone"]) for n in gone]


def _match(report: Report, previous: Report) -> list[int | None]:
    """Each model's row in the previous report. A hash tells apart those that share a name."""
    found: list[int | None] = [None] * len(report.params)
    for wanted in (("model_name", "author", "hash"), ("model_name", "author"), ("model_name",)):
        names = [name for name in wanted if name in report.text and name in previous.text]
        taken, free = set(found), defaultdict[object, deque[int]](deque)
        for row, key in enumerate(zip(*(previous.text[name] for name in names), strict=True)):
            if row not in taken:
                free[key].append(row)
        for row, key in enumerate(zip(*(report.text[name] for name in names), strict=True)):
            if found[row] is None and free.get(key):
                found[row] = free[key].popleft()
    return found


def _changes(report: Report, row: int, previous: Report, before: int) -> Iterator[str]:
    for stage, column in report.stages.items():
        if stage in previous.stages and bool(column[row]) != bool(previous.stages[stage][before]):
            yield f"{'now passes' if column[row] else 'no longer passes'} {stage}"
    unlike = _why_not_comparable(report, row, previous, before)
    for device in sorted(report.latencies.keys() | previous.latencies.keys()):
        for kind, name in (("total", "latency"), ("compute", "compute latency")):
            now, then = report.latency(device, kind, row), previous.latency(device, kind, before)
            if bool(now) != bool(then):
                yield f"{'gained a' if now else 'lost its'} {name} on {device}"
                break
            if now and then and _apart(now, then):
                where = device if kind == "total" else f"{device}, computing alone"
                estimates = [kind in each.estimated.get(device, ()) for each in (report, previous)]
                yield _change_of_speed(now, then, where, unlike, *estimates)
                break
    if "total" in report.ratios and "total" in previous.ratios and "groq" not in report.latencies:
        new, old = report.ratios["total"][row], previous.ratios["total"][before]
        if bool(new) != bool(old) or (new and old and _apart((new,), (old,))):
            was, has = (units.ratio(ratio) if ratio else "none" for ratio in (old, new))
            yield f"has another speed-up of groq over nvidia ({was} to {has})"


def _why_not_comparable(report: Report, row: int, previous: Report, before: int) -> str | None:
    """What sets the earlier time apart, if it is not this model's on this machine."""

    def differs(now: object, then: object) -> bool:
        return None not in (now, then) and now != then

    def cells(column: str) -> tuple[str | None, str | None]:
        return report.cell(column, row), previous.cell(column, before)

    resized = differs(report.params[row], previous.params[before])
    if resized or differs(*cells("hash")) or differs(*cells("author")):
        return "for another model or other inputs of that name"
    if None in cells("hash") and (report.has_namesake(row) or previous.has_namesake(before)):
        return "for one of the models of that name"
    return "on another machine" if differs(*cells("machine")) else None


def _change_of_speed(
    now: tuple[float, ...],
    then: tuple[float, ...],
    where: str,
    unlike: str | None,
    is_estimate: bool,
    was_estimate: bool,
) -> str:
    """Only two measurements of the same work are called faster or slower."""
    was, took = (units.duration(time[0] / 1000) for time in (then, now))
    if unlike or is_estimate or was_estimate:
        present = f"is estimated at {took}" if is_estimate else f"takes {took}"
        past = f"it was estimated at {was}" if was_estimate else f"it took {was}"
        return f"{present} on {where} ({' '.join(filter(None, [past, unlike]))})"
    quick, slow = sorted((now, then))
    ratio = units.ratio(slow[0] / quick[0])
    if now[1:] and then[1:] and min(quick) > 0:
        least, most = min(slow) / max(quick), max(slow) / min(quick)
        ratio += f" ({units.ratio(least)} to {units.ratio(most)})"
    return f"is {ratio} {'slower' if now is slow else 'faster'} on {where} ({was} to {took})"


def _apart(*figures: tuple[float, ...]) -> bool:
    """Each is a value, and then its interval if it has one."""
    lower, upper = sorted(figures)
    share = 0 if lower[1:] and upper[1:] else SHARE
    return max(lower) < min(upper) and upper[0] > lower[0] * (1 + share)
