"""Choose the feeds to time, so that their mean size is that of all."""

from collections.abc import Sequence
from typing import Any, cast

import numpy as np

_MOST = 8


def sizes(shapes: Sequence[dict[str, object]]) -> list[int]:
    """The count of values in each feed."""
    return [sum(int(np.prod(s)) for s in feed.values() if isinstance(s, tuple)) for feed in shapes]


def mix(shapes: Sequence[dict[str, object]], among: Sequence[int] | None = None) -> list[int]:
    """The numbers of one from each eighth by size, or of the first if all have the same shapes."""
    among = range(len(shapes)) if among is None else among
    if all(shapes[number] == shapes[among[0]] for number in among):
        return [among[0]]
    size = np.array(sizes(shapes))
    ordered = np.array(sorted(among, key=size.__getitem__))
    count, chosen, excess = min(len(ordered), _MOST), [], 0.0
    # Repeating each makes the parts equal, whatever their number.
    for part in np.split(np.repeat(ordered, count), count)[::-1]:
        # The longest part's mean can lie between its members, so the next makes up for that.
        wanted = size[part].mean() - excess
        chosen.append(int(part[np.abs(size[part] - wanted).argmin()]))
        excess = size[chosen[-1]] - wanted
    return chosen[::-1]


def size_range(shapes: Sequence[dict[str, object]], timed: Sequence[int]) -> str:
    """The smallest and the largest of the timed samples: ``input_ids 1×5 to 1×60``."""
    ends = [shapes[number] for number in (timed[0], timed[-1])]
    name = next(
        (name for name in ends[0] if ends[0][name] != ends[1].get(name)), next(iter(ends[0]))
    )
    least, most = ("×".join(map(str, cast(Any, end.get(name)) or ())) for end in ends)
    return f"{name} {least} to {most}"


def describe_mix(shapes: Sequence[dict[str, object]], timed: Sequence[int]) -> str:
    """What a time stands for, to follow "a time is"."""
    sizes_text = size_range(shapes, timed)
    return f"the mean of {len(timed)} that stand for their mix of sizes: {sizes_text}."
