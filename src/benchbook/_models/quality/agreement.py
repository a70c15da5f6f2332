"""The ways to count how many of a model's answers stay, one for each kind of answer."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

import numpy as np

from benchbook._core.errors import Failure
from benchbook._measure.check.snapshot import Array
from benchbook._models.quality import output_check
from benchbook._models.quality.allowed import AllowedDifferences, Key, Outputs
from benchbook._models.quality.tally import Count, Tally

#: A single value may be off by this many times the tolerance for its whole output.
SINGLE_VALUE = 5
# Closer than this, two of the reference's own values are tied, and either may come first.
_TIED = 1e-5


class Evidence(NamedTuple):
    """An engine's outputs beside the reference's, for the feeds with these numbers."""

    got: Outputs
    reference: Outputs
    numbers: Sequence[int]
    #: Where the user would look for each feed.
    places: Sequence[str]
    leeway: AllowedDifferences


class Measure(Protocol):
    def tally(self, evidence: Evidence) -> Tally: ...


@dataclass(frozen=True)
class Labels:
    """The top class along an axis. With several outputs, such as a span's ends, all must stay."""

    names: Sequence[str]
    axis: int
    #: Where both sides give this class, there is no answer to count.
    background: Any = None
    class_names: dict[int, str] = field(default_factory=dict)

    def tally(self, evidence: Evidence) -> Tally:
        counts = {number: self._count(evidence, number) for number in evidence.numbers}
        return Tally(counts, "labels")

    def _count(self, evidence: Evidence, number: int) -> Count:
        stays, change = np.True_, None
        for name in self.names:
            before, after = self.labels(evidence, (name, number))
            stays = stays & (before == after)
            if change is None and (before != after).any():
                place = int(np.argmax(before != after))
                was, now = (self.class_names.get(x[place], x[place]) for x in (before, after))
                change = f"{was} → {now}" + (f", at position {place}" if before.size > 1 else "")
        counted = ~stays | (before != self.background)
        return Count(int((stays & counted).sum()), int(counted.sum()), change)

    def labels(self, evidence: Evidence, key: Key) -> tuple[np.ndarray, np.ndarray]:
        """The reference's labels and the engine's, at each position that is checked."""
        ours, theirs = values_of(evidence.got[key]), values_of(evidence.reference[key])
        checked = _checked(evidence.leeway, key, theirs)
        if theirs.dtype.kind != "f":
            return theirs[checked], ours[checked]
        has_scores = checked.any(self.axis)
        ours, theirs = (
            np.moveaxis(np.where(checked, scores, -np.inf), self.axis, -1)[has_scores]
            for scores in (ours, theirs)
        )
        before, after = theirs.argmax(axis=1), ours.argmax(axis=1)
        tied = theirs[range(len(after)), after] == theirs.max(axis=1)
        return before, np.where(tied, before, after)


@dataclass(frozen=True)
class Tags:
    """The set of values above a threshold. A sample with no tag on either side does not count."""

    name: str
    threshold: float

    def tally(self, evidence: Evidence) -> Tally:
        counts = {}
        for number in evidence.numbers:
            key = (self.name, number)
            ours, theirs = values_of(evidence.got[key]), values_of(evidence.reference[key])
            checked = _checked(evidence.leeway, key, theirs)
            after, before = ((values > self.threshold) & checked for values in (ours, theirs))
            counted = (after | before).any(axis=-1)
            changed = (after != before).any(axis=-1)
            change = "other tags" if changed.any() else None
            counts[number] = Count(int((counted & ~changed).sum()), int(counted.sum()), change)
        return Tally(counts, "sets of tags")


@dataclass(frozen=True)
class Neighbours:
    """Each vector's nearest neighbour by cosine."""

    name: str
    #: How the vectors of a text's tokens become one: "mean", "first" or "last".
    pooling: str = "mean"

    def tally(self, evidence: Evidence) -> Tally:
        sides = [
            [self._vectors(side, evidence.leeway, number) for number in evidence.numbers]
            for side in (evidence.got, evidence.reference)
        ]
        owners = [n for n, rows in zip(evidence.numbers, sides[1], strict=True) for _ in rows]
        ours, theirs = (_unit_length(np.concatenate(side)) for side in sides)
        counts = []
        for start in range(0, len(ours), 256):
            cosines = (vectors[start : start + 256] @ vectors.T for vectors in (ours, theirs))
            for row, (mine, right) in enumerate(zip(*cosines, strict=True), start):
                mine[row] = right[row] = -np.inf
                before, after = right.argmax(), mine.argmax()
                stays = bool(right[after] >= right[before] - _TIED)
                was, now = (evidence.places[owners[other]] for other in (before, after))
                counts.append(Count(stays, 1, None if stays else f"nearest: {was} → {now}"))
        return Tally(_by_feed(evidence, zip(owners, counts, strict=True)), "nearest neighbours")

    def _vectors(self, side: Outputs, leeway: AllowedDifferences, number: int) -> np.ndarray:
        """A vector for each row of the batch."""
        values = np.atleast_2d(side[self.name, number].values)
        if values.ndim != 3:
            return values.reshape(len(values), -1)
        real = _checked(leeway, (self.name, number), values)[..., 0]
        texts = [tokens[kept] for tokens, kept in zip(values, real, strict=True)]
        if self.pooling == "mean":
            return np.array([tokens.mean(axis=0) for tokens in texts])
        return np.array([tokens[0 if self.pooling == "first" else -1] for tokens in texts])


@dataclass(frozen=True)
class Order:
    """The pairs of scores that keep their order, within each query if there are queries."""

    name: str
    #: Each feed's query. Without them, all the samples are one list.
    queries: Sequence[str] | None

    def tally(self, evidence: Evidence) -> Tally:
        lists = defaultdict(list)
        for number in evidence.numbers:
            lists[self.queries[number] if self.queries else None].append(number)
        counts = []
        for numbers in lists.values():
            counts += self._within(evidence, numbers)
        return Tally(_by_feed(evidence, counts), "orders of pairs", paired=not self.queries)

    def _within(self, evidence: Evidence, numbers: list[int]) -> list[tuple[int, Count]]:
        ours, theirs = (
            np.concatenate([side[self.name, n].values.ravel() for n in numbers]).astype(float)
            for side in (evidence.got, evidence.reference)
        )
        owners = [n for n in numbers for _ in evidence.reference[self.name, n].values.flat]
        tied, counts = _TIED * np.ptp(theirs), []
        for mine, right in zip(ours, theirs, strict=True):
            ordered = np.abs(theirs - right) > tied
            swapped = np.flatnonzero(ordered & (np.sign(ours - mine) != np.sign(theirs - right)))
            change = f"swaps with {evidence.places[owners[swapped[0]]]}" if swapped.size else None
            counts.append(Count(int(ordered.sum()) - swapped.size, int(ordered.sum()), change))
        if not self.queries:
            return list(zip(owners, counts, strict=True))

        # A query's pairs change together, so they count under one feed: that of its best passage.
        best, now_best = theirs.argmax(), ours.argmax()
        kept = int(sum(count.kept for count in counts)) // 2
        total = sum(count.total for count in counts) // 2
        if theirs[now_best] < theirs[best] - tied:
            change = f"the best for its query is now {evidence.places[owners[now_best]]}"
            return [(owners[best], Count(0, total, change))]
        change = f"{total - kept} pairs of its query swap" if kept < total else None
        return [(owners[best], Count(kept, total, change))]


@dataclass(frozen=True)
class Closeness:
    """The samples in which all these outputs stay within the tolerance."""

    names: Sequence[str]
    tolerance: float

    def tally(self, evidence: Evidence) -> Tally:
        counts = {}
        for number in evidence.numbers:
            got = {(name, number): evidence.got[name, number] for name in self.names}
            for_one_value = SINGLE_VALUE * self.tolerance
            try:
                output_check.check_outputs(
                    got, evidence.reference, self.tolerance, True, evidence.leeway
                )
                output_check.every_value(got, evidence.reference, for_one_value, evidence.leeway)
                counts[number] = Count(1, 1)
            except Failure as failure:
                counts[number] = Count(0, 1, re.sub(r"in sample \d+, ", "", failure.message))
        return Tally(counts, "outputs")


def values_of(output: Any) -> np.ndarray:
    """A snapshot's numbers or strings, as an array."""
    return np.atleast_1d(output.values if isinstance(output, Array) else np.array(output, object))


def _checked(leeway: AllowedDifferences, key: Key, values: np.ndarray) -> np.ndarray:
    """True for each of the values that is neither padding nor a tied rank."""
    mask = leeway.unchecked.get(key)
    if mask is None or values.shape[: mask.ndim] != mask.shape:
        return np.ones(values.shape, bool)
    mask = mask.reshape(mask.shape + (1,) * (values.ndim - mask.ndim))
    return np.broadcast_to(~mask, values.shape)


def _unit_length(vectors: np.ndarray) -> np.ndarray:
    vectors = np.nan_to_num(vectors.astype(float))
    return np.asarray(vectors / np.linalg.norm(vectors, axis=1, keepdims=True).clip(1e-30))


def _by_feed(evidence: Evidence, counts: Iterable[tuple[int, Count]]) -> dict[int, Count]:
    """Add up the counts that belong to each feed."""
    totals = dict.fromkeys(evidence.numbers, Count(0, 0))
    for number, count in counts:
        kept, total, change = totals[number]
        totals[number] = Count(kept + count.kept, total + count.total, change or count.change)
    return totals
