"""Check a model's outputs, which are keyed by name and sample, against the reference.

Here and in the rest of this package, ``got`` is what an engine gave and ``expected`` is what the
reference gave.
"""

import math
from collections import Counter
from typing import Any, NamedTuple

import numpy as np

from benchbook._core.errors import Failure
from benchbook._measure.check.relative_error import fill_size
from benchbook._measure.check.snapshot import Array, leaves
from benchbook._measure.check.values import check
from benchbook._models.quality.allowed import AllowedDifferences, Key, NamedOutputs, Outputs, keyed

#: The tolerance of an exact engine. A whole network in float32 gathers more rounding than one
#: operator does.
EXACT = 2e-3
#: The least tolerance of a model that is already below float32. Two kernels for one quantized
#: file differ by whole steps.
COARSE = 0.02
#: The error that is allowed to each precision by default.
LOSS = {"fp16": 0.01, "bf16": 0.05, "int8": 0.1, "int4": 0.3}
# The error between two calls of the reference that still counts as no change.
_REPEATED = 1e-4
# Half precision shortens a mask's fill value from the first to the second, which works as well.
_FLOAT32_MASK_FILL = -1e9
_FLOAT16_MASK_FILL = -1e4


class _Error(NamedTuple):
    """The size of one output's error, and the words for it."""

    size: float
    description: str


def exact_engine_tolerance(coarse: object, tolerance: float | None) -> tuple[float, bool]:
    """The tolerance of an exact engine, and whether to check that engine as a lossy one.

    ``coarse`` is true for a model that is already below float32. The user's ``tolerance`` can
    only loosen the result.
    """
    least = COARSE if coarse else EXACT
    return max(least, tolerance or 0), bool(coarse)


def check_outputs(
    got: Outputs,
    reference: Outputs,
    tolerance: float,
    is_lossy: bool,
    allowed: AllowedDifferences,
    *,
    name_sample: bool = True,
) -> float | None:
    """Return the error in what may not rightly differ, or raise a mismatch.

    An error of 0 that proves nothing is returned as None. A mismatch says which of several
    samples it is in, unless ``name_sample`` is false.
    """
    got, reference, unpaired = allowed.align(got, reference, tolerance, reorder=is_lossy)
    if unpaired > tolerance:
        message = (
            f"{unpaired:.0%} of the detections are not in both it and the reference, above the "
            f"tolerance {tolerance:g}; scores near a threshold can rightly do that, and a larger "
            "--tolerance allows it, except in the funnel's float32 stages"
        )
        raise Failure("mismatch", message, known={"error": unpaired})

    error_of = lossy_error if is_lossy else exact_error
    error = max(unpaired, error_of(got, reference, tolerance, name_sample=name_sample))
    if allowed.caveat and not error:
        return None
    return error


def exact_error(
    got: Outputs, reference: Outputs, tolerance: float = EXACT, *, name_sample: bool = True
) -> float:
    """The largest relative error of any value. Integers and strings must be equal."""
    largest = 0.0
    for key, output in got.items():
        expected = reference[key]
        is_all_floats = all(_is_float(leaf) for leaf in leaves(expected))
        own_tolerance = tolerance if is_all_floats else None
        where = _where(key, reference, name_sample)
        largest = max(largest, check(output, expected, own_tolerance, where, allow_nan_gaps=False))
    return largest


def lossy_error(
    got: Outputs, reference: Outputs, tolerance: float, *, name_sample: bool = True
) -> float:
    """The worst output's error as a share of its norm or, for labels, the share that changed."""
    errors = [_Error(0.0, "")]
    changed_labels = Counter[str]()
    all_labels = Counter[str]()
    for key, output in got.items():
        name, _ = key
        expected = reference[key]
        where = _where(key, reference, name_sample)
        _check_structure(output, expected, where)
        if _holds_quantities(expected):
            distance = _relative_distance(output, expected, where)
            errors.append(_Error(distance, f"{where} is off by {distance:.2g} of its norm"))
        else:
            changed, total = _count_changes(output, expected)
            changed_labels[name] += changed
            all_labels[name] += total

    # Labels are counted over all samples, since one sample may have only one.
    for name, total in all_labels.items():
        share = changed_labels[name] / max(total, 1)
        errors.append(_Error(share, f"output {name!r} changed in {share:.2g} of its values"))

    worst = max(errors)
    if worst.size > tolerance:
        message = f"{worst.description}, above the tolerance {tolerance:g}"
        raise Failure("mismatch", message, known={"error": worst.size})
    return worst.size


def check_every_value(
    got: Outputs, reference: Outputs, tolerance: float, allowed: AllowedDifferences
) -> None:
    """Raise a mismatch for a few wrong values, which a large output's norm would hide.

    This is for one sample at a time, so the message does not name the sample.
    """
    got, reference, _ = allowed.align(got, reference, tolerance, reorder=True)
    for key, output in got.items():
        where = _where(key, reference, name_sample=False)
        if not _holds_quantities(reference[key]):
            check(output, reference[key], None, where, allow_nan_gaps=False)
            continue
        for values, expected in _comparable_parts(output, reference[key], where):
            typical_size = np.sqrt(np.mean(expected**2)) or 1.0
            errors = np.abs(values - expected) / np.maximum(np.abs(expected), typical_size)
            error = float(errors.max())
            if error > tolerance:
                message = f"a value of {where} is off by {error:.2g} of its size"
                raise Failure("mismatch", f"{message}, above the tolerance {tolerance:g}")


def are_same(got: NamedOutputs, expected: NamedOutputs) -> bool:
    """Whether two calls of the reference gave the same outputs, apart from rounding."""
    try:
        exact_error(keyed([got]), keyed([expected]), _REPEATED)
    except (Failure, KeyError):
        return False
    return True


def output_shapes(values: dict[Any, Any]) -> dict[Any, list[object]]:
    """The shapes in some snapshots, and which of them hold floats. Precision does not count."""
    return {key: [_outline_of(leaf) for leaf in leaves(value)] for key, value in values.items()}


def _outline_of(leaf: Any) -> object:
    return (leaf.values.shape, _is_float(leaf)) if isinstance(leaf, Array) else None


def _check_structure(output: Any, expected: Any, where: str) -> None:
    """Raise a mismatch for another structure, another shape or a NaN."""
    expected_leaves = list(leaves(expected))
    is_all_numbers = all(isinstance(leaf, Array) for leaf in expected_leaves)
    # Strings would fail this check by differing, and a lossy engine may change some.
    if is_all_numbers or len(list(leaves(output))) != len(expected_leaves):
        check(output, expected, math.inf, where, allow_nan_gaps=False)


def _count_changes(output: Any, expected: Any) -> tuple[int, int]:
    """How many of an output's values differ at all, and how many it has."""
    changed = 0
    total = 0
    for leaf, expected_leaf in zip(leaves(output), leaves(expected), strict=True):
        if isinstance(expected_leaf, Array):
            differs = np.asarray(leaf.values != expected_leaf.values)
        else:
            differs = np.asarray(leaf != expected_leaf)
        changed += int(differs.sum())
        total += differs.size
    return changed, total


def _relative_distance(output: Any, expected: Any, where: str) -> float:
    """The norm of the difference over that of the expected values, in the worst part."""
    distances = []
    for values, expected_values in _comparable_parts(output, expected, where):
        norm = np.linalg.norm(expected_values) or 1.0
        distances.append(np.linalg.norm(values - expected_values) / norm)
    return float(max(distances, default=0.0))


def _comparable_parts(
    output: Any, expected_output: Any, where: str
) -> list[tuple[np.ndarray, np.ndarray]]:
    """Both sides' values, flat, as one pair of arrays or two.

    Fill values, such as a mask's, are a part of their own, since their size would hide the error
    of the others.
    """
    got = _flattened(output)
    expected = _flattened(expected_output)
    masked_in_both = (expected <= _FLOAT32_MASK_FILL) & (got <= _FLOAT16_MASK_FILL)
    same_infinity = np.isinf(expected) & (got == expected)
    compared = ~masked_in_both & ~same_infinity
    got = got[compared]
    expected = expected[compared]
    if not (np.isfinite(got).all() and np.isfinite(expected).all()):
        raise Failure("mismatch", f"{where} differs from the reference by an infinity")
    if not expected.size:
        return []

    is_fill = _fill_positions(got, expected)
    if is_fill.any() and expected[~is_fill].any():
        return [(got[is_fill], expected[is_fill]), (got[~is_fill], expected[~is_fill])]
    return [(got, expected)]


def _flattened(output: Any) -> np.ndarray:
    """All of an output's numbers in one array, of at least double precision."""
    arrays = [leaf.values.ravel() for leaf in leaves(output)]
    return np.concatenate([np.empty(0, np.float64), *arrays])


def _fill_positions(got: np.ndarray, expected: np.ndarray) -> np.ndarray:
    is_large_fill = np.abs(expected) >= fill_size(expected)
    # A smaller fill shows itself as an extreme value that comes through any engine unchanged.
    is_extreme = (expected == expected.min(initial=0)) | (expected == expected.max(initial=0))
    is_small_fill = is_extreme & (got == expected) & (np.abs(expected) > 1)
    return np.asarray(is_large_fill | is_small_fill)


def _where(key: Key, reference: Outputs, name_sample: bool) -> str:
    """An output as a message names it. The only sample needs no name."""
    name, number = key
    has_several_samples = number > 0 or (name, 1) in reference
    if name_sample and has_several_samples:
        return f"in sample {number + 1}, output {name!r}"
    return f"output {name!r}"


def _holds_quantities(output: Any) -> bool:
    """Whether a value of this output can be a little off, as a label cannot."""
    return all(_is_float(leaf) or _is_quantized(leaf) for leaf in leaves(output))


def _is_float(leaf: Any) -> bool:
    return isinstance(leaf, Array) and leaf.values.dtype.kind in "fc"


def _is_quantized(leaf: Any) -> bool:
    return isinstance(leaf, Array) and leaf.dtype in ("int8", "uint8")
