"""Split the samples into a half to search on and a half to hold out."""

import random
from collections import defaultdict
from collections.abc import Sequence

from benchbook._models.quality.task import MIN_SAMPLES


def halves(sizes: Sequence[int], queries: Sequence[str] | None) -> tuple[list[int], list[int]]:
    """The numbers of the samples in each half. Both get the same mix of sizes."""
    shuffler = random.Random(0)

    def by_size_then_chance(group: list[int]) -> tuple[int, float]:
        return sum(sizes[number] for number in group), shuffler.random()

    ordered = sorted(_groups(len(sizes), queries), key=by_size_then_chance)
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


def _groups(count: int, queries: Sequence[str] | None) -> list[list[int]]:
    """The samples that stay together: a query's passages, if there are enough queries to share."""
    if not queries or len(set(queries)) < MIN_SAMPLES:
        return [[number] for number in range(count)]
    by_query = defaultdict(list)
    for number, query in enumerate(queries):
        by_query[query].append(number)
    return list(by_query.values())
