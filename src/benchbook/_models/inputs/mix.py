"""Choose a few samples to time, whose mean size is that of all the samples."""

import math
from collections.abc import Sequence

import numpy as np

MOST_TIMED = 8

#: One sample's shapes, by input. A sequence or a map has None.
SampleShapes = dict[str, object]


def value_counts(shapes: Sequence[SampleShapes]) -> list[int]:
    """The number of values in each sample."""
    return [
        sum(math.prod(shape) for shape in sample.values() if isinstance(shape, tuple))
        for sample in shapes
    ]


def samples_to_time(
    shapes: Sequence[SampleShapes],
    among: Sequence[int] | None = None,
    most: int = MOST_TIMED,
    padded_sizes: Sequence[int] | None = None,
) -> list[int]:
    """The numbers of the samples to time, from the smallest to the largest.

    The samples are cut by size into ``most`` equal parts, and a typical one is taken for each. If
    all have the same shapes, the first is enough. With ``padded_sizes``, the chosen samples' own
    sizes are typical of those.
    """
    numbers = range(len(shapes)) if among is None else among
    first = numbers[0]
    if all(shapes[number] == shapes[first] for number in numbers):
        return [first]

    size_of = np.array(value_counts(shapes))
    work_of = size_of if padded_sizes is None else np.array(padded_sizes)
    by_work = sorted(numbers, key=lambda number: work_of[number])
    part_count = min(len(by_work), most)
    # Repeating each sample makes the parts equal, however many samples there are.
    parts = np.split(np.repeat(by_work, part_count), part_count)

    chosen = []
    excess = 0.0
    for part in reversed(parts):
        # The largest part's mean can lie far from any member, so the next part makes up for that.
        wanted_size = work_of[part].mean() - excess
        choices = part if padded_sizes is None else np.array(numbers)
        nearest = int(choices[np.abs(size_of[choices] - wanted_size).argmin()])
        chosen.append(nearest)
        excess = size_of[nearest] - wanted_size
    return chosen[::-1]


def size_range(shapes: Sequence[SampleShapes], timed: Sequence[int]) -> str:
    """The smallest and the largest of the timed samples: ``input_ids 1×5 to 1×60``."""
    smallest = shapes[timed[0]]
    largest = shapes[timed[-1]]
    varying = [name for name in smallest if smallest[name] != largest.get(name)]
    name = varying[0] if varying else next(iter(smallest))
    ends = dict.fromkeys([_shape_text(smallest[name]), _shape_text(largest.get(name))])
    return f"{name} {' to '.join(ends)}"


def describe_mix(shapes: Sequence[SampleShapes], timed: Sequence[int]) -> str:
    """The sentences that say which samples were timed."""
    return (
        f"The samples differ in size, so {len(timed)} typical ones were timed "
        f"({size_range(shapes, timed)}). The time per call is their mean."
    )


def _shape_text(shape: object) -> str:
    return "×".join(map(str, shape)) if isinstance(shape, tuple) else ""
