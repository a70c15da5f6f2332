"""Split the samples into a half to search on and a half to hold out."""

import random
from collections import defaultdict
from collections.abc import Sequence

from benchbook._models.quality.task import MIN_SAMPLES


def halves(
    sizes: Sequence[int], queries: Sequence[str] | None, are_pairs: bool = False
) -> tuple[list[int], list[int]]:
    """The numbers of the samples in each half. Both get the same mix of sizes.

    With ``are_pairs``, samples 0 and 1 stay together, and so on.
    """
    shuffler = random.Random(0)

    def by_size_then_chance(group: list[int]) -> tuple[int, float]:
        return sum(sizes[number] for number in group), shuffler.random()

    ordered = sorted(_groups(len(sizes), queries, are_pairs), key=by_size_then_chance)
    # Of each two groups that are neighbours in size, one goes to either half.
    pairs = []
    for start in range(0, len(ordered), 2):
        neighbours = ordered[start : start + 2]
        pairs.append(shuffler.sample(neighbours, len(neighbours)))
    shuffler.shuffle(pairs)

    search = []
    held_out = []
    for pair in pairs:
        search += pair[0]
        if len(pair) == 2:
            held_out += pair[1]
    return search, held_out


def _groups(count: int, queries: Sequence[str] | None, are_pairs: bool) -> list[list[int]]:
    """The samples that stay together, as a query's passages do if there are enough queries."""
    if are_pairs:
        return [[first, first + 1] for first in range(0, count, 2)]
    if not queries or len(set(queries)) < MIN_SAMPLES:
        return [[number] for number in range(count)]
    by_query = defaultdict(list)
    for number, query in enumerate(queries):
        by_query[query].append(number)
    return list(by_query.values())
