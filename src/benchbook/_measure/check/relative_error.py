"""The relative error between two arrays of numbers."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

# Arrays are read in blocks that stay in the cache, so a large output needs no large temporaries.
_BLOCK_SIZE = 8192
# The median of a large array is estimated from values that lie this far apart.
_SAMPLE_STRIDE = 101
# The typical size is at most this many medians, or a few huge values would excuse all the others.
_MOST_MEDIANS = 100
# A fill value is at least this large, and this many times larger than every other value.
_SMALLEST_FILL = 50
_FILL_GAP = 20
# Beside values below the first size, those below the second are only their rounding noise.
_LARGEST_USUAL_VALUE = 5000
_LARGEST_NOISE = 1e-3
# This ranks below any difference, however small.
_NO_DIFFERENCE = -1.0


class Difference(NamedTuple):
    """A relative error, and the place in the flattened array where it occurs."""

    error: float
    flat_index: int


def largest_difference(got: np.ndarray, expected: np.ndarray, scale: float) -> Difference | None:
    """The largest relative error, or None if no value differs. A NaN in ``got`` is passed over.

    Each error is a share of its expected value, or of ``scale`` where that is larger.
    """
    wide_dtype = np.result_type(got.dtype, expected.dtype, np.float64)
    largest = Difference(_NO_DIFFERENCE, 0)
    block_pairs = zip(_blocks(got), _blocks(expected), strict=True)
    for number, (got_block, expected_block) in enumerate(block_pairs):
        widened = expected_block.astype(wide_dtype)
        with np.errstate(all="ignore"):
            errors = np.abs(got_block - widened) / np.maximum(np.abs(widened), scale)
        errors[np.isnan(errors)] = np.inf
        errors[(got_block == expected_block) | np.isnan(got_block)] = _NO_DIFFERENCE

        worst = int(errors.argmax())
        if errors[worst] > largest.error:
            largest = Difference(float(errors[worst]), number * _BLOCK_SIZE + worst)
    if largest.error == _NO_DIFFERENCE:
        return None
    return largest


def typical_size(reference: np.ndarray) -> float:
    """The size of an ordinary value, which excuses rounding in the values near zero."""
    smallest_fill = fill_size(reference)
    stride = 1 if reference.size <= _BLOCK_SIZE else _SAMPLE_STRIDE
    wide_dtype = np.result_type(reference.dtype, np.float64)
    total = 0.0
    count = 0
    samples = []
    for block in _blocks(reference):
        sizes = np.abs(block.astype(wide_dtype))
        ordinary = sizes[(sizes > 0) & (sizes < smallest_fill)]
        total += float(ordinary.sum())
        count += ordinary.size
        samples.append(ordinary[::stride].copy())  # A view would keep the whole block alive.
    if count == 0:
        return 1.0
    median = float(np.quantile(np.concatenate(samples), 0.5, method="lower"))
    return min(total / count, _MOST_MEDIANS * median)


def fill_size(reference: np.ndarray) -> float:
    """The size at which fill values begin, such as a mask's -1e9: large, and far from the rest."""
    if reference.dtype.kind != "f":
        return np.inf
    limit = float(np.finfo(reference.dtype).max / 2)
    largest = _largest_size_below(reference, limit)
    while largest >= _SMALLEST_FILL:
        next_largest = _largest_size_below(reference, largest / 2)
        rest_is_noise = next_largest < _LARGEST_NOISE and largest < _LARGEST_USUAL_VALUE
        rest_is_close = next_largest > largest / _FILL_GAP
        if rest_is_noise or rest_is_close:
            break
        limit = largest / 2
        largest = next_largest
    return limit


def _largest_size_below(values: np.ndarray, limit: float) -> float:
    highest = values.max(initial=0, where=values < limit)
    lowest = values.min(initial=0, where=values > -limit)
    return float(max(highest, -lowest))


def _blocks(values: np.ndarray) -> Iterator[np.ndarray]:
    flat = values.reshape(-1)
    for start in range(0, flat.size, _BLOCK_SIZE):
        yield flat[start : start + _BLOCK_SIZE]
