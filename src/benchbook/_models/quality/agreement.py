"""The ways to count how many of a model's answers stay, one for each kind of answer."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

import numpy as np

from benchbook._core.errors import Failure
from benchbook._measure.check.snapshot import Array
from benchbook._models.quality import output_check
from benchbook._models.quality.allowed import Key, Outputs
from benchbook._models.quality.reference import Reference
from benchbook._models.quality.tally import Count, Tally

#: A single value may be off by this many times the tolerance for its whole output.
SINGLE_VALUE = 5
# Closer than this, two of the reference's own values are tied, and either may come first.
_TIED = 1e-5
# Cosines are computed for this many vectors at a time, so that no square matrix is needed.
_BLOCK_ROWS = 256


class Evidence(NamedTuple):
    """An engine's outputs beside the reference, for the samples with these numbers."""

    got: Outputs
    reference: Reference
    numbers: Sequence[int]

    @classmethod
    def of_reference(cls, reference: Reference) -> "Evidence":
        """The reference beside itself, which shows what there is to count."""
        return cls(reference.outputs, reference, range(reference.count))

    def arrays(self, key: Key) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """An output from the engine, the same from the reference, and where it is checked."""
        got = values_of(self.got[key])
        expected = values_of(self.reference.outputs[key])
        return got, expected, self.reference.allowed.checked(key, expected.shape)

    def place(self, number: int) -> str:
        """Where the user would look for a sample, such as ``line 7``."""
        return self.reference.samples.places[number]


class Measure(Protocol):
    """One way to read a model's outputs as answers."""

    def tally(self, evidence: Evidence) -> Tally:
        """Count the answers of each sample that are the same as the reference's."""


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

    def labels(self, evidence: Evidence, key: Key) -> tuple[np.ndarray, np.ndarray]:
        """The reference's labels and the engine's, at each position that is checked."""
        got, expected, checked = evidence.arrays(key)
        if expected.dtype.kind != "f":  # The model gives labels, and not scores.
            return expected[checked], got[checked]

        expected_scores = self._scores_by_position(expected, checked)
        before = expected_scores.argmax(axis=1)
        after = self._scores_by_position(got, checked).argmax(axis=1)
        # A class that the reference scores as high as its own choice is just as right.
        score_of_choice = expected_scores[np.arange(len(after)), after]
        is_tied = score_of_choice == expected_scores.max(axis=1)
        return before, np.where(is_tied, before, after)

    def _scores_by_position(self, scores: np.ndarray, checked: np.ndarray) -> np.ndarray:
        """A row of class scores for each position at which any is checked."""
        classes_last = np.moveaxis(np.where(checked, scores, -np.inf), self.axis, -1)
        return np.asarray(classes_last[checked.any(self.axis)])

    def _count(self, evidence: Evidence, number: int) -> Count:
        stays = np.True_
        change = None
        for name in self.names:
            before, after = self.labels(evidence, (name, number))
            stays = stays & (before == after)
            change = change or self._first_change(before, after)
        counted = ~stays | (before != self.background)
        return Count(int((stays & counted).sum()), int(counted.sum()), change)

    def _first_change(self, before: np.ndarray, after: np.ndarray) -> str | None:
        changed = np.flatnonzero(before != after)
        if not changed.size:
            return None
        position = changed[0]
        was = self.class_names.get(before[position], before[position])
        now = self.class_names.get(after[position], after[position])
        if before.size > 1:
            return f"{was} → {now}, at position {position}"
        return f"{was} → {now}"


@dataclass(frozen=True)
class Tags:
    """The set of values above a threshold. A sample with no tag on either side does not count."""

    name: str
    threshold: float

    def tally(self, evidence: Evidence) -> Tally:
        counts = {number: self._count(evidence, number) for number in evidence.numbers}
        return Tally(counts, "sets of tags")

    def _count(self, evidence: Evidence, number: int) -> Count:
        got, expected, checked = evidence.arrays((self.name, number))
        before = (expected > self.threshold) & checked
        after = (got > self.threshold) & checked
        counted = (after | before).any(axis=-1)
        changed = (after != before).any(axis=-1)
        change = "other tags" if changed.any() else None
        return Count(int((counted & ~changed).sum()), int(counted.sum()), change)


@dataclass(frozen=True)
class Neighbours:
    """Each vector's nearest neighbour by cosine."""

    name: str
    #: How the vectors of a text's tokens become one: "mean", "first" or "last".
    pooling: str = "mean"

    def tally(self, evidence: Evidence) -> Tally:
        all_numbers = evidence.numbers
        evidence = evidence._replace(numbers=_without_repeated_texts(evidence))
        got, _ = self._unit_vectors(evidence.got, evidence)
        expected, sample_of = self._unit_vectors(evidence.reference.outputs, evidence)
        counts = []
        rows = zip(
            sample_of, _cosines_with_others(got), _cosines_with_others(expected), strict=True
        )
        for number, cosines, expected_cosines in rows:
            before = expected_cosines.argmax()
            after = cosines.argmax()
            if expected_cosines[after] >= expected_cosines[before] - _TIED:
                counts.append((number, Count(1, 1)))
            else:
                was = evidence.place(sample_of[before])
                now = evidence.place(sample_of[after])
                counts.append((number, Count(0, 1, f"nearest: {was} → {now}")))
        return Tally(_sum_by_sample(all_numbers, counts), "nearest neighbours")

    def _unit_vectors(self, outputs: Outputs, evidence: Evidence) -> tuple[np.ndarray, list[int]]:
        """A vector of length 1 for each row of each sample, and the sample that each is from."""
        batches = []
        sample_of: list[int] = []
        for number in evidence.numbers:
            key = (self.name, number)
            values = np.atleast_2d(outputs[key].values)
            if values.ndim == 3:
                is_real = evidence.reference.allowed.checked(key, values.shape)[..., 0]
                batches.append(self._pooled(values, is_real))
            else:
                batches.append(values.reshape(len(values), -1))
            sample_of.extend(number for _ in range(len(values)))
        vectors = np.nan_to_num(np.concatenate(batches).astype(float))
        lengths = np.linalg.norm(vectors, axis=1, keepdims=True)
        return vectors / lengths.clip(1e-30), sample_of

    def _pooled(self, batch: np.ndarray, is_real: np.ndarray) -> np.ndarray:
        """One vector for each text, from those of its tokens that are not padding."""
        texts = [tokens[kept] for tokens, kept in zip(batch, is_real, strict=True)]
        if self.pooling == "mean":
            return np.array([tokens.mean(axis=0) for tokens in texts])
        position = 0 if self.pooling == "first" else -1
        return np.array([tokens[position] for tokens in texts])


class _Ranking(NamedTuple):
    """One list of scores from both sides, and the sample that each score is from."""

    got: np.ndarray
    expected: np.ndarray
    sample_of: list[int]
    #: Two of the reference's scores that are no further apart than this have no order.
    tie_gap: float


@dataclass(frozen=True)
class Order:
    """The pairs of scores that keep their order, within each query if there are queries."""

    name: str
    #: Each sample's query. Without them, all the samples are one list.
    queries: Sequence[str] | None

    def tally(self, evidence: Evidence) -> Tally:
        counts: Iterable[tuple[int, Count]]
        if self.queries:
            by_query = defaultdict(list)
            for number in evidence.numbers:
                by_query[self.queries[number]].append(number)
            counts = [self._count_query(evidence, numbers) for numbers in by_query.values()]
        else:
            ranking = self._ranking(evidence, evidence.numbers)
            counts = zip(ranking.sample_of, _count_pairs(evidence, ranking), strict=True)
        by_sample = _sum_by_sample(evidence.numbers, counts)
        return Tally(by_sample, "orders of pairs", paired=not self.queries)

    def _ranking(self, evidence: Evidence, numbers: Sequence[int]) -> _Ranking:
        got_parts = []
        expected_parts = []
        sample_of: list[int] = []
        for number in numbers:
            got_parts.append(evidence.got[self.name, number].values.ravel())
            scores = evidence.reference.outputs[self.name, number].values.ravel()
            expected_parts.append(scores)
            sample_of.extend(number for _ in scores)
        got = np.concatenate(got_parts).astype(float)
        expected = np.concatenate(expected_parts).astype(float)
        return _Ranking(got, expected, sample_of, tie_gap=_TIED * np.ptp(expected))

    def _count_query(self, evidence: Evidence, numbers: list[int]) -> tuple[int, Count]:
        """A query's pairs change together, so they count under one sample: its best passage."""
        ranking = self._ranking(evidence, numbers)
        counts = _count_pairs(evidence, ranking)
        # Each pair was counted under both of its scores.
        kept = int(sum(count.kept for count in counts)) // 2
        total = sum(count.total for count in counts) // 2

        best = ranking.expected.argmax()
        now_best = ranking.got.argmax()
        change = None
        if ranking.expected[now_best] < ranking.expected[best] - ranking.tie_gap:
            kept = 0
            change = f"the best for its query is now {evidence.place(ranking.sample_of[now_best])}"
        elif kept < total:
            change = f"pairs of its query that swap: {total - kept}"
        return ranking.sample_of[best], Count(kept, total, change)


@dataclass(frozen=True)
class Closeness:
    """The samples in which all these outputs stay within the tolerance."""

    names: Sequence[str]
    tolerance: float

    def tally(self, evidence: Evidence) -> Tally:
        counts = {number: self._count(evidence, number) for number in evidence.numbers}
        return Tally(counts, "outputs")

    def _count(self, evidence: Evidence, number: int) -> Count:
        got = {(name, number): evidence.got[name, number] for name in self.names}
        expected = evidence.reference.outputs
        allowed = evidence.reference.allowed
        try:
            # A count is shown beside its sample's place, so its words need not name the sample.
            output_check.check_outputs(
                got, expected, self.tolerance, is_lossy=True, allowed=allowed, name_sample=False
            )
            output_check.check_every_value(got, expected, SINGLE_VALUE * self.tolerance, allowed)
        except Failure as failure:
            return Count(0, 1, failure.message)
        return Count(1, 1)


def values_of(output: Any) -> np.ndarray:
    """A snapshot's numbers or strings, as an array with at least one axis."""
    if isinstance(output, Array):
        return np.atleast_1d(output.values)
    return np.atleast_1d(np.array(output, object))


def _without_repeated_texts(evidence: Evidence) -> list[int]:
    """A text that is in two labelled pairs would be its own nearest neighbour, in any engine."""
    samples = evidence.reference.samples
    if samples.kind != "text":
        return list(evidence.numbers)
    first_numbers: dict[tuple[str, ...], int] = {}
    for number in evidence.numbers:
        first_numbers.setdefault(samples.items[number], number)
    return list(first_numbers.values())


def _cosines_with_others(vectors: np.ndarray) -> Iterator[np.ndarray]:
    """Each unit vector's cosines with all the vectors, with minus infinity for its own."""
    for start in range(0, len(vectors), _BLOCK_ROWS):
        block = vectors[start : start + _BLOCK_ROWS] @ vectors.T
        for row, cosines in enumerate(block, start):
            cosines[row] = -np.inf
            yield cosines


def _count_pairs(evidence: Evidence, ranking: _Ranking) -> list[Count]:
    """For each score, how many of its pairs with the others keep their order."""
    counts = []
    for score, expected_score in zip(ranking.got, ranking.expected, strict=True):
        expected_gaps = ranking.expected - expected_score
        has_order = np.abs(expected_gaps) > ranking.tie_gap
        is_other_way = np.sign(ranking.got - score) != np.sign(expected_gaps)
        swapped = np.flatnonzero(has_order & is_other_way)
        change = None
        if swapped.size:
            change = f"swaps with {evidence.place(ranking.sample_of[swapped[0]])}"
        pairs = int(has_order.sum())
        counts.append(Count(pairs - swapped.size, pairs, change))
    return counts


def _sum_by_sample(numbers: Sequence[int], counts: Iterable[tuple[int, Count]]) -> dict[int, Count]:
    """Add up the counts that belong to each sample, and keep its first change."""
    sums = dict.fromkeys(numbers, Count(0, 0))
    for number, count in counts:
        so_far = sums[number]
        change = so_far.change or count.change
        sums[number] = Count(so_far.kept + count.kept, so_far.total + count.total, change)
    return sums
