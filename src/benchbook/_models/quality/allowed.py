"""Where a model's outputs may rightly differ from the reference, and how to allow for that."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from benchbook._core.errors import Failure
from benchbook._measure.check.snapshot import Array

#: An output's name, and its feed's number.
Key = tuple[str, int]
Outputs = dict[Key, Any]

# Among many samples, a few fall outside any bounds that few draws give.
_STRAYS = 0.02
_MOST_FINDS = 5000


def keyed(outputs: Sequence[dict[str, Any]]) -> Outputs:
    """Several feeds' outputs, by name and by the feed's number."""
    return {(name, n): value for n, found in enumerate(outputs) for name, value in found.items()}


class Noise(NamedTuple):
    """The bounds on a draw's distance from the mean. With no mean, they are on its size."""

    mean: np.ndarray | None
    least: float
    most: float


@dataclass
class AllowedDifferences:
    noise: dict[Key, Noise] = field(default_factory=dict)
    #: True at padded positions and at tied ranks. A mask covers its output's leading axes.
    unchecked: dict[Key, np.ndarray] = field(default_factory=dict)
    #: By name, the axis along which an output lists whatever passed a threshold.
    finds: dict[str, int] = field(default_factory=dict)
    #: Why an error of 0 would prove nothing, if it would not.
    caveat: str | None = None
    notes: list[str] = field(default_factory=list)

    def align(
        self, got: Outputs, reference: Outputs, tolerance: float, reorder: bool
    ) -> tuple[Outputs, Outputs, float]:
        """Both sides with only what can be compared, and the share of the finds with no partner."""
        ours, theirs = dict(got), {key: reference[key] for key in got}
        noisy = [key for key in got if key in self.noise]
        strays = [
            k for k in noisy if not _within(ours.pop(k), theirs.pop(k), self.noise[k], tolerance)
        ]
        if len(strays) > _STRAYS * len(noisy):
            name = strays[0][0]
            raise Failure("mismatch", f"output {name!r} is unlike the model's own random draws")
        for key in self.unchecked.keys() & ours.keys():
            (a, b), mask = (ours[key], theirs[key]), self.unchecked[key]
            if _alike(a, b) and b.values.shape[: mask.ndim] == mask.shape:
                mask = mask.reshape(mask.shape + (1,) * (b.values.ndim - mask.ndim))
                for side in (ours, theirs):
                    values = side[key].values
                    side[key] = side[key]._replace(
                        values=np.where(mask, values.dtype.type(), values)
                    )
        counts = Counter[str]()
        for number in sorted({number for _, number in ours}) if self.finds else []:
            keys = [(name, number) for name in self.finds if (name, number) in ours]
            counts += self._pair(keys, ours, theirs, tolerance, reorder)
        return ours, theirs, counts["alone"] / max(counts["all"], 1)

    def _pair(
        self, keys: list[Key], ours: Outputs, theirs: Outputs, tolerance: float, reorder: bool
    ) -> Counter[str]:
        """Keep the finds that both sides have, in the reference's order."""
        sides = []
        for side in (ours, theirs):
            if not all(
                isinstance(x := side[k], Array) and x.values.ndim > self.finds[k[0]] for k in keys
            ):
                return Counter()
            sides.append([np.moveaxis(side[k].values, self.finds[k[0]], 0) for k in keys])
        mine, right = sides
        lengths = [{len(x) for x in side} for side in sides]
        fits = all(a.shape[1:] == b.shape[1:] for a, b in zip(mine, right, strict=True))
        if (
            not fits
            or [*map(len, lengths)] != [1, 1]
            or max(*lengths[0], *lengths[1]) > _MOST_FINDS
        ):
            return Counter()
        if lengths[0] == lengths[1] and not reorder:
            return Counter(all=len(right[0]))
        pairs = np.array(_partners(mine, right, tolerance), int).reshape(-1, 2)
        for side, chosen in zip((ours, theirs), pairs.T, strict=True):
            for key in keys:
                values = side[key].values.take(chosen, self.finds[key[0]])
                side[key] = side[key]._replace(values=values)
        found = len(mine[0]) + len(right[0]) - len(pairs)
        return Counter(all=found, alone=found - len(pairs))


def _alike(a: Any, b: Any) -> bool:
    return isinstance(a, Array) and isinstance(b, Array) and a.values.shape == b.values.shape


def _within(got: Any, reference: Any, noise: Noise, tolerance: float) -> bool:
    if not isinstance(reference, Array):
        return type(got) is type(reference)
    if not isinstance(got, Array) or np.isnan(got.values).any():
        return False
    if noise.mean is None:
        same_rank = got.values.ndim == reference.values.ndim
        return same_rank and noise.least <= got.values.size <= noise.most
    if got.values.shape != noise.mean.shape:
        return False
    slack = tolerance * (float(np.linalg.norm(noise.mean)) + noise.most)
    return (
        noise.least - slack <= float(np.linalg.norm(got.values - noise.mean)) <= noise.most + slack
    )


def _partners(
    ours: list[np.ndarray], theirs: list[np.ndarray], tolerance: float
) -> list[tuple[int, int]]:
    """The closest first. Floats may differ by the tolerance, and integers not at all."""
    apart = np.zeros((len(ours[0]), len(theirs[0])), np.float32)
    for a, b in zip(ours, theirs, strict=True) if apart.size else ():
        floats = b.dtype.kind == "f"
        a, b = (x.reshape(len(x), -1).astype(float) for x in (a, b))
        scale = np.linalg.norm(b) / np.sqrt(len(b)) or 1.0
        for row, find in zip(apart, a, strict=True):
            distance = np.linalg.norm(b - find, axis=1)
            np.maximum(row, distance / scale if floats else np.where(distance, np.inf, 0), out=row)
    pairs: dict[int, int] = {}
    for mine in np.argsort(apart.min(axis=1)) if apart.size else ():
        if apart[mine, right := int(apart[mine].argmin())] <= min(tolerance, 1.0):
            pairs[right], apart[:, right] = int(mine), np.inf
    return [(mine, right) for right, mine in sorted(pairs.items())]
