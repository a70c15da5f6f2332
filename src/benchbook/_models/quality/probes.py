"""In a worker: ask the reference itself where its outputs may rightly differ."""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from benchbook._core.errors import Failure
from benchbook._measure.check.snapshot import Array, leaves, snapshot
from benchbook._models.loaders.loaded import LoadedModel
from benchbook._models.quality import output_check
from benchbook._models.quality.allowed import AllowedDifferences, Noise
from benchbook._models.signature import LENGTH, ModelInput, outline

_Named = dict[str, Any]

_DRAWS, _DEVIATIONS = 16, 10
# A tie of two stays unseen in this many shuffles once in 256 times.
_SHUFFLES = 8


def probe(
    opened: LoadedModel, feeds: Sequence[ModelInput], outputs: Sequence[_Named]
) -> AllowedDifferences:
    leeway, traits = AllowedDifferences(), opened.traits(feeds[0])

    def run(feed: ModelInput) -> _Named:
        return dict(snapshot(opened.run(feed)))

    if traits.random or not _same(run(feeds[0]), outputs[0]):
        _noise(leeway, run, feeds, outputs)
    if traits.untied:
        _ties(leeway, traits.untied, feeds, outputs)
    _padding(leeway, run, feeds, outputs)
    if traits.thresholds:
        _finds(leeway, run, feeds, outputs)
    _emptiness(leeway, outputs)
    return leeway


def has_independent_rows(
    opened: LoadedModel, feeds: Sequence[ModelInput], outputs: Sequence[_Named]
) -> bool:
    """Whether every feed is one row of a batch, whose rows the model can be given one by one."""
    arrays = [value for feed in feeds for value in feed.values()]
    arrays += [getattr(value, "values", None) for found in outputs for value in found.values()]
    if not all(isinstance(array, np.ndarray) and array.shape[:1] == (1,) for array in arrays):
        return False
    alike = [n for n, feed in enumerate(feeds) if outline(feed) == outline(feeds[0])][:2]
    if len(alike) < 2:
        return False
    try:
        together = opened.run({n: np.concatenate([feeds[i][n] for i in alike]) for n in feeds[0]})
    except Exception:  # It takes no more than one row.
        return True
    apart = {name: np.concatenate([outputs[i][name].values for i in alike]) for name in together}
    return _same(snapshot(together), snapshot(apart))


def _same(got: _Named, expected: _Named) -> bool:
    ours, theirs = ({(name, 0): v for name, v in side.items()} for side in (got, expected))
    try:
        output_check.exact(ours, theirs, 1e-4)
    except (Failure, KeyError):
        return False
    return True


def _names(keys: Any) -> str:
    names = [repr(name) for name in dict.fromkeys(key[0] for key in keys)]
    return ", ".join(names[:4]) + (f" and {len(names) - 4} more" if names[4:] else "")


def _noise(
    leeway: AllowedDifferences,
    run: Callable[[ModelInput], _Named],
    feeds: Sequence[ModelInput],
    outputs: Sequence[_Named],
) -> None:
    for number, (feed, first) in enumerate(zip(feeds, outputs, strict=True)):
        draws = [first, *(run(feed) for _ in range(_DRAWS - 1))]
        for name, value in first.items():
            if not all(_same({name: draw[name]}, {name: value}) for draw in draws):
                leeway.noise[name, number] = _bounds([draw[name] for draw in draws])
    if leeway.noise:
        sized = any(noise.mean is None for noise in leeway.noise.values())
        how = "rough size" if sized else f"distance from the mean of {_DRAWS} of its own draws"
        leeway.notes.append(
            f"The model's output changes from call to call, as with random operators. So in "
            f"{_names(leeway.noise)}, the check is only of the {how}."
        )
        if len(leeway.noise) == sum(map(len, outputs)):
            leeway.caveat = "its outputs are random, so they were checked only against their spread"


def _bounds(draws: list[Any]) -> Noise:
    if not isinstance(draws[0], Array):
        return Noise(None, 0, np.inf)
    if len({draw.values.shape for draw in draws}) > 1:
        sizes = [draw.values.size for draw in draws]
        return Noise(None, min(sizes) // 2, 2 * max(sizes))
    stacked = np.array([draw.values for draw in draws], np.result_type(draws[0].values, "f"))
    mean = np.asarray(stacked.mean(axis=0))
    # Each draw's distance from the mean of the others.
    apart = np.linalg.norm((stacked - mean).reshape(_DRAWS, -1), axis=1) * _DRAWS / (_DRAWS - 1)
    # Draws of few distinct values can all lie equally far by chance.
    margin = _DEVIATIONS * max(apart.std(ddof=1), apart.mean() / np.sqrt(4 * mean.size))
    return Noise(mean, float(apart.mean() - margin), float(apart.mean() + margin))


def _ties(
    leeway: AllowedDifferences,
    untied: Callable[[ModelInput], _Named],
    feeds: Sequence[ModelInput],
    outputs: Sequence[_Named],
) -> None:
    for number, (feed, first) in enumerate(zip(feeds, outputs, strict=True)):
        for shuffle in range(4 * _SHUFFLES):
            if shuffle == _SHUFFLES and not any((n, number) in leeway.unchecked for n in first):
                break
            for name, other in snapshot(untied(feed)).items():
                key, value = (name, number), first[name]
                if key in leeway.noise or not isinstance(value, Array):
                    continue
                if other.values.shape == value.values.shape:
                    close = np.isclose if value.values.dtype.kind == "f" else np.equal
                    if (moved := ~close(other.values, value.values)).any():
                        leeway.unchecked[key] = np.asarray(moved | leeway.unchecked.get(key, False))
    if count := sum(int(mask.sum()) for mask in leeway.unchecked.values()):
        leeway.notes.append(
            f"The model ranks scores that are tied, and any order of those is right. So {count:,} "
            f"of the values in {_names(leeway.unchecked)} are not checked."
        )


def _padding(
    leeway: AllowedDifferences,
    run: Callable[[ModelInput], _Named],
    feeds: Sequence[ModelInput],
    outputs: Sequence[_Named],
) -> None:
    # For each input that marks padding, the outputs that have an entry for each position.
    proven: dict[tuple[str, bool], set[str] | None] = {}
    masked = []
    paddings = [list(_paddings(feed)) for feed in feeds]
    most_padded_first = sorted(
        range(len(feeds)), key=lambda n: -max((int(p.sum()) for *_, p in paddings[n]), default=0)
    )
    for number in most_padded_first:
        for name, trailing, padded in paddings[number]:
            if (name, trailing) not in proven:
                found = outputs[number]
                proven[name, trailing] = _by_position(run, feeds[number], found, name, padded)
            if (by_position := proven[name, trailing]) is not None:
                for output, mask in _masks(outputs[number], padded).items():
                    if output in by_position and (output, number) not in leeway.unchecked:
                        leeway.unchecked[output, number] = mask
                        masked.append((output, name))
                break
    if masked:
        leeway.notes.append(
            f"In {_names(masked)}, the positions that {masked[0][1]!r} marks as padding are not "
            "checked."
        )


def _paddings(feed: ModelInput) -> Iterator[tuple[str, bool, np.ndarray]]:
    """Each input that may mark padding, whether that comes last, and where it would lie."""
    arrays = {name: v for name, v in feed.items() if isinstance(v, np.ndarray) and v.size}
    for name, values in arrays.items():
        if LENGTH.search(name) and values.dtype.kind in "iu" and values.ndim == 1:
            for width in {v.shape[1] for v in arrays.values() if v.ndim > 1}:
                if 0 < values.min() < width >= values.max():
                    yield name, True, np.arange(width) >= values[:, None]
        elif (
            re.search("mask|pad", name, re.IGNORECASE)
            and values.ndim == 2
            and values.dtype.kind in "biuf"
        ):
            marked = values != 0
            square = len(values) == values.shape[1]
            if square and any(np.array_equal(m, np.tri(len(values))) for m in (marked, ~marked)):
                continue  # A causal mask.
            readings = [marked, ~marked]
            if "pad" in name.lower() or values.min() < 0:
                readings = [marked]
            elif "attention" in name.lower():
                readings = [~marked]
            for trailing in (True, False):
                for padded in readings:
                    rows = padded if trailing else padded[:, ::-1]
                    if rows.any() and not rows[:, 0].any() and (rows[:, 1:] >= rows[:, :-1]).all():
                        yield name, trailing, padded


def _masks(values: _Named, padded: np.ndarray) -> dict[str, np.ndarray]:
    """For those with an entry for each position, whether the batch comes first or second."""
    shapes = {n: v.values.shape[:2] for n, v in values.items() if isinstance(v, Array)}
    return {n: m for n, shape in shapes.items() for m in (padded.T, padded) if m.shape == shape}


def _by_position(
    run: Callable[[ModelInput], _Named],
    feed: ModelInput,
    found: _Named,
    mask: str,
    padded: np.ndarray,
) -> set[str] | None:
    """The outputs that hold nothing but padding at these positions. None if they are no padding.

    A shape proves nothing, since a pooled vector can be as wide as a text is long. So other values
    are put at the padded positions. An output that has an entry for each position stays the same
    at the real ones, and at the padded ones it either moves or repeats one filling.
    """
    changed = dict(feed)
    for name, where in _masks(snapshot(feed), padded).items():
        if name != mask:
            changed[name] = feed[name].copy()
            changed[name][where] = feed[name][~where][0]
    try:
        again = run(changed)
        parts = {
            name: (found[name].values, again[name].values[where], again[name].values[~where], where)
            for name, where in _masks(found, padded).items()
        }
    except Exception:
        return None
    by_position = set()
    for name, (before, at_padding, at_real, where) in parts.items():
        if not _same({name: snapshot(at_real)}, {name: snapshot(before[~where])}):
            return None
        moved = not _same({name: snapshot(at_padding)}, {name: snapshot(before[where])})
        filled = len(at_padding) > 1 and (at_padding == at_padding[0]).all()
        # The end of a sparse vector can be all zeros too.
        if moved or (filled and (before.ndim > 2 or at_padding.any())):
            by_position.add(name)
    return by_position


def _finds(
    leeway: AllowedDifferences,
    run: Callable[[ModelInput], _Named],
    feeds: Sequence[ModelInput],
    outputs: Sequence[_Named],
) -> None:
    """An axis lists finds if its length changes with the input's values, or is 0."""
    shapes = [{name: np.shape(v) for name, v in f.items() if hasattr(v, "shape")} for f in feeds]
    seen = [found for found, shape in zip(outputs, shapes, strict=True) if shape == shapes[0]]
    for name in sorted(shapes[0], key=lambda name: feeds[0][name].size)[-1:]:
        for factor in (0, 0.5, 4, -1) if feeds[0][name].dtype.kind == "f" else (0,):
            with suppress(Exception):
                seen.append(run(feeds[0] | {name: np.asarray(feeds[0][name] * factor)}))
    for name in (name for name, value in outputs[0].items() if isinstance(value, Array)):
        lengths = list(zip(*(found[name].values.shape for found in seen), strict=False))
        axes = [axis for axis, sizes in enumerate(lengths) if len({*sizes}) > 1 or 0 in sizes]
        if len(axes) == 1:
            leeway.finds[name] = axes[0]
    if leeway.finds:
        leeway.notes.append(
            f"How many entries {_names((name, 0) for name in leeway.finds)} has depends on a "
            "threshold. They are paired with the reference's, and the share with no partner counts "
            "as an error."
        )


def _emptiness(leeway: AllowedDifferences, outputs: Sequence[_Named]) -> None:
    def blank(name: str, fillings: tuple[int, ...]) -> bool:
        found = (leaf for each in outputs for leaf in leaves(each[name]))
        return all(isinstance(x, Array) and np.isin(x.values, fillings).all() for x in found)

    # A detector with outputs of fixed sizes fills them with 0 or -1.
    fillings = (0, -1) if len(outputs[0]) > 1 else (0,)
    advice = "--inputs takes samples in which it finds something"
    if all(blank(name, fillings) for name in outputs[0]):
        leeway.caveat = "nothing was checked, as its outputs are empty or all zero on these inputs"
        leeway.notes.append(
            f"The model's outputs are empty or all zero, so nothing was checked; {advice}."
        )
    elif empty := [(name, 0) for name in outputs[0] if blank(name, ())]:
        leeway.notes.append(f"Nothing was checked in {_names(empty)}, which is empty; {advice}.")
