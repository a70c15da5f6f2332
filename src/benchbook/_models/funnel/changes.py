"""What changed between two funnel reports."""

import itertools
from collections import Counter, defaultdict, deque
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from benchbook._models.funnel.reader import Report
from benchbook._report import units

#: Where a report has no intervals, a speed has changed once it differs by this share.
CHANGE_WITHOUT_INTERVALS = 0.1
# Rows are matched by the first of these, and those that are left over by the next.
_IDENTITIES = (("model_name", "author", "hash"), ("model_name", "author"), ("model_name",))
_LATENCY_NAMES = {"total": "latency", "compute": "compute latency"}


class ModelChanges(NamedTuple):
    """A model's row in each report, if it has one there, and what changed."""

    name: str | None
    row: int | None
    previous_row: int | None
    #: Each completes a sentence that starts with the model's name.
    changes: list[str]
    #: What tells the model from others of its name, if there are any.
    which: str | None = None


class _Figure(NamedTuple):
    """A latency in ms or a ratio. Without an interval, both of its ends are the value."""

    value: float
    low: float
    high: float
    has_interval: bool = False
    is_estimate: bool = False


@dataclass(frozen=True)
class _Row:
    """One model in one report."""

    report: Report
    number: int

    @property
    def params(self) -> float | None:
        return self.report.params[self.number]

    def cell(self, column: str) -> str | None:
        return self.report.cell(column, self.number)

    def passes(self, stage: str) -> bool:
        return bool(self.report.stages[stage][self.number])

    def has_namesake(self) -> bool:
        return self.report.has_namesake(self.number)

    def latency(self, device: str, kind: str) -> _Figure | None:
        figures = self.report.latency(device, kind, self.number)
        if not figures:
            return None
        return _Figure(
            value=figures[0],
            low=min(figures),
            high=max(figures),
            has_interval=len(figures) > 1,
            is_estimate=kind in self.report.estimated.get(device, ()),
        )

    def ratio(self) -> _Figure | None:
        """Groq's speed-up over NVIDIA, in a report that has that column."""
        value = self.report.ratios["total"][self.number]
        return _Figure(value, low=value, high=value) if value else None


def changes_of_devices(report: Report, previous: Report) -> dict[str, str]:
    """A sentence for each device on which only one of the reports has any latency."""
    now = _timed_model_counts(report)
    before = _timed_model_counts(previous)
    changes = {}
    for device in sorted(now.keys() - before.keys()):
        changes[device] = f"The device {device} is new. Models timed on it: {now[device]:,}."
    for device in sorted(before.keys() - now.keys()):
        changes[device] = (
            f"The device {device} is gone. Models timed on it before: {before[device]:,}."
        )
    return changes


def _timed_model_counts(report: Report) -> Counter[str]:
    counts = Counter[str]()
    for device, row in itertools.product(report.latencies, range(report.row_count)):
        if any(report.latency(device, kind, row) for kind in _LATENCY_NAMES):
            counts[device] += 1
    return counts


def changes_by_model(
    report: Report, previous: Report, ignored_devices: Collection[str] = ()
) -> list[ModelChanges]:
    """Every model of either report, with those that are gone at the end."""
    previous_row_of = _match_rows(report, previous)
    models = []
    for row in range(report.row_count):
        previous_row = previous_row_of.get(row)
        if previous_row is None:
            changes = ["is new"]
        else:
            changes = list(
                _changes(_Row(report, row), _Row(previous, previous_row), ignored_devices)
            )
        models.append(ModelChanges(report.cell("model_name", row), row, previous_row, changes))

    gone = set(range(previous.row_count)) - set(previous_row_of.values())
    for previous_row in sorted(gone):
        name = previous.cell("model_name", previous_row)
        models.append(ModelChanges(name, row=None, previous_row=previous_row, changes=["is gone"]))
    return _with_namesakes_told_apart(models, report, previous)


def _with_namesakes_told_apart(
    models: list[ModelChanges], report: Report, previous: Report
) -> list[ModelChanges]:
    namesakes = defaultdict[str | None, list[int]](list)
    for index, model in enumerate(models):
        namesakes[model.name].append(index)
    told_apart = list(models)
    for indices in namesakes.values():
        if len(indices) == 1:
            continue
        labels = [_possible_labels(models[index], report, previous) for index in indices]
        labels_by_kind = zip(*labels, strict=True)
        # The last kind, a model's place in its report, always differs for all.
        distinct = next(kind for kind in labels_by_kind if len(set(kind)) == len(indices))
        for index, label in zip(indices, distinct, strict=True):
            told_apart[index] = models[index]._replace(which=label)
    return told_apart


def _possible_labels(model: ModelChanges, report: Report, previous: Report) -> list[str]:
    """Ways to say which model is meant, from the most telling to its place in the report."""
    if model.row is not None:
        row = _Row(report, model.row)
        place = f"number {model.row + 1} in the report"
    else:
        assert model.previous_row is not None
        row = _Row(previous, model.previous_row)
        place = f"number {model.previous_row + 1} in the previous report"
    author = f"by {row.cell('author') or 'no named author'}"
    return [author, f"hash {row.cell('hash') or 'unknown'}", place]


def _match_rows(report: Report, previous: Report) -> dict[int, int]:
    """Each model's row in the previous report. A hash tells apart those that share a name."""
    previous_row_of: dict[int, int] = {}
    for identity in _IDENTITIES:
        columns = [name for name in identity if name in report.text and name in previous.text]
        taken = set(previous_row_of.values())
        free_rows = defaultdict[object, deque[int]](deque)
        for previous_row, key in enumerate(_keys(previous, columns)):
            if previous_row not in taken:
                free_rows[key].append(previous_row)
        for row, key in enumerate(_keys(report, columns)):
            if row not in previous_row_of and free_rows.get(key):
                previous_row_of[row] = free_rows[key].popleft()
    return previous_row_of


def _keys(report: Report, columns: list[str]) -> Iterator[tuple[str | None, ...]]:
    """Each row's cells in these columns."""
    return zip(*(report.text[name] for name in columns), strict=True)


def _changes(now: _Row, before: _Row, ignored_devices: Collection[str]) -> Iterator[str]:
    for stage in now.report.stages:
        if stage in before.report.stages and now.passes(stage) != before.passes(stage):
            yield f"now passes {stage}" if now.passes(stage) else f"no longer passes {stage}"

    for device in sorted(now.report.latencies.keys() | before.report.latencies.keys()):
        change = _change_on_device(now, before, device)
        if change and device not in ignored_devices:
            yield change

    both_have_ratios = "total" in now.report.ratios and "total" in before.report.ratios
    if both_have_ratios and "groq" not in now.report.latencies:
        change = _change_of_ratio(now.ratio(), before.ratio())
        if change:
            yield change


def _change_on_device(now: _Row, before: _Row, device: str) -> str | None:
    """The change in the device's latency or, if there is none, in its compute latency."""
    for kind, name in _LATENCY_NAMES.items():
        new = now.latency(device, kind)
        old = before.latency(device, kind)
        if new and not old:
            return f"gained a {name} on {device}"
        if old and not new:
            return f"lost its {name} on {device}"
        if new and old and _are_apart(new, old):
            where = device if kind == "total" else f"{device}, computing alone"
            other_work = _why_not_comparable(now, before)
            # Only two measurements of the same work are called faster or slower.
            if other_work or new.is_estimate or old.is_estimate:
                return _both_times(new, old, where, other_work)
            return _faster_or_slower(new, old, where)
    return None


def _change_of_ratio(new: _Figure | None, old: _Figure | None) -> str | None:
    if not new and not old:
        return None
    if new and old and not _are_apart(new, old):
        return None
    was = units.ratio(old.value) if old else "none"
    has = units.ratio(new.value) if new else "none"
    return f"has another speed-up of groq over nvidia ({was} to {has})"


def _why_not_comparable(now: _Row, before: _Row) -> str | None:
    """What sets the earlier time apart, if it is not this model's on this machine."""
    is_another_model = (
        _known_to_differ(now.params, before.params)
        or _known_to_differ(now.cell("hash"), before.cell("hash"))
        or _known_to_differ(now.cell("author"), before.cell("author"))
    )
    if is_another_model:
        return "for another model or other inputs of that name"
    lacks_hash = now.cell("hash") is None or before.cell("hash") is None
    if lacks_hash and (now.has_namesake() or before.has_namesake()):
        return "for one of the models of that name"
    if _known_to_differ(now.cell("machine"), before.cell("machine")):
        return "on another machine"
    return None


def _known_to_differ(new: object, old: object) -> bool:
    return new is not None and old is not None and new != old


def _both_times(new: _Figure, old: _Figure, where: str, other_work: str | None) -> str:
    present = "is estimated at" if new.is_estimate else "takes"
    past = "it was estimated at" if old.is_estimate else "it took"
    earlier = f"{past} {_duration(old)}"
    if other_work:
        earlier += f" {other_work}"
    return f"{present} {_duration(new)} on {where} ({earlier})"


def _faster_or_slower(new: _Figure, old: _Figure, where: str) -> str:
    quick, slow = sorted((new, old))
    ratio = units.ratio(slow.value / quick.value)
    if new.has_interval and old.has_interval:
        least = units.ratio(slow.low / quick.high)
        most = units.ratio(slow.high / quick.low)
        ratio += f" ({least} to {most})"
    direction = "slower" if new.value > old.value else "faster"
    return f"is {ratio} {direction} on {where} ({_duration(old)} to {_duration(new)})"


def _are_apart(new: _Figure, old: _Figure) -> bool:
    """Whether the intervals lie apart and, if either lacks one, the values differ clearly."""
    lower, upper = sorted((new, old))
    both_have_intervals = new.has_interval and old.has_interval
    least_change = 0 if both_have_intervals else CHANGE_WITHOUT_INTERVALS
    return lower.high < upper.low and upper.value > lower.value * (1 + least_change)


def _duration(latency: _Figure) -> str:
    return units.duration(latency.value / 1000)
