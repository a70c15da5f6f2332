"""How many of a model's answers stay, in the terms of its task, with an interval."""

import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from benchbook._core import stats
from benchbook._core.errors import Failure
from benchbook._core.snapshot import Array
from benchbook._models import judge
from benchbook._models.leeway import Leeway, Outputs

#: What a model may give, and what is then counted.
TASKS = {
    "labels": "labels",
    "tags": "sets of tags",
    "embeddings": "nearest neighbours",
    "score": "orders of pairs",
    "other": "outputs",
}
TOLERANCE = 0.05
#: With fewer samples, nearly anything would agree.
ENOUGH = 8
# Closer than this, two of the reference's own values are tied, and either may come first.
_TIED = 1e-5


class Count(NamedTuple):
    """Of one feed's answers, how many stay, and what became of the first that does not."""

    kept: float
    total: int
    change: str | None = None


@dataclass(frozen=True)
class Tally:
    counts: dict[int, Count]
    #: A pair is counted under both of its feeds.
    paired: bool = False

    @property
    def share(self) -> float:
        total = sum(count.total for count in self.counts.values())
        return sum(count.kept for count in self.counts.values()) / total if total else 0.0

    def answers(self) -> tuple[int, int]:
        """How many change, and of how many."""
        kept, total = np.sum([c[:2] for c in self.counts.values()], axis=0) / (1 + self.paired)
        return round(total - kept), round(total)

    def worth(self) -> float:
        """How many independent answers would say as much: one feed's tend to change together."""
        kept, total = np.array([count[:2] for count in self.counts.values()], float).T
        n, share = len(total), self.share
        spread = np.sum((kept - share * total) ** 2) * n / max(n - 1, 1) / max(total.sum(), 1) ** 2
        spread *= 4 if self.paired else 1
        if not spread:
            return n
        # With few changes the spread is itself uncertain, so it counts only as far as they go.
        seen = np.count_nonzero(kept < total) / (1 + self.paired)
        return float(
            np.clip(share * (1 - share) / spread, n, max(n, min(self.answers()[1], n * seen)))
        )

    def interval(self, risk: float = stats.RISK) -> stats.Interval:
        return stats.share_interval(self.share, self.worth(), risk)


@dataclass(frozen=True)
class Task:
    kind: str
    #: The outputs that hold its answers.
    names: list[str]
    leeway: Leeway = field(default_factory=Leeway)
    tolerance: float = TOLERANCE
    #: The outputs may be class scores, so the top one must stay too.
    unsure: bool = False
    labels: dict[int, str] = field(default_factory=dict)

    @property
    def unit(self) -> str:
        return TASKS[self.kind]

    def describe(self) -> str:
        start, names = "Agreement is the share of", ", ".join(map(repr, self.names))
        if self.kind != "other":
            return f"{start} {self.unit} that stay, by {names}."
        more = ", and keep their top value. If they are class scores or embeddings, --task says so"
        off = f"off by at most {self.tolerance:g} of their norm"
        return f"{start} samples whose outputs are {off}{more * self.unsure}."

    def tally(
        self, got: Outputs, reference: Outputs, numbers: Sequence[int], places: Sequence[str]
    ) -> Tally:
        found: Iterator[tuple[int, Count]]
        if self.kind in ("embeddings", "score"):
            sides = [
                [self._rows(side, self.names[0], n) for n in numbers] for side in (got, reference)
            ]
            owners = [n for n, rows in zip(numbers, sides[1], strict=True) for _ in rows]
            ours, theirs = (np.nan_to_num(np.concatenate(side).astype(float)) for side in sides)
            count = _neighbours if self.kind == "embeddings" else _orders
            found = zip(owners, count(ours, theirs, [places[n] for n in owners]), strict=True)
        else:
            each = self._outputs if self.kind == "other" else self._labels
            found = ((n, count) for n in numbers for count in each(got, reference, n))
        counts = dict.fromkeys(numbers, Count(0, 0))
        for number, new in found:
            kept, total, change = counts[number]
            counts[number] = Count(kept + new.kept, total + new.total, change or new.change)
        return Tally(counts, self.kind == "score")

    def _rows(self, side: Outputs, name: str, number: int) -> np.ndarray:
        """A vector for each row of the batch. Those of tokens are averaged, as is usual."""
        values = np.atleast_2d(side[name, number].values)
        if self.kind == "score":
            return values.reshape(-1, 1)
        if values.ndim == 3:
            padded = self.leeway.unchecked.get((name, number), np.zeros(values.shape[:2], bool))
            return np.asarray(values.mean(axis=1, where=~padded.reshape(*values.shape[:2], -1)))
        return values.reshape(len(values), -1)

    def _labels(self, got: Outputs, reference: Outputs, number: int) -> Iterator[Count]:
        for key in ((name, number) for name in self.names):
            ours, theirs = (
                self.leeway.checked(key, _values(side[key])) for side in (got, reference)
            )
            if theirs.dtype.kind != "f":
                before, after = theirs.ravel(), ours.ravel()
                stay = before == after
            else:
                ours, theirs = (x.reshape(-1, theirs.shape[-1]) for x in (ours, theirs))
                if self.kind == "tags":
                    stay = ((ours > 0) == (theirs > 0)).all(axis=1)
                    yield Count(int(stay.sum()), stay.size, None if stay.all() else "other tags")
                    continue
                before, after = theirs.argmax(axis=1), ours.argmax(axis=1)
                stay = theirs[range(len(after)), after] == theirs.max(axis=1)
            change = None
            for place in np.flatnonzero(~stay)[:1]:
                was, now = (self.labels.get(x[place], x[place]) for x in (before, after))
                change = f"{was} → {now}" + (f", at position {place}" if stay.size > 1 else "")
            yield Count(int(stay.sum()), stay.size, change)

    def _outputs(self, got: Outputs, reference: Outputs, number: int) -> Iterator[Count]:
        ours = {(name, number): got[name, number] for name in self.names}
        try:
            judge.judge(ours, reference, self.tolerance, True, self.leeway)
        except Failure as failure:
            yield Count(0, 1, re.sub(r"^in sample \d+, ", "", failure.message))
            return
        moved = self.unsure and next((c.change for c in self._labels(got, reference, number)), None)
        yield Count(not moved, 1, f"the top value's place: {moved}" if moved else None)


def task_of(
    reference: Outputs, names: list[str], leeway: Leeway, kind: str | None, tolerance: float | None
) -> Task:
    """``kind`` is what the user or the model's class says. Else its first output may tell."""
    first = reference[names[0], 0]
    values = _values(first) if isinstance(first, Array | list) else np.zeros(0)
    shapes = {name: np.shape(getattr(reference[name, 0], "values", ())) for name in names}
    alike = [name for name in names if shapes[name] == shapes[names[0]]]
    settled = not leeway.noise and not leeway.finds and values.size > 0
    floats = isinstance(first, Array) and values.dtype.kind == "f"
    if kind is None and settled:
        kind = _guess(names[0].lower(), values, alone=alike == names)
    wide = floats and values.ndim > 0 and values.shape[-1] > 1
    fits = {"labels": wide or not floats, "tags": wide, "embeddings": wide, "score": floats}
    if settled and fits.get(kind or ""):
        return Task(kind or "", alike if kind == "labels" and floats else names[:1], leeway)
    # Embeddings come in widths of 32, and their top value means nothing.
    unsure = kind is None and settled and len(names) == 1 and wide and values.ndim <= 2
    allowed = TOLERANCE if tolerance is None else tolerance
    return Task("other", names, leeway, allowed, bool(unsure and values.shape[-1] % 32))


def samples_to_prove(tally: Tally, goal: float, risk: float) -> tuple[int, bool] | None:
    """How many like these would put the interval above the goal, and whether none may change."""
    for share, worth in ((tally.share, tally.worth()), (1.0, len(tally.counts))):
        for scale in np.geomspace(1, 2000 if share == 1 else 50, 150):
            if share > goal and stats.share_interval(share, worth * scale, risk).low >= goal:
                return math.ceil(len(tally.counts) * scale), share == 1
    return None


def _values(value: Any) -> np.ndarray:
    return np.atleast_1d(value.values if isinstance(value, Array) else np.array(value, object))


def _guess(name: str, values: np.ndarray, alone: bool) -> str | None:
    if values.dtype.kind != "f":
        return "labels" if re.search("label|class|pred", name) else None
    if re.search("embed|hidden|feature|vector|pool", name):
        return "embeddings"
    if not alone or values.ndim > 3:
        return None
    if values.size == len(values) and (values.ndim > 1 or values.size == 1):
        return "score"
    if re.search("logit|prob|class|label|score", name) or (
        values.min() >= 0 and np.allclose(values.sum(-1), 1)
    ):
        return "labels"
    return "embeddings" if np.allclose(np.linalg.norm(values, axis=-1), 1, 1e-3) else None


def _neighbours(ours: np.ndarray, theirs: np.ndarray, places: list[str]) -> Iterator[Count]:
    ours, theirs = (
        x / np.linalg.norm(x, axis=1, keepdims=True).clip(1e-30) for x in (ours, theirs)
    )
    for start in range(0, len(ours), 256):
        blocks = (x[start : start + 256] @ x.T for x in (ours, theirs))
        for own, (mine, right) in enumerate(zip(*blocks, strict=True), start):
            mine[own] = right[own] = -np.inf
            before, after = right.argmax(), mine.argmax()
            stays = bool(right[after] >= right[before] - _TIED)
            yield Count(stays, 1, None if stays else f"nearest: {places[before]} → {places[after]}")


def _orders(ours: np.ndarray, theirs: np.ndarray, places: list[str]) -> Iterator[Count]:
    ours, theirs = ours.ravel(), theirs.ravel()
    tied = _TIED * np.ptp(theirs)
    for mine, right in zip(ours, theirs, strict=True):
        ordered = np.abs(theirs - right) > tied
        swapped = np.flatnonzero(ordered & (np.sign(ours - mine) != np.sign(theirs - right)))
        more = f" and {len(swapped) - 1} more" if len(swapped) > 1 else ""
        change = f"swaps with {places[swapped[0]]}{more}" if len(swapped) else None
        yield Count(int(ordered.sum()) - len(swapped), int(ordered.sum()), change)
